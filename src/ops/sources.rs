//! Tells a run which of its sources a command such as `apx feed` could read.

use crate::error::Result;
use crate::runner;
use crate::runner::problems::{self, SourceResult};
use crate::settings::Settings;
use crate::sources::fetch;
use crate::store::Store;
use crate::text;

/// Records which sources could be read. It does nothing outside a run.
pub async fn record_results(
    store: &Store,
    settings: &Settings,
    results: &[SourceResult],
) -> Result<()> {
    let Some(step) = runner::this_step(store.read())? else {
        return Ok(());
    };
    let run = store.read().run(step.run)?;
    let routine = store.read().redacted_routine(run.definition.as_ref())?;
    let mask = settings.mask_with(routine.iter().flat_map(|routine| routine.secret_names()));
    let masked = |text: &str| text::excerpt(&mask.text(text), 300);
    let result = |(name, failure): &SourceResult| {
        (
            fetch::identity(&masked(name)),
            failure.as_deref().map(masked),
        )
    };
    let results: Vec<SourceResult> = results.iter().map(result).collect();
    store
        .write(move |db| problems::note_sources(db, step.run, &results))
        .await
}
