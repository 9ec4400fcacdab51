-- A server of format 1 that is still running can go on with these tables: it reads and
-- writes nothing that is added here.

-- +goose Up

-- Ends that have been decided, and that a sweep has yet to write to each session and lease.
CREATE TABLE fences (
    id  TEXT PRIMARY KEY,
    doc TEXT NOT NULL
);

-- Until when the credential of an ended lease may work all the same.
ALTER TABLE leases ADD COLUMN caveat_until BIGINT;
CREATE INDEX leases_caveat ON leases (caveat_until) WHERE caveat_until IS NOT NULL;

-- One row for each time that a copy of the store, or one that had lost commits, was restored.
CREATE TABLE restores (at BIGINT NOT NULL);

-- Calls that wait, or have waited, for their principal's consent. owner is the session whose token may answer.
CREATE TABLE questions (
    id         TEXT PRIMARY KEY,
    session_id TEXT NOT NULL,
    turn       BIGINT NOT NULL,
    call_id    TEXT NOT NULL,
    action     TEXT NOT NULL,
    owner      TEXT NOT NULL,
    owner_turn BIGINT NOT NULL,
    verdict    TEXT NOT NULL,
    reply      TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    doc        TEXT NOT NULL
);
CREATE UNIQUE INDEX questions_call ON questions (session_id, turn, call_id, action);
CREATE INDEX questions_owner ON questions (owner, expires_at);

-- People's own OAuth grants and API keys. due_at is when a refresh or a revocation is next tried.
CREATE TABLE accounts (
    principal TEXT NOT NULL,
    backend   TEXT NOT NULL,
    due_at    BIGINT,
    key_id    TEXT NOT NULL,
    sealed    BLOB,
    doc       TEXT NOT NULL,
    PRIMARY KEY (principal, backend)
);
CREATE INDEX accounts_due ON accounts (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX accounts_key ON accounts (key_id);
