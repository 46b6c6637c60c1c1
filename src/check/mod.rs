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
    /// A run would fail.
    pub errors: Vec<String>,
    /// Programs, a model or a chat that are not there now. A script may yet supply them, or never
    /// need them.
    pub missing: Vec<String>,
    /// A run might surprise.
    pub warnings: Vec<String>,
}
