//! What a shared routine needs, as its book has it. Every machine shows the same.

use super::{Need, Survey};

use crate::pipeline::problem::{Fact, MACHINE, Problem, ProblemKind, Subject};
use crate::pipeline::shared::{Book, BookName, BookProblem, Fit, Phase, find_duplicate};
use crate::report::shared::{BookRun, Cluster, SharedView, duplicate_in_words};
use crate::report::{Activity, RoutineRow};
use crate::settings::cluster::NOT_BUILT;
use crate::settings::project::PERSONAL;
use jiff::Timestamp;

impl Survey<'_> {
    pub fn cluster(&mut self) {
        let cause = match self.shared {
            SharedView::OutOfReach(cause) => Some(format!(
                "no shared routine has an effect, and local ones go on: {cause}"
            )),
            _ if self.settings.config.cluster.is_some() && self.settings.cluster().is_err() => {
                Some(format!("config.yaml has `cluster`, and {NOT_BUILT}"))
            }
            _ => None,
        };
        let fact = Fact::found_or_mended(ProblemKind::Cluster, Subject::Cluster, cause);
        self.observe(PERSONAL, MACHINE, [fact]);
    }

    pub(super) fn shared_routine(&mut self, row: &RoutineRow) {
        if let (Activity::Refused, Err(why)) = (row.activity, self.settings.cluster()) {
            let message = format!("it has `runs_on` and is not run: {why}");
            return self
                .needs
                .push(need(row, ProblemKind::Cluster, message, "check"));
        }
        let Some(cluster) = self.shared.cluster() else {
            return;
        };
        if let Some(book) = &row.book {
            self.follow_book(cluster, row, book);
        }
        if row.activity != Activity::Disabled {
            self.needs.extend(disagreements(cluster, row, self.now));
        }
    }

    /// This machine's own runs are listed from its record, which has more than the book.
    fn follow_book(&mut self, cluster: &Cluster, row: &RoutineRow, book: &Book) {
        let RoutineRow { project, name, .. } = row;
        let closes = |problem: &Problem| match problem.subject {
            Subject::Shared(_) => Some(Fact::Lapsed(problem.subject.clone())),
            _ => book.closes(problem, self.now),
        };
        let stored = self.problems.get(&(project.clone(), name.clone()));
        let stored = stored.into_iter().flat_map(|problems| problems.values());
        let mut facts: Vec<Fact> = stored.filter_map(closes).collect();
        for problem in book.problems(self.now) {
            match problem.run {
                None => facts.push(Fact::found(problem.kind, problem.subject, problem.cause)),
                Some(run) if cluster.is_here(run) => {}
                Some(run) => {
                    let found = BookRun::new(&row.book_name(), run);
                    self.needs
                        .push(of_another_machine(cluster, row, &problem, &found));
                }
            }
        }
        self.observe(project, name, facts);
    }
}

/// `verb` is that of the `apx routine` command that settles it.
fn need(row: &RoutineRow, kind: ProblemKind, message: String, verb: &str) -> Need {
    let owner = row.owner();
    Need::new(kind, message, owner.command(verb)).of(owner)
}

fn of_another_machine(
    cluster: &Cluster,
    row: &RoutineRow,
    problem: &BookProblem,
    found: &BookRun,
) -> Need {
    let node = found.node().unwrap_or_default();
    let mut kind = problem.kind;
    let (message, verb) = match kind {
        ProblemKind::Unknown | ProblemKind::Waiting if node == cluster.node => {
            kind = ProblemKind::Unknown;
            let status = found.run.status();
            (
                format!("it is {status}, and this machine no longer has its record"),
                "release",
            )
        }
        ProblemKind::Unknown if found.run.phase == Phase::Lost => (
            format!(
                "may or may not have had its effect: {}. It is settled when {node} returns; \
                 release it only if that will not happen",
                found.headline()
            ),
            "release",
        ),
        ProblemKind::Unknown => (
            format!("may or may not have had its effect; resolve it on {node}"),
            "resolve --done",
        ),
        ProblemKind::Waiting => (
            format!("a draft waits for approval; answer it on {node}"),
            "approve",
        ),
        ProblemKind::Late => (format!("a run is late: {}", problem.cause), "show"),
        _ => (format!("failed: {}", found.headline()), "show"),
    };
    let mut need = need(row, kind, message, "history");
    if let Some(id) = found.run.id() {
        need.commands = vec![format!("apx run {verb} {id}")];
        need.runs = vec![id];
    }
    need
}

/// Why the machines do not run a shared routine as this checkout has it.
pub fn disagreements(cluster: &Cluster, row: &RoutineRow, now: Timestamp) -> Vec<Need> {
    let Some(own) = row
        .summary
        .as_ref()
        .and_then(|summary| summary.terms.as_ref())
    else {
        return Vec::new();
    };
    let problem = |message: String| Need {
        commands: vec!["apx cluster status".into()],
        ..need(row, ProblemKind::Cluster, message, "check")
    };
    let name = row.book_name();
    let is_another = |node: &str| cluster.is_another_that_is_up(node, now);
    let is_here = |other: &BookName| cluster.own.contains(other);
    if let Some(duplicate) = find_duplicate(&cluster.books, &name, &own.digest, is_another, is_here)
    {
        return vec![problem(duplicate_in_words(&name, duplicate))];
    }
    let Some((book, terms)) = row
        .book
        .as_ref()
        .and_then(|book| Some((book, book.terms.as_ref()?)))
    else {
        return vec![problem("no daemon has shared it yet".into())];
    };
    let up: Vec<_> = book
        .members
        .iter()
        .filter(|(node, _)| cluster.is_up(node, now))
        .collect();
    let those = |is_meant: &dyn Fn(Fit, &str) -> bool| {
        let meant = up.iter().filter(|(node, member)| {
            **node != cluster.node && is_meant(member.fit, &member.digest)
        });
        Some(Vec::from_iter(meant.map(|(node, _)| node.as_str())).join(", "))
            .filter(|nodes| !nodes.is_empty())
    };
    let mut needs = Vec::new();
    if own.calendar != terms.calendar {
        let message = format!(
            "this machine's schedule or zone is not the one in force, so it offers no slot. Adopt \
             it, or update the checkout on {}",
            cluster.node
        );
        needs.push(Need {
            commands: vec![format!("apx cluster adopt {}", row.owner().arguments())],
            ..problem(message)
        });
    } else if let Some(nodes) = those(&|fit, _| fit == Fit::OtherCalendar) {
        needs.push(problem(format!(
            "the schedule or zone on {nodes} is not the one in force; update that checkout, or \
             adopt it there"
        )));
    } else if let Some(nodes) = those(&|_, digest| digest != own.digest) {
        needs.push(problem(format!(
            "its file on {nodes} differs from this machine's; bring the checkouts in step"
        )));
    }
    for (node, _) in up
        .iter()
        .filter(|(_, member)| member.fit == Fit::ClockAhead)
    {
        needs.push(problem(format!(
            "the clock on {node} is ahead, so its slots are refused; set it right"
        )));
    }
    if !up
        .iter()
        .any(|(_, member)| member.has_label && member.fit != Fit::OtherCalendar)
        && needs.is_empty()
    {
        needs.push(problem(format!(
            "no machine that is up has it and serves the label `{}`",
            terms.label
        )));
    }
    needs
}
