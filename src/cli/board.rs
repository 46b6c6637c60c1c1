//! `apx board`: starts the board's web server, and opens it in a browser.

use super::{Code, Context};
use crate::board::Board;
use crate::error::Result;
use crate::sys::term::{hint, say};
use std::io::IsTerminal;
use std::process::{Command, Stdio};

#[derive(clap::Args)]
pub struct Args {
    /// Only print the address
    #[arg(long)]
    no_open: bool,
    /// On 127.0.0.1 [default: any free one]
    #[arg(long)]
    port: Option<u16>,
    /// Also show the last day's Claude Code and Codex sessions, from their own logs
    #[arg(long)]
    sessions: bool,
}

pub async fn run(context: &Context, args: Args) -> Result<Code> {
    if context.choice.is_some() {
        return Err(crate::error::invalid!(
            "the board shows every project; leave out --project"
        ));
    }
    context.settings()?;
    let (mut board, listener) = Board::bind(
        context.home.clone(),
        context.project()?,
        context.store()?.clone(),
        args.port.unwrap_or(0),
    )
    .await?;
    if args.sessions {
        board.show_sessions();
    }
    let url = board.url();
    say!(
        "{}",
        if context.json {
            serde_json::json!({ "url": url }).to_string()
        } else {
            url.clone()
        }
    );
    if std::io::stderr().is_terminal() {
        hint!("the board is served until you press Ctrl-C");
    }
    if !args.no_open {
        let opener = if cfg!(target_os = "macos") {
            "open"
        } else {
            "xdg-open"
        };
        let mut open = tokio::process::Command::from(Command::new(opener));
        if open
            .arg(&url)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .is_err()
        {
            hint!("no browser could be opened; open the address yourself");
        }
    }
    board.serve(listener).await;
    Ok(0)
}
