-- How each judge did on the plain examples, so that it is tried on them only once.
CREATE TABLE judge_checks (
    judge TEXT PRIMARY KEY,
    misses INTEGER NOT NULL,
    at REAL NOT NULL
) STRICT;
