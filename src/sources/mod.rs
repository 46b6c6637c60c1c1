//! What a routine reads from outside: feeds, pages, calendars and mail. A crate does each format,
//! and `fetch` does HTTP. Mail has a connection of its own. Nothing here knows of runs.

pub mod calendar;
pub mod feed;
pub mod fetch;
mod html;
pub mod mail;
mod markdown;
pub mod page;
