//! Finds the problems of the machine as a whole: its disk, its budget, its daemon and its settings.

use super::{NeedsBuilder, is_spent};
use crate::error::Result;
use crate::model::budget::DEFAULT_DAILY_USD;
use crate::pipeline::Usage;
use crate::pipeline::problem::{Fact, MACHINE, ProblemKind, Subject};
use crate::report::RoutineRow;
use crate::schedule::MISSED_AFTER;
use crate::settings::project::PERSONAL;

use crate::text::{self, time};
use rustix::fs::{Access, access, statvfs};

/// With less free space than this, the next run is likely to be blocked.
const LEAST_BYTES: u64 = 256 << 10;
const LEAST_FILES: u64 = 8;

impl NeedsBuilder<'_> {
    /// Adds the machine's problems. `served` holds the routines of the projects that a daemon
    /// serves, or would serve if it ran.
    pub fn machine(&mut self, served: &[&RoutineRow], queued: i64) -> Result<()> {
        if let Some(why) = self.why_unwritable() {
            let folder = self.home.state.display();
            self.add(
                ProblemKind::Store,
                format!("{folder} {why}, and nothing runs that cannot be recorded"),
                "apx doctor",
            );
        }
        self.budget()?;
        self.daemon(served, queued);
        self.cluster();
        let invalid = self.settings.fault.clone();
        self.observe(
            PERSONAL,
            MACHINE,
            [Fact::found_or_fixed(
                ProblemKind::Invalid,
                Subject::File,
                invalid,
            )],
        );
        Ok(())
    }

    fn why_unwritable(&self) -> Option<&'static str> {
        if [self.db.path(), self.home.state.clone()]
            .iter()
            .any(|path| access(path, Access::WRITE_OK).is_err())
        {
            return Some("cannot be written");
        }
        let disk = statvfs(&self.home.state).ok()?;
        // Some file systems report a total of zero blocks or inodes, which does not mean full.
        if disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < LEAST_BYTES {
            return Some("is on a disk that is full");
        }
        (disk.f_files > 0 && disk.f_favail < LEAST_FILES)
            .then_some("is on a disk that has no inodes left")
    }

    fn budget(&mut self) -> Result<()> {
        let room = self.db.room(&time::day(self.now, self.zone))?;
        let settled = Usage {
            charged_tokens: room.spent.charged_tokens - room.reserved_tokens,
            charged_usd: room.spent.charged_usd - room.reserved_usd,
            ..room.spent
        };
        let is_over = match self.settings.config.budget {
            Some(budget) => is_spent(budget, settled),
            None => settled.charged_usd - settled.subscription_usd >= DEFAULT_DAILY_USD,
        };
        if is_over {
            let file = self.home.config_file();
            let message = format!(
                "today's budget is spent; it renews at midnight, or raise `budget` in {}",
                file.display()
            );
            self.add(ProblemKind::Budget, message, "apx usage");
        }
        Ok(())
    }

    fn daemon(&mut self, served: &[&RoutineRow], queued: i64) {
        let Some(daemon) = self.daemon else {
            let needs_this_daemon =
                |row: &&&RoutineRow| row.runs_by_itself() && !row.is_served_elsewhere();
            let what = match served.iter().filter(needs_this_daemon).count() {
                0 if queued == 0 => return,
                0 => text::count(queued, "queued run"),
                routines => text::count(routines, "routine"),
            };
            let message = format!("the daemon is not running, so {what} will not run");
            return self.add(ProblemKind::Daemon, message, "apx daemon start");
        };
        let is_late = |at: &_| self.now.duration_since(*at) > MISSED_AFTER;
        if let Some((row, due)) = served
            .iter()
            .find_map(|row| Some((row, row.next.filter(is_late)?)))
        {
            let only = daemon
                .only
                .as_ref()
                .map_or(String::new(), |only| format!(" (it serves only {only})"));
            let due = time::relative(due, self.now);
            let message = format!(
                "the daemon is overdue{only}: {}/{} was due {due}",
                row.project, row.name
            );
            self.add(ProblemKind::Daemon, message, "apx daemon restart");
        }
    }
}
