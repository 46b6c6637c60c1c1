//! The code behind the `apx` binary. **This is not a stable API**: the product is the binary.

mod agent;
mod board;
mod check;
mod cli;
#[cfg_attr(not(feature = "cluster"), path = "cluster/absent.rs")]
mod cluster;
mod daemon;
mod delivery;
mod error;
mod import;
mod model;
mod ops;
mod pipeline;
mod report;
mod routine;
mod runner;
mod schedule;
mod service;
mod sessions;
mod settings;
mod sources;
mod steps;
mod store;
mod sys;
mod text;

#[doc(hidden)]
pub use cli::main;
