//! Asks Temporal for work, and gives signs of life while the daemon does it.

use super::activity::Inbox;
use super::workflow::{STATE_QUEUE, SharedRoutine};
use super::{Engine, in_words};
use crate::cluster::WorkerKind;
use crate::error::Result;
use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::runtime::PollerBehavior;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Worker, WorkerOptions};

/// Within `lost_after`. Each costs Temporal a write, so a short run gives none.
const SIGNS_OF_LIFE: i32 = 5;
/// A frozen machine holds up each book that it has taken, until its task times out.
const STATES_AT_ONCE: usize = 8;

impl Engine {
    /// Works until `stop` resolves and what was begun has ended.
    pub(in crate::cluster) async fn work(
        &self,
        work: WorkerKind,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let (queue, at_once) = match &work {
            WorkerKind::SharedStates => (STATE_QUEUE, STATES_AT_ONCE),
            WorkerKind::Tasks { queue, at_once, .. } => (&**queue, *at_once),
        };
        let between_signs = crate::sys::clock::std(self.config.lost_after / SIGNS_OF_LIFE);
        let slots = FixedSizeSlotSupplier::new(at_once);
        let tuner = TunerHolder::builder()
            .workflow_task_slot_supplier(slots)
            .activity_task_slot_supplier(slots)
            .local_activity_task_slot_supplier(slots)
            .nexus_task_slot_supplier(slots);
        // Each open request of a frozen machine swallows a task, and a cached workflow would wait
        // for the machine that has it.
        let mut options = WorkerOptions::new(queue)
            .workflow_task_poller_behavior(PollerBehavior::SimpleMaximum(1))
            .activity_task_poller_behavior(PollerBehavior::SimpleMaximum(1))
            .max_cached_workflows(0)
            .max_heartbeat_throttle_interval(between_signs / 2)
            .deployment_options(WorkerDeploymentOptions::from_build_id(
                env!("CARGO_PKG_VERSION").into(),
            ))
            .tuner(tuner.build())
            .build();
        match work {
            WorkerKind::SharedStates => options
                .register_workflow::<SharedRoutine>()
                .map_err(in_words)?,
            WorkerKind::Tasks { inbox, .. } => options.register_activities(Inbox {
                assignments: inbox,
                between_signs,
            }),
        };
        let mut worker =
            Worker::new(&self.runtime, self.client.clone(), options).map_err(in_words)?;
        let shut_down = worker.shutdown_handle();
        let mut working = std::pin::pin!(worker.run());
        tokio::select! {
            ended = &mut working => return ended.map_err(in_words),
            () = stop => shut_down(),
        }
        working.await.map_err(in_words)
    }
}
