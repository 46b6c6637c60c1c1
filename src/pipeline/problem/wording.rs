//! A problem as a person reads it, in `apx status` and in an alert.

use super::{Awareness, MACHINE, Problem, ProblemKind, Subject};
use crate::pipeline::Advice;
use crate::text::{self, shell_quote};

/// An alert names this many problems, and counts the rest.
pub const MAX_IN_ALERT: usize = 5;
/// Limits in characters. They keep an alert to one message on a channel that allows 2,000.
const MAX_KEY: usize = 80;
const MAX_CAUSE_IN_LIST: usize = 120;
const MAX_CAUSE: usize = 1200;

/// The routine that has a problem.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub project: &'a str,
    pub routine: &'a str,
}

impl Owner<'_> {
    /// The arguments that name the routine in an `apx` command, whichever folder it is typed in.
    pub fn arguments(&self) -> String {
        let Self { project, routine } = self;
        format!(
            "{} --project {}",
            shell_quote(routine),
            shell_quote(project)
        )
    }

    pub fn is_the_machine(&self) -> bool {
        self.routine == MACHINE
    }

    /// Returns the command line `apx routine VERB` for this routine.
    pub fn command(&self, verb: &str) -> String {
        format!("apx routine {verb} {}", self.arguments())
    }

    /// Returns the command line `apx run VERB` for all of this routine's runs.
    pub fn for_all_runs(&self, verb: &str) -> String {
        format!("apx run {verb} --routine {}", self.arguments())
    }
}

impl std::fmt::Display for Owner<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_the_machine() {
            return f.write_str("apx");
        }
        write!(f, "{}/{}", self.project, self.routine)
    }
}

/// Says what is wrong in one line. Apart from an item's key, it holds no command or model output.
pub fn headline(problem: &Problem, owner: Owner) -> String {
    let run = match problem.run_name() {
        Some(name) => format!("run {name}"),
        None => "a run".into(),
    };
    let words = match (problem.kind, &problem.subject) {
        (ProblemKind::Unknown, Subject::MissedSlot | Subject::Backlog | Subject::RestoredFiles) => {
            "it has work that may have been done since the backup".into()
        }
        (ProblemKind::Unknown, _) => format!("{run} may or may not have had its effect"),
        (ProblemKind::Waiting, _) => format!("{run} has a draft that waits for approval"),
        (ProblemKind::Budget, _) => format!("{run} failed, since a budget is spent"),
        (ProblemKind::Failed, _) => format!("{run} failed"),
        (ProblemKind::Late, Subject::Overlap) => format!("{run} makes its slots skip"),
        (ProblemKind::Late, _) => format!("{run} is late"),
        (ProblemKind::Items, Subject::Backlog) => "items wait for a run".into(),
        (ProblemKind::Items, _) => "gave up after repeated failures".into(),
        (ProblemKind::Paused, _) => "it runs no more until you enable it".into(),
        (ProblemKind::Invalid, _) if owner.is_the_machine() => "config.yaml cannot be used".into(),
        (_, Subject::MissingFile) => "its file is gone, so it does not run".into(),
        (_, Subject::MissingFolder) => "its folder is gone, so it does not run".into(),
        (ProblemKind::Invalid, _) => "its file cannot be used, so it does not run".into(),
        (ProblemKind::Overdue, _) => "no run has gone well in time".into(),
        (ProblemKind::Missed, _) => "it missed a slot".into(),
        (ProblemKind::Source, _) => "one of its sources keeps failing".into(),
        (ProblemKind::Trigger, Subject::RefusedEvent(_)) => "a webhook was refused".into(),
        (ProblemKind::Trigger, _) => "a trigger does not work".into(),
        (ProblemKind::Cluster, _) => "shared routines do not run as they should".into(),
        (ProblemKind::Channel, Subject::Channel(name)) => {
            format!("answers on {name} cannot be read")
        }
        (ProblemKind::Channel, _) => "answers cannot be read".into(),
        (ProblemKind::Ping, _) => "its ping keeps failing".into(),
        (ProblemKind::Alert, _) => "an alert failed".into(),
        (ProblemKind::Store | ProblemKind::Daemon, _) => "apx does not work as it should".into(),
        (ProblemKind::Stuck, _) => format!("{run} is stuck"),
        (ProblemKind::Unserved, _) => "no daemon runs it".into(),
    };
    match &problem.item {
        Some(key) => format!("{words}, for \"{}\"", text::excerpt(key, MAX_KEY)),
        None => words,
    }
}

/// Returns alternative commands that deal with the problem, with the usual one first. `advice` is
/// that of the problem's run.
pub fn commands(problem: &Problem, owner: Owner, advice: Option<&Advice>) -> Vec<String> {
    let of_run = |verb: &str| problem.run.map(|id| format!("apx run {verb} {id}"));
    let mut commands = advice.map(Advice::lines).unwrap_or_default();
    match (problem.kind, &problem.subject) {
        (_, Subject::Shared(_) | Subject::MissingFolder) => vec!["apx status".into()],
        (_, Subject::Backlog | Subject::MissedSlot) => {
            vec![owner.command("run"), owner.for_all_runs("cancel")]
        }
        (_, Subject::RefusedEvent(_) | Subject::RestoredFiles) => {
            vec![owner.for_all_runs("cancel")]
        }
        (ProblemKind::Unknown | ProblemKind::Waiting, _) => commands,
        (ProblemKind::Failed | ProblemKind::Budget, _) => {
            commands.extend(of_run("cancel"));
            commands
        }
        (ProblemKind::Late, _) => Vec::from_iter(["show", "cancel"].into_iter().flat_map(of_run)),
        (ProblemKind::Alert, _) => Vec::from_iter(["logs", "cancel"].into_iter().flat_map(of_run)),
        // Do not suggest a new run, which could repeat what a failed or waiting one has done.
        (_, Subject::Deadline) => vec![owner.for_all_runs("retry"), owner.for_all_runs("cancel")],
        (_, Subject::Item(_)) => vec![owner.for_all_runs("retry"), owner.command("items")],

        (_, Subject::Stopped) => vec![owner.command("enable"), owner.for_all_runs("retry")],

        (_, Subject::Channel(name)) => vec![format!("apx channel test {}", shell_quote(name))],
        _ if owner.is_the_machine() => vec!["apx doctor".into()],
        (_, Subject::MissingFile) => vec![owner.command("remove")],
        (_, Subject::Listener) => vec![owner.command("check")],
        _ => vec![owner.command("edit")],
    }
}

/// One problem in an alert.
pub struct Line<'a> {
    pub problem: &'a Problem,
    /// How many more items of the same run have the same problem.
    pub more_items: usize,
    /// The problem's cause or draft. `None` if other people may read the alert's channel.
    pub detail: Option<String>,
    pub commands: Vec<String>,
}

impl Line<'_> {
    /// Whether an alert for this problem alone shows all of its detail.
    pub fn has_room_for_detail(&self) -> bool {
        self.detail
            .as_ref()
            .is_some_and(|detail| text::with_nothing_hidden(detail).chars().count() <= MAX_CAUSE)
    }

    fn headline(&self, owner: Owner) -> String {
        let headline = headline(self.problem, owner);
        match self.more_items {
            0 => headline,
            more => format!("{headline} and {}", text::count(more, "more item")),
        }
    }
}

/// Returns an alert's text. `lines` describe the first few of `total` problems.
pub fn alert(owner: Owner, lines: &[Line], total: usize) -> String {
    let is_a_reminder = lines
        .iter()
        .all(|line| line.problem.awareness == Awareness::Alerted);
    let mut parts = Vec::new();
    if let ([only], 1) = (lines, total) {
        let still = if is_a_reminder {
            " still needs you"
        } else {
            ""
        };
        parts.push(format!("{owner}{still}: {}", only.headline(owner)));
        parts.extend(only.detail.iter().map(|text| shortened(text, MAX_CAUSE)));
        parts.push(only.commands[..only.commands.len().min(3)].join("\nor: "));
    } else {
        let has = if is_a_reminder { "still has" } else { "has" };
        parts.push(format!("{owner} {has} {total} problems"));
        for line in lines {
            let mut part = line.headline(owner);
            if let Some(detail) = line.detail.as_ref().filter(|detail| !detail.is_empty()) {
                part += &format!(": {}", text::excerpt(detail, MAX_CAUSE_IN_LIST));
            }
            // A question needs both of its answers shown. Otherwise the first command is enough.
            let choices = match line.problem.kind {
                ProblemKind::Unknown | ProblemKind::Waiting => 2,
                _ => 1,
            };
            let commands = &line.commands[..line.commands.len().min(choices)];
            parts.push(format!("{part}\n{}", commands.join("\nor: ")));
        }
        if total > lines.len() {
            parts.push(format!("and {} more: apx status", total - lines.len()));
        }
    }
    parts.retain(|part| !part.trim().is_empty());
    parts.join("\n\n")
}

/// Truncates a text to `limit` characters. It keeps line breaks, which a draft needs.
fn shortened(text: &str, limit: usize) -> String {
    let text = text::with_nothing_hidden(text.trim());
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Returns a recovery's text. `has_run_well` is false if the last problem was fixed by something
/// other than a successful run.
pub fn recovery(owner: Owner, has_run_well: bool) -> String {
    if has_run_well {
        format!("{owner} works again")
    } else {
        format!("{owner} has recovered")
    }
}
