//! The one Temporal activity. It hands a task to this machine, and sends heartbeats until the task
//! is done.

use crate::cluster::Assignment;
use crate::cluster::protocol::{ClusterTask, RoutineName, TaskEnd};
use crate::error::Result;
use std::sync::Arc;
use std::time::Duration;
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::sync::{mpsc, oneshot};

/// Activities must be `Send` and the runner is not, so each task passes through a channel.
pub struct Inbox {
    pub assignments: mpsc::UnboundedSender<Assignment>,
    pub between_signs: Duration,
}

#[activities]
impl Inbox {
    #[activity(name = "apx.task")]
    pub async fn task(
        self: Arc<Self>,
        context: ActivityContext,
        given: (RoutineName, ClusterTask),
    ) -> Result<TaskEnd, ActivityError> {
        let (shared_state, task) = given;
        let (done, mut end) = oneshot::channel();
        let _ = self.assignments.send(Assignment {
            shared_state,
            task,
            done,
        });
        loop {
            if let Ok(end) = tokio::time::timeout(self.between_signs, &mut end).await {
                return Ok(end.unwrap_or(TaskEnd::HandedBack));
            }
            context.record_heartbeat(()).await?;
        }
    }
}
