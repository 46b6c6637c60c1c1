//! Finds what would fail, before it does.

mod agents;
pub mod alerts;
mod channels;
pub mod delivery;
pub mod doctor;
pub mod launchd;
pub mod preflight;

pub mod repository;

#[derive(Default)]
pub struct Findings {
    /// Faults that would make a run fail.
    pub errors: Vec<String>,
    /// Programs, models or chats that are absent now. They are not errors, since a script may
    /// supply them or never need them.
    pub missing: Vec<String>,
    /// Things that are valid, but may not do what the author expects.
    pub warnings: Vec<String>,
}
