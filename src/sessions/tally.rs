//! Counts each model call, tool call and finished request once, for the agent that made it.

use super::Client;
use super::log::{Key, Log, ModelCall, Name};
use crate::model::Price;
use crate::pipeline::Usage;
use crate::settings::config::Config;
use std::collections::BTreeMap;
use std::collections::HashMap;
use std::collections::HashSet;

/// One agent, which may have written several logs.
pub struct Agent<'a> {
    /// The agent's logs, oldest first. There is always at least one.
    pub logs: Vec<&'a Log>,
    pub counts: Counts,
}

#[derive(Default)]
pub struct Counts {
    pub usage: Usage,
    pub is_lower_bound: bool,
    /// Whether the agent's own calls cannot be distinguished from the history that it inherited.
    pub is_unsure: bool,
    pub tools: BTreeMap<Name, u64>,
    pub requests_finished: u64,
}

/// A cache of prices, since searching the list for every call is slow.
struct Prices<'a> {
    config: &'a Config,
    known: HashMap<Name, Option<Price>>,
}

impl Prices<'_> {
    fn of(&mut self, client: Client, model: &Name) -> Option<Price> {
        let maker = match client {
            Client::ClaudeCode => "anthropic",
            Client::Codex => "openai",
        };
        let look_up = || {
            [client.as_str(), maker]
                .iter()
                .find_map(|provider| Price::of(&format!("{provider}:{model}"), self.config))
        };
        *self.known.entry(model.clone()).or_insert_with(look_up)
    }
}

impl<'a> Agent<'a> {
    pub fn first(&self) -> &'a Log {
        self.logs[0]
    }

    pub fn latest(&self) -> &'a Log {
        self.logs
            .iter()
            .copied()
            .max_by_key(|log| log.last_at)
            .unwrap_or(self.first())
    }

    fn unnamed_calls(&self) -> impl Iterator<Item = &'a ModelCall> {
        self.logs.iter().flat_map(|log| &log.unnamed_calls)
    }

    fn charge(&mut self, call: &ModelCall, prices: &mut Prices) {
        let price = call
            .model
            .as_ref()
            .and_then(|model| prices.of(self.first().client, model));
        let usage = Usage {
            calls: 1,
            input_tokens: call.tokens.input,
            output_tokens: call.tokens.output,
            usd: price.map_or(0.0, |price| price.cost(call.tokens)),
            unpriced: price.is_none().into(),
            estimated: price.is_some_and(|price| price.is_listed).into(),
            ..Usage::default()
        };
        self.counts.usage = self.counts.usage.plus(usage, 1);
    }
}

/// Groups logs into agents: leads before sub-agents, then oldest first. Anything that appears in
/// several logs is counted for the first agent in that order.
pub fn agents<'a>(mut logs: Vec<&'a Log>, config: &Config) -> Vec<Agent<'a>> {
    logs.retain(|log| log.last_at.is_some());
    logs.sort_by_key(|log| (log.parent.is_some(), log.begun, log.created, &log.id));
    let mut places: HashMap<&str, usize> = HashMap::new();
    let mut agents: Vec<Agent> = Vec::new();
    for log in logs {
        let place = *places.entry(&log.id).or_insert(agents.len());
        if place == agents.len() {
            agents.push(Agent {
                logs: Vec::new(),
                counts: Counts::default(),
            });
        }
        agents[place].logs.push(log);
        agents[place].counts.is_lower_bound |= log.has_gaps;
    }
    let mut prices = Prices {
        config,
        known: HashMap::new(),
    };
    count_calls(&mut agents, &mut prices);
    count_unnamed_calls(&mut agents, &places, &mut prices);
    count_tools_and_turns(&mut agents);
    agents
}

fn count_calls(agents: &mut [Agent], prices: &mut Prices) {
    let mut copies: Vec<(usize, &ModelCall)> = Vec::new();
    for (place, agent) in agents.iter().enumerate() {
        copies.extend(
            agent
                .logs
                .iter()
                .flat_map(|log| &log.calls)
                .map(|call| (place, call)),
        );
    }
    copies.sort_unstable_by_key(|(place, call)| (call.key, call.is_foreign, *place));
    for same in copies.chunk_by(|(_, a), (_, b)| a.key == b.key) {
        let (owner, first) = same[0];
        let calls = || same.iter().map(|(_, call)| *call);
        agents[owner].charge(
            calls()
                .max_by_key(|call| call.tokens.output)
                .unwrap_or(first),
            prices,
        );
        agents[owner].counts.is_lower_bound |= !calls().any(|call| call.is_final);
    }
}

/// Counts the calls that are known only from running totals. A child's leading totals that match
/// its parent's were copied, and are skipped.
fn count_unnamed_calls(agents: &mut [Agent], places: &HashMap<&str, usize>, prices: &mut Prices) {
    for place in 0..agents.len() {
        let mut calls: Vec<&ModelCall> = agents[place].unnamed_calls().collect();
        if let Some(parent) = &agents[place].first().replays {
            let Some(parent) = places.get(&**parent) else {
                agents[place].counts.is_unsure = !calls.is_empty();
                continue;
            };
            let pairs = calls.iter().zip(agents[*parent].unnamed_calls());
            calls.drain(
                ..pairs
                    .take_while(|(own, parents)| own.key == parents.key)
                    .count(),
            );
        }
        let mut seen = HashSet::new();
        for call in calls.into_iter().filter(|call| seen.insert(call.key)) {
            agents[place].charge(call, prices);
        }
    }
}

fn count_tools_and_turns(agents: &mut [Agent]) {
    let mut tools: HashSet<Key> = HashSet::new();
    let mut turns: HashSet<Key> = HashSet::new();
    for Agent { logs, counts } in agents {
        for log in logs {
            for (_, name) in log.tools.iter().filter(|(call, _)| tools.insert(*call)) {
                *counts.tools.entry(name.clone()).or_default() += 1;
            }
            counts.requests_finished += log
                .finished_turns
                .iter()
                .filter(|turn| turns.insert(**turn))
                .count() as u64;
        }
    }
}
