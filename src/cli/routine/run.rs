use crate::cli::{Code, Context, foreground};
use crate::error::{Result, invalid};
use crate::ops::runs;
use crate::report::RunDetail;
use crate::runner::{Dry, RoutineSnapshot};
use crate::settings::routine_files;
use crate::steps::dry::Preview;
use crate::store::StoredOutput;
use crate::sys::term::{self, Tint, say};
use crate::text;
use serde_json::json;

const EXAMPLES: &str = "\
Examples:
  apx routine run weekly-post
  apx routine run weekly-post --dry-run --reply 'A made-up draft'    try it with no model and no \
                        delivery

The output goes to stdout and the steps to stderr.
Exit codes: 0 ok or skipped, 1 failed, 2 invalid, 3 waiting for an approval or unknown.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    name: String,
    /// Run the pre commands, the model and the checks, and only show the rest
    #[arg(long)]
    dry_run: bool,
    /// Stand in for the model
    #[arg(
        long,
        value_name = "TEXT",
        requires = "dry_run",
        allow_hyphen_values = true
    )]
    reply: Option<String>,
    /// Stand in for the pre commands
    #[arg(
        long,
        value_name = "TEXT",
        requires = "dry_run",
        allow_hyphen_values = true
    )]
    pre_output: Option<String>,
    /// Stand in for a trigger's event
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    payload: Option<String>,
    /// Show on stderr what each step prints, as it does
    #[arg(short, long)]
    verbose: bool,
}

pub async fn run(context: &Context, args: Args) -> Result<Code> {
    let project = if args.dry_run {
        context.project()?
    } else {
        context.project_to_change().await?
    };
    let loaded = routine_files::load(&project.routines(), &args.name)?;
    if args.reply.is_some() && loaded.routine.model().is_none() {
        return Err(invalid!(
            "--reply stands in for a model, and a routine of kind {} has none",
            loaded.routine.kind
        ));
    }
    if args.pre_output.is_some() && loaded.routine.pre_commands.is_empty() {
        return Err(invalid!(
            "--pre-output stands in for the pre commands, and {} has none",
            args.name
        ));
    }
    crate::cli::daemon::warn_if_unregistered(context, &project, loaded.routine.runs_by_itself())?;
    let runner = foreground::runner_that_shows(context, args.verbose).await?;
    let settings = runner.settings();
    for warning in crate::check::delivery::warnings(&project, &loaded.routine, &settings.mask) {
        crate::sys::term::hint!("warning: {warning}");
    }
    let routine = RoutineSnapshot::new(project.into(), &loaded, &settings.mask);
    let mask = settings.mask_with(loaded.routine.secret_names());
    let payload = args
        .payload
        .map(|text| StoredOutput::inline(mask.bytes(text.as_bytes())));
    if !args.dry_run {
        let run = runs::start(&runner, routine, payload).await?;
        return foreground::carry(context, &runner, run).await;
    }

    let dry = Dry::new(&runner, args.reply, args.pre_output)?;
    let detail = RunDetail::load(dry.store.read(), dry.run(&runner, routine, payload).await?)?;
    let previews = dry.previews();
    if context.json {
        let mut value = detail.json();
        value["id"] = "dry-run".into();
        value["dry_run"] = true.into();
        value["previews"] = json!(previews);
        value["next_commands"] = json!([]);
        value["output_file"] = json!(null);
        term::json(&value);
    } else {
        let (prompts, held): (Vec<_>, Vec<_>) = previews
            .iter()
            .partition(|preview| matches!(preview, Preview::Prompt { .. }));
        prompts.into_iter().for_each(show);
        if loaded.routine.model().is_some() || held.is_empty() {
            if detail.draft.is_some() {
                say!("\n{}", Tint::Bold.on("output"));
            }
            foreground::print_output(&detail)?;
        }
        held.into_iter().for_each(show);
        say!("");
        foreground::conclude(&detail.run, "dry run");
    }
    Ok(detail.run.status().exit_code())
}

fn show(preview: &Preview) {
    let block = |title: &str, body: &str| {
        say!("\n{}", Tint::Bold.on(title));
        text::printable(body)
            .lines()
            .for_each(|line| say!("  {line}"));
    };
    match preview {
        Preview::Prompt { system, prompt } => {
            block("system prompt", system);
            block("prompt", prompt);
        }
        Preview::Message { text } => block("would send to Telegram", text),
        Preview::Parts { channel, parts } => {
            for (part, number) in parts.iter().zip(1..) {
                block(
                    &format!("to {channel}, part {number} of {}", parts.len()),
                    part,
                );
            }
        }
        Preview::Command {
            step,
            command,
            stdin,
            env,
        } => {
            block(&format!("would run {step}"), command);
            let is_telling = |(name, value): &(&String, &String)| {
                command.contains(*name)
                    || (*name == "APX_STATUS" || (*name == "APX_ERROR" && !value.is_empty()))
            };
            for (name, value) in env.iter().filter(is_telling) {
                say!(
                    "    {}",
                    Tint::Dim.on(&format!("{name}={}", text::excerpt(value, 400)))
                );
            }
            if let Some(input) = stdin.as_ref().filter(|input| !input.is_empty()) {
                let line = format!("stdin: {}", text::excerpt(input, 400));
                say!("    {}", Tint::Dim.on(&line));
            }
        }
    }
}
