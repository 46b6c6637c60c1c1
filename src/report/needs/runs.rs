//! The runs that need a person: in doubt, waiting for an approval, or stuck.

use super::{NeedKind, Survey, naming};
use crate::error::Result;
use crate::pipeline::{Run, Status};
use crate::report::{RunDetail, advice};
use crate::store::{Filter, presence};
use crate::sys::clock;
use crate::sys::process::lock::Owner;
use crate::text::time::{self, SECOND};

/// More waiting runs than this are summed up in one line.
const MAX_WAITING: usize = 200;
/// A routine with more runs in doubt than this has one line for them all.
const MAX_IN_DOUBT: i64 = 3;

impl Survey<'_> {
    /// Gives the runs that are at work.
    pub fn runs(&mut self) -> Result<Vec<RunDetail>> {
        self.in_doubt()?;
        self.waiting()?;
        let mut running = Vec::new();
        for run in self
            .db
            .runs(Filter::default().with_status(Status::Running), usize::MAX)?
        {
            // A reader that changes nothing must still not call a dead run running.
            if !run
                .lease()
                .is_some_and(|lease| presence::is_alive(self.db, lease))
            {
                let message = "was cut off: its runner is gone".into();
                self.add_about(
                    NeedKind::Unknown,
                    &run,
                    message,
                    vec![format!("apx run show {}", run.id)],
                );
                continue;
            }
            if let Some(why) = self.why_stuck(&run)? {
                self.add_about(
                    NeedKind::Stuck,
                    &run,
                    why,
                    vec![format!("apx run cancel {}", run.id)],
                );
            }
            running.push(RunDetail::load(self.db, run)?);
        }
        Ok(running)
    }

    fn add_advised(&mut self, kind: NeedKind, run: &Run, mut message: String) -> Result<()> {
        let advice = advice(self.db, run)?;
        if let Some(later) = advice.later_success {
            message = format!("(run {later} has since succeeded) {message}");
        }
        self.add_about(kind, run, message, advice.lines());
        Ok(())
    }

    fn in_doubt(&mut self) -> Result<()> {
        for (count, newest) in self.db.count_by_routine(Status::Unknown)? {
            let newest = self.db.run(newest)?;
            if count > MAX_IN_DOUBT {
                let cause = newest.cause().unwrap_or_default();
                let message = format!(
                    "{count} runs may or may not have had their effect; in the latest, {cause}"
                );
                let all = format!("--routine {}", naming(&newest.project, &newest.routine));
                let commands = ["list --status unknown", "resolve --done", "cancel"];
                self.add_about(
                    NeedKind::Unknown,
                    &newest,
                    message,
                    commands.map(|verb| format!("apx run {verb} {all}")).into(),
                );
                continue;
            }
            let of_routine = Filter::routine(&newest.project, &newest.routine);
            for run in self
                .db
                .runs(of_routine.with_status(Status::Unknown), usize::MAX)?
            {
                let cause = run.cause().unwrap_or_default();
                self.add_advised(
                    NeedKind::Unknown,
                    &run,
                    format!("may or may not have had its effect: {cause}"),
                )?;
            }
        }
        Ok(())
    }

    /// Its book will refuse it, as when another machine has a newer draft.
    fn is_shut(&self, run: &Run) -> bool {
        let book = self.shared.book(&run.project, &run.routine);
        book.zip(run.ticket.as_ref())
            .is_some_and(|(book, ticket)| book.is_shut(&ticket.key))
    }

    fn waiting(&mut self) -> Result<()> {
        for run in self
            .db
            .runs(Filter::default().with_status(Status::Waiting), MAX_WAITING)?
        {
            if self.is_shut(&run) {
                continue;
            }
            let until = run.wake_at().unwrap_or_default();
            let words = if until > self.now {
                "a draft waits for approval (expires"
            } else {
                "a draft was not answered in time (expired"
            };
            let expiry = time::relative(until, self.now);
            let notice = run
                .reason()
                .map_or(String::new(), |reason| format!("; {reason}"));
            self.add_advised(
                NeedKind::Waiting,
                &run,
                format!("{words} {expiry}){notice}"),
            )?;
        }
        if let more @ 1.. = self.db.count_with_status(Status::Waiting)? - MAX_WAITING as i64 {
            self.add(
                NeedKind::Waiting,
                format!("{more} more runs are waiting"),
                "apx run list --all --status waiting",
            );
        }
        Ok(())
    }

    /// A step's time does not run while the machine sleeps, so being past its deadline is not
    /// enough: its runner must have fallen silent too.
    fn why_stuck(&self, run: &Run) -> Result<Option<String>> {
        let silence = run
            .lease()
            .map(|lease| Owner::silence(self.db.folder(), &lease.runner));
        let silence = clock::signed(silence.unwrap_or_default());
        if silence < SECOND * 7 {
            return Ok(None);
        }
        let journal = self.db.journal(run.id)?;
        let late = journal
            .running()
            .map(|attempt| &attempt.data.intent)
            .filter(|intent| intent.deadline < self.now);
        let what = match late {
            Some(intent) => format!("{} is far past its time-out, and its runner", intent.id),
            None if silence > SECOND * 30 => "its runner".into(),
            None => return Ok(None),
        };
        Ok(Some(format!(
            "{what} has been silent for {}; it may be stopped, as by Ctrl-Z",
            time::rough_span(silence)
        )))
    }
}
