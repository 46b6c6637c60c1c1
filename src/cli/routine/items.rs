//! `routine items`: lists the item keys that a routine remembers, or frees them.

use crate::cli::{Code, Context};
use crate::error::{Result, invalid};
use crate::ops::items::Keys;
use crate::settings::routine_files;
use crate::store::StoredItem;
use crate::sys::term::{self, say};
use crate::text;
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// Let this key be worked on again
    #[arg(
        long,
        value_name = "KEY",
        allow_hyphen_values = true,
        conflicts_with = "retry"
    )]
    forget: Option<String>,
    /// Free every key that was set aside
    #[arg(long)]
    retry: bool,
    /// How many to list
    #[arg(short = 'n', long, default_value_t = 100)]
    limit: usize,
}

pub async fn run(context: &Context, args: Args) -> Result<Code> {
    let project = context.project()?;
    let store = context.swept_store().await?;
    let name = &args.name;
    let Some(keys) = Keys::of(store.read(), &project, name)? else {
        if routine_files::load(&project.routines(), name)?
            .routine
            .source()
            .is_none()
        {
            return Err(invalid!("{name} has no `items`, so it remembers no keys"));
        }
        if args.forget.is_some() {
            return Err(invalid!("{name} has listed no items yet"));
        }
        return context.report(json!([]), || say!("{name} has listed no items yet"));
    };
    if let Some(key) = args.forget {
        keys.forget(store, key.clone()).await?;
        return context.report(json!({ "freed": 1 }), || {
            say!(
                "{} is free for the next run that is offered it",
                text::excerpt(&key, 80)
            )
        });
    }
    if args.retry {
        let freed = keys.retry(store).await?;
        return context.report(json!({ "freed": freed }), || {
            say!("freed {} for the next run", text::count(freed, "item"))
        });
    }
    let listed = keys.list(store.read(), args.limit)?;
    let run_of = |item: &StoredItem| item.state.run.map(|id| id.to_string());
    let value = listed.iter().map(|item| {
        json!({
            "key": item.key,
            "status": item.state.status,
            "failures": item.state.failures,
            "run": run_of(item),
        })
    });
    let cells = |item: &StoredItem| {
        [
            item.state.status.as_str().into(),
            run_of(item).unwrap_or("-".into()).into(),
            item.state.failures.to_string().into(),
            text::printable(&item.key).into(),
        ]
    };
    context.report(value.collect(), || {
        term::table(
            Some(["STATUS", "RUN", "FAILURES", "KEY"]),
            listed.iter().map(cells),
        )
    })
}
