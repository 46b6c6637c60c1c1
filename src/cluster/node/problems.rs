//! Keeps this machine's problems in step with what the other machines have done.

use super::ClusterNode;
use crate::cluster::protocol::RoutineName;
use crate::error::Result;
use crate::pipeline::problem::{Fact, MACHINE, ProblemKind, Subject};
use crate::runner::problems;
use crate::settings::project::PERSONAL;
use crate::store::Tx;
use crate::sys::clock;
use jiff::SignedDuration;
use std::rc::Rc;

/// How often to read the shared state of each routine that has an open problem on this machine.
const LOOK_EVERY: SignedDuration = SignedDuration::from_secs(3);
/// How long Temporal must be unreachable before a problem opens. A shorter outage, as after waking,
/// needs no person.
const CUT_OFF_FOR: SignedDuration = SignedDuration::from_mins(5);

impl ClusterNode {
    pub(super) async fn keep_following_states(self: Rc<Self>) {
        loop {
            clock::sleep(LOOK_EVERY).await;
            // Errors are ignored: the next round tries again, and the offers detect a broken
            // connection.
            let _ = self.note_link().await;
            for (project, routine) in self
                .db()
                .shared_routines_with_problems()
                .unwrap_or_default()
            {
                let _ = self
                    .close_what_is_cured(&RoutineName { project, routine })
                    .await;
            }
        }
    }

    async fn note_link(&self) -> Result<()> {
        // Probe the connection, since an idle machine sends no request that would show that it is
        // back.
        if self.cut_off.borrow().is_some()
            && self
                .link
                .read(&RoutineName::new(PERSONAL, MACHINE))
                .await
                .is_ok()
        {
            self.cut_off.take();
        }
        let cut_off = self.cut_off.borrow().clone();
        let fact = match cut_off {
            None => Fact::Fixed(Subject::Cluster),
            Some((since, _)) if clock::since(since) < CUT_OFF_FOR => return Ok(()),
            Some((_, cause)) => {
                let cause =
                    format!("no shared routine has an effect, and local ones go on: {cause}");
                Fact::found(ProblemKind::Cluster, Subject::Cluster, cause)
            }
        };
        problems::note_for_the_machine(&self.machine.runner().store, fact).await
    }

    async fn close_what_is_cured(&self, name: &RoutineName) -> Result<()> {
        // Read the problems first, so that the shared state is at least as new as they are.
        let stored = self.db().problems(&name.project, &name.routine)?;
        let Some(shared_state) = self.link.read(name).await? else {
            return Ok(());
        };
        for problem in stored {
            let Some(fact) = shared_state.closes(&problem, clock::now()) else {
                continue;
            };
            let RoutineName { project, routine } = name.clone();
            let close = move |db: &Tx| {
                let current = db.problem(&project, &routine, &problem.subject)?;
                if current.is_some_and(|current| current.run == problem.run) {
                    problems::note(db, &project, &routine, [fact])?;
                }
                Ok(())
            };
            self.machine.runner().store.write(close).await?;
            self.machine.wake();
        }
        Ok(())
    }

    /// Opens local problems for missed or late slots. The shared state picks no machine to alert
    /// for these, so the machine that has just offered the next slot does it.
    pub(super) async fn open_missed_slot_problems(&self, name: &RoutineName) -> Result<()> {
        let Some(shared_state) = self.link.read(name).await? else {
            return Ok(());
        };
        for found in shared_state.problems(clock::now()) {
            if matches!(found.kind, ProblemKind::Missed | ProblemKind::Late) && self.can_alert(name)
            {
                let fact = Fact::found(found.kind, Subject::Shared(found.kind), found.cause);
                let store = &self.machine.runner().store;
                problems::note_if_news(store, &name.project, &name.routine, fact).await?;
            }
        }
        Ok(())
    }
}
