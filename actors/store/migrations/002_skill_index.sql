-- The skill index is a cache of the serving clones. Only the call log cannot be made again.

CREATE TABLE skill_repos (
    name TEXT PRIMARY KEY,
    stamp TEXT,  -- A digest of all that the rows were made from. NULL while they are being changed.
    commit_sha TEXT,
    notices TEXT NOT NULL DEFAULT '[]'
) STRICT;

CREATE TABLE skills (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    repo TEXT NOT NULL,
    slug TEXT NOT NULL,
    folder TEXT NOT NULL,
    hash TEXT NOT NULL,
    gist_hash TEXT NOT NULL,
    purpose TEXT,
    applies_to TEXT NOT NULL,
    name TEXT NOT NULL,
    description TEXT NOT NULL,
    gist TEXT NOT NULL  -- The text that is embedded.
) STRICT;
CREATE INDEX skills_by_repo ON skills (repo);
CREATE INDEX skills_by_slug ON skills (slug);
CREATE INDEX skills_by_gist ON skills (gist_hash);
CREATE INDEX skills_by_purpose ON skills (purpose, id) WHERE purpose IS NOT NULL;

-- Its rowid is the skill's number. `front || body` is the whole file.
CREATE VIRTUAL TABLE skill_text USING fts5 (
    name, description, symptoms, tags, applies_to, body, front UNINDEXED, tokenize = 'porter unicode61'
);
CREATE TRIGGER skill_text_follows AFTER DELETE ON skills BEGIN
    DELETE FROM skill_text WHERE rowid = old.number;
END;

CREATE TABLE skill_symptoms (
    skill INTEGER NOT NULL REFERENCES skills ON DELETE CASCADE,
    phrase TEXT NOT NULL,
    PRIMARY KEY (skill, phrase)
) STRICT, WITHOUT ROWID;

-- Vectors in sqlite-vec's float32 format, kept after their skill has gone: it may come back, or be in a trial.
CREATE TABLE embeddings (
    number INTEGER PRIMARY KEY,
    model TEXT NOT NULL,
    gist_hash TEXT NOT NULL,
    stored_at REAL NOT NULL,
    vector BLOB NOT NULL,
    UNIQUE (model, gist_hash)
) STRICT;

-- The mean of a model's first vectors. Many models keep to a narrow cone, in which plain signs would hardly differ.
CREATE TABLE embedding_centres (
    model TEXT NOT NULL,
    vector BLOB NOT NULL
) STRICT;

-- A bit for each dimension, set where the vector is above the centre: narrow enough to scan for every search.
CREATE TABLE skill_vectors (
    skill INTEGER PRIMARY KEY REFERENCES skills ON DELETE CASCADE,
    repo TEXT NOT NULL,
    model TEXT NOT NULL,
    embedding INTEGER NOT NULL REFERENCES embeddings ON DELETE CASCADE,
    signs BLOB NOT NULL
) STRICT;
CREATE INDEX skill_vectors_by_model ON skill_vectors (model, length(signs), repo);
CREATE INDEX skill_vectors_by_embedding ON skill_vectors (embedding);

CREATE TABLE skill_links (
    skill INTEGER NOT NULL REFERENCES skills ON DELETE CASCADE,
    dst TEXT NOT NULL,  -- An id, which need not exist.
    PRIMARY KEY (skill, dst)
) STRICT, WITHOUT ROWID;

CREATE TABLE skill_co_use (
    src TEXT NOT NULL,
    dst TEXT NOT NULL,
    weight REAL NOT NULL,
    PRIMARY KEY (src, dst)
) STRICT, WITHOUT ROWID;
CREATE INDEX skill_co_use_by_dst ON skill_co_use (dst);

-- A view, since a purpose that n skills share would take n * n rows.
CREATE VIEW skill_edges (src, dst, kind, weight) AS
    SELECT id, dst, 'references', 1.0 FROM skills JOIN skill_links ON skill = number
    UNION ALL
    SELECT a.id, b.id, 'shares_purpose', 0.5 FROM skills a JOIN skills b ON b.purpose = a.purpose AND b.id <> a.id
    UNION ALL
    SELECT src, dst, 'co_used', weight FROM skill_co_use;

CREATE TABLE calls (
    id INTEGER PRIMARY KEY,
    ts REAL NOT NULL,
    latency_ms REAL NOT NULL,
    run_id TEXT,  -- For an agent that was started by hand, NULL until its run is recorded.
    bridge TEXT,  -- The `harness mcp` process that made the call.
    receipt TEXT,
    trial INTEGER NOT NULL,
    harness TEXT,
    adapter TEXT,
    model TEXT,
    config_hash TEXT,
    tool TEXT NOT NULL,
    args_hash TEXT,
    args TEXT,
    outcome TEXT NOT NULL,
    degraded TEXT,
    response_bytes INTEGER NOT NULL,
    shown TEXT NOT NULL,  -- A JSON list of ids.
    loaded TEXT,
    response_tokens_est INTEGER AS (response_bytes / 4),
    session TEXT AS (coalesce(run_id, bridge))
) STRICT;
CREATE INDEX calls_by_age ON calls (ts);
CREATE INDEX calls_by_run ON calls (run_id);
CREATE INDEX calls_by_receipt ON calls (receipt) WHERE receipt IS NOT NULL;
CREATE INDEX loads_by_skill ON calls (loaded, session) WHERE loaded IS NOT NULL AND NOT trial;
CREATE INDEX loads_by_session ON calls (session, loaded) WHERE loaded IS NOT NULL AND NOT trial;

CREATE VIEW skill_loads (session, skill) AS SELECT session, loaded FROM calls WHERE loaded IS NOT NULL AND NOT trial;
