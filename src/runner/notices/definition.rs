//! Chooses how a notice is sent: by the routine's commands, config.yaml's, or the alert channel.

use super::NoticeWriter;
use crate::delivery::Target;
use crate::error::Result;
use crate::pipeline::problem::alert::Route;
use crate::pipeline::problem::wording::Owner;
use crate::pipeline::problem::{Awareness, Problem};
use crate::pipeline::{DefinitionRef, Notice, NoticeKind, Run};
use crate::routine::{Command, Routine};
use crate::settings::Settings;
use crate::settings::config::{Alerts, Config};
use crate::store::{Filter, Reader, current_definition};
use crate::text::mask::Mask;

/// The commands that a notice runs.
pub fn commands(notice: &Notice, routine: &Routine, config: &Config) -> Vec<Command> {
    match notice.send_command() {
        Some(send) => vec![send],
        None => own_commands(routine, config, notice.kind)
            .unwrap_or_default()
            .to_vec(),
    }
}

/// Returns the `on_failure` or `on_recovery` commands. `None` if neither the routine nor
/// config.yaml has the key.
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

/// Returns how an alert for this routine's failure would be sent.
#[cfg(feature = "cluster")]
pub fn route(routine: &Routine, settings: &Settings) -> Route {
    let own = own_commands(routine, &settings.config, NoticeKind::Failure);
    choose_route(
        own.map(<[Command]>::len),
        Target::for_alerts(settings).is_some(),
    )
}

/// `own` is the number of commands under `on_failure` or `on_recovery`, if the key is present.
fn choose_route(own: Option<usize>, has_channel: bool) -> Route {
    match own {
        Some(1..) => Route::Own,
        None if has_channel => Route::Default,
        Some(0) | None => Route::Nobody,
    }
}

/// The settings for notices, as an owned value that can be moved into a transaction.
pub(super) struct Policy {
    /// How many commands config.yaml has under each key, if it has the key.
    on_failure: Option<usize>,
    on_recovery: Option<usize>,
    channel: Option<String>,
    /// The user named the alert channel. One that apx picked may have other readers, so it gets no
    /// cause and no draft.
    pub is_channel_chosen: bool,
    pub mask: Mask,
}

/// How a notice is to reach a person.
pub(super) struct Delivery {
    pub route: Route,
    /// The routine whose commands, `env` and `cwd` are used. With `None`, only config.yaml applies.
    pub definition: Option<DefinitionRef>,
    pub channel: Option<String>,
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

    /// Returns a send to the alert channel. It uses nothing from the routine, whose `env`, `cwd` or
    /// `shell` may be what is wrong.
    pub fn default_delivery(&self) -> Delivery {
        Delivery {
            route: choose_route(None, self.channel.is_some()),
            definition: None,
            channel: self.channel.clone(),
        }
    }

    /// Whether a notice is for a channel that is no longer the alert channel, and has reached
    /// nobody.
    pub fn is_for_another_channel(&self, db: &Reader, notice: &Run) -> Result<bool> {
        let channel = db
            .journal(notice.id)?
            .notice()
            .and_then(|notice| notice.channel.clone());
        Ok(channel.is_some()
            && channel != self.channel
            && !db
                .parts(notice.id)?
                .iter()
                .any(|part| part.may_have_arrived()))
    }
}

impl NoticeWriter<'_> {
    /// Chooses a notice's route and definition. The alert for a newly failed run uses that run's
    /// definition. Any other notice uses the routine's last valid file.
    pub(super) fn delivery(&self, kind: NoticeKind, due: &[Problem]) -> Result<Delivery> {
        let Owner { project, routine } = self.owner();
        let news = due
            .iter()
            .filter(|problem| problem.awareness != Awareness::Alerted);
        let newest = news.max_by_key(|problem| problem.run);
        let failed = newest
            .map(|problem| self.run_of(problem))
            .transpose()?
            .flatten();
        let mut definition = match failed.and_then(|run| run.definition) {
            Some(definition) => Some(definition),
            None => last_valid_definition(self.db, project, routine)?,
        };
        let source = definition
            .as_ref()
            .map(|definition| self.db.source(definition))
            .transpose()?
            .flatten();
        if source.is_none_or(|tokenized| self.policy.mask.restore_secrets(&tokenized).is_err()) {
            definition = None;
        }
        let parsed = self.db.redacted_routine(definition.as_ref())?;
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
            // The alert went to `on_failure`, so a channel that apx picked gets no recovery.
            NoticeKind::Recovery if on_failure.is_some() => {
                choose_route(on_recovery, self.policy.is_channel_chosen)
            }
            NoticeKind::Recovery => choose_route(on_recovery, has_channel),
            _ => choose_route(on_failure, has_channel),
        };
        Ok(match route {
            Route::Default => self.policy.default_delivery(),
            route => Delivery {
                route,
                definition,
                channel: None,
            },
        })
    }
}

fn last_valid_definition(
    db: &Reader,
    project: &str,
    routine: &str,
) -> Result<Option<DefinitionRef>> {
    if let Some(digest) = db.routine(project, routine)?.file.digest {
        return Ok(Some(current_definition(digest)));
    }
    let recent = db.runs(Filter::routine(project, routine), 20)?;
    Ok(recent.into_iter().find_map(|run| run.definition))
}
