-- The waiting requests leave the ledger's JSON, so that a long queue is not written again at each change.
-- `request` is the JSON of the API. Its `waits_for` may be out of date: `queue_order` has the current one.
CREATE TABLE waiting_requests (
  id      TEXT PRIMARY KEY,
  request TEXT NOT NULL
) STRICT;
INSERT OR REPLACE INTO waiting_requests
SELECT value ->> 'id', value FROM ledger, json_each(ledger.ledger, '$.waiting');

-- One row. `reasons` is a JSON list of texts. `requests` is a JSON list, in the order of the queue, of pairs: a request's
-- id, and the position of its text in `reasons`.
CREATE TABLE queue_order (
  reasons  TEXT NOT NULL,
  requests TEXT NOT NULL
) STRICT;
INSERT INTO queue_order
SELECT json_group_array(value ->> 'waits_for' ORDER BY key), json_group_array(json_array(value ->> 'id', key) ORDER BY key)
FROM ledger, json_each(ledger.ledger, '$.waiting');

-- From now on, `version` is a new random number after each change, in any of the three tables.
UPDATE ledger SET version = random(), ledger = json_remove(ledger, '$.waiting');
