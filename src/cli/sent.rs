//! `apx sent`: lists the messages that routines have sent.

use super::{Code, Context};
use crate::error::Result;
use crate::report::SentMessage;
use crate::settings::project::PERSONAL;
use crate::store::SentFilter;
use crate::sys::clock;
use crate::sys::term::{self, Cell, Tint, hint, say};
use crate::text::{self, time};

const DEFAULT_LIMIT: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Only those of this long a time, such as 2w, or since a date such as 2027-01-31
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only this routine's, with its alerts
    #[arg(long, value_name = "NAME")]
    routine: Option<String>,
    /// Only those for this channel
    #[arg(long, value_name = "CHANNEL")]
    to: Option<String>,
    /// How many [default: 50, or all with --since]
    #[arg(short = 'n', long)]
    limit: Option<usize>,
}

pub async fn run(context: &Context, args: Args) -> Result<Code> {
    let db = context.swept_store().await?.read();
    let project = context.narrowed()?;
    let filter = SentFilter {
        project: project.as_ref().map(|project| &*project.name),
        routine: args.routine.as_deref(),
        channel: args.to.as_deref(),
        since: args
            .since
            .as_deref()
            .map(|text| context.since(text))
            .transpose()?,
    };
    let limit = args.limit.unwrap_or(if filter.since.is_some() {
        usize::MAX
    } else {
        DEFAULT_LIMIT
    });
    let settings = context.settings()?;
    let messages = SentMessage::list(db, filter, limit)?;
    if context.json {
        term::json(&Vec::from_iter(messages.iter().map(SentMessage::json)));
        return Ok(0);
    }
    if messages.is_empty() {
        say!("no such message is in the record");
        return Ok(0);
    }
    let (now, zone) = (clock::now(), settings.zone());
    let cells = |sent: &SentMessage| {
        let mut routine = sent.routine.clone();
        if sent.project != PERSONAL {
            routine = format!("{}/{routine}", sent.project);
        }
        let tint = if sent.status == "sent" {
            Tint::Good
        } else {
            Tint::Warn
        };
        let alert = if sent.is_alert { "[alert] " } else { "" };
        [
            time::short(sent.at, now, &zone).into(),
            routine.into(),
            sent.run.clone().into(),
            sent.channel.clone().into(),
            Cell(sent.status.replace('_', " "), tint),
            format!("{alert}{}", text::excerpt(&sent.in_words(), 240)).into(),
        ]
    };
    term::table(
        Some(["WHEN", "ROUTINE", "RUN", "TO", "STATUS", "TEXT"]),
        messages.iter().map(cells),
    );
    if args.limit.is_none() && messages.len() == limit {
        hint!("these are the latest {limit}; `--since 2w` gives all of two weeks");
    }
    Ok(0)
}
