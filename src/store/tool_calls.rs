//! The tool calls within an agent's attempts.

use super::Reader;
use super::Tx;
use super::audit::AuditKind;
use super::row::{Row, Time};
use crate::error::Result;
use crate::pipeline::{RunId, Seq};
use crate::text::string_enum;
use jiff::Timestamp;
use rusqlite::named_params;

string_enum!(CallStatus {
    Running = "running",
    Ok = "ok",
    Error = "error",
    Refused = "refused",
    /// Denied by a coding agent's own permission system.
    Denied = "denied",
    /// Answered with an earlier call's result.
    Cached = "cached",
    /// Not run, because the run is dry.
    Held = "held",
    /// The step ended before the call's result was seen.
    Unknown = "unknown",
});

#[derive(Clone, Debug)]
pub struct ToolCall {
    /// The row id, or 0 until the call is stored.
    pub id: i64,
    pub step: Seq,
    pub name: String,
    pub arguments: String,
    pub status: CallStatus,
    pub result: String,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

fn read(row: &Row) -> rusqlite::Result<ToolCall> {
    Ok(ToolCall {
        id: row.get("id")?,
        step: row.get("step")?,
        name: row.get("name")?,
        arguments: row.get("arguments")?,
        status: row.word("status")?,
        result: row.get("result")?,
        started_at: row.time("started_at")?,
        finished_at: row.optional_time("finished_at")?,
    })
}

impl Reader {
    pub fn tool_calls(&self, run: RunId) -> Result<Vec<ToolCall>> {
        self.all(
            "SELECT * FROM tool_calls WHERE run = ? ORDER BY id",
            [run],
            read,
        )
    }

    pub fn denied_tools(&self, run: RunId) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT name FROM tool_calls WHERE run = ? AND status = 'denied' ORDER \
                   BY name";
        self.all(sql, [run], |row| row.get("name"))
    }
}

impl Tx {
    pub fn save_tool_call(&self, run: RunId, call: &ToolCall) -> Result<i64> {
        self.execute(
            "INSERT OR REPLACE INTO tool_calls
                 (id, run, step, name, arguments, status, result, started_at, finished_at)
             VALUES (nullif(:id, 0), :run, :step, :name, :arguments, :status, :result,
                 :started_at, :finished_at)",
            named_params! {
                ":id": call.id,
                ":run": run,
                ":step": call.step,
                ":name": call.name,
                ":arguments": call.arguments,
                ":status": call.status.as_str(),
                ":result": call.result,
                ":started_at": Time(call.started_at),
                ":finished_at": call.finished_at.map(Time),
            },
        )?;
        let id = self.connection.last_insert_rowid();
        self.chain(
            AuditKind::Tool,
            run,
            id,
            &format!("{} {}", call.name, call.status),
        )?;
        Ok(id)
    }

    /// Marks the run's unfinished tool calls as `unknown`.
    pub fn close_tool_calls(&self, run: RunId) -> Result<()> {
        let sql = "SELECT * FROM tool_calls WHERE run = ? AND status = 'running' ORDER BY id";
        for call in self.all(sql, [run], read)? {
            self.save_tool_call(
                run,
                &ToolCall {
                    status: CallStatus::Unknown,
                    ..call
                },
            )?;
        }
        Ok(())
    }
}
