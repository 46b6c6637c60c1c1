//! The outbox as a list of messages, for people.

use super::Reader;
use super::row::{Row, Time};
use crate::error::Result;
use crate::pipeline::{Part, RunId, notices_of};
use jiff::Timestamp;
use rusqlite::named_params;

#[derive(Clone, Copy, Default)]
pub struct SentFilter<'a> {
    pub project: Option<&'a str>,
    /// A routine's name also matches the messages that its notices sent.
    pub routine: Option<&'a str>,
    pub channel: Option<&'a str>,
    pub since: Option<Timestamp>,
}

/// One message for one channel.
pub struct Sent {
    pub at: Timestamp,
    pub run: RunId,
    pub parts: Vec<Part>,
    /// The message as stored in the outbox. Store format 1 did not keep it.
    pub content: Option<String>,
}

impl Reader {
    /// Returns the messages that match `filter`, newest first.
    pub fn sent(&self, filter: SentFilter, limit: usize) -> Result<Vec<Sent>> {
        // Store format 1 sent only to Telegram, and format 2 knew a named chat as `telegram:NAME`.
        let sql = "SELECT sends.at, run, message FROM sends INDEXED BY sends_at
                   CROSS JOIN runs ON runs.id = run
                   WHERE part = 1 AND sends.at >= :since
                     AND project = coalesce(:project, project)
                     AND (:routine IS NULL OR routine IN (:routine, :notices))
                     AND (:channel IS NULL OR coalesce(detail ->> 'channel', 'telegram')
                          IN (:channel, 'telegram:' || :channel))
                   ORDER BY sends.at DESC, sends.id DESC LIMIT :limit";
        let values = named_params! {
            ":since": Time(filter.since.unwrap_or(Timestamp::MIN)),
            ":project": filter.project,
            ":routine": filter.routine,
            ":notices": filter.routine.map(notices_of),
            ":channel": filter.channel,
            ":limit": i64::try_from(limit).unwrap_or(-1),
        };
        self.with_contents(self.all(sql, values, read_key)?)
    }

    /// Returns one run's messages, oldest first.
    pub fn sent_by(&self, run: RunId) -> Result<Vec<Sent>> {
        let sql = "SELECT at, run, message FROM sends
                   WHERE run = ? AND part = 1 AND at IS NOT NULL ORDER BY id";
        self.with_contents(self.all(sql, [run], read_key)?)
    }

    fn with_contents(&self, keys: Vec<(Timestamp, RunId, String)>) -> Result<Vec<Sent>> {
        let complete = |(at, run, digest): (Timestamp, RunId, String)| {
            Ok(Sent {
                at,
                run,
                parts: self.parts_of(run, &digest)?,
                content: self.message(run, &digest)?,
            })
        };
        keys.into_iter().map(complete).collect()
    }
}

fn read_key(row: &Row) -> rusqlite::Result<(Timestamp, RunId, String)> {
    Ok((row.time("at")?, row.get("run")?, row.get("message")?))
}
