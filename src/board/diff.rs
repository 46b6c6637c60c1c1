//! A workspace's diff, file by file.

use super::page::command;
use crate::pipeline::RunId;
use crate::report::RunDiff;
use crate::text;
use maud::{Markup, html};

const MAX_SHOWN: u64 = 256 << 10;
/// If a diff has more files than this, they all start collapsed.
const MAX_OPEN: usize = 10;

pub fn section(run: RunId, diff: &RunDiff) -> Markup {
    let patch = diff
        .patch
        .text(MAX_SHOWN)
        .unwrap_or_else(|error| error.to_string());
    let patch = format!("\n{}", text::with_nothing_hidden(&patch));
    let files: Vec<&str> = patch.split("\ndiff --git ").skip(1).collect();
    let about = format!(
        "{} on commit {:.12}",
        text::count(diff.files.len(), "file"),
        diff.commit
    );
    html! {
        section #diff {
            h2 { "The change " span.dim { (about) } }
            @for one in &files { (file(one, files.len() <= MAX_OPEN)) }
            @if diff.patch.blob.len > MAX_SHOWN {
                p.commands { "All of it is in " (command(&format!("apx run diff {run}"))) }
            }
        }
    }
}

/// Renders one file's diff. `patch` starts with `a/NAME b/NAME`, the rest of its `diff --git` line.
fn file(patch: &str, is_open: bool) -> Markup {
    let (names, body) = patch.split_once('\n').unwrap_or((patch, ""));
    let name = names
        .get(names.len() / 2 + 1..)
        .unwrap_or(names)
        .replacen("b/", "", 1);
    let is_heading = |line: &&str| !line.starts_with("@@");
    let headings = body.lines().take_while(is_heading);
    let modes = headings.filter(|line| line.contains(" mode ") || *line == "GIT binary patch");
    html! {
        details.panel.file open[is_open] {
            summary { code { (name) } @for mode in modes { span.dim { " · " (mode) } } }
            pre {
                @for line in body.lines().skip_while(is_heading) {
                    span class=(class_of(line)) { (line) "\n" }
                }
            }
        }
    }
}

fn class_of(line: &str) -> &'static str {
    match line.chars().next() {
        Some('+') => "added",
        Some('-') => "removed",
        Some('@') => "dim",
        _ => "kept",
    }
}
