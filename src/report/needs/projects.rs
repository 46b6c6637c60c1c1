//! Finds the problems that follow from a project's files and the current time. A daemon records the
//! same problems within seconds, but there may be no daemon.

use super::{Need, NeedsBuilder, is_spent};
use crate::error::Result;

use crate::pipeline::problem::{Fact, ProblemKind, Subject, decide};
use crate::report::{Activity, RoutineRow};
use crate::settings::project::Project;
use crate::text::{self, shell_quote, time};
use std::collections::HashSet;

impl NeedsBuilder<'_> {
    /// Adds the problems of one project and its routines. Returns `rows`, or none if they could not
    /// be loaded.
    pub fn project(
        &mut self,
        project: &Project,
        rows: Result<Vec<RoutineRow>>,
        is_served: bool,
        is_current: bool,
    ) -> Result<Vec<RoutineRow>> {
        // The files were just read, so drop the problems that a daemon last stored about them.
        for ((owner, _), problems) in &mut self.problems {
            if *owner == project.name {
                problems.retain(|subject, _| !Subject::OF_THE_FILE.contains(subject));
            }
        }
        let unusable = self.unusable_folder(project, &rows)?;
        let rows = rows.unwrap_or_default();
        match unusable {
            Some(need) if is_served => self.needs.push(need),
            None if is_served => self.missing_files(project, &rows)?,
            _ => {}
        }
        let idle = rows.iter().filter(|row| row.runs_by_itself()).count();
        if is_current && !is_served && idle > 0 {
            let message = format!(
                "project {} is not registered, so {} will not run",
                project.name,
                text::count(idle, "routine")
            );
            let root = shell_quote(&project.root.to_string_lossy());
            self.add(
                ProblemKind::Unserved,
                message,
                format!("apx project add {root}"),
            );
        }
        for row in &rows {
            self.routine(row, is_served)?;
        }
        Ok(rows)
    }

    fn unusable_folder(
        &self,
        project: &Project,
        rows: &Result<Vec<RoutineRow>>,
    ) -> Result<Option<Need>> {
        let Project { name, root, .. } = project;
        let cause = match rows {
            _ if !root.is_dir() => format!(
                "its folder {} is missing; bring it back, or say where it now is",
                root.display()
            ),
            Err(error) => error.to_string(),
            Ok(_) if project.routines().exists() || self.db.expected_routines(name)?.is_empty() => {
                return Ok(None);
            }
            Ok(_) => format!("{} is missing", project.routines().display()),
        };
        let quoted = shell_quote(name);
        let message = format!("project {name}: {cause}");
        let mut need = Need::new(ProblemKind::Invalid, message, "apx doctor");
        if !root.is_dir() {
            need.commands = vec![format!("apx project add DIR --name {quoted}")];
        }
        if !project.is_personal() {
            need.commands.push(format!("apx project remove {quoted}"));
        }
        Ok(Some(need))
    }

    fn missing_files(&mut self, project: &Project, rows: &[RoutineRow]) -> Result<()> {
        let present: HashSet<&str> = rows.iter().map(|row| &*row.name).collect();
        for name in self.db.expected_routines(&project.name)? {
            if present.contains(&*name) {
                continue;
            }
            let state = self.db.routine(&project.name, &name)?;
            let was_renamed = rows.iter().any(|row| *row.state == state);
            if !was_renamed {
                self.observe(&project.name, &name, state.without_its_file());
            }
        }
        Ok(())
    }

    /// Applies facts to the in-memory copy of a routine's problems. Nothing is stored.
    pub(super) fn observe(
        &mut self,
        project: &str,
        routine: &str,
        facts: impl IntoIterator<Item = Fact>,
    ) {
        for fact in facts {
            let problems = self
                .problems
                .entry((project.into(), routine.into()))
                .or_default();
            decide(problems, &fact, self.now);
        }
    }

    fn routine(&mut self, row: &RoutineRow, is_served: bool) -> Result<()> {
        let RoutineRow { project, name, .. } = row;
        let invalid = |error| Fact::found(ProblemKind::Invalid, Subject::File, error);
        self.observe(project, name, row.error.as_ref().map(invalid));
        if row.is_shared() && is_served {
            self.shared_routine(row);
        } else if is_served {
            self.observe(project, name, self.deadline(row)?);
        }
        if matches!(row.activity, Activity::Active | Activity::Done)
            && self.has_spent_its_budget(row)?
        {
            let known = self.problems.get(&(project.clone(), name.clone()));
            let mut known = known.into_iter().flat_map(|problems| problems.values());
            if known.all(|problem| problem.kind != ProblemKind::Budget) {
                let message = "its budget for today is spent; it renews at midnight";
                let owner = row.owner();
                self.needs
                    .push(Need::new(ProblemKind::Budget, message, owner.command("edit")).of(owner));
            }
        }
        Ok(())
    }

    fn deadline(&self, row: &RoutineRow) -> Result<Option<Fact>> {
        let timing = row.summary.as_ref().map(|summary| &summary.timing);
        let Some(timing) = timing.filter(|timing| timing.expect_ok_within.is_some()) else {
            return Ok(None);
        };
        let health = &row.state.health;
        let is_on = matches!(row.activity, Activity::Active | Activity::Done);
        if !is_on
            || health
                .deadline(timing, row.pause)
                .is_none_or(|at| self.now < at)
        {
            return Ok(Some(Fact::Lapsed(Subject::Deadline)));
        }
        let unfinished = self.db.unfinished(&row.project, &row.name)?;
        Ok(health.overdue(timing, row.pause, &unfinished, self.now))
    }

    fn has_spent_its_budget(&self, row: &RoutineRow) -> Result<bool> {
        let budget = row
            .summary
            .as_ref()
            .map(|summary| summary.budget)
            .unwrap_or_default();
        if budget.daily_tokens.is_none() && budget.daily_usd.is_none() {
            return Ok(false);
        }
        let today = time::day(self.now, self.zone);
        Ok(is_spent(
            budget,
            self.db.spend_of(&today, &row.project, &row.name)?,
        ))
    }
}
