//! The simulation's daemon and runner. They leave decisions to the real code, and invent the
//! results of commands.

use super::{NAME, PROJECT, World, lease, pass};
use crate::error::Result;
use crate::pipeline::listing::Item;
use crate::pipeline::recover::{self, Departure, Remains};
use crate::pipeline::{
    Action, Attempt, Change, Event, Observation, PlanInput, RawResult, Record, Role, Run, RunId,
    Status, Transition, admit, approval, classify, next,
};
use crate::runner::items::ListedItems;
use crate::runner::{commit, intake, problems};
use crate::store::Lane;
use crate::sys::clock;
use crate::text::blob::Blob;
use crate::text::mask::Mask;
use crate::text::time::SECOND;
use jiff::tz::TimeZone;

impl World<'_> {
    pub fn take_slots(&mut self) -> Result<()> {
        if self.is_file_valid {
            intake::admit_slots(self.db, &self.file, &TimeZone::UTC, self.back_at)?;
        }
        Ok(())
    }

    /// Runs up to `most` due runs.
    pub fn work(&mut self, most: usize) -> Result<()> {
        let db = self.db;
        for _ in 0..most {
            let may_begin = self.is_file_valid
                && self.file.is_active(&db.routine(PROJECT, NAME)?)
                && !db.pause_of(PROJECT, NAME, clock::now())?.is_active();
            let is_wanted = |run: &Run| Ok(run.has_begun() || may_begin);
            let Some(run) = intake::due(db, Lane::Runs, 1, clock::now(), is_wanted)?.pop() else {
                break;
            };
            let taken = if run.has_begun() {
                intake::take(db, run, lease())?
            } else {
                intake::begin(db, run, &self.file, lease())?
            };
            self.carry(taken.id)?;
        }
        Ok(())
    }

    pub fn carry(&mut self, id: RunId) -> Result<()> {
        let mut record = self.db.record(id)?;
        if record.journal.entries().is_empty() {
            self.owed.insert("slot".into());
        }
        while record.run.lease().is_some() {
            pass(SECOND);
            self.advance(&record)?;
            record = self.db.record(id)?;
        }
        // Slots are all the same work, so one that ends well stands for any that failed before.
        if record.run.status() == Status::Ok {
            for work in self
                .work_of(&record.journal)
                .iter()
                .filter(|work| work.starts_with("slot"))
            {
                self.owed.remove(work);
            }
        }
        Ok(())
    }

    fn advance(&mut self, record: &Record) -> Result<()> {
        let Record { run, journal, .. } = record;
        let now = clock::now();
        let plan_input = PlanInput {
            routine: &self.routine,
            journal,
            now,
            zone: &TimeZone::UTC,
            manual_retries: run.manual_retries,
            crashes: run.crashes,
            dry: false,
            is_input_unchanged: false,
            notice_commands: &[],
            via: None,
        };
        let mut late = None;
        let changes = match next(plan_input) {
            Action::Run(work) => {
                let intent = work.intent(&self.routine, &Mask::default(), now);
                let role = intent.role;
                let attempt = Attempt {
                    intent,
                    outcome: None,
                };
                self.db.append(run, Event::Attempt(attempt.into()), now)?;
                return self.execute(&self.db.record(run.id)?, role);
            }
            Action::ShareOut(values) => {
                let values = values.iter().map(|value| Item::plain(value)).collect();
                return self.share_out(record, values);
            }
            Action::Append(event) => vec![Change::Append(event)],
            Action::Ask(question) => approval::ask(journal, question),
            Action::Await {
                expires,
                failed_notification,
                results,
            } => {
                vec![Change::Transition(Transition::AwaitApproval {
                    expires,
                    failed_notification,
                    results,
                })]
            }
            Action::AwaitWindow {
                since,
                until,
                results,
            } => {
                let (until, fact) = admit::wait_for_window(run.id, since, until, now);
                late = fact;
                let reason = String::new();
                vec![Change::Transition(Transition::AwaitWindow {
                    until,
                    reason,
                    results,
                })]
            }
            Action::Sleep(_) => unreachable!("no command here has a delay or retries"),
            Action::Finish(ending, results) => journal.end_run(ending, Some(results)),
        };
        commit::apply(self.db, run.id, changes)?;
        problems::note(self.db, PROJECT, NAME, late)
    }

    /// One command in six fails, and in one of twelve the runner dies.
    fn execute(&mut self, record: &Record, role: Role) -> Result<()> {
        let id = record.run.id;
        let luck = if self.has_faults {
            self.random.u8(..12)
        } else {
            u8::MAX
        };
        let (dies, fails) = (luck == 0, matches!(luck, 1 | 2));
        if matches!(role, Role::Post(_)) && !fails && (!dies || self.random.bool()) {
            self.deliver(id, &record.journal);
        }
        if dies {
            let changes =
                recover::abandon(record, Departure::Crash, Remains::default(), clock::now());
            return commit::apply(self.db, id, changes).map(drop);
        }
        let exit = RawResult::Exited {
            code: fails.into(),
            said: None,
        };
        let observed = Observation {
            output: Some(Blob::inline("text")),
            ..Observation::new(exit)
        };
        commit::apply(self.db, id, classify(record, observed, clock::now()))?;
        if role == Role::Items && !fails {
            let listed = (1..=self.count).map(|number| Item::plain(&format!("item {number}")));
            self.share_out(record, listed.collect())?;
        }
        Ok(())
    }

    /// Replaces the pending slot or event with its items or values, which are now the pending work.
    fn share_out(&mut self, record: &Record, items: Vec<Item>) -> Result<()> {
        let origin = self.work_of(&record.journal).remove(0);
        self.owed.remove(&origin);
        for item in &items {
            if self.routine.source().is_none() {
                self.owed.insert(format!("{origin} for {}", item.key));
            } else if !self.is_stored(&item.key)? {
                self.owed.insert(item.key.clone());
            }
        }
        let listing = ListedItems {
            kind: self.routine.items.clone().unwrap(),
            listing: crate::runner::item_history::Listing::without_feeds(items),
            mask: Mask::default(),
            is_only_tried: false,
            has_next_slot: self.is_scheduled(),
        };
        listing
            .claim(self.db, &self.db.run(record.run.id)?)
            .map(drop)
    }

    fn is_stored(&self, key: &str) -> Result<bool> {
        match self.db.item_source(PROJECT, NAME)? {
            Some(source) => Ok(self.db.item(source.id, key)?.is_some()),
            None => Ok(false),
        }
    }
}
