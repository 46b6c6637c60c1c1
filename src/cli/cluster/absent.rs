//! Stubs that refuse the cluster's commands in a build without the feature `cluster`.

use super::Command;
use crate::cli::{Code, Context};
use crate::error::{Result, invalid};
use crate::pipeline::RoutineName;
use crate::settings::cluster::NOT_BUILT;

pub async fn run(_: &Context, _: Command) -> Result<Code> {
    Err(invalid!("{NOT_BUILT}"))
}

pub async fn release(_: &Context, _id: &str, _rerun: bool) -> Result<Code> {
    Err(invalid!(
        "only a shared run can be released, and {NOT_BUILT}"
    ))
}

pub async fn start(_: &Context, name: &RoutineName, _digest: String) -> Result<Code> {
    Err(invalid!("{name} has `runs_on`, and {NOT_BUILT}"))
}
