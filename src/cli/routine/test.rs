//! `routine test`: runs the cases in routines/tests/, and shows each difference.

use crate::cli::{Code, Context, foreground};
use crate::error::{Result, failed};
use crate::ops::cases::{self, Saved, Suite, Tester};
use crate::pipeline::RunId;
use crate::routine::case::{Case, Difference};

use crate::sys::term::{Tint, hint, say};
use crate::text::{self, side_by_side};
use serde_json::{Value, json};

const EXAMPLES: &str = "\
A case, in routines/tests/NAME.yaml:
  - name: a quiet day
    pre_output: 12 C, dry
    replies: [A mild day.]
    expect: { status: ok, prompt_has: [12 C], sends: [A mild day.] }

Exit codes: 0 all passed, 1 a case differs, 2 a case or a routine is invalid.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// [default: every routine that has cases]
    name: Option<String>,
    /// Add this past run as a case, if it passes as one
    #[arg(long, value_name = "RUN")]
    save: Option<RunId>,
    /// Ask the real model, in place of the cases' replies
    #[arg(long)]
    live: bool,
}

/// The result of one case, or of a file whose cases could not be read.
struct Outcome {
    routine: String,
    case: Option<String>,
    result: Result<Vec<Difference>, String>,
}

impl Outcome {
    fn exit_code(&self) -> Code {
        match &self.result {
            Ok(differences) => (!differences.is_empty()).into(),
            Err(_) => 2,
        }
    }

    fn json(&self) -> Value {
        json!({
            "routine": self.routine,
            "case": self.case,
            "ok": self.exit_code() == 0,
            "differences": self.result.as_deref().unwrap_or_default(),
            "error": self.result.as_ref().err(),
        })
    }
}

pub async fn run(context: &Context, mut args: Args) -> Result<Code> {
    let project = context.project()?;
    let mut saved = None;
    if let Some(id) = args.save {
        let db = context.store()?.read();
        let added = cases::save(db, &project, args.name.as_deref(), id, &context.settings()?)?;
        args.name = Some(saved.insert(added).routine.clone());
    }
    let names = match args.name {
        Some(name) => vec![name],
        None => cases::names(&project)?,
    };
    let runner = foreground::quiet_runner(context).await?;
    let mut outcomes = Vec::new();
    let mut note = |routine: &str, case: Option<(&Suite, &Case)>, result: Result<_>| {
        let outcome = Outcome {
            routine: routine.into(),
            case: case.map(|(_, case)| case.name.clone()),
            result: result.map_err(|error| error.to_string()),
        };
        if !context.json {
            let place = case.map(|(suite, case)| format!("{}:{}", suite.path.display(), case.line));
            print(&outcome, &place.unwrap_or_default());
        }
        outcomes.push(outcome);
    };
    for name in &names {
        let suite = match Suite::load(&project, name) {
            Ok(suite) => suite,
            Err(error) => {
                note(name, None, Err(error));
                continue;
            }
        };
        let mut tester = Tester::new(&runner, &project, &suite, args.live)?;
        for case in &suite.cases {
            let result = tester.run(case).await;
            if runner.is_halted() {
                return Err(failed!("stopped by a signal"));
            }
            note(name, Some((&suite, case)), result);
        }
    }
    let count = |code| {
        outcomes
            .iter()
            .filter(|one| one.exit_code() == code)
            .count()
    };
    context.report(outcomes.iter().map(Outcome::json).collect(), || {
        say!(
            "\n{} passed, {} differed, {} invalid",
            count(0),
            count(1),
            count(2)
        );
    })?;
    if let Some(saved) = saved {
        keep_if_it_passed(&saved, &outcomes)?;
    }
    Ok(outcomes.iter().map(Outcome::exit_code).max().unwrap_or(2))
}

fn keep_if_it_passed(saved: &Saved, outcomes: &[Outcome]) -> Result<()> {
    let mut added = outcomes.iter().rev().take(saved.count);
    if added.all(|outcome| outcome.exit_code() == 0) {
        hint!(
            "added the run to {}; read it before you commit it",
            saved.path.display()
        );
        return Ok(());
    }
    saved.undo()?;
    Err(failed!(
        "nothing was saved, since the run differs as a case. A case runs today's file in UTC, \
         with no earlier output, outage, time-out, post command or edited draft"
    ))
}

fn print(outcome: &Outcome, place: &str) {
    let mut title = outcome.routine.clone();
    if let Some(case) = &outcome.case {
        title += &format!(": {case}");
    }
    let title = text::excerpt(&title, 200);
    match &outcome.result {
        Ok(differences) if differences.is_empty() => say!("{}      {title}", Tint::Good.on("ok")),
        Ok(differences) => {
            say!("{} {title} ({place})", Tint::Bad.on("differs"));
            for Difference {
                what,
                expected,
                found,
            } in differences
            {
                let heading = side_by_side::row(&format!("expected {what}"), ' ', "found");
                say!("  {}", Tint::Dim.on(&heading));
                for row in side_by_side::side_by_side(expected, found) {
                    say!("  {row}");
                }
            }
        }
        Err(error) => say!(
            "{} {title}\n  {}",
            Tint::Bad.on("invalid"),
            text::printable(error)
        ),
    }
}
