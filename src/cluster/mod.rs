//! Routines that several machines share, through Temporal.
//!
//! `pipeline::shared` decides. Temporal keeps each routine's book, hands out its tasks and notices
//! a machine that is gone. Only `temporal/` knows its SDK, and only with the feature `cluster`.

#[cfg(not(feature = "cluster"))]
#[path = "absent.rs"]
mod temporal;
#[cfg(feature = "cluster")]
mod temporal;

mod link;
mod node;
mod survey;

use crate::pipeline::shared::{BookName, Task, TaskEnd};
pub use link::Link;
pub use node::{Machine, Node, Reservation, report_all};
pub use survey::survey;
use tokio::sync::{mpsc, oneshot};

/// A task that Temporal has given to this machine. It hears signs of life until `done` is used.
struct Assignment {
    book: BookName,
    task: Task,
    done: oneshot::Sender<TaskEnd>,
}

/// What a worker asks Temporal for.
#[derive(Clone)]
#[cfg_attr(not(feature = "cluster"), allow(dead_code))]
enum Work {
    /// Applying messages to books. Every machine does this for all.
    Books,
    Tasks {
        queue: String,
        at_once: usize,
        inbox: mpsc::UnboundedSender<Assignment>,
    },
}

fn queue_name(project: &str, queue: &crate::pipeline::shared::Queue) -> String {
    use crate::pipeline::shared::Queue;
    match queue {
        Queue::Label(label) => format!("apx/{project}/{label}"),
        Queue::Node(node) => format!("apx/node/{node}"),
    }
}
