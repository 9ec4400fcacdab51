-- +goose Up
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

-- One row, which names the table and the transaction that wrote it. Loading a dump
-- changes those and not the row, and so gives the copy away.
CREATE TABLE origin (place TEXT NOT NULL);
INSERT INTO origin VALUES ('origin'::regclass::oid::text || ':' || (txid_current() % 4294967296)::text);
