//! What a transaction has seen or done that may open or close a problem.

use super::{ProblemKind, Subject};
use crate::pipeline::ClusterRun;
use crate::pipeline::items::ItemStatus;
use crate::pipeline::{
    CauseKind, Ending, Journal, Record, Role, Run, RunId, RunState, Trigger, unchanged,
};
use crate::routine::{Routine, SkipOn};
use crate::text;
use jiff::Timestamp;

/// The `RunFact::work` of a slot, or of any run with no event, value or `--at` of its own.
pub(super) const PLAIN_WORK: &str = "";

#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// A run's state has changed.
    Run(Box<RunFact>),
    /// A listing or a person has changed these items, outside any run's ending.
    Items(Vec<ItemFact>),
    /// Something is wrong. Finding it again only updates the open problem.
    Found {
        kind: ProblemKind,
        subject: Subject,
        cause: String,
        run: Option<RunId>,
    },
    /// The subject works again, which counts towards a recovery.
    Fixed(Subject),
    /// The subject's problem no longer applies. That does not count towards a recovery.
    Lapsed(Subject),
    /// The subject's work, which has no run, was pending in a backup and may have been done since.
    FromABackup(Subject),
    /// An alert's command has failed. With `may_run_again`, a later alert repeats it.
    AlertFailed {
        command: String,
        notice: RunId,
        cause: String,
        may_run_again: bool,
    },
    /// The run ended or began to wait in a terminal, where a person saw it.
    Seen(RunId),
    Dismissed(Dismissal),
}

/// Which problems a person has dismissed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dismissal {
    Run(RunId),
    /// The problems with no run, such as a missed slot. Those whose cause persists stay open.
    Rest,
    /// The routine is disabled, so no slots are pending. Problems of events and items stay open.
    Schedule,
    /// The routine is removed.
    Routine,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RunFact {
    pub id: RunId,
    pub node: Option<String>,
    pub standing: Standing,
    pub cause: String,
    /// The failure has already had an alert from elsewhere, such as from another machine.
    pub is_alerted: bool,
    /// The run was retried, and continued with the draft from before the retry.
    pub has_old_draft: bool,
    /// Identifies the run's work: runs that do the same work have the same text here.
    pub work: String,
    /// The `work` of the slot or event for which this run listed items or shared out values. That
    /// work counts as done, whatever becomes of the items.
    pub listed_for: Option<String>,
    /// The key of the run's one item, or its value of `for_each`.
    pub key: Option<String>,
    /// The listed items that this run was the last to claim. If any, its failure is tracked per
    /// item.
    pub items: Vec<ItemFact>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ItemFact {
    pub position: i64,
    pub key: String,
    pub status: ItemStatus,
}

/// A run's state, as far as problems depend on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// The run is queued, running or in a delay.
    UnderWay,
    /// The run's draft is ready, and waits for its `between` window.
    AwaitsWindow,
    /// `is_announced` means that the routine's own `approval` has notified a person.
    AwaitsApproval {
        is_announced: bool,
    },
    /// `may_resume` means that a daemon has yet to try resolving the doubt without a person.
    InDoubt {
        may_resume: bool,
    },
    Failed {
        kind: ProblemKind,
        had_draft: bool,
    },
    Ok,
    /// The run began, and found nothing to do.
    Skipped,
    /// The run was cancelled or rejected, or never began.
    GivenUp,
}

/// The open problems that a fact can change. A routine may have thousands of others.
#[derive(Debug, Default)]
pub struct FactScope {
    pub all: bool,
    pub run: Option<RunId>,
    pub kind: Option<ProblemKind>,
    pub subjects: Vec<Subject>,
}

impl Fact {
    pub fn found(kind: ProblemKind, subject: Subject, cause: impl Into<String>) -> Self {
        Self::Found {
            kind,
            subject,
            cause: cause.into(),
            run: None,
        }
    }

    /// Returns `Found` if `cause` says what is wrong with the subject, and `Fixed` if it is `None`.
    pub fn found_or_fixed(kind: ProblemKind, subject: Subject, cause: Option<String>) -> Self {
        match cause {
            Some(cause) => Self::found(kind, subject, cause),
            None => Self::Fixed(subject),
        }
    }

    pub fn scope(&self) -> FactScope {
        let mut scope = FactScope::default();
        let item = |item: &ItemFact| Subject::Item(item.position);
        match self {
            Self::Run(run) => {
                scope.run = Some(run.id);
                scope.kind = Some(ProblemKind::Alert);
                scope.subjects = vec![Subject::MissedSlot, Subject::Deadline];
                scope.subjects.extend(run.items.iter().map(item));
                for work in [&run.work].into_iter().chain(&run.listed_for) {
                    scope.subjects.push(Subject::Work(work.clone()));
                    scope.subjects.push(Subject::Draft(work.clone()));
                }
            }
            Self::Items(items) => scope.subjects.extend(items.iter().map(item)),
            Self::Found { subject, .. }
            | Self::Fixed(subject)
            | Self::Lapsed(subject)
            | Self::FromABackup(subject) => scope.subjects.push(subject.clone()),
            Self::AlertFailed { command, .. } => {
                scope.subjects.push(Subject::AlertCommand(command.clone()))
            }
            Self::Seen(id) | Self::Dismissed(Dismissal::Run(id)) => scope.run = Some(*id),
            Self::Dismissed(_) => scope.all = true,
        }
        scope
    }
}

impl RunFact {
    /// Builds the fact for a run. `routine` is the definition that the run uses, and is needed only
    /// for a failed run. `event_key` is the id that the sender gave its event.
    pub fn of(
        record: &Record,
        routine: Option<&Routine>,
        event_key: Option<String>,
        items: Vec<ItemFact>,
    ) -> Self {
        let Record { run, journal, .. } = record;
        let event = event_key.or(journal.payload_digest());
        let draft = run.results.draft.and_then(|draft| journal.entry(draft));
        let claim = journal.claim().filter(|claim| claim.data.detail.count > 0);
        let mut own_items = claim.map(|claim| claim.data.lines.sha256.clone());
        let standing = standing(record, routine);
        if matches!(standing, Standing::Failed { .. }) && unchanged::has_changes_of_its_own(record)
        {
            own_items.get_or_insert_with(|| format!("the changes of run {}", run.id));
        }
        Self {
            id: run.id,
            node: run
                .cluster_run
                .as_ref()
                .map(|cluster_run| cluster_run.node.clone()),
            standing,
            cause: run.cause().or(run.reason()).unwrap_or_default().into(),
            is_alerted: is_alerted(run),
            has_old_draft: draft.is_some_and(|draft| draft.manual_retries < run.manual_retries),
            listed_for: has_listed(run, journal).then(|| work(&event, &None, run.as_of)),
            work: work(&event, &own_items, run.as_of),
            key: run.item.clone(),
            items,
        }
    }

    /// Builds the fact for a shared run, which is known only from its summary in the shared state.
    /// Such a run has no events or items.
    #[cfg(any(test, feature = "cluster"))]
    pub fn plain(id: RunId, standing: Standing) -> Self {
        Self {
            id,
            node: None,
            standing,
            cause: String::new(),
            is_alerted: false,
            has_old_draft: false,
            work: PLAIN_WORK.into(),
            listed_for: None,
            key: None,
            items: Vec::new(),
        }
    }
}

impl Standing {
    /// Whether a run in this state can open a problem. Other states can only close problems.
    pub fn needs_a_person(run: &Run) -> bool {
        run.status().is_failure() || matches!(run.state, RunState::AwaitingApproval { .. })
    }
}

/// Returns the `RunFact::work` of an event. Events with no key from their sender are told apart by
/// their payloads.
pub fn work_of_event(key: Option<String>, payload: &text::blob::Blob) -> String {
    let digest = (payload.len > 0).then(|| payload.sha256.clone());
    work(&key.or(digest), &None, None)
}

fn work(event: &Option<String>, items: &Option<String>, as_of: Option<Timestamp>) -> String {
    if event.is_none() && items.is_none() && as_of.is_none() {
        return PLAIN_WORK.into();
    }
    text::sha256(serde_json::json!([event, items, as_of]).to_string())[..32].into()
}

/// Whether the run listed its own items. The runs for further items get theirs from the first run,
/// and a run with `--item` gets it from a person.
fn has_listed(run: &Run, journal: &Journal) -> bool {
    let is_its_own = journal
        .claim()
        .is_some_and(|claim| !claim.data.detail.was_chosen);
    if run.trigger == Trigger::Item || !is_its_own {
        return false;
    }
    let mut attempts = journal.attempts();
    journal.is_for_a_value() || attempts.any(|attempt| attempt.data.intent.role == Role::Items)
}

fn standing(record: &Record, routine: Option<&Routine>) -> Standing {
    let Record { run, journal, .. } = record;
    let ending = match &run.state {
        RunState::Ended { ending, .. } => ending,
        RunState::AwaitingApproval {
            failed_notification,
            ..
        } => {
            let is_announced = failed_notification.is_none() && has_notified(journal);
            return Standing::AwaitsApproval { is_announced };
        }
        RunState::InterruptedInEffect { .. } => return Standing::InDoubt { may_resume: true },
        RunState::AwaitingWindow { .. } => return Standing::AwaitsWindow,
        RunState::Queued { .. }
        | RunState::Running { .. }
        | RunState::Delayed { .. }
        | RunState::Decided { .. }
        | RunState::Interrupted { .. } => return Standing::UnderWay,
    };
    match ending {
        Ending::Ok => Standing::Ok,
        Ending::Skipped { .. } if run.has_begun() => Standing::Skipped,
        Ending::Unknown { .. } => Standing::InDoubt { may_resume: false },
        Ending::Failed(_) | Ending::Expired { .. } => {
            let kind = match run.cause_kind() {
                Some(CauseKind::Budget) => ProblemKind::Budget,
                _ => ProblemKind::Failed,
            };
            // With `skip_prompt_on: unchanged`, this run makes later runs skip. Treat it as having
            // a draft, so that those skips do not close its problem.
            let causes_skips = routine.is_some_and(|own| own.skip_prompt_on == SkipOn::Unchanged)
                && unchanged::has_dealt_with_input(record);
            let had_draft = run.results.draft.is_some() || causes_skips;
            Standing::Failed { kind, had_draft }
        }
        Ending::Skipped { .. }
        | Ending::Rejected { .. }
        | Ending::Cancelled { .. }
        | Ending::Missed { .. } => Standing::GivenUp,
    }
}

/// Whether the cluster covers the alert for this failure. The shared state alerts for a copy that
/// failed with no permit, and any machine's alert covers the failures that follow it.
fn is_alerted(run: &Run) -> bool {
    let is_alerted_elsewhere =
        |cluster_run: &ClusterRun| !cluster_run.is_holder || cluster_run.follows_an_alert;
    run.status().is_known_failure() && run.cluster_run.as_deref().is_some_and(is_alerted_elsewhere)
}

fn has_notified(journal: &Journal) -> bool {
    let Some(asked) = journal.open_question() else {
        return false;
    };
    let role = Role::Notify {
        approval: asked.seq,
    };
    journal
        .attempts()
        .any(|attempt| attempt.data.intent.role == role)
}
