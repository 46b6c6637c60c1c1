//! Routines that several machines share, through Temporal.
//!
//! `protocol` makes the decisions. Temporal stores each routine's shared state, hands out its tasks
//! and notices a machine that is gone. Only `temporal/` uses its SDK.
//!
//! The rest of apx meets the cluster through `Link` and `Membership`, and through three traits that
//! lower layers define: `Permits` for the runner, `SharedSwitches` for `ops`, and `RemoteView` for
//! the reports. Without the feature `cluster`, `absent.rs` is compiled in place of this whole
//! folder.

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
