//! `apx sessions`: lists Claude Code's and Codex's sessions, with their usage.

use super::{Code, Context};
use crate::error::Result;
use crate::error::invalid;
use crate::model::prices;
use crate::report::sessions::{self, Used};
use crate::sessions::{Client, Session, SessionReader, State};
use crate::sys::clock;
use crate::sys::term;
use crate::sys::term::Cell;
use crate::sys::term::Tint;
use crate::sys::term::hint;
use crate::sys::term::say;
use crate::text;
use crate::text::time;

use jiff::Timestamp;

#[derive(clap::Args)]
pub struct Args {
    /// Sessions that were active within this time, or since a date such as 2027-01-31
    #[arg(long, default_value = "24h", value_name = "DURATION|TIME")]
    since: String,
    /// Only claude-code, or only codex
    #[arg(long)]
    client: Option<Client>,
}

pub fn run(context: &Context, args: Args) -> Result<Code> {
    if context.choice.is_some() {
        return Err(invalid!(
            "sessions belong to no project; leave out --project"
        ));
    }
    let settings = context.settings()?;
    let now = clock::now();
    let since = context.since(&args.since)?;
    let survey = SessionReader::default().look(since, args.client, &settings.config);
    if let Some(words) = survey.passed_over.in_words() {
        hint!("{words}");
    }
    match &survey.sessions[..] {
        leads if context.json => term::json(&leads.iter().map(sessions::json).collect::<Vec<_>>()),
        [] => say!(
            "no session was active since {}",
            time::local(since, &settings.zone())
        ),
        leads => print(leads, now),
    }
    if survey.sessions.iter().any(|lead| lead.started_at < since) {
        hint!("sub-agents that ended before --since are left out");
    }
    Ok(0)
}

fn print(leads: &[Session], now: Timestamp) {
    let header = [
        "SESSION", "STATE", "CLIENT", "LAST", "TOOLS", "TOKENS", "COST", "MODEL", "FOLDER",
    ];
    let rows = leads
        .iter()
        .flat_map(Session::team)
        .map(|(depth, agent)| row(agent, depth, now));
    term::table(Some(header), rows);
    let total = Used::by_teams(leads);
    say!(
        "\n{}: tokens {}, cost {}",
        text::count(leads.len(), "session"),
        total.tokens(),
        total.cost()
    );
    if total.usage.unpriced > total.usage.unmetered {
        say!(
            "a model has no price; {}",
            prices::how_to_price("CLIENT:MODEL")
        );
    }
}

fn row(agent: &Session, depth: usize, now: Timestamp) -> [Cell; 9] {
    let used = Used::by([agent]);
    let tint = match agent.state {
        State::Waiting | State::Quiet => Tint::Warn,
        State::Working => Tint::Bold,
        State::Finished => Tint::Dim,
    };
    let tools: u64 = agent.counts.tools.values().sum();
    [
        format!("{}{}", "  ".repeat(depth), sessions::short_id(agent)).into(),
        Cell(agent.state.to_string(), tint),
        agent.client.as_str().into(),
        time::relative(agent.last_at, now).into(),
        if agent.counts.is_unsure {
            "unknown".into()
        } else {
            tools.to_string().into()
        },
        used.tokens().into(),
        used.cost().into(),
        agent.model.as_deref().map_or("-", String::as_str).into(),
        agent.folder.as_deref().unwrap_or("-").into(),
    ]
}
