//! Runs that another machine may hold: finding one, its summary, `release`, and a manual start.

use crate::cli::{Code, Context, foreground, tint};
use crate::error::{Error, Result, failed, invalid};
use crate::ops::shared;
use crate::pipeline::shared::{BookName, Order, Phase};
use crate::pipeline::{RunId, Status};
use crate::report::RunDetail;
use crate::report::shared::{BookRun, SharedView};
use crate::runner::gate::Books;
use crate::sys::clock;
use crate::sys::term::{self, hint, say};
use crate::text::time::{self, MILLISECOND, SECOND};

/// Where the record of a run is.
pub enum Whereabouts {
    Here(RunId),
    Elsewhere(Box<BookRun>),
}

/// `id` is `N` or `NODE-N`.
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
        in_its_book(context, id).await?,
    )))
}

async fn in_its_book(context: &Context, id: &str) -> Result<BookRun> {
    let view = context.shared_view().await?;
    if let SharedView::OutOfReach(cause) = view {
        return Err(failed!("{cause}"));
    }
    let found = view.cluster().and_then(|cluster| cluster.find_run(id));
    found.ok_or_else(|| {
        invalid!("there is no run {id} among the recent ones; see `apx run list --all`")
    })
}

impl Whereabouts {
    /// For a command that needs the run's whole record.
    pub fn here(self) -> Result<RunId> {
        match self {
            Self::Here(id) => Ok(id),
            Self::Elsewhere(found) => {
                Err(Error::Unsettled(match found.run.id().zip(found.node()) {
                    Some((id, node)) => format!(
                        "run {id} is held by {node}, which has its steps and its output; give \
                         this command there"
                    ),
                    None => format!("no machine has a record of this run: {}", found.headline()),
                }))
            }
        }
    }
}

pub fn show(context: &Context, found: &BookRun) -> Result<Code> {
    let zone = context.settings()?.zone();
    context.report(found.json(), || {
        say!("{}", conclusion(found, term::colour_on_stdout()));
        let times = [
            ("slot", found.run.slot),
            ("started", found.started_at()),
            ("ended", found.finished_at()),
        ];
        let rows = times.into_iter().filter_map(|(what, at)| {
            Some([format!("  {what}").into(), time::local(at?, &zone).into()])
        });
        term::table(None, rows);
        if let Some(node) = found.node() {
            say!("\nIts steps and its output are on {node}.");
        }
    })
}

fn conclusion(found: &BookRun, in_colour: bool) -> String {
    let status = found.run.status();
    let run = found
        .run
        .id()
        .map_or("a run".into(), |id| format!("run {id}"));
    let status = tint::of_run(status).paint(status.as_str(), in_colour);
    format!("{run} of {}: {status}: {}", found.name, found.headline())
}

pub async fn release(context: &Context, id: &str, rerun: bool) -> Result<Code> {
    let name = match id.parse() {
        Ok(id) => context.store()?.read().run(id)?.name(),
        Err(_) => id.to_owned(),
    };
    context
        .settings()?
        .cluster()
        .map_err(|why| invalid!("only a shared run can be released, and {why}"))?;
    let found = in_its_book(context, &name).await?;
    let node = found.node().unwrap_or_default();
    if found.run.phase == Phase::Working {
        return Err(Error::Busy(format!(
            "run {name} is at work on {node}, which gives signs of life; cancel it there"
        )));
    }
    if !found.run.is_open() {
        return Err(failed!(
            "run {name} has already ended as {}",
            found.run.status()
        ));
    }
    let steps = &found
        .run
        .carrier
        .as_ref()
        .map(|carrier| carrier.steps.join(", "))
        .unwrap_or_default();
    if rerun && !steps.is_empty() {
        hint!(
            "warning: these steps had leave on {node}, may have had their effect, and will run \
             again: {steps}"
        );
        super::settle::ask_to_go_on(context, &name)?;
    }
    let order = Order::Release {
        key: found.run.key.clone(),
        rerun,
    };
    let link = context.link()?;
    let new = shared::order(&**link, &found.name, order).await?;
    let released = format!("run {name} is released: {node} gets no more leave for it");
    match new {
        Some(key) => {
            hint!("{released}");
            follow(context, &found.name, &key).await
        }
        None => context.report(serde_json::json!({ "released": name }), || {
            say!("{released}")
        }),
    }
}

/// Has a machine run the routine, and waits for that.
pub async fn start(context: &Context, name: &BookName, digest: String) -> Result<Code> {
    let key = shared::order(&**context.link()?, name, Order::Run { digest }).await?;
    follow(context, name, &key.unwrap_or_default()).await
}

/// Ctrl-C ends the wait, and not the run.
async fn follow(context: &Context, name: &BookName, key: &str) -> Result<Code> {
    let link = context.link()?;
    let began = clock::now();
    let mut said = None;
    let found = loop {
        let why = match link.read(name).await {
            Ok(book) => {
                let run = book.as_ref().and_then(|book| book.run(key));
                let found = BookRun::new(
                    name,
                    run.ok_or_else(|| {
                        failed!("Temporal no longer knows the run; see `apx run list`")
                    })?,
                );
                if !matches!(found.run.status(), Status::Queued | Status::Running) {
                    break found;
                }
                format!("{}: {}", found.run.status(), found.headline())
            }
            Err(error) => error.to_string(),
        };
        if clock::since(began) > SECOND * 2 && said.as_ref() != Some(&why) {
            hint!("  {}", said.insert(why));
        }
        clock::sleep(MILLISECOND * 200).await;
    };
    let config = context.settings()?.config.cluster;
    let own = config
        .zip(found.run.id())
        .and_then(|(config, id)| config.own_run(&id));
    let db = context.store()?.read();
    match own.map(|id| RunDetail::load(db, db.run(id)?)).transpose()? {
        Some(detail) if context.json => term::json(&detail.json()),
        Some(detail) => foreground::print_result(&detail)?,
        None if context.json => term::json(&found.json()),
        None => hint!("{}", conclusion(&found, term::colour_on_stderr())),
    }
    Ok(found.run.status().exit_code())
}
