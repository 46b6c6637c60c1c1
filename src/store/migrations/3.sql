-- Format 3. The audit chain holds none of these columns.

-- When its state was last written. A resting run from the future is looked at once, and no more.
ALTER TABLE runs ADD COLUMN changed_at INTEGER;

-- The runs that can stand in another's way, apart from the many that may be queued behind them.
CREATE INDEX runs_begun ON runs (project, routine)
WHERE status IN ('running', 'queued') AND started_at IS NOT NULL;

-- It did not end `ok`, and `unchanged` compares with it all the same.
ALTER TABLE runs ADD COLUMN dealt_with_input INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET dealt_with_input = 1
WHERE status IN ('waiting', 'rejected')
   OR (status = 'queued' AND state_detail ->> 'rest' = 'window' AND draft IS NOT NULL)
   OR (status = 'skipped' AND reason LIKE 'the model replied%')
   OR (status IN ('error', 'unknown', 'cancelled') AND EXISTS (
        SELECT 1 FROM steps
        WHERE run = runs.id AND effects AND (phase = 'handler' OR (phase = 'post' AND about > 0))
          AND (NOT coalesce(detail ->> 'only_sends', 0) OR EXISTS (
               SELECT 1 FROM sends WHERE run = runs.id AND step = steps.seq AND status != 'not_sent'))));
CREATE INDEX runs_dealt_with_input ON runs (project, routine, id) WHERE dealt_with_input;

-- JSON: each `key` that its items have had, with today's last. NULL until its next listing.
ALTER TABLE item_sources ADD COLUMN key_fields TEXT;
-- JSON: digests of the feeds that it has read. NULL until its next listing.
ALTER TABLE item_sources ADD COLUMN feeds TEXT;
-- Digests of the date and the text of the feed's entry that it was last listed as.
ALTER TABLE items ADD COLUMN story_marks TEXT;
-- JSON: the secrets that were masked in its body.
ALTER TABLE items ADD COLUMN masking TEXT;

-- The part of charged_usd that a subscription pays.
ALTER TABLE spend ADD COLUMN subscription_usd REAL NOT NULL DEFAULT 0;

-- The searches of the web that models made.
ALTER TABLE spend ADD COLUMN searches INTEGER NOT NULL DEFAULT 0;

-- What needs a person. A problem that closes is deleted: the runs keep its history.
CREATE TABLE problems (
    project TEXT NOT NULL,
    routine TEXT NOT NULL,
    subject TEXT NOT NULL, -- JSON
    kind TEXT NOT NULL,
    cause TEXT NOT NULL,
    run INTEGER,
    node TEXT,
    item TEXT,
    opened_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    awareness TEXT NOT NULL,
    alert_at INTEGER,
    PRIMARY KEY (project, routine, subject)
) STRICT;
CREATE INDEX problems_kind ON problems (project, routine, kind);
CREATE INDEX problems_due ON problems (project, routine, alert_at) WHERE alert_at IS NOT NULL;
CREATE INDEX problems_run ON problems (run) WHERE run IS NOT NULL;
CREATE INDEX problems_alert ON problems (alert_at) WHERE alert_at IS NOT NULL;

-- The notice that told a person of this run.
ALTER TABLE runs ADD COLUMN alert INTEGER;
CREATE INDEX runs_waking_notices ON runs (wake_at) WHERE trigger = 'notice' AND wake_at IS NOT NULL;

-- When it was last tried. An earlier row has the time of its step.
ALTER TABLE sends ADD COLUMN at INTEGER;
UPDATE sends SET at = (
    SELECT coalesce(finished_at, started_at) FROM steps WHERE run = sends.run AND seq = sends.step
);
CREATE INDEX sends_at ON sends (at) WHERE part = 1;

-- `retention.size` goes by the runs' folders.
DROP INDEX steps_large;

-- Events that their sender told apart are different work.
CREATE INDEX events_run ON events (run);

-- What has been asked in a chat. Telegram's open cards are its first rows.
CREATE TABLE questions (
    key TEXT PRIMARY KEY,
    run INTEGER NOT NULL,
    topic TEXT NOT NULL, -- JSON
    channel TEXT NOT NULL,
    place TEXT NOT NULL,
    messages TEXT NOT NULL, -- JSON
    text TEXT NOT NULL,
    asked_at INTEGER NOT NULL,
    state TEXT NOT NULL,
    shown TEXT
) STRICT;
CREATE INDEX questions_run ON questions (run);
CREATE INDEX questions_place ON questions (place, asked_at);
CREATE INDEX questions_unfinished ON questions (asked_at) WHERE state != 'finished';
INSERT INTO questions (key, run, topic, channel, place, messages, text, asked_at, state)
SELECT key, run, json_object('draft', json_object('approval', approval)), 'telegram', chat,
    iif(message_id IS NULL, json_array(), json_array(CAST(message_id AS TEXT))), text,
    coalesce((SELECT started_at FROM steps WHERE run = cards.run AND seq = cards.approval), 0),
    'open'
FROM cards;
DROP TABLE cards;

-- The replies to a run's questions that have been judged. A chat may list one again.
CREATE TABLE replies (
    run INTEGER NOT NULL,
    question TEXT NOT NULL,
    id TEXT NOT NULL,
    is_by_an_approver INTEGER NOT NULL,
    PRIMARY KEY (run, question, id)
) STRICT, WITHOUT ROWID;
