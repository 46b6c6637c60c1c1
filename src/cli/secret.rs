//! `apx secret`: sets, lists and removes the values in secrets.env.

use super::{Code, Context};
use crate::error::{At, Result, invalid};
use crate::ops;
use crate::settings::secrets::{self, Secrets};
use crate::sys::term::{hint, say};
use crate::text::mask::MIN_MASKED;
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde_json::json;
use std::io::Read;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a value
    #[command(
        after_help = "Examples:\n  apx secret set OPENAI_API_KEY\n  pass show blog | apx secret \
                      set BLOG_TOKEN"
    )]
    Set {
        name: String,
        /// Leave it out to be asked, or to pipe it in, which keeps it out of your shell's history
        #[arg(allow_hyphen_values = true)]
        value: Option<String>,
    },
    /// List the names, and never the values
    #[command(visible_alias = "ls")]
    List,
    /// Remove a value
    #[command(visible_alias = "rm")]
    Remove { name: String },
}

/// Reads a secret from a pipe, or from the terminal with echo off.
pub fn read_value(prompt: &str) -> Result<String> {
    let stdin = std::io::stdin();
    let mut value = String::new();
    let read = match tcgetattr(&stdin) {
        Ok(before) => {
            let mut silent = before.clone();
            silent.local_modes.remove(LocalModes::ECHO);
            let _ = tcsetattr(&stdin, OptionalActions::Now, &silent);
            hint!("{prompt} (it is not shown):");
            let read = stdin.read_line(&mut value);
            let _ = tcsetattr(&stdin, OptionalActions::Now, &before);
            read
        }
        Err(_) => stdin.take(1 << 20).read_to_string(&mut value),
    };
    read.at("read", "stdin")?;
    Some(value.trim().to_owned())
        .filter(|value| !value.is_empty())
        .ok_or_else(|| invalid!("no value was given; type it, or pipe it in ({prompt})"))
}

pub fn run(context: &Context, command: Command) -> Result<Code> {
    let path = context.home.secrets_file();
    match command {
        Command::Set { name, value } => {
            let value = value
                .filter(|value| value != "-")
                .map_or_else(|| read_value("The value"), Ok)?;
            ops::secrets::set(&context.home, &name, &value)?;
            if value.len() < MIN_MASKED && !secrets::is_setting(&name) {
                hint!("warning: a value under {MIN_MASKED} characters is not masked in outputs");
            }
            let lacks_provider = (name == "APX_MODEL" && !value.contains(':'))
                .then(|| crate::model::lacks_provider(&value));
            if let Some(warning) = lacks_provider.or(secrets::ordinary_value_warning(&name, &value))
            {
                hint!("warning: {warning}");
            }

            context.report(json!({ "name": name, "path": path }), || {
                say!("kept {name} in {}", path.display())
            })
        }
        Command::List => {
            let secrets = Secrets::load(&path)?;
            for warning in secrets.warnings() {
                hint!("warning: {warning}");
            }
            let names: Vec<String> = secrets.stored().keys().cloned().collect();
            context.report(names.clone().into(), || {
                if names.is_empty() {
                    hint!("no secrets yet; add one with `apx secret set NAME`")
                } else {
                    say!("{}", names.join("\n"))
                }
            })
        }
        Command::Remove { name } => {
            ops::secrets::remove(&context.home, &name)?;
            context.report(json!({ "name": name, "path": path }), || {
                say!("removed {name} from {}", path.display())
            })
        }
    }
}
