//! A span of the day, such as `08:00-22:00`. It may pass midnight.

use crate::text::time;
use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    opens: Time,
    closes: Time,
}

impl Window {
    pub fn parse(text: &str) -> Result<Self, String> {
        let read = |clock: &str| match clock.trim() {
            "24:00" => Some(Time::midnight()),
            clock => Time::strptime("%H:%M", clock).ok(),
        };
        let ends = text
            .split_once(['-', '–'])
            .and_then(|(opens, closes)| read(opens).zip(read(closes)));
        match ends {
            Some((opens, closes)) if opens != closes => Ok(Self { opens, closes }),
            _ => Err(format!(
                "`{text}` is not a span of the day; write two different times, as in \
                 \"08:00-22:00\""
            )),
        }
    }

    /// Returns when the window next opens, or `None` while it is open.
    pub fn opens_after(self, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let local = time::zoned(now, zone);
        let has_opened = local.time() >= self.opens;
        let has_closed = local.time() >= self.closes;
        let is_open = if self.opens < self.closes {
            has_opened && !has_closed
        } else {
            has_opened || !has_closed
        };
        let day = if has_opened {
            local.date().tomorrow().ok()?
        } else {
            local.date()
        };
        // In the hour that repeats when the clocks go back, today's opening may already be past.
        zone.to_timestamp(day.to_datetime(self.opens))
            .ok()
            .filter(|at| !is_open && *at > now)
    }
}

impl std::fmt::Display for Window {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}-{}",
            self.opens.strftime("%H:%M"),
            self.closes.strftime("%H:%M")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_opens_by_the_local_clock() {
        let zone = TimeZone::get("Europe/Madrid").unwrap();
        for (window, now, opens) in [
            ("08:00-22:00", "2027-01-10T07:00Z", None),
            (
                "08:00-22:00",
                "2027-01-10T06:59Z",
                Some("2027-01-10T07:00Z"),
            ),
            ("8:00-22:00", "2027-01-10T21:00Z", Some("2027-01-11T07:00Z")),
            (
                "08:00-22:00",
                "2027-03-27T22:00Z",
                Some("2027-03-28T06:00Z"),
            ),
            ("22:00-06:00", "2027-01-10T02:00Z", None),
            (
                "22:00-06:00",
                "2027-01-10T12:00Z",
                Some("2027-01-10T21:00Z"),
            ),
        ] {
            let found = Window::parse(window)
                .unwrap()
                .opens_after(now.parse().unwrap(), &zone);
            assert_eq!(
                found,
                opens.map(|at| at.parse().unwrap()),
                "{window} at {now}"
            );
        }
    }
}
