//! Telegram: the one path by which apx itself sends.

mod api;
pub mod card;
mod format;
mod send;

pub use api::{Bot, Fault, TOKEN};
pub use format::Format;
pub use send::{Ledger, Message, Target, send};
