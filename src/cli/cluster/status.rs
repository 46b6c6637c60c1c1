//! `cluster status` and `cluster adopt`.

use super::Command;
use crate::cli::{Code, Context};
use crate::cluster::protocol::{Order, RoutineName, SharedState};
use crate::cluster::{Cluster, orders};
use crate::error::{Error, Result, invalid};
use crate::pipeline::problem::ProblemKind;
use crate::report::remote::SharedView;
use crate::report::{Overview, RoutineRow, json_time, needs};
use crate::runner::RoutineSnapshot;
use crate::settings::routine_files;
use crate::store::presence;
use crate::sys::term::{self, Tint, say};
use crate::text::{self, time};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::sync::Arc;

pub async fn run(context: &Context, command: Command) -> Result<Code> {
    match command {
        Command::Status => status(context).await,
        Command::Adopt { name } => adopt(context, &name).await,
    }
}

async fn adopt(context: &Context, name: &str) -> Result<Code> {
    let settings = context.settings()?;
    let config = settings.cluster().map_err(|why| invalid!("{why}"))?;
    let project = context.project_to_change().await?;
    let loaded = routine_files::load(&project.routines(), name)?;
    if loaded.routine.timing.runs_on.is_none() {
        return Err(invalid!(
            "{name} has no `runs_on`, so this machine alone runs it"
        ));
    }
    let shared_state = RoutineName::new(&project.name, name);
    let routine = RoutineSnapshot::new(project.into(), &loaded, &settings.mask);
    orders::order(
        context.link()?,
        &shared_state,
        Order::Adopt(routine.terms(config)),
    )
    .await?;
    presence::nudge(&context.home);
    let schedule = &routine.timing.schedule.text;
    let zone = settings.zone();
    let zone = time::zone_name(routine.timing.zone(&zone));
    let value = json!({
        "project": shared_state.project,
        "routine": name,
        "schedule": schedule,
        "timezone": zone,
    });
    context.report(value, || {
        say!("{shared_state} now follows `{schedule}` in {zone}, on every machine that has that")
    })
}

pub(super) async fn look(context: &Context) -> Result<Cluster> {
    let projects = context.known_projects()?;
    context
        .link()?
        .look(context.store()?.read(), &context.settings()?, &projects)
        .await
}

async fn status(context: &Context) -> Result<Code> {
    let settings = context.settings()?;
    let config = settings
        .cluster()
        .map_err(|why| Error::Invalid(why.into()))?;
    let cluster = Arc::new(look(context).await?);
    let view = SharedView::Seen(cluster.clone());
    let db = context.store()?.read();
    let mut overview = Overview::gather(
        &context.home,
        db,
        &settings,
        context.project().ok().as_ref(),
        &view,
    )?;
    if let Some(project) = context.narrowed()? {
        overview.narrow(&project.name);
    }
    let rows: Vec<&RoutineRow> = overview
        .routines
        .iter()
        .filter(|row| row.is_shared())
        .collect();
    let of_the_cluster = overview
        .needs
        .iter()
        .filter(|line| line.kind() == ProblemKind::Cluster);
    let problems = needs::in_words(context.store()?.read(), of_the_cluster)?;
    let now = overview.now;
    let node = |(name, at): (&String, &Timestamp)| {
        json!({
            "name": name,
            "up": cluster.is_up(name, now),
            "last_seen": json_time(Some(*at)),
        })
    };
    let value = json!({
        "temporal": config.temporal,
        "namespace": config.namespace,
        "node": config.node,
        "nodes": cluster.nodes.iter().map(node).collect::<Value>(),
        "routines": rows.iter().map(|row| routine_json(&cluster, row)).collect::<Value>(),
        "problems": problems.iter().map(|need| need.json()).collect::<Value>(),
    });
    context.report(value, || {
        say!(
            "Temporal at {}, namespace {}; this machine is {}\n",
            config.temporal,
            config.namespace,
            config.node
        );
        print_nodes(&cluster, now);
        print_routines(&cluster, &rows, &overview);
        for need in &problems {
            say!(
                "\n{}: {}",
                Tint::Warn.on(&text::printable(&need.subject().unwrap_or_default())),
                text::printable(&need.message)
            );
        }
    })?;
    Ok(if problems.is_empty() { 0 } else { 3 })
}

fn label_of(row: &RoutineRow) -> &str {
    let label = row
        .summary
        .as_ref()
        .and_then(|summary| summary.timing.runs_on.as_deref());
    label.unwrap_or_default()
}

/// Returns the machines that have both the routine and its `runs_on` label.
fn servers(shared_state: Option<&SharedState>) -> Vec<&str> {
    let members = shared_state
        .into_iter()
        .flat_map(|shared_state| &shared_state.members);
    members
        .filter(|(_, member)| member.has_label)
        .map(|(node, _)| &**node)
        .collect()
}

fn routine_json(cluster: &Cluster, row: &RoutineRow) -> Value {
    let shared_state = cluster.shared_states.get(&row.full_name());
    let members = shared_state
        .iter()
        .flat_map(|shared_state| &shared_state.members);
    let digests = members.map(|(node, member)| (node, &*member.digest));
    json!({
        "project": row.project,
        "routine": row.name,
        "runs_on": label_of(row),
        "state": row.activity,
        "next_run": json_time(row.next),
        "served_by": servers(shared_state),
        "digests": digests.collect::<Value>(),
    })
}

fn print_nodes(cluster: &Cluster, now: Timestamp) {
    if cluster.nodes.is_empty() {
        return say!("no machine's daemon has asked for work in the last minutes");
    }
    let cells = |(name, at): (&String, &Timestamp)| {
        [
            text::printable(name).into(),
            time::relative((*at).min(now), now).into(),
        ]
    };
    term::table(
        Some(["MACHINE", "LAST ASKED FOR WORK"]),
        cluster.nodes.iter().map(cells),
    );
}

fn print_routines(cluster: &Cluster, rows: &[&RoutineRow], overview: &Overview) {
    if rows.is_empty() {
        return say!("\nno routine here has `runs_on`");
    }
    say!("");
    let cells = |row: &&RoutineRow| {
        [
            row.full_name().to_string().into(),
            label_of(row).into(),
            servers(cluster.shared_states.get(&row.full_name()))
                .join(", ")
                .into(),
            row.next_in_words(overview.now, &overview.zone).into(),
        ]
    };
    term::table(
        Some(["ROUTINE", "RUNS ON", "SERVED BY", "NEXT"]),
        rows.iter().map(cells),
    );
}
