//! Turns what an executor observed into the attempt's outcome, such as failed or in doubt.

use super::entry::NOT_THERE;
use super::outbox::correct_end;
use super::{
    Attempt, Cause, CauseKind, Change, Effect, End, Entry, Journal, Outcome, Record, Role,
};
use crate::text::blob::Blob;
use crate::text::time;
use jiff::{SignedDuration, Timestamp};

/// What an executor saw of a finished step, with no judgement of success or failure.
#[derive(Clone, Debug)]
pub struct Observation {
    pub seen: RawResult,
    pub output: Option<Blob>,
    pub log: Option<Blob>,
    pub model: Option<String>,
    /// The step printed a skip marker and nothing else.
    pub asks_to_skip: bool,
    pub saw_changes: bool,
    /// The default shell stopped the command at a failure, where a plain shell would have gone on.
    pub stopped_early: bool,

    pub changed: Vec<String>,
    pub commit: Option<String>,

    pub notes: Vec<String>,
    /// Some of the step's processes are still alive.
    pub left_processes: bool,
}

/// How a step stopped. Each text is worded to follow the step's id, as in "post-1 could not start".
#[derive(Clone, Debug, PartialEq)]
pub enum RawResult {
    /// A step that apx does itself reached its end.
    Done,
    /// The model said that there is nothing to deliver.
    NothingToDeliver,
    /// A dry run showed the step and did not do it.
    Previewed,
    /// The command exited. `said` is the end of its stderr.
    Exited {
        code: i32,
        said: Option<String>,
    },
    Killed {
        signal: i32,
        said: Option<String>,
    },
    TimedOut {
        limit: SignedDuration,
    },
    /// The step's output could not be stored, so the step was ended.
    OutputLost(String),
    /// The step made a request, and cannot tell whether it was carried out.
    AnswerLost(String),
    Failed(Cause),
    Halted(Halt),
    /// The step was halted while it waited for disk space, file descriptors or processes.
    HaltedBeforeStart(Halt),
}

/// Why a runner stops a step from outside.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Halt {
    Cancel,
    Shutdown,
}

impl RawResult {
    /// Appends a possible explanation to a failure's text.
    pub fn add_hint(&mut self, hint: &str) {
        match self {
            Self::Exited {
                code: 1..,
                said: Some(text),
            }
            | Self::Failed(Cause { text, .. }) => *text += &format!("; {hint}"),
            _ => {}
        }
    }

    /// Whether the step was stopped before it finished, so that any part of its work may be done.
    pub fn is_cut_short(&self) -> bool {
        match self {
            Self::Exited { code, .. } => reports_a_signal(*code),
            Self::Done
            | Self::NothingToDeliver
            | Self::Previewed
            | Self::Failed(_)
            | Self::HaltedBeforeStart(_) => false,
            Self::Killed { .. }
            | Self::TimedOut { .. }
            | Self::OutputLost(_)
            | Self::AnswerLost(_)
            | Self::Halted(_) => true,
        }
    }
}

impl Observation {
    pub fn new(seen: RawResult) -> Self {
        Self {
            seen,
            output: None,
            log: None,
            model: None,
            asks_to_skip: false,
            saw_changes: false,
            stopped_early: false,

            changed: Vec::new(),
            commit: None,

            notes: Vec::new(),
            left_processes: false,
        }
    }
}

/// Returns the changes that record the end of the running attempt.
pub fn classify(record: &Record, observed: Observation, now: Timestamp) -> Vec<Change> {
    let Some(running) = record.journal.running() else {
        return Vec::new();
    };
    let attempt = running.seq;
    let intent = &running.data.intent;
    let mut end = end_of(&record.journal, running, &observed.seen);
    // A pre command that the shell stopped early gave no result for `skip_prompt_on` to act on.
    if observed.stopped_early
        && intent.role == Role::Pre
        && let End::Failed(cause) = &mut end
    {
        cause.kind = CauseKind::Blocked;
    }
    let judged = correct_end(running, &record.parts, &observed, end);
    let end = judged.end;
    let mut notes = observed.notes;
    notes.extend(judged.note);

    let mut changes = Vec::new();
    if let Role::Confirm { attempt } = intent.role
        && (end == End::Ok || says_not_there(&observed.seen))
    {
        changes.push(Change::ResolveParts {
            attempt,
            message: None,
            arrived: end == End::Ok,
        });
    }
    if observed.left_processes {
        changes.push(Change::SetOrphanedStep(Some(attempt)));
    }
    let outcome = Outcome {
        finished_at: now,
        end,
        exit_code: match observed.seen {
            RawResult::Exited { code, .. } => Some(code),
            _ => None,
        },
        output: observed.output,
        log: observed.log.filter(|log| log.len > 0),
        model: observed.model,
        asks_to_skip: intent.role == Role::Pre && observed.asks_to_skip,
        saw_changes: observed.saw_changes,
        left_messages: judged.left_messages,
        changed: observed.changed,
        commit: observed.commit,
        notes,
    };
    changes.insert(0, Change::Complete { attempt, outcome });
    changes
}

/// Returns the end of an attempt whose runner crashed or shut down during it.
pub(super) fn cut_off(effect: Effect) -> End {
    stopped(
        effect,
        Cause::new(CauseKind::CutOff, "was cut off when apx stopped"),
    )
}

fn stopped(effect: Effect, cause: Cause) -> End {
    match effect {
        Effect::None => End::Interrupted(cause),
        Effect::Work | Effect::Delivery => End::Unknown(cause),
    }
}

/// Whether a `confirm` says that the effect did not happen. Its other failures prove nothing.
fn says_not_there(seen: &RawResult) -> bool {
    matches!(seen, RawResult::Exited { code, .. } if *code == NOT_THERE)
}

fn end_of(journal: &Journal, attempt: Entry<&Attempt>, seen: &RawResult) -> End {
    let intent = &attempt.data.intent;
    let effect = journal.effect_of(attempt);
    let mut cause = match seen {
        RawResult::Done | RawResult::Exited { code: 0, .. } => return End::Ok,
        RawResult::NothingToDeliver => return End::Skipped,
        RawResult::Previewed => return End::Previewed,
        RawResult::HaltedBeforeStart(_) => return End::Interrupted("had not started yet".into()),
        RawResult::Halted(Halt::Shutdown) => return cut_off(effect),
        RawResult::Halted(Halt::Cancel) => return stopped(effect, "was cancelled".into()),
        RawResult::Exited { code, said } => quoting(format!("exited with {code}"), said),
        RawResult::Killed { signal, said } => {
            quoting(format!("was killed by signal {signal}"), said)
        }
        RawResult::TimedOut { limit } => {
            let subject = if intent.is_built_in_handler() {
                "the handler "
            } else {
                ""
            };
            format!("{subject}timed out after {}", time::span(*limit)).into()
        }
        RawResult::OutputLost(fault) if effect != Effect::Delivery => {
            Cause::new(CauseKind::Blocked, fault)
        }
        RawResult::OutputLost(text) | RawResult::AnswerLost(text) => text.clone().into(),
        RawResult::Failed(cause) => cause.clone(),
    };
    let cannot_tell = matches!(intent.role, Role::Confirm { .. }) && !says_not_there(seen);
    if cannot_tell || (effect == Effect::Delivery && seen.is_cut_short()) {
        return End::Unknown(cause);
    }
    if journal.wrote_outside_a_workspace(attempt.seq) {
        cause.text += "; the agent had already used a tool that writes";
    } else if effect == Effect::Work && seen.is_cut_short() {
        cause.text += "; it may have done part of its work, and a retry starts it again";
    }
    End::Failed(cause)
}

/// Whether an exit code reports a killed child, for which a shell exits with 128 plus the signal's
/// number. The signals are HUP, INT, QUIT, ABRT, BUS, KILL, SEGV, PIPE, ALRM and TERM.
fn reports_a_signal(code: i32) -> bool {
    matches!(code, 129..=131 | 134 | 135 | 137 | 139 | 141..=143)
}

fn quoting(what: String, said: &Option<String>) -> Cause {
    match said {
        Some(said) => format!("{what}: {said}").into(),
        None => what.into(),
    }
}
