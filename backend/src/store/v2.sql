-- `preset` is the JSON of the API.
CREATE TABLE presets (
  name   TEXT PRIMARY KEY,
  preset TEXT NOT NULL
) STRICT;
