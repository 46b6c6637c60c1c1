//! Routine files, and the validated definitions that they become.

#![cfg_attr(
    not(test),
    deny(
        clippy::disallowed_macros,
        clippy::disallowed_methods,
        clippy::disallowed_types
    )
)]

mod agent;
mod all_problems;
mod bare_send;
pub mod case;
mod command;
pub mod items;
pub mod keys;
mod mistakes;
mod model_spec;
mod name;
mod node_keys;
mod parse;
pub mod ping;
mod sharing;
mod spec;
mod stages;
mod step;
mod step_id;
mod stored;
pub mod template;
pub mod write;
mod wrong_keys;

use crate::schedule::{CatchUp, Schedule};
use crate::text::string_enum;
pub use agent::{ANY_PUBLIC_HOST, AgentSpec, HOOKS, MEMORY_TOOL, Runtime, Tool, default_tools};
pub use all_problems::all_problems;
pub use bare_send::is_bare_send;
pub use command::{Command, When, notices};
use jiff::SignedDuration;
use jiff::tz::TimeZone;
pub use model_spec::{Effort, ModelSpec, NO_SEARCH, Prompt, model_name};
pub use name::check_name;
pub use parse::budget;
pub use sharing::label;
pub use spec::Handler;
pub use stages::{Stage, WorkspaceSpec};
pub use step::{ModelStep, Step};
pub use step_id::StepId;

/// The JSON Schema of routine files, for editors.
pub fn schema() -> serde_json::Value {
    crate::text::yaml::json_schema("apx routine", keys::ROUTINE)
}

string_enum!(Kind {
    Heartbeat = "heartbeat",
    Shell = "shell",
    ExecAgent = "exec_agent",
    SuperAgent = "super_agent",
    Telegram = "telegram",
});

string_enum!(#[derive(Default)] SkipOn {
    #[default]
    Signal = "signal",
    Unchanged = "unchanged",
    PreFailure = "pre_failure",
    PreSuccess = "pre_success",
    Always = "always",
    Never = "never",
});

string_enum!(ItemGrouping { Together = "together", Each = "each" });
string_enum!(FirstRun { Run = "run", Skip = "skip" });
string_enum!(WhenEmpty { Skip = "skip", Run = "run" });

string_enum!(#[derive(Default)] Overlap {
    #[default]
    Skip = "skip",
    Queue = "queue",
});

#[derive(Clone, Debug)]
pub struct Routine {
    pub description: Option<String>,
    pub kind: Kind,
    pub timing: Timing,
    pub triggers: Vec<TriggerSpec>,
    pub env: Vec<(String, String)>,
    pub secrets: Vec<String>,
    pub cwd: Option<String>,
    /// The shell, with its flags. `None` means the default: bash, which stops at a failed command.
    pub shell: Option<String>,
    /// The limit for each step that has none of its own, and not for the whole run. A `shell`
    /// handler's longer default is in its `Command::timeout`.
    pub timeout: SignedDuration,
    pub items: Option<items::Items>,
    pub pre_commands: Vec<Step>,
    pub skip_prompt_on: SkipOn,
    /// The handler. In a routine with stages, this is the last stage.
    pub handler: Handler,
    pub stages: Vec<Stage>,
    pub workspace: Option<WorkspaceSpec>,
    pub verify: Vec<Step>,
    pub approval: Option<Approval>,
    pub post_commands: Vec<Command>,
    /// The commands that alert. If `None`, config.yaml decides.
    pub on_failure: Option<Vec<Command>>,
    pub on_recovery: Option<Vec<Command>>,
    pub ping: Option<ping::Ping>,
    pub pause_after: Option<u32>,
    pub budget: Budget,
}

/// The id and the source line of a step of any kind.
pub struct DeclaredStep<'a> {
    pub id: &'a StepId,
    pub named: bool,
    pub line: usize,
}

/// The part of a routine that the scheduler needs.
#[derive(Clone, Debug)]
pub struct Timing {
    pub schedule: Schedule,
    pub zone: Option<TimeZone>,
    pub enabled: bool,
    pub hosts: Vec<String>,
    /// The label of the machines that share the routine.
    pub runs_on: Option<String>,
    pub catch_up: CatchUp,
    pub overlap: Overlap,
    pub jitter: SignedDuration,
    pub expect_ok_within: Option<SignedDuration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TriggerSpec {
    Webhook { secret: String },
    File(FileTrigger),
    After(String),
    Telegram(String),
}

/// The channel on which an approval is asked.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Via {
    /// The channel under `alerts`, if it takes answers.
    #[default]
    Alerts,
    Channel(String),
    None,
}

#[derive(Clone, Debug)]
pub struct Approval {
    pub expires: SignedDuration,
    pub via: Via,
    /// The command that turns the draft into what the approver reads.
    pub show: Option<Command>,
    pub notify: Vec<Command>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Budget {
    pub run_tokens: Option<u64>,
    pub run_usd: Option<f64>,
    pub daily_tokens: Option<u64>,
    pub daily_usd: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FileTrigger {
    pub glob: String,

    pub ignore: Vec<String>,
    /// Whether every file gets a run of its own.
    pub each: bool,
    /// How long a file must stay unchanged before it triggers a run.
    pub settle: SignedDuration,
}

impl TriggerSpec {
    pub fn webhook_secret(&self) -> Option<&str> {
        match self {
            Self::Webhook { secret } => Some(secret),
            _ => None,
        }
    }

    pub fn file(&self) -> Option<&FileTrigger> {
        match self {
            Self::File(file) => Some(file),
            _ => None,
        }
    }

    /// The routine that an `after` trigger follows.
    pub fn leader(&self) -> Option<&str> {
        match self {
            Self::After(leader) => Some(leader),
            _ => None,
        }
    }
}

impl Budget {
    pub fn has_dollars(&self) -> bool {
        self.run_usd.is_some() || self.daily_usd.is_some()
    }
}

impl Routine {
    pub fn model(&self) -> Option<&ModelSpec> {
        if let Handler::Model(spec) = &self.handler {
            Some(spec)
        } else {
            None
        }
    }

    /// Returns the handler's model spec, or that of each stage.
    pub fn handler_models(&self) -> impl Iterator<Item = &ModelSpec> {
        let whole = if self.stages.is_empty() {
            self.model()
        } else {
            None
        };
        self.stages.iter().map(|stage| &stage.spec).chain(whole)
    }

    /// Returns the handler's agent spec, or that of each stage.
    pub fn agents(&self) -> impl Iterator<Item = &AgentSpec> {
        self.handler_models().filter_map(|spec| spec.tools.as_ref())
    }

    pub fn has_writing_agent(&self) -> bool {
        self.agents().any(AgentSpec::may_write)
    }

    /// Whether apx applies the workspace's change to the project. Only the agent and its checks
    /// then run in the workspace.
    pub fn applies_its_change(&self) -> bool {
        self.workspace
            .as_ref()
            .is_some_and(|workspace| workspace.applies)
    }

    pub fn has_shell_checks(&self) -> bool {
        self.checks().any(|check| check.command().is_some())
    }

    /// Whether the shell checks run in the sandbox. They may execute code that the agent wrote.
    pub fn has_sandboxed_checks(&self) -> bool {
        self.has_writing_agent()
            && self.has_shell_checks()
            && self.agents().any(|agent| agent.sandbox)
    }

    pub fn has_sandbox(&self) -> bool {
        self.has_sandboxed_checks()
            || self
                .agents()
                .any(|agent| agent.sandbox && agent.runs_commands())
    }

    pub fn checks_links(&self) -> bool {
        self.model().is_some_and(|spec| spec.check_links)
    }

    /// Returns the last stage that can write and all later ones, or every stage if none can write.
    /// Only their checks see the finished change.
    pub fn last_stages(&self) -> &[Stage] {
        let last_writer = self.stages.iter().rposition(|stage| !stage.reads_only());
        &self.stages[last_writer.unwrap_or(0)..]
    }

    pub fn stage(&self, id: &StepId) -> Option<&Stage> {
        self.stages.iter().find(|stage| stage.id == *id)
    }

    /// Returns the model spec of the stage with this id, or else the handler's.
    pub fn model_of(&self, id: &StepId) -> Option<&ModelSpec> {
        self.stage(id).map(|stage| &stage.spec).or(self.model())
    }

    /// Returns the stages' checks, followed by the routine's own.
    pub fn checks(&self) -> impl Iterator<Item = &Step> {
        self.stages
            .iter()
            .flat_map(|stage| &stage.verify)
            .chain(&self.verify)
    }

    pub fn model_steps(&self) -> impl Iterator<Item = &ModelStep> {
        self.pre_commands
            .iter()
            .chain(self.checks())
            .filter_map(Step::model)
    }

    /// Returns the entries of `pre_commands` that are not model steps. Only they make the pre
    /// output.
    pub fn shell_pre_commands(&self) -> impl Iterator<Item = &Command> {
        self.pre_commands.iter().filter_map(Step::command)
    }

    /// Returns every stage, command and model step that the file lists. Stages come in reverse
    /// order, so that a duplicate id is reported at the later stage.
    pub fn declared_steps(&self) -> impl Iterator<Item = DeclaredStep<'_>> {
        let declared = |id, named, line| DeclaredStep { id, named, line };
        let stages = self
            .stages
            .iter()
            .rev()
            .map(move |stage| declared(&stage.id, true, stage.line));
        let commands = self
            .commands()
            .map(move |step| declared(&step.id, step.named, step.line));
        let model_steps = self
            .model_steps()
            .map(move |step| declared(&step.id, step.named, step.line));
        stages.chain(commands).chain(model_steps)
    }

    /// The steps whose outputs later steps can read, as `{{steps.ID}}` and `APX_STEP_ID`.
    pub fn named_steps(&self) -> impl Iterator<Item = &StepId> {
        self.declared_steps()
            .filter(|step| step.named)
            .map(|step| step.id)
    }

    pub fn runs_by_itself(&self) -> bool {
        !self.timing.schedule.is_manual() || !self.triggers.is_empty()
    }

    pub fn has_schema(&self) -> bool {
        self.model()
            .is_some_and(|spec| spec.output_schema.is_some())
    }

    pub fn has_checks(&self) -> bool {
        self.handler_models()
            .any(|spec| spec.output_schema.is_some())
            || self.checks_links()
            || self.checks().next().is_some()
    }

    /// Whether the routine has a check that can mark a run as verified. A model's review does not
    /// count, since it can only withhold a draft. Nor does the check of a stage whose work a later
    /// stage may change.
    pub fn can_be_verified(&self) -> bool {
        let of_stages = self.last_stages().iter().flat_map(|stage| &stage.verify);
        self.has_schema()
            || self.checks_links()
            || of_stages
                .chain(&self.verify)
                .any(|check| check.command().is_some())
    }

    pub fn source(&self) -> Option<&items::Source> {
        self.items.as_ref()?.source()
    }

    /// Returns the model specs of the handler or the stages, and of the model steps.
    pub fn models(&self) -> impl Iterator<Item = &ModelSpec> {
        self.handler_models()
            .chain(self.model_steps().map(|step| &step.spec))
    }

    pub fn has_checks_or_approval(&self) -> bool {
        self.has_checks() || self.approval.is_some()
    }

    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        let handler = if let Handler::Shell(command) = &self.handler {
            Some(command)
        } else {
            None
        };
        let notify = self.approval.iter().flat_map(|approval| &approval.notify);
        let show = self.approval.iter().flat_map(|approval| &approval.show);
        let from = self.source().map(|source| &source.from).into_iter();
        let setup = self.workspace.iter().flat_map(|workspace| &workspace.setup);
        let before = from
            .chain(setup)
            .chain(self.shell_pre_commands())
            .chain(handler)
            .chain(self.checks().filter_map(Step::command))
            .chain(show)
            .chain(notify);
        before
            .chain(&self.post_commands)
            .chain(self.on_failure.iter().flatten())
            .chain(self.on_recovery.iter().flatten())
    }

    /// Every line of shell that the routine runs: its commands, their `confirm`s, its tools and its
    /// runtime.
    pub fn shell_lines(&self) -> Vec<&str> {
        let mut lines: Vec<&str> = self
            .commands()
            .flat_map(|command| std::iter::once(&*command.run).chain(command.confirm.as_deref()))
            .collect();
        lines.extend(self.agents().flat_map(AgentSpec::shell_lines));
        lines
    }

    pub fn secret_names(&self) -> impl Iterator<Item = &str> {
        let listed = self
            .secrets
            .iter()
            .chain(self.commands().flat_map(|command| &command.secrets));
        let tools = self
            .agents()
            .flat_map(|agent| &agent.own)
            .flat_map(|tool| &tool.secrets);
        let hooks = self.triggers.iter().filter_map(TriggerSpec::webhook_secret);
        listed
            .chain(tools)
            .map(String::as_str)
            .chain(hooks)
            .chain(self.ping.as_ref().and_then(ping::Ping::secret))
    }
}

impl Timing {
    pub fn zone<'a>(&'a self, default: &'a TimeZone) -> &'a TimeZone {
        self.zone.as_ref().unwrap_or(default)
    }

    /// Whether `hosts` is empty or lists this host. The entry `build` matches `build.example.org`
    /// too.
    pub fn allows_host(&self, host: &str) -> bool {
        let short = host.split('.').next().unwrap_or(host);
        self.hosts.is_empty()
            || self.hosts.iter().any(|listed| {
                listed.eq_ignore_ascii_case(host) || listed.eq_ignore_ascii_case(short)
            })
    }
}
