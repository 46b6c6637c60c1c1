use super::{Code, Context};
use crate::error::Result;
use crate::report::Overview;
use crate::sys::term::{self, Tint, say};
use crate::{report, text};

/// So that it all fits one screen. `--json` has every one.
const MAX_SHOWN: usize = 6;

pub async fn run(context: &Context) -> Result<Code> {
    let mut overview = Overview::gather(
        &context.home,
        context.swept_store().await?.read(),
        &context.settings()?,
    )?;
    if let Some(project) = context.narrowed()? {
        overview.narrow(&project.name);
    }
    context.report(overview.json(), || print(&overview))?;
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

fn print(overview: &Overview) {
    let now = overview.now;
    let needs = &overview.needs;
    say!(
        "{}",
        if needs.is_empty() {
            Tint::Good.on("Nothing needs you.")
        } else {
            Tint::Warn.on(&format!("Needs you ({})", needs.len()))
        }
    );
    for need in needs.iter().take(MAX_SHOWN) {
        say!(
            "  {}{}",
            Tint::Bold.on(&need
                .subject()
                .map_or(String::new(), |subject| text::printable(&subject) + ": ")),
            text::excerpt(&need.message, 220)
        );
        say!("      {}", text::printable(&need.commands.join("   or   ")));
    }
    more(needs.len());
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
                format!("run {}", run.id).into(),
                detail.progress(now).unwrap_or_default().into(),
            ]
        });
        term::table(None, rows);
        more(overview.running.len());
    }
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
        Tint::Bold.on("Today:"),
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
