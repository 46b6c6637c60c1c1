mod change;
pub mod list;
mod logs;
mod settle;
mod show;

use super::{Code, Context};
use crate::error::Result;
use crate::ops::runs::{Definition, Verdict};
use crate::pipeline::RunId;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List runs, newest first
    #[command(visible_alias = "ls")]
    List(list::Args),
    /// Show a run: its steps, tool calls, cost and output
    #[command(alias = "get")]
    Show {
        /// A run's id, or a routine's name for its last run
        id: String,
    },
    /// Print what each step of a run printed
    #[command(alias = "log")]
    Logs {
        /// A run's id, or a routine's name for its last run
        id: String,
        /// Go on until the run ends
        #[arg(short, long)]
        follow: bool,
    },
    /// Print the change that a run's agent made in its workspace
    Diff {
        /// A run's id, or a routine's name for its last run
        id: String,
    },
    /// Put a run's checked change into the project: all of it, or on a conflict none
    Apply { id: RunId },
    /// Go on from the first step that did not succeed, with the saved outputs
    Retry {
        id: RunId,
        /// Take the commands from today's file
        #[arg(long)]
        current: bool,
    },
    /// Say whether the step in doubt had its effect, and go on
    #[command(group = clap::ArgGroup::new("verdict").required(true))]
    Resolve {
        #[command(flatten)]
        which: Which,
        /// It did: go on after it
        #[arg(long, group = "verdict")]
        done: bool,
        /// It did not: run it again
        #[arg(long, group = "verdict")]
        not_done: bool,
        /// With --done: what it would have printed, for the commands after it
        #[arg(long, value_name = "TEXT", conflicts_with_all = ["not_done", "routine"])]
        output: Option<String>,
    },
    /// Stop a run and its processes, or close one that waits for you
    Cancel(Which),
    /// Deliver a waiting run's draft
    Approve {
        id: RunId,
        /// Change the draft in $EDITOR first; the checks then run again
        #[arg(long)]
        edit: bool,
    },
    /// Refuse a waiting run's draft
    Reject {
        id: RunId,
        /// Why, for the record
        #[arg(value_name = "REASON", conflicts_with = "reason")]
        words: Vec<String>,
        /// The same, as a flag
        #[arg(long)]
        reason: Option<String>,
        /// Ask the model for another draft, with this wish
        #[arg(long, value_name = "WISH", conflicts_with_all = ["words", "reason"])]
        redraft: Option<String>,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Which {
    id: Option<RunId>,
    /// In place of an id: each of this routine's runs that is `unknown`, oldest first
    #[arg(long, value_name = "NAME")]
    routine: Option<String>,
}

impl Command {
    pub(super) async fn run(self, context: &Context) -> Result<Code> {
        match self {
            Self::List(args) => list::list(context, args).await,
            Self::Show { id } => show::run(context, find(context, &id)?).await,
            Self::Logs { id, follow } => logs::run(context, find(context, &id)?, follow).await,
            Self::Diff { id } => change::diff(context, find(context, &id)?),
            Self::Apply { id } => change::apply(context, id),
            Self::Retry { id, current } => {
                let definition = if current {
                    Definition::Current
                } else {
                    Definition::Stored
                };
                settle::retry(context, id, definition).await
            }
            Self::Resolve {
                which,
                done,
                output,
                ..
            } => {
                let verdict = if done {
                    Verdict::Done { output }
                } else {
                    Verdict::NotDone
                };
                match which.id {
                    Some(id) => settle::resolve(context, id, verdict).await,
                    None => {
                        settle::settle_all(
                            context,
                            &which.routine.unwrap_or_default(),
                            Some(verdict),
                        )
                        .await
                    }
                }
            }
            Self::Cancel(Which { id: Some(id), .. }) => settle::cancel(context, id).await,
            Self::Cancel(which) => {
                settle::settle_all(context, &which.routine.unwrap_or_default(), None).await
            }
            Self::Approve { id, edit } => settle::approve(context, id, edit).await,
            Self::Reject {
                id,
                redraft: Some(wish),
                ..
            } => settle::redraft(context, id, &wish).await,
            Self::Reject {
                id, words, reason, ..
            } => {
                settle::reject(
                    context,
                    id,
                    reason.or((!words.is_empty()).then(|| words.join(" "))),
                )
                .await
            }
        }
    }
}

fn find(context: &Context, id_or_name: &str) -> Result<RunId> {
    if let Ok(id) = id_or_name.parse() {
        return Ok(id);
    }
    let project = context.project()?;
    match context
        .store()?
        .read()
        .routine(&project.name, id_or_name)?
        .last_run
    {
        Some(id) => Ok(id),
        None => {
            crate::settings::routine_files::require(&project.routines(), id_or_name)?;
            let name = crate::text::shell_quote(id_or_name);
            Err(crate::error::invalid!(
                "{name} has not run yet; start it with `apx routine run {name}`"
            ))
        }
    }
}
