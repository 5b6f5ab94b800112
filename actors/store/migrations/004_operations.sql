-- What the daemon keeps about itself, so that a restart changes no total, ceiling or schedule.

CREATE TABLE counters (
    labels TEXT NOT NULL, -- A JSON list of their values.
    name TEXT NOT NULL,
    value REAL NOT NULL,
    PRIMARY KEY (labels, name)
) STRICT, WITHOUT ROWID;

-- The values that have a series of their own. Later ones share `__other__`.
CREATE TABLE label_values (
    label TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (label, value)
) STRICT, WITHOUT ROWID;

-- One decided result of one skill on one target.
CREATE TABLE standings (
    id INTEGER PRIMARY KEY,
    subject TEXT NOT NULL,
    suite_run_id TEXT NOT NULL,
    is_latest INTEGER NOT NULL,
    is_baseline INTEGER NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX standings_by_subject ON standings (subject);
CREATE INDEX standings_latest ON standings (is_latest) WHERE is_latest;

-- Work that waits for an actor: a run to describe, or spans to export.
CREATE TABLE backlog (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    queue TEXT NOT NULL,
    record TEXT NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX backlog_by_queue ON backlog (queue);

CREATE TABLE utility_days (
    day TEXT PRIMARY KEY,
    usd REAL NOT NULL,
    tokens INTEGER NOT NULL,
    unpriced TEXT NOT NULL -- A JSON list of the models whose cost was unknown.
) STRICT;

CREATE TABLE schedule (
    expression TEXT NOT NULL,
    since REAL NOT NULL
) STRICT;

CREATE TABLE schedule_windows (
    due_at INTEGER PRIMARY KEY,
    outcome TEXT NOT NULL,
    record TEXT NOT NULL
) STRICT;
