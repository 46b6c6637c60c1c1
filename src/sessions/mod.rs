//! Coding agents' sessions, from the logs that Claude Code and Codex write by themselves.
//!
//! `find` lists the files, `follow` reads what is new in each, `claude` and `codex` turn lines into
//! a `log::Log`, and `tally` counts each thing once across all logs. No type here has a field for
//! content, and no error quotes a line.

mod claude;
mod codex;
mod find;
mod follow;
mod log;
mod tally;
mod team;

use crate::settings::config::Config;
use crate::sys::clock;
use crate::text::string_enum;
use follow::Followed;
pub use follow::PassedOver;
use jiff::Timestamp;
use std::collections::HashMap;
use std::path::PathBuf;
pub use team::{Session, State};

string_enum!(Client { ClaudeCode = "claude-code", Codex = "codex" });

/// Remembers how far it has read each file, so that a second look costs only what is new.
#[derive(Default)]
pub struct SessionReader {
    files: HashMap<PathBuf, Followed>,
}

pub struct SessionSurvey {
    /// The top-level sessions, newest first.
    pub sessions: Vec<Session>,
    pub passed_over: PassedOver,
}

impl SessionReader {
    /// Returns the sessions with any activity since `since`. Their counts cover the whole session.
    pub fn look(
        &mut self,
        since: Timestamp,
        only: Option<Client>,
        config: &Config,
    ) -> SessionSurvey {
        let clients = [Client::ClaudeCode, Client::Codex].into_iter();
        let clients = clients.filter(|client| only.is_none_or(|only| only == *client));
        let mut known = std::mem::take(&mut self.files);
        let mut passed_over = PassedOver::default();
        for found in clients.flat_map(|client| find::logs(client, since)) {
            let followed = Followed::read_on(known.remove(&found.path), &found);
            passed_over.add(&followed.passed_over);
            self.files.insert(found.path, followed);
        }
        let logs = self.files.values().map(Followed::log).collect();
        let mut sessions = team::arrange(tally::agents(logs, config), clock::now());
        sessions.retain(|session| session.team_last_at() >= since);
        SessionSurvey {
            sessions,
            passed_over,
        }
    }
}
