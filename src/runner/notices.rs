//! Makes notices of the problems that are due for an alert, and of recoveries. `pipeline::problem`
//! decides when, and in which words.

use super::snapshot::new_run;
use super::{commit, problems};
use crate::delivery::Target;
use crate::error::Result;
use crate::pipeline::problem::alert::{self, Circumstances, REMIND_AFTER, Route};
use crate::pipeline::problem::words::{self, Line, MAX_IN_ALERT, Owner};
use crate::pipeline::problem::{Awareness, Problem, ProblemKind, Subject};
use crate::pipeline::{
    Change, Ending, Event, Notice, NoticeKind, Run, Transition, Trigger, facts_of_notice,
    notices_of,
};
use crate::routine::{Command, Defaults, Routine};
use crate::settings::Settings;
use crate::settings::config::{Alerts, Config};
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::store::{Db, Filter, Store};
use crate::sys::clock;
use crate::text::{self, mask::Mask};

/// Stands in for a routine of which no valid file is kept. It has config.yaml's commands.
const NO_DEFINITION: &str = "kind: heartbeat\nschedule: manual\n";
/// The id of the command that alerts where no `on_failure` is written.
pub const DEFAULT_ALERT: &str = "alert";
/// How many routines' notices share a transaction. The rest wait for the daemon's next round.
const BATCH: usize = 256;
/// In bytes. An alert shows less of a draft than this.
const MAX_DRAFT: u64 = 8 << 10;

pub fn commands<'a>(routine: &'a Routine, config: &'a Config, kind: NoticeKind) -> &'a [Command] {
    own_commands(routine, config, kind).unwrap_or_default()
}

/// `None` if neither the routine nor config.yaml has the key.
fn own_commands<'a>(
    routine: &'a Routine,
    config: &'a Config,
    kind: NoticeKind,
) -> Option<&'a [Command]> {
    let commands = match kind {
        NoticeKind::Recovery => routine.on_recovery.as_ref().or(config.on_recovery.as_ref()),
        _ => routine.on_failure.as_ref().or(config.on_failure.as_ref()),
    };
    commands.map(Vec::as_slice)
}

/// Whose commands would tell a person that this routine has failed.
pub fn route(routine: &Routine, settings: &Settings) -> Route {
    let own = own_commands(routine, &settings.config, NoticeKind::Failure);
    choose_route(
        own.map(<[Command]>::len),
        Target::for_alerts(settings).is_some(),
    )
}

/// `own` is how many commands the key has, if it is written.
fn choose_route(own: Option<usize>, has_channel: bool) -> Route {
    match own {
        Some(1..) => Route::Own,
        None if has_channel => Route::Default,
        Some(0) | None => Route::Nobody,
    }
}

/// What the settings say about notices, in a form that a transaction can take along.
struct Policy {
    /// How many commands config.yaml has under each key, if it has the key.
    on_failure: Option<usize>,
    on_recovery: Option<usize>,
    channel: Option<String>,
    /// A channel that apx picked may have an audience, so it gets no cause and no draft.
    is_channel_chosen: bool,
    mask: Mask,
}

/// A routine's source, as a notice keeps to it.
struct Definition {
    source: String,
    defaults: Defaults,
    route: Route,
}

/// One routine's turn, within a transaction.
struct Turn<'a> {
    db: &'a Db,
    policy: &'a Policy,
    project: &'a Project,
    routine: &'a str,
}

/// Queues the notices that are due for the routines that `wanted` accepts.
pub async fn queue_due(
    home: &Home,
    store: &Store,
    settings: &Settings,
    wanted: impl Fn(&str, &str) -> bool,
) -> Result<Vec<Run>> {
    let db = store.read();
    let mut due = Vec::new();
    for (project, routine) in db.routines_due_for_notices(clock::now())? {
        if due.len() < BATCH && wanted(&project, &routine) && has_work(db, &project, &routine)? {
            due.extend(
                db.project(home, &project)
                    .ok()
                    .map(|project| (project, routine)),
            );
        }
    }
    if due.is_empty() {
        return Ok(Vec::new());
    }
    let config = &settings.config;
    let policy = Policy {
        on_failure: config.on_failure.as_ref().map(Vec::len),
        on_recovery: config.on_recovery.as_ref().map(Vec::len),
        channel: Target::for_alerts(settings).map(|target| target.name),
        is_channel_chosen: matches!(config.alerts, Alerts::Channel(_)),
        mask: settings.mask.clone(),
    };
    let queue_all = move |db: &Db| {
        let mut runs = Vec::new();
        for (project, routine) in &due {
            let turn = Turn {
                db,
                policy: &policy,
                project,
                routine,
            };
            runs.extend(turn.queue_due()?);
        }
        Ok(runs)
    };
    store.write(queue_all).await
}

/// A recovery waits behind the alerts that are still being tried, and that needs no transaction.
fn has_work(db: &Db, project: &str, routine: &str) -> Result<bool> {
    Ok(pending(db, project, routine)?.is_empty()
        || !db.due_problems(project, routine, clock::now())?.is_empty())
}

/// The routine's notices that are under way.
fn pending(db: &Db, project: &str, routine: &str) -> Result<Vec<Run>> {
    let mut runs = db.unfinished(project, &notices_of(routine))?;
    runs.retain(|run| run.ending().is_none());
    Ok(runs)
}

impl Turn<'_> {
    fn queue_due(&self) -> Result<Vec<Run>> {
        let due = self
            .db
            .due_problems(&self.project.name, self.routine, clock::now())?;
        let (mut drafts, mut failed_alerts, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for problem in due {
            match problem.kind {
                ProblemKind::Waiting => drafts.push(problem),
                ProblemKind::Alert => failed_alerts.push(problem),
                _ => others.push(problem),
            }
        }
        let alert = self.alert(others, false)?;
        let repeated = self.repeat_failed_commands(failed_alerts, alert.is_some())?;
        let notices = [alert, repeated, self.alert(drafts, true)?, self.recovery()?];
        Ok(notices.into_iter().flatten().collect())
    }

    fn owner(&self) -> Owner<'_> {
        Owner {
            project: &self.project.name,
            routine: self.routine,
        }
    }

    /// Drafts have a quiet hour of their own, and never go to `on_failure`.
    fn alert(&self, mut due: Vec<Problem>, are_drafts: bool) -> Result<Option<Run>> {
        if due.is_empty() {
            return Ok(None);
        }
        let Owner { project, routine } = self.owner();
        let state = self.db.routine(project, routine)?;
        let (definition, last_alert) = if are_drafts {
            (self.default_definition(), state.health.asked_at)
        } else {
            (
                self.definition(NoticeKind::Failure, &due)?,
                state.alerted_at,
            )
        };
        let now = clock::now();
        let circumstances = Circumstances {
            route: definition.route,
            last_alert,
            is_one_pending: !pending(self.db, project, routine)?.is_empty(),
            now,
        };
        let covered = alert::plan(&mut due, &circumstances);
        for problem in &due {
            self.db.save_problem(project, routine, problem)?;
        }
        if covered.is_empty() {
            return Ok(None);
        }
        self.db
            .align_reminders(project, routine, are_drafts, now + REMIND_AFTER)?;
        self.db.update_routine(project, routine, |state| {
            if are_drafts {
                state.health.asked_at = Some(now);
            } else {
                state.alerted_at = Some(now);
                state.health.has_alerted = true;
            }
        })?;
        let notice = self.queue(&definition, self.compose(&covered, definition.route)?)?;
        for problem in covered
            .iter()
            .filter(|problem| problem.awareness != Awareness::Told)
        {
            if let Some(run) = problem.run {
                self.db.set_alert(run, notice.id)?;
            }
        }
        Ok(Some(notice))
    }

    /// Only the commands that failed run again, and only while there is something to tell.
    fn repeat_failed_commands(
        &self,
        due: Vec<Problem>,
        has_just_alerted: bool,
    ) -> Result<Option<Run>> {
        let Owner { project, routine } = self.owner();
        let mut commands = Vec::new();
        for mut problem in due {
            problem.silence();
            self.db.save_problem(project, routine, &problem)?;
            if let Subject::AlertCommand(command) = problem.subject {
                commands.push(command);
            }
        }
        if commands.is_empty() || has_just_alerted {
            return Ok(None);
        }
        let mut faults = self.db.problems(project, routine)?;
        faults.retain(|problem| problem.kind.is_a_fault());
        faults.reverse();
        for fault in &mut faults {
            fault.awareness = Awareness::New;
        }
        let definition = self.definition(NoticeKind::Failure, &[])?;
        if faults.is_empty() || definition.route != Route::Own {
            return Ok(None);
        }
        let notice = Notice {
            only: Some(commands),
            ..self.compose(&faults, Route::Own)?
        };
        self.queue(&definition, notice).map(Some)
    }

    /// It waits for the alerts that are still being tried, so that it never arrives before them.
    fn recovery(&self) -> Result<Option<Run>> {
        let Owner { project, routine } = self.owner();
        if !pending(self.db, project, routine)?.is_empty() {
            return Ok(None);
        }
        let owed = self.db.update_routine(project, routine, |state| {
            let owed = state.health.recovery.take();
            state.health.has_alerted &= owed.is_none();
            owed
        })?;
        let Some(recovery) = owed else {
            return Ok(None);
        };
        let definition = self.definition(NoticeKind::Recovery, &[])?;
        if definition.route == Route::Nobody {
            return Ok(None);
        }
        let notice = Notice {
            kind: NoticeKind::Recovery,
            cause: String::new(),
            text: Some(words::recovery(self.owner(), recovery.run.is_some())),
            about: recovery.run,
            only: None,
        };
        self.queue(&definition, notice).map(Some)
    }

    /// `problems` is not empty, and has the most pressing first.
    fn compose(&self, problems: &[Problem], route: Route) -> Result<Notice> {
        let shows_details = route == Route::Own || self.policy.is_channel_chosen;
        let is_same_run =
            |a: &Problem, b: &Problem| a.run.is_some() && (a.run, a.kind) == (b.run, b.kind);
        let groups: Vec<&[Problem]> = problems.chunk_by(is_same_run).collect();
        let mut lines = Vec::new();
        for group in groups.iter().take(MAX_IN_ALERT) {
            lines.push(self.line(group, shows_details)?);
        }
        let first = &problems[0];
        let failed_run = self.run_of(first)?.filter(|run| run.status().is_failure());
        let mut cause = failed_run
            .and_then(|run| run.error())
            .unwrap_or(first.cause.clone());
        if groups.len() > 1 {
            let more = text::count(groups.len() - 1, "more problem");
            cause += &format!(" (and {more}; see `apx status`)");
        }
        let text = words::alert(self.owner(), &lines, groups.len());
        let mask = &self.policy.mask;
        Ok(Notice {
            kind: first.notice_kind(),
            cause: mask.text(&cause),
            text: Some(mask.text(&text)),
            about: first.run,
            only: None,
        })
    }

    fn line<'p>(&self, of_one_run: &'p [Problem], shows_details: bool) -> Result<Line<'p>> {
        let problem = &of_one_run[0];
        let run = self.run_of(problem)?;
        let advice = run
            .as_ref()
            .map(|run| problems::advice(self.db, run))
            .transpose()?;
        let detail = match &run {
            _ if !shows_details => None,
            Some(run) if problem.kind == ProblemKind::Waiting => self.draft(run)?,
            _ => Some(problem.cause.clone()),
        };
        Ok(Line {
            problem,
            more_items: of_one_run.len() - 1,
            // Masked before it is shortened, since half a secret is no longer recognised.
            detail: detail.map(|detail| self.policy.mask.text(&detail)),
            commands: words::commands(problem, self.owner(), advice.as_ref()),
        })
    }

    fn run_of(&self, problem: &Problem) -> Result<Option<Run>> {
        problem.run.map_or(Ok(None), |id| self.db.find_run(id))
    }

    /// The start of what a person is asked about.
    fn draft(&self, run: &Run) -> Result<Option<String>> {
        let journal = self.db.journal(run.id)?;
        let shown = run
            .results
            .draft
            .and_then(|draft| journal.shown(draft).or(journal.output(draft)));
        Ok(shown.and_then(|shown| self.db.stored_output(run.id, &shown).text(MAX_DRAFT).ok()))
    }

    /// A run that has just failed alerts by the file that it kept to. Any other notice goes by the
    /// routine's file as it last was valid.
    fn definition(&self, kind: NoticeKind, due: &[Problem]) -> Result<Definition> {
        let Owner { project, routine } = self.owner();
        let news = due
            .iter()
            .filter(|problem| problem.awareness != Awareness::Told);
        let newest = news.max_by_key(|problem| problem.run);
        let failed = newest
            .map(|problem| self.run_of(problem))
            .transpose()?
            .flatten();
        let (digest, defaults) = match failed.filter(|run| run.definition.is_some()) {
            Some(run) => (run.definition, run.defaults),
            None => (
                last_valid_digest(self.db, project, routine)?,
                Defaults::Current,
            ),
        };
        let source = self.db.definition_by_digest(digest.as_deref())?;
        let source = source
            .filter(|sealed| self.policy.mask.unseal(sealed).is_ok())
            .unwrap_or_else(|| NO_DEFINITION.into());
        let parsed = Routine::parse_stored(&Mask::veil(&source), defaults).ok();
        let (in_file, in_config) = match kind {
            NoticeKind::Recovery => (
                parsed.and_then(|own| own.on_recovery),
                self.policy.on_recovery,
            ),
            _ => (
                parsed.and_then(|own| own.on_failure),
                self.policy.on_failure,
            ),
        };
        let own = in_file.map(|commands| commands.len()).or(in_config);
        Ok(match choose_route(own, self.policy.channel.is_some()) {
            Route::Default => self.default_definition(),
            route => Definition {
                source,
                defaults,
                route,
            },
        })
    }

    /// It takes nothing from the routine, whose `env`, `cwd` or `shell` may be what is wrong.
    fn default_definition(&self) -> Definition {
        let mut source = String::from(NO_DEFINITION);
        if let Some(channel) = &self.policy.channel {
            source += &format!(
                "shell: sh\non_failure: {{ id: {DEFAULT_ALERT}, run: apx send --to {channel} }}\n\
                 on_recovery: {{ id: recovery, run: apx send --to {channel} }}\n"
            );
        }
        Definition {
            source,
            defaults: Defaults::Current,
            route: choose_route(None, self.policy.channel.is_some()),
        }
    }

    fn queue(&self, definition: &Definition, notice: Notice) -> Result<Run> {
        let run = Run {
            definition: Some(self.db.save_definition(&definition.source)?),
            defaults: definition.defaults,
            ..new_run(self.project, &notices_of(self.routine), Trigger::Notice)?
        };
        let queued = Transition::Queue {
            due: run.created_at,
            reason: None,
        };
        let run = commit::create(self.db, run, queued)?;
        commit::apply_to(self.db, run, [Change::Append(Event::Notice(notice))])
    }
}

fn last_valid_digest(db: &Db, project: &str, routine: &str) -> Result<Option<String>> {
    if let Some(digest) = db.routine(project, routine)?.file.digest {
        return Ok(Some(digest));
    }
    let recent = db.runs(Filter::routine(project, routine), 20)?;
    Ok(recent.into_iter().find_map(|run| run.definition))
}

/// A new fault makes news of a recovery false, if that has not gone out yet.
pub(super) fn withdraw_recovery(db: &Db, project: &str, routine: &str) -> Result<()> {
    let mut was_queued = false;
    for run in pending(db, project, routine)? {
        let journal = db.journal(run.id)?;
        let is_recovery = journal
            .notice()
            .is_some_and(|notice| notice.kind == NoticeKind::Recovery);
        if is_recovery && run.lease().is_none() {
            let ending = Ending::Cancelled {
                cause: "the routine has a problem again".into(),
                doubt: None,
            };
            commit::apply_to(db, run, [Change::Transition(Transition::end(ending))])?;
            was_queued = true;
        }
    }
    db.update_routine(project, routine, |state| {
        state.health.recovery = None;
        state.health.has_alerted |= was_queued;
    })
}

/// What a notice's new state means for its routine.
pub(super) fn follow_up(db: &Db, run: &Run) -> Result<()> {
    if run.lease().is_some() || !run.has_begun() {
        return Ok(());
    }
    let facts = facts_of_notice(run, &db.journal(run.id)?);
    problems::note(db, &run.project, run.subject(), facts)
}
