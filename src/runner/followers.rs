//! Finds and queues the routines that run `after` another, even those whose files are unreadable.

use super::intake::{self, TriggerEvent};
use super::{EventTarget, FileState, RoutineSnapshot};
use crate::error::Result;
use crate::pipeline::{Run, Trigger};
use crate::settings::Settings;
use crate::settings::project::Project;
use crate::settings::routine_files::{self, Loaded};
use crate::store::StoredOutput;
use crate::store::Tx;
use std::sync::Arc;

/// A routine whose run is about to end `ok`.
pub struct Leader<'a> {
    pub project: &'a Project,
    pub name: &'a str,
    /// The routines that followed the leader when their files were last valid.
    pub known_followers: Vec<String>,
    pub settings: &'a Settings,
}

impl Leader<'_> {
    /// Finds the leader's followers by reading every routine file of the project.
    pub fn followers_in_files(&self) -> Vec<EventTarget> {
        let project = Arc::new(self.project.clone());
        let folder = project.routines();
        let Leader {
            name: leader,
            known_followers,
            ..
        } = self;
        let mask = &self.settings.mask;
        let target = |name: &str, file| EventTarget {
            project: project.clone(),
            name: name.into(),
            file,
        };
        let follower = |name: &str, loaded: Result<Loaded>| {
            let Ok(loaded) = loaded else {
                let in_text = routine_files::leaders_in_text(&folder, name);
                let follows = known_followers.iter().any(|known| known == name)
                    || in_text.iter().any(|named| named == leader);
                return follows.then(|| target(name, FileState::Invalid));
            };
            let follows = loaded
                .routine
                .triggers
                .iter()
                .any(|trigger| trigger.leader() == Some(leader));
            follows.then(|| {
                target(
                    name,
                    FileState::Valid(RoutineSnapshot::new(project.clone(), &loaded, mask).into()),
                )
            })
        };
        let Ok(read) = routine_files::load_all(&folder, follower) else {
            let unreadable = |name: &String| target(name, FileState::Invalid);
            return known_followers.iter().map(unreadable).collect();
        };
        let missing = known_followers
            .iter()
            .filter(|name| !routine_files::exists(&folder, name));
        read.into_iter()
            .flatten()
            .chain(missing.map(|name| target(name, FileState::Missing)))
            .collect()
    }
}

/// Queues a run for each follower. Call this in the transaction that ends the leader's run, so that
/// a crash can neither lose a follower's run nor start it twice.
pub(super) fn enqueue(db: &Tx, leader: &Run, followers: &[EventTarget]) -> Result<()> {
    if followers.is_empty() {
        return Ok(());
    }
    let payload = db
        .draft(leader)?
        .unwrap_or_else(|| StoredOutput::inline(""));
    let event = TriggerEvent {
        trigger: Trigger::After,
        payload,
        key: None,
        name: None,
    };
    // Missing files go last: one may have been renamed, which queueing the new name detects.
    let (missing, present): (Vec<_>, Vec<_>) = followers
        .iter()
        .partition(|target| matches!(target.file, FileState::Missing));
    for follower in present {
        intake::enqueue(db, follower, event.clone())?;
    }
    let still_known = db.known_followers(&leader.project, &leader.routine)?;
    for follower in missing
        .into_iter()
        .filter(|target| still_known.contains(&target.name))
    {
        intake::enqueue(db, follower, event.clone())?;
    }
    Ok(())
}
