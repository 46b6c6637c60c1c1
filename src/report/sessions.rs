//! Coding agents' sessions, in JSON and in words.

use super::{json_time, usage_json};
use crate::pipeline::Usage;
use crate::sessions::Session;
use serde_json::Value;
use serde_json::json;

/// The combined usage of several agents.
pub struct Used {
    pub usage: Usage,
    is_lower_bound: bool,
}

impl Used {
    pub fn by<'a>(agents: impl IntoIterator<Item = &'a Session>) -> Self {
        let mut sum = Self {
            usage: Usage::default(),
            is_lower_bound: false,
        };
        for agent in agents {
            sum.usage = sum.usage.plus(agent.usage(), 1);
            sum.is_lower_bound |= agent.counts.is_lower_bound;
        }
        sum
    }

    pub fn by_teams(leads: &[Session]) -> Self {
        Self::by(leads.iter().flat_map(Session::team).map(|(_, agent)| agent))
    }

    pub fn tokens(&self) -> String {
        self.marked(super::tokens(&self.usage))
    }

    pub fn cost(&self) -> String {
        self.marked(super::cost(&self.usage))
    }

    fn marked(&self, figure: String) -> String {
        let is_a_number = figure.contains(|c: char| c.is_ascii_digit());
        if self.is_lower_bound && is_a_number {
            format!("≥{figure}")
        } else {
            figure
        }
    }
}

pub fn json(session: &Session) -> Value {
    let counts = &session.counts;
    let mut usage = usage_json(&session.usage());
    usage["is_lower_bound"] = counts.is_lower_bound.into();
    if counts.is_unsure {
        usage["calls"] = Value::Null;
    }
    let tools: Value = counts
        .tools
        .iter()
        .map(|(name, count)| (name.as_str(), *count))
        .collect();
    json!({
        "id": session.id,
        "client": session.client,
        "client_version": session.version,
        "folder": session.folder,
        "model": session.model.as_deref(),
        "state": session.state,
        "started_at": json_time(Some(session.started_at)),
        "last_at": json_time(Some(session.last_at)),
        "requests_finished": (!counts.is_unsure).then_some(counts.requests_finished),
        "tools": (!counts.is_unsure).then_some(tools),
        "last_tool": session.last_tool.as_deref(),
        "usage": usage,
        "agents": session.agents.iter().map(json).collect::<Value>(),
    })
}

/// Returns the last eight bytes of the id. The start would not tell sessions apart, since Codex's
/// ids begin with the time.
pub fn short_id(session: &Session) -> &str {
    &session.id[session
        .id
        .floor_char_boundary(session.id.len().saturating_sub(8))..]
}
