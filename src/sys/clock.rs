//! The system's clock and time zone.

use crate::text::time;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use std::path::Path;
use std::time::Duration;

#[cfg(test)]
thread_local! {
    /// The current time of a simulation on this thread.
    pub static SIMULATED: std::cell::Cell<Option<Timestamp>> = const { std::cell::Cell::new(None) };
}

/// Returns the time in whole milliseconds, so that it survives a round trip through the store.
pub fn now() -> Timestamp {
    #[cfg(test)]
    if let Some(simulated) = SIMULATED.get() {
        return simulated;
    }
    time::from_millis(Timestamp::now().as_millisecond())
}

/// Returns how long ago `at` was, which is negative if `at` is in the future.
pub fn since(at: Timestamp) -> SignedDuration {
    now().duration_since(at)
}

/// Converts to a standard `Duration`. A negative duration becomes zero.
pub fn std(duration: SignedDuration) -> Duration {
    duration.try_into().unwrap_or_default()
}

pub fn signed(duration: Duration) -> SignedDuration {
    duration.try_into().unwrap_or(SignedDuration::MAX)
}

pub async fn sleep(duration: SignedDuration) {
    tokio::time::sleep(std(duration)).await;
}

/// Awaits `work`, or returns `None` if it takes longer than `limit`.
pub async fn timeout<T>(limit: SignedDuration, work: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout(std(limit), work).await.ok()
}

/// The system's zone, read afresh: jiff caches it for minutes, and a laptop changes zones while the
/// daemon runs.
pub fn system_zone() -> TimeZone {
    let named = std::env::var("TZ").unwrap_or_else(|_| "/etc/localtime".into());
    let file = Path::new(named.trim_start_matches(':'));
    let by_name = || {
        let target = std::fs::read_link(file).unwrap_or_else(|_| file.into());
        TimeZone::get(target.to_str()?.split_once("zoneinfo/")?.1).ok()
    };
    let by_content = || TimeZone::tzif(time::UNNAMED_ZONE, &std::fs::read(file).ok()?).ok();
    let of_file = file.is_absolute().then(|| by_name().or_else(by_content));
    of_file.flatten().unwrap_or_else(TimeZone::system)
}
