//! What stands between a draft and its delivery: the schema, the `verify` commands and a person.

use super::attempt::Standing;
use super::{Action, Flow, Outcome, Phase, State, Status, Step, StepStatus, Task, run};
use crate::routine::Approval;
use std::ops::ControlFlow::{Break, Continue};

impl<'a> State<'a> {
    pub(super) fn gates(self, draft: &'a Step, outcome: &mut Outcome) -> Flow<'a> {
        outcome.draft = Some(draft.seq);
        outcome.released = outcome
            .draft
            .filter(|_| self.routine.approval.is_none() || self.dry);
        let is_edit = |step: &Step| step.phase == Phase::Handler && step.detail.decided.is_some();
        if let Some((check, cause)) = self.failed_check(draft, outcome)? {
            if is_edit(draft) {
                // The draft that the person started from is still there to be approved.
                return Break(Action::Amend(Box::new(Step {
                    status: StepStatus::Rejected,
                    error: Some(cause),
                    ..draft.clone()
                })));
            }
            let drafts = self
                .steps
                .iter()
                .filter(|step| step.phase == Phase::Handler && step.status == StepStatus::Ok);
            let attempts = self.routine.model().map_or(1, |spec| spec.attempts) as usize;
            if drafts.count() < attempts && !check.detail.blocked && draft.detail.model.is_some() {
                return self.draft(outcome);
            }
            outcome.fail(cause);
            return Continue(());
        }
        outcome.verified = self
            .routine
            .has_checks()
            .then_some(draft.status != StepStatus::Held);
        let Some(approval) = &self.routine.approval else {
            return Continue(());
        };
        let digest = self.approval_digest(draft);
        let asked = self
            .steps
            .iter()
            .rfind(|step| step.phase == Phase::Approval);
        match asked {
            None if self.dry => Break(Action::Note(Box::new(Step::new(
                "approval",
                Phase::Approval,
                StepStatus::Held,
                self.now,
            )))),
            Some(_) if self.dry => Continue(()),
            // Whoever edited the draft approved it, provided that it passed the checks.
            Some(asked)
                if asked.status == StepStatus::Waiting
                    && is_edit(draft)
                    && draft.seq > asked.seq =>
            {
                let mut approved = Step {
                    status: StepStatus::Ok,
                    finished_at: Some(self.now),
                    ..asked.clone()
                };
                (approved.detail.digest, approved.detail.decided) =
                    (Some(digest), draft.detail.decided.clone());
                Break(Action::Amend(Box::new(approved)))
            }
            Some(asked)
                if asked.detail.digest.as_ref() == Some(&digest)
                    && (asked.epoch == self.epoch || asked.status == StepStatus::Ok) =>
            {
                self.decision(approval, asked, outcome)
            }
            _ => Break(Action::Ask {
                digest,
                draft: draft.seq,
            }),
        }
    }

    fn failed_check(self, draft: &Step, outcome: &Outcome) -> Flow<'a, Option<(&'a Step, String)>> {
        if self.routine.has_schema() {
            match self
                .steps
                .iter()
                .rfind(|step| step.id == "schema" && step.basis == draft.seq)
            {
                Some(check) if check.status == StepStatus::Ok => {}
                Some(check) if check.status == StepStatus::Error && check.epoch == self.epoch => {
                    return Continue(Some((check, check.cause())));
                }
                _ => return run("schema", Phase::Verify, draft.seq, Task::Schema, outcome),
            }
        }
        for command in &self.routine.verify {
            if let Standing::Failed(check, cause) | Standing::Unknown(check, cause) =
                self.attempt(command, Phase::Verify, draft.seq, outcome)?
            {
                return Continue(Some((check, cause)));
            }
        }
        Continue(None)
    }

    fn decision(self, approval: &'a Approval, asked: &Step, outcome: &mut Outcome) -> Flow<'a> {
        let until = asked.detail.deadline.unwrap_or(0);
        outcome.status = match asked.status {
            StepStatus::Ok => {
                outcome.released = outcome.draft;
                return Continue(());
            }
            StepStatus::Waiting if self.now >= until => {
                let error = Some("expired before anyone decided".into());
                return Break(Action::Amend(Box::new(Step {
                    status: StepStatus::Expired,
                    finished_at: Some(self.now),
                    error,
                    ..asked.clone()
                })));
            }
            StepStatus::Waiting => {
                if approval.via_telegram
                    && !self
                        .steps
                        .iter()
                        .any(|step| step.id == "approval.telegram" && step.basis == asked.seq)
                {
                    return run(
                        "approval.telegram",
                        Phase::Notify,
                        asked.seq,
                        Task::Buttons,
                        outcome,
                    );
                }
                for command in &approval.notify {
                    self.attempt(command, Phase::Notify, asked.seq, outcome)?;
                }
                return Break(Action::Await {
                    seq: asked.seq,
                    until,
                });
            }
            StepStatus::Rejected => Status::Rejected,
            StepStatus::Expired => Status::Expired,
            _ => Status::Cancelled,
        };
        outcome.error = Some(asked.cause());
        Continue(())
    }

    /// Binds an approval to the draft and to everything in the definition that shapes its delivery.
    fn approval_digest(self, draft: &Step) -> String {
        let routine = self.routine;
        let posts: Vec<_> = routine
            .post_commands
            .iter()
            .map(|post| (&post.id, &post.run, post.when, &post.confirm))
            .collect();
        let draft = draft.output.as_ref().map(|blob| &blob.sha256);
        crate::text::sha256(
            serde_json::json!([draft, posts, routine.env, routine.cwd, routine.shell]).to_string(),
        )
    }
}
