//! The stub that replaces `cluster` in a build without that feature. This machine then shares
//! nothing, and a shared run in its store can be read but not continued.

use crate::error::{Result, invalid};
use crate::ops::routines::SharedSwitches;
use crate::pipeline::{Occasion, PermitRefusal, RoutineName};
use crate::report::remote::SharedView;
use crate::runner::RoutineSnapshot;
use crate::runner::permit::{PermitSeeker, Permits};
use crate::settings::Settings;
use crate::settings::cluster::NOT_BUILT;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::store::{PauseScope, Reader, Store};
use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use std::rc::Rc;

pub struct Link;

impl Link {
    pub fn new(_: &Home, _: &Settings) -> Self {
        Self
    }

    pub fn follow(&self, _: &Home, _: &Settings) {}

    pub async fn survey(&self, _: &Reader, _: &Settings, _: &[Project]) -> SharedView {
        SharedView::Alone
    }

    pub async fn report_all(&self, _: &Store) -> Result<()> {
        Ok(())
    }

    pub async fn pause(
        &self,
        _: &[PauseScope],
        _: &[Project],
        _until: Option<Timestamp>,
    ) -> Result<Vec<RoutineName>> {
        Ok(Vec::new())
    }

    pub async fn resume(&self, _: &[PauseScope], _: &[Project]) -> Result<Vec<RoutineName>> {
        Ok(Vec::new())
    }
}

impl Permits for Link {
    fn acquire<'a>(
        &'a self,
        _: &'a PermitSeeker,
        _: Occasion,
    ) -> LocalBoxFuture<'a, Result<Result<(), PermitRefusal>>> {
        Box::pin(async { Ok(Err(PermitRefusal::NoCluster)) })
    }

    fn stalled_runs(&self) -> usize {
        0
    }
}

impl SharedSwitches for Link {
    fn set_enabled<'a>(
        &'a self,
        name: &'a RoutineName,
        _on: bool,
    ) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async move { Err(invalid!("{name} has `runs_on`, and {NOT_BUILT}")) })
    }

    fn is_shared<'a>(&'a self, _: &'a RoutineName) -> LocalBoxFuture<'a, Result<bool>> {
        Box::pin(async { Ok(false) })
    }
}

pub struct Membership;

impl Membership {
    pub fn new(_: Rc<Link>) -> Self {
        Self
    }

    pub fn adjust<Machine>(&self, _: Rc<Machine>) {}

    pub fn note_routine(&self, _: &RoutineSnapshot) {}

    pub fn note_routine_gone(&self, _project: &str, _routine: &str) {}

    pub fn note_run_ended(&self) {}

    pub fn drain(&self) {}

    pub async fn finish(&self, _: &Store) {}
}
