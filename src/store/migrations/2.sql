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
