//! Tests of the protocol's decisions, which need no Temporal server.

mod simulation;
mod tables;
