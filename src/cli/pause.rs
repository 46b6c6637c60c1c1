//! `pause` and `resume`.

use super::{Code, Context};
use crate::error::Error;
use crate::error::{Result, failed, invalid};
use crate::ops::pause;
use crate::report::json_time;
use crate::settings::project::Project;
use crate::store::PauseScope;
use crate::sys::clock;
use crate::sys::term::say;
use crate::text;
use crate::text::time::{self, Moment};
use jiff::SignedDuration;
use serde_json::json;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  apx pause --for 2h\n  apx pause digest --until 2027-01-11T08:00"
)]
pub struct Args {
    /// [default: every routine, of every project unless --project names one]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Until this ISO 8601 time [default: until `apx resume`]
    #[arg(long, value_name = "TIME", value_parser = Moment::parse)]
    until: Option<Moment>,
    /// For this long
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "until")]
    #[arg(value_parser = time::parse_duration)]
    length: Option<SignedDuration>,
}

async fn scopes(context: &Context, names: &[String]) -> Result<Vec<PauseScope>> {
    if names.is_empty() && context.choice.is_none() {
        return pause::scopes(None, names);
    }
    pause::scopes(Some(&context.project_to_change().await?), names)
}

/// Returns the projects whose shared routines a pause can affect. Outside a cluster there are none.
fn shared_projects(context: &Context) -> Result<Vec<Project>> {
    if context.settings()?.cluster().is_err() {
        return Ok(Vec::new());
    }
    context.store()?.read().projects(&context.home)
}

fn only_done_locally(error: Error) -> Error {
    failed!("this was done for local routines, but {error}")
}

fn in_words(scopes: &[PauseScope]) -> Vec<String> {
    scopes.iter().map(ToString::to_string).collect()
}

pub async fn pause(context: &Context, args: Args) -> Result<Code> {
    let zone = context.settings()?.zone();
    let until = match args.until {
        Some(moment) => Some(moment.in_zone(&zone).map_err(|why| invalid!("{why}"))?),
        None => args.length.map(|length| clock::now() + length),
    };
    let scopes = scopes(context, &args.names).await?;
    let paused = in_words(&scopes);
    pause::pause(&context.home, context.store()?, scopes.clone(), until).await?;
    let projects = shared_projects(context)?;
    let shared = context.link()?.pause(&scopes, &projects, until).await;
    let shared = shared.map_err(only_done_locally)?;
    let end = until.map_or("`apx resume`".into(), |at| time::local(at, &zone));
    context.report(
        json!({ "paused": paused, "until": json_time(until) }),
        || {
            say!(
                "paused {} until {end}; runs that have begun go on",
                paused.join(", ")
            );
            if !shared.is_empty() {
                say!(
                    "that holds on every machine for {}",
                    text::count(shared.len(), "shared routine")
                );
            }
        },
    )
}

pub async fn resume(context: &Context, names: &[String]) -> Result<Code> {
    let scopes = scopes(context, names).await?;
    let mut resumed =
        in_words(&pause::resume(&context.home, context.store()?, scopes.clone()).await?);
    let projects = shared_projects(context)?;
    let shared = context.link()?.resume(&scopes, &projects).await;
    for name in shared.map_err(only_done_locally)? {
        if !resumed.contains(&name.to_string()) {
            resumed.push(name.to_string());
        }
    }
    context.report(json!({ "resumed": resumed }), || {
        if resumed.is_empty() {
            say!("nothing was paused by `apx pause`; after `pause_after`, use `apx routine enable`")
        } else {
            say!("resumed {}", resumed.join(", "))
        }
    })
}
