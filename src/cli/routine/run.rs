//! `routine run`: starts a run or a dry run by hand.

use crate::cli::{Code, Context, foreground};
use crate::error::{Result, invalid};
use crate::ops::runs;
use crate::pipeline::RoutineName;
use crate::routine::ItemGrouping;
use crate::routine::items::Items;
use crate::runner::RoutineSnapshot;
use crate::settings::routine_files;
use crate::store::StoredOutput;
use crate::text;

const EXAMPLES: &str = "\
Examples:
  apx routine run weekly-post
  apx routine run weekly-post --dry-run --reply 'A made-up draft'    try it with no model and no \
                        delivery

The output goes to stdout and the steps to stderr.
Exit codes: 0 ok or skipped, 1 failed, 2 invalid, 3 waiting for an approval or unknown.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    name: String,
    /// Run the pre commands, the model and the checks, and only show the rest
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    trial: super::trial::Args,
    /// Run as if it were this time, such as 2027-01-31T09:00
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Run only this value of `for_each`
    #[arg(long, value_name = "VALUE")]
    item: Option<String>,
    /// Stand in for a trigger's event
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    payload: Option<String>,
    /// Show on stderr what each step prints, as it does
    #[arg(short, long)]
    verbose: bool,
}

pub async fn run(context: &Context, args: Args) -> Result<Code> {
    let project = if args.dry_run {
        context.project()?
    } else {
        context.project_to_change().await?
    };
    let loaded = routine_files::load(&project.routines(), &args.name)?;
    args.trial.check(&loaded.routine)?;
    crate::settings::sources::require_agent_folder(&project, &loaded.routine)
        .map_err(|error| invalid!("{}: {error}", loaded.path.display()))?;
    let is_for_one_value = args.item.is_some();
    let settings = context.settings()?;
    let claim = args
        .item
        .map(|value| one_value(&loaded.routine, &value, &settings.mask))
        .transpose()?;
    crate::cli::daemon::warn_if_unregistered(context, &project, loaded.routine.runs_by_itself())?;
    if let Some(warning) = crate::check::delivery::warning(&project, &loaded.routine) {
        crate::sys::term::hint!("warning: {warning}");
    }
    let routine = RoutineSnapshot::new(project.into(), &loaded, &settings.mask);
    let mask = settings.mask_with(loaded.routine.secret_names());
    let payload = args
        .payload
        .map(|text| StoredOutput::masked(text.as_bytes(), &mask));
    let zone = routine.timing.zone(&settings.zone()).clone();
    let at = args
        .at
        .map(|text| text::time::Moment::parse(&text)?.in_zone(&zone))
        .transpose()
        .map_err(crate::error::Error::Invalid)?;
    let manual = crate::runner::intake::Manual {
        payload,
        claim,
        slot: at,
        at,
    };
    if args.dry_run {
        let runner = foreground::runner_that_shows(context, args.verbose).await?;
        return super::trial::run(context, &runner, routine, manual, args.trial).await;
    }
    if routine.timing.runs_on.is_some() {
        if manual.payload.is_some() || manual.at.is_some() || args.verbose {
            return Err(invalid!(
                "{} is shared, and another machine may run it; --payload, --at and --verbose work \
                 only with --dry-run",
                args.name
            ));
        }
        let name = RoutineName::new(&routine.project.name, &routine.name);
        return crate::cli::cluster::start(context, &name, routine.digest()).await;
    }
    let runner = foreground::runner_that_shows(context, args.verbose).await?;
    let run = runs::start(&runner, routine, manual).await?;
    match &loaded.routine.items {
        Some(items) if items.sharing() == ItemGrouping::Each && !is_for_one_value => {
            foreground::carry_each(context, &runner, run).await
        }
        _ => foreground::carry(context, &runner, run).await,
    }
}

fn one_value(
    routine: &crate::routine::Routine,
    value: &str,
    mask: &text::mask::Mask,
) -> Result<crate::pipeline::items::Claim> {
    let Some(kind @ Items::Fixed(values)) = &routine.items else {
        return Err(invalid!(
            "--item chooses a value of `for_each`, and this routine has none"
        ));
    };
    let known: Vec<&str> = values.iter().map(String::as_str).collect();
    if known.contains(&value) {
        Ok(crate::pipeline::items::Claim::of(
            &[crate::pipeline::listing::Item::plain(value)],
            kind,
            mask,
        ))
    } else {
        Err(invalid!(
            "`for_each` has no value `{value}`; {}",
            text::suggest(value, &known)
        ))
    }
}
