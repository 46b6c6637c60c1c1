use crate::cli::{Code, Context, foreground};
use crate::error::{Result, invalid};
use crate::report::RunDetail;
use crate::runner::{Dry, Preview, control};
use crate::settings::routine_files;
use crate::store::{Event, Trigger};
use crate::sys::term;
use crate::sys::term::{Tint, say};
use crate::text;
use crate::text::blob::Blob;

const EXAMPLES: &str = "\
Examples:
  apx routine run weekly-post
  apx routine run weekly-post --dry-run --reply 'A made-up draft'    try it with no model and no delivery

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
}

pub async fn run(context: &Context, args: Args) -> Result<Code> {
    let project = context.project().await?;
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
    let runner = foreground::runner(context).await?;
    let settings = runner.settings();
    let subject = project.subject(&loaded, &settings.mask);
    let payload = args.payload.map(|text| {
        Blob::inline(
            settings
                .mask_with(loaded.routine.secret_names())
                .bytes(text.as_bytes()),
        )
    });
    let event = payload.map(|payload| Event {
        trigger: Trigger::Manual,
        payload,
        file: None,
        key: None,
    });
    if !args.dry_run {
        let owner = runner.owner.token.clone();
        let run = runner
            .store
            .write(move |db| control::start(db, &subject, event, &owner))
            .await?;
        return foreground::carry(context, &runner, run).await;
    }

    let dry = Dry::new(&runner, args.reply, args.pre_output)?;
    let db = dry.journal.read();
    let detail = RunDetail::load(db, dry.run(&runner, subject, event).await?)?;
    let previews = dry.previews.take();
    if context.json {
        let mut value = detail.json(db);
        (value["id"], value["dry_run"], value["previews"]) =
            ("dry-run".into(), true.into(), serde_json::json!(previews));
        (value["next_commands"], value["output_file"]) =
            (serde_json::json!([]), serde_json::Value::Null);
        term::json(&value);
    } else {
        let (prompts, held): (Vec<_>, Vec<_>) = previews
            .iter()
            .partition(|preview| matches!(preview, Preview::Prompt { .. }));
        prompts.into_iter().for_each(show);
        if loaded.routine.model().is_some() || held.is_empty() {
            detail
                .draft()
                .inspect(|_| say!("\n{}", Tint::Bold.on("output")));
            foreground::print_output(db, &detail)?;
        }
        held.into_iter().for_each(show);
        say!("");
        foreground::conclude(&detail.run, "dry run");
    }
    Ok(detail.run.status.exit_code())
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
            stdin
                .as_ref()
                .filter(|input| !input.is_empty())
                .inspect(|input| {
                    say!(
                        "    {}",
                        Tint::Dim.on(&format!("stdin: {}", text::excerpt(input, 400)))
                    )
                });
        }
    }
}
