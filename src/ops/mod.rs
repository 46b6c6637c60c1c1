//! What a person can ask for: one function for each verb, whichever front end takes the request.

pub mod apply;
pub mod approval;
pub mod backup;
pub mod import;
pub mod items;
pub mod pause;
pub mod projects;
pub mod restore;
pub mod routines;
pub mod runs;
pub mod send;
pub mod shared;

#[cfg(test)]
mod simulation;
