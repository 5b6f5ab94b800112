-- What `skills efficacy` reads. It repeats parts of the everyday runs of the last 30 days.

CREATE TABLE strata (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE -- JSON: harness, trigger, model
) STRICT;

-- A run has one row with no skill and the exposure 'everyone', and one for each skill that it 'loaded' or was 'shown'.
CREATE TABLE exposures (
    run_id TEXT NOT NULL,
    skill TEXT NOT NULL,
    exposure TEXT NOT NULL,
    stratum INTEGER NOT NULL,
    started_at REAL NOT NULL,
    success REAL,
    turns REAL,
    tokens REAL,
    cost_usd REAL,
    wall_seconds REAL,
    review_rounds REAL,
    red_to_green REAL,
    reverted REAL,
    PRIMARY KEY (started_at, run_id, skill) -- Those that expire lie together.
) STRICT, WITHOUT ROWID;

-- The sums over `exposures`, kept up as its rows come and go. The outcome 'runs' only counts.
CREATE TABLE exposure_sums (
    skill TEXT NOT NULL,
    exposure TEXT NOT NULL,
    stratum INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    n INTEGER NOT NULL,
    total REAL NOT NULL,
    squares REAL NOT NULL,
    PRIMARY KEY (skill, exposure, stratum, outcome)
) STRICT, WITHOUT ROWID;
