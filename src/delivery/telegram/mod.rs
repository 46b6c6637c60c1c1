//! Telegram: a channel type, plus the buttons and commands that only it supports.

mod api;
pub mod card;
mod chat;

pub use api::{Bot, Fault, TOKEN};
pub use chat::{Chat, DEFAULT_CHAT, TYPE};
