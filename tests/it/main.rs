//! Tests of the real binary, each with a scratch home and loopback servers.

mod agent;
mod agent_outside;
mod approval;
mod board;
mod budget;
mod cli;
mod crash;
mod daemon;
mod docs;
mod examples;
mod files;
mod import;
mod model;
mod pipeline;
mod real;
mod record;
mod retry;
mod service;
mod support;
mod surface;
mod telegram;
mod time;
mod triggers;
mod upgrade;
