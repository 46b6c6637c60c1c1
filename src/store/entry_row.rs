//! An entry of a journal as a row of the `steps` table.

use super::format_1;
use super::row::Row;
use crate::pipeline::{
    Answer, Attempt, Cause, CauseKind, Decider, Edit, Effect, End, Entry, Event, Given, Heading,
    Intent, Notice, Outcome, Phase, Question, Resolution, Role, Ruling, Seq, StepStatus,
};
use crate::text::blob::Blob;
use crate::text::time;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub struct EntryRow {
    pub seq: Seq,
    pub id: String,
    pub phase: Phase,
    pub status: StepStatus,
    pub manual_retries: u32,
    /// The earlier entry that this one checks, delivers, confirms or amends. 0 is none.
    pub about: Seq,
    pub effects: bool,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    pub exit_code: Option<i32>,
    pub error: Option<String>,
    pub output: Option<Blob>,
    pub log: Option<Blob>,
    pub detail: Detail,
}

/// The `detail` column.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    /// The store format that wrote an attempt. Format 1 did not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// When it times out, when an approval expires, or when a delay ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<i64>,
    /// Format 1 has none, and says it with the three flags at the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<CauseKind>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub delivers: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_sends: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_resend: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub left_messages: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_confirm: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_workspace: bool,
    /// All that it printed is a skip marker.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub signal: bool,
    /// It was given `APX_STATUS=error`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub after_failure: bool,
    /// The secrets that were masked in its output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub masking: Option<crate::text::mask::Masking>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<Notice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<crate::pipeline::items::ClaimDetail>,
    /// What a resolution vouches for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub given: Option<Given>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// What an approval is bound to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decided: Option<Decider>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub blocked: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub trespassed: bool,
}

fn blob(row: &Row, [len, sha256, bytes]: [&str; 3]) -> rusqlite::Result<Option<Blob>> {
    let Some(len) = row.get::<Option<i64>>(len)? else {
        return Ok(None);
    };
    let inline = row.get_ref(bytes)?.as_blob_or_null()?.map(Into::into);
    Ok(Some(Blob {
        len: len as u64,
        sha256: row.get(sha256)?,
        inline,
        masking: None,
    }))
}

impl EntryRow {
    pub fn read(row: &Row) -> rusqlite::Result<Self> {
        let detail: Detail = row.json("detail")?;
        let mut output = blob(row, ["output_len", "output_sha256", "output"])?;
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
            log: blob(row, ["log_len", "log_sha256", "log"])?,
            detail,
        })
    }

    pub fn of(entry: Entry) -> Self {
        let Heading { id, phase, status } = entry.data.heading();
        let mut row = Self {
            seq: entry.seq,
            id,
            phase,
            status,
            manual_retries: entry.manual_retries,
            about: entry.data.about().unwrap_or(0),
            effects: false,
            started_at: entry.at,
            finished_at: Some(entry.at),
            exit_code: None,
            error: None,
            output: None,
            log: None,
            detail: Detail::default(),
        };
        row.set_event(entry.data);
        row.detail.masking = row
            .output
            .as_ref()
            .and_then(|output| output.masking.as_deref().cloned());
        row
    }

    fn set_event(&mut self, event: Event) {
        let detail = &mut self.detail;
        match event {
            Event::Began | Event::Restored | Event::ApprovalHeld | Event::SetAside { .. } => {}
            Event::ToolWrites { in_workspace, .. } => detail.in_workspace = in_workspace,
            Event::RestsUntil(until) => detail.deadline = Some(until.as_millisecond()),
            Event::Payload { body, name } => {
                self.output = Some(body);
                detail.event = name;
            }
            Event::Claimed(claim) => {
                self.output = Some(claim.lines);
                detail.claim = Some(claim.detail);
            }
            Event::SentBack { wish, .. } => detail.notes.push(wish),
            Event::Notice(notice) => detail.notice = Some(notice),
            Event::Attempt(attempt) => self.set_attempt(*attempt),
            Event::Resolved(resolution) => {
                self.output = resolution.output;
                detail.notes.push(resolution.note);
                detail.given = resolution.given;
                detail.decided = Some(resolution.decider);
            }
            Event::HandlerSkipped { reason } => detail.notes.push(reason),
            Event::DraftEdited(edit) => {
                self.output = Some(edit.text);
                detail.decided = Some(edit.decider);
            }
            Event::EditWithdrawn { cause, .. } => self.error = Some(cause),
            Event::ApprovalAsked(question) => {
                self.about = question.draft;
                detail.digest = Some(question.digest);
                detail.deadline = Some(question.expires.as_millisecond());
            }
            Event::ApprovalClosed { answer, .. } => {
                self.error = answer.cause().map(Into::into);
                detail.decided = answer.decider().cloned();
                if let Answer::Approved { digest, .. } = answer {
                    detail.digest = Some(digest);
                }
            }
        }
    }

    fn set_attempt(&mut self, Attempt { intent, outcome }: Attempt) {
        self.about = match intent.role {
            Role::Items | Role::Workspace | Role::Pre | Role::Handler => 0,
            Role::Post(given) => given.draft.unwrap_or(0),
            Role::Diff { draft: seq }
            | Role::Check { draft: seq }
            | Role::Show { draft: seq }
            | Role::Notify { approval: seq }
            | Role::Confirm { attempt: seq }
            | Role::Alert { after: seq } => seq,
        };
        self.effects = intent.effect != Effect::None;
        self.finished_at = None;
        self.detail = Detail {
            format: Some(2),
            command: intent.command,
            deadline: Some(intent.deadline.as_millisecond()),
            delivers: intent.effect == Effect::Delivery,
            only_sends: intent.only_sends,
            is_resend: intent.is_resend,
            has_confirm: intent.has_confirm,
            after_failure: matches!(intent.role, Role::Post(given) if given.run_failed),
            ..Detail::default()
        };
        let Some(outcome) = outcome else { return };
        self.finished_at = Some(outcome.finished_at);
        self.exit_code = outcome.exit_code;
        self.error = outcome.end.cause().map(|cause| cause.text.clone());
        self.output = outcome.output;
        self.log = outcome.log;
        self.detail.cause = outcome.end.cause().map(|cause| cause.kind);
        self.detail.model = outcome.model;
        self.detail.signal = outcome.asks_to_skip;
        self.detail.left_messages = outcome.left_messages;
        self.detail.changed = outcome.changed;
        self.detail.commit = outcome.commit;
        self.detail.notes = outcome.notes;
    }

    /// One entry, or two for a row that format 1 changed in place.
    pub fn into_entries(mut self) -> impl Iterator<Item = Entry> {
        let amendment = format_1::amendment(&mut self);
        let entry = Entry {
            seq: self.seq,
            at: self.started_at,
            manual_retries: self.manual_retries,
            data: self.into_event(),
        };
        std::iter::once(entry).chain(amendment)
    }

    fn into_event(self) -> Event {
        let about = self.about;
        let output = || self.output.clone().unwrap_or_else(|| Blob::inline(""));
        // Every attempt has a deadline, and no other entry of the handler has.
        let is_attempt = self.detail.deadline.is_some();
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
            (Phase::Approval, _) if self.status == StepStatus::Held => return Event::ApprovalHeld,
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
            (Phase::Post, _) => Role::Post(Given {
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

    pub fn answer(&self) -> Answer {
        let cause = self.error.clone().unwrap_or_default();
        match self.status {
            StepStatus::Ok => Answer::Approved {
                decider: self.decider(),
                digest: self.detail.digest.clone().unwrap_or_default(),
            },
            StepStatus::Rejected => Answer::Rejected {
                decider: self.decider(),
                cause,
            },
            StepStatus::Expired => Answer::Expired,
            _ => Answer::Withdrawn { cause },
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
        if self.detail.format.is_none() {
            format_1::complete_attempt(&mut self);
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
            StepStatus::Held => End::Held,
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
