use super::{Code, Context};
use crate::check::alerts::Audience;
use crate::error::{At, Result};
use crate::ops::projects;
use crate::settings::Settings;
use crate::settings::routine_files;
use crate::sys::term::say;
use serde_json::json;
use std::path::PathBuf;

const STARTERS: &[(&str, &str)] = &[
    ("alive.yaml", include_str!("../../routines/alive.yaml")),
    (
        "disk-report.yaml",
        include_str!("../../routines/disk-report.yaml"),
    ),
    (
        "weekly-digest.yaml",
        include_str!("../../routines/weekly-digest.yaml"),
    ),
];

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
    std::fs::create_dir_all(dir.join("routines")).at("create", dir.join("routines"))?;
    let project = projects::in_folder(&context.home, store.read(), &dir)?;
    let mut written = Vec::new();
    if routine_files::names(&project.routines())?.is_empty() {
        for (name, source) in STARTERS {
            crate::sys::files::write_atomic(
                &project.routines().join(name),
                source.as_bytes(),
                0o644,
            )?;
            written.push(project.routines().join(name));
        }
    }
    let project = projects::register(&context.home, store, project).await?;
    let daemon = super::daemon::absence(store.read(), &project)?;
    let audience = Audience::of(&Settings::for_viewing(&context.home)?, None);
    let value = json!({
        "name": project.name,
        "path": project.root,
        "written": written,
        "alerts": audience.json(),
    });
    context.report(value, || {
        written
            .iter()
            .for_each(|path| say!("wrote {}", path.display()));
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
