//! A person's commands for a shared routine. Each is sent as an `Order` to its shared state.

use super::Link;
use crate::cluster::protocol::{ClusterAnswer, ClusterMessage, Denial, Order, RoutineName};
use crate::error::{Error, Result, failed, invalid};
use crate::ops::routines::SharedSwitches;
use crate::settings::project::Project;
use crate::settings::routine_files::{self, Loaded};
use crate::store::PauseScope;
use crate::sys::{clock, random};
use crate::text::time::MINUTE;
use futures_util::future::LocalBoxFuture;
use jiff::SignedDuration;
use jiff::Timestamp;

const RETRY_FOR: SignedDuration = SignedDuration::from_secs(1);

/// The project's routines that have `runs_on`.
pub fn routines_of(project: &Project) -> Vec<RoutineName> {
    let shared = |name: &str, loaded: Result<Loaded>| {
        loaded.ok()?.routine.timing.runs_on?;
        Some(RoutineName::new(&project.name, name))
    };
    let all = routine_files::load_all(&project.routines(), shared);
    all.into_iter().flatten().flatten().collect()
}

/// The shared routines that a pause or a resume names.
fn covered_by(scopes: &[PauseScope], projects: &[Project]) -> Vec<RoutineName> {
    let covers = |scope: &PauseScope, name: &RoutineName| {
        scope
            .project
            .as_ref()
            .is_none_or(|project| *project == name.project)
            && scope
                .routine
                .as_ref()
                .is_none_or(|routine| *routine == name.routine)
    };
    let all = projects.iter().flat_map(routines_of);
    all.filter(|name| scopes.iter().any(|scope| covers(scope, name)))
        .collect()
}

/// Sends an order, with brief retries. The inner error is the shared state's refusal.
async fn give(
    link: &Link,
    name: &RoutineName,
    order: Order,
) -> Result<Result<ClusterAnswer, Denial>> {
    if let Some(why) = link.refusal() {
        return Err(invalid!("{name} has `runs_on`, and {why}"));
    }
    let message = ClusterMessage::Order {
        order,
        token: random::token()?,
        expires: clock::now() + MINUTE,
    };
    let began = clock::now();
    let mut answer = link.tell(name, &message).await;
    // Temporal now and then refuses a message for a moment. The token makes a repeat harmless.
    while answer.is_err() && clock::since(began).abs() < RETRY_FOR {
        clock::sleep(RETRY_FOR / 4).await;
        answer = link.tell(name, &message).await;
    }
    match answer {
        Ok(ClusterAnswer::Denied(why)) => Ok(Err(why)),
        Ok(answer) => Ok(Ok(answer)),
        Err(error) => Err(failed!(
            "{name} is shared, and {error}. The command may still take effect within a minute; \
             see `apx status`"
        )),
    }
}

/// Like `give`, but a refusal is an error. Returns the run's key if the order started a run.
pub async fn order(link: &Link, name: &RoutineName, order: Order) -> Result<Option<String>> {
    match give(link, name, order).await? {
        Ok(ClusterAnswer::Started(key)) => Ok(Some(key)),
        Ok(_) => Ok(None),
        Err(Denial::Busy) => Err(Error::Busy(format!(
            "{name} is busy: a run of it is queued or at work; see `apx run list`"
        ))),
        Err(why @ Denial::NotShared) => Err(failed!("{name}: {why}; see `apx doctor`")),
        Err(why) => Err(failed!("{name}: {why}")),
    }
}

/// Sends `order` to each routine, and returns those for which it changed something.
async fn order_each(
    link: &Link,
    names: Vec<RoutineName>,
    order: Order,
) -> Result<Vec<RoutineName>> {
    let mut changed = Vec::new();
    for name in names {
        match give(link, &name, order.clone()).await? {
            Ok(_) => changed.push(name),
            Err(Denial::NothingToDo) => {}
            Err(why) => return Err(failed!("{name}: {why}")),
        }
    }
    Ok(changed)
}

impl Link {
    /// Pauses the shared routines within `scopes`, and returns those for which that changed
    /// something.
    pub async fn pause(
        &self,
        scopes: &[PauseScope],
        projects: &[Project],
        until: Option<Timestamp>,
    ) -> Result<Vec<RoutineName>> {
        order_each(self, covered_by(scopes, projects), Order::Pause { until }).await
    }

    /// The opposite of `pause`.
    pub async fn resume(
        &self,
        scopes: &[PauseScope],
        projects: &[Project],
    ) -> Result<Vec<RoutineName>> {
        order_each(self, covered_by(scopes, projects), Order::Resume).await
    }
}

impl SharedSwitches for Link {
    fn set_enabled<'a>(
        &'a self,
        name: &'a RoutineName,
        on: bool,
    ) -> LocalBoxFuture<'a, Result<()>> {
        let switch = if on { Order::Enable } else { Order::Disable };
        Box::pin(async move { order(self, name, switch).await.map(drop) })
    }

    fn is_shared<'a>(&'a self, name: &'a RoutineName) -> LocalBoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            Ok(self.refusal().is_none()
                && self
                    .read(name)
                    .await?
                    .is_some_and(|shared_state| !shared_state.members.is_empty()))
        })
    }
}
