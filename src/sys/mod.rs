//! The operating system: processes, files, HTTP, the terminal and the clock.

pub mod address;
pub mod clock;
pub mod files;
pub mod git;
pub mod http;
pub mod process;
pub mod random;
pub mod serve;
pub mod task;
pub mod term;
pub mod tree;
pub mod trust;
