use crate::cli::{Code, Context};
use crate::error::Result;
use crate::settings::{memory, routine_files};
use crate::sys::clock;
use crate::sys::term::{hint, say};
use crate::text::{self, time};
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
        // The user may write to the path that is printed.
        Command::Add { .. } | Command::Path { .. } => context.project_to_change().await?,
    };
    let settings = context.settings()?;
    routine_files::require(&project.routines(), name)?;
    let path = context.home.memory_file(&project.name, name);
    match &command {
        Command::Add { note, .. } => memory::add(
            &path,
            &time::day(clock::now(), &settings.zone()),
            &settings.mask.text(&note.join(" ")),
        )?,
        _ => crate::sys::files::private_dir(path.parent().unwrap_or(&path))?,
    }
    let notes = settings.mask.text(&memory::read(&path)?);
    context.report(json!({ "path": path, "memory": notes }), || match command {
        Command::Show { .. } if notes.is_empty() => hint!("no notes yet"),
        Command::Show { .. } => say!("{}", text::printable(notes.trim_end())),
        Command::Add { .. } => say!("noted in {}", path.display()),
        Command::Path { .. } => say!("{}", path.display()),
    })
}
