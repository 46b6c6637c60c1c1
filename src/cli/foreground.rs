//! Carries a run in this terminal: shows each step as it goes, and turns Ctrl-C into a cancel.

use super::{Code, Context};
use crate::cli::tint;
use crate::error::{Result, failed};
use crate::ops::questions;
use crate::pipeline::{Advice, Decider, Entry, Halt, NextCommand, Record, Run, Status, StepStatus};
use crate::report::{RunDetail, StepView};
use crate::runner::followers::Leader;
use crate::runner::{EventTarget, Host, Runner};
use crate::store::presence::Presence;
use crate::sys::term::hint;
use crate::sys::{clock, term};
use crate::text::time::{self, MILLISECOND, SECOND};
use crate::{report, text};
use futures_util::future::LocalBoxFuture;
use indicatif::{ProgressBar, ProgressStyle};
use std::cell::RefCell;
use std::io::{IsTerminal, Read};
use std::rc::Rc;
use tokio::signal::unix::{SignalKind, signal};

struct Terminal {
    quiet: bool,
    shows_output: bool,
    spinner: RefCell<Option<ProgressBar>>,
}

impl Host for Terminal {
    fn is_daemon(&self) -> bool {
        false
    }

    fn shows_output(&self) -> bool {
        self.shows_output
    }

    fn may_continue<'a>(&'a self, _: &'a Run) -> LocalBoxFuture<'a, Result<(), Halt>> {
        // A person typed the command, so the run needs no further permission.
        Box::pin(async { Ok(()) })
    }

    fn followers<'a>(&'a self, leader: Leader<'a>) -> LocalBoxFuture<'a, Vec<EventTarget>> {
        Box::pin(async move { leader.followers_in_files() })
    }

    fn progress(&self, record: &Record, entry: &Entry) {
        if self.quiet {
            return;
        }
        let Some(step) = StepView::touched_by(&record.journal, entry) else {
            return;
        };
        if let Some(spinner) = self.spinner.take() {
            spinner.finish_and_clear();
        }
        if step.status != StepStatus::Running {
            print_step(&step);
        } else if self.shows_output {
            hint!("  {:7} {:12} {}", step.status, step.id, command_of(&step));
        } else if std::io::stderr().is_terminal() {
            self.spinner.replace(Some(spinner(&step)));
        }
    }

    fn waiting(&self, run: &Run, why: &str) {
        hint!("  run {} waits: {why}", run.name());
    }
}

fn command_of(step: &StepView) -> String {
    text::excerpt(step.command.as_deref().unwrap_or_default(), 60)
}

fn print_step(step: &StepView) {
    let took = time::span(step.duration().unwrap_or_default());
    let said = step
        .error
        .as_ref()
        .or(step.notes.first())
        .or(step.model.as_ref());
    let said = said.map_or_else(|| command_of(step), |said| text::excerpt(said, 200));
    let status = format!("{:7}", step.status);
    let status = tint::of_step(step.status).paint(&status, term::colour_on_stderr());
    let line = format!("  {status} {:12} {took:>6}  {said}", step.id);
    hint!("{}", line.trim_end());
}

fn spinner(step: &StepView) -> ProgressBar {
    let style =
        ProgressStyle::with_template("  {spinner}       {prefix:12} {elapsed:>6}  {wide_msg}");
    let spinner = ProgressBar::new_spinner()
        .with_prefix(step.id.clone())
        .with_message(command_of(step));
    spinner.set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
    spinner.enable_steady_tick(clock::std(MILLISECOND * 100));
    spinner
}

pub async fn runner(context: &Context) -> Result<Rc<Runner>> {
    runner_that_shows(context, false).await
}

pub async fn runner_that_shows(context: &Context, shows_output: bool) -> Result<Rc<Runner>> {
    new_runner(context, context.json, shows_output).await
}

/// Returns a runner that does not show the steps.
pub async fn quiet_runner(context: &Context) -> Result<Rc<Runner>> {
    new_runner(context, true, false).await
}

async fn new_runner(context: &Context, quiet: bool, shows_output: bool) -> Result<Rc<Runner>> {
    let host = Terminal {
        quiet,
        shows_output,
        spinner: RefCell::default(),
    };
    let runner = Rc::new(Runner::new(
        context.home.clone(),
        context.swept_store().await?.clone(),
        context.settings()?,
        Box::new(host),
        context.link()?.clone(),
    )?);
    // Ctrl-C is a person's decision, so it cancels the run. SIGTERM and SIGHUP come from a logout
    // or a shutdown, so they leave the run to be resumed.
    halt_on(&runner, SignalKind::interrupt(), Halt::Cancel)?;
    halt_on(&runner, SignalKind::terminate(), Halt::Shutdown)?;
    halt_on(&runner, SignalKind::hangup(), Halt::Shutdown)?;
    Ok(runner)
}

fn halt_on(runner: &Rc<Runner>, kind: SignalKind, halt: Halt) -> Result<()> {
    let mut signals =
        signal(kind).map_err(|error| failed!("cannot listen for signals: {error}"))?;
    let runner = Rc::downgrade(runner);
    tokio::task::spawn_local(async move {
        signals.recv().await;
        if let Some(runner) = runner.upgrade() {
            runner.halt(halt);
        }
    });
    Ok(())
}

pub fn who() -> Decider {
    let by = std::env::var("USER")
        .or_else(|_| std::env::var("LOGNAME"))
        .unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()));
    Decider {
        by,
        via: format!("cli on {}", crate::settings::project::host_name()),
    }
}

/// Carries a run until it ends or rests, prints the result, and returns its exit code.
pub async fn carry(context: &Context, runner: &Runner, run: Run) -> Result<Code> {
    let detail = drive_in_foreground(context, runner, run).await?;
    if context.json {
        term::json(&detail.json());
    }
    runner.pings.finish(SECOND * 2).await;
    Ok(detail.run.status().exit_code())
}

/// Like `carry`, for a routine that gives each item a run of its own. The exit code and the JSON
/// are those of the worst run, and the JSON lists all of them under `runs`.
pub async fn carry_each(context: &Context, runner: &Runner, first: Run) -> Result<Code> {
    let db = runner.store.read();
    let id = first.id;
    let mut all = vec![drive_in_foreground(context, runner, first).await?];
    for other in crate::ops::runs::of_further_items(db, &db.run(id)?)? {
        all.push(drive_in_foreground(context, runner, db.run(other)?).await?);
    }
    let badness = |detail: &&RunDetail| {
        let status = detail.run.status();
        (
            status == Status::Unknown,
            status.exit_code() == 1,
            status.exit_code(),
            status == Status::Ok,
        )
    };
    let worst = all.iter().max_by_key(badness).unwrap_or(&all[0]);
    if context.json {
        let mut value = worst.json();
        value["runs"] = all.iter().map(RunDetail::json).collect();
        term::json(&value);
    }
    runner.pings.finish(SECOND * 2).await;
    Ok(worst.run.status().exit_code())
}

/// Carries one run and sends its notices. Prints the result too, except with `--json`.
async fn drive_in_foreground(context: &Context, runner: &Runner, run: Run) -> Result<RunDetail> {
    let run = runner.drive_in_foreground(run).await?;
    runner.send_notices(&run).await?;
    let db = runner.store.read();
    crate::store::presence::nudge(&context.home);
    update_questions(runner, &run).await?;
    let detail = RunDetail::load(db, run)?;
    if !context.json {
        print_result(&detail)?;
    }
    Ok(detail)
}

/// Shows the outcome on the run's questions in chats, if no daemon is there to do that.
async fn update_questions(runner: &Runner, run: &Run) -> Result<()> {
    let store = &runner.store;
    let asked = store.read().questions_of(run.id)?;
    if asked.is_empty() || Presence::find(store.read())?.is_some() {
        return Ok(());
    }
    let settings = runner.settings();
    for question in questions::close(store, asked).await? {
        let shown = questions::show_outcome(store, &settings, &question);
        clock::timeout(SECOND * 10, shown).await.transpose()?;
    }
    if run.status() == Status::Waiting {
        hint!(
            "a chat's answers are read only while a daemon runs; start one with `apx daemon start`"
        );
    }
    Ok(())
}

pub fn print_result(detail: &RunDetail) -> Result<()> {
    print_output(detail)?;
    conclude(&detail.run, &format!("run {}", detail.run.name()));
    // The error of a run in doubt already names the two commands that resolve it.
    if detail.run.doubt().is_none() {
        for line in advice_lines(&detail.advice) {
            hint!("  {line}");
        }
    }
    Ok(())
}

/// Returns the advice's warning and suggested commands, with a shell comment after each command
/// whose flag needs explaining.
pub fn advice_lines(advice: &Advice) -> Vec<String> {
    let remark = |choice: &NextCommand| match choice {
        NextCommand::RetryCurrent => "   # if you have changed the routine's file",
        NextCommand::ResolveDone => {
            "   # add --output TEXT if later steps need what it would have printed"
        }
        _ => "",
    };
    let commands = advice
        .lines()
        .into_iter()
        .zip(advice.choices.iter().map(remark));
    let commands = commands.map(|(command, remark)| command + remark);
    advice.warning().into_iter().chain(commands).collect()
}

pub fn conclude(run: &Run, name: &str) {
    let status = tint::of_run(run.status()).paint(&report::label(run), term::colour_on_stderr());
    let took = run.duration().map_or(String::new(), |duration| {
        format!(" in {}", time::span(duration))
    });
    let spent = if run.usage.calls > 0 {
        format!(
            " (tokens {}, cost {})",
            report::tokens(&run.usage),
            report::cost(&run.usage)
        )
    } else {
        String::new()
    };
    let why = run.error().or(run.reason().map(Into::into));
    let why = why.map_or(String::new(), |why| format!(": {}", text::printable(&why)));
    let item = run.item.as_ref().map_or(String::new(), |key| {
        format!(" [{}]", text::excerpt(key, 60))
    });
    hint!(
        "{name} of {}{item}: {status}{took}{spent}{why}",
        run.routine
    );
}

pub fn print_output(detail: &RunDetail) -> Result<()> {
    if let Some(draft) = &detail.draft {
        print_stream(draft.open()?);
    }
    Ok(())
}

/// Copies a stream to stdout, and adds a final line break if it lacks one. Escape sequences are
/// removed if stdout is a terminal. Returns the number of bytes read.
pub fn print_stream(mut reader: impl Read) -> u64 {
    let mut buffer = vec![0; 64 << 10];
    let mut pending = Vec::new();
    let mut last = b'\n';
    let mut total = 0;
    let is_terminal = std::io::stdout().is_terminal();
    while let Ok(length @ 1..) = reader.read(&mut buffer) {
        last = buffer[length - 1];
        total += length as u64;
        pending.extend_from_slice(&buffer[..length]);
        // If the read ended inside a UTF-8 character, those bytes wait for the next read.
        let whole = if is_terminal {
            std::str::from_utf8(&pending)
                .err()
                .filter(|error| error.error_len().is_none())
                .map(|error| error.valid_up_to())
        } else {
            None
        };
        let chunk: Vec<u8> = pending.drain(..whole.unwrap_or(pending.len())).collect();
        if !term::write(&if is_terminal {
            text::printable(&String::from_utf8_lossy(&chunk)).into_bytes()
        } else {
            chunk
        }) {
            break;
        }
    }
    if last != b'\n' {
        term::write(b"\n");
    }
    total
}
