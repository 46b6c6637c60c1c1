-- Format 1. Times are milliseconds since the Unix epoch. A released migration never changes: add another.

CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;

CREATE TABLE projects (name TEXT PRIMARY KEY, path TEXT NOT NULL UNIQUE, registered INTEGER NOT NULL) STRICT;

CREATE TABLE routines (
    project TEXT NOT NULL,
    name TEXT NOT NULL,
    enabled INTEGER, -- NULL leaves it to the file
    paused INTEGER NOT NULL,
    cursor TEXT NOT NULL, -- JSON
    failures INTEGER NOT NULL, -- in a row
    failed_run INTEGER, -- the last one counted
    alerted_at INTEGER,
    last_run INTEGER,
    PRIMARY KEY (project, name)
) STRICT, WITHOUT ROWID;

-- Routine files as runs started with them. A secret's value stands as its name between two NULs.
CREATE TABLE definitions (digest TEXT PRIMARY KEY, source BLOB NOT NULL) STRICT;

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project TEXT NOT NULL,
    routine TEXT NOT NULL,
    trigger TEXT NOT NULL,
    nonce TEXT NOT NULL,
    scheduled_for INTEGER,
    created_at INTEGER NOT NULL,
    missed INTEGER, -- how many slots a `missed` row stands for
    definition TEXT,
    status TEXT NOT NULL,
    started_at INTEGER,
    finished_at INTEGER,
    error TEXT,
    reason TEXT, -- why it was skipped, missed or is resting
    verified INTEGER,
    draft INTEGER, -- the step that holds its output
    unsettled INTEGER, -- the step that a person must resolve
    pre_digest TEXT,
    usage TEXT NOT NULL, -- JSON
    epoch INTEGER NOT NULL,
    crashes INTEGER NOT NULL,
    owner TEXT, -- the lock that its runner holds
    wake_at INTEGER, -- when a daemon should take it up
    stray INTEGER, -- a cut-off step whose processes may still live
    cancel INTEGER NOT NULL
) STRICT;

CREATE UNIQUE INDEX runs_slot ON runs (project, routine, scheduled_for) WHERE trigger = 'schedule' AND status != 'missed';
CREATE INDEX runs_routine ON runs (project, routine, id);
CREATE INDEX runs_status ON runs (status, project, routine);
CREATE INDEX runs_created ON runs (created_at, status);
CREATE INDEX runs_wake ON runs (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX runs_stray ON runs (project, routine) WHERE stray IS NOT NULL;

CREATE TABLE steps (
    run INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    id TEXT NOT NULL,
    phase TEXT NOT NULL,
    status TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    basis INTEGER NOT NULL,
    effects INTEGER NOT NULL,
    started_at INTEGER NOT NULL,
    finished_at INTEGER,
    exit_code INTEGER,
    error TEXT,
    detail TEXT NOT NULL, -- JSON
    output_len INTEGER,
    output_sha256 TEXT,
    log_len INTEGER,
    log_sha256 TEXT,
    output BLOB, -- NULL beside a length: the bytes are in runs/RUN/SEQ.out
    log BLOB, -- likewise, in runs/RUN/SEQ.err
    PRIMARY KEY (run, seq)
) STRICT;

CREATE TABLE tool_calls (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL,
    step INTEGER NOT NULL,
    name TEXT NOT NULL,
    arguments TEXT NOT NULL,
    status TEXT NOT NULL,
    result TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    finished_at INTEGER
) STRICT;
CREATE INDEX tool_calls_run ON tool_calls (run);

-- The Telegram ledger: one row for each part of each message.
CREATE TABLE sends (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL,
    message TEXT NOT NULL, -- digest of chat, thread and text
    part INTEGER NOT NULL,
    parts INTEGER NOT NULL,
    step INTEGER NOT NULL,
    chat TEXT NOT NULL,
    status TEXT NOT NULL,
    message_id INTEGER,
    UNIQUE (run, message, part)
) STRICT;

-- Telegram messages whose Approve and Reject buttons are still showing.
CREATE TABLE cards (
    key TEXT PRIMARY KEY,
    run INTEGER NOT NULL,
    approval INTEGER NOT NULL,
    chat TEXT NOT NULL,
    message_id INTEGER,
    text TEXT NOT NULL
) STRICT;

-- Idempotency keys of events. They outlive their runs.
CREATE TABLE events (
    project TEXT NOT NULL,
    routine TEXT NOT NULL,
    key TEXT NOT NULL,
    run INTEGER NOT NULL,
    at INTEGER NOT NULL,
    PRIMARY KEY (project, routine, key)
) STRICT, WITHOUT ROWID;

CREATE TABLE spend (
    day TEXT NOT NULL,
    project TEXT NOT NULL,
    routine TEXT NOT NULL,
    calls INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    usd REAL NOT NULL,
    unmetered INTEGER NOT NULL, -- calls whose tokens are not known
    unpriced INTEGER NOT NULL, -- calls whose cost is not known
    charged_tokens INTEGER NOT NULL, -- what counts against budgets: estimates stand in for what is not known
    charged_usd REAL NOT NULL,
    PRIMARY KEY (day, project, routine)
) STRICT, WITHOUT ROWID;

-- Runs with a model call in flight, whose estimate may yet be given back.
CREATE TABLE holds (run INTEGER PRIMARY KEY, tokens INTEGER NOT NULL, usd REAL NOT NULL) STRICT;

CREATE TABLE audit (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    at INTEGER NOT NULL,
    kind TEXT NOT NULL,
    run INTEGER NOT NULL, -- 0 for none
    item INTEGER NOT NULL,
    summary TEXT NOT NULL,
    state BLOB NOT NULL, -- digest of the row that it is about
    prev BLOB NOT NULL,
    hash BLOB NOT NULL
) STRICT;
CREATE INDEX audit_run ON audit (run);
