//! The runs whose runner is gone or silent, and so cannot record that.

use super::NeedsBuilder;
use crate::error::Result;
use crate::pipeline::problem::ProblemKind;
use crate::pipeline::{Run, Status};
use crate::report::RunDetail;
use crate::store::{Filter, presence};
use crate::sys::clock;
use crate::sys::process::lock::RunnerLock;
use crate::text::time::{self, SECOND};

impl NeedsBuilder<'_> {
    /// Gives the runs that are at work.
    pub fn runs(&mut self) -> Result<Vec<RunDetail>> {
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
                self.add_about(ProblemKind::Unknown, &run, message, "show");
                continue;
            }
            if let Some(why) = self.why_stuck(&run)? {
                self.add_about(ProblemKind::Stuck, &run, why, "cancel");
            }
            running.push(RunDetail::load(self.db, run)?);
        }
        Ok(running)
    }

    /// A step's time does not run while the machine sleeps, so being past its deadline is not
    /// enough: its runner must have fallen silent too.
    fn why_stuck(&self, run: &Run) -> Result<Option<String>> {
        let silence = run
            .lease()
            .map(|lease| RunnerLock::silence(self.db.folder(), &lease.runner));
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
