//! Finds what would fail, before it does.

mod agents;
mod channels;
pub mod delivery;
pub mod doctor;
pub mod launchd;
pub mod preflight;

pub mod repository;
