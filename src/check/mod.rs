//! Finds what would fail, before it does.

mod agents;
pub mod alerts;
mod channels;
pub mod delivery;
pub mod doctor;
pub mod launchd;
pub mod preflight;

pub mod repository;
