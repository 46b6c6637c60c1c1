//! Arranges sub-agents under their parents, and works out the state of each.

use super::Client;
use super::log::{Name, TurnState};
use super::tally::{Agent, Counts};
use crate::pipeline::Usage;
use crate::text::string_enum;
use jiff::SignedDuration;
use jiff::Timestamp;
use std::cmp::Reverse;
use std::collections::HashMap;

const QUIET_AFTER: SignedDuration = SignedDuration::from_mins(10);
/// An agent nested this deep, or in a cycle of parents, is shown at the top level.
const MAX_DEPTH: usize = 32;

string_enum!(
    /// A session's state, most urgent first. A log cannot show whether the work succeeded.
    State { Waiting = "waiting", Working = "working", Quiet = "quiet", Finished = "finished" }
);

pub struct Session {
    pub id: String,
    pub client: Client,
    pub version: Option<String>,
    pub folder: Option<String>,
    pub model: Option<Name>,
    pub state: State,
    pub started_at: Timestamp,
    pub last_at: Timestamp,
    /// When it asked its question, if its state is `Waiting`.
    pub asked_at: Option<Timestamp>,
    pub last_tool: Option<Name>,
    pub counts: Counts,
    /// The sub-agents, oldest first.
    pub agents: Vec<Session>,
}

impl Session {
    /// Returns this session and then all its descendants, each with its depth.
    pub fn team(&self) -> Vec<(usize, &Self)> {
        let below = self
            .agents
            .iter()
            .flat_map(Self::team)
            .map(|(depth, agent)| (depth + 1, agent));
        [(0, self)].into_iter().chain(below).collect()
    }

    pub fn team_last_at(&self) -> Timestamp {
        self.agents
            .iter()
            .map(Self::team_last_at)
            .fold(self.last_at, Timestamp::max)
    }

    pub fn team_state(&self) -> State {
        let states = self
            .agents
            .iter()
            .map(Self::team_state)
            .filter(|state| *state != State::Quiet);
        states
            .chain([self.state])
            .min_by_key(|state| *state as u8)
            .unwrap_or(self.state)
    }

    /// Returns the usage. If some calls cannot be attributed, one call of unknown size is added.
    pub fn usage(&self) -> Usage {
        let unknown = Usage {
            calls: 1,
            unmetered: 1,
            unpriced: 1,
            ..Usage::default()
        };
        self.counts
            .usage
            .plus(unknown, self.counts.is_unsure.into())
    }
}

/// Builds the trees of sessions, and returns their roots (the leads), newest first.
pub fn arrange(agents: Vec<Agent>, now: Timestamp) -> Vec<Session> {
    let places: HashMap<&str, usize> = agents
        .iter()
        .enumerate()
        .map(|(place, agent)| (&*agent.first().id, place))
        .collect();
    let parent_of = |place: &usize| {
        let parent = agents[*place].first().parent.as_deref()?;
        // A sub-agent's id starts with its lead's id. If the parent has no log, use the lead.
        places
            .get(parent)
            .or_else(|| places.get(parent.split_once('/')?.0))
            .copied()
    };
    let depth_of = |place| {
        std::iter::successors(parent_of(&place), parent_of)
            .take(MAX_DEPTH)
            .count()
            % MAX_DEPTH
    };
    let mut order: Vec<(usize, usize, Option<usize>)> = (0..agents.len())
        .map(|place| (depth_of(place), place, parent_of(&place)))
        .collect();
    order.sort_by_key(|(depth, place, _)| (Reverse(*depth), *place));
    let are_over: Vec<bool> = (0..agents.len())
        .map(|place| {
            is_over(
                &agents[place],
                parent_of(&place).map(|parent| &agents[parent]),
            )
        })
        .collect();
    let mut sessions: Vec<Option<Session>> = agents
        .into_iter()
        .zip(are_over)
        .map(|(agent, is_over)| Some(session(agent, is_over)))
        .collect();
    let mut leads = Vec::new();
    for (depth, place, parent) in order {
        let Some(mut session) = sessions[place].take() else {
            continue;
        };
        if session.state == State::Working
            && now.duration_since(session.team_last_at()) >= QUIET_AFTER
        {
            session.state = State::Quiet;
        }
        let parent = if depth > 0 { parent } else { None };
        match parent.and_then(|parent| sessions[parent].as_mut()) {
            Some(parent) => parent.agents.push(session),
            None => leads.push(session),
        }
    }
    leads.sort_by_cached_key(|lead| Reverse(lead.team_last_at()));
    leads
}

/// Whether an agent has finished. A sub-agent's last reply often has no stop reason, so it also
/// counts as finished if its parent got the result after its last activity. The time matters,
/// because a background agent's call returns before its work is done.
fn is_over(agent: &Agent, parent: Option<&Agent>) -> bool {
    let log = agent.latest();
    let answered = parent
        .zip(log.started_by)
        .and_then(|(parent, call)| *parent.latest().delegations.get(&call)?);
    log.turn == TurnState::Over
        || log.is_finished
        || (answered >= log.last_at && !log.calls.is_empty())
}

fn session(agent: Agent, is_over: bool) -> Session {
    let log = agent.latest();
    Session {
        id: log.id.clone(),
        client: log.client,
        version: log.version.clone(),
        folder: log.folder.clone(),
        model: log.model.clone(),
        state: match log.turn {
            _ if is_over => State::Finished,
            TurnState::Asking(_) => State::Waiting,
            _ => State::Working,
        },
        started_at: agent.first().started_at.unwrap_or_default(),
        last_at: log.last_at.unwrap_or_default(),
        asked_at: log.asked_at.or(log.last_at),
        last_tool: log.tools.last().map(|(_, name)| name.clone()),
        counts: agent.counts,
        agents: Vec::new(),
    }
}
