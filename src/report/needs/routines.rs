//! What a project and its routines need. `pipeline::health` decides; this puts it into words.

use super::{Need, NeedKind, Survey, is_spent, naming};
use crate::error::Result;
use crate::pipeline::health::{Concern, Facts};
use crate::pipeline::items::{ItemStatus, MAX_FAILURES};
use crate::pipeline::{CauseKind, Run};
use crate::report::{Activity, RoutineRow, advice};
use crate::routine::Trigger;
use crate::settings::project::Project;
use crate::settings::routine_files;
use crate::store::Trouble;
use crate::text::{self, shell_quote, time};

impl Survey<'_> {
    /// Gives the project's rows back.
    pub fn project(
        &mut self,
        project: &Project,
        rows: Result<Vec<RoutineRow>>,
        is_served: bool,
        is_current: bool,
    ) -> Result<Vec<RoutineRow>> {
        let Project { name, root, .. } = project;
        let problem = match &rows {
            _ if !root.is_dir() => Some(format!(
                "its folder {} is missing; if it has moved, run `apx project add DIR --name \
                 {name}`",
                root.display()
            )),
            Err(error) => Some(error.to_string()),
            Ok(_)
                if !project.routines().exists() && !self.db.expected_routines(name)?.is_empty() =>
            {
                Some(format!("{} is missing", project.routines().display()))
            }
            Ok(_) => None,
        };
        if let Some(problem) = problem.filter(|_| is_served) {
            self.add(
                NeedKind::Invalid,
                format!("project {name}: {problem}"),
                format!("apx project remove {name}"),
            );
        }
        let rows = rows.unwrap_or_default();
        let idle = rows.iter().filter(|row| row.runs_by_itself()).count();
        if is_current && !is_served && idle > 0 {
            let message = format!(
                "project {name} is not registered, so {} will not run",
                text::count(idle, "routine")
            );
            self.add(
                NeedKind::Unserved,
                message,
                format!("apx project add {}", shell_quote(&root.to_string_lossy())),
            );
        }
        for row in &rows {
            self.routine(project, row, is_served)?;
        }
        Ok(rows)
    }

    fn routine(&mut self, project: &Project, row: &RoutineRow, is_served: bool) -> Result<()> {
        let timing = row.summary.as_ref().map(|summary| &summary.timing);
        let unfinished = match timing.and_then(|timing| timing.expect_ok_within) {
            Some(_) => self.db.unfinished(&row.project, &row.name)?,
            None => Vec::new(),
        };
        let facts = Facts {
            timing,
            here: row.activity != Activity::OtherHost,
            state: &row.state,
            pause: row.pause,
            last_run: row.last.as_deref(),
            unfinished: &unfinished,
            now: self.now,
        };
        let mut concerns = facts.concerns();
        // A project that was removed owes no slots.
        concerns.retain(|concern| {
            is_served
                || !matches!(
                    concern,
                    Concern::Missed { .. } | Concern::Overdue { .. } | Concern::CannotWatch(_)
                )
        });
        // A shared routine's book says the rest.
        concerns.retain(|concern| {
            !row.is_shared()
                || matches!(
                    concern,
                    Concern::Failed(_) | Concern::NoticeFailed(_) | Concern::PingFails(_)
                )
        });
        let mut needs: Vec<Need> = concerns
            .iter()
            .map(|concern| self.put_into_words(row, concern))
            .collect::<Result<_>>()?;
        if row.is_shared() && is_served {
            needs.extend(self.shared_routine(row));
        }
        if matches!(row.activity, Activity::Active | Activity::Done)
            && needs.is_empty()
            && self.has_spent_its_budget(row)?
        {
            needs.push(need(
                row,
                NeedKind::Budget,
                "its budget for today is spent; it renews at midnight",
                "edit",
            ));
        }
        if is_served
            && row.activity == Activity::Active
            && let Some(why) = self.deaf_trigger(row)?
        {
            needs.push(Need {
                commands: vec!["apx log".into()],
                ..need(row, NeedKind::Trigger, why, "check")
            });
        }
        if row.activity == Activity::Active
            && let Some(leader) = missing_leader(project, row)
        {
            needs.push(need(
                row,
                NeedKind::Trigger,
                format!("it runs after `{leader}`, and there is no such routine"),
                "edit",
            ));
        }
        if row.activity != Activity::Disabled {
            needs.extend(self.failed_events(row)?);
        }
        if row.summary.as_ref().is_none_or(|summary| summary.has_items) {
            self.items(row, &mut needs)?;
        }
        self.needs.extend(needs);
        Ok(())
    }

    /// The events that failed before the routine's last run, and that no run has handled since.
    fn failed_events(&self, row: &RoutineRow) -> Result<Option<Need>> {
        let mut undone = Vec::new();
        for id in &row.state.health.failed_events {
            if let Some(run) = self.db.find_run(*id)?
                && Some(run.id) != row.state.last_run
                && run.status().is_failure()
                && self.db.later_success(&run)?.is_none()
                && !self.is_left_to_its_item(&run)?
            {
                undone.push(run);
            }
        }
        let Some(run) = undone.last() else {
            return Ok(None);
        };
        let which = match undone.len() {
            1 if run.item.is_some() => format!(
                "the item {} failed",
                text::excerpt(run.item.as_deref().unwrap_or_default(), 60)
            ),
            count if run.item.is_some() => format!("{count} items failed; the latest"),
            1 => "an earlier event was not handled".into(),
            count => format!("{count} earlier events were not handled; the latest"),
        };
        let message = format!("{which}: {}", run.cause().unwrap_or_default());
        let mut commands = advice(self.db, run)?.lines();
        commands.push(format!("apx run cancel {}", run.id));
        Ok(Some(Need {
            run: Some(run.id),
            commands,
            ..need(row, NeedKind::Failed, message, "run")
        }))
    }

    /// A later run has had the same item, or its key has a line of its own.
    fn is_left_to_its_item(&self, run: &Run) -> Result<bool> {
        let Some(item) = run.item.as_deref() else {
            return Ok(false);
        };
        let same = crate::store::Filter {
            item: Some(item),
            ..crate::store::Filter::routine(&run.project, &run.routine)
        };
        let has_a_later_run = self
            .db
            .runs(same, 1)?
            .iter()
            .any(|latest| latest.id > run.id);
        Ok(has_a_later_run
            || self
                .db
                .items_of_run(run.id)?
                .iter()
                .any(|item| item.state.status != ItemStatus::New))
    }

    /// Failed runs that hold items, and items that were set aside.
    fn items(&self, row: &RoutineRow, needs: &mut Vec<Need>) -> Result<()> {
        let Some(source) = self.db.item_source(&row.project, &row.name)? else {
            return Ok(());
        };
        for id in self.db.runs_holding_items(&row.project, &row.name)? {
            let run = self.db.run(id)?;
            if run.status().is_known_failure() {
                needs.retain(|need| need.kind != NeedKind::Failed || need.run != Some(id));
                let message = format!(
                    "it failed after it may have had an effect, so no other run gets its items; \
                     cancelling counts them as done: {}",
                    run.cause().unwrap_or_default()
                );
                let mut commands = advice(self.db, &run)?.lines();
                commands.push(format!("apx run cancel {id}"));
                needs.push(Need {
                    run: Some(id),
                    commands,
                    ..need(row, NeedKind::Failed, message, "run")
                });
            }
        }
        if let set_aside @ [first, ..] = &self.db.open_items(source.id, ItemStatus::SetAside)?[..] {
            let message = format!(
                "{} set aside after {MAX_FAILURES} failures, such as {}",
                text::count(set_aside.len(), "item"),
                text::excerpt(&first.key, 60)
            );
            let mut need = need(row, NeedKind::Items, message, "items");
            need.commands.push(format!("{} --retry", need.commands[0]));
            needs.push(need);
        }
        Ok(())
    }

    fn put_into_words(&self, row: &RoutineRow, concern: &Concern) -> Result<Need> {
        Ok(match concern {
            Concern::Invalid => need(
                row,
                NeedKind::Invalid,
                row.error.clone().unwrap_or_default(),
                "edit",
            ),
            Concern::Stopped if row.state.health.kept_starting_itself => need(
                row,
                NeedKind::Paused,
                crate::pipeline::STARTS_ITSELF,
                "enable",
            ),
            Concern::Stopped => {
                let failures = text::count(row.state.failures, "failure");
                let failed = row.last.as_deref().filter(|run| run.status().is_failure());
                let cause = failed.and_then(Run::error).unwrap_or_default();
                let message = format!("paused after {failures} in a row. {cause}");
                let mut need = need(row, NeedKind::Paused, message.trim_end(), "enable");
                need.run = failed.map(|run| run.id);
                // Enabling alone leaves that run failed.
                let and_retry = need
                    .run
                    .map(|id| format!("{} && apx run retry {id} --current", need.commands[0]));
                need.commands.extend(and_retry);
                need
            }
            Concern::Failed(run) => {
                let cause = run.error().unwrap_or_default();
                let about = match run.cause_kind() {
                    Some(CauseKind::Budget) => need(row, NeedKind::Budget, cause, "run"),
                    _ => need(
                        row,
                        NeedKind::Failed,
                        format!("its last run failed: {cause}"),
                        "run",
                    ),
                };
                Need {
                    run: Some(run.id),
                    shared_run: run.ticket.as_ref().map(|_| run.name()),
                    commands: advice(self.db, run)?.lines(),
                    ..about
                }
            }
            Concern::Missed { at } => {
                let found = time::short(*at, self.now, self.zone);
                need(
                    row,
                    NeedKind::Missed,
                    format!("its latest slot was missed and not caught up (found at {found})"),
                    "run",
                )
            }
            Concern::Overdue { limit } => need(
                row,
                NeedKind::Overdue,
                row.state.health.overdue_words(*limit),
                "run",
            ),
            Concern::NoticeFailed(failed) => {
                let message = format!("an alert failed: {}", failed.cause);
                let commands =
                    ["logs", "cancel"].map(|verb| format!("apx run {verb} {}", failed.run));
                Need {
                    run: Some(failed.run),
                    commands: commands.into(),
                    ..need(row, NeedKind::Alert, message, "edit")
                }
            }
            Concern::PingFails(cause) => need(
                row,
                NeedKind::Ping,
                format!("its ping keeps failing: {cause}"),
                "edit",
            ),
            Concern::CannotWatch(cause) => need(
                row,
                NeedKind::Trigger,
                format!("its file trigger cannot watch: {cause}"),
                "edit",
            ),
        })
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

    /// Why a running daemon cannot hear one of the routine's webhooks or commands.
    fn deaf_trigger(&self, row: &RoutineRow) -> Result<Option<String>> {
        let Some(daemon) = self.daemon.filter(|daemon| daemon.started_at.is_some()) else {
            return Ok(None);
        };
        for trigger in row.summary.iter().flat_map(|summary| &summary.triggers) {
            let why = match trigger {
                Trigger::Webhook { .. } if daemon.listen.is_none() => Some(
                    "no webhook can reach it; set `listen` in config.yaml to a free address".into(),
                ),
                Trigger::Webhook { .. } => {
                    let unset = Trouble::WebhookSecrets.cause(self.db)?.unwrap_or_default();
                    let is_unset = |name: &&str| unset.split(' ').any(|unset| unset == *name);
                    trigger.webhook_secret().filter(is_unset).map(|name| {
                        format!("its webhook turns every sender away; run `apx secret set {name}`")
                    })
                }
                Trigger::Telegram(_) => {
                    let cause = Trouble::TelegramUpdates.cause(self.db)?;
                    cause.map(|cause| format!("its Telegram command cannot be read: {cause}"))
                }
                _ => None,
            };
            if why.is_some() {
                return Ok(why);
            }
        }
        Ok(None)
    }
}

fn missing_leader<'a>(project: &Project, row: &'a RoutineRow) -> Option<&'a str> {
    row.summary
        .as_ref()?
        .triggers
        .iter()
        .find_map(|trigger| match trigger {
            Trigger::After(leader) if !routine_files::exists(&project.routines(), leader) => {
                Some(&**leader)
            }
            _ => None,
        })
}

/// `verb` is that of the `apx routine` command that settles it.
pub(super) fn need(
    row: &RoutineRow,
    kind: NeedKind,
    message: impl Into<String>,
    verb: &str,
) -> Need {
    Need {
        kind,
        routine: Some((row.project.clone(), row.name.clone())),
        run: None,
        shared_run: None,
        message: message.into(),
        commands: vec![format!(
            "apx routine {verb} {}",
            naming(&row.project, &row.name)
        )],
    }
}
