//! The flags of `routine add`, and the routine's source that they stand for.

use crate::delivery::Target;
use crate::error::{Error, Result, invalid};
use crate::ops::examples::{self, Example};
use crate::routine::{Kind, write};
use crate::schedule::words::Reminder;
use crate::settings::Settings;
use crate::settings::config::Alerts;
use crate::sys::{clock, term::hint};
use crate::text::{time, yaml};
use serde_json::{Map, Value, json};

const EXAMPLES: &str = r#"Kinds:
  shell         runs --command
  exec_agent    asks a model once, with --prompt
  super_agent   asks a model that may use tools, such as reading the project's files
  telegram      sends --text
  heartbeat     records --message, and sends it if it is a reminder

Examples:
  apx routine add news --from feed-digest
  apx routine add tea --schedule 'in 20 minutes' --message 'The tea is ready'
  apx routine add backup --kind shell --schedule '0 2 * * *' --command 'tar czf backup.tgz notes'
  apx routine add weather --kind exec_agent --schedule every:24h --pre ./weather.sh \
    --prompt 'The weather is {{pre_output}}. One friendly line.' --deliver-to telegram"#;

/// The flags that say what a routine does, which an example already says.
const OWN_WORK: [&str; 15] = [
    "kind",
    "spec",
    "prompt",
    "command",
    "text",
    "message",
    "agent",
    "pre",
    "post",
    "pre_commands",
    "post_commands",
    "deliver_to",
    "skip_prompt_on",
    "allowed_tools",
    "permission_mode",
];

fn after_help() -> String {
    let names = Vec::from_iter(examples::EXAMPLES.iter().map(|example| example.name));
    format!("{EXAMPLES}\n\nFor --from: {}", names.join(", "))
}

#[derive(clap::Args)]
#[command(after_help = after_help())]
pub struct Args {
    pub name: String,
    /// What does the work; the kinds are below [default: by --command, --prompt, --text or
    /// --message]
    #[arg(long)]
    kind: Option<Kind>,
    /// 'weekdays at 9am', every:5m, cron or manual; or once, as 'in 20 minutes' or 'tomorrow 9am'
    #[arg(long, required_unless_present = "from")]
    pub schedule: Option<String>,
    /// Start from one of the examples below, with its scripts and its test cases
    #[arg(long, value_name = "EXAMPLE", conflicts_with_all = OWN_WORK)]
    pub from: Option<String>,
    /// For each step, such as 2h [default: 10m, and 24h for --command]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    /// An IANA name, such as Europe/Madrid
    #[arg(long)]
    timezone: Option<String>,
    #[arg(long)]
    description: Option<String>,
    /// The handler's settings, which the next six flags override
    #[arg(long, value_name = "JSON")]
    spec: Option<String>,
    /// For exec_agent and super_agent
    #[arg(long, allow_hyphen_values = true)]
    prompt: Option<String>,
    /// For shell
    #[arg(long)]
    command: Option<String>,
    /// For telegram
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,
    /// For heartbeat
    #[arg(long, allow_hyphen_values = true)]
    message: Option<String>,
    /// provider:name
    #[arg(long)]
    model: Option<String>,
    /// The NAME of .apc/agents/NAME.md
    #[arg(long)]
    agent: Option<String>,
    /// One pre command; give it again for more
    #[arg(long, value_name = "CMD")]
    pre: Vec<String>,
    /// One post command; give it again for more
    #[arg(long, value_name = "CMD")]
    post: Vec<String>,
    /// Pre commands, split at commas outside quotes
    #[arg(long, value_name = "A,B", conflicts_with = "pre")]
    pre_commands: Option<String>,
    /// Post commands, split at commas outside quotes
    #[arg(long, value_name = "A,B", conflicts_with = "post")]
    post_commands: Option<String>,
    /// Add a post command that sends the output to these channels
    #[arg(long, value_name = "A,B")]
    deliver_to: Option<String>,
    /// signal, unchanged, pre_failure, pre_success, always or never
    #[arg(long, value_name = "MODE")]
    skip_prompt_on: Option<String>,
    /// For super_agent
    #[arg(long, value_name = "A,B")]
    allowed_tools: Option<String>,
    /// total, automatico or permiso
    #[arg(long, value_name = "MODE")]
    permission_mode: Option<String>,
    /// Replace a file that was written or edited by hand
    #[arg(long)]
    pub force: bool,
}

/// Splits at commas outside quotes and brackets.
fn split(list: &str) -> Vec<String> {
    let mut quote = None;
    let mut depth = 0;
    let mut escaped = false;
    let is_separator = |c: char| {
        match (std::mem::take(&mut escaped), quote, c) {
            (true, ..) => {}
            (_, None | Some('"'), '\\') => escaped = true,
            (_, Some(open), _) => quote = if c != open { quote } else { None },
            (_, None, '"' | '\'') => quote = Some(c),
            (_, None, '(' | '{') => depth += 1,
            (_, None, ')' | '}') => depth -= 1,
            (_, None, ',') => return depth <= 0,
            _ => {}
        }
        false
    };
    list.split(is_separator)
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .map(Into::into)
        .collect()
}

impl Args {
    fn kind(&self, spec: &Map<String, Value>) -> Result<Kind> {
        let has_tools = self.allowed_tools.is_some() || self.permission_mode.is_some();
        let model = if has_tools {
            Kind::SuperAgent
        } else {
            Kind::ExecAgent
        };
        let by_key = [
            ("prompt", model),
            ("command", Kind::Shell),
            ("text", Kind::Telegram),
            ("message", Kind::Heartbeat),
        ];
        let implied = by_key.into_iter().find(|(key, _)| spec.contains_key(*key));
        self.kind.or(implied.map(|(_, kind)| kind)).ok_or_else(|| {
            invalid!(
                "say what it does, with --command CMD or --prompt TEXT; `apx routine add --help` \
                 has the other kinds"
            )
        })
    }

    fn schedule_line(&self, settings: &Settings) -> Result<Option<String>> {
        let zone = self.timezone.as_deref().map(time::parse_zone).transpose();
        let zone = zone
            .map_err(Error::Invalid)?
            .unwrap_or_else(|| settings.zone());
        Ok(self
            .schedule
            .as_ref()
            .map(|typed| crate::cli::routine::schedule_line(typed, clock::now(), &zone)))
    }

    /// Returns the example's routine, with the keys that the flags set.
    pub fn source_from(&self, example: &Example, settings: &Settings) -> Result<String> {
        let mut source = example.routine.to_owned();
        for (path, value) in [
            (&["schedule"][..], &self.schedule_line(settings)?),
            (&["timezone"], &self.timezone),
            (&["timeout"], &self.timeout),
            (&["description"], &self.description),
            (&["spec", "model"], &self.model),
        ] {
            if let Some(value) = value {
                source = yaml::with_value(&source, path, &json!(value))
                    .ok_or_else(|| invalid!("cannot set `{}` in this example", path.join(".")))?;
            }
        }
        Ok(source)
    }

    /// Returns the channel for a reminder that names none, which is the one that reaches the user.
    fn reminder_channel(&self, settings: &Settings) -> Result<Option<String>> {
        let is_a_reminder =
            self.message.is_some() && self.schedule.as_deref().and_then(Reminder::parse).is_some();
        if !is_a_reminder || !self.post.is_empty() || self.post_commands.is_some() {
            return Ok(None);
        }
        if let Alerts::Channel(name) = &settings.config.alerts {
            return Ok(Some(name.clone()));
        }
        let only = Target::only(settings).map_err(|why| {
            invalid!("say where the reminder goes, with --deliver-to CHANNEL or --post CMD ({why})")
        })?;
        Ok(Some(only.name))
    }

    pub fn source(&self, settings: &Settings) -> Result<String> {
        let wrong = |error| {
            invalid!("--spec is not a JSON object ({error}); write it as '{{\"prompt\": \"…\"}}'")
        };
        let mut spec: Map<String, Value> =
            serde_json::from_str(self.spec.as_deref().unwrap_or("{}")).map_err(wrong)?;
        let flags = [
            ("prompt", &self.prompt),
            ("command", &self.command),
            ("text", &self.text),
            ("message", &self.message),
            ("model", &self.model),
            ("agent", &self.agent),
        ];
        spec.extend(
            flags
                .into_iter()
                .filter_map(|(key, value)| Some((key.to_owned(), value.clone()?.into()))),
        );
        let commands = |flag: &str, list: &Option<String>, single: &[String]| {
            let Some(commands) = list.as_deref().map(split) else {
                return single.to_vec();
            };
            for (command, number) in commands.iter().zip(1..) {
                hint!("{flag} {number}: {}", crate::text::excerpt(command, 200));
            }
            commands
        };
        let pre = commands("pre command", &self.pre_commands, &self.pre);
        let mut post = commands("post command", &self.post_commands, &self.post);
        let kind = self.kind(&spec)?;
        let to = match &self.deliver_to {
            Some(to) => Some(to.clone()),
            None => self.reminder_channel(settings)?,
        };
        if let Some(to) = &to {
            let to = crate::text::shell_quote(&split(to).join(","));
            // A model writes Markdown, unless a schema makes it write JSON.
            let is_markdown = spec.contains_key("prompt") && !spec.contains_key("output_schema");
            let format = if is_markdown {
                " --format markdown"
            } else {
                ""
            };
            post.push(format!("apx send --to {to}{format}"));
        }
        Ok(write::to_source(json!({
            "description": self.description,
            "kind": kind,
            "schedule": self.schedule_line(settings)?,
            "timeout": self.timeout,
            "timezone": self.timezone,
            "pre_commands": pre,
            "skip_prompt_on": self.skip_prompt_on,
            "spec": spec,
            "allowed_tools": self.allowed_tools.as_deref().map(split),
            "permission_mode": self.permission_mode,
            "post_commands": post,
        })))
    }
}

/// Refuses a `--deliver-to` that names no channel.
pub fn require_channels(args: &Args, settings: &Settings) -> Result<()> {
    for target in args
        .deliver_to
        .iter()
        .flat_map(|names| split(names))
        .map(|name| Target::named(&name))
    {
        if !target.is_implicit() && !Target::all(settings).contains(&target) {
            target.open(settings).map_err(Error::Invalid)?;
        }
    }
    Ok(())
}
