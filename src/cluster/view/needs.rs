//! What a shared routine needs from a person, according to its shared state. Every machine shows
//! the same.

use super::{Cluster, NamedRun, duplicate_in_words};
use crate::cluster::protocol::Calendar;
use crate::pipeline::problem::Problems;
use crate::report::Need;
use crate::report::remote::RemoteProblems;

use crate::cluster::protocol::{Fit, RoutineName, SharedPhase, SharedProblem, find_duplicate};
use crate::pipeline::problem::{Fact, Problem, ProblemKind, Subject};

use crate::report::RoutineRow;
use jiff::Timestamp;

/// Returns the problems that the shared state shows. This machine's own runs are left out, since
/// the local store has more detail.
pub fn problems(
    cluster: &Cluster,
    row: &RoutineRow,
    stored: &Problems,
    now: Timestamp,
) -> RemoteProblems {
    let name = row.full_name();
    let Some(shared_state) = cluster.shared_states.get(&name) else {
        return RemoteProblems::default();
    };
    let closes = |problem: &Problem| match problem.subject {
        Subject::Shared(_) => Some(Fact::Lapsed(problem.subject.clone())),
        _ => shared_state.closes(problem, now),
    };
    let mut facts: Vec<Fact> = stored.values().filter_map(closes).collect();
    let mut needs = Vec::new();
    for problem in shared_state.problems(now) {
        match problem.run {
            None => facts.push(Fact::found(problem.kind, problem.subject, problem.cause)),
            Some(run) if cluster.is_here(run) => {}
            Some(run) => needs.push(of_another_machine(
                cluster,
                row,
                &problem,
                &NamedRun::new(&name, run),
            )),
        }
    }
    RemoteProblems { facts, needs }
}

/// Makes a `Need` that suggests the command `apx routine VERB`.
fn need(row: &RoutineRow, kind: ProblemKind, message: String, verb: &str) -> Need {
    let owner = row.owner();
    Need::new(kind, message, owner.command(verb)).of(owner)
}

fn of_another_machine(
    cluster: &Cluster,
    row: &RoutineRow,
    problem: &SharedProblem,
    found: &NamedRun,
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
        ProblemKind::Unknown if found.run.phase == SharedPhase::Lost => (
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
    let Some(summary) = &row.summary else {
        return Vec::new();
    };
    let Some(own_digest) = &summary.shared_digest else {
        return Vec::new();
    };
    let problem = |message: String| Need {
        commands: vec!["apx cluster status".into()],
        ..need(row, ProblemKind::Cluster, message, "check")
    };
    let name = row.full_name();
    let is_another = |node: &str| cluster.is_another_that_is_up(node, now);
    let is_here = |other: &RoutineName| cluster.own.contains(other);
    if let Some(duplicate) = find_duplicate(
        &cluster.shared_states,
        &name,
        own_digest,
        is_another,
        is_here,
    ) {
        return vec![problem(duplicate_in_words(&name, duplicate))];
    }
    let Some((shared_state, terms)) = cluster
        .shared_states
        .get(&name)
        .and_then(|shared_state| Some((shared_state, shared_state.terms.as_ref()?)))
    else {
        return vec![problem("no daemon has shared it yet".into())];
    };
    let up: Vec<_> = shared_state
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
    if Calendar::of(&summary.timing) != terms.calendar {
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
    } else if let Some(nodes) = those(&|_, digest| digest != own_digest) {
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
