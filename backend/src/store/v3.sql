-- One row: leases, waiting requests, queued goals, shares and quotas, as the JSON of the API. `version` rises with each
-- change, so that a reader can keep what it has parsed.
CREATE TABLE ledger (
  version INTEGER NOT NULL,
  ledger  TEXT NOT NULL
) STRICT;
INSERT INTO ledger VALUES (1, '{}');

-- `probe` is the JSON of the API.
CREATE TABLE probes (
  id    INTEGER PRIMARY KEY AUTOINCREMENT,
  probe TEXT NOT NULL
) STRICT;
