//! Imports a crontab. Each line is read as cron would read it, or else is skipped with a reason.

mod line;
mod name;
mod users;

use super::{Fate, Item, Plan};
use crate::schedule::Schedule;
use crate::settings::config::Alerts;
use crate::settings::project::{PERSONAL, Project};
use crate::settings::routine_files;
use crate::settings::secrets::{self, Secrets};
use crate::text::mask::MIN_MASKED;
use crate::text::{self, string_enum};
use line::CronJob;
use serde_json::{Map, Value, json};
use std::collections::HashSet;
use users::{FirstWord, Users};

/// Cron has no time-out, and a backup must not be cut short by the default of ten minutes.
const TIMEOUT: &str = "24h";

const NO_MAIL: &str = "cron mails what a job prints, and these jobs send it to nobody. To have it \
                       sent, first write `alerts: CHANNEL` in config.yaml, and import them after \
                       that; `apx routine remove` takes back one that is imported already";

string_enum!(
    /// Whether each job names a user before its command, as in /etc/crontab.
    UserField { Yes = "yes", No = "no" }
);

pub struct Import<'a> {
    pub project: &'a Project,
    pub secrets: &'a Secrets,
    pub enable: bool,
    /// The channel for alerts. It gets what a job prints, which cron would have mailed.
    pub alerts: &'a Alerts,
    /// Whether jobs name a user. If `None`, that is inferred from the lines.
    pub user_field: Option<UserField>,
}

struct CrontabReader<'a> {
    import: Import<'a>,
    users: Users,
    variables: Map<String, Value>,
    /// The variables that go to secrets.env.
    secret_names: Vec<String>,
    /// The name, schedule and `spec` of each routine that the project already has.
    existing: Vec<(String, Value, Value)>,
    taken_names: HashSet<String>,
    plan: Plan,
}

impl Import<'_> {
    pub fn plan(mut self, crontab: &str) -> Plan {
        let users = Users::of_this_machine();
        let lines = || crontab.lines().map(str::trim);
        let names_a_user = |job: CronJob| users.first_word(job.rest, "") == FirstWord::User;
        if self.user_field.is_none() && lines().filter_map(CronJob::split).any(names_a_user) {
            self.user_field = Some(UserField::Yes);
        }
        let mut reader = CrontabReader {
            existing: existing_jobs(self.project),
            plan: Plan {
                projects: Vec::from_iter(
                    (self.project.name != PERSONAL).then(|| self.project.base.clone()),
                ),
                ..Plan::default()
            },
            import: self,
            users,
            variables: Map::new(),
            secret_names: Vec::new(),
            taken_names: HashSet::new(),
        };
        let mut comment = Vec::new();
        for (line, number) in lines().zip(1..) {
            match line
                .strip_prefix('#')
                .map(|words| words.trim_start_matches('#').trim())
            {
                Some(words) if describes_a_job(words) => comment.push(words),
                Some(_) => comment.clear(),
                None => reader.read(line, number, &std::mem::take(&mut comment).join(" ")),
            }
        }
        reader.plan
    }
}

fn describes_a_job(comment: &str) -> bool {
    let is_legend = comment.split_whitespace().take(3).eq(["m", "h", "dom"])
        || comment.starts_with(['*', '|', '.']);
    !comment.is_empty() && !is_legend && !CronJob::split(comment).is_some_and(|job| job.is_valid())
}

fn existing_jobs(project: &Project) -> Vec<(String, Value, Value)> {
    let job = |name: &str, loaded: crate::error::Result<routine_files::Loaded>| {
        let mut keys = text::yaml::parse(&loaded.ok()?.source).ok()?.to_json();
        Some((
            name.to_owned(),
            keys["schedule"].take(),
            keys["spec"].take(),
        ))
    };
    routine_files::load_all(&project.routines(), job)
        .into_iter()
        .flatten()
        .flatten()
        .collect()
}

impl CrontabReader<'_> {
    fn read(&mut self, line: &str, number: usize, comment: &str) {
        if let Some((name, value)) = line::assignment(line) {
            return self.assign(name, value);
        }
        let item = match CronJob::split(line) {
            Some(job) => self.routine(job, comment),
            None if line.is_empty() => return,
            None if line.contains('\u{a0}') => {
                Err("it holds no-break spaces; type ordinary ones".into())
            }
            None => Err("it is neither NAME=value nor a schedule and a command".into()),
        };
        let left =
            |why: String| Item::left(&format!("line {number} ({})", text::excerpt(line, 60)), why);
        self.plan.items.push(item.unwrap_or_else(left));
    }

    fn assign(&mut self, name: &str, value: &str) {
        self.secret_names.retain(|known| known != name);
        self.variables.shift_remove(name);
        let note = match name {
            _ if value.is_empty() => None,
            "CRON_TZ" => Some(
                "CRON_TZ became `timezone`, as cronie reads it; Debian's cron ignores it, so \
                 remove that key if the jobs ran there",
            ),
            "TZ" => Some(
                "TZ reaches the commands and not their schedules, as in cron; if the jobs ran \
                 under supercronic, set `timezone`",
            ),
            "RANDOM_DELAY" => Some("RANDOM_DELAY was not applied; `jitter` does the same"),
            _ => None,
        };
        self.plan.notes.extend(note.map(Into::into));
        if value.contains(" #") {
            self.plan.notes.push(format!(
                "the `#` after {name} is part of its value, as in cron"
            ));
        }
        if !looks_secret(name, value) || !self.keep_secret(name, value) {
            self.variables.insert(name.into(), value.into());
        }
    }

    /// Plans to store a variable in secrets.env. Returns false if the name already has another
    /// value, since that file holds one value per name.
    fn keep_secret(&mut self, name: &str, value: &str) -> bool {
        let planned = crate::settings::config::named(&self.plan.secrets, name);
        match planned
            .or(self.import.secrets.stored().get(name))
            .map(|known| known == value)
        {
            Some(true) => {}
            None => self.plan.secrets.push((name.into(), value.into())),
            Some(false) => {
                self.plan.notes.push(format!(
                    "{name} has another value in secrets.env, so this one stands under `env`, \
                     where it is not masked"
                ));
                return false;
            }
        }
        self.secret_names.push(name.into());
        true
    }

    fn take_user(&self, job: &mut CronJob) -> Result<(), String> {
        let (word, rest) = line::split_word(job.rest).unwrap_or((job.rest, ""));
        let path = self
            .variables
            .get("PATH")
            .and_then(Value::as_str)
            .unwrap_or_default();
        match self.import.user_field {
            Some(UserField::Yes) if word == self.users.own && !rest.is_empty() => job.rest = rest,
            Some(UserField::Yes) => {
                return Err(format!(
                    "it names the user `{word}`, and apx would run it as {}; import it as that \
                     user, or with `--user-field no` if that word is its command",
                    self.users.own
                ));
            }
            None if self.users.first_word(job.rest, path) == FirstWord::Doubtful => {
                return Err(format!(
                    "`{word}` may be a user's name, as in a system crontab; import with \
                     `--user-field yes` or `--user-field no`"
                ));
            }
            Some(UserField::No) | None => {}
        }
        Ok(())
    }

    fn routine(&mut self, mut job: CronJob, comment: &str) -> Result<Item, String> {
        job.take_options()?;
        let schedule = Schedule::parse(&job.schedule)?;
        self.take_user(&mut job)?;
        job.take_options()?;
        let Import {
            project, enable, ..
        } = self.import;
        let mut env = self.variables.clone();
        let zone = env.shift_remove("CRON_TZ").filter(|zone| zone != "");
        let shell = env.shift_remove("SHELL");
        env.retain(|name, _| !["MAILTO", "MAILFROM"].contains(&name.as_str()));
        let cwd = env
            .get("HOME")
            .cloned()
            .or((project.name != PERSONAL).then(|| "~".into()));
        let mut routine = json!({
            "description": (!comment.is_empty()).then_some(comment),
            "kind": "shell",
            "schedule": job.schedule.clone(),
            "timezone": zone,
            "enabled": (!enable).then_some(false),
            // Cron does not run the jobs that it missed while the machine was off or asleep.
            "catch_up": "never",
            "timeout": TIMEOUT,
            "shell": shell.filter(|shell| shell != "/bin/sh").unwrap_or("sh".into()),
            "cwd": cwd,
            "env": env,
            "secrets": self.secret_names,
            "spec": { "command": job.command() },
        });
        let name = self
            .earlier_name(&routine)
            .unwrap_or_else(|| self.free_name(&name::stem(job.rest, comment)));
        self.taken_names.insert(name.clone());
        if let Some(send) = self.in_place_of_mail(&name) {
            // Success and failure get separate commands. With one for both, a retry that fixes the
            // run would have to ask whether the failure's message counts as the new one.
            routine["post_commands"] = json!([send, { "run": send, "when": "error" }]);
        }
        let mut item = Item::routine(&name, &project.routines(), routine);
        if let Fate::Left(why) = item.fate {
            return Err(why);
        }
        // Keep the file as private as the crontab was.
        item.mode = 0o600;
        item.notes = [job.notes, schedule.surprises()].concat();
        let inline = job
            .rest
            .split_whitespace()
            .filter_map(line::assignment)
            .find(|(name, value)| looks_secret(name, value));
        item.notes.extend(inline.map(|(name, _)| {
            format!(
                "{name} stands in its command, where it is not masked; move it with `apx secret \
                 set {name}`, and list it under `secrets`"
            )
        }));
        Ok(item)
    }

    /// Returns a post command that sends what a job prints, in place of cron's mail. An empty
    /// `MAILTO` turns that mail off.
    fn in_place_of_mail(&mut self, name: &str) -> Option<String> {
        if self
            .variables
            .get("MAILTO")
            .is_some_and(|address| address == "")
        {
            return None;
        }
        match self.import.alerts {
            Alerts::Channel(channel) => Some(format!(
                "apx send --to {channel} --title {} < \"$APX_PRINTED_FILE\"",
                text::shell_quote(name)
            )),
            Alerts::Off => None,
            Alerts::Unset => {
                if !self.plan.notes.iter().any(|note| note == NO_MAIL) {
                    self.plan.notes.push(NO_MAIL.into());
                }
                None
            }
        }
    }

    /// Returns the name that an earlier import gave this job, so that it is not imported twice.
    fn earlier_name(&mut self, routine: &Value) -> Option<String> {
        let is_this_job = |(_, schedule, spec): &(String, Value, Value)| {
            *schedule == routine["schedule"] && *spec == routine["spec"]
        };
        let place = self.existing.iter().position(is_this_job)?;
        Some(self.existing.remove(place).0)
    }

    fn free_name(&self, stem: &str) -> String {
        let folder = self.import.project.routines();
        let is_free = |name: &String| {
            !self.taken_names.contains(name) && !routine_files::exists(&folder, name)
        };
        std::iter::once(stem.to_owned())
            .chain((2..).map(|number| format!("{stem}-{number}")))
            .find(is_free)
            .unwrap_or_default()
    }
}

fn looks_secret(name: &str, value: &str) -> bool {
    let has_password = reqwest::Url::parse(value).is_ok_and(|url| url.password().is_some());
    let is_named = secrets::is_named_like_a_secret(name) && !value.starts_with(['/', '~', '$']);
    value.len() >= MIN_MASKED && (is_named || has_password)
}
