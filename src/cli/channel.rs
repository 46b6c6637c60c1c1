//! `apx channel`: lists the channels, or sends a test message.

use super::{Code, Context};
use crate::delivery::{self, Message, Target};
use crate::error::{Error, Result};
use crate::settings::project::host_name;
use crate::sys::term::{self, say};
use serde_json::json;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the channels, and what any of them lacks
    #[command(visible_alias = "ls")]
    List,
    /// Send a short message
    Test {
        /// [default: the only channel]
        #[arg(value_name = "NAME", value_delimiter = ',')]
        names: Vec<String>,
    },
}

#[derive(serde::Serialize)]
struct Row {
    name: String,
    r#type: Option<&'static str>,
    destination: Option<String>,
    error: Option<String>,
}

pub async fn run(context: &Context, command: Command) -> Result<Code> {
    match command {
        Command::List => list(context),
        Command::Test { names } => test(context, &names).await,
    }
}

fn list(context: &Context) -> Result<Code> {
    let settings = context.settings()?;
    let row = |target: Target| match target.open(&settings) {
        Ok(opened) => Row {
            name: target.name,
            r#type: Some(opened.kind),
            destination: Some(opened.channel.place()),
            error: None,
        },
        Err(problem) => Row {
            name: target.name,
            r#type: None,
            destination: None,
            error: Some(settings.mask.text(&problem)),
        },
    };
    let rows: Vec<Row> = Target::all(&settings).into_iter().map(row).collect();
    let cells = |row: &Row| {
        let said = row
            .destination
            .clone()
            .or(row.error.clone())
            .unwrap_or_default();
        [
            (&row.name).into(),
            row.r#type.unwrap_or("unusable").into(),
            said.into(),
        ]
    };
    context.report(json!(rows), || {
        if rows.is_empty() {
            say!(
                "no channels; add one under `channels` in {}, or run `apx telegram setup`",
                context.home.config_file().display()
            )
        } else {
            term::table(Some(["NAME", "TYPE", "GOES TO"]), rows.iter().map(cells))
        }
    })?;
    Ok(rows.iter().any(|row| row.error.is_some()).into())
}

async fn test(context: &Context, names: &[String]) -> Result<Code> {
    let settings = context.settings()?;
    let targets = match names {
        [] => vec![Target::only(&settings).map_err(Error::Failed)?],
        names => names.iter().map(|name| Target::named(name)).collect(),
    };
    let message = Message::plain(&format!("A test from apx on {}.", host_name()));
    let outbox = super::send::outbox(context).await?;
    super::send::conclude(
        context,
        delivery::send(&outbox, &settings, &targets, &message).await?,
    )
}
