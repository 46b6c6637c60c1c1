//! The simulation's person, who knows only the open problems and what has arrived.

use super::{NAME, PROJECT, World, lease};
use crate::error::Result;
use crate::ops::items::Keys;
use crate::ops::{routines, runs};
use crate::pipeline::approval::{self, Decision};
use crate::pipeline::manual::{self, Retry};
use crate::pipeline::problem::wording::{self, Owner};
use crate::pipeline::resolve::{Resolve, resolve};
use crate::pipeline::{Decider, Record, RunId};
use crate::runner::intake::{self, Manual};
use crate::runner::{commit, problems};
use crate::sys::clock;
use crate::text::mask::Mask;
use jiff::tz::TimeZone;

impl World<'_> {
    /// Picks a random problem and runs the first command that it suggests, or sometimes gives up
    /// instead.
    pub fn settle_one_problem(&mut self) -> Result<()> {
        let db = self.db;
        let Some(problem) = self.random.choice(db.problems(PROJECT, NAME)?) else {
            return Ok(());
        };
        let record = problem.run.map(|id| db.record(id)).transpose()?;
        let advice = record
            .as_ref()
            .map(|record| problems::advice(db, &record.run))
            .transpose()?;
        let owner = Owner {
            project: PROJECT,
            routine: NAME,
        };
        let command = wording::commands(&problem, owner, advice.as_ref()).remove(0);
        let words: Vec<&str> = command.split(' ').skip(1).collect();
        let gives_up = self.has_faults && self.random.u8(..6) == 0;
        let taken = match (&words[..], &record) {
            (["routine", "enable", ..], _) => {
                return routines::enable_here(db, &self.file, &TimeZone::UTC);
            }
            (["run", "show", _], _) => return Ok(()),
            (["routine", "run", ..], _) => self.start(),
            (["run", "retry", "--routine", ..], _) => {
                let keys = Keys::of(db, &self.file.project, NAME)?.unwrap();
                keys.free_set_aside(db)?;
                self.start()
            }
            (["run", "retry", ..], Some(record)) if gives_up && record.run.ending().is_some() => {
                self.dismiss(record)?;
                return runs::give_up(db, record.run.id).map(drop);
            }
            (["run", "retry", ..], Some(record)) => self.retry(record, words.contains(&"--force")),
            (["run", "resolve", ..], Some(record)) => self.resolve(record),
            (["run", "approve", _], Some(record)) => return self.answer(record, gives_up),
            _ => panic!("`{command}` is nothing that a person here can do"),
        };
        // A refusal, such as for a busy routine, leaves the problem for another time.
        match taken {
            Ok(id) => self.carry(id),
            Err(_) => Ok(()),
        }
    }

    /// Removes a run's work from the pending set. Listed items that a later run has claimed stay
    /// pending.
    fn dismiss(&mut self, record: &Record) -> Result<()> {
        let problems = self.db.problems_of_run(record.run.id)?;
        for work in self.work_of(&record.journal) {
            let is_its_own = !work.starts_with("item")
                || self
                    .db
                    .items_of_run(record.run.id)?
                    .iter()
                    .any(|item| item.key == work)
                || problems
                    .iter()
                    .any(|problem| problem.item.as_ref() == Some(&work));
            if is_its_own {
                self.owed.remove(&work);
            }
        }
        Ok(())
    }

    fn start(&self) -> Result<RunId> {
        Ok(intake::start(self.db, &self.file, &Manual::default(), lease())?.id)
    }

    fn retry(&self, record: &Record, force: bool) -> Result<RunId> {
        let run = &record.run;
        let current = self.db.save_definition(&self.file.tokenized_source)?;
        let request = Retry {
            stored: Some(&self.routine),
            current: run.definition.is_none().then_some((&self.routine, current)),
            mask: &Mask::default(),
            restored_at: if force { None } else { self.db.restored_at()? },
            later_success: if !force {
                self.db.later_success(run)?
            } else {
                None
            },
            lease: lease(),
        };
        let changes = manual::retry(record, &self.db.begun(PROJECT, NAME)?, request)?;
        Ok(commit::apply(self.db, run.id, changes)?.id)
    }

    fn resolve(&self, record: &Record) -> Result<RunId> {
        let id = record.run.id;
        let request = Resolve {
            done: self.have_delivered.contains(&id),
            output: None,
            decider: Decider::default(),
            lease: lease(),
        };
        let changes = resolve(record, &self.db.begun(PROJECT, NAME)?, request)?;
        Ok(commit::apply(self.db, id, changes)?.id)
    }

    fn answer(&mut self, record: &Record, rejects: bool) -> Result<()> {
        let mut decision = Decision::Approve;
        if rejects {
            decision = Decision::Reject(None);
            self.dismiss(record)?;
        }
        let asked = record.journal.open_question().unwrap().seq;
        let changes = approval::decide(record, asked, decision, Decider::default(), clock::now())?;
        commit::apply(self.db, record.run.id, changes).map(drop)
    }
}
