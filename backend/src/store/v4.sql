-- By GPU UUID. `cordon` is the JSON of the API.
CREATE TABLE cordons (
  gpu    TEXT PRIMARY KEY,
  cordon TEXT NOT NULL
) STRICT;
