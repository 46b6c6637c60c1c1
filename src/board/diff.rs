//! A workspace's diff, file by file.

use super::page::{Page, frame, with_separators};
use crate::error::{Result, invalid};
use crate::pipeline::{Run, RunId, Status};
use crate::report::RunDiff;
use crate::text;
use maud::{Markup, html};

/// How much of a diff a run's page holds. A file that does not fit has a page of its own.
const MAX_SHOWN: usize = 256 << 10;
const MAX_SHOWN_FOR_APPROVAL: usize = 1 << 20;
/// If a diff has more files than this, they all start collapsed.
const MAX_OPEN: usize = 10;

struct FileDiff<'a> {
    name: String,
    /// All that follows its `diff --git` line.
    body: &'a str,
}

impl FileDiff<'_> {
    /// Names the file in addresses and in the page, whichever files come before it.
    fn id(&self) -> String {
        text::sha256(&self.name)[..16].into()
    }
}

fn read(diff: &RunDiff) -> Result<String> {
    Ok(format!("\n{}", diff.patch.text(u64::MAX)?))
}

fn files(patch: &str) -> Vec<FileDiff<'_>> {
    let mut files = Vec::new();
    for one in patch.split("\ndiff --git ").skip(1) {
        // The line goes on with `a/NAME b/NAME`.
        let (names, body) = one.split_once('\n').unwrap_or((one, ""));
        let name = names
            .get(names.len() / 2 + 1..)
            .unwrap_or(names)
            .replacen("b/", "", 1);
        files.push(FileDiff {
            name: text::with_nothing_hidden(&name),
            body,
        });
    }
    files
}

pub fn section(page: &Page, run: &Run, diff: &RunDiff) -> Markup {
    let patch = read(diff);
    let files = files(patch.as_deref().unwrap_or_default());
    let mut room = if run.status() == Status::Waiting {
        MAX_SHOWN_FOR_APPROVAL
    } else {
        MAX_SHOWN
    };
    let mut shown = Vec::new();
    for file in &files {
        shown.push(if file.body.len() <= room {
            room -= file.body.len();
            fold(file, files.len() <= MAX_OPEN)
        } else {
            link(page, run.id, file)
        });
    }
    let count = with_separators(&text::count(diff.files.len(), "file"));
    html! {
        section #diff {
            h2 { "The change " span.dim { (count) " on commit " (format!("{:.12}", diff.commit)) } }
            @if let Err(error) = &patch { p.notice { (error) } }
            @for file in shown { (file) }
        }
    }
}

/// Renders the page of one file's whole change.
pub fn render(page: &Page, run: RunId, id: &str) -> Result<Markup> {
    let diff = RunDiff::of(page.db, run, &page.db.journal(run)?);
    let patch = diff.as_ref().map(read).transpose()?.unwrap_or_default();
    // A file that becomes a link has two parts under one name.
    let mut parts = files(&patch);
    parts.retain(|file| file.id() == id);
    let file = parts
        .first()
        .ok_or_else(|| invalid!("run {run} changes no such file"))?;
    let content = html! {
        nav #trail.trail aria-label="Breadcrumb" {
            a href={ (page.base) "/" } { "Board" } " / " a href=(page.run_url(run)) { "Run " (run) }
        }
        h1 #headline { (file.name) }
        @for part in &parts { (fold(part, true)) }
    };
    Ok(frame(page.base, &page.clock(), &file.name, content))
}

fn link(page: &Page, run: RunId, file: &FileDiff) -> Markup {
    html! {
        p.panel.file #{ "file-" (file.id()) } {
            code { (file.name) } " · "
            a href={ (page.run_url(run)) "/files/" (file.id()) } {
                "Open its change, of " (text::size(file.body.len() as u64))
            }
        }
    }
}

fn fold(file: &FileDiff, is_open: bool) -> Markup {
    let body = text::with_nothing_hidden(file.body);
    let is_heading = |line: &&str| !line.starts_with("@@");
    let headings = body.lines().take_while(is_heading);
    let modes = headings.filter(|line| line.contains(" mode ") || *line == "GIT binary patch");
    html! {
        details.panel.file #{ "file-" (file.id()) } open[is_open] {
            summary { code { (file.name) } @for mode in modes { span.dim { " · " (mode) } } }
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
