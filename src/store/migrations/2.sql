-- Format 2. The audit chain holds digests of values and not of names, so a column may be renamed.

ALTER TABLE runs RENAME COLUMN epoch TO manual_retries;
ALTER TABLE runs RENAME COLUMN stray TO orphaned_step;
DROP INDEX runs_stray;
CREATE INDEX runs_orphaned ON runs (project, routine) WHERE orphaned_step IS NOT NULL;

-- JSON: what the other columns cannot say about its state. NULL in a row that format 1 wrote.
ALTER TABLE runs ADD COLUMN state_detail TEXT;
-- The name under which the audit chain knows it, once its routine has been renamed.
ALTER TABLE runs ADD COLUMN original_name TEXT;
-- Its project's folder. NULL in the personal project.
ALTER TABLE runs ADD COLUMN root TEXT;
UPDATE runs SET root = (SELECT path FROM projects WHERE name = runs.project);

ALTER TABLE steps RENAME COLUMN epoch TO manual_retries;
ALTER TABLE steps RENAME COLUMN basis TO about;

-- Its file, as it last was valid.
ALTER TABLE routines ADD COLUMN file_digest TEXT;
ALTER TABLE routines ADD COLUMN file_identity TEXT;
ALTER TABLE routines ADD COLUMN file_enabled INTEGER NOT NULL DEFAULT 0;
ALTER TABLE routines ADD COLUMN file_follows TEXT; -- JSON, or NULL for none
CREATE INDEX routines_digest ON routines (project, file_digest);
CREATE INDEX routines_identity ON routines (project, file_identity);
CREATE INDEX routines_following ON routines (project) WHERE file_follows IS NOT NULL;
ALTER TABLE routines ADD COLUMN file_runs_by_itself INTEGER NOT NULL DEFAULT 0;

-- JSON: what it has and has not done, and who has been told.
ALTER TABLE routines ADD COLUMN health TEXT NOT NULL DEFAULT '{}';
UPDATE routines SET health = json_object(
    'has_alerted', json(iif(alerted_at IS NULL, 'false', 'true')),
    'last_ok_at', (
        SELECT max(finished_at) FROM runs
        WHERE project = routines.project AND routine = routines.name
        AND status IN ('ok', 'skipped') AND started_at IS NOT NULL
    )
);
ALTER TABLE routines ADD COLUMN owes_notices INTEGER NOT NULL DEFAULT 0;
CREATE INDEX routines_owing ON routines (project) WHERE owes_notices;

-- An empty name stands for all.
CREATE TABLE pauses (
    project TEXT NOT NULL,
    routine TEXT NOT NULL,
    paused_at INTEGER,
    until INTEGER,
    resumed_at INTEGER,
    PRIMARY KEY (project, routine)
) STRICT, WITHOUT ROWID;

-- The entries whose outputs are files.
CREATE INDEX steps_large ON steps (run, output_len, log_len) WHERE output_len > 16384 OR log_len > 16384;

-- Calls whose cost comes from the built-in list of prices.
ALTER TABLE spend ADD COLUMN estimated INTEGER NOT NULL DEFAULT 0;

-- JSON: its channel, its receipt and its tries. NULL in a row that format 1 wrote, for Telegram.
ALTER TABLE sends ADD COLUMN detail TEXT;

-- Each message whole, as JSON. Its files are in runs/RUN/outbox.
CREATE TABLE messages (
    run INTEGER NOT NULL,
    digest TEXT NOT NULL,
    content TEXT NOT NULL,
    PRIMARY KEY (run, digest)
) STRICT;

-- The key of the one item that it is for.
ALTER TABLE runs ADD COLUMN item TEXT;
CREATE INDEX runs_item ON runs (project, routine, item, id) WHERE item IS NOT NULL;

-- The routines whose `items` have been listed.
CREATE TABLE item_sources (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project TEXT NOT NULL,
    routine TEXT NOT NULL,
    positions INTEGER NOT NULL, -- how many have been given out
    listed_on INTEGER NOT NULL, -- in days since the Unix epoch
    UNIQUE (project, routine)
) STRICT;

CREATE TABLE items (
    source INTEGER NOT NULL,
    key TEXT NOT NULL,
    position INTEGER NOT NULL, -- in the order in which they were first listed
    status TEXT NOT NULL,
    failures INTEGER NOT NULL,
    run INTEGER, -- the last that took it
    listed_on INTEGER NOT NULL,
    body TEXT, -- NULL once it is done
    PRIMARY KEY (source, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX items_open ON items (source, status, position) WHERE status != 'done';
CREATE INDEX items_run ON items (run) WHERE run IS NOT NULL;

-- JSON: what makes it a copy of a run that several machines share.
ALTER TABLE runs ADD COLUMN ticket TEXT;
-- A copy that has never had leave for an effect does not use up its slot.
ALTER TABLE runs ADD COLUMN lacks_leave INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN is_unreported INTEGER NOT NULL DEFAULT 0;
DROP INDEX runs_slot;
CREATE UNIQUE INDEX runs_slot ON runs (project, routine, scheduled_for)
    WHERE trigger = 'schedule' AND status != 'missed' AND NOT lacks_leave;
CREATE INDEX runs_shared ON runs (nonce) WHERE ticket IS NOT NULL;
CREATE INDEX runs_unreported ON runs (id) WHERE is_unreported;
