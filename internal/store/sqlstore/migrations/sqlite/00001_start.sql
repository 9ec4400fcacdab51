-- Times are Unix milliseconds, and NULL stands for none. A doc column holds, as
-- JSON, the fields that no query selects by.

-- +goose Up
CREATE TABLE sessions (
    id        TEXT PRIMARY KEY,
    principal TEXT NOT NULL,
    agent     TEXT NOT NULL,
    due_at    BIGINT,
    ended_at  BIGINT,
    doc       TEXT NOT NULL
);
CREATE INDEX sessions_principal ON sessions (principal, ended_at);
CREATE INDEX sessions_agent ON sessions (agent, ended_at);
CREATE INDEX sessions_due ON sessions (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX sessions_ended ON sessions (ended_at);

CREATE TABLE leases (
    id         TEXT PRIMARY KEY,
    session_id TEXT NOT NULL,
    turn       BIGINT NOT NULL,
    call_id    TEXT NOT NULL,
    action     TEXT NOT NULL,
    backend    TEXT NOT NULL,
    principal  TEXT NOT NULL,
    agent      TEXT NOT NULL,
    state      TEXT NOT NULL,
    end_reason TEXT NOT NULL,
    -- The lease's id once its mint has failed, which frees the call; else empty.
    failed     TEXT NOT NULL DEFAULT '',
    stop_at    BIGINT NOT NULL,
    due_at     BIGINT,
    ended_at   BIGINT,
    token_key  BLOB,
    key_id     TEXT NOT NULL,
    sealed     BLOB,
    doc        TEXT NOT NULL
);
CREATE UNIQUE INDEX leases_call ON leases (session_id, turn, call_id, action, failed);
CREATE INDEX leases_token ON leases (token_key) WHERE token_key IS NOT NULL;
CREATE INDEX leases_due ON leases (backend, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX leases_held ON leases (agent) WHERE state IN ('pending', 'active');
CREATE INDEX leases_pending ON leases (id) WHERE state = 'pending';
CREATE INDEX leases_revoking ON leases (id) WHERE state = 'revoking';

CREATE TABLE approvals (
    id         TEXT PRIMARY KEY,
    session_id TEXT NOT NULL,
    turn       BIGINT NOT NULL,
    call_id    TEXT NOT NULL,
    action     TEXT NOT NULL,
    agent      TEXT NOT NULL,
    verdict    TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    notify_at  BIGINT,
    doc        TEXT NOT NULL
);
CREATE UNIQUE INDEX approvals_call ON approvals (session_id, turn, call_id, action);
CREATE INDEX approvals_agent ON approvals (agent, created_at);
CREATE INDEX approvals_pending ON approvals (expires_at) WHERE verdict = 'pending';
CREATE INDEX approvals_notify ON approvals (notify_at) WHERE notify_at IS NOT NULL;

CREATE TABLE blocks (
    id         TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    doc        TEXT NOT NULL
);

-- A row holds the single-use ids of one commit, each as 16 bytes and then its time
-- as 8, big-endian. The server looks them up in memory.
CREATE TABLE used_once (
    forget_at BIGINT NOT NULL,
    ids       BLOB NOT NULL
);

CREATE TABLE ledger (
    name      TEXT NOT NULL,
    key       TEXT NOT NULL,
    value     BLOB NOT NULL,
    forget_at BIGINT NOT NULL,
    PRIMARY KEY (name, key)
);

CREATE TABLE audit (
    id         INTEGER PRIMARY KEY,
    lane       BIGINT NOT NULL,
    seq        BIGINT NOT NULL,
    hash       BLOB NOT NULL,
    at         BIGINT NOT NULL,
    event      TEXT NOT NULL,
    session_id TEXT NOT NULL,
    principal  TEXT NOT NULL,
    agent      TEXT NOT NULL,
    action     TEXT NOT NULL,
    lease_id   TEXT NOT NULL,
    body       TEXT NOT NULL
);
CREATE UNIQUE INDEX audit_chain ON audit (lane, seq);
CREATE INDEX audit_session ON audit (session_id);

-- The head of each hash chain. SQLite has one writer, and so one lane.
CREATE TABLE audit_lanes (
    lane BIGINT PRIMARY KEY,
    seq  BIGINT NOT NULL,
    hash BLOB NOT NULL
);
INSERT INTO audit_lanes VALUES (0, 0, x'');

-- The signed heads of all lanes, numbered from 1.
CREATE TABLE audit_checkpoints (
    n     BIGINT PRIMARY KEY,
    token TEXT NOT NULL
);

-- One row: the signed heads up to which retention has deleted, if it has.
CREATE TABLE audit_anchor (token TEXT NOT NULL);
INSERT INTO audit_anchor VALUES ('');

-- One row: how far the stream has got, and which replica is sending it.
CREATE TABLE audit_stream (
    sent       TEXT NOT NULL,
    owner      TEXT NOT NULL,
    owned_till BIGINT NOT NULL
);
INSERT INTO audit_stream VALUES ('', '', 0);

-- One row, which says 'copy' in a backup until it has been restored.
CREATE TABLE origin (place TEXT NOT NULL);
INSERT INTO origin VALUES ('here');
