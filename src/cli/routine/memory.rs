//! `routine memory`: shows or adds to the notes that a routine keeps for its later runs.

use crate::cli::{Code, Context};
use crate::error::Result;
use crate::settings::memory;
use crate::sys::term::{hint, say};
use crate::text::{self};
use serde_json::json;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the notes
    Show { name: String },
    /// Add a note
    Add {
        name: String,
        #[arg(required = true)]
        note: Vec<String>,
    },
    /// Print the path of the file, which you may edit
    Path { name: String },
}

pub async fn run(context: &Context, command: Command) -> Result<Code> {
    let (Command::Show { name } | Command::Add { name, .. } | Command::Path { name }) = &command;
    let project = match command {
        Command::Show { .. } => context.project()?,
        // `path` counts as a change, since the user may write to the file that it prints.
        Command::Add { .. } | Command::Path { .. } => context.project_to_change().await?,
    };
    let settings = context.settings()?;
    let routines = super::change::routines(context, &project)?;
    let path = routines.memory_file(name)?;
    if let Command::Add { note, .. } = &command {
        routines.add_note(name, &note.join(" "), &settings)?;
    }
    let notes = settings.mask.text(&memory::read(&path)?);
    context.report(json!({ "path": path, "memory": notes }), || match command {
        Command::Show { .. } if notes.is_empty() => hint!("no notes yet"),
        Command::Show { .. } => say!("{}", text::printable(notes.trim_end())),
        Command::Add { .. } => say!("noted in {}", path.display()),
        Command::Path { .. } => say!("{}", path.display()),
    })
}
