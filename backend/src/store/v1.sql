-- "MIGD", so that another program's database is never taken for a store.
PRAGMA application_id = 1296648004;

-- Small facts about the store itself.
CREATE TABLE facts (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;

-- `entry` is the JSON of the API without its hash. `hash` is the SHA-256, in hex, of the hash before it and `entry`.
-- `shape_of` is the UUID of the GPU whose mode or layout the entry may have altered.
CREATE TABLE audit (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    at_ms    INTEGER NOT NULL,
    shape_of TEXT,
    hash     TEXT NOT NULL,
    entry    TEXT NOT NULL
) STRICT;
CREATE INDEX audit_shapes ON audit (shape_of, at_ms) WHERE shape_of IS NOT NULL;
CREATE TRIGGER audit_is_not_updated BEFORE UPDATE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;
CREATE TRIGGER audit_is_not_deleted BEFORE DELETE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;

-- The audit log's index; search.rs explains it. Entries wait here until they fill a block.
CREATE TABLE audit_recent (
    id    INTEGER PRIMARY KEY,
    at_ms INTEGER NOT NULL,
    terms TEXT NOT NULL
) STRICT;
-- `times` has eight little-endian bytes for each position in the block.
CREATE TABLE audit_blocks (
    block       INTEGER PRIMARY KEY,
    earliest_ms INTEGER NOT NULL,
    latest_ms   INTEGER NOT NULL,
    times       BLOB NOT NULL
) STRICT;
-- `positions` is a Roaring bitmap in the portable format.
CREATE TABLE audit_terms (
    block     INTEGER NOT NULL,
    term      TEXT NOT NULL,
    positions BLOB NOT NULL,
    PRIMARY KEY (block, term)
) STRICT, WITHOUT ROWID;

-- Holds, Xid errors and downtime, outside the chain. `gpu` is a UUID, or empty for the whole node.
-- `until_ms` is the largest integer while the event lasts.
CREATE TABLE events (
    id       INTEGER PRIMARY KEY,
    gpu      TEXT NOT NULL,
    from_ms  INTEGER NOT NULL,
    until_ms INTEGER NOT NULL,
    event    TEXT NOT NULL
) STRICT;
CREATE INDEX events_of_gpu ON events (gpu, until_ms, from_ms);
CREATE INDEX events_by_end ON events (until_ms);

-- An operation is written here before its first changing call. `found` is what undoing it after a crash needs.
CREATE TABLE journal (
    id        TEXT PRIMARY KEY,
    plan      TEXT NOT NULL UNIQUE,
    finished  INTEGER NOT NULL,
    operation TEXT NOT NULL,
    found     TEXT
) STRICT;
CREATE INDEX journal_unfinished ON journal (id) WHERE NOT finished;

-- `password` is an Argon2id hash in the PHC format.
CREATE TABLE users (
    name          TEXT PRIMARY KEY COLLATE NOCASE,
    role          TEXT NOT NULL,
    password      TEXT NOT NULL,
    created_at_ms INTEGER NOT NULL
) STRICT;

-- Tokens, sign-in links and cookies. Only a SHA-256 hash of each secret is kept.
CREATE TABLE credentials (
    hash          TEXT PRIMARY KEY,
    kind          TEXT NOT NULL,
    name          TEXT NOT NULL,
    role          TEXT NOT NULL,
    method        TEXT NOT NULL,
    address       TEXT,
    created_at_ms INTEGER NOT NULL,
    expires_at_ms INTEGER,
    -- The token with which a cookie was got. The cookie goes when the token does.
    parent        TEXT REFERENCES credentials (hash) ON DELETE CASCADE
) STRICT;
CREATE UNIQUE INDEX token_names ON credentials (name) WHERE kind = 'token';

-- By GPU UUID: what migdeck last saw of it, and what to restore, as JSON.
CREATE TABLE baselines (
    gpu      TEXT PRIMARY KEY,
    baseline TEXT NOT NULL
) STRICT;

CREATE TABLE pins (
    gpu     TEXT NOT NULL,
    start   INTEGER NOT NULL,
    profile TEXT NOT NULL,
    actor   TEXT NOT NULL,
    note    TEXT NOT NULL,
    PRIMARY KEY (gpu, start, profile)
) STRICT;
