//! Routines that several machines share, through Temporal.
//!
//! `protocol` makes the decisions. Temporal stores each routine's shared state, hands out its tasks
//! and notices a machine that is gone. Only `temporal/` uses its SDK.
//!
//! The rest of apx meets the cluster through `Link` and `Membership`, and through three traits that
//! lower layers define: `Permits` for the runner, `SharedSwitches` for `ops`, and `RemoteView` for
//! the reports. Without the feature `cluster`, `absent.rs` is compiled in place of this whole
//! folder.
//!
//! # How it works
//!
//! Each routine is one lasting workflow, with the id `apx/PROJECT/ROUTINE`. Each message is an
//! update, each task is an activity, and the state is the workflow's memo, so that it can be read
//! with no machine up. `node/` is a daemon's side.
//!
//! 1. Every machine works out the slots that are due, and sends an `Offer`. The first is taken.
//! 2. The workflow puts a task on the queue of the routine's label. The machine that gets it sends
//!    `Begin`, and starts a copy of the run with the one runner.
//! 3. The runner asks for a permit before each effect, and before the copy rests or ends. The first
//!    copy to get one is the holder, by its nonce, for good.
//! 4. The activity only carries signs of life. If they stop, a run with no holder gets a new task,
//!    and one with a holder is `unknown`.
//! 5. Each change to a copy marks it as unreported in the same transaction, and `Report` brings the
//!    shared state up to date.
//!
//! # Why it is so
//!
//! A heartbeat cannot record an intent, since the SDK delays it. A cancellation cannot stop a
//! frozen worker, which never receives it. A run that has delivered cannot move, because `confirm`
//! is sound only where kernel locks show that the first try is over. Temporal's own schedules are
//! not used, since its cron differs from Debian's. Workflows are not cached and each worker has one
//! open request, because each open request of a frozen machine swallows a task.

mod config;
mod link;
mod membership;
mod node;
pub mod orders;
mod permits;
pub mod protocol;
mod survey;
mod temporal;
mod view;

pub use link::Link;
pub use membership::Membership;
pub use node::{Machine, RunPlace};
use protocol::{ClusterTask, RoutineName, TaskEnd};
use tokio::sync::{mpsc, oneshot};
pub use view::{Cluster, NamedRun};

/// A task that Temporal has given to this machine. Heartbeats go to Temporal until `done` is used
/// or dropped.
struct Assignment {
    shared_state: RoutineName,
    task: ClusterTask,
    done: oneshot::Sender<TaskEnd>,
}

/// The kind of work that a Temporal worker polls for.
#[derive(Clone)]
enum WorkerKind {
    /// Applies messages to shared states. Every machine does this for all routines.
    SharedStates,
    Tasks {
        queue: String,
        at_once: usize,
        inbox: mpsc::UnboundedSender<Assignment>,
    },
}

fn queue_name(project: &str, queue: &crate::cluster::protocol::Queue) -> String {
    use crate::cluster::protocol::Queue;
    match queue {
        Queue::Label(label) => format!("apx/{project}/{label}"),
        Queue::Node(node) => format!("apx/node/{node}"),
    }
}
