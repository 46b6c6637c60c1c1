//! Which copy of a run may have effects. The first copy to get a permit is the holder, permanently.

use super::state::keep_last;
use super::{
    AlertCause, Carrier, Closure, ClusterAnswer, CopyId, CopyProgress, CopyReport, Denial,
    Occasion, SharedPhase, SharedState, StartGrant, TaskId,
};
use crate::pipeline::Status;
use jiff::Timestamp;

const KEPT_STEPS: usize = 10;

impl SharedState {
    pub(super) fn begin(
        &mut self,
        task: TaskId,
        node: String,
        nonce: String,
        digest: &str,
        now: Timestamp,
    ) -> Result<ClusterAnswer, Denial> {
        let is_repeated = |carrier: &Carrier| carrier.nonce == nonce && !carrier.is_holder;
        let index = self.runs.iter().position(|run| match run.phase {
            SharedPhase::Queued => run.task == task,
            SharedPhase::Working => run.carrier.as_ref().is_some_and(is_repeated),
            _ => false,
        });
        let index = index.ok_or(Denial::Moved)?;
        if self.is_blocked(index) {
            return Err(Denial::Busy);
        }
        let run = &mut self.runs[index];
        if run.digest != digest {
            return Err(Denial::OtherFile);
        }
        run.phase = SharedPhase::Working;
        run.reissue_at = None;
        run.carrier = Some(Carrier {
            node,
            nonce,
            run: None,
            is_holder: false,
            version: 0,
            started_at: now,
            steps: Vec::new(),
        });
        Ok(ClusterAnswer::StartGrant(StartGrant {
            key: run.key.clone(),
            previous_input_digest: self.health.pre_digest.clone(),
            trigger: run.trigger,
            slot: run.slot,
            last_alert: self.health.last_alert(),
        }))
    }

    pub(super) fn is_blocked(&self, index: usize) -> bool {
        let mut runs = self.runs.iter().enumerate();
        runs.any(|(other, run)| other != index && run.blocks_later_runs())
    }

    /// Returns the index of the run that a copy belongs to, or a denial if the run has gone on
    /// without that copy.
    fn find_copy(&mut self, claim: &CopyId, now: Timestamp) -> Result<usize, Denial> {
        if self.is_revoked(&claim.key) {
            return Err(Denial::Shut);
        }
        let Some(index) = self.index_of(&claim.key) else {
            let is_news = self.forgotten.get(&claim.node) < Some(&claim.version);
            return (claim.is_holder && is_news)
                .then(|| self.recall(claim, now))
                .ok_or(Denial::Moved);
        };
        let carrier = self.runs[index].carrier.as_ref();
        let is_carrier = carrier.is_some_and(|carrier| carrier.nonce == claim.nonce);
        is_carrier.then_some(index).ok_or(Denial::Moved)
    }

    /// Restores a run that was pruned from `runs`, as when a person retries an old one. Returns its
    /// index.
    fn recall(&mut self, claim: &CopyId, now: Timestamp) -> usize {
        let run = self.add_run(claim.key.clone(), claim.slot, now);
        run.trigger = claim.trigger;
        run.phase = SharedPhase::Lost;
        run.carrier = Some(Carrier {
            node: claim.node.clone(),
            nonce: claim.nonce.clone(),
            run: Some(claim.run),
            is_holder: true,
            version: 0,
            started_at: now,
            steps: Vec::new(),
        });
        self.runs.len() - 1
    }

    pub(super) fn ask_permit(
        &mut self,
        claim: CopyId,
        occasion: Occasion,
        now: Timestamp,
    ) -> Result<ClusterAnswer, Denial> {
        let index = self.find_copy(&claim, now)?;
        if occasion == Occasion::Resume {
            let mut runs = self.runs.iter().enumerate();
            if !self.runs[index].has_holder() {
                // The copy was cut off before any effect, so any machine may start the run again.
                self.lose(index, now);
                return Err(Denial::Moved);
            } else if runs.any(|(other, run)| other != index && run.phase == SharedPhase::Working) {
                return Err(Denial::Busy);
            }
        }
        let is_watched = self.runs[index].phase == SharedPhase::Working;
        let is_latest = self.note_claim(index, &claim);
        if let Some(carrier) = &mut self.runs[index].carrier {
            carrier.is_holder = true;
            if let Occasion::Effect(step) = occasion {
                carrier.steps.retain(|other| *other != step);
                carrier.steps.push(step);
                keep_last(&mut carrier.steps, KEPT_STEPS);
            }
        }
        if is_latest && !is_watched {
            self.watch(index, SharedPhase::Working, now);
        }
        Ok(ClusterAnswer::Permit(self.health.last_alert()))
    }

    /// Records the copy's run id and version. Returns false if a later message from that copy has
    /// already arrived.
    fn note_claim(&mut self, index: usize, claim: &CopyId) -> bool {
        let Some(carrier) = &mut self.runs[index].carrier else {
            return false;
        };
        carrier.run = Some(claim.run);
        carrier.version = carrier.version.max(claim.version);
        carrier.version == claim.version
    }

    /// Sets the run's phase and gives it a new task, which is handed out from `due` on. For a begun
    /// run, the task checks that its machine is alive.
    pub(super) fn watch(&mut self, index: usize, phase: SharedPhase, due: Timestamp) {
        let task = self.new_task();
        let run = &mut self.runs[index];
        run.phase = phase;
        run.task = task;
        run.due = due;
        run.returns = 0;
    }

    pub(super) fn report(&mut self, report: CopyReport, now: Timestamp) {
        let Ok(index) = self.find_copy(&report.claim, now) else {
            return;
        };
        if !self.note_claim(index, &report.claim) {
            return;
        }
        let run = &self.runs[index];
        let has_holder = run.has_holder();
        match report.progress {
            CopyProgress::Running if run.phase == SharedPhase::Lost => {
                self.watch(index, SharedPhase::Working, now)
            }
            CopyProgress::Running => {}
            // A copy rests without a permit only if it was cut off, so the run may move.
            CopyProgress::Resting { .. } if !has_holder => self.lose(index, now),
            CopyProgress::Resting {
                status,
                until,
                blocks_later_runs,
            } => {
                self.watch(
                    index,
                    SharedPhase::Resting {
                        status,
                        blocks_later_runs,
                    },
                    until,
                );
                if status == Status::Waiting {
                    self.supersede_drafts_before(index);
                }
            }
            CopyProgress::Ended(status) => {
                if !matches!(run.phase, SharedPhase::Ended { status: known, .. } if known == status)
                {
                    self.end(index, status, report.alerted_at, now);
                }
            }
        }
        let is_over = self
            .runs
            .iter()
            .any(|run| run.key == report.claim.key && !run.is_open());
        if report.pre_digest.is_some()
            && self
                .last_run()
                .is_some_and(|last| last.key == report.claim.key)
        {
            self.health.pre_digest = report.pre_digest;
            self.health.pre_digest_of = Some(report.claim.key);
        } else if report.pre_digest.is_none()
            && is_over
            && self.health.pre_digest_of == Some(report.claim.key)
        {
            // The run's draft expired or was cancelled, so the same input counts as new again.
            self.health.pre_digest = None;
        }
    }

    fn end(&mut self, index: usize, status: Status, alerted_at: Option<Timestamp>, now: Timestamp) {
        let run = &mut self.runs[index];
        run.phase = SharedPhase::Ended { status, at: now };
        // A copy that never got a permit has sent no alert of its own.
        if status.is_failure() && !run.has_holder() {
            self.queue_alert(AlertCause::FailedWithoutPermit, Some(index), now);
        }
        // The copy becomes the holder even if it never got a permit, as when a person cancelled it
        // early. It can then be retried on its machine, and nowhere else.
        if let Some(carrier) = &mut self.runs[index].carrier {
            carrier.is_holder = true;
        }
        self.count_ending(index, alerted_at, now);
    }

    fn supersede_drafts_before(&mut self, index: usize) {
        for older in 0..index {
            if self.runs[older].status() == Status::Waiting {
                self.shut(older, Closure::Superseded);
            }
        }
    }
}
