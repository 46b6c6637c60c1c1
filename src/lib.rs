//! The code behind the `apx` binary. **This is not a stable API**: the product is the binary.

#![forbid(unsafe_code)]

mod agent;
mod clock;
mod config;
mod error;
mod files;
mod home;
mod http;
mod memory;
mod model;
mod pipeline;
mod process;
mod project;
mod routine;
mod runner;
mod schedule;
mod secrets;
mod shell;
mod store;
mod telegram;
mod text;
mod tree;
mod validate;
mod yaml;
