//! Drives a run in a terminal, where no daemon resumes it after a rest.

use super::{HEAD_START, Runner, intake, recover};
use crate::error::{Result, failed};
use crate::pipeline::{Halt, Run, admit};
use crate::store::Tx;
use crate::sys::clock;
use crate::text::time::{MILLISECOND, SECOND};

impl Runner {
    /// Drives a run in the foreground, waiting through its delays and for any run that blocks it. A
    /// run that waits for its `between` window is left to a daemon.
    pub async fn drive_in_foreground(&self, mut run: Run) -> Result<Run> {
        let mut said = None;
        while run.status().is_active() && !run.awaits_window() {
            let is_ours = run
                .lease()
                .is_some_and(|lease| lease.runner == self.owner.token);
            run = if is_ours {
                self.drive(run).await?
            } else {
                self.wait_for_turn(&run, &mut said).await?
            };
        }
        Ok(run)
    }

    /// Tries once each notice that is due for a run's routine. A daemon does any later tries.
    pub async fn send_notices(&self, run: &Run) -> Result<()> {
        for notice in self.queue_notices(run).await? {
            let lease = self.leases.issue();
            let take = move |db: &Tx| intake::take_if_free(db, notice.id, lease);
            let taken = self.store.write(take).await?;
            if taken
                .lease()
                .is_some_and(|lease| lease.runner == self.owner.token)
            {
                self.drive(taken).await?;
            }
        }
        Ok(())
    }

    /// Takes a resting run if it can continue, and otherwise waits a moment. `said` is the last
    /// reason for waiting that was shown.
    async fn wait_for_turn(&self, run: &Run, said: &mut Option<String>) -> Result<Run> {
        let id = run.id;
        if *self.halt.borrow() == Some(Halt::Shutdown) {
            return Err(failed!(
                "stopped by a signal; a daemon will resume run {id}, or use `apx run retry {id}`"
            ));
        }
        if *self.halt.borrow() == Some(Halt::Cancel) && !run.has_begun() {
            return recover::cancel(&self.store, id).await;
        }
        let obstacle = admit::obstacle(run, &self.store.read().begun(&run.project, &run.routine)?);
        let why = obstacle
            .map(|obstacle| obstacle.to_string())
            .or(run.reason().map(Into::into));
        if let Some(why) = why.filter(|why| said.as_ref() != Some(why)) {
            self.host.waiting(run, said.insert(why));
        }
        let left = run
            .wake_at()
            .map_or(SECOND, |at| -clock::since(at) - HEAD_START);
        if !left.is_positive() && obstacle.is_none() {
            let lease = self.leases.issue();
            return self
                .store
                .write(move |db| intake::take_if_free(db, id, lease))
                .await;
        }
        let poll = MILLISECOND * 250;
        tokio::select! {
            () = clock::sleep(if left.is_positive() { left.min(poll) } else { poll }) => {
                recover::sweep(&self.store).await?;
            }
            halt = self.halted() => if halt == Halt::Cancel {
                return recover::cancel(&self.store, id).await;
            }
        }
        self.store.read().run(id)
    }
}
