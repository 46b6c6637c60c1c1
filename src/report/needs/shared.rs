//! What a shared routine needs, as its book has it. Every machine shows the same.

use super::routines::need;
use super::{Need, NeedKind, Survey};
use crate::pipeline::Status;
use crate::pipeline::shared::{Book, BookName, Fit, Phase, find_duplicate};
use crate::report::shared::{BookRun, Cluster, SharedView, duplicate_in_words};
use crate::report::{Activity, RoutineRow};
use crate::settings::cluster::NOT_BUILT;
use crate::text::{self, time};
use jiff::Timestamp;

impl Survey<'_> {
    pub fn cluster(&mut self) {
        if let SharedView::OutOfReach(cause) = self.shared {
            let message = format!("no shared routine has an effect, and local ones go on: {cause}");
            self.add(NeedKind::Cluster, message, "apx doctor");
        } else if self.settings.config.cluster.is_some() && self.settings.cluster().is_err() {
            self.add(
                NeedKind::Cluster,
                format!("config.yaml has `cluster`, and {NOT_BUILT}"),
                "apx doctor",
            );
        }
    }

    pub(super) fn shared_routine(&self, row: &RoutineRow) -> Vec<Need> {
        if let (Activity::Refused, Err(why)) = (row.activity, self.settings.cluster()) {
            return vec![need(
                row,
                NeedKind::Cluster,
                format!("it has `runs_on` and is not run: {why}"),
                "check",
            )];
        }
        let Some(cluster) = self.shared.cluster() else {
            return Vec::new();
        };
        let mut needs = Vec::new();
        if let Some(book) = &row.book {
            needs.extend(open_runs(cluster, row, book));
            if book.is_enabled() {
                needs.extend(self.work_not_done(cluster, row, book));
            }
        }
        if row.activity != Activity::Disabled {
            needs.extend(disagreements(cluster, row, self.now));
        }
        needs
    }

    fn work_not_done(&self, cluster: &Cluster, row: &RoutineRow, book: &Book) -> Vec<Need> {
        let mut needs = Vec::new();
        if book.health.is_stopped {
            let message = format!(
                "paused after {} in a row",
                text::count(book.health.failures, "failure")
            );
            return vec![need(row, NeedKind::Paused, message, "enable")];
        }
        // A failure of this machine's own is told in full, from its record.
        let last = book.last_run().filter(|run| !cluster.is_here(run));
        if let Some(run) = last.filter(|run| run.status().is_known_failure()) {
            let found = BookRun::new(&row.book_name(), run);
            let message = format!("its last run failed: {}", found.headline());
            needs.push(about(row, NeedKind::Failed, &found, message, "show"));
        }
        if let Some(at) = book.health.missed_at {
            let found = time::short(at, self.now, self.zone);
            let message =
                format!("a slot was missed, and no run has gone well since (found at {found})");
            needs.push(need(row, NeedKind::Missed, message, "run"));
        }
        if book
            .deadline(self.now)
            .is_some_and(|deadline| deadline <= self.now)
        {
            let message = "no run has gone well on any machine within expect_ok_within";
            needs.push(need(row, NeedKind::Overdue, message, "run"));
        }
        needs
    }
}

/// `verb` is that of the `apx run` command that goes with it.
fn about(row: &RoutineRow, kind: NeedKind, found: &BookRun, message: String, verb: &str) -> Need {
    let mut need = need(row, kind, message, "history");
    if let Some(id) = found.run.id() {
        need.commands = vec![format!("apx run {verb} {id}")];
        need.shared_run = Some(id);
    }
    need
}

/// This machine's own runs that are in doubt or wait are listed from its record.
fn open_runs(cluster: &Cluster, row: &RoutineRow, book: &Book) -> Vec<Need> {
    let mut needs = Vec::new();
    for run in book.runs.iter().filter(|run| !cluster.is_here(run)) {
        let found = BookRun::new(&row.book_name(), run);
        let node = found.node().unwrap_or_default();
        needs.push(match run.status() {
            Status::Unknown | Status::Waiting if node == cluster.node => {
                let message = format!(
                    "it is {}, and this machine no longer has its record",
                    run.status()
                );
                about(row, NeedKind::Unknown, &found, message, "release")
            }
            Status::Unknown if run.phase == Phase::Lost => {
                let message = format!(
                    "may or may not have had its effect: {}. It is settled when {node} returns; \
                     release it only if that will not happen",
                    found.headline()
                );
                about(row, NeedKind::Unknown, &found, message, "release")
            }
            Status::Unknown => {
                let message = format!("may or may not have had its effect; resolve it on {node}");
                about(row, NeedKind::Unknown, &found, message, "resolve --done")
            }
            Status::Waiting => {
                let message = format!("a draft waits for approval; answer it on {node}");
                about(row, NeedKind::Waiting, &found, message, "approve")
            }
            _ => continue,
        });
    }
    needs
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
        ..need(row, NeedKind::Cluster, message, "check")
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
            commands: vec![format!(
                "apx cluster adopt {}",
                super::naming(&row.project, &row.name)
            )],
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
