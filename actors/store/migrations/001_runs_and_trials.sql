-- A `record` is the JSON of a struct in protocol/records.py. Columns repeat only what is searched for.

CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    outcome TEXT NOT NULL,
    started_at REAL NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX runs_open ON runs (outcome) WHERE outcome = 'running';
CREATE INDEX runs_by_kind ON runs (kind, started_at);

-- Deleted after the retention period.
CREATE TABLE run_details (
    run_id TEXT PRIMARY KEY REFERENCES runs (run_id),
    stored_at REAL NOT NULL,
    detail TEXT NOT NULL,
    changes BLOB
) STRICT;
CREATE INDEX run_details_by_age ON run_details (stored_at);

CREATE TABLE suite_runs (
    id INTEGER PRIMARY KEY,
    suite_run_id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    title TEXT NOT NULL,
    record TEXT NOT NULL,
    plan TEXT NOT NULL,
    report TEXT
) STRICT;

-- A run that is reused or regraded has a row in each suite run that counts it.
CREATE TABLE trials (
    id INTEGER PRIMARY KEY,
    suite_run_id TEXT NOT NULL REFERENCES suite_runs (suite_run_id),
    measurement INTEGER NOT NULL,
    run_id TEXT NOT NULL REFERENCES runs (run_id),
    conditions TEXT NOT NULL,
    started_at REAL NOT NULL,
    record TEXT NOT NULL,
    UNIQUE (suite_run_id, measurement, run_id)
) STRICT;
CREATE INDEX trials_by_run ON trials (run_id);
CREATE INDEX trials_by_conditions ON trials (conditions, started_at);
