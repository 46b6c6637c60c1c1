//! Tokens and dollars, by routine and day.

use super::Reader;
use super::Tx;
use super::row::Row;
use crate::error::Result;
use crate::pipeline::{RunId, Usage};
use rusqlite::params;

/// What counts against one daily budget.
#[derive(Clone, Copy, Debug, Default)]
pub struct DailySpend {
    pub spent: Usage,
    /// The part of `spent` that is reserved for calls in flight. `reserved_usd` is its cost.
    pub reserved_tokens: i64,
    pub reserved_usd: f64,
}

pub struct Spend {
    pub day: String,
    pub project: String,
    pub routine: String,
    pub usage: Usage,
}

fn spend(row: &Row) -> rusqlite::Result<Spend> {
    let usage = Usage {
        calls: row.get("calls")?,
        input_tokens: row.get("input_tokens")?,
        output_tokens: row.get("output_tokens")?,
        searches: row.get("searches")?,
        usd: row.get("usd")?,
        unmetered: row.get("unmetered")?,
        unpriced: row.get("unpriced")?,
        estimated: row.get("estimated")?,
        charged_tokens: row.get("charged_tokens")?,
        charged_usd: row.get("charged_usd")?,
        subscription_usd: row.get("subscription_usd")?,
    };
    Ok(Spend {
        day: row.get("day")?,
        project: row.get("project")?,
        routine: row.get("routine")?,
        usage,
    })
}

impl Reader {
    pub fn spend_between(&self, first_day: &str, last_day: &str) -> Result<Vec<Spend>> {
        let sql = "SELECT * FROM spend WHERE day BETWEEN ? AND ? AND calls > 0
                   ORDER BY day DESC, usd DESC, charged_tokens DESC";
        self.all(sql, [first_day, last_day], spend)
    }

    pub fn spend_of(&self, day: &str, project: &str, routine: &str) -> Result<Usage> {
        let found = self.one(
            "SELECT * FROM spend WHERE day = ? AND project = ? AND routine = ?",
            [day, project, routine],
            spend,
        )?;
        Ok(found.map(|row| row.usage).unwrap_or_default())
    }

    /// Returns what all routines on this machine have spent and reserved on `day`.
    pub fn room(&self, day: &str) -> Result<DailySpend> {
        let spent = self
            .spend_between(day, day)?
            .iter()
            .fold(Usage::default(), |sum, row| sum.plus(row.usage, 1));
        let sql = "SELECT coalesce(sum(tokens), 0) AS tokens, total(usd) AS usd FROM holds";
        let room = |row: &Row| {
            Ok(DailySpend {
                spent,
                reserved_tokens: row.get("tokens")?,
                reserved_usd: row.get("usd")?,
            })
        };
        Ok(self.one(sql, [], room)?.unwrap_or_default())
    }
}

impl Tx {
    pub fn add_spend(&self, day: &str, project: &str, routine: &str, change: Usage) -> Result<()> {
        let sum = self.spend_of(day, project, routine)?.plus(change, 1);
        let sql = "INSERT OR REPLACE INTO spend
                       (day, project, routine, calls, input_tokens, output_tokens, usd, unmetered,
                       unpriced, estimated, charged_tokens, charged_usd, subscription_usd, searches)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let values = params![
            day,
            project,
            routine,
            sum.calls,
            sum.input_tokens,
            sum.output_tokens,
            sum.usd,
            sum.unmetered,
            sum.unpriced,
            sum.estimated,
            sum.charged_tokens,
            sum.charged_usd,
            sum.subscription_usd,
            sum.searches
        ];
        self.execute(sql, values).map(drop)
    }

    /// Moves spending to a routine's new name, so that a rename does not reset its daily budget.
    pub(super) fn move_spend(&self, project: &str, from: &str, to: &str) -> Result<()> {
        let sql = "DELETE FROM spend WHERE project = ? AND routine = ? RETURNING *";
        for day in self.all(sql, [project, from], spend)? {
            self.add_spend(&day.day, project, to, day.usage)?;
        }
        Ok(())
    }

    pub fn set_reservation(&self, run: RunId, estimate: Option<Usage>) -> Result<()> {
        match estimate {
            Some(held) => self.execute(
                "INSERT OR REPLACE INTO holds (run, tokens, usd) VALUES (?, ?, ?)",
                params![run, held.charged_tokens, held.charged_usd],
            ),
            None => self.execute("DELETE FROM holds WHERE run = ?", [run]),
        }
        .map(drop)
    }
}
