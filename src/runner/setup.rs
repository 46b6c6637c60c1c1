//! What stays the same for as long as one runner has a run.

use super::{Dry, Runner};
use crate::agent::{self, Guard};
use crate::error::{Result, failed};
use crate::pipeline::{Record, Refusal, Run, Situation, Usage};
use crate::routine::{Command, Routine, SkipOn};
use crate::settings::project::Project;
use crate::settings::{Settings, sources};
use crate::steps::outputs::OutputFiles;
use crate::store::{Db, Store};
use crate::sys::clock;
use crate::text::mask::Mask;
use jiff::tz::TimeZone;
use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;

pub(super) struct Setup<'a> {
    pub runner: &'a Runner,
    pub dry: Option<&'a Dry>,
    /// Where the run is written: the runner's store, or a scratch one for a dry run.
    pub store: &'a Rc<Store>,
    pub routine: Rc<Routine>,
    pub project: Project,
    pub settings: Rc<Settings>,
    pub mask: Rc<Mask>,
    pub folder: PathBuf,
    pub output_files: OutputFiles,
    /// What the run has spent. A dry run has no row in the store that counts it.
    pub usage: Rc<Cell<Usage>>,
    previous_pre: Option<String>,
}

/// The definition that a run keeps to.
pub fn definition(db: &Db, run: &Run, mask: &Mask) -> Result<Routine> {
    let id = run.id;
    let unreadable = |cause: String| {
        failed!(
            "the definition of run {id} cannot be read: {cause}; use `apx run retry {id} \
             --current`"
        )
    };
    let never_began = || Refusal::NeverBegan {
        run: id,
        routine: run.routine.clone(),
    };
    let sealed = db.definition(run)?.ok_or_else(never_began)?;
    let source = mask.unseal(&sealed).map_err(unreadable)?;
    Routine::parse(&source).map_err(|problem| unreadable(problem.message))
}

/// The same, with each secret standing as its name.
pub fn veiled_definition(db: &Db, run: &Run) -> Result<Option<Routine>> {
    Ok(db
        .definition(run)?
        .and_then(|sealed| Routine::parse(&Mask::veil(&sealed)).ok()))
}

impl<'a> Setup<'a> {
    pub fn new(
        runner: &'a Runner,
        store: &'a Rc<Store>,
        run: &Run,
        dry: Option<&'a Dry>,
    ) -> Result<Self> {
        let settings = runner.settings();
        let routine = definition(store.read(), run, &settings.mask)?;
        // The run's own folder, whatever has since become of its project's name.
        let project = match &run.root {
            Some(root) => Project::in_folder(run.project.clone(), root.clone()),
            None => runner.store.read().project(&runner.home, &run.project)?,
        };
        let last_ok = match routine.skip_prompt_on {
            SkipOn::Unchanged => runner.store.read().last_ok(&run.project, &run.routine)?,
            _ => None,
        };
        let folder = store.read().run_dir(run.id);
        Ok(Self {
            runner,
            dry,
            store,
            mask: Rc::new(mask_for(&routine, &project, &settings)),
            routine: Rc::new(routine),
            project,
            settings,
            output_files: OutputFiles::new(folder.clone()),
            folder,
            usage: Rc::new(Cell::new(run.usage)),
            previous_pre: last_ok.and_then(|run| run.results.pre_digest),
        })
    }

    pub fn situation<'s>(&'s self, record: &'s Record) -> Result<Situation<'s>> {
        let run = &record.run;
        let now = clock::now();
        let on_failure = self.on_failure();
        let state = || self.runner.store.read().routine(&run.project, &run.routine);
        Ok(Situation {
            routine: &self.routine,
            journal: &record.journal,
            now,
            manual_retries: run.manual_retries,
            crashes: run.crashes,
            dry: self.dry.is_some(),
            previous_pre: self.previous_pre.as_deref(),
            on_failure,
            may_alert: !on_failure.is_empty() && state()?.may_alert(now),
        })
    }

    fn on_failure(&self) -> &[Command] {
        self.routine
            .on_failure
            .as_ref()
            .unwrap_or(&self.settings.config.on_failure)
    }

    pub fn cwd(&self) -> PathBuf {
        sources::cwd(&self.project, &self.routine)
    }

    pub fn zone(&self) -> TimeZone {
        self.routine
            .timing
            .zone
            .clone()
            .unwrap_or_else(|| self.settings.zone())
    }

    pub fn guard(&self) -> Guard {
        let on_failure = &self.settings.config.on_failure;
        Guard::new(
            &self.project.root,
            &self.cwd(),
            &self.routine,
            on_failure,
            &self.runner.home,
        )
    }
}

/// Also covers the secrets that the routine or its servers take from the environment.
fn mask_for(routine: &Routine, project: &Project, settings: &Settings) -> Mask {
    let of_servers = routine
        .agent()
        .map(|spec| agent::mcp::secret_names(&project.root, spec));
    let of_servers = of_servers.iter().flatten().map(String::as_str);
    let listed: Vec<&str> = routine.secret_names().chain(of_servers).collect();
    if listed.is_empty() {
        settings.mask.clone()
    } else {
        settings.mask_with(listed)
    }
}
