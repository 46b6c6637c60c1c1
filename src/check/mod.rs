//! Finds what would fail, before it does.

pub mod doctor;
pub mod preflight;
