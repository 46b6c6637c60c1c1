//! Telegram: a type of channel, and the buttons and commands that only it has.

mod api;
pub mod card;
mod chat;

pub use api::{Bot, Fault, TOKEN};
pub use chat::{Chat, DEFAULT_CHAT, TYPE};
