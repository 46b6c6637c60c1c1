//! `apx page`: prints web pages as Markdown.

use crate::cli::{Code, Context};
use crate::error::{Result, failed, invalid};
use crate::sources::fetch::{self, FetchError, Reach};
use crate::sources::page::{self, PageError, Part};
use crate::sys::term::say;
use crate::text;
use serde_json::json;

const STDIN: &str = "-";

#[derive(clap::Args)]
pub struct Args {
    /// The pages' addresses, or - for HTML on stdin
    #[arg(value_name = "URL", required = true)]
    pages: Vec<String>,
    /// Print the whole page, even if it has an article
    #[arg(long)]
    whole: bool,
    /// Print only what this CSS selector matches. No match is a failure
    #[arg(long, value_name = "CSS", conflicts_with = "whole")]
    select: Option<String>,
    /// Allow addresses of this machine and of private networks
    #[arg(long)]
    local: bool,
}

pub async fn run(context: &Context, args: Args) -> Result<Code> {
    let part = match &args.select {
        Some(selector) => {
            page::matcher(selector).map_err(|why| invalid!("--select: {why}"))?;
            Part::Selected(selector.clone())
        }
        None if args.whole => Part::Whole,
        None => Part::Article,
    };
    let reach = if args.local {
        Reach::Any
    } else {
        Reach::Public
    };
    let results = super::read_all(&args.pages, |address| read(address, reach, &part)).await;
    let pages = || args.pages.iter().zip(&results);
    // With a selector, each page was chosen for one part of it, and so none may be missing.
    let must_all_be_read = args.select.is_some() || args.pages.len() == 1;
    for (address, result) in pages() {
        if let (true, Err(why)) = (must_all_be_read, result) {
            return Err(failed!("{}", super::failure(address, why)));
        }
    }
    super::report_failures(context, &args.pages, &results).await?;
    if results.iter().all(Result::is_err) {
        return Err(failed!("no page could be read"));
    }
    let as_json = pages().map(|(address, result)| match result {
        Ok(text) => json!({ "url": fetch::name(address), "text": text }),
        Err(why) => json!({ "url": fetch::name(address), "error": why.to_string() }),
    });
    let is_bare = args.pages.len() == 1 && (args.select.is_some() || args.pages[0] == STDIN);
    context.report(as_json.collect(), || {
        let sections = pages().map(|(address, result)| match result {
            Ok(text) if is_bare => text.clone(),
            Ok(text) => format!("Source: {}\n\n{text}", fetch::name(address)),
            Err(why) => format!("Not read: {}", super::failure(address, why)),
        });
        say!(
            "{}",
            text::printable(&Vec::from_iter(sections).join("\n\n---\n\n"))
        );
    })
}

async fn read(address: &str, reach: Reach, part: &Part) -> Result<String, PageError> {
    let fetched = if address == STDIN {
        fetch::from_reader(std::io::stdin().lock())?
    } else {
        let url = fetch::web_address(address).ok_or_else(|| {
            "it is no address that starts with https://; for a file, write `apx page - < FILE`"
                .to_owned()
        })?;
        let fetched = fetch::get(url, page::ACCEPT, |_| Ok(reach)).await;
        fetched.map_err(|error| match error {
            FetchError::NotPublic(why) => format!("{why}; if you trust the link, give --local"),
            error => error.to_string(),
        })?
    };
    page::text(fetched, part.clone()).await
}
