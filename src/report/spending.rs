//! What routines have used today and this week, from the rows that `apx usage` lists.

use crate::error::Result;
use crate::pipeline::Usage;
use crate::store::Reader;
use crate::text::time;
use crate::text::time::DAY;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Default)]
pub struct Spent {
    pub today: Usage,
    /// The usage of the last seven days, including today.
    pub week: Usage,
}

#[derive(Default)]
pub struct Spending {
    pub total: Spent,
    by_routine: BTreeMap<(String, String), Spent>,
}

/// Returns the first date of a period of `days` days that ends today.
pub fn first_of_days(days: i32, now: Timestamp, zone: &TimeZone) -> String {
    time::day(
        time::start_of_day(now, zone) + DAY / 2 - DAY * (days - 1),
        zone,
    )
}

impl Spending {
    pub fn gather(db: &Reader, now: Timestamp, zone: &TimeZone) -> Result<Self> {
        let today = time::day(now, zone);
        let mut spending = Self::default();
        for row in db.spend_between(&first_of_days(7, now, zone), &today)? {
            let own = spending
                .by_routine
                .entry((row.project, row.routine))
                .or_default();
            for spent in [own, &mut spending.total] {
                spent.week = spent.week.plus(row.usage, 1);
                if row.day == today {
                    spent.today = spent.today.plus(row.usage, 1);
                }
            }
        }
        Ok(spending)
    }

    pub fn all(&self) -> impl Iterator<Item = ((&str, &str), Spent)> {
        self.by_routine
            .iter()
            .map(|((project, routine), spent)| ((&**project, &**routine), *spent))
    }

    /// Returns a routine's spending, or `None` if it has called no model in the last seven days.
    pub fn of(&self, project: &str, routine: &str) -> Option<Spent> {
        self.by_routine
            .get(&(project.into(), routine.into()))
            .copied()
    }
}
