//! What stays the same for as long as one runner has a run.

use super::{Dry, Runner, notices};
use crate::agent::workspace::Workspace;
use crate::agent::{self};
use crate::delivery::Target;
use crate::error::Result;
use crate::pipeline::{Journal, PlanInput, Record, Role, Run, Trigger, Usage, unchanged};
use crate::routine::{Command, Routine, SkipOn};
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::settings::{Settings, home, sources};
use crate::steps::outputs::OutputFiles;
use crate::store::{Filter, Reader, Store, legacy};
use crate::sys::{clock, files};
use crate::text::mask::Mask;
use jiff::tz::TimeZone;
use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;

pub(super) struct RunContext<'a> {
    pub runner: &'a Runner,
    pub dry: Option<&'a Dry>,
    /// Where the run is written: the runner's store, or a scratch one for a dry run.
    pub store: &'a Rc<Store>,
    pub routine: Rc<Routine>,
    pub project: Project,
    pub settings: Rc<Settings>,
    pub mask: Rc<Mask>,
    pub folder: PathBuf,
    /// The run's workspace, which may not exist on disk yet.
    pub workspace: Option<Workspace>,
    pub output_files: OutputFiles,
    /// What the run has spent. A dry run has no row in the store that counts it.
    pub usage: Rc<Cell<Usage>>,
    /// The run that a notice is about, whose variables its commands get.
    pub about: Option<Record>,
    /// When the routine's last run that went well began.
    pub last_ok_at: Option<jiff::Timestamp>,

    /// The time zone for `between`. It is looked up only if the routine has one, and is else UTC.
    window_zone: TimeZone,
    /// The commands that a notice runs. Empty for any other run.
    notice_commands: Vec<Command>,
    /// The channel that asks for approvals.
    via: Option<Target>,
}

/// Returns a run's input digest for `skip_prompt_on: unchanged`. A run that was cut off or waits
/// has not stored it, so it is then computed from the journal.
pub fn input_digest(db: &Reader, run: &Run) -> Result<Option<String>> {
    if run.results.pre_digest.is_some() {
        return Ok(run.results.pre_digest.clone());
    }
    let routine = db
        .redacted_routine(run.definition.as_ref())?
        .filter(|routine| !routine.pre_commands.is_empty());
    routine
        .map(|routine| Ok(unchanged::input_digest(&routine, &db.journal(run.id)?)))
        .transpose()
}

impl<'a> RunContext<'a> {
    pub fn new(
        runner: &'a Runner,
        store: &'a Rc<Store>,
        record: &Record,
        dry: Option<&'a Dry>,
    ) -> Result<Self> {
        let run = &record.run;
        let settings = runner.settings();
        let mut routine = store.read().routine_to_run(run, &settings.mask)?;
        let mut notice_commands = Vec::new();
        if let Some(notice) = record.journal.notice() {
            notice_commands = notices::commands(notice, &routine, &settings.config);
            if notice.channel.is_some() {
                // The default alert must go out even if it reports that bash is missing.
                routine.shell = Some("sh".into());
            }
        }

        // Use the folder stored with the run, even if the project's name now means another.
        let mut project = match &run.root {
            Some(root) => Project::in_folder(run.project.clone(), root.clone()),
            None => runner.store.read().project(&runner.home, &run.project)?,
        };
        // An alert must go out even if it reports that the project's folder is missing.
        if run.is_notice() && !project.root.is_dir() {
            project.root = home::user_home()?;
        }
        let about = record.journal.notice().and_then(|notice| notice.about);

        let has_window = routine
            .post_commands
            .iter()
            .any(|post| post.between.is_some());
        let window_zone = if has_window {
            routine.timing.zone(&settings.zone()).clone()
        } else {
            TimeZone::UTC
        };
        let folder = store.read().run_dir(run.id);
        let workspace = routine.workspace.as_ref().map(|_| {
            Workspace::new(
                super::workspace::folder(store.read(), run.id),
                folder.clone(),
                &sources::agent_root(&project, &routine),
                &routine,
            )
        });
        let mut context = Self {
            last_ok_at: None,
            runner,
            dry,
            store,
            via: Target::for_approvals(&routine, &settings),
            mask: Rc::new(mask_for(&routine, &project, &settings, &record.journal)),
            routine: Rc::new(routine),
            project,
            settings,
            output_files: OutputFiles::new(folder.clone()),
            folder,
            workspace,
            usage: Rc::new(Cell::new(run.usage)),
            about: about.and_then(|id| store.read().record(id).ok()),

            window_zone,
            notice_commands,
        };
        context.last_ok_at = context.find_last_ok_at(run)?;
        Ok(context)
    }

    /// Whether the run is stored beside the runs that count as its routine's earlier ones.
    pub fn is_in_its_history(&self) -> bool {
        self.dry.is_none_or(Dry::is_a_test)
    }

    /// The store that has the routine's other runs.
    pub fn history(&self) -> &Reader {
        if self.is_in_its_history() {
            self.store.read()
        } else {
            self.runner.store.read()
        }
    }

    /// The home that the run's notes, and the `apx` commands of its steps, belong to.
    pub fn home(&self) -> &Home {
        let of_test = self.dry.and_then(|dry| dry.test_home.as_ref());
        of_test.unwrap_or(&self.runner.home)
    }

    /// Returns the value of `APX_LAST_OK_AT`. All runs of one listing get the same.
    fn find_last_ok_at(&self, run: &Run) -> Result<Option<jiff::Timestamp>> {
        let mut filter = self.earlier_runs(run);
        if run.trigger == Trigger::Item && self.is_in_its_history() {
            filter.before = self.history().lister_of(run)?;
        }
        self.history().start_of_last_ok(filter)
    }

    pub fn plan_input<'s>(
        &'s self,
        record: &'s Record,
        previous_input: Option<&str>,
    ) -> PlanInput<'s> {
        let run = &record.run;
        let now = clock::now();
        PlanInput {
            routine: &self.routine,
            journal: &record.journal,
            now,
            zone: &self.window_zone,
            manual_retries: run.manual_retries,
            crashes: run.crashes,
            dry: self.dry.is_some(),
            is_input_unchanged: previous_input
                .is_some_and(|previous| self.has_input(&record.journal, previous)),
            notice_commands: &self.notice_commands,
            via: self.via.as_ref().map(|target| &*target.name),
        }
    }

    /// Whether the run's pre output and items have this digest.
    fn has_input(&self, journal: &Journal, digest: &str) -> bool {
        digest == unchanged::input_digest(&self.routine, journal)
            || digest == legacy::masked_input_digest(&self.routine, journal)
    }

    pub fn earlier_runs<'r>(&self, run: &'r Run) -> Filter<'r> {
        earlier_runs(&self.routine, run)
    }

    pub fn last_ok(&self, run: &Run) -> Result<Option<Run>> {
        Ok(self
            .history()
            .runs(
                self.earlier_runs(run)
                    .with_status(crate::pipeline::Status::Ok),
                1,
            )?
            .pop())
    }

    /// Returns the earlier input digest that `skip_prompt_on: unchanged` compares with.
    pub fn previous_input_digest(&self, run: &Run) -> Result<Option<String>> {
        if self.routine.skip_prompt_on != SkipOn::Unchanged || self.dry.is_some_and(Dry::is_replay)
        {
            return Ok(None);
        }
        if let Some(cluster_run) = &run.cluster_run {
            return Ok(cluster_run.previous_input_digest.clone());
        }
        let db = self.history();
        match db.last_to_deal_with_input(self.earlier_runs(run))? {
            Some(earlier) => input_digest(db, &earlier),
            None => Ok(None),
        }
    }

    pub fn cwd(&self, role: Role) -> PathBuf {
        let cwd = sources::cwd(&self.project, &self.routine);
        match self.workspace_of(role) {
            Some(workspace) => workspace.counterpart(&files::real(&cwd)),
            None => cwd,
        }
    }

    pub fn workspace_of(&self, role: Role) -> Option<&Workspace> {
        if !role.works_in_workspace(&self.routine) {
            return None;
        }
        self.workspace.as_ref()
    }

    pub fn zone(&self) -> TimeZone {
        self.routine
            .timing
            .zone
            .clone()
            .unwrap_or_else(|| self.settings.zone())
    }
}

/// Returns a filter for the routine's runs, or with `for_each` for those of this run's value.
pub fn earlier_runs<'r>(routine: &Routine, run: &'r Run) -> Filter<'r> {
    let item = if routine.source().is_none() {
        run.item.as_deref()
    } else {
        None
    };
    Filter {
        item,
        ..Filter::routine(&run.project, &run.routine)
    }
}

/// Returns the run's mask. It also covers the secrets that the routine or its MCP servers take from
/// the environment, and those in a payload that another routine printed.
fn mask_for(routine: &Routine, project: &Project, settings: &Settings, journal: &Journal) -> Mask {
    let of_servers: Vec<_> = routine
        .agents()
        .map(|spec| agent::mcp::secret_names(&project.root, spec))
        .collect();
    let of_servers = of_servers.iter().flatten().map(String::as_str);
    settings.mask_with(
        routine
            .secret_names()
            .chain(of_servers)
            .chain(journal.masked_secrets()),
    )
}
