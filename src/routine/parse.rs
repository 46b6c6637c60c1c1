//! Parses a routine's top-level keys.

use super::Via;
use super::ping::Ping;
use super::{
    Approval, Budget, FileTrigger, Handler, Kind, Routine, SkipOn, Timing, TriggerSpec, command,
    keys, mistakes, node_keys, spec,
};
use super::{Step, StepId, step};
use crate::schedule::{CatchUp, Schedule};
use crate::text::yaml::{Fields, Key, Node, Parsed, Value, YamlProblem};
use crate::text::{time, yaml};
use std::collections::HashMap;

/// The default time-out of a shell handler. It is long because an interrupted backup or build is
/// worse than a late one.
const SHELL_HANDLER_TIMEOUT: jiff::SignedDuration = jiff::SignedDuration::from_hours(24);

impl Routine {
    /// Reads a routine's file.
    pub fn parse(source: &str) -> Parsed<Self> {
        Self::from_file(yaml::parse(source)?)
    }

    pub(super) fn from_file(mut root: Node) -> Parsed<Self> {
        let routine = Self::read(&mut root).map_err(super::wrong_keys::explain)?;
        mistakes::refuse_in_routine(&root, routine.shell.is_none())?;
        Ok(routine)
    }

    pub(super) fn read(root: &mut Node) -> Parsed<Self> {
        let handler_timeout = node_keys::translate(root)?;
        let fields = Fields::new(root, &[keys::ROUTINE])?;
        let kind = fields.need("kind", Node::word)?;
        let timing = timing(&fields)?;
        let items = super::items::Items::parse(&fields)?;
        let scope_after = |steps: &[Step]| {
            super::template::PlaceholderScope::after(
                &timing,
                items.as_ref().map(|items| items.sharing()),
                steps,
            )
        };
        let pre_commands = step::list(&fields, "pre_commands", "pre", scope_after)?;
        let skip_prompt_on = fields.need("skip_prompt_on", Node::word)?;
        let mut scope = scope_after(&pre_commands).when_skipping_on(skip_prompt_on);
        let mut spec = spec::parse(kind, &fields, &mut scope)?;
        if let Handler::Shell(command) = &mut spec.handler {
            command.timeout = handler_timeout;
            if fields.node("timeout").is_none() {
                command.timeout.get_or_insert(SHELL_HANDLER_TIMEOUT);
            }
        }
        let mut approval = fields.get("approval", read_approval)?.flatten();
        if fields.is_empty("approval") {
            approval = Some(approval_from(&Node {
                line: 1,
                value: Value::Null,
            })?);
        }
        let routine = Self {
            description: fields.get("description", |node| {
                node.str().map(|text| text.trim().to_owned())
            })?,
            kind,
            timing,

            triggers: fields.list("triggers", trigger)?,
            env: fields.map("env", |entry| match entry.key.as_str() {
                name if !crate::text::is_variable_name(name) => {
                    Err(YamlProblem::new(entry.line, "use letters, digits and `_`"))
                }
                name if name.starts_with("APX_") => Err(YamlProblem::new(
                    entry.line,
                    "APX_ names are apx's; choose another",
                )),
                _ => entry.node.str().map(str::to_owned),
            })?,
            secrets: fields.list("secrets", Node::variable)?,
            cwd: fields.path("cwd")?,
            shell: fields.get("shell", Node::text)?,
            timeout: fields.need("timeout", Node::positive_duration)?,
            skip_prompt_on,
            handler: spec.handler,
            stages: spec.stages,
            workspace: spec.workspace,
            items,
            pre_commands,
            verify: step::list(&fields, "verify", "verify", |_| {
                scope.clone().with("output")
            })?,
            approval,
            post_commands: command::list(&fields, "post_commands", "post")?,
            on_failure: command::optional_list(&fields, "on_failure")?,
            on_recovery: command::optional_list(&fields, "on_recovery")?,
            ping: fields.get("ping", |node| node.with(Ping::parse))?,
            pause_after: fields.get_whole("pause_after")?,
            budget: fields
                .get("budget", |node| {
                    budget(node, &[keys::DAILY_BUDGET, keys::RUN_BUDGET])
                })?
                .unwrap_or_default(),
        };
        routine.check_whole(&fields)?;
        routine.check_sharing(&fields)?;
        Ok(routine)
    }

    /// Refuses keys that are each valid, but would not work together.
    fn check_whole(&self, fields: &Fields) -> Parsed<()> {
        let refuse = |key, message: &str| Err(fields.problem(key, message));
        if self.kind == Kind::Telegram && self.has_checks_or_approval() {
            let key = if self.approval.is_some() {
                "approval"
            } else {
                "verify"
            };
            return refuse(
                key,
                "a telegram routine sends before any check or approval; use `kind: heartbeat` with the text as \
                 its message, and the post command `apx send`",
            );
        }
        if self.kind == Kind::Telegram
            && self
                .env
                .iter()
                .any(|(name, _)| name.starts_with("TELEGRAM_"))
        {
            return refuse(
                "env",
                "`env` reaches only commands; choose the chat with `chat_id` or `channel` under \
                 `spec`",
            );
        }
        if self.models().next().is_none() && fields.node("budget").is_some() {
            return refuse("budget", "this routine asks no model; remove `budget`");
        }
        if matches!(self.skip_prompt_on, SkipOn::Unchanged | SkipOn::PreSuccess)
            && self.shell_pre_commands().next().is_none()
        {
            return refuse(
                "skip_prompt_on",
                "with no pre commands this would skip every run; add pre_commands",
            );
        }
        if let Some(step) = self
            .pre_commands
            .iter()
            .filter_map(Step::model)
            .find(|step| !step.named)
        {
            return Err(YamlProblem::new(
                step.line,
                "a model step's reply is no part of the pre output; give it an `id`, and use it \
                 as {{steps.ID}}",
            ));
        }
        self.check_ids()
    }

    /// Refuses two steps whose outputs would go into the same variable.
    fn check_ids(&self) -> Parsed<()> {
        let steps: Vec<_> = self.declared_steps().collect();
        if !steps.iter().any(|step| step.named) {
            return Ok(());
        }
        let mut places_by_variable: HashMap<String, Vec<usize>> = HashMap::new();
        for (place, step) in steps.iter().enumerate() {
            for variable in [step.id.variable(), step.id.variable() + "_FILE"] {
                places_by_variable.entry(variable).or_default().push(place);
            }
        }
        for (place, step) in steps.iter().enumerate().filter(|(_, step)| step.named) {
            let mut same = places_by_variable[&step.id.variable()].iter();
            // A stage's variable may shadow another step's `_FILE` variable, or the reverse. That
            // is allowed because routines stored with runs may do it.
            let is_stage = |id: &StepId| self.stage(id).is_some();
            let clashes = |other: &StepId| {
                other.variable() == step.id.variable() || !(is_stage(other) || is_stage(step.id))
            };
            if let Some(other) = same.find(|other| **other != place && clashes(steps[**other].id)) {
                let message = format!(
                    "the id `{}` clashes with the step on line {}; rename one",
                    step.id, steps[*other].line
                );
                return Err(YamlProblem::new(step.line, message));
            }
        }
        Ok(())
    }
}

fn timing(fields: &Fields) -> Parsed<Timing> {
    let schedule = |node: &Node| match &node.value {
        // `schedule: every: 5m` is a syntax error, but the same on two lines is a map.
        Value::Map(entries) if entries.len() == 1 => entries[0]
            .node
            .with(|value| Schedule::parse(&format!("{}:{value}", entries[0].key))),
        _ => node.with(Schedule::parse),
    };
    let catch_up = |text: &str| match text.to_lowercase().as_str() {
        "always" => Ok(CatchUp::Always),
        "never" => Ok(CatchUp::Never),
        _ => time::parse_duration(text)
            .map(CatchUp::Within)
            .map_err(|_| {
                format!("`{text}` is not known; write always, never, or a duration such as 2h")
            }),
    };
    Ok(Timing {
        schedule: fields.need("schedule", schedule)?,
        zone: fields.get("timezone", |node| node.with(time::parse_zone))?,
        enabled: fields.need("enabled", Node::flag)?,
        hosts: fields.list("hosts", Node::text)?,
        runs_on: fields.get("runs_on", |node| node.with(super::label))?,
        catch_up: fields
            .get("catch_up", |node| node.with(catch_up))?
            .unwrap_or_default(),
        overlap: fields.need("overlap", Node::word)?,
        jitter: fields.need("jitter", Node::duration)?,
        expect_ok_within: fields.get("expect_ok_within", Node::positive_duration)?,
    })
}

fn read_approval(node: &Node) -> Parsed<Option<Approval>> {
    if node.is_map() {
        return approval_from(node).map(Some);
    }
    let defaults = Node {
        line: node.line,
        value: Value::Null,
    };
    node.flag()?.then(|| approval_from(&defaults)).transpose()
}

fn approval_from(settings: &Node) -> Parsed<Approval> {
    let fields = Fields::new(settings, &[keys::APPROVAL])?;
    let via = |node: &Node| {
        let name = node.text()?;
        Ok(match &*name.to_lowercase() {
            "none" => Via::None,
            "telegram" => Via::Channel("telegram".into()),
            _ => Via::Channel(name),
        })
    };
    Ok(Approval {
        expires: fields.need("expires", Node::positive_duration)?,
        via: fields.get("via", via)?.unwrap_or_default(),
        show: fields.get("show", |node| command::single(node, "show"))?,
        notify: command::list(&fields, "notify", "notify")?,
    })
}

/// Parses a budget. `tables` lists the limits that it may set.
pub fn budget(node: &Node, tables: &'static [&'static [Key]]) -> Parsed<Budget> {
    let fields = Fields::new(node, tables)?;
    Ok(Budget {
        run_tokens: fields.get_whole("run_tokens")?,
        run_usd: fields.get("run_usd", Node::amount)?,
        daily_tokens: fields.get_whole("daily_tokens")?,
        daily_usd: fields.get("daily_usd", Node::amount)?,
    })
}

fn trigger(node: &Node) -> Parsed<TriggerSpec> {
    let usage = || {
        node.problem(
            "write one of `- webhook: {secret: NAME}`, `- file: GLOB`, `- after: ROUTINE`, `- \
             telegram: /command`",
        )
    };
    let Ok([entry]) = node.entries() else {
        return Err(usage());
    };
    Fields::new(node, &[keys::TRIGGER])?;
    let value = &entry.node;
    let parsed = match entry.key.as_str() {
        "webhook" => Fields::new(value, &[keys::WEBHOOK])
            .and_then(|fields| fields.need("secret", Node::variable))
            .map(|secret| TriggerSpec::Webhook { secret }),
        "file" => file_trigger(value).map(TriggerSpec::File),
        "after" => {
            value.with(|name| super::check_name(name).map(|()| TriggerSpec::After(name.into())))
        }
        _ => value.with(
            |command| match command.strip_prefix('/').unwrap_or(command) {
                name if name.len() <= 32 && crate::text::is_variable_name(name) => {
                    Ok(TriggerSpec::Telegram(name.to_lowercase()))
                }
                _ => Err(format!(
                    "`{command}` is not a bot command; write `/` and up to 32 letters, digits and \
                     `_`"
                )),
            },
        ),
    };
    parsed.map_err(|problem| problem.under(&entry.key))
}

fn file_trigger(node: &Node) -> Parsed<FileTrigger> {
    let glob = |node: &Node| {
        node.with(crate::text::glob::compile)
            .and_then(|_| node.text())
    };
    if !node.is_map() {
        return Ok(FileTrigger {
            glob: glob(node)?,

            ..FileTrigger::default()
        });
    }
    let fields = Fields::new(node, &[keys::FILE])?;
    Ok(FileTrigger {
        glob: fields.need("glob", glob)?,

        ignore: fields.list("ignore", glob)?,
        each: fields.need("each", Node::flag)?,
        settle: fields.need("settle", Node::duration)?,
    })
}
