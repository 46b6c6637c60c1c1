//! The Temporal worker, which polls for tasks and sends heartbeats while the daemon does them.

use super::activity::Inbox;
use super::workflow::{STATE_QUEUE, SharedRoutine};
use super::{Engine, in_words};
use crate::cluster::WorkerKind;
use crate::error::Result;
use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::runtime::PollerBehavior;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Worker, WorkerOptions};

/// How many heartbeats are sent within `lost_after`. Each costs Temporal a write, so a run shorter
/// than one interval sends none.
const SIGNS_OF_LIFE: i32 = 5;
/// How many shared states one machine works on at once. A frozen machine blocks each that it has
/// taken, until the workflow task times out.
const STATES_AT_ONCE: usize = 8;

impl Engine {
    /// Runs a worker until `stop` resolves and the tasks under way have ended.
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
        // Use one poller, since each open poll of a frozen machine takes a task and stalls it.
        // Cache no workflows, since a cached one would wait for the machine that has it.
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
