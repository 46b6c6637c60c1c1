//! `routine run --dry-run`: reads the flags that stand in for real steps, and prints the previews.

use crate::cli::{Code, Context, foreground};
use crate::error::{Result, invalid};
use crate::pipeline::{Phase, RunId, StepStatus};
use crate::report::RunDetail;
use crate::routine::Routine;
use crate::runner::intake::Manual;
use crate::runner::{Dry, RoutineSnapshot, Runner, StandIns};
use crate::steps::dry::{Preview, Replies};
use crate::store::{Reader, Stream};
use crate::sys::files;
use crate::sys::term::{self, Tint, hint, say};
use crate::text;
use serde_json::json;
use std::path::Path;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Stand in for the model, with a text or @FILE
    #[arg(
        long,
        value_name = "TEXT",
        requires = "dry_run",
        allow_hyphen_values = true
    )]
    reply: Option<String>,
    /// Stand in for the pre commands, with a text or @FILE
    #[arg(
        long,
        value_name = "TEXT",
        requires = "dry_run",
        allow_hyphen_values = true
    )]
    pre_output: Option<String>,
    /// Take this run's items, payload and pre outputs, and show its reply beside the new one
    #[arg(long, value_name = "RUN", requires = "dry_run")]
    #[arg(conflicts_with_all = ["pre_output", "payload", "item"])]
    from: Option<RunId>,
    /// Try another model
    #[arg(long, requires = "dry_run", conflicts_with = "reply")]
    model: Option<String>,
}

impl Args {
    pub fn check(&self, routine: &Routine) -> Result<()> {
        if self.reply.is_some() && routine.model().is_none() {
            return Err(invalid!(
                "--reply stands in for a model, and a routine of kind {} has none",
                routine.kind
            ));
        }
        if self.model.is_some() && routine.models().next().is_none() {
            return Err(invalid!(
                "--model stands in for a model, and this routine asks none"
            ));
        }
        if self.pre_output.is_some() && routine.shell_pre_commands().next().is_none() {
            return Err(invalid!(
                "--pre-output stands in for the pre commands, and this routine has none"
            ));
        }
        Ok(())
    }
}

/// Reads the file that `@FILE` names. An ordinary text may start with `@` too, so the value is kept
/// as text if there is no such file.
fn text_or_file(given: String) -> Result<String> {
    match given.strip_prefix('@').map(Path::new) {
        Some(path) if path.exists() => files::read_text_within(path, 16 << 20),
        Some(path) => {
            hint!(
                "warning: there is no file {}, so that is taken as text",
                text::excerpt(&path.to_string_lossy(), 60)
            );
            Ok(given)
        }
        None => Ok(given),
    }
}

/// Copies the inputs of an earlier run into `manual` and `stand_ins`, for `--from`. Returns that
/// run.
fn replay(
    db: &Reader,
    id: RunId,
    routine: &RoutineSnapshot,
    manual: &mut Manual,
    stand_ins: &mut StandIns,
    mask: &text::mask::Mask,
) -> Result<RunDetail> {
    let old = RunDetail::load(db, db.run(id)?)?;
    if old.run.project != routine.project.name
        || old.run.routine != routine.name
        || !old.run.has_begun()
    {
        return Err(invalid!(
            "run {id} is not one in which {0} has worked; see `apx routine history {0}`",
            routine.name
        ));
    }
    let journal = db.journal(id)?;
    if manual.at.is_none() {
        let handler = journal.handler_attempts().next().map(|handler| handler.at);
        manual.at = old.run.as_of.or(handler).or(old.run.started_at);
        manual.slot = old.run.scheduled_for;
    }
    manual.payload = journal
        .payload()
        .map(|payload| db.stored_output(id, &payload));
    manual.claim = journal.claim().map(|claim| claim.data.clone());
    let outputs = &mut stand_ins.pre_outputs;
    for step in old
        .steps
        .iter()
        .filter(|step| step.phase == Phase::Pre && step.status == StepStatus::Ok)
    {
        if let Some(output) = old.stream(db, step, Stream::Output) {
            let exact = output.unmasked(mask).unwrap_or(output);
            outputs.insert(step.id.as_str().into(), exact.text(u64::MAX)?);
        }
    }
    Ok(old)
}

pub async fn run(
    context: &Context,
    runner: &Runner,
    routine: RoutineSnapshot,
    mut manual: Manual,
    args: Args,
) -> Result<Code> {
    let mut stand_ins = StandIns {
        replies: args
            .reply
            .map(text_or_file)
            .transpose()?
            .map(|reply| Replies::Handler(reply).into()),
        pre_output: args.pre_output.map(text_or_file).transpose()?,
        model: args.model,
        replayed_run: args.from,
        ..StandIns::default()
    };
    let old = args
        .from
        .map(|id| {
            replay(
                runner.store.read(),
                id,
                &routine,
                &mut manual,
                &mut stand_ins,
                &runner.settings().mask,
            )
        })
        .transpose()?;
    let dry = Dry::new(runner, stand_ins)?;
    let detail = RunDetail::load(dry.store.read(), dry.run(runner, routine, manual).await?)?;
    let previews = dry.previews();
    if context.json {
        let mut value = detail.json();
        value["id"] = "dry-run".into();
        value["dry_run"] = true.into();
        value["previews"] = json!(previews);
        value["next_commands"] = json!([]);
        value["output_file"] = json!(null);
        value["old_output"] = old.map(|old| old.json()["output"].take()).into();
        term::json(&value);
    } else {
        print(&detail, old.as_ref(), &previews)?;
    }
    Ok(detail.run.status().exit_code())
}

fn print(detail: &RunDetail, old: Option<&RunDetail>, previews: &[Preview]) -> Result<()> {
    let (prompts, held): (Vec<_>, Vec<_>) = previews
        .iter()
        .partition(|preview| matches!(preview, Preview::Prompt { .. }));
    prompts.into_iter().for_each(show);
    if let Some(old) = old {
        say!(
            "\n{}",
            Tint::Bold.on(&format!("output of run {}", old.run.id))
        );
        foreground::print_output(old)?;
    }
    if detail
        .routine
        .as_ref()
        .is_some_and(|routine| routine.model().is_some())
        || held.is_empty()
    {
        if detail.draft.is_some() {
            say!("\n{}", Tint::Bold.on("output"));
        }
        foreground::print_output(detail)?;
    }
    if let Some(shown) = &detail.shown {
        say!("\n{}", Tint::Bold.on("an approval would show"));
        foreground::print_stream(shown.open()?);
    }
    held.into_iter().for_each(show);
    say!("");
    foreground::conclude(&detail.run, "dry run");
    Ok(())
}

fn show(preview: &Preview) {
    let block = |title: &str, body: &str| {
        say!("\n{}", Tint::Bold.on(title));
        for line in text::printable(body).lines() {
            say!("  {line}");
        }
    };
    match preview {
        Preview::Prompt {
            system,
            prompt,
            attachments,
            web_search,
        } => {
            block("system prompt", system);
            block("prompt", prompt);
            if !attachments.is_empty() {
                block("attachments", &attachments.join("\n"));
            }
            if *web_search {
                block("web search", "the model may use its provider's search");
            }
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
