//! Spawning, capturing and ending processes, and the locks that tell whether they live.

mod capture;
mod code;
mod group;
mod launch;
pub mod lock;
mod scope;
mod strict;
pub mod validate;

pub use capture::{Sink, salvage};
pub use group::{GRACE, ProcessFiles};
pub use launch::{AGENT_MARK, Launch, default_shell, which};
pub use scope::{Child, Exit, ProcessScope, exclusively};

pub use launch::names_a_repository;
pub use strict::REPORT_VARIABLE;
