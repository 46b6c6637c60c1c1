//! The colours of statuses.

use crate::pipeline::{Status, StepStatus};
use crate::sys::term::Tint;

pub fn of_run(status: Status) -> Tint {
    match status {
        Status::Ok => Tint::Good,
        Status::Error | Status::Expired => Tint::Bad,
        Status::Waiting | Status::Unknown | Status::Missed => Tint::Warn,
        _ => Tint::Plain,
    }
}

pub fn of_step(status: StepStatus) -> Tint {
    status.as_str().parse().map_or(Tint::Plain, of_run)
}
