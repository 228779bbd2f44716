-- "MIGH", so that another program's database is never taken for a history.
PRAGMA application_id = 1296648008;

-- `gpu_id` and `board` are the JSON of the API, as last seen.
CREATE TABLE gpus (
    id     INTEGER PRIMARY KEY,
    uuid   TEXT NOT NULL UNIQUE,
    gpu_id TEXT NOT NULL,
    board  TEXT NOT NULL
) STRICT;

-- The times in which a GPU and all its holds could be seen. Everything else is a gap.
CREATE TABLE observed (
    gpu     INTEGER NOT NULL,
    from_ms INTEGER NOT NULL,
    to_ms   INTEGER NOT NULL,
    PRIMARY KEY (gpu, from_ms)
) STRICT, WITHOUT ROWID;

-- One user on one instance or whole GPU. `user` is empty for the time in which it was idle, and
-- `user_group` for a user without a group.
CREATE TABLE series (
    id          INTEGER PRIMARY KEY,
    gpu         INTEGER NOT NULL,
    first_slice INTEGER NOT NULL,
    slices      INTEGER NOT NULL,
    profile     TEXT NOT NULL,
    user        TEXT NOT NULL,
    user_group  TEXT NOT NULL,
    memory_mib  INTEGER,
    UNIQUE (gpu, first_slice, slices, profile, user, user_group)
) STRICT;

-- The usage of a series in one minute, hour or UTC day. Times are weighted by the share of the GPU.
CREATE TABLE totals (
    resolution_ms INTEGER NOT NULL,
    start_ms      INTEGER NOT NULL,
    series        INTEGER NOT NULL,
    allocated_ms  INTEGER NOT NULL,
    occupied_ms   INTEGER NOT NULL,
    active_ms     INTEGER NOT NULL,
    measured_ms   INTEGER NOT NULL,
    unused_ms     INTEGER NOT NULL,
    inactive_ms   INTEGER NOT NULL,
    peak_mib      INTEGER,
    PRIMARY KEY (resolution_ms, start_ms, series)
) STRICT, WITHOUT ROWID;

CREATE TABLE gpu_totals (
    resolution_ms INTEGER NOT NULL,
    start_ms      INTEGER NOT NULL,
    gpu           INTEGER NOT NULL,
    stranded_ms   INTEGER NOT NULL,
    power_ms      INTEGER NOT NULL,
    power_w_ms    INTEGER NOT NULL,
    energy_j      REAL,
    PRIMARY KEY (resolution_ms, start_ms, gpu)
) STRICT, WITHOUT ROWID;

-- An unbroken time in which a series had one job. `is_running` says whether it had a process.
CREATE TABLE runs (
    from_ms        INTEGER NOT NULL,
    series         INTEGER NOT NULL,
    to_ms          INTEGER NOT NULL,
    is_running     INTEGER NOT NULL,
    is_leased      INTEGER NOT NULL,
    job            TEXT,
    peak_mib       INTEGER,
    active_percent INTEGER,
    PRIMARY KEY (from_ms, series)
) STRICT, WITHOUT ROWID;
-- The runs that overlap a time either start in the day before it, or are in this index.
CREATE INDEX long_runs ON runs (to_ms) WHERE to_ms - from_ms > 86400000;

-- One row. Runs that ended before this time were deleted, because there were too many.
CREATE TABLE runs_since (ms INTEGER NOT NULL) STRICT;
INSERT INTO runs_since VALUES (0);

-- One row for each lease that was asked for. `granted_at_ms` and `gpu` are null if it was not served.
CREATE TABLE requests (
    id            TEXT PRIMARY KEY,
    user          TEXT NOT NULL,
    asked_at_ms   INTEGER NOT NULL,
    granted_at_ms INTEGER,
    gpu           TEXT,
    duration_ms   INTEGER NOT NULL,
    memory_mib    INTEGER
) STRICT;
CREATE INDEX requests_by_time ON requests (asked_at_ms);
