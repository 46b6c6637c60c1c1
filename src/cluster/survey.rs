//! Reads the shared states for the views. They come from Temporal's workflow memos, so no daemon
//! needs to be up.

use super::Cluster;
use super::Link;
use super::orders::routines_of;
use super::temporal::Engine;
use crate::cluster::protocol::RoutineName;
use crate::error::{Result, invalid};
use crate::report::remote::SharedView;
use crate::settings::Settings;
use crate::settings::project::Project;
use crate::store::Reader;
use crate::sys::task;
use futures_util::stream::{self, StreamExt};
use jiff::SignedDuration;
use std::collections::BTreeSet;
use std::sync::Arc;

const REQUEST_TIMEOUT: SignedDuration = SignedDuration::from_secs(5);
/// Temporal's list lags a little, so each shared state is also read directly if this machine has at
/// most this many shared routines.
const MAX_READ_AFRESH: usize = 100;
const AT_ONCE: usize = 16;

impl Link {
    /// Fetches the cluster's state. It makes no request if the settings have no `cluster`.
    pub async fn survey(
        &self,
        db: &Reader,
        settings: &Settings,
        projects: &[Project],
    ) -> SharedView {
        if settings.cluster().is_err() {
            return SharedView::Alone;
        }
        match self.look(db, settings, projects).await {
            Ok(cluster) => SharedView::Seen(Arc::new(cluster)),
            Err(error) => SharedView::OutOfReach(error.to_string()),
        }
    }

    pub async fn look(
        &self,
        db: &Reader,
        settings: &Settings,
        projects: &[Project],
    ) -> Result<Cluster> {
        let node = settings
            .cluster()
            .map_err(|why| invalid!("{why}"))?
            .node
            .clone();
        let projects = projects.to_vec();
        let own =
            task::off_thread(move || Ok(Vec::from_iter(projects.iter().flat_map(routines_of))));
        let own = own.await.unwrap_or_default();
        let cluster = self
            .request(REQUEST_TIMEOUT, async |engine| {
                look(&engine, node, own).await
            })
            .await?;
        Ok(Cluster {
            own_copies: own_copies(db, &cluster),
            ..cluster
        })
    }
}

/// Returns the nonces of the cluster's runs that are in this machine's store. The machine's name
/// cannot identify them, since it stays the same when the store is replaced.
fn own_copies(db: &Reader, cluster: &Cluster) -> BTreeSet<String> {
    let runs = cluster
        .shared_states
        .values()
        .flat_map(|shared_state| &shared_state.runs);
    let nonces = runs.filter_map(|run| Some(&run.carrier.as_ref()?.nonce));
    let is_stored = |nonce: &&String| db.shared_run_with_nonce(nonce).is_ok_and(|id| id.is_some());
    nonces.filter(is_stored).cloned().collect()
}

async fn look(engine: &Engine, node: String, own: Vec<RoutineName>) -> Result<Cluster> {
    let (mut shared_states, nodes) = tokio::try_join!(engine.shared_states(), engine.nodes())?;
    let is_few = own.len() <= MAX_READ_AFRESH;
    let wanted: Vec<&RoutineName> = own
        .iter()
        .filter(|name| is_few || !shared_states.contains_key(name))
        .collect();
    let read = |name| async move { (name, engine.shared_state(name).await) };
    let mut fresh = stream::iter(wanted).map(read).buffer_unordered(AT_ONCE);
    while let Some((name, shared_state)) = fresh.next().await {
        match shared_state? {
            Some(shared_state) => shared_states.insert(name.clone(), shared_state),
            None => shared_states.remove(name),
        };
    }
    drop(fresh);
    Ok(Cluster {
        node,
        own: own.into_iter().collect(),
        shared_states,
        nodes,
        own_copies: BTreeSet::new(),
    })
}
