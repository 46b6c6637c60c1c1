//! `apx log`: prints or follows the daemon's log.

use super::{Code, Context};
use crate::daemon::log;
use crate::error::Result;
use crate::sys::files::Stamp;
use crate::sys::term::{hint, say};
use crate::sys::{clock, term};
use crate::text::time::MILLISECOND;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

#[derive(clap::Args)]
pub struct Args {
    /// How many lines
    #[arg(short = 'n', long, default_value_t = 50)]
    lines: usize,
    /// Go on printing as lines come
    #[arg(short, long)]
    follow: bool,
}

/// Reads the complete lines from `offset` on, and advances `offset` past them.
fn lines_from(path: &Path, offset: &mut u64) -> Vec<String> {
    let mut bytes = Vec::new();
    let _ = std::fs::File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(*offset))
            .and_then(|_| file.read_to_end(&mut bytes))
    });
    bytes.truncate(
        bytes
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map_or(0, |last| last + 1),
    );
    *offset += bytes.len() as u64;
    String::from_utf8_lossy(&bytes)
        .lines()
        .map(Into::into)
        .collect()
}

pub async fn run(context: &Context, args: Args) -> Result<Code> {
    let path = context.home.log_file();
    let zone = clock::system_zone();
    let inode = || Stamp::of(&path).map(|stamp| stamp.inode);
    let mut offset = 0;
    let mut known = inode();
    let mut lines = lines_from(&path, &mut offset);
    if lines.len() < args.lines {
        lines.splice(0..0, lines_from(&log::older(&path), &mut 0));
    }
    let only = context.narrowed()?;
    let is_wanted = |line: &String| {
        only.as_ref().is_none_or(|only| {
            serde_json::from_str::<serde_json::Value>(line)
                .is_ok_and(|event| event["project"] == only.name)
        })
    };
    lines.retain(is_wanted);
    lines.drain(..lines.len().saturating_sub(args.lines));
    if context.json && !args.follow {
        term::json(
            &lines
                .iter()
                .filter_map(|line| serde_json::from_str(line).ok())
                .collect::<Vec<serde_json::Value>>(),
        );
        return Ok(0);
    }
    if known.is_none() {
        hint!("no daemon has written to {} yet", path.display());
    }
    loop {
        for line in lines.into_iter().filter(is_wanted) {
            say!(
                "{}",
                if context.json {
                    line
                } else {
                    log::render(&line, &zone, term::colour_on_stdout())
                }
            );
        }
        if !args.follow || !term::is_read() {
            return Ok(0);
        }
        clock::sleep(MILLISECOND * 250).await;
        lines = Vec::new();
        if std::mem::replace(&mut known, inode()) != known {
            lines = lines_from(&log::older(&path), &mut offset);
            offset = 0;
        }
        lines.extend(lines_from(&path, &mut offset));
    }
}
