//! Tells a routine's monitor when a run starts, and how it has ended.

use crate::pipeline::problem::wording::{Owner, headline};
use crate::pipeline::{Ending, Run};
use crate::runner::context::RunContext;
use crate::runner::ping::{self, Signal};

impl RunContext<'_> {
    /// Pings the monitor with a run's ending. Even a successful run reports a failure while its
    /// routine has a fault, such as another item that keeps failing.
    pub fn ping_end(&self, run: &Run) {
        if self.routine.ping.is_none() {
            return;
        }
        let Some(ending) = run.ending() else {
            return;
        };
        let cause = match ending {
            Ending::Ok | Ending::Skipped { .. } => {
                let fault = self.store.read().a_fault(&run.project, &run.routine);
                let owner = Owner {
                    project: &run.project,
                    routine: &run.routine,
                };
                let in_words = |fault| format!("{}: {}", headline(&fault, owner), fault.cause);
                fault.ok().flatten().map(in_words)
            }
            _ => Some(run.error().unwrap_or_default()),
        };
        self.ping(
            run,
            cause.map_or(Signal::Success, |cause| {
                Signal::Failure(self.mask.text(&cause))
            }),
        );
    }

    pub fn ping(&self, run: &Run, signal: Signal) {
        // A copy with no permit may have been replaced, so its ending says nothing about the run.
        let is_replaced = run.lacks_permit() && !matches!(signal, Signal::Start);
        if self.dry.is_some() || run.is_notice() || is_replaced {
            return;
        }
        if let Some(ping) = &self.routine.ping {
            let request = ping::PingRequest::new(ping, signal, &self.settings.secrets);
            self.runner.pings.add(self.store, run, request);
        }
    }
}
