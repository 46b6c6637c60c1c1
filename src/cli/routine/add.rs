//! `routine add`: writes a routine's file from command-line flags.

use crate::check::alerts::Audience;
use crate::check::preflight;
use crate::cli::{Code, Context};
use crate::delivery::Target;
use crate::error::{Error, Result, invalid};
use crate::ops::examples::{self, Example, NewFile};
use crate::ops::routine_files::Added;
use crate::report;
use crate::report::remote::SharedView;
use crate::routine::{Kind, Routine, write};
use crate::schedule::words::Reminder;
use crate::settings::Settings;
use crate::settings::config::Alerts;
use crate::settings::routine_files;
use crate::sys::clock;
use crate::sys::term::{hint, say};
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
    name: String,
    /// What does the work; the kinds are below [default: by --command, --prompt, --text or
    /// --message]
    #[arg(long)]
    kind: Option<Kind>,
    /// 'weekdays at 9am', every:5m, cron or manual; or once, as 'in 20 minutes' or 'tomorrow 9am'
    #[arg(long, required_unless_present = "from")]
    schedule: Option<String>,
    /// Start from one of the examples below, with its scripts and its test cases
    #[arg(long, value_name = "EXAMPLE", conflicts_with_all = OWN_WORK)]
    from: Option<String>,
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
    force: bool,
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
            .map(|typed| super::schedule_line(typed, &zone)))
    }

    /// Returns the example's routine, with the keys that the flags set.
    fn source_from(&self, example: &Example, settings: &Settings) -> Result<String> {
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

    fn source(&self, settings: &Settings) -> Result<String> {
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

pub async fn run(context: &Context, args: Args) -> Result<Code> {
    crate::routine::check_name(&args.name).map_err(|problem| invalid!("{problem}"))?;
    if let Some(stem) = routine_files::name_of(&args.name) {
        return Err(invalid!(
            "a routine's name has no ending; use `apx routine add {stem}`"
        ));
    }
    let settings = context.settings()?;
    require_channels(&args, &settings)?;
    let example = args.from.as_deref().map(Example::named).transpose()?;
    let body = match example {
        Some(example) => args.source_from(example, &settings)?,
        None => args.source(&settings)?,
    };
    let now = clock::now();
    let timing = Routine::parse(&body)
        .map_err(|problem| invalid!("{}", problem.message))?
        .timing;
    let zone = timing.zone(&settings.zone()).clone();
    if timing.schedule.once(&zone).is_some_and(|at| at <= now) {
        return Err(invalid!(
            "`{}` is in the past (it is now {}); give a later time",
            args.schedule.unwrap_or_default(),
            time::local(now, &zone)
        ));
    }
    let project = context.project()?;
    let beside = example.map(|example| example.new_files(&project, &args.name));
    let beside = beside.transpose()?.unwrap_or_default();
    let routines = super::change::routines(context, &project)?;
    let added = routines
        .add(&args.name, &body, &beside, args.force, &settings)
        .await?;
    report_added(context, &settings, added, &beside, &body)
}

fn report_added(
    context: &Context,
    settings: &Settings,
    added: Added,
    beside: &[NewFile],
    body: &str,
) -> Result<Code> {
    let Added {
        project,
        loaded,
        cursor,
        has_replaced,
        copy,
    } = added;
    let store = context.store()?;
    let timing = &loaded.routine.timing;
    let zone = timing.zone(&settings.zone()).clone();
    let now = clock::now();
    let path = &loaded.path;
    let row = report::row_of(
        store.read(),
        &project,
        settings,
        &loaded.name,
        &SharedView::Alone,
    )?;
    let next: Vec<_> = std::iter::successors(row.next, |at| {
        timing.schedule.next(*at, cursor.anchor, &zone)
    })
    .take(3)
    .collect();
    let found = preflight::check(
        &context.home,
        &project,
        &loaded,
        settings,
        std::env::var_os("PATH"),
    );
    let warnings = [found.errors, found.missing, found.warnings].concat();
    let daemon = crate::cli::daemon::why_unserved(store.read(), &project)?;
    let mut value = row.json();
    value["next_runs"] = next.iter().map(ToString::to_string).collect();
    value["copy"] = json!(copy);
    let audience = Audience::of(settings, Some(&loaded.routine));
    value["alerts"] = audience.json();
    value["warnings"] = warnings.clone().into();
    value["files"] = json!(Vec::from_iter(beside.iter().map(|file| &file.path)));
    context.report(value, || {
        for file in beside {
            say!("wrote {}", file.path.display());
        }
        say!(
            "{} {}\n",
            if has_replaced { "replaced" } else { "wrote" },
            path.display()
        );
        if let Some(copy) = &copy {
            say!("a copy of the earlier file is in {}\n", copy.display());
        }
        for line in settings.mask.text(body).lines() {
            say!("  {}", crate::text::printable(line));
        }
        say!(
            "\nnext: {}",
            if next.is_empty() {
                row.next_in_words(now, &zone)
            } else {
                next.iter()
                    .map(|at| time::local(*at, &zone))
                    .collect::<Vec<_>>()
                    .join("\n      ")
            }
        );
        say!("{}", audience.words);
        if let Some(note) = daemon {
            say!("{note}");
        }
    })?;
    for warning in warnings.iter() {
        hint!("warning: {warning}");
    }
    Ok(0)
}

/// Refuses a `--deliver-to` that names no channel.
fn require_channels(args: &Args, settings: &Settings) -> Result<()> {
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
