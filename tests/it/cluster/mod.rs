//! Several machines on a real Temporal server. Each test counts what the far end received.

mod changes;
mod faults;
mod rig;
mod sharing;
mod soak;
mod temporal;
mod wire;
