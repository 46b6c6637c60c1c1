//! `apx run`: defines its subcommands, finds the run that each means, and dispatches them.

mod all;
mod change;
mod decide;
pub mod list;
mod logs;
mod remote;
mod show;

use super::{Code, Context};
use crate::error::{Result, invalid};
use crate::ops::runs::{PersonsAnswer, WhichDefinition};
use crate::pipeline::RunId;
use crate::report;
use crate::settings::routine_files;
use crate::store::presence::Presence;
use crate::sys::term::hint;
use all::BulkAction;
use remote::Whereabouts;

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
    Apply { id: String },
    /// Go on from the first step that did not succeed, with the saved outputs
    Retry {
        #[command(flatten)]
        which: Which,
        /// Take the commands from today's file
        #[arg(long)]
        current: bool,
        /// Go on even if a later run, or the home that a backup came from, may have done the same
        /// work
        #[arg(long)]
        force: bool,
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
    /// Stop a run and its processes, or give up one that has failed or waits for you
    Cancel(Which),
    /// Deliver a waiting run's draft
    Approve {
        id: String,
        /// Change the draft in $EDITOR first; the checks then run again
        #[arg(long)]
        edit: bool,
    },
    /// Refuse a waiting run's draft
    Reject {
        id: String,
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
    /// Give up on the machine that holds a shared run
    Release {
        /// As NODE-N
        id: String,
        /// Start the run afresh on another machine, though its steps may have had their effect
        #[arg(long)]
        rerun: bool,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Which {
    id: Option<String>,
    /// In place of an id: all of this routine's problems that the command applies to, oldest first
    #[arg(long, value_name = "NAME")]
    routine: Option<String>,
}

impl Which {
    async fn bulk_action<'a>(&'a self, context: &'a Context) -> Result<BulkAction<'a>> {
        BulkAction::begin(context, self.routine.as_deref().unwrap_or_default()).await
    }
}

impl Command {
    pub(super) async fn run(self, context: &Context) -> Result<Code> {
        let may_change_a_run = !matches!(
            self,
            Self::List(_) | Self::Show { .. } | Self::Logs { .. } | Self::Diff { .. }
        );
        let result = self.dispatch(context).await;
        if may_change_a_run && result.is_ok() {
            report_to_cluster(context).await?;
        }
        result
    }

    async fn dispatch(self, context: &Context) -> Result<Code> {
        match self {
            Self::List(args) => list::list(context, args).await,
            Self::Show { id } => match find(context, &id).await? {
                Whereabouts::Here(id) => show::run(context, id).await,
                Whereabouts::Elsewhere(found) => remote::show(context, &found),
            },
            Self::Release { id, rerun } => super::cluster::release(context, &id, rerun).await,
            Self::Logs { id, follow } => {
                logs::run(context, find(context, &id).await?.here()?, follow).await
            }
            Self::Diff { id } => change::diff(context, find(context, &id).await?.here()?),
            Self::Apply { id } => change::apply(context, own(context, &id).await?),
            Self::Retry {
                which,
                current,
                force,
            } => {
                let definition = if current {
                    WhichDefinition::Current
                } else {
                    WhichDefinition::Stored
                };
                match which.id {
                    Some(id) => {
                        decide::retry(context, own(context, &id).await?, definition, force).await
                    }
                    None => {
                        which
                            .bulk_action(context)
                            .await?
                            .retry(definition, force)
                            .await
                    }
                }
            }
            Self::Resolve {
                which,
                done,
                output,
                ..
            } => {
                let verdict = if done {
                    PersonsAnswer::Done { output }
                } else {
                    PersonsAnswer::NotDone
                };
                match which.id {
                    Some(id) => decide::resolve(context, own(context, &id).await?, verdict).await,
                    None => which.bulk_action(context).await?.resolve(verdict).await,
                }
            }
            Self::Cancel(Which { id: Some(id), .. }) => {
                decide::cancel(context, remote::locate(context, &id).await?.here()?).await
            }
            Self::Cancel(which) => which.bulk_action(context).await?.cancel().await,
            Self::Approve { id, edit } => {
                decide::approve(context, own(context, &id).await?, edit).await
            }
            Self::Reject {
                id,
                redraft: Some(wish),
                ..
            } => decide::redraft(context, own(context, &id).await?, &wish).await,
            Self::Reject {
                id, words, reason, ..
            } => {
                decide::reject(
                    context,
                    own(context, &id).await?,
                    reason.or((!words.is_empty()).then(|| words.join(" "))),
                )
                .await
            }
        }
    }
}

/// Finds a run that this machine can continue. Fails if another machine has it, or if it is shared
/// and this machine is in no cluster.
async fn own(context: &Context, id: &str) -> Result<RunId> {
    let id = remote::locate(context, id).await?.here()?;
    let is_shared = context
        .store()?
        .read()
        .find_run(id)?
        .is_some_and(|run| run.cluster_run.is_some());
    if is_shared && let Err(why) = context.settings()?.cluster() {
        return Err(invalid!("run {id} is shared, and {why}"));
    }
    Ok(id)
}

/// Reports changed shared runs to the cluster if no daemon is running. A daemon does this within a
/// second; without a report, the other machines would consider the run lost.
async fn report_to_cluster(context: &Context) -> Result<()> {
    let store = context.store()?;
    if store.read().unreported()?.is_empty()
        || context.settings()?.cluster().is_err()
        || Presence::find(store.read())?.is_some()
    {
        return Ok(());
    }
    if let Err(error) = context.link()?.report_all(store).await {
        hint!("warning: the other machines hear of this once a daemon runs here: {error}");
    }
    Ok(())
}

/// Finds a run by its id, or a routine's last run by the routine's name. The name wins even if it
/// looks like a shared run's `NODE-N`.
async fn find(context: &Context, id_or_name: &str) -> Result<Whereabouts> {
    if let Ok(id) = id_or_name.parse() {
        return Ok(Whereabouts::Here(id));
    }
    let project = context.project()?;
    let db = context.store()?.read();
    let last_run = db.routine(&project.name, id_or_name)?.last_run;
    let is_a_routine = last_run.is_some() || routine_files::exists(&project.routines(), id_or_name);
    let ends_in_a_number = id_or_name
        .rsplit_once('-')
        .is_some_and(|(_, end)| end.parse::<RunId>().is_ok());
    if !is_a_routine && ends_in_a_number {
        return remote::locate(context, id_or_name).await;
    }
    let view = context.shared_view_or_warn().await?;
    let row = report::row_of(db, &project, &context.settings()?, id_or_name, &view)?;
    if let Some(found) = row.last_elsewhere() {
        return Ok(Whereabouts::Elsewhere(Box::new(found.clone())));
    }
    if let Some(id) = row.state.last_run {
        return Ok(Whereabouts::Here(id));
    }
    routine_files::require(&project.routines(), id_or_name)?;
    let name = crate::text::shell_quote(id_or_name);
    Err(invalid!(
        "{name} has not run yet; start it with `apx routine run {name}`"
    ))
}
