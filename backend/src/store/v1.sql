-- Small facts about the store itself.
CREATE TABLE facts (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;

-- `entry` is the JSON of the API, with an id of 0. The other columns repeat what is searched by.
CREATE TABLE audit (
    id    INTEGER PRIMARY KEY AUTOINCREMENT,
    at_ms INTEGER NOT NULL,
    gpu   TEXT,
    entry TEXT NOT NULL
) STRICT;
CREATE INDEX audit_by_gpu ON audit (gpu, id);
CREATE TRIGGER audit_is_not_updated BEFORE UPDATE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;
CREATE TRIGGER audit_is_not_deleted BEFORE DELETE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;

-- An operation is written here before its first changing call. `found` is what undoing it after a crash needs.
CREATE TABLE journal (
    id        TEXT PRIMARY KEY,
    plan      TEXT NOT NULL UNIQUE,
    finished  INTEGER NOT NULL,
    operation TEXT NOT NULL,
    found     TEXT
) STRICT;
CREATE INDEX journal_unfinished ON journal (id) WHERE NOT finished;

-- Tokens, sign-in links and cookies. Only a SHA-256 hash of each secret is kept.
CREATE TABLE credentials (
    hash          TEXT PRIMARY KEY,
    kind          TEXT NOT NULL,
    name          TEXT NOT NULL,
    role          TEXT NOT NULL,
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
