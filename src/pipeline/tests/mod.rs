//! The pipeline's decisions, played with no store, process or clock.

mod guarantees;
mod items_simulation;
mod play;
mod problems;
mod run_simulation;
mod shared_simulation;
mod shared_tables;
mod slot_simulation;
mod states;
