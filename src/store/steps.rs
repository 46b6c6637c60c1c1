//! A run's steps, their outputs, and the tool calls within them.

use super::audit::Kind;
use super::{Db, RunId, from_json, to_json, word};
use crate::error::{At, Result};
use crate::pipeline::Step;
use crate::sys::clock::Millis;
use crate::text::blob::Blob;
use crate::text::words;
use rusqlite::{Row, params};
use std::io::Read;
use std::path::PathBuf;

words!(Stream { Output = "out", Log = "err" });

words!(CallStatus {
    Running = "running",
    Ok = "ok",
    Error = "error",
    Refused = "refused",
    /// Answered with an earlier call's result.
    Cached = "cached",
    /// Not run, because the run is dry.
    Held = "held",
    /// Its step ended before its result was seen.
    Unknown = "unknown",
});

#[derive(Clone, Debug)]
pub struct ToolCall {
    /// 0 until it is stored.
    pub id: i64,
    pub step: u32,
    pub name: String,
    pub arguments: String,
    pub status: CallStatus,
    pub result: String,
    pub started_at: Millis,
    pub finished_at: Option<Millis>,
}

impl Stream {
    pub fn of(self, step: &Step) -> Option<&Blob> {
        match self {
            Self::Output => step.output.as_ref(),
            Self::Log => step.log.as_ref(),
        }
    }
}

fn step(row: &Row) -> rusqlite::Result<Step> {
    let blob = |len: usize, bytes: usize| match row.get::<_, Option<i64>>(len)? {
        Some(size) => Ok::<_, rusqlite::Error>(Some(Blob {
            len: size as u64,
            sha256: row.get(len + 1)?,
            inline: row.get(bytes)?,
        })),
        None => Ok(None),
    };
    Ok(Step {
        seq: row.get(1)?,
        id: row.get(2)?,
        phase: word(row, 3)?,
        status: word(row, 4)?,
        epoch: row.get(5)?,
        basis: row.get(6)?,
        effects: row.get(7)?,
        started_at: row.get(8)?,
        finished_at: row.get(9)?,
        exit_code: row.get(10)?,
        error: row.get(11)?,
        detail: from_json(row, 12)?,
        output: blob(13, 17)?,
        log: blob(15, 18)?,
    })
}

impl Db {
    pub fn steps(&self, run: RunId) -> Result<Vec<Step>> {
        self.all(
            "SELECT * FROM steps WHERE run = ? ORDER BY seq",
            [run],
            step,
        )
    }

    pub fn step(&self, run: RunId, seq: u32) -> Result<Option<Step>> {
        self.one(
            "SELECT * FROM steps WHERE run = ? AND seq = ?",
            params![run, seq],
            step,
        )
    }

    /// Appends a step to a run that no runner holds.
    pub fn add_step(&self, run: RunId, mut step: Step) -> Result<Step> {
        let sql = "SELECT epoch, (SELECT coalesce(max(seq), 0) + 1 FROM steps WHERE run = ?1) FROM runs WHERE id = ?1";
        (step.epoch, step.seq) = self
            .one(sql, [run], |row| Ok((row.get(0)?, row.get(1)?)))?
            .unwrap_or((0, 1));
        self.save_step(run, &step).map(|()| step)
    }

    pub fn save_step(&self, run: RunId, step: &Step) -> Result<()> {
        let (output, log) = (step.output.as_ref(), step.log.as_ref());
        self.execute(
            "INSERT OR REPLACE INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                run,
                step.seq,
                step.id,
                step.phase.as_str(),
                step.status.as_str(),
                step.epoch,
                step.basis,
                step.effects,
                step.started_at,
                step.finished_at,
                step.exit_code,
                step.error,
                to_json(&step.detail)?,
                output.map(|blob| blob.len as i64),
                output.map(|blob| &blob.sha256),
                log.map(|blob| blob.len as i64),
                log.map(|blob| &blob.sha256),
                output.and_then(|blob| blob.inline.as_ref()),
                log.and_then(|blob| blob.inline.as_ref()),
            ],
        )?;
        let by = step.detail.decided.as_ref().map_or(String::new(), |who| {
            format!(" by {} via {}", who.by, who.via)
        });
        self.chain(
            Kind::Step,
            run,
            step.seq.into(),
            &format!("{} {}{by}", step.id, step.status),
        )
    }

    /// Closes what a step that has ended left open: tool calls with no result, and its hold on the budget.
    pub fn close_step(&self, run: RunId) -> Result<()> {
        for call in self
            .tool_calls(run)?
            .into_iter()
            .filter(|call| call.status == CallStatus::Running)
        {
            self.save_tool_call(
                run,
                &ToolCall {
                    status: CallStatus::Unknown,
                    ..call
                },
            )?;
        }
        self.execute("DELETE FROM holds WHERE run = ?", [run])
            .map(drop)
    }

    pub fn blob_path(&self, run: RunId, seq: u32, stream: Stream) -> PathBuf {
        self.run_dir(run).join(format!("{seq}.{stream}"))
    }

    pub fn open_blob<'a>(
        &self,
        run: RunId,
        step: &'a Step,
        stream: Stream,
    ) -> Result<Box<dyn Read + 'a>> {
        let path = self.blob_path(run, step.seq, stream);
        Ok(match stream.of(step) {
            None => Box::new(std::io::empty()),
            Some(Blob {
                inline: Some(bytes),
                ..
            }) => Box::new(&bytes[..]),
            Some(_) => Box::new(std::fs::File::open(&path).at("read", &path)?),
        })
    }

    /// Up to `limit` bytes from the start, as text.
    pub fn blob_text(&self, run: RunId, step: &Step, stream: Stream, limit: u64) -> Result<String> {
        let mut bytes = Vec::new();
        self.open_blob(run, step, stream)?
            .take(limit)
            .read_to_end(&mut bytes)
            .at("read", self.blob_path(run, step.seq, stream))?;
        Ok(String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
    }

    /// Whether the bytes are still those that the record names.
    pub fn blob_is_intact(&self, run: RunId, step: &Step, stream: Stream) -> bool {
        let digest = || crate::sys::files::digest(self.open_blob(run, step, stream).ok()?).ok();
        stream
            .of(step)
            .is_none_or(|blob| digest().as_ref() == Some(&blob.sha256))
    }

    pub fn tool_calls(&self, run: RunId) -> Result<Vec<ToolCall>> {
        self.all(
            "SELECT * FROM tool_calls WHERE run = ? ORDER BY id",
            [run],
            |row| {
                Ok(ToolCall {
                    id: row.get(0)?,
                    step: row.get(2)?,
                    name: row.get(3)?,
                    arguments: row.get(4)?,
                    status: word(row, 5)?,
                    result: row.get(6)?,
                    started_at: row.get(7)?,
                    finished_at: row.get(8)?,
                })
            },
        )
    }

    pub fn save_tool_call(&self, run: RunId, call: &ToolCall) -> Result<i64> {
        let ToolCall {
            id,
            step,
            name,
            arguments,
            status,
            result,
            started_at,
            finished_at,
        } = call;
        self.execute(
            "INSERT OR REPLACE INTO tool_calls VALUES (nullif(?, 0), ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                id,
                run,
                step,
                name,
                arguments,
                status.as_str(),
                result,
                started_at,
                finished_at
            ],
        )?;
        let id = self.connection.last_insert_rowid();
        self.chain(Kind::Tool, run, id, &format!("{name} {status}"))
            .map(|()| id)
    }
}
