//! The system's clock and time zone.

use crate::text::time;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use std::path::Path;
use std::time::Duration;

#[cfg(test)]
thread_local! {
    /// The time that a simulation on this thread has come to.
    pub static SIMULATED: std::cell::Cell<Option<Timestamp>> = const { std::cell::Cell::new(None) };
}

/// In whole milliseconds, so that a time is the same after the record has kept it.
pub fn now() -> Timestamp {
    #[cfg(test)]
    if let Some(simulated) = SIMULATED.get() {
        return simulated;
    }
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
