-- What became of the pull request that holds a run's commits. NULL is unknown.
CREATE TABLE run_pulls (
    run_id TEXT PRIMARY KEY REFERENCES runs (run_id),
    pull_url TEXT NOT NULL,
    state TEXT NOT NULL,
    review_rounds INTEGER,
    red_to_green INTEGER,
    reverted INTEGER,
    settled INTEGER NOT NULL DEFAULT 0 -- Nothing more can happen to it, so the forge is not asked again.
) STRICT;
