//! Keeps this machine from sharing a routine that another already shares under another name.

use super::ClusterNode;
use crate::cluster::protocol::{RoutineName, find_duplicate};
use crate::cluster::view::Cluster;
use crate::error::Result;
use crate::runner::FileState;
use crate::sys::clock;
use crate::text::time::{MINUTE, SECOND};
use jiff::{SignedDuration, Timestamp};
use std::rc::Rc;
use tokio::sync::Mutex;

const LIST_LASTS: SignedDuration = SignedDuration::from_secs(5);

/// A cached list of all shared states, and when it was fetched. At startup one listing then serves
/// a thousand routines.
#[derive(Default)]
pub(super) struct StateList(Mutex<Option<(Timestamp, Rc<Cluster>)>>);

impl ClusterNode {
    async fn list(&self) -> Result<Rc<Cluster>> {
        let mut kept = self.list.0.lock().await;
        let is_fresh =
            |at: &Timestamp| (SignedDuration::ZERO..LIST_LASTS).contains(&clock::since(*at));
        if let Some((_, cluster)) = kept.as_ref().filter(|(at, _)| is_fresh(at)) {
            return Ok(cluster.clone());
        }
        let listed = self.link.request(MINUTE, async |engine| {
            tokio::try_join!(engine.shared_states(), engine.nodes())
        });
        let (shared_states, nodes) = listed.await?;
        let cluster = Rc::new(Cluster {
            node: self.config().node.clone(),
            shared_states,
            nodes,
            ..Cluster::default()
        });
        *kept = Some((clock::now(), cluster.clone()));
        Ok(cluster)
    }

    fn shares(&self, name: &RoutineName) -> bool {
        match self.machine.routine(name) {
            Some(FileState::Valid(routine)) => routine.timing.runs_on.is_some(),
            Some(FileState::Missing) => false,
            Some(FileState::Invalid) | None => true,
        }
    }

    /// Withdraws this machine from the routines that were removed or made local while no daemon
    /// ran.
    pub(super) async fn withdraw_removed(self: Rc<Self>) {
        let cluster = self.retry_until_ok(async || self.list().await).await;
        for (name, shared_state) in &cluster.shared_states {
            if shared_state.members.contains_key(&cluster.node) && !self.shares(name) {
                self.offer(name.clone());
            }
        }
    }

    /// Returns another name under which another machine shares the same file. Returns `None` if a
    /// live machine already shares it under `name`, since joining that one adds no duplicate.
    pub(super) async fn duplicate(
        &self,
        name: &RoutineName,
        digest: &str,
    ) -> Result<Option<RoutineName>> {
        let cluster = self.list().await?;
        let is_another = |node: &str| cluster.is_another_that_is_up(node, clock::now());
        let mut members = cluster
            .shared_states
            .get(name)
            .into_iter()
            .flat_map(|shared_state| shared_state.members.keys());
        if members.any(|node| is_another(node)) {
            return Ok(None);
        }
        Ok(
            find_duplicate(&cluster.shared_states, name, digest, is_another, |other| {
                self.shares(other)
            })
            .cloned(),
        )
    }
}

/// Returns a delay with jitter, so that two machines that each found the other's duplicate do not
/// retry at the same moment.
pub(super) fn wait_before_looking_again(node: &str) -> SignedDuration {
    LIST_LASTS + crate::schedule::jitter(node, "", clock::now(), SECOND * 10)
}
