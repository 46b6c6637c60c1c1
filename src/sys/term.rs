//! Printing: colour, tables, and a stdout whose closing is no error.

use std::io::{IsTerminal, Write};
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy, PartialEq)]
pub enum Tint {
    Plain,
    Good,
    Warn,
    Bad,
    Dim,
    Bold,
}

fn wants_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn colour_on_stdout() -> bool {
    std::io::stdout().is_terminal() && wants_colour()
}

pub fn colour_on_stderr() -> bool {
    std::io::stderr().is_terminal() && wants_colour()
}

impl Tint {
    pub fn paint(self, text: &str, colour: bool) -> String {
        let code = match self {
            Self::Good => 32,
            Self::Warn => 33,
            Self::Bad => 31,
            Self::Dim => 2,
            Self::Bold => 1,
            Self::Plain => 0,
        };
        if colour && code != 0 {
            format!("\x1b[{code}m{text}\x1b[0m")
        } else {
            text.into()
        }
    }

    /// Colours `text` if stdout supports colour.
    pub fn on(self, text: &str) -> String {
        self.paint(text, colour_on_stdout())
    }
}

/// Writes to stdout, and returns whether anyone is still reading. A closed pipe is not fatal, since
/// it must not stop a run halfway.
pub fn write(bytes: &[u8]) -> bool {
    let mut stdout = std::io::stdout().lock();
    if let Err(error) = stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        let _ = FAILURE.set(error);
    }
    is_read()
}

static FAILURE: std::sync::OnceLock<std::io::Error> = std::sync::OnceLock::new();

pub fn is_read() -> bool {
    FAILURE.get().is_none()
}

/// Returns the error that lost output, unless it was just a closed pipe.
pub fn failure() -> Option<&'static std::io::Error> {
    FAILURE
        .get()
        .filter(|error| error.kind() != std::io::ErrorKind::BrokenPipe)
}

pub fn write_stderr(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Prints a line on stdout.
macro_rules! say {
    ($($arg:tt)*) => {{ $crate::sys::term::write((format!($($arg)*) + "\n").as_bytes()); }};
}

/// Prints a line on stderr.
macro_rules! hint {
    ($($arg:tt)*) => { $crate::sys::term::write_stderr(&format!($($arg)*)) };
}

pub(crate) use hint;
pub(crate) use say;

pub fn json(value: &impl serde::Serialize) {
    say!(
        "{}",
        serde_json::to_string_pretty(value).unwrap_or_default()
    );
}

pub struct Cell(pub String, pub Tint);

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self(text.into(), Tint::Plain)
    }
}

/// Prints aligned columns, with escape sequences and line breaks removed from the cells. On a
/// terminal, the last column is truncated to fit.
pub fn table<const N: usize>(header: Option<[&str; N]>, rows: impl IntoIterator<Item = [Cell; N]>) {
    let clean = |row: [Cell; N]| {
        row.map(|Cell(text, tint)| {
            Cell(
                if text.contains(char::is_control) || text.contains(crate::text::reorders_text) {
                    crate::text::excerpt(&text, 400)
                } else {
                    text
                },
                tint,
            )
        })
    };
    let header = header.map(|names| names.map(|name| Cell(name.into(), Tint::Dim)));
    let rows: Vec<[Cell; N]> = header
        .into_iter()
        .chain(rows.into_iter().map(clean))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].0.width())
            .max()
            .unwrap_or(0)
    });
    let screen = rustix::termios::tcgetwinsize(std::io::stdout())
        .ok()
        .filter(|size| size.ws_col > 0);
    let room = screen.map(|size| {
        usize::from(size.ws_col)
            .saturating_sub(widths[..N - 1].iter().map(|width| width + 2).sum())
            .max(20)
    });
    let colour = colour_on_stdout();
    let mut out = String::new();
    for row in rows {
        for (column, Cell(text, tint)) in row.iter().enumerate() {
            match room.filter(|room| column == N - 1 && text.width() > *room) {
                Some(room) => out += &tint.paint(&crate::text::excerpt(text, room - 1), colour),
                None => {
                    out +=
                        &(tint.paint(text, colour) + &" ".repeat(widths[column] + 2 - text.width()))
                }
            }
        }
        out.truncate(out.trim_end_matches(' ').len());
        out.push('\n');
    }
    write(out.as_bytes());
}
