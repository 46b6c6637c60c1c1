//! The code behind the `apx` binary. **This is not a stable API**: the product is the binary.

#![forbid(unsafe_code)]

mod agent;
mod board;
mod cli;
mod clock;
mod config;
mod daemon;
mod doctor;
mod error;
mod files;
mod home;
mod http;
mod import;
mod memory;
mod model;
mod pipeline;
mod presence;
mod process;
mod project;
mod report;
mod routine;
mod runner;
mod schedule;
mod secrets;
mod serve;
mod service;
mod shell;
mod store;
mod telegram;
mod term;
mod text;
mod tree;
mod validate;
mod yaml;

#[doc(hidden)]
pub use cli::main;
