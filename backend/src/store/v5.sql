-- The outbox of notifications: a row for each event and target. `target` is a hash, because a webhook's URL is a secret.
-- `body` is the JSON that is sent. `state` is `pending`, `delivered` or `failed`.
CREATE TABLE deliveries (
  id                 INTEGER PRIMARY KEY AUTOINCREMENT,
  target             TEXT NOT NULL,
  target_name        TEXT NOT NULL,
  event              TEXT NOT NULL,
  message            TEXT NOT NULL,
  body               TEXT NOT NULL,
  created_at_ms      INTEGER NOT NULL,
  state              TEXT NOT NULL,
  attempts           INTEGER NOT NULL,
  next_attempt_at_ms INTEGER NOT NULL,
  error              TEXT
) STRICT;
CREATE INDEX deliveries_by_state ON deliveries (state, target, next_attempt_at_ms);

-- The warnings that have been given about leases, so that none is given twice.
CREATE TABLE lease_warnings (
  event_id TEXT PRIMARY KEY,
  lease    TEXT NOT NULL
) STRICT;
