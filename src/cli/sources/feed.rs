//! `apx feed`: prints the entries of feeds.

use crate::cli::{Code, Context};
use crate::error::{Result, failed};
use crate::runner::feed_reports;
use crate::sources::feed;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "URL|FILE", required = true)]
    sources: Vec<String>,
}

pub async fn run(context: &Context, Args { sources }: Args) -> Result<Code> {
    let report_file = feed_reports::wanted_file();
    let results =
        super::read_all(&sources, |source| feed::read(source, report_file.is_some())).await;
    if let (1, Some(Err(why))) = (sources.len(), results.first()) {
        return Err(failed!("{}", super::failure(&sources[0], why)));
    }
    super::report_failures(context, &sources, &results).await?;
    if let Some(file) = report_file {
        for (source, result) in sources.iter().zip(&results) {
            feed_reports::add(&file, &feed::report(source, result.as_ref().ok()))?;
        }
    }
    let feeds: Vec<_> = results.into_iter().flatten().collect();
    if feeds.is_empty() {
        return Err(failed!("no feed could be read"));
    }
    let has_failure = feeds.len() < sources.len();
    let entries = feed::merge(feeds);
    if entries.is_empty() && has_failure {
        return Err(failed!(
            "not every feed could be read, and the others are empty"
        ));
    }
    super::print_lines(context, &entries);
    Ok(0)
}
