//! Finds what would fail, before it does.

pub mod delivery;
pub mod doctor;
pub mod launchd;
pub mod preflight;
