-- What became of the pull request that holds a run's commits. NULL is unknown.
CREATE TABLE run_pulls (
    run_id TEXT PRIMARY KEY REFERENCES runs (run_id),
    pull_url TEXT NOT NULL,
    state TEXT NOT NULL,
    review_rounds INTEGER,
    red_to_green INTEGER,
    reverted INTEGER
) STRICT;
