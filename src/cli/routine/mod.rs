//! `apx routine`: defines its subcommands, and dispatches them.

mod add;
mod change;
mod check;
mod items;
mod list;
mod memory;
mod next;
mod run;
mod test;
mod trial;

use super::{Code, Context};
use crate::error::Result;
use crate::schedule::words;
use crate::sys::term::hint;
use jiff::Timestamp;
use jiff::tz::TimeZone;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a routine's file
    #[command(visible_alias = "new")]
    Add(Box<add::Args>),
    /// List the project's routines, with their last and next runs
    #[command(visible_alias = "ls")]
    List,
    /// Show a routine's file and state
    #[command(visible_alias = "show")]
    Get { name: String },
    /// Open a routine in $EDITOR, and save it only if it is valid
    Edit { name: String },
    /// Give a routine another name. Its history, its switches and its notes go with it
    #[command(visible_alias = "mv")]
    Rename { name: String, new_name: String },
    /// Remove a routine's file. Its history stays
    #[command(visible_alias = "rm")]
    Remove { name: String },
    /// Schedule a routine on this machine, whatever its file says, and end a pause
    Enable(change::Which),
    /// Stop scheduling a routine on this machine, whatever its file says
    Disable(change::Which),
    /// Run a routine now, in this terminal
    Run(run::Args),
    /// List a routine's runs, newest first
    #[command(visible_alias = "hist")]
    History {
        name: String,
        /// How many
        #[arg(short = 'n', long, default_value_t = 20)]
        limit: usize,
    },
    /// List the keys that a routine with `items` remembers, or free some
    Items(items::Args),
    /// Find what would fail, before it does
    Check {
        /// [default: every routine of the project]
        #[arg(value_name = "NAME|FILE")]
        routines: Vec<String>,
        /// Ignore this machine's secrets, models and channels, and fail on the repository's own
        /// faults
        #[arg(long)]
        ci: bool,
    },
    /// Dry-run the cases in routines/tests/, with no model, secret or channel
    Test(test::Args),
    /// Show when a routine or a schedule fires next
    Next(next::Args),
    /// A routine's notes to its later runs
    #[command(subcommand, visible_alias = "mem")]
    Memory(memory::Command),
}

impl Command {
    pub(super) async fn run(self, context: &Context) -> Result<Code> {
        match self {
            Self::Add(args) => add::run(context, *args).await,
            Self::List => list::list(context).await,
            Self::Get { name } => list::get(context, &name).await,
            Self::Edit { name } => change::edit(context, &name).await,
            Self::Rename { name, new_name } => change::rename(context, &name, &new_name).await,
            Self::Remove { name } => change::remove(context, &name).await,
            Self::Enable(which) => change::switch(context, which, true).await,
            Self::Disable(which) => change::switch(context, which, false).await,
            Self::Run(args) => run::run(context, args).await,
            Self::History { name, limit } => super::run::list::history(context, &name, limit).await,
            Self::Items(args) => items::run(context, args).await,
            Self::Check { routines, ci } => check::run(context, routines, ci).await,
            Self::Test(args) => test::run(context, args).await,
            Self::Next(args) => next::run(context, args).await,
            Self::Memory(command) => memory::run(context, command).await,
        }
    }
}

/// Converts typed words to a cron line, which is shown to the user, and a reminder to a fixed time.
fn schedule_line(typed: &str, now: Timestamp, zone: &TimeZone) -> String {
    if let Some(cron) = words::to_cron(typed) {
        hint!("`{typed}` is the cron line `{cron}`");
        return cron;
    }
    let once = words::Reminder::parse(typed).and_then(|time| time.to_schedule(now, zone));
    once.unwrap_or_else(|| typed.into())
}
