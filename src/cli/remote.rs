//! Messages about shared runs that other machines hold.

use super::tint;
use crate::error::{Error, invalid};
use crate::report::remote::RemoteRun;

pub fn conclusion(found: &RemoteRun, in_colour: bool) -> String {
    let status = found.status;
    let run = found
        .id
        .clone()
        .map_or("a run".into(), |id| format!("run {id}"));
    let status = tint::of_run(status).paint(status.as_str(), in_colour);
    format!("{run} of {}: {status}: {}", found.routine, found.headline)
}

pub fn not_recent(id: &str) -> Error {
    invalid!("there is no run {id} among the recent ones; see `apx run list --all`")
}
