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

/// The work of a slot, or of any run with no event, value or `--at` of its own.
pub(super) const PLAIN_WORK: &str = "";

#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// A run has come to a new state.
    Run(Box<RunFact>),
    /// A listing or a person has changed these items, outside any run's ending.
    Items(Vec<ItemFact>),
    /// Something is wrong. Finding it again is no news.
    Found {
        kind: ProblemKind,
        subject: Subject,
        cause: String,
        run: Option<RunId>,
    },
    /// It works again.
    Fixed(Subject),
    /// It no longer applies, which does not show that anything works.
    Lapsed(Subject),
    /// Work that no run stands for was owed in a backup, and may have been done since.
    FromABackup(Subject),
    /// An alert's command has failed. With `may_run_again`, a later alert repeats it.
    AlertFailed {
        command: String,
        notice: RunId,
        cause: String,
        may_run_again: bool,
    },
    /// The run came to its state in a terminal, where a person saw that.
    Seen(RunId),
    Dismissed(Dismissal),
}

/// What a person has given up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dismissal {
    Run(RunId),
    /// What no run stands for, such as a missed slot. What is still wrong with the routine stays.
    Rest,
    /// The routine is disabled, so it owes no slots. Its events and items are still undone.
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
    /// Its failure has had an alert by other means than this machine's problems.
    pub is_alerted: bool,
    /// It is a retry that went on with the draft of an earlier try.
    pub has_old_draft: bool,
    /// Runs that do the same work have the same text here.
    pub work: String,
    /// The work of the slot or the event whose items it has listed, or whose values it has shared
    /// out. That much of it is done, whatever becomes of the items.
    pub listed_for: Option<String>,
    /// Its one item, or its value of `for_each`.
    pub key: Option<String>,
    /// The listed items that it was the last to take. If it has any, they are its work.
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
    /// It is queued, running or in a delay.
    UnderWay,
    /// Its draft is ready, and waits for a time of day.
    AwaitsWindow,
    /// With `is_announced`, the routine's own `approval` has told a person.
    AwaitsApproval {
        is_announced: bool,
    },
    /// With `may_resume`, a daemon has yet to try whether the run settles itself.
    InDoubt {
        may_resume: bool,
    },
    Failed {
        kind: ProblemKind,
        had_draft: bool,
    },
    Ok,
    /// It looked, and found nothing to do.
    Skipped,
    /// It was cancelled, rejected, or never run.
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

    /// `cause` is what is wrong with the subject, if anything is.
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
    /// `routine` is the definition that the run keeps to. Only a failed run needs it. `event_key`
    /// is the id that the sender gave its event.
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
        let own_items = claim.map(|claim| claim.data.lines.sha256.clone());
        Self {
            id: run.id,
            node: run
                .cluster_run
                .as_ref()
                .map(|cluster_run| cluster_run.node.clone()),
            standing: standing(record, routine),
            cause: run.cause().or(run.reason()).unwrap_or_default().into(),
            is_alerted: is_alerted(run),
            has_old_draft: draft.is_some_and(|draft| draft.manual_retries < run.manual_retries),
            listed_for: has_listed(run, journal).then(|| work(&event, &None, run.as_of)),
            work: work(&event, &own_items, run.as_of),
            key: run.item.clone(),
            items,
        }
    }

    /// A shared run, of which only its book's summary is known. Such a run has no events or items.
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
    /// Whether a run in this state can open a problem. Any other only closes some.
    pub fn needs_a_person(run: &Run) -> bool {
        run.status().is_failure() || matches!(run.state, RunState::AwaitingApproval { .. })
    }
}

/// The work that an event asks for. Two that their sender has not told apart are known by their
/// payloads.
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

/// The runs for further items get theirs from the first, and `--item` from a person.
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
        RunState::AwaitingApproval { failed_notice, .. } => {
            let is_announced = failed_notice.is_none() && has_notified(journal);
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
            // With `unchanged`, later runs are skipped because of this very run.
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

/// A book alerts for a copy that failed with no leave, and any machine's alert covers the failures
/// that follow it.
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
