//! The one list of what needs a person. `status`, the board, the metrics and the daemon's ping all
//! show this.
//!
//! Whenever an enabled routine has not done what its file says, and will not by itself, it is here.

mod machine;
mod routines;
mod runs;
mod shared;

use super::shared::SharedView;
use crate::pipeline::{Run, RunId, Usage};
use crate::routine::Budget;
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::store::Db;
use crate::store::presence::Presence;
use crate::text::{shell_quote, words};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
pub use shared::disagreements;

words!(
    /// The most pressing comes first.
    NeedKind {
    Store = "store",
    Unknown = "unknown",
    Waiting = "waiting",
    Daemon = "daemon",
    Cluster = "cluster",
    Stuck = "stuck",
    Budget = "budget",
    Paused = "paused",
    Failed = "failed", Items = "items",
    Invalid = "invalid",
    Overdue = "overdue",
    Missed = "missed",
    Unserved = "unserved",
    Trigger = "trigger",
    Alert = "alert",
    Ping = "ping",
});

pub struct Need {
    pub kind: NeedKind,
    /// The project and the name.
    pub routine: Option<(String, String)>,
    pub run: Option<RunId>,
    /// That run's `NODE-N`. One that another machine holds has only this.
    pub shared_run: Option<String>,
    pub message: String,
    /// Any one of them settles it.
    pub commands: Vec<String>,
}

impl Need {
    fn run_name(&self) -> Option<String> {
        self.shared_run
            .clone()
            .or(self.run.map(|id| id.to_string()))
    }

    pub fn subject(&self) -> Option<String> {
        let (project, routine) = self.routine.as_ref()?;
        let run = self
            .run_name()
            .map_or(String::new(), |id| format!(", run {id}"));
        Some(format!("{project}/{routine}{run}"))
    }

    pub fn json(&self) -> Value {
        let (project, routine) = self.routine.clone().unzip();
        json!({
            "kind": self.kind,
            "project": project,
            "routine": routine,
            "run": self.run_name(),
            "message": self.message,
            "commands": self.commands,
        })
    }
}

/// The list, while it is being made.
pub(super) struct Survey<'a> {
    pub home: &'a Home,
    pub db: &'a Db,
    pub settings: &'a Settings,
    pub daemon: Option<&'a Presence>,
    pub shared: &'a SharedView,
    pub now: Timestamp,
    pub zone: &'a TimeZone,
    pub needs: Vec<Need>,
}

impl Survey<'_> {
    pub fn into_needs(mut self) -> Vec<Need> {
        self.needs.sort_by_key(|need| need.kind as u8);
        self.needs
    }

    fn add(&mut self, kind: NeedKind, message: String, command: impl Into<String>) {
        self.needs.push(Need {
            kind,
            routine: None,
            run: None,
            shared_run: None,
            message,
            commands: vec![command.into()],
        });
    }

    fn add_about(&mut self, kind: NeedKind, run: &Run, message: String, commands: Vec<String>) {
        let routine = Some((run.project.clone(), run.subject().into()));
        self.needs.push(Need {
            kind,
            routine,
            run: Some(run.id),
            shared_run: run.ticket.as_ref().map(|_| run.name()),
            message,
            commands,
        });
    }
}

/// The words that name a routine in a command, wherever that is typed.
pub fn naming(project: &str, routine: &str) -> String {
    format!(
        "{} --project {}",
        shell_quote(routine),
        shell_quote(project)
    )
}

fn is_spent(budget: Budget, usage: Usage) -> bool {
    let of_tokens = budget
        .daily_tokens
        .is_some_and(|limit| usage.charged_tokens >= limit as i64);
    let of_dollars = budget
        .daily_usd
        .is_some_and(|limit| usage.charged_usd >= limit);
    of_tokens || (of_dollars && usage.calls > 0)
}
