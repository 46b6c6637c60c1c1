//! Tests of the real binary, each with a scratch home and loopback servers.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]
// A table of cases may be long.
#![allow(clippy::too_many_lines)]

mod agent;
mod agent_files;
mod agent_outside;
mod alerts;
mod answers;
mod applied;
mod approval;
mod architecture;
mod as_written;
mod attachments;
mod backup;
mod board;
mod board_truth;
mod budget;
mod cases;
mod changes;
mod channel_add;
mod channel_servers;
mod channels;
mod claims;
mod cli;
mod clients;
#[cfg(feature = "cluster")]
mod cluster;
mod coding_agents;
mod crash;
mod daemon;
mod default_alerts;
mod defaults;
mod docs;
mod documented;
mod examples;

mod files;
mod given;
mod guide;
mod import;
mod items;
mod mail;
mod model;
mod model_steps;
mod monitoring;
mod moved;
mod operator;
mod owner;
mod pause;
mod pipeline;
mod pressure;
mod problems;
mod providers;
mod real;
mod record;
mod repositories;
mod restored_work;
mod retry;
mod runs_on;
mod sandbox;
mod screens;
mod scripted_models;
mod secrets;
mod send;
mod sent;
mod service;
mod sessions;
mod shell;
mod sources;
mod stages;
mod support;

mod telegram;
mod time;
mod triggers;
mod trying;
mod tutorial;
mod upgrade;
mod upgrade_from_format_2;
mod watching;
mod web_search;
mod workspace;
