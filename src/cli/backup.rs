//! `backup` and `restore`.

use super::{Code, Context};
use crate::error::{Result, invalid};
use crate::ops::restore::Restored;
use crate::ops::{backup, restore};
use crate::sys::term::say;
use crate::text;
use serde_json::json;
use std::path::Path;

fn refuse_project(context: &Context) -> Result<()> {
    match context.choice {
        Some(_) => Err(invalid!(
            "a backup is of the whole home; leave out --project"
        )),
        None => Ok(()),
    }
}

pub fn backup(context: &Context, file: &Path, with_secrets: bool) -> Result<Code> {
    refuse_project(context)?;
    let manifest = backup::take(&context.home, context.store()?.read(), file, with_secrets)?;
    let bytes = file.metadata().map_or(0, |file| file.len());
    let value = json!({
        "file": file.to_string_lossy(),
        "bytes": bytes,
        "taken_at": manifest.taken_at,
        "secrets": with_secrets,
    });
    let secrets = if with_secrets {
        "with your secrets"
    } else {
        "without secrets.env"
    };
    context.report(value, || {
        say!(
            "wrote {} ({}), {secrets}; projects' own folders are not in it",
            file.display(),
            text::size(bytes)
        )
    })
}

pub async fn restore(context: &Context, file: &Path) -> Result<Code> {
    refuse_project(context)?;
    let Restored {
        manifest,
        settled: restore::Quarantined { in_doubt, paused },
        replaced,
    } = restore::restore(&context.home, file).await?;
    let ids: Vec<String> = in_doubt.iter().map(ToString::to_string).collect();
    let paused: Vec<String> = paused
        .iter()
        .map(|(project, routine)| format!("{project}/{routine}"))
        .collect();
    if !paused.is_empty() {
        crate::sys::term::hint!(
            "paused until `apx resume`, since the old home may have delivered their items: {}",
            paused.join(", ")
        );
    }
    let value = json!({
        "taken_at": manifest.taken_at,
        "secrets": manifest.has_secrets,
        "unknown": ids,
        "paused": paused,
        "replaced": replaced,
    });
    context.report(value, || {
        say!(
            "restored the backup of {}; no earlier slot will be caught up",
            manifest.taken_at
        );
        if !ids.is_empty() {
            say!(
                "{} had work left, which may have been done since; see `apx status`",
                text::count(ids.len(), "run")
            );
        }
        if !manifest.has_secrets {
            say!("it holds no secrets; `apx doctor` names those that are missing");
        }
        if let Some(folder) = &replaced {
            say!("what stood in the way is in {}", folder.display());
        }
    })
}
