//! Groups stored problems, so that a routine takes only a few lines however many problems it has.

use super::{Name, Need};
use crate::error::Result;
use crate::pipeline::items::{ItemStatus, MAX_FAILURES};
use crate::pipeline::problem::wording::{self, Owner};
use crate::pipeline::problem::{Problem, ProblemKind, Problems, Subject};
use crate::pipeline::{Advice, Run};
use crate::runner::problems::advice;
use crate::store::Reader;
use crate::sys::clock;
use crate::text::{self, time};

/// If a routine has more problems of one kind than this, they share one line.
const MAX_APART: usize = 3;

/// The problems that share one line. They all have the same routine and kind.
pub struct Group {
    name: Name,
    /// The problems, ordered by run, oldest first. Never empty.
    problems: Vec<Problem>,
    /// The number of problems to report. The items of one failed run count as one.
    pub count: usize,
}

/// Returns the grouping key. Only problems with equal keys may share a line.
fn class(problem: &Problem) -> (ProblemKind, u8) {
    let sort = match problem.subject {
        Subject::Run(_) | Subject::Work(_) | Subject::Draft(_) | Subject::Item(_) => 0,
        Subject::RefusedEvent(_) => 1,
        Subject::Source(_) => 2,
        _ => 3,
    };
    (problem.kind, sort)
}

/// Whether two problems count as one because one command resolves both, as with a failed run's
/// items or a notice's commands.
fn are_one(a: &Problem, b: &Problem) -> bool {
    a.run.is_some() && a.run == b.run && a.kind != ProblemKind::Items
}

fn is_set_aside(problem: &Problem) -> bool {
    problem.kind == ProblemKind::Items && matches!(problem.subject, Subject::Item(_))
}

impl Group {
    pub fn all(name: &Name, problems: Problems) -> Vec<Self> {
        let mut problems: Vec<Problem> = problems.into_values().collect();
        problems.sort_by_key(|problem| (class(problem), problem.run));
        let mut shapes = Vec::new();
        for alike in problems.chunk_by(|a, b| class(a) == class(b)) {
            let units = alike.chunk_by(are_one);
            let count = units.clone().count();
            if count > MAX_APART || is_set_aside(&alike[0]) {
                shapes.push((alike.len(), count));
            } else {
                shapes.extend(units.map(|unit| (unit.len(), 1)));
            }
        }
        let mut rest = problems.into_iter();
        let group = |(length, count)| Self {
            name: name.clone(),
            problems: rest.by_ref().take(length).collect(),
            count,
        };
        shapes.into_iter().map(group).collect()
    }

    pub fn owner(&self) -> Owner<'_> {
        let (project, routine) = &self.name;
        Owner { project, routine }
    }

    pub fn latest(&self) -> &Problem {
        &self.problems[self.problems.len() - 1]
    }

    pub fn in_words(&self, db: &Reader) -> Result<Need> {
        let latest = self.latest();
        let run = latest.run.map_or(Ok(None), |id| db.find_run(id))?;
        let advice = run.as_ref().map(|run| advice(db, run)).transpose()?;
        let mut commands = wording::commands(latest, self.owner(), advice.as_ref());
        let message = if is_set_aside(latest) {
            self.set_aside_in_words()
        } else if self.count > 1 {
            commands = self.commands_for_all(commands);
            self.many_in_words()
        } else {
            self.one_in_words(db, run.as_ref(), advice.as_ref())?
        };
        let mut runs: Vec<String> = self.problems.iter().filter_map(Problem::run_name).collect();
        runs.dedup();
        let need = Need {
            kind: latest.kind,
            routine: None,
            run: run.map(|run| run.id),
            runs,
            items: self
                .problems
                .iter()
                .filter_map(|problem| problem.item.clone())
                .collect(),
            count: self.count,
            since: self.problems.iter().map(|problem| problem.opened_at).min(),
            message,
            commands,
        };
        Ok(need.of(self.owner()))
    }

    fn one_in_words(
        &self,
        db: &Reader,
        run: Option<&Run>,
        advice: Option<&Advice>,
    ) -> Result<String> {
        let problem = self.latest();
        let cause = &problem.cause;
        let for_items = match (&problem.item, self.problems.len()) {
            (None, _) => String::new(),
            (Some(key), 1) => format!(" for {}", text::excerpt(key, 60)),
            (Some(_), count) => format!(" for {count} items"),
        };
        let mut message = match (problem.kind, &problem.subject) {
            (_, Subject::Shared(_)) => cause.clone(),
            (ProblemKind::Unknown, Subject::Run(_)) => {
                format!("may or may not have had its effect{for_items}: {cause}")
            }
            (ProblemKind::Waiting, _) => format!("a draft{for_items} {}", waiting_in_words(run)),
            (ProblemKind::Failed | ProblemKind::Budget, _) if has_claimed_items(db, run)? => {
                format!(
                    "failed{for_items} after it may have had an effect, so no other run gets its \
                 items; cancelling counts them as done: {cause}"
                )
            }
            (ProblemKind::Failed | ProblemKind::Budget, _) => format!("failed{for_items}: {cause}"),
            (ProblemKind::Alert, _) => format!("an alert failed: {cause}"),
            (_, Subject::RefusedEvent(_)) => format!("a webhook was refused: {cause}"),
            _ => cause.clone(),
        };
        if let Some(later) = advice.and_then(|advice| advice.later_success) {
            message = format!("(run {later} has since succeeded) {message}");
        }
        Ok(message)
    }

    fn many_in_words(&self) -> String {
        let Problem {
            kind,
            cause,
            item,
            subject,
            ..
        } = self.latest();
        let count = self.count;
        let for_item = match item {
            Some(key) => format!(", for {}", text::excerpt(key, 60)),
            None => String::new(),
        };
        match (kind, subject) {
            (ProblemKind::Unknown, _) => {
                format!(
                    "{count} runs may or may not have had their effect; in the latest{for_item}, \
                     {cause}"
                )
            }
            (ProblemKind::Waiting, _) => format!("{count} drafts wait for approval"),
            (ProblemKind::Failed | ProblemKind::Budget, _) => {
                format!("{count} runs failed; the latest{for_item}: {cause}")
            }
            (_, Subject::RefusedEvent(_)) => {
                format!("{count} webhooks were refused; of each, {cause}")
            }
            _ => format!("{count} problems of this kind, such as: {cause}"),
        }
    }

    fn set_aside_in_words(&self) -> String {
        let Problem { item, cause, .. } = self.latest();
        format!(
            "{} set aside after {MAX_FAILURES} failures, such as {}: {cause}",
            text::count(self.count, "item"),
            text::excerpt(item.as_deref().unwrap_or_default(), 60)
        )
    }

    fn commands_for_all(&self, for_the_latest: Vec<String>) -> Vec<String> {
        let for_all = |verb: &str| self.owner().for_all_runs(verb);
        match self.latest().kind {
            ProblemKind::Unknown => ["list --status unknown", "resolve --done", "cancel"]
                .map(for_all)
                .into(),
            ProblemKind::Failed | ProblemKind::Budget => ["retry", "cancel"].map(for_all).into(),
            ProblemKind::Waiting => {
                [for_the_latest, vec![for_all("list --status waiting")]].concat()
            }
            _ => for_the_latest,
        }
    }
}

fn has_claimed_items(db: &Reader, run: Option<&Run>) -> Result<bool> {
    let items = run.map_or(Ok(Vec::new()), |run| db.items_of_run(run.id))?;
    Ok(items
        .iter()
        .any(|item| item.state.status == ItemStatus::Claimed))
}

fn waiting_in_words(run: Option<&Run>) -> String {
    let now = clock::now();
    let until = run.and_then(Run::wake_at).unwrap_or(now);
    let expiry = time::relative(until, now);
    let mut words = if until > now {
        format!("waits for approval (expires {expiry})")
    } else {
        format!("was not answered in time (expired {expiry})")
    };
    if let Some(failed_notification) = run.and_then(Run::reason) {
        words += &format!("; {failed_notification}");
    }
    words
}
