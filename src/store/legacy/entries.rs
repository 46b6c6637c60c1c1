//! Journal entries as formats 1 and 2 wrote them. Their rows have no tag, so the kind of an entry
//! is worked out from its phase, its id and its status.

use crate::error::Result;
use crate::pipeline::RunId;
use crate::pipeline::{
    ApprovalAnswer, Attempt, Cause, CauseKind, Decider, Edit, Effect, End, Entry, Event, Intent,
    Notice, Outcome, Phase, PostInputs, Question, Resolution, Role, Ruling, Seq, StepStatus,
};
use crate::store::Reader;
use crate::store::row::Row;
use crate::text::blob::Blob;
use crate::text::time;
use jiff::Timestamp;
use serde::Deserialize;

pub struct UntaggedRow {
    pub seq: Seq,
    pub id: String,
    pub phase: Phase,
    pub status: StepStatus,
    pub manual_retries: u32,
    /// The earlier entry that this one checks, delivers, confirms or amends, or 0 for none.
    pub about: Seq,
    pub effects: bool,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    pub exit_code: Option<i32>,
    pub error: Option<String>,
    pub output: Option<Blob>,
    pub log: Option<Blob>,
    pub detail: Detail,
    /// Whether the outbox has parts from this attempt. It is looked up only if `needs_outbox` is
    /// true.
    pub has_sends: bool,
}

/// The `detail` column.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Detail {
    /// The store format that wrote an attempt. Format 1 did not record it.
    pub format: Option<u8>,
    pub command: Option<String>,
    /// When an attempt times out, an approval expires or a delay ends.
    pub deadline: Option<i64>,
    /// Why an attempt failed. Format 1 used the flags `blocked`, `cut` and `trespassed` instead.
    pub cause: Option<CauseKind>,
    pub delivers: bool,
    pub only_sends: bool,
    pub is_resend: bool,
    pub left_messages: bool,
    pub has_confirm: bool,
    pub in_workspace: bool,
    /// The step printed nothing but a skip marker.
    pub signal: bool,
    /// The step ran with `APX_STATUS=error`.
    pub after_failure: bool,
    /// The secrets that were masked in the step's output.
    pub masking: Option<crate::text::mask::Masking>,
    pub event: Option<String>,
    pub notice: Option<Notice>,
    pub claim: Option<crate::pipeline::items::ClaimDetail>,
    /// In a resolution, the inputs of the post command that was in doubt.
    pub given: Option<PostInputs>,
    pub model: Option<String>,
    /// In an approval, the digest of what is to be approved.
    pub digest: Option<String>,
    pub decided: Option<Decider>,
    pub changed: Vec<String>,
    pub commit: Option<String>,
    pub notes: Vec<String>,
    pub blocked: bool,
    pub cut: bool,
    pub trespassed: bool,
}

impl UntaggedRow {
    pub fn read(row: &Row) -> rusqlite::Result<Self> {
        let detail: Detail = row.json("detail")?;
        let mut output = row.blob("output")?;
        if let Some(output) = &mut output {
            output.masking = detail.masking.clone().map(Into::into);
        }
        Ok(Self {
            seq: row.get("seq")?,
            id: row.get("id")?,
            phase: row.word("phase")?,
            status: row.word("status")?,
            manual_retries: row.get("manual_retries")?,
            about: row.get("about")?,
            effects: row.get("effects")?,
            started_at: row.time("started_at")?,
            finished_at: row.optional_time("finished_at")?,
            exit_code: row.get("exit_code")?,
            error: row.get("error")?,
            output,
            log: row.blob("log")?,
            detail,
            has_sends: false,
        })
    }

    /// Whether `only_sends` must be checked against the outbox. Format 1 set it for every built-in
    /// handler, even agents, so only the outbox shows which of them really sent.
    fn needs_outbox(&self) -> bool {
        let is_marked =
            self.detail.format.is_none() || (self.detail.only_sends && !self.detail.delivers);
        self.phase == Phase::Handler && self.detail.command.is_none() && is_marked
    }

    /// Converts the row to one entry, or to two if format 1 changed the row in place.
    pub fn convert(mut self, db: &Reader, run: RunId) -> Result<impl Iterator<Item = Entry>> {
        if self.needs_outbox() {
            self.has_sends = db.parts(run)?.iter().any(|part| part.attempt == self.seq);
        }

        let amendment = amendment(&mut self);
        let entry = Entry {
            seq: self.seq,
            at: self.started_at,
            manual_retries: self.manual_retries,
            data: self.into_event(),
        };
        Ok(std::iter::once(entry).chain(amendment))
    }

    fn into_event(self) -> Event {
        let about = self.about;
        let output = || self.output.clone().unwrap_or_else(|| Blob::inline(""));
        // Every attempt has a deadline, and the other entries of the handler phase have none.
        let is_attempt = self.detail.deadline.is_some();
        // Order matters: within each phase, the specific arms come before that phase's fallback.
        let role = match (self.phase, &*self.id) {
            (Phase::Trigger, "payload") => {
                return Event::Payload {
                    body: output(),
                    name: self.detail.event,
                };
            }
            (Phase::Trigger, "claim") => {
                return Event::Claimed(crate::pipeline::items::Claim {
                    lines: output(),
                    detail: self.detail.claim.unwrap_or_default(),
                });
            }
            (Phase::Trigger, "restore") => return Event::Restored,
            (Phase::Trigger, _) => return self.detail.notice.map_or(Event::Began, Event::Notice),
            (Phase::Handler, _) if is_attempt => Role::Handler,
            (Phase::Handler, _) if self.status == StepStatus::Skipped => {
                return Event::HandlerSkipped {
                    reason: self.detail.notes.join("; "),
                };
            }
            (Phase::Handler, _) => {
                return Event::DraftEdited(Edit {
                    text: output(),
                    decider: self.decider(),
                });
            }
            (Phase::Approval, _) if self.status == StepStatus::Previewed => {
                return Event::ApprovalNotAsked;
            }
            (Phase::Approval, _) => {
                return Event::ApprovalAsked(Question {
                    draft: about,
                    expires: self.deadline(),
                    digest: self.detail.digest.unwrap_or_default(),
                });
            }
            (Phase::Resolve, _) => return Event::Resolved(self.into_resolution()),
            (Phase::Amendment, "approval") => {
                return Event::ApprovalClosed {
                    approval: about,
                    answer: self.answer(),
                };
            }
            (Phase::Amendment, "edit") => {
                return Event::EditWithdrawn {
                    edit: about,
                    cause: self.error.unwrap_or_default(),
                };
            }
            (Phase::Amendment, "redraft") => {
                return Event::SentBack {
                    draft: about,
                    wish: self.detail.notes.concat(),
                };
            }
            (Phase::Amendment, "set_aside") => return Event::SetAside { attempt: about },
            (Phase::Amendment, "rest") => return Event::RestsUntil(self.deadline()),
            (Phase::Amendment, _) => {
                return Event::ToolWrites {
                    attempt: about,
                    in_workspace: self.detail.in_workspace,
                };
            }
            (Phase::Items, _) => Role::Items,
            (Phase::Show, _) => Role::Show { draft: about },
            (Phase::Workspace, _) => Role::Workspace,
            (Phase::Diff, _) => Role::Diff { draft: about },
            (Phase::Pre, _) => Role::Pre,
            (Phase::Verify, _) => Role::Check { draft: about },
            (Phase::Notify, _) => Role::Notify { approval: about },
            (Phase::Post, _) => Role::Post(PostInputs {
                draft: Some(about).filter(|draft| *draft > 0),
                run_failed: self.detail.after_failure,
            }),
            (Phase::Confirm, _) => Role::Confirm { attempt: about },
            (Phase::OnFailure | Phase::OnRecovery, _) => Role::Alert { after: about },
        };
        Event::Attempt(Box::new(self.into_attempt(role)))
    }

    fn deadline(&self) -> Timestamp {
        time::from_millis(self.detail.deadline.unwrap_or(0))
    }

    fn decider(&self) -> Decider {
        self.detail.decided.clone().unwrap_or_default()
    }

    pub fn answer(&self) -> ApprovalAnswer {
        let cause = self.error.clone().unwrap_or_default();
        match self.status {
            StepStatus::Ok => ApprovalAnswer::Approved {
                decider: self.decider(),
                digest: self.detail.digest.clone().unwrap_or_default(),
            },
            StepStatus::Rejected => ApprovalAnswer::Rejected {
                decider: self.decider(),
                cause,
            },
            StepStatus::Expired => ApprovalAnswer::Expired,
            _ => ApprovalAnswer::Withdrawn { cause },
        }
    }

    fn into_resolution(self) -> Resolution {
        Resolution {
            attempt: self.about,
            step: self.id.trim_end_matches(".resolve").into(),
            ruling: match self.status {
                StepStatus::Ok => Ruling::Done,
                StepStatus::Error => Ruling::RunAgain,
                _ => Ruling::AskAgain,
            },
            note: self.detail.notes.join("; "),
            decider: self.decider(),
            given: self.detail.given,
            output: self.output,
        }
    }

    fn into_attempt(mut self, role: Role) -> Attempt {
        let is_unclear = self.needs_outbox();
        if self.detail.format.is_none() {
            complete_attempt(&mut self);
        }
        if is_unclear {
            self.detail.only_sends = self.has_sends;
            self.detail.delivers = self.has_sends;
        }
        let deadline = self.deadline();
        let detail = self.detail;
        let effect = match (self.effects, detail.delivers) {
            (false, _) => Effect::None,
            (true, false) => Effect::Work,
            (true, true) => Effect::Delivery,
        };
        let intent = Intent {
            id: self.id.into(),
            role,
            command: detail.command,
            effect,
            only_sends: detail.only_sends,
            is_resend: detail.is_resend,
            has_confirm: detail.has_confirm,
            deadline,
        };
        let cause = Cause::new(
            detail.cause.unwrap_or(CauseKind::Step),
            self.error.unwrap_or_default(),
        );
        let end = match self.status {
            StepStatus::Running => {
                return Attempt {
                    intent,
                    outcome: None,
                };
            }
            StepStatus::Ok => End::Ok,
            StepStatus::Skipped => End::Skipped,
            StepStatus::Previewed => End::Previewed,
            StepStatus::Error => End::Failed(cause),
            StepStatus::Interrupted => End::Interrupted(cause),
            _ => End::Unknown(cause),
        };
        let outcome = Outcome {
            finished_at: self.finished_at.unwrap_or(self.started_at),
            end,
            exit_code: self.exit_code,
            output: self.output,
            log: self.log,
            model: detail.model,
            asks_to_skip: detail.signal,
            saw_changes: false,
            left_messages: detail.left_messages,
            changed: detail.changed,
            commit: detail.commit,
            notes: detail.notes,
        };
        Attempt {
            intent,
            outcome: Some(outcome),
        }
    }
}

/// Fills in the fields that format 1 lacked, from the flags that it had.
fn complete_attempt(row: &mut UntaggedRow) {
    let detail = &mut row.detail;
    detail.cause = match (detail.trespassed, detail.cut, detail.blocked) {
        (true, ..) => Some(CauseKind::ProtectedChange),
        (_, true, _) => Some(CauseKind::CutOff),
        (.., true) => Some(CauseKind::Blocked),
        _ => None,
    };
    detail.only_sends = detail
        .command
        .as_deref()
        .map_or(row.effects, crate::routine::is_bare_send);
    detail.delivers = row.effects && row.phase != Phase::Handler;
}

/// Format 1 changed a row in place where format 2 appends an amendment. Returns the equivalent
/// amendment, with the row's own number, and restores the row's original id.
fn amendment(row: &mut UntaggedRow) -> Option<Entry> {
    let data = if let Some(id) = row.id.strip_suffix(".old") {
        row.id = id.into();
        Event::SetAside { attempt: row.seq }
    } else {
        match (row.phase, row.status) {
            (Phase::Approval, StepStatus::Waiting | StepStatus::Previewed) => return None,
            (Phase::Approval, _) => Event::ApprovalClosed {
                approval: row.seq,
                answer: row.answer(),
            },
            (Phase::Handler, StepStatus::Rejected) => Event::EditWithdrawn {
                edit: row.seq,
                cause: row.error.clone().unwrap_or_default(),
            },
            _ => return None,
        }
    };
    Some(Entry {
        seq: row.seq,
        at: row.finished_at.unwrap_or(row.started_at),
        manual_retries: row.manual_retries,
        data,
    })
}
