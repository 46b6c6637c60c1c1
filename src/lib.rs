//! The code behind the `apx` binary. **This is not a stable API**: the product is the binary.

#![forbid(unsafe_code)]

mod agent;
mod clock;
mod config;
mod daemon;
mod error;
mod files;
mod home;
mod http;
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
mod shell;
mod store;
mod telegram;
mod term;
mod text;
mod tree;
mod validate;
mod yaml;
