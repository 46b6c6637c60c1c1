//! Runs the cases of `routine test`, each as a dry run with stand-ins.

mod save;

use crate::error::{Error, Result, failed, invalid};
use crate::pipeline::{Phase, Run, Status, StepStatus};
use crate::report::{RunDetail, StepView};
use crate::routine::case::{self, Case, CaseStatus, Difference, Found, PreOutput};
use crate::routine::{Kind, Routine};
use crate::runner::intake::Manual;
use crate::runner::{Dry, RoutineSnapshot, Runner, StandIns};
use crate::settings::config::Config;
use crate::settings::project::Project;
use crate::settings::routine_files::{self, CASES_FOLDER, Loaded};
use crate::settings::secrets::Secrets;
use crate::settings::{Settings, sources};
use crate::steps::dry::{Preview, Replies};
use crate::store::StoredOutput;
use crate::sys::files;
use crate::text::yaml::YamlProblem;
pub use save::{Saved, save};
use std::path::PathBuf;
use std::rc::Rc;

/// A routine and its cases.
pub struct Suite {
    pub path: PathBuf,
    loaded: Loaded,
    pub cases: Vec<Case>,
}

/// Returns the names of the files in routines/tests/.
pub fn names(project: &Project) -> Result<Vec<String>> {
    let folder = project.routines().join(CASES_FOLDER);
    let names = Vec::from_iter(routine_files::names(&folder)?);
    if names.is_empty() {
        return Err(invalid!(
            "there are no cases in {}; `apx guide` shows one, and --save RUN makes one of a \
             past run",
            folder.display()
        ));
    }
    Ok(names)
}

impl Suite {
    pub fn load(project: &Project, name: &str) -> Result<Self> {
        let folder = project.routines();
        let Some(path) = routine_files::find(&folder.join(CASES_FOLDER), name)? else {
            routine_files::require(&folder, name)?;
            return Err(invalid!(
                "{name} has no cases; write them in {}, or make one of a past run with --save RUN",
                routine_files::cases_file(&folder, name).display()
            ));
        };
        routine_files::require(&folder, name)
            .map_err(|error| invalid!("{}: {error}", path.display()))?;
        let loaded = routine_files::load(&folder, name)?;
        sources::require_agent_folder(project, &loaded.routine)
            .map_err(|error| invalid!("{}: {error}", loaded.path.display()))?;
        let cases = case::parse(&files::read_text(&path)?, &loaded.routine);
        Ok(Self {
            cases: cases.map_err(|problem| problem.in_file(&path))?,
            path,
            loaded,
        })
    }
}

/// Runs one suite's cases in turn.
pub struct Tester<'a> {
    runner: &'a Runner,
    project: &'a Project,
    suite: &'a Suite,
    /// The real model is asked, and the cases' replies are not used.
    is_live: bool,
    /// The record of the last case, which the next may continue.
    last: Option<Dry>,
}

impl<'a> Tester<'a> {
    pub fn new(
        runner: &'a Runner,
        project: &'a Project,
        suite: &'a Suite,
        is_live: bool,
    ) -> Result<Self> {
        let settings = settings_for(runner, &suite.loaded.routine, is_live)?;
        runner.settings.replace(Rc::new(settings));
        Ok(Self {
            runner,
            project,
            suite,
            is_live,
            last: None,
        })
    }

    /// Returns how the case's runs differed from what it expects. An error means that the case
    /// could not be compared.
    pub async fn run(&mut self, case: &Case) -> Result<Vec<Difference>> {
        // Two records cannot be open at once, since they have one folder.
        if !case.continues {
            self.last = None;
        }
        let mut dry = match self.last.take() {
            Some(dry) => dry,
            None => Dry::for_test(self.runner)?,
        };
        let found = self.carry(case, &mut dry).await;
        self.last = Some(dry);
        Ok(case.compare(&found?))
    }

    async fn carry(&self, case: &Case, dry: &mut Dry) -> Result<Found> {
        let loaded = &self.suite.loaded;
        let settings = self.runner.settings();
        let replies = (!self.is_live).then(|| Rc::new(Replies::in_turn(&case.replies)));
        dry.stand_ins = stand_ins(case, replies.clone());
        let zone = loaded.routine.timing.zone(&settings.zone()).clone();
        let at = case.at.map(|at| at.in_zone(&zone)).transpose();
        let at = at.map_err(|why| self.fault(case, why))?;
        let payload = case.payload.as_ref();
        let manual = Manual {
            payload: payload.map(|text| StoredOutput::masked(text.as_bytes(), &settings.mask)),
            claim: None,
            slot: at,
            at,
        };
        let routine = RoutineSnapshot::new(self.project.clone().into(), loaded, &settings.mask);
        let mut runs = vec![dry.run(self.runner, routine, manual).await?];
        runs.extend(dry.run_further_items(self.runner, &runs[0]).await?);
        let previews = dry.previews();

        if replies
            .as_ref()
            .is_some_and(|replies| replies.have_run_out())
        {
            let given = case.replies.len();
            let mut why = format!(
                "model call {} has no reply; add one under `replies`",
                given + 1
            );
            if let Some(refusal) = last_refusal(dry, &runs)? {
                why += &format!(". A draft before it was refused: {refusal}");
            }
            return Err(self.fault(case, why));
        }
        let mut found = Found {
            status: status_of(&runs),
            errors: runs.iter().filter_map(Run::error).collect(),
            prompts: Vec::new(),
            outputs: self.outputs(case, dry, runs)?,
            sends: Vec::new(),
            unused_replies: replies.map_or(0, |replies| replies.left()),
        };
        for preview in previews {
            match preview {
                Preview::Prompt { system, prompt, .. } => {
                    found.prompts.push(format!("{system}\n\n{prompt}"))
                }
                Preview::Message { text } => found.sends.push(text),
                Preview::Command { .. } | Preview::Parts { .. } => {}
            }
        }
        Ok(found)
    }

    /// Returns each run's output. Fails if a handler was left out and nothing stood in for it.
    fn outputs(&self, case: &Case, dry: &Dry, runs: Vec<Run>) -> Result<Vec<String>> {
        let kind = self.suite.loaded.routine.kind;
        let mut outputs = Vec::new();
        for run in runs {
            let detail = RunDetail::load(dry.store.read(), run)?;
            let mut steps = detail.steps.iter();
            if kind != Kind::Telegram
                && steps.any(|step| {
                    step.phase == Phase::Handler && step.status == StepStatus::Previewed
                })
            {
                let why = if kind == Kind::Shell {
                    "a test runs no shell handler; give what it prints as `output`"
                } else {
                    "the model was not asked: a test starts no coding agent, and no other run"
                };
                return Err(self.fault(case, why));
            }
            if let Some(draft) = &detail.draft {
                outputs.push(draft.text(u64::MAX)?);
            }
        }
        Ok(outputs)
    }

    fn fault(&self, case: &Case, why: impl Into<String>) -> Error {
        YamlProblem::new(case.line, why).in_file(&self.suite.path)
    }
}

/// Returns why a check last refused a draft, which makes the model write another.
fn last_refusal(dry: &Dry, runs: &[Run]) -> Result<Option<String>> {
    let mut refusal = None;
    for run in runs {
        let steps = StepView::all(&dry.store.read().journal(run.id)?).into_iter();
        let checks = steps.filter(|step| step.phase == Phase::Verify);
        refusal = checks.rev().find_map(|check| check.failure).or(refusal);
    }
    Ok(refusal)
}

fn stand_ins(case: &Case, replies: Option<Rc<Replies>>) -> StandIns {
    let mut stand_ins = StandIns {
        replies,
        items: case.items.clone(),
        pre_exit: case.pre_exit,
        handler_exit: case.exit,
        handler_output: case.output.clone(),
        ..StandIns::default()
    };
    match &case.pre_output {
        Some(PreOutput::Joined(output)) => stand_ins.pre_output = Some(output.clone()),
        Some(PreOutput::ById(outputs)) => stand_ins.pre_outputs.clone_from(outputs),
        None => {}
    }
    stand_ins
}

fn status_of(runs: &[Run]) -> CaseStatus {
    if runs.iter().all(|run| run.status() == Status::Skipped) {
        CaseStatus::Skipped
    } else if runs
        .iter()
        .all(|run| matches!(run.status(), Status::Ok | Status::Skipped))
    {
        CaseStatus::Ok
    } else {
        CaseStatus::Error
    }
}

/// Returns settings that are the same on every machine, with a made-up value for each secret that
/// the routine lists. A live test needs this machine's own, for its model.
fn settings_for(runner: &Runner, routine: &Routine, is_live: bool) -> Result<Settings> {
    let (config, mut secrets) = if is_live {
        let own = Settings::load(&runner.home)?;
        (own.config, own.secrets)
    } else {
        let config =
            Config::parse("timezone: UTC").map_err(|problem| failed!("{}", problem.message))?;
        let mut secrets = Secrets::default();
        secrets.environment = Some(Default::default());
        (config, secrets)
    };
    for name in routine.secret_names() {
        if secrets.get(name).is_none() {
            secrets.add(name, &format!("stand-in-for-{name}"));
        }
    }
    Ok(Settings::new(config, String::new(), secrets))
}
