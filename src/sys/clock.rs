//! The system's clock and time zone.

use crate::text::time;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use std::time::Duration;

/// In whole milliseconds, so that a time is the same after the record has kept it.
pub fn now() -> Timestamp {
    time::from_millis(Timestamp::now().as_millisecond())
}

/// How long ago `at` was. It is negative for a time to come.
pub fn since(at: Timestamp) -> SignedDuration {
    now().duration_since(at)
}

/// A negative duration becomes zero.
pub fn std(duration: SignedDuration) -> Duration {
    duration.try_into().unwrap_or_default()
}

pub fn signed(duration: Duration) -> SignedDuration {
    duration.try_into().unwrap_or(SignedDuration::MAX)
}

pub async fn sleep(duration: SignedDuration) {
    tokio::time::sleep(std(duration)).await;
}

/// `None` if `work` takes longer than `limit`.
pub async fn timeout<T>(limit: SignedDuration, work: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout(std(limit), work).await.ok()
}

/// The system's zone, read afresh: jiff caches it for minutes, and a laptop changes zones while the
/// daemon runs.
pub fn system_zone() -> TimeZone {
    let linked = || {
        let target = std::fs::read_link("/etc/localtime").ok()?;
        TimeZone::get(target.to_str()?.split_once("zoneinfo/")?.1).ok()
    };
    std::env::var_os("TZ")
        .is_none()
        .then(linked)
        .flatten()
        .unwrap_or_else(TimeZone::system)
}
