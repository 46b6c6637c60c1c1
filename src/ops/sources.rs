//! Tells a run which of its sources a command such as `apx feed` could read.

use crate::error::Result;
use crate::runner;
use crate::runner::problems::{self, SourceResult};
use crate::settings::Settings;
use crate::store::Store;
use crate::{feed, text};

/// Records which sources could be read. It does nothing outside a run. `results` has one entry for
/// each of `sources`.
pub async fn record_results<T>(
    store: &Store,
    settings: &Settings,
    sources: &[String],
    results: &[Result<T, String>],
) -> Result<()> {
    let Some(step) = runner::this_step(store.read())? else {
        return Ok(());
    };
    let run = store.read().run(step.run)?;
    let routine = store.read().redacted_routine(run.definition.as_ref())?;
    let mask = settings.mask_with(routine.iter().flat_map(|routine| routine.secret_names()));
    let masked = |text: &str| text::excerpt(&mask.text(text), 300);
    let result = |(source, result): (&String, &Result<_, String>)| {
        (
            feed::name(&masked(source)),
            result.as_ref().err().map(|why| masked(why)),
        )
    };
    let results: Vec<SourceResult> = sources.iter().zip(results).map(result).collect();
    store
        .write(move |db| problems::note_sources(db, step.run, &results))
        .await
}
