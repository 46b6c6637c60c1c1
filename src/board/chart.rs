//! Small bar charts of recent runs. A value that is not known is a gap in the bars, never a zero.

use crate::pipeline::Run;
use crate::report;
use crate::text::time;
use jiff::SignedDuration;
use maud::{Markup, html};

const HEIGHT: f64 = 32.0;

fn bars(title: &str, values: &[Option<f64>], slots: usize, word: impl Fn(f64) -> String) -> Markup {
    let Some(peak) = values.iter().flatten().copied().reduce(f64::max) else {
        return html! {};
    };
    let caption = format!("up to {}", word(peak));
    html! {
        figure.chart {
            figcaption { span { (title) } span { (caption) } }
            svg viewBox={ "0 0 " (slots * 10) " " (HEIGHT) } preserveAspectRatio="none" role="img"
            aria-label={ (title) " of recent runs, " (caption) } {
                @for (index, value) in values.iter().rev().enumerate() {
                    @if let Some(value) = value {
                        @let height = if peak > 0.0 { (value / peak * HEIGHT).max(1.0).round() }
                        else { 1.0 };
                        rect x=(index * 10 + 1) y=(HEIGHT - height) width="8" height=(height) {
                            title { (word(*value)) }
                        }
                    }
                }
            }
        }
    }
}

/// `runs` is newest first.
pub fn charts(runs: &[Run], slots: usize) -> Markup {
    let series = |value: fn(&Run) -> Option<f64>| runs.iter().map(value).collect::<Vec<_>>();
    let dollars =
        series(|run| (run.usage.calls > 0 && run.usage.unpriced == 0).then_some(run.usage.usd));
    let tokens = series(|run| {
        (run.usage.calls > 0 && run.usage.unmetered == 0)
            .then_some((run.usage.input_tokens + run.usage.output_tokens) as f64)
    });
    html! {
        div.charts {
            (bars("Duration", &series(|run| run.duration().map(|took| took.as_millis_f64())), slots, |took| time::span(SignedDuration::from_millis(took as i64))))
            @if dollars.iter().any(Option::is_some) {
                (bars("Cost", &dollars, slots, report::dollars))
            } @else {
                (bars("Tokens", &tokens, slots, |count| count.to_string()))
            }
        }
    }
}
