//! Which post commands run, and what they are given.

use super::repeat::CommandState;
use super::{Flow, PlanInput, SoFar};
use crate::pipeline::{Doubt, PostInputs, Role, Status};
use crate::routine::{Command, When};
use std::ops::ControlFlow::Continue;

/// The one rule for whether a post command runs. `status` is the run's status at that point.
fn runs_after(command: &Command, status: Status) -> bool {
    if status == Status::Unknown {
        return false;
    }
    match command.when {
        None => status == Status::Ok || (command.reads_status && status == Status::Error),
        Some(When::Ok) => status == Status::Ok,
        Some(When::Error) => status == Status::Error,
        Some(When::Skipped) => status == Status::Skipped,
        Some(When::Always) => true,
    }
}

impl<'a> PlanInput<'a> {
    pub(super) fn post(self, summary: &mut SoFar) -> Flow<'a> {
        for command in &self.routine.post_commands {
            if !runs_after(command, summary.ending.status()) {
                continue;
            }
            let given = PostInputs {
                draft: summary.released,
                run_failed: summary.has_failed(),
            };
            match self.command(command, Role::Post(given), &self.as_posts_see_it(summary))? {
                CommandState::Done => {}
                CommandState::Failed(cause) => summary.fail(cause),
                CommandState::InDoubt(doubt, cause) => summary.doubt(doubt, cause),
            }
        }
        // A command in doubt keeps the run in doubt, even if its `when` skipped it in this walk.
        if summary.ending.doubt().is_none()
            && let Some(attempt) = self.journal.in_doubt()
        {
            summary.doubt(Doubt::about(attempt), attempt.data.failure().text);
        }
        Continue(())
    }

    /// Returns the summary that post commands get. An agent's change is part of its draft, so while
    /// the draft is withheld they see the baseline's files.
    fn as_posts_see_it(self, summary: &SoFar) -> SoFar {
        let mut seen = summary.clone();
        if summary.released.is_none()
            && let Some(baseline) = self.journal.baseline_in_use()
        {
            seen.diff = Some(baseline.seq);
        }
        seen
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routine::Routine;

    #[test]
    fn a_post_command_runs_after_the_statuses_that_it_is_written_for() {
        use Status::*;
        for (post, expected) in [
            ("rm -r data", &[Ok][..]),
            ("./reads-the-status.sh", &[Ok]),
            ("echo $APX_ERROR", &[Ok]),
            ("echo $APX_STATUS", &[Ok, Error]),
            ("{ run: echo $APX_STATUS, when: ok }", &[Ok]),
            ("{ run: x, when: error }", &[Error]),
            ("{ run: x, when: skipped }", &[Skipped]),
            (
                "{ run: x, when: always }",
                &[Ok, Error, Skipped, Rejected, Expired],
            ),
        ] {
            let source = format!("kind: heartbeat\nschedule: manual\npost_commands: {post}");
            let command = &Routine::parse(&source).unwrap().post_commands[0];
            let mut statuses = vec![Ok, Error, Skipped, Rejected, Expired, Unknown];
            statuses.retain(|status| runs_after(command, *status));
            assert_eq!(statuses, expected, "{post}");
        }
    }
}
