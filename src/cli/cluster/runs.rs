//! `run release`, and `routine run` for a shared routine.

use crate::cli::remote::{conclusion, not_recent};
use crate::cli::{Code, Context, foreground};
use crate::cluster::protocol::{Order, SharedPhase};
use crate::cluster::{NamedRun, orders};
use crate::error::{Error, Result, failed, invalid};
use crate::pipeline::{RoutineName, Status};
use crate::report::RunDetail;
use crate::sys::clock;
use crate::sys::term::{self, hint, say};
use crate::text::time::{MILLISECOND, SECOND};

pub async fn release(context: &Context, id: &str, rerun: bool) -> Result<Code> {
    let name = match id.parse() {
        Ok(id) => context.store()?.read().run(id)?.name(),
        Err(_) => id.to_owned(),
    };
    context
        .settings()?
        .cluster()
        .map_err(|why| invalid!("only a shared run can be released, and {why}"))?;
    let found = super::status::look(context).await?.find_run(&name);
    let found = found.ok_or_else(|| not_recent(&name))?;
    let node = found.node().unwrap_or_default();
    if found.run.phase == SharedPhase::Working {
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
            "warning: these steps had a permit on {node}, may have had their effect, and will run \
             again: {steps}"
        );
        crate::cli::confirm::ask_to_go_on(context, &name)?;
    }
    let order = Order::Release {
        key: found.run.key.clone(),
        rerun,
    };
    let link = context.link()?;
    let new = orders::order(link, &found.name, order).await?;
    let released = format!("run {name} is released: {node} gets no further permit for it");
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

/// Asks the cluster to run a shared routine on one of its machines, and waits for the result.
pub async fn start(context: &Context, name: &RoutineName, digest: String) -> Result<Code> {
    let key = orders::order(context.link()?, name, Order::Run { digest }).await?;
    follow(context, name, &key.unwrap_or_default()).await
}

/// Polls a shared run until it is neither queued nor running, and prints the result. Ctrl-C stops
/// the wait but not the run.
async fn follow(context: &Context, name: &RoutineName, key: &str) -> Result<Code> {
    let link = context.link()?;
    let began = clock::now();
    let mut said = None;
    let found = loop {
        let why = match link.read(name).await {
            Ok(shared_state) => {
                let run = shared_state
                    .as_ref()
                    .and_then(|shared_state| shared_state.run(key));
                let found = NamedRun::new(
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
        None if context.json => term::json(&found.summary().json()),
        None => hint!("{}", conclusion(&found.summary(), term::colour_on_stderr())),
    }
    Ok(found.run.status().exit_code())
}
