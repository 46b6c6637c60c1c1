//! The channels through which apx itself sends.

pub mod telegram;
