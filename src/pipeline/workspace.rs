//! What a journal says about its run's workspace: which files a step must find there, and how long
//! it is kept. The journal's diffs are the truth, and the workspace is only a copy of them.

use super::entry::Verdict;
use super::{Attempt, CauseKind, Effect, End, Entry, Journal, Record, Role, Seq, Status, Work};
use crate::routine::{Routine, StepId};

/// What a step must find in the workspace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Files {
    /// The files as the previous step left them.
    AsTheyAre,
    /// This diff's files, and the git settings that the workspace began with.
    Restored { diff: Seq, leftovers: Leftovers },
}

/// What a restore does with the files that are not part of the change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leftovers {
    /// Keep them all, since a check may build on what the previous check made.
    Keep,
    KeepIgnored,
    /// Keep only what was there before the agent, so that nothing that it left can affect a check.
    KeepPrepared,
}

impl Role {
    /// Whether a step in this role runs in the workspace. Alerts and the listing never do, since
    /// they must run even if no workspace can be made.
    pub fn works_in_workspace(self, routine: &Routine) -> bool {
        match self {
            Self::Items | Self::Alert { .. } => false,
            Self::Workspace | Self::Handler | Self::Diff { .. } | Self::Check { .. } => true,
            Self::Pre
            | Self::Show { .. }
            | Self::Notify { .. }
            | Self::Post(_)
            | Self::Confirm { .. } => !routine.applies_its_change(),
        }
    }
}

impl Journal {
    /// The entry of the latest successful checkout, or 0.
    pub fn last_checkout(&self) -> Seq {
        let was_made = |checkout: &Entry<&Attempt>| {
            matches!(checkout.data.end(), Some(End::Ok | End::Previewed))
        };
        self.attempts_of(&StepId::Checkout)
            .rfind(was_made)
            .map_or(0, |checkout| checkout.seq)
    }

    /// The baseline on which the agent began. Later workspaces of the run use it too.
    pub fn baseline_in_use(&self) -> Option<Entry<&Attempt>> {
        let first = self
            .handler_attempts()
            .find(|agent| agent.seq > self.last_fresh_start())?;
        self.attempts_of(&StepId::Baseline)
            .rfind(|baseline| baseline.seq < first.seq && baseline.data.end() == Some(&End::Ok))
    }

    /// The accepted diff of a draft. A person's edit has that of the draft before it.
    pub(super) fn diff_of(&self, draft: Seq) -> Option<Seq> {
        let is_edit = matches!(self.entry(draft)?.data, super::Event::DraftEdited(_));
        let is_it = |attempt: &Entry<&Attempt>| match attempt.data.intent.role {
            Role::Diff { draft: of } => {
                (of == draft || (is_edit && of < draft)) && attempt.data.end() == Some(&End::Ok)
            }
            _ => false,
        };
        Some(self.attempts().rfind(is_it)?.seq)
    }

    /// The last diff that was made of an agent's work, accepted or not.
    pub fn last_diff(&self) -> Option<Entry<&Attempt>> {
        self.attempts().rfind(|attempt| {
            matches!(attempt.data.intent.role, Role::Diff { .. })
                && attempt
                    .data
                    .outcome
                    .as_ref()
                    .is_some_and(|outcome| outcome.commit.is_some())
        })
    }

    /// Whether a post command may have left something in the workspace, such as a commit, that the
    /// next one or its own `confirm` needs. One that failed is tried again from where it began.
    fn may_have_left_work(&self, post: Entry<&Attempt>) -> bool {
        let by_itself = matches!(post.data.end(), None | Some(End::Ok | End::Unknown(_)))
            || post.data.intent.has_confirm
            || post
                .data
                .outcome
                .as_ref()
                .is_some_and(|outcome| outcome.left_messages);
        matches!(post.data.intent.role, Role::Post(_))
            && !post.data.intent.only_sends
            && self
                .verdict(post.seq)
                .and_then(Verdict::happened)
                .unwrap_or(by_itself)
    }

    fn deliveries(&self) -> impl Iterator<Item = Entry<&Attempt>> {
        self.attempts()
            .filter(|post| matches!(post.data.intent.role, Role::Post(given) if !given.run_failed))
    }

    /// The entry after which the agent starts over on the project's current files, or 0. That
    /// happens at every second failure to apply the change, unless the agent wrote outside its
    /// workspace.
    pub(super) fn last_fresh_start(&self) -> Seq {
        let failures = self
            .attempts_of(&StepId::Apply)
            .filter(|apply| matches!(apply.data.end(), Some(End::Failed(_))));
        let can_be_repeated = |failure: &Entry<&Attempt>| {
            let mut earlier = self
                .handler_attempts()
                .filter(|agent| agent.seq < failure.seq);
            !earlier.any(|agent| self.wrote_outside_a_workspace(agent.seq))
        };
        let second_failures = failures.skip(1).step_by(2);
        second_failures
            .filter(can_be_repeated)
            .last()
            .map_or(0, |failure| failure.seq)
    }

    /// Whether an attempt may have changed anything that outlasts the run's workspace.
    pub(super) fn reaches_beyond_its_workspace(&self, attempt: Entry<&Attempt>) -> bool {
        if attempt.data.intent.id == StepId::Apply {
            return !matches!(attempt.data.end(), Some(End::Failed(_) | End::Previewed));
        }
        attempt.data.intent.effect != Effect::None || self.wrote_outside_a_workspace(attempt.seq)
    }

    pub(super) fn was_cut_off_while_applying(&self) -> bool {
        let last = self.attempts_of(&StepId::Apply).next_back();
        last.is_some_and(|apply| matches!(apply.data.end(), None | Some(End::Interrupted(_))))
    }

    pub(super) fn has_applied_its_change(&self) -> bool {
        self.attempts_of(&StepId::Apply)
            .any(|apply| apply.data.end() == Some(&End::Ok))
    }

    /// Whether the change was applied or a post command has started for a successful run. From then
    /// on, no new workspace can replace the one that was checked.
    pub(super) fn has_begun_delivery(&self) -> bool {
        let has_started = |post: Entry<&Attempt>| {
            post.data.cause_kind() != Some(CauseKind::Blocked) || post.data.exit_code().is_some()
        };
        self.has_applied_its_change() || self.deliveries().any(has_started)
    }

    fn delivery_builds_on_workspace(&self) -> bool {
        self.deliveries().any(|post| self.may_have_left_work(post))
    }

    fn leftovers_for(&self, work: &Work, routine: &Routine) -> Leftovers {
        // The person approves only the diff, so no other file of the agent's may be delivered.
        if routine.approval.is_some() && !routine.has_shell_checks() && work.role != Role::Handler {
            return Leftovers::KeepPrepared;
        }
        if !matches!(work.role, Role::Check { .. }) {
            return Leftovers::KeepIgnored;
        }
        // Count only checks that exited: one that was cut off may not have had its files restored.
        let mut of_this_draft = self
            .attempts()
            .rev()
            .take_while(|earlier| earlier.data.intent.role == work.role);
        if of_this_draft.any(|check| check.data.exit_code().is_some()) {
            return Leftovers::Keep;
        }
        let last_checks = routine.last_stages().iter().flat_map(|stage| &stage.verify);
        if last_checks
            .chain(&routine.verify)
            .any(|check| *check.id() == work.id)
        {
            Leftovers::KeepPrepared
        } else {
            Leftovers::KeepIgnored
        }
    }

    pub fn files_for(&self, work: &Work, routine: &Routine) -> Files {
        let is_delivery = |attempt: &Entry<&Attempt>| {
            matches!(
                attempt.data.intent.role,
                Role::Post(_) | Role::Confirm { .. } | Role::Alert { .. }
            )
        };
        let follows_a_post = self
            .attempts()
            .rev()
            .take_while(is_delivery)
            .any(|post| self.may_have_left_work(post));
        match (work.role, work.so_far.diff) {
            (Role::Workspace | Role::Pre | Role::Diff { .. } | Role::Confirm { .. }, _)
            | (_, None) => Files::AsTheyAre,
            _ if !work.task.uses_files() => Files::AsTheyAre,
            _ if self.delivery_builds_on_workspace() && !routine.applies_its_change() => {
                Files::AsTheyAre
            }
            (Role::Post(given), _) if given.run_failed && follows_a_post => Files::AsTheyAre,
            (_, Some(diff)) => Files::Restored {
                diff,
                leftovers: self.leftovers_for(work, routine),
            },
        }
    }
}

/// Whether a run still needs its workspace. `has_problem` means that the run has an open problem.
pub fn is_needed(record: &Record, has_problem: bool) -> bool {
    let Record { run, journal, .. } = record;
    match run.status() {
        _ if run.orphaned_step.is_some() => true,
        Status::Queued | Status::Running | Status::Waiting | Status::Unknown => true,
        Status::Error => has_problem && journal.has_begun_delivery(),
        Status::Ok
        | Status::Skipped
        | Status::Rejected
        | Status::Expired
        | Status::Cancelled
        | Status::Missed => false,
    }
}
