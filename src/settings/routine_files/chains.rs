//! Finds routines whose `after` triggers lead back to themselves.

use crate::routine::{Routine, TriggerSpec};
use crate::sys::files;
use crate::text;
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Mutex;

/// A cache for one scan of one folder, so that a long chain is followed once and not once for each
/// of its routines.
#[derive(Default)]
pub struct Chains(Mutex<Found>);

#[derive(Default)]
struct Found {
    leaders: HashMap<String, Vec<String>>,
    /// The routines from which no chain leads to any cycle.
    sound: HashSet<String>,
}

fn leaders_of(routine: &Routine) -> Vec<String> {
    routine
        .triggers
        .iter()
        .filter_map(TriggerSpec::leader)
        .map(Into::into)
        .collect()
}

impl Chains {
    /// Returns the cycle that `name` is part of, if any, as "a after b after a".
    pub fn cycle(&self, folder: &Path, name: &str, routine: &Routine) -> Option<String> {
        let leaders = Some(leaders_of(routine)).filter(|leaders| !leaders.is_empty())?;
        let mut found = self.0.lock().ok()?;
        let mut seen = HashSet::new();
        // A depth-first search. The stack holds each routine on the path, with its unvisited
        // leaders.
        let mut trail = vec![(name.to_owned(), leaders)];
        while let Some((_, leaders)) = trail.last_mut() {
            let Some(leader) = leaders.pop() else {
                found.note_if_sound(trail.pop()?.0);
                continue;
            };
            if leader == name {
                let names: Vec<&str> = trail
                    .iter()
                    .map(|(name, _)| &**name)
                    .chain([name])
                    .collect();
                return Some(text::excerpt(&names.join(" after "), 200));
            }
            if !found.sound.contains(&leader) && seen.insert(leader.clone()) {
                let next = found.read(folder, &leader);
                trail.push((leader, next));
            }
        }
        None
    }
}

impl Found {
    fn read(&mut self, folder: &Path, name: &str) -> Vec<String> {
        let parse = || {
            let path = super::find(folder, name).ok()??;
            Routine::parse(&files::read_text(&path).ok()?).ok()
        };
        let leaders = || parse().as_ref().map(leaders_of).unwrap_or_default();
        self.leaders
            .entry(name.into())
            .or_insert_with(leaders)
            .clone()
    }

    fn note_if_sound(&mut self, name: String) {
        let are_sound =
            |leaders: &Vec<String>| leaders.iter().all(|leader| self.sound.contains(leader));
        if self.leaders.get(&name).is_some_and(are_sound) {
            self.sound.insert(name);
        }
    }
}
