//! Which commands tell a person: the routine's, config.yaml's, or a send to the channel for alerts.

use super::Turn;
use crate::delivery::Target;
use crate::error::Result;
use crate::pipeline::problem::alert::Route;
use crate::pipeline::problem::words::Owner;
use crate::pipeline::problem::{Awareness, Problem};
use crate::pipeline::{NoticeKind, Run};
use crate::routine::{Command, Defaults, Routine};
use crate::settings::Settings;
use crate::settings::config::{Alerts, Config};
use crate::store::{Db, Filter};
use crate::text::mask::Mask;

/// Stands in for a routine of which no valid file is kept. It has config.yaml's commands.
const NO_DEFINITION: &str = "kind: heartbeat\nschedule: manual\n";
/// Begins the definition of a notice that goes to the channel for alerts.
const DEFAULT_MARK: &str = "# The default alert\n";
/// The id of the command that alerts where no `on_failure` is written.
pub const DEFAULT_ALERT: &str = "alert";
pub(super) const DEFAULT_RECOVERY: &str = "recovery";

/// Whether a notice goes to the channel for alerts.
pub(super) fn is_default(db: &Db, notice: &Run) -> Result<bool> {
    let source = db.definition(notice)?.unwrap_or_default();
    Ok(source.starts_with(DEFAULT_MARK))
}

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
pub(super) struct Policy {
    /// How many commands config.yaml has under each key, if it has the key.
    on_failure: Option<usize>,
    on_recovery: Option<usize>,
    channel: Option<String>,
    /// A channel that apx picked may have an audience, so it gets no cause and no draft.
    pub is_channel_chosen: bool,
    pub mask: Mask,
}

/// A routine's source, as a notice keeps to it.
pub(super) struct Definition {
    pub source: String,
    pub defaults: Defaults,
    pub route: Route,
}

impl Policy {
    pub fn new(settings: &Settings) -> Self {
        let config = &settings.config;
        Self {
            on_failure: config.on_failure.as_ref().map(Vec::len),
            on_recovery: config.on_recovery.as_ref().map(Vec::len),
            channel: Target::for_alerts(settings).map(|target| target.name),
            is_channel_chosen: matches!(config.alerts, Alerts::Channel(_)),
            mask: settings.mask.clone(),
        }
    }

    /// It takes nothing from the routine, whose `env`, `cwd` or `shell` may be what is wrong.
    pub fn default_definition(&self) -> Definition {
        let mut source = format!("{DEFAULT_MARK}{NO_DEFINITION}");
        if let Some(channel) = &self.channel {
            source += &format!(
                "shell: sh\non_failure: {{ id: {DEFAULT_ALERT}, run: apx send --to {channel} }}\n\
                 on_recovery: {{ id: {DEFAULT_RECOVERY}, run: apx send --to {channel} }}\n"
            );
        }
        Definition {
            source,
            defaults: Defaults::Current,
            route: choose_route(None, self.channel.is_some()),
        }
    }

    /// Whether it is a default notice for another channel than today's, and has reached nobody.
    pub fn is_for_another_channel(&self, db: &Db, notice: &Run) -> Result<bool> {
        let source = db.definition(notice)?.unwrap_or_default();
        Ok(source.starts_with(DEFAULT_MARK)
            && source != self.default_definition().source
            && !db
                .parts(notice.id)?
                .iter()
                .any(|part| part.may_have_arrived()))
    }
}

impl Turn<'_> {
    /// A run that has just failed alerts by the file that it kept to. Any other notice goes by the
    /// routine's file as it last was valid.
    pub(super) fn definition(&self, kind: NoticeKind, due: &[Problem]) -> Result<Definition> {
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
        let count = |commands: &Option<Vec<Command>>| commands.as_ref().map(Vec::len);
        let on_failure = parsed
            .as_ref()
            .and_then(|own| count(&own.on_failure))
            .or(self.policy.on_failure);
        let on_recovery = parsed
            .as_ref()
            .and_then(|own| count(&own.on_recovery))
            .or(self.policy.on_recovery);
        let has_channel = self.policy.channel.is_some();
        let route = match kind {
            // A channel that apx picked hears of no recovery from what it was never told of.
            NoticeKind::Recovery if on_failure.is_some() => {
                choose_route(on_recovery, self.policy.is_channel_chosen)
            }
            NoticeKind::Recovery => choose_route(on_recovery, has_channel),
            _ => choose_route(on_failure, has_channel),
        };
        Ok(match route {
            Route::Default => self.policy.default_definition(),
            route => Definition {
                source,
                defaults,
                route,
            },
        })
    }
}

fn last_valid_digest(db: &Db, project: &str, routine: &str) -> Result<Option<String>> {
    if let Some(digest) = db.routine(project, routine)?.file.digest {
        return Ok(Some(digest));
    }
    let recent = db.runs(Filter::routine(project, routine), 20)?;
    Ok(recent.into_iter().find_map(|run| run.definition))
}
