//! The protocol's decisions, played with no Temporal.

mod simulation;
mod tables;
