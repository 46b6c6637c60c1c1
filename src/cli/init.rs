//! `apx init`: makes a folder a project, with starter routines.

use super::{Code, Context};
use crate::check::alerts::Audience;
use crate::error::Result;
use crate::ops::projects;
use crate::settings::Settings;
use crate::sys::term::say;
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// It is created if need be. One that already has routines gets no starters [default: this
    /// folder]
    dir: Option<PathBuf>,
}

pub async fn run(context: &Context, args: Args) -> Result<Code> {
    let dir = args
        .dir
        .or(context.choice.clone().map(Into::into))
        .unwrap_or_else(|| ".".into());
    let store = context.store()?;
    let (project, written) = projects::init(&context.home, store, &dir).await?;
    let daemon = super::daemon::why_unserved(store.read(), &project)?;
    let audience = Audience::of(&Settings::for_viewing(&context.home)?, None);
    let value = json!({
        "name": project.name,
        "path": project.root,
        "written": written,
        "alerts": audience.json(),
    });
    context.report(value, || {
        for path in written.iter() {
            say!("wrote {}", path.display());
        }
        say!(
            "the project `{}` is registered; see its routines with `apx routine list`",
            project.name
        );
        say!("{}", audience.words);
        if let Some(note) = daemon {
            say!("{note}");
        }
    })
}
