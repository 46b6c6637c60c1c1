//! Everything that reads what an earlier release stored, and turns it into today's types.
//!
//! The audit chain holds digests of old rows, so an upgrade leaves their values alone, and they are
//! converted each time that they are read. 0.1.0 wrote format 1, and 0.2.0 wrote format 2.

pub(super) mod definitions;
pub(super) mod entries;
pub(super) mod format_1;
mod holds;
mod problems;
mod runs;
mod sends;
pub(super) mod upgrade;

pub use definitions::{STEP_MARK, has_old_defaults, is_within_an_old_run};
pub use runs::{has_alerted_by_itself, masked_input_digest};
pub use sends::{channel_name, telegram_digest};
