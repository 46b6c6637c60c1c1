//! The channels through which apx itself sends messages, and the send loop that they all share.

mod channel;
mod discord;
mod email;
mod failure;
mod html;
mod http;
mod inbox;
mod markdown;
mod markup;
mod matrix;
mod message;
mod ntfy;
mod outbox;
mod probe;
mod question;
mod rendered;
mod send;
pub mod send_options;
mod sender;
mod slack;
mod styled;
mod target;
pub mod telegram;
mod web;

pub use failure::Failure;
pub use inbox::{Inbox, Incoming};
pub use message::{Attachment, Format, MAX_TEXT, Message};
pub use outbox::{Outbox, StepRef};
pub use probe::try_reading;
pub use question::show_outcome;
pub use rendered::{SendReport, moved_key};
pub use send::{preview, resend, send, send_one};
pub use target::Target;

/// What `type` may be in config.yaml's `channels`.
pub const TYPES: &[channel::Type] = &[
    discord::TYPE,
    email::TYPE,
    http::TYPE,
    matrix::TYPE,
    ntfy::TYPE,
    slack::TYPE,
    telegram::TYPE,
];

const IMPLICIT: &[channel::Implicit] = &[telegram::DEFAULT_CHAT];
