//! Small bar charts of recent runs. An unknown value is drawn as an outline, never as zero.

use super::page::with_separators;
use crate::pipeline::Run;
use crate::report;
use crate::text::time;
use jiff::SignedDuration;
use maud::Markup;
use maud::html;

const HEIGHT: f64 = 32.0;

#[derive(Clone, Copy, PartialEq)]
enum Bar {
    /// The value does not apply to the run. For example, a run that called no model has no cost.
    Absent,
    Unknown,
    Known(f64),
}

impl Bar {
    fn of_calls(run: &Run, unknown_calls: i64, sum: f64) -> Self {
        match (run.usage.calls, unknown_calls) {
            (0, _) => Self::Absent,
            (_, 0) => Self::Known(sum),
            _ => Self::Unknown,
        }
    }

    fn value(&self) -> Option<f64> {
        match self {
            Self::Known(value) => Some(*value),
            _ => None,
        }
    }
}

fn chart(title: &str, bars: &[Bar], slots: usize, word: impl Fn(f64) -> String) -> Markup {
    let peak = bars.iter().filter_map(Bar::value).reduce(f64::max);
    let unknown = bars.iter().filter(|bar| **bar == Bar::Unknown).count();
    let caption = match (peak.map(&word), unknown) {
        (None, 0) => return html! {},
        (None, _) => "unknown".into(),
        (Some(peak), 0) => format!("up to {peak}"),
        (Some(peak), _) => format!("up to {peak}, {unknown} unknown"),
    };
    let height = |value: f64| (value / peak.unwrap_or(1.0) * HEIGHT).max(1.0).round();
    html! {
        figure.chart {
            figcaption { span { (title) } span { (caption) } }
            svg viewBox={ "0 0 " (slots * 10) " " (HEIGHT) } preserveAspectRatio="none"
                role="img" aria-label={ (title) ", " (caption) } {
                @for (bar, x) in bars.iter().rev().zip((1..).step_by(10)) {
                    @if let Some(value) = bar.value() {
                        rect x=(x) y=(HEIGHT - height(value)) width="8" height=(height(value)) {
                            title { (word(value)) }
                        }
                    } @else if *bar == Bar::Unknown {
                        rect.outline x=(x) y="1" width="8" height=(HEIGHT) { title { "unknown" } }
                    }
                }
            }
        }
    }
}

/// Draws a chart of duration, and one of cost or else tokens. `runs` is newest first, and `slots`
/// is the number of bars that a chart has room for.
pub fn charts(runs: &[Run], slots: usize) -> Markup {
    let series = |bar: fn(&Run) -> Bar| runs.iter().map(bar).collect::<Vec<_>>();
    let durations = series(|run| {
        run.duration()
            .map_or(Bar::Absent, |took| Bar::Known(took.as_millis_f64()))
    });
    let dollars = series(|run| Bar::of_calls(run, run.usage.unpriced, run.usage.usd));
    let tokens = series(|run| {
        Bar::of_calls(
            run,
            run.usage.unmetered,
            (run.usage.input_tokens + run.usage.output_tokens) as f64,
        )
    });
    let span = |millis| time::span(SignedDuration::from_millis(millis as i64));
    html! {
        div.charts {
            (chart("Time a run", &durations, slots, span))
            @if dollars.iter().any(|bar| bar.value().is_some()) {
                (chart("Cost a run", &dollars, slots, report::dollars))
            } @else {
                (chart("Tokens a run", &tokens, slots, |count| with_separators(&count.to_string())))
            }
        }
    }
}
