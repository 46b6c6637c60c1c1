//! What a person can ask for: one function for each verb, whichever front end takes the request.

pub mod approval;
pub mod import;
pub mod projects;
pub mod routines;
pub mod runs;
