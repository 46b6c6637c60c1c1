//! The daemon's log: JSON lines in a bounded file, and the same on the terminal, as text unless
//! JSON is asked for.

use super::echo::Echo;
use crate::pipeline::{Advice, Run, Status};
use crate::settings::home::Home;
use crate::sys::term::Tint;
use crate::sys::{clock, term};
use crate::text::mask::Mask;
use crate::text::{self, time};
use serde_json::Value;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use tracing::{info, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// At this size the file becomes `daemon.log.1`, in place of the one before.
const MAX_FILE: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Text,
    Json,
    FileOnly,
}

struct Log {
    path: PathBuf,
    file: Option<File>,
    style: Style,
    echo: Echo,
    mask: Mask,
    zone: jiff::tz::TimeZone,
}

static LOG: Mutex<Option<Log>> = Mutex::new(None);

fn with_log(work: impl FnOnce(&mut Log)) {
    if let Ok(mut log) = LOG.lock() {
        log.as_mut().map(work);
    }
}

pub fn start(home: &Home, style: Style) {
    if let Ok(mut log) = LOG.lock() {
        *log = Some(Log {
            path: home.log_file(),
            file: None,
            style,
            echo: Echo::new(style == Style::Json),
            mask: Mask::default(),
            zone: clock::system_zone(),
        });
    }
    let json = tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_target(false)
        .with_current_span(false)
        .with_span_list(false);
    let _ = json
        .with_writer(|| Line)
        .finish()
        .with(Targets::new().with_target("apx", tracing::Level::INFO))
        .try_init();
}

pub fn set_mask(mask: Mask) {
    with_log(|log| log.mask = mask);
}

/// Logs a fatal error to the file only. The CLI prints it on the terminal, as for any command.
pub fn last_words(error: &str) {
    with_log(|log| log.style = Style::FileOnly);
    tracing::error!("cannot run: {error}");
}

/// Gives the terminal a moment to take the last lines.
pub fn finish() {
    with_log(|log| log.echo.finish());
}

pub fn older(path: &Path) -> PathBuf {
    path.with_extension("log.1")
}

struct Line;

impl Write for Line {
    /// `event` is always one whole log event. Errors are ignored, since a broken log must not stop
    /// the daemon.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        with_log(|log| {
            let line = log.mask.bytes(event);
            if log
                .file
                .as_ref()
                .and_then(|file| file.metadata().ok())
                .is_some_and(|file| file.len() > MAX_FILE)
            {
                let _ = std::fs::rename(&log.path, older(&log.path));
                log.file = None;
            }
            log.file = log.file.take().or_else(|| {
                File::options()
                    .append(true)
                    .create(true)
                    .open(&log.path)
                    .ok()
            });
            let _ = log.file.as_mut().map(|file| file.write_all(&line));
            match log.style {
                Style::Json => log.echo.send(line),
                Style::Text => {
                    let text = render(
                        &String::from_utf8_lossy(&line),
                        &log.zone,
                        term::colour_on_stderr(),
                    );
                    log.echo.send((text + "\n").into());
                }
                Style::FileOnly => {}
            }
        });
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn render(line: &str, zone: &jiff::tz::TimeZone, colour: bool) -> String {
    let Ok(event) = serde_json::from_str::<Value>(line) else {
        return text::printable(line.trim_end());
    };
    let field = |name: &str| event[name].as_str().unwrap_or_default();
    let at = field("timestamp")
        .parse::<jiff::Timestamp>()
        .unwrap_or_default();
    let tint = match field("level") {
        "ERROR" => Tint::Bad,
        "WARN" => Tint::Warn,
        _ => Tint::Dim,
    };
    let subject = [field("project"), field("routine")]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("/");
    let subject = subject
        + &event["run"]
            .as_i64()
            .map_or(String::new(), |id| format!(" run {id}"));
    format!(
        "{} {} {}{}",
        Tint::Dim.paint(
            &time::zoned(at, zone)
                .strftime("%Y-%m-%d %H:%M:%S")
                .to_string(),
            colour
        ),
        tint.paint(&format!("{:5}", field("level")), colour),
        if subject.is_empty() {
            subject
        } else {
            Tint::Bold.paint(&format!("{}: ", text::printable(&subject)), colour)
        },
        text::excerpt(field("message"), 2000),
    )
}

/// Logs a run that has ended, rests, or was not started. `output` is shown if the run has no error
/// or reason of its own.
pub fn run(run: &Run, output: Option<String>) {
    let took = run.duration().map_or(String::new(), |duration| {
        format!(" in {}", time::span(duration))
    });
    let said = run.error().or(run.reason().map(str::to_owned)).or(output
        .map(|output| text::excerpt(&output, 100))
        .filter(|output| !output.is_empty()));
    let mut message = format!(
        "{}{took}{}",
        run.status(),
        said.map_or(String::new(), |said| format!(": {said}"))
    );
    if run.status() == Status::Waiting {
        message += &format!(
            "; decide with `{}`",
            Advice::new(run, None).lines().join("` or `")
        );
    }
    let Run {
        project, routine, ..
    } = run;
    let status = run.status().as_str();
    let duration_ms = run.duration().map(time::millis);
    if run.status().is_failure() || run.status() == Status::Missed {
        warn!(
            project,
            routine,
            run = run.id,
            status,
            duration_ms,
            "{message}"
        );
    } else {
        info!(
            project,
            routine,
            run = run.id,
            status,
            duration_ms,
            "{message}"
        );
    }
}
