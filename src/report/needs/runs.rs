//! Finds the runs whose runner is dead or unresponsive, and so cannot record a problem itself.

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
    /// Adds a line for each run that is cut off or stuck. Returns the running runs whose runner is
    /// alive.
    pub fn runs(&mut self) -> Result<Vec<RunDetail>> {
        let mut running = Vec::new();
        for run in self
            .db
            .runs(Filter::default().with_status(Status::Running), usize::MAX)?
        {
            // This view cannot recover a dead run, but must not show it as running.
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

    /// Returns a message if the run seems stuck. A step's time-out does not count while the machine
    /// sleeps, so a passed deadline is not enough: the runner must have fallen silent too.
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
