//! What a journal says about its run's workspace: which files a step must find there, and how long
//! it is kept. The journal's diffs are the truth, and the workspace is only a copy of them.

use super::entry::Verdict;
use super::{Attempt, End, Entry, Journal, Record, Role, Seq, Status, Work};

// No id that a user can give has a dot.
pub const CHECKOUT: &str = "workspace.checkout";
pub const BASELINE: &str = "workspace.baseline";

/// What a step must find in the workspace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Files {
    /// Whatever the step before left.
    AsTheyAre,
    /// This diff's files, and the git settings that the workspace began with.
    Restored {
        diff: Seq,
        /// A check may build on what the check before it made.
        keeps_new_files: bool,
    },
}

impl Role {
    /// The others work in the project, since they must run even when no workspace can be made.
    pub fn works_in_workspace(self) -> bool {
        !matches!(self, Self::Items | Self::Alert { .. })
    }
}

impl Journal {
    /// The entry of the latest workspace, or 0.
    pub(super) fn last_checkout(&self) -> Seq {
        let was_made =
            |checkout: &Entry<&Attempt>| matches!(checkout.data.end(), Some(End::Ok | End::Held));
        self.attempts_of(CHECKOUT)
            .rfind(was_made)
            .map_or(0, |checkout| checkout.seq)
    }

    /// The baseline on which the agent began. Later workspaces of the run keep to it.
    pub fn baseline_in_use(&self) -> Option<Entry<&Attempt>> {
        let first = self.attempts_of("handler").next()?;
        self.attempts_of(BASELINE)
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
            && !post.data.intent.is_bare_send()
            && self
                .verdict(post.seq)
                .and_then(Verdict::happened)
                .unwrap_or(by_itself)
    }

    fn deliveries(&self) -> impl Iterator<Item = Entry<&Attempt>> {
        self.attempts()
            .filter(|post| matches!(post.data.intent.role, Role::Post(given) if !given.run_failed))
    }

    /// From then on, no other workspace can stand in for the one that was checked.
    pub(super) fn has_begun_delivery(&self) -> bool {
        self.deliveries().next().is_some()
    }

    fn delivery_builds_on_workspace(&self) -> bool {
        self.deliveries().any(|post| self.may_have_left_work(post))
    }

    pub fn files_for(&self, work: &Work) -> Files {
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
        let follows_its_like = self
            .attempts()
            .next_back()
            .is_some_and(|last| last.data.intent.role == work.role);
        match (work.role, work.so_far.diff) {
            (Role::Workspace | Role::Pre | Role::Diff { .. } | Role::Confirm { .. }, _)
            | (_, None) => Files::AsTheyAre,
            _ if !work.task.uses_files() || self.delivery_builds_on_workspace() => Files::AsTheyAre,
            (Role::Post(given), _) if given.run_failed && follows_a_post => Files::AsTheyAre,
            (role, Some(diff)) => Files::Restored {
                diff,
                keeps_new_files: matches!(role, Role::Check { .. }) && follows_its_like,
            },
        }
    }
}

/// Whether a run still needs its workspace. `has_problem` says that a person is yet to settle it.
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
