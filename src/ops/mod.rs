//! What a person can ask for: one function for each verb, whichever front end takes the request.

pub mod answers;
pub mod apply;
pub mod approval;
pub mod backup;
pub mod cases;
pub mod channels;
pub mod editor;
pub mod examples;
pub mod import;
pub mod items;
pub mod man_pages;
mod manifest;
pub mod pause;
pub mod projects;
pub mod questions;
pub mod restore;
pub mod routine_files;
pub mod routines;
pub mod runs;
pub mod secrets;
pub mod send;
pub mod sources;

#[cfg(test)]
mod simulation;
