-- What `skills efficacy` sums. It repeats parts of the everyday runs of the last 30 days, in the order of the sums.

CREATE TABLE strata (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE -- JSON: harness, trigger, model
) STRICT;

-- A run has one row with no skill and the exposure 'everyone', and one for each skill that it 'loaded' or was 'shown'.
CREATE TABLE exposures (
    skill TEXT NOT NULL,
    exposure TEXT NOT NULL,
    stratum INTEGER NOT NULL,
    run INTEGER NOT NULL, -- runs.id
    started_at REAL NOT NULL,
    success REAL,
    turns REAL,
    tokens REAL,
    cost_usd REAL,
    wall_seconds REAL,
    PRIMARY KEY (skill, exposure, stratum, run)
) STRICT, WITHOUT ROWID;
CREATE INDEX exposures_by_run ON exposures (run, started_at);
