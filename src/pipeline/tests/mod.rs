//! The pipeline's decisions, played with no store, process or clock.

mod guarantees;
mod items_simulation;
pub mod play;
mod problems;
mod run_simulation;
mod slot_simulation;
mod states;
