//! Tokens and dollars, by routine and day.

use super::{Db, RunId};
use crate::error::Result;
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

/// A sum over model calls, or a correction to one. The fields are described in `schema.sql`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    #[serde(skip_serializing_if = "is_zero")]
    pub calls: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub input_tokens: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub output_tokens: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub usd: f64,
    #[serde(skip_serializing_if = "is_zero")]
    pub unmetered: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub unpriced: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub charged_tokens: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub charged_usd: f64,
}

fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Usage {
    /// Adds `other`, or with a `sign` of -1 takes it away.
    pub fn plus(self, other: Self, sign: i64) -> Self {
        // Rounding keeps an estimate that was added and taken away from leaving dust.
        let dollars = |a: f64, b: f64| ((a + b * sign as f64) * 1e9).round() / 1e9;
        Self {
            calls: self.calls + other.calls * sign,
            input_tokens: self.input_tokens + other.input_tokens * sign,
            output_tokens: self.output_tokens + other.output_tokens * sign,
            usd: dollars(self.usd, other.usd),
            unmetered: self.unmetered + other.unmetered * sign,
            unpriced: self.unpriced + other.unpriced * sign,
            charged_tokens: self.charged_tokens + other.charged_tokens * sign,
            charged_usd: dollars(self.charged_usd, other.charged_usd),
        }
    }
}

/// What counts against one daily budget.
#[derive(Clone, Copy, Debug, Default)]
pub struct Room {
    pub spent: Usage,
    /// The part of it that is estimates for calls in flight.
    pub held_tokens: i64,
    pub held_usd: f64,
}

pub struct Spend {
    pub day: String,
    pub project: String,
    pub routine: String,
    pub usage: Usage,
}

fn spend(row: &Row) -> rusqlite::Result<Spend> {
    let usage = Usage {
        calls: row.get(3)?,
        input_tokens: row.get(4)?,
        output_tokens: row.get(5)?,
        usd: row.get(6)?,
        unmetered: row.get(7)?,
        unpriced: row.get(8)?,
        charged_tokens: row.get(9)?,
        charged_usd: row.get(10)?,
    };
    Ok(Spend {
        day: row.get(0)?,
        project: row.get(1)?,
        routine: row.get(2)?,
        usage,
    })
}

impl Db {
    pub fn spend_between(&self, first_day: &str, last_day: &str) -> Result<Vec<Spend>> {
        let sql = "SELECT * FROM spend WHERE day BETWEEN ? AND ? AND calls > 0 ORDER BY day DESC, usd DESC, charged_tokens DESC";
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

    /// The whole machine's day.
    pub fn room(&self, day: &str) -> Result<Room> {
        let spent = self
            .spend_between(day, day)?
            .iter()
            .fold(Usage::default(), |sum, row| sum.plus(row.usage, 1));
        let sql = "SELECT coalesce(sum(tokens), 0), total(usd) FROM holds";
        let (held_tokens, held_usd) = self
            .one(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))?
            .unwrap_or_default();
        Ok(Room {
            spent,
            held_tokens,
            held_usd,
        })
    }

    pub fn add_spend(&self, day: &str, project: &str, routine: &str, change: Usage) -> Result<()> {
        let Usage {
            calls,
            input_tokens,
            output_tokens,
            usd,
            unmetered,
            unpriced,
            charged_tokens,
            charged_usd,
        } = self.spend_of(day, project, routine)?.plus(change, 1);
        let values = params![
            day,
            project,
            routine,
            calls,
            input_tokens,
            output_tokens,
            usd,
            unmetered,
            unpriced,
            charged_tokens,
            charged_usd
        ];
        self.execute(
            "INSERT OR REPLACE INTO spend VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            values,
        )
        .map(drop)
    }

    pub fn set_hold(&self, run: RunId, estimate: Option<Usage>) -> Result<()> {
        match estimate {
            Some(held) => self.execute(
                "INSERT OR REPLACE INTO holds VALUES (?, ?, ?)",
                params![run, held.charged_tokens, held.charged_usd],
            ),
            None => self.execute("DELETE FROM holds WHERE run = ?", [run]),
        }
        .map(drop)
    }
}
