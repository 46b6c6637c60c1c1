//! Runs in this terminal: shows each step as it goes, and turns Ctrl-C into a cancel.

use super::{Code, Context};
use crate::cli::tint;
use crate::error::{Result, failed};
use crate::pipeline::{Decider, Status, Step, StepStatus};
use crate::report::RunDetail;
use crate::routine::Trigger;
use crate::runner::{Halt, Host, Runner};
use crate::settings::project::Project;
use crate::settings::{Settings, routine_files};
use crate::store::{Db, Run, Stream, Subject};
use crate::sys::term::hint;
use crate::sys::{clock, term};
use crate::{report, text};
use indicatif::ProgressBar;
use std::cell::RefCell;
use std::io::{IsTerminal, Read};
use std::rc::Rc;
use std::sync::Arc;
use tokio::signal::unix::{SignalKind, signal};

struct Terminal {
    quiet: bool,
    spinner: RefCell<Option<ProgressBar>>,
}

impl Host for Terminal {
    fn is_daemon(&self) -> bool {
        false
    }

    fn followers(
        &self,
        project: &Project,
        routine: &str,
        settings: &Settings,
    ) -> Vec<Arc<Subject>> {
        let (trigger, mask) = (Trigger::After(routine.into()), &settings.mask);
        let follower = |_: &str, loaded: Result<routine_files::Loaded>| {
            loaded
                .ok()
                .filter(|loaded| loaded.routine.triggers.contains(&trigger))
                .map(|loaded| Arc::new(project.subject(&loaded, mask)))
        };
        routine_files::load_all(&project.routines(), follower)
            .into_iter()
            .flatten()
            .flatten()
            .collect()
    }

    fn step(&self, _: &Run, step: &Step) {
        self.spinner
            .take()
            .inspect(|spinner| spinner.finish_and_clear());
        let command = text::excerpt(step.detail.command.as_deref().unwrap_or_default(), 60);
        if self.quiet {
        } else if step.status != StepStatus::Running {
            let took = clock::span(step.finished_at.unwrap_or(step.started_at) - step.started_at);
            let said = step
                .error
                .clone()
                .or(step.detail.notes.first().cloned())
                .or(step.detail.model.clone())
                .unwrap_or(command);
            let status = tint::of_step(step.status)
                .paint(&format!("{:7}", step.status), term::colour_on_stderr());
            hint!(
                "{}",
                format!(
                    "  {status} {:12} {took:>6}  {}",
                    step.id,
                    text::excerpt(&said, 200)
                )
                .trim_end()
            );
        } else if std::io::stderr().is_terminal() {
            let style = indicatif::ProgressStyle::with_template(
                "  {spinner}       {prefix:12} {elapsed:>6}  {wide_msg}",
            );
            let spinner = ProgressBar::new_spinner()
                .with_prefix(step.id.clone())
                .with_message(command);
            spinner
                .set_style(style.unwrap_or_else(|_| indicatif::ProgressStyle::default_spinner()));
            spinner.enable_steady_tick(clock::std(100));
            self.spinner.replace(Some(spinner));
        }
    }

    fn waiting(&self, run: &Run, why: &str) {
        hint!("  run {} waits: {why}", run.id);
    }
}

pub async fn runner(context: &Context) -> Result<Rc<Runner>> {
    let host = Terminal {
        quiet: context.json,
        spinner: RefCell::default(),
    };
    let runner = Rc::new(Runner::new(
        context.home.clone(),
        context.swept_store().await?.clone(),
        context.settings()?,
        Box::new(host),
    )?);
    for kind in [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ] {
        let mut signals =
            signal(kind).map_err(|error| failed!("cannot listen for signals: {error}"))?;
        let runner = Rc::downgrade(&runner);
        tokio::task::spawn_local(async move {
            signals.recv().await;
            // Ctrl-C is a person's decision. The others come from a logout or a shutdown, and leave the run to be resumed.
            runner.upgrade().inspect(|runner| {
                runner.halt(if kind == SignalKind::interrupt() {
                    Halt::Cancel
                } else {
                    Halt::Shutdown
                })
            });
        });
    }
    Ok(runner)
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

/// Carries a run as far as it goes, and reports it.
pub async fn carry(context: &Context, runner: &Runner, run: Run) -> Result<Code> {
    let run = runner.see_through(run).await?;
    let db = runner.store.read();
    crate::store::presence::nudge(&context.home);
    if db.cards()?.iter().any(|card| card.run == run.id) {
        let settings = runner.settings();
        let _ = tokio::time::timeout(
            clock::std(10_000),
            crate::delivery::telegram::card::close_decided(&runner.store, &settings),
        )
        .await;
        if run.status == Status::Waiting && crate::store::presence::Presence::find(db)?.is_none() {
            hint!("the buttons work only while a daemon runs; start one with `apx daemon start`");
        }
    }
    let detail = RunDetail::load(db, run)?;
    if context.json {
        term::json(&detail.json(db));
    } else {
        print_output(db, &detail)?;
        conclude(&detail.run, &format!("run {}", detail.run.id));
        crate::runner::advice(&detail.run)
            .iter()
            .filter(|_| detail.run.unsettled.is_none())
            .for_each(|command| hint!("  {}", explained(command)));
    }
    Ok(detail.run.status.exit_code())
}

/// A suggested command, with a comment where its flag is not plain.
pub fn explained(command: &str) -> String {
    let remark = match command.rsplit(' ').next() {
        Some("--current") => "   # if you have changed the routine's file",
        Some("--done") => "   # add --output TEXT if later steps need what it would have printed",
        _ => "",
    };
    format!("{command}{remark}")
}

pub fn conclude(run: &Run, name: &str) {
    let status = tint::of_run(run.status).paint(&report::label(run), term::colour_on_stderr());
    let took = run.duration().map_or(String::new(), |duration| {
        format!(" in {}", clock::span(duration))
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
    let why = run
        .error
        .as_ref()
        .or(run.reason.as_ref())
        .map_or(String::new(), |why| format!(": {}", text::printable(why)));
    hint!("{name} of {}: {status}{took}{spent}{why}", run.routine);
}

pub fn print_output(db: &Db, detail: &RunDetail) -> Result<()> {
    detail.draft().map_or(Ok(()), |draft| {
        db.open_blob(detail.run.id, draft, Stream::Output)
            .map(print_stream)
            .map(drop)
    })
}

/// Copies a stream to stdout, ending its last line. A terminal gets no escapes from it. Gives its length.
pub fn print_stream(mut reader: impl Read) -> u64 {
    let (mut buffer, mut pending, mut last, mut total) = (vec![0; 64 << 10], Vec::new(), b'\n', 0);
    let is_terminal = std::io::stdout().is_terminal();
    while let Ok(length @ 1..) = reader.read(&mut buffer) {
        (last, total) = (buffer[length - 1], total + length as u64);
        pending.extend_from_slice(&buffer[..length]);
        // A character that the read has cut in two waits for its other half.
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
