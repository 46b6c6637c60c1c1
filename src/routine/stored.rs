//! Parses the routine that is stored with a run, and provides an empty one for a notice that has
//! none.

use super::Routine;
use crate::text::yaml::{self, Node, Parsed, Value};

impl Routine {
    /// Parses a stored routine. It skips the checks in `mistakes`, so that a run in flight can
    /// continue under a stricter release than the one that began it.
    pub fn from_stored(mut root: Node) -> Parsed<Self> {
        match (Self::read(&mut root), &mut root.value) {
            // The run already has its slot, so a schedule that is now invalid must not stop it.
            (Err(problem), Value::Map(top)) if problem.path == ["schedule"] => {
                yaml::set(top, "schedule", "manual");
                Self::read(&mut root)
            }
            (read, _) => read,
        }
    }

    /// A routine with no commands, in which every key has its default.
    pub fn empty() -> Parsed<Self> {
        Self::from_stored(yaml::parse("kind: heartbeat")?)
    }
}
