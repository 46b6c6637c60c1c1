//! Finding a run that another machine may hold, and showing its summary.

use crate::cli::remote::{conclusion, not_recent};
use crate::cli::{Code, Context};
use crate::error::{Error, Result, failed, invalid};

use crate::pipeline::RunId;
use crate::report::remote::{RemoteRun, SharedView};
use crate::sys::term::{self, say};
use crate::text::time::{self};

/// Where the record of a run is.
pub enum Whereabouts {
    Here(RunId),
    Elsewhere(Box<RemoteRun>),
}

/// Finds which machine has a run's record. `id` is `N` or `NODE-N`.
pub async fn locate(context: &Context, id: &str) -> Result<Whereabouts> {
    if let Ok(id) = id.parse() {
        return Ok(Whereabouts::Here(id));
    }
    let number = id
        .rsplit_once('-')
        .and_then(|(_, number)| number.parse().ok());
    let number = number.ok_or_else(|| invalid!("`{id}` is not a run's id; see `apx run list`"))?;
    let own = context.store()?.read().find_run(number)?;
    if own.is_some_and(|run| run.name() == id) {
        return Ok(Whereabouts::Here(number));
    }
    Ok(Whereabouts::Elsewhere(Box::new(
        in_the_cluster(context, id).await?,
    )))
}

async fn in_the_cluster(context: &Context, id: &str) -> Result<RemoteRun> {
    let view = context.shared_view().await?;
    if let SharedView::OutOfReach(cause) = view {
        return Err(failed!("{cause}"));
    }
    let found = view.cluster().and_then(|cluster| cluster.run_by_id(id));
    found.ok_or_else(|| not_recent(id))
}

impl Whereabouts {
    /// Returns the local id, for a command that needs the whole record. Fails for a run elsewhere.
    pub fn here(self) -> Result<RunId> {
        match self {
            Self::Here(id) => Ok(id),
            Self::Elsewhere(found) => Err(Error::NeedsPerson(
                match found.id.clone().zip(found.node.as_deref()) {
                    Some((id, node)) => format!(
                        "run {id} is held by {node}, which has its steps and its output; give \
                         this command there"
                    ),
                    None => format!("no machine has a record of this run: {}", found.headline),
                },
            )),
        }
    }
}

pub fn show(context: &Context, found: &RemoteRun) -> Result<Code> {
    let zone = context.settings()?.zone();
    context.report(found.json(), || {
        say!("{}", conclusion(found, term::colour_on_stdout()));
        let times = [
            ("slot", found.slot),
            ("started", found.started_at),
            ("ended", found.finished_at),
        ];
        let rows = times.into_iter().filter_map(|(what, at)| {
            Some([format!("  {what}").into(), time::local(at?, &zone).into()])
        });
        term::table(None, rows);
        if let Some(node) = found.node.as_deref() {
            say!("\nIts steps and its output are on {node}.");
        }
    })
}
