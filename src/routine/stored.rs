//! Reads the routine that is stored with a run, or stands in where a notice has none.

use super::Routine;
use crate::text::yaml::{self, Node, Parsed, Value};

impl Routine {
    /// Leaves out the refusals that are meant for a file's author, so that a run in flight goes on
    /// under a release that is stricter than the one that began it.
    pub fn from_stored(mut root: Node) -> Parsed<Self> {
        if let Value::Map(top) = &mut root.value {
            // A run has its slot already, so a schedule that is now refused must not stop it.
            yaml::set(top, "schedule", "manual");
        }
        Self::read(&mut root)
    }

    /// A routine with no commands, in which every key has its default.
    pub fn empty() -> Parsed<Self> {
        Self::from_stored(yaml::parse("kind: heartbeat")?)
    }
}
