//! `apx status`: prints what needs a person, what is running and what is next.

use super::{Code, Context};
use crate::error::Result;
use crate::report::needs::{self, Line};
use crate::report::remote::RemoteRun;
use crate::report::{Activity, Overview, RoutineRow};
use crate::store::Reader;
use crate::sys::term::{self, Tint, say};
use crate::{report, text};

/// The most entries shown in each section, so that the status fits one screen. `--json` has all.
const MAX_SHOWN: usize = 6;

#[derive(clap::Args)]
pub struct Args {
    /// Print metrics in Prometheus's text format, and exit 0 whatever they say
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

pub async fn run(context: &Context, args: Args) -> Result<Code> {
    let db = context.swept_store().await?.read();
    let current = context.project().ok();
    let shared = context.shared_view().await?;
    let mut overview = Overview::gather(
        &context.home,
        db,
        &context.settings()?,
        current.as_ref(),
        &shared,
    )?;
    if let Some(project) = context.narrowed()? {
        overview.narrow(&project.name);
    }
    if args.prometheus {
        term::write(report::prometheus(&overview, db)?.as_bytes());
        return Ok(0);
    }
    if context.json {
        term::json(&overview.json(db)?)
    } else {
        print_needs(db, &overview.needs)?;
        print(&overview)
    }
    Ok(if overview.needs.is_empty() { 0 } else { 3 })
}

fn more(total: usize) {
    if total > MAX_SHOWN {
        say!(
            "  … and {} more; see `apx board` or `apx status --json`",
            total - MAX_SHOWN
        );
    }
}

fn print_needs(db: &Reader, lines: &[Line]) -> Result<()> {
    if lines.is_empty() {
        say!("{}", Tint::Good.on("Nothing needs you."));
        return Ok(());
    }
    say!(
        "{}",
        Tint::Warn.on(&format!("Needs you ({})", needs::count_problems(lines)))
    );
    let (shown, rest) = lines.split_at(lines.len().min(MAX_SHOWN));
    for need in needs::in_words(db, shown)? {
        let subject = need
            .subject()
            .map_or(String::new(), |subject| text::printable(&subject) + ": ");
        say!(
            "  {}{}",
            Tint::Bold.on(&subject),
            text::excerpt(&need.message, 220)
        );
        say!("      {}", text::printable(&need.commands.join("   or   ")));
    }
    if !rest.is_empty() {
        let of_kind =
            |lines: &[Line]| format!("{} {}", needs::count_problems(lines), lines[0].kind());
        let kinds: Vec<String> = rest
            .chunk_by(|a, b| a.kind() == b.kind())
            .map(of_kind)
            .collect();
        say!(
            "  … and {} more ({}); see `apx board` or `apx status --json`",
            needs::count_problems(rest),
            kinds.join(", ")
        );
    }
    Ok(())
}

fn print(overview: &Overview) {
    let now = overview.now;
    if !overview.running.is_empty() || overview.queued > 0 {
        say!(
            "\n{}",
            Tint::Bold.on(&format!(
                "Running ({}, and {} queued)",
                overview.running.len(),
                overview.queued
            )
            .replace(", and 0 queued", ""))
        );
        let rows = overview.running.iter().take(MAX_SHOWN).map(|detail| {
            let run = &detail.run;
            [
                format!("  {}/{}", run.project, run.routine).into(),
                format!("run {}", run.name()).into(),
                detail.progress(now).unwrap_or_default().into(),
            ]
        });
        term::table(None, rows);
        more(overview.running.len());
    }
    print_elsewhere(overview);
    if let upcoming @ [_, ..] = &overview.upcoming(5)[..] {
        say!("\n{}", Tint::Bold.on("Next"));
        term::table(
            None,
            upcoming.iter().map(|row| {
                [
                    format!("  {}/{}", row.project, row.name).into(),
                    row.next_in_words(now, &overview.zone).into(),
                ]
            }),
        );
    }
    print_paused(overview);
    for (_, remark) in &overview.remarks {
        say!("\n{}", text::printable(remark));
    }
    let usage = &overview.usage;
    let spent = if usage.calls > 0 {
        format!(
            "; tokens {}, cost {}",
            report::tokens(usage),
            report::cost(usage)
        )
    } else {
        String::new()
    };
    say!(
        "\n{} {}{spent}",
        Tint::Bold.on(if overview.routines.iter().any(RoutineRow::is_shared) {
            "Today, on this machine:"
        } else {
            "Today:"
        }),
        overview.today_in_words()
    );
    say!(
        "{} {}; {}",
        Tint::Bold.on("Daemon:"),
        overview.daemon_in_words(),
        text::count(overview.routines.len(), "routine")
    );
    if overview.routines.is_empty() {
        say!("\nStart with `apx init`, which writes three routines to try.");
    }
}

fn print_elsewhere(overview: &Overview) {
    let count = overview.active_elsewhere().count();
    if count == 0 {
        return;
    }
    say!(
        "\n{}",
        Tint::Bold.on(&format!("On other machines ({count})"))
    );
    let cells = |found: &RemoteRun| {
        [
            format!("  {}", found.routine).into(),
            found.status.as_str().into(),
            found.headline.clone().into(),
        ]
    };
    term::table(None, overview.active_elsewhere().take(MAX_SHOWN).map(cells));
    more(count);
}

fn print_paused(overview: &Overview) {
    let is_paused = |row: &&RoutineRow| row.activity == Activity::Paused && !row.state.paused;
    let paused: Vec<&RoutineRow> = overview.routines.iter().filter(is_paused).collect();
    if paused.is_empty() {
        return;
    }
    say!("\n{}", Tint::Bold.on(&format!("Paused ({})", paused.len())));
    let cells = |row: &&RoutineRow| {
        [
            format!("  {}/{}", row.project, row.name).into(),
            row.next_in_words(overview.now, &overview.zone).into(),
        ]
    };
    term::table(None, paused.iter().take(MAX_SHOWN).map(cells));
    more(paused.len());
}
