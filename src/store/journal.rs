//! Run journals. There are only two writes: appending an entry, and setting an attempt's outcome
//! once.

use super::Reader;
use super::Tx;
use super::audit::AuditKind;
use super::db::to_json;
use super::entry_row::{Detail, EntryRow, blobs_of, decider_of};
use super::row::{Time, only_column};
use crate::error::{Result, failed};
use crate::pipeline::{Effect, Entry, Event, Heading, Journal, Outcome, Record, Run, RunId, Seq};
use jiff::Timestamp;
use rusqlite::named_params;

impl Reader {
    pub fn record(&self, id: RunId) -> Result<Record> {
        self.snapshot(|| {
            Ok(Record {
                run: self.run(id)?,
                journal: self.journal(id)?,
                parts: self.parts(id)?,
            })
        })
    }

    /// Like `record`, but loads the journal only from the running attempt onwards. The attempt's
    /// outcome depends on nothing earlier.
    pub fn record_of_running_attempt(&self, run: Run) -> Result<Record> {
        let sql = "SELECT * FROM steps WHERE run = ?1 AND seq >= (
                       SELECT seq FROM steps WHERE run = ?1 AND status = 'running'
                       ORDER BY seq DESC LIMIT 1)
                   ORDER BY seq";
        let mut journal = Journal::default();
        for entry in self.entries(run.id, sql, [run.id])? {
            journal.push(entry);
        }
        Ok(Record {
            journal,
            parts: self.parts(run.id)?,
            run,
        })
    }

    pub fn journal(&self, run: RunId) -> Result<Journal> {
        let mut journal = Journal::default();
        self.catch_up(run, &mut journal)?;
        Ok(journal)
    }

    /// Adds to `journal` what has been written since it was read.
    pub fn catch_up(&self, run: RunId, journal: &mut Journal) -> Result<()> {
        let known = journal.last_seq();
        let from = journal.running().map_or(known + 1, |attempt| attempt.seq);
        let sql = "SELECT * FROM steps WHERE run = ? AND seq >= ? ORDER BY seq";
        for entry in self.entries(run, sql, (run, from))? {
            if entry.seq > known {
                journal.push(entry);
            } else if let Event::Attempt(attempt) = entry.data
                && let Some(outcome) = attempt.outcome
            {
                journal.complete(entry.seq, outcome);
            }
        }
        Ok(())
    }

    /// Returns the number of the journal's last entry, or 0 if it is empty.
    pub fn last_seq(&self, run: RunId) -> Result<Seq> {
        let sql = "SELECT seq FROM steps WHERE run = ? ORDER BY seq DESC LIMIT 1";
        Ok(self.one(sql, [run], only_column)?.unwrap_or(0))
    }

    pub(super) fn entry(&self, run: RunId, seq: Seq) -> Result<Option<Entry>> {
        let sql = "SELECT * FROM steps WHERE run = ? AND seq = ?";
        Ok(self.entries(run, sql, (run, seq))?.into_iter().next())
    }

    /// Runs `sql`, which selects `steps` rows of one run, and converts the rows to entries.
    fn entries(&self, run: RunId, sql: &str, params: impl rusqlite::Params) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for row in self.all(sql, params, EntryRow::read)? {
            match row {
                EntryRow::Tagged(entry) => entries.push(entry),
                EntryRow::Untagged(row) => entries.extend(row.convert(self, run)?),
            }
        }
        Ok(entries)
    }
}

impl Tx {
    pub fn append(&self, run: &Run, event: Event, now: Timestamp) -> Result<()> {
        let seq = self.last_seq(run.id)? + 1;
        let entry = Entry {
            seq,
            at: now,
            manual_retries: run.manual_retries,
            data: event,
        };
        self.write_entry(run.id, entry)
    }

    pub fn complete(&self, run: RunId, seq: Seq, outcome: Outcome) -> Result<()> {
        let mut entry = self.entry(run, seq)?;
        match entry.as_mut().map(|entry| &mut entry.data) {
            Some(Event::Attempt(attempt)) if attempt.outcome.is_none() => {
                attempt.outcome = Some(outcome)
            }
            _ => {
                return Err(failed!(
                    "entry {seq} of run {run} is not a step that is running"
                ));
            }
        }
        entry.map_or(Ok(()), |entry| self.write_entry(run, entry))
    }

    fn write_entry(&self, run: RunId, entry: Entry) -> Result<()> {
        let Heading { id, phase, status } = entry.data.heading();
        let (output, log) = blobs_of(&entry.data);
        let detail = Detail {
            entry: Some(&entry.data),
            masking: output.and_then(|output| output.masking.as_deref().cloned()),
        };
        let attempt = entry.attempt().map(|attempt| attempt.data);
        let finished_at = match attempt {
            Some(attempt) => attempt.outcome.as_ref().map(|outcome| outcome.finished_at),
            None => Some(entry.at),
        };
        self.execute(
            "INSERT OR REPLACE INTO steps (run, seq, id, phase, status, manual_retries, about,
                 effects, started_at, finished_at, detail,
                 output_len, output_sha256, output, log_len, log_sha256, log)
             VALUES (:run, :seq, :id, :phase, :status, :manual_retries, :about,
                 :effects, :started_at, :finished_at, :detail,
                 :output_len, :output_sha256, :output, :log_len, :log_sha256, :log)",
            named_params! {
                ":run": run,
                ":seq": entry.seq,
                ":id": id,
                ":phase": phase.as_str(),
                ":status": status.as_str(),
                ":manual_retries": entry.manual_retries,
                ":about": entry.data.about().unwrap_or(0),
                ":effects": attempt.is_some_and(|attempt| attempt.intent.effect != Effect::None),
                ":started_at": Time(entry.at),
                ":finished_at": finished_at.map(Time),
                ":detail": to_json(&detail)?,
                ":output_len": output.map(|blob| blob.len as i64),
                ":output_sha256": output.map(|blob| &blob.sha256),
                ":output": output.and_then(|blob| blob.inline.as_deref()),
                ":log_len": log.map(|blob| blob.len as i64),
                ":log_sha256": log.map(|blob| &blob.sha256),
                ":log": log.and_then(|blob| blob.inline.as_deref()),
            },
        )?;
        let mut summary = format!("{id} {status}");
        if let Some(who) = decider_of(&entry.data) {
            summary += &format!(" by {} via {}", who.by, who.via);
        }
        self.chain(AuditKind::Step, run, entry.seq.into(), &summary)
    }
}
