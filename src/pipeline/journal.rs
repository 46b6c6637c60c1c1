//! What has happened in a run, in order. Entries are added and never changed: a decision about an
//! earlier entry is a later entry that names it.

use super::entry::Claim;
use super::entry::{ApprovalAnswer, Entry, Event, Output, Question, Resolution, Seq, Verdict};
use super::{Attempt, CauseKind, Effect, End, Notice, Outcome, PostInputs, Role};
use crate::routine::{Routine, StepId};
use jiff::Timestamp;
use std::collections::{BTreeSet, HashMap};

#[derive(Clone, Debug, Default)]
pub struct Journal {
    entries: Vec<Entry>,
    /// Indexes into `entries`, so that planning does not search a long journal for each command.
    by_topic: HashMap<Topic, Vec<usize>>,
    by_subject: HashMap<Seq, Vec<usize>>,
}

/// A key by which the planner looks up entries. An entry may belong to two topics, or to none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Topic {
    /// The attempts of one step.
    Step(StepId),
    /// The attempts of the handler and its stages, the entry that skipped it, and a person's edits.
    Handler,
    Approval,
    Claim,
    Payload,
}

fn topics_of(event: &Event) -> Vec<Topic> {
    match event {
        Event::Attempt(attempt) => {
            let mut topics = vec![Topic::Step(attempt.intent.id.clone())];
            if attempt.intent.role == Role::Handler {
                topics.push(Topic::Handler);
            }
            topics
        }
        Event::HandlerSkipped { .. } | Event::DraftEdited(_) => vec![Topic::Handler],
        Event::ApprovalAsked(_) | Event::ApprovalNotAsked => vec![Topic::Approval],
        Event::Claimed(_) => vec![Topic::Claim],
        Event::Payload { .. } => vec![Topic::Payload],
        _ => Vec::new(),
    }
}

impl Journal {
    pub fn push(&mut self, entry: Entry) {
        let place = self.entries.len();
        for topic in topics_of(&entry.data) {
            self.by_topic.entry(topic).or_default().push(place);
        }
        if let Some(seq) = entry.data.about() {
            self.by_subject.entry(seq).or_default().push(place);
        }
        self.entries.push(entry);
    }

    /// Sets a running attempt's outcome. An existing outcome is never replaced.
    pub fn complete(&mut self, attempt: Seq, outcome: Outcome) {
        let entry = self.entries.iter_mut().rfind(|entry| entry.seq == attempt);
        if let Some(Entry {
            data: Event::Attempt(attempt),
            ..
        }) = entry
        {
            attempt.outcome.get_or_insert(outcome);
        }
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The number of the last entry, or 0 for an empty journal.
    pub fn last_seq(&self) -> Seq {
        self.entries.last().map_or(0, |entry| entry.seq)
    }

    pub fn entry(&self, seq: Seq) -> Option<&Entry> {
        let place = self.entries.partition_point(|entry| entry.seq < seq);
        self.entries.get(place).filter(|entry| entry.seq == seq)
    }

    pub fn attempt(&self, seq: Seq) -> Option<Entry<&Attempt>> {
        self.entry(seq)?.attempt()
    }

    pub fn attempts(&self) -> impl DoubleEndedIterator<Item = Entry<&Attempt>> {
        self.entries.iter().filter_map(Entry::attempt)
    }

    /// The last entry from before the retry with this number, or 0.
    pub fn last_before_retry(&self, retry: u32) -> Seq {
        let earlier = self
            .entries
            .iter()
            .rfind(|entry| entry.manual_retries < retry);
        earlier.map_or(0, |entry| entry.seq)
    }

    pub fn running(&self) -> Option<Entry<&Attempt>> {
        self.attempts()
            .next_back()
            .filter(|last| last.data.outcome.is_none())
    }

    fn at_places<'a>(
        &'a self,
        places: Option<&'a Vec<usize>>,
    ) -> impl DoubleEndedIterator<Item = &'a Entry> + use<'a> {
        places
            .into_iter()
            .flatten()
            .map(|place| &self.entries[*place])
    }

    /// The later entries that refer to the entry `seq`.
    pub fn about(&self, seq: Seq) -> impl DoubleEndedIterator<Item = &Entry> {
        self.at_places(self.by_subject.get(&seq))
    }

    /// The entries of a topic, except attempts that were set aside and edits that were withdrawn.
    fn of_topic(&self, topic: &Topic) -> impl DoubleEndedIterator<Item = &Entry> + use<'_> {
        let annuls = |later: &Entry| {
            matches!(
                later.data,
                Event::SetAside { .. } | Event::EditWithdrawn { .. }
            )
        };
        self.at_places(self.by_topic.get(topic))
            .filter(move |entry| !self.about(entry.seq).any(annuls))
    }

    /// The attempts of one step that still count.
    pub fn attempts_of(
        &self,
        id: &StepId,
    ) -> impl DoubleEndedIterator<Item = Entry<&Attempt>> + use<'_> {
        self.of_topic(&Topic::Step(id.clone()))
            .filter_map(Entry::attempt)
    }

    /// The attempts of the handler or its stages, the entry that skipped it, and a person's edits.
    pub fn handler_entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.of_topic(&Topic::Handler)
    }

    /// The attempts of the handler, or of all its stages.
    pub fn handler_attempts(&self) -> impl DoubleEndedIterator<Item = Entry<&Attempt>> {
        self.handler_entries().filter_map(Entry::attempt)
    }

    /// Whether the handler has been tried or skipped.
    pub fn has_reached_handler(&self) -> bool {
        self.handler_entries().next().is_some()
    }

    pub fn has_reached_approval(&self) -> bool {
        self.of_topic(&Topic::Approval).next().is_some()
    }

    pub fn last_pre_attempt(&self, id: &StepId) -> Option<Entry<&Attempt>> {
        self.attempts_of(id)
            .rfind(|attempt| attempt.data.intent.role == Role::Pre)
    }

    /// The latest output of each shell pre command. The replies of model steps are not included.
    pub fn pre_outputs(&self, routine: &Routine) -> Vec<Output> {
        routine
            .shell_pre_commands()
            .filter_map(|command| self.output(self.last_pre_attempt(&command.id)?.seq))
            .collect()
    }

    /// The step's last attempt that did the work itself, not counting resends.
    pub fn last_own_attempt(&self, id: &StepId) -> Option<Entry<&Attempt>> {
        self.attempts_of(id)
            .rfind(|attempt| !attempt.data.intent.is_resend)
    }

    /// An attempt's effect: that of its intent, or `Work` if it had none and then used a writing
    /// tool.
    pub fn effect_of(&self, attempt: Entry<&Attempt>) -> Effect {
        match attempt.data.intent.effect {
            Effect::None if self.used_writing_tool(attempt.seq) => Effect::Work,
            declared => declared,
        }
    }

    /// The model's reason, if this attempt's reply says that there is nothing to deliver.
    pub fn reason_to_skip(&self, attempt: Seq) -> Option<String> {
        let outcome = self.attempt(attempt)?.data.outcome.as_ref()?;
        (outcome.end == End::Skipped).then(|| outcome.notes.join("; "))
    }

    pub fn used_writing_tool(&self, attempt: Seq) -> bool {
        self.about(attempt)
            .any(|entry| matches!(entry.data, Event::ToolWrites { .. }))
    }

    /// Whether a person or a `confirm` has said that an attempt which went well must run again.
    pub fn is_to_be_redone(&self, attempt: Entry<&Attempt>) -> bool {
        attempt.data.end() == Some(&End::Ok)
            && self.verdict(attempt.seq).and_then(Verdict::happened) == Some(false)
    }

    pub fn wrote_outside_a_workspace(&self, attempt: Seq) -> bool {
        self.about(attempt).any(|entry| {
            matches!(
                entry.data,
                Event::ToolWrites {
                    in_workspace: false,
                    ..
                }
            )
        })
    }

    /// Returns the agent attempt that a retry of this failed run would repeat, if it has written
    /// outside its workspace. Only a person may allow that repeat.
    pub fn agent_to_resolve(&self) -> Option<Entry<&Attempt>> {
        let agent = self
            .attempts()
            .rfind(|attempt| attempt.data.intent.role == Role::Handler)?;
        if !self.wrote_outside_a_workspace(agent.seq) || self.verdict(agent.seq).is_some() {
            return None;
        }
        let has_failed = matches!(agent.data.end(), Some(End::Failed(_)));
        let is_refused_stage =
            agent.data.intent.id != StepId::Handler && self.refusal_of(agent.seq).is_some();
        let has_lost_its_files = self.last_checkout() > 0 && self.diff_of(agent.seq).is_none();
        (has_failed || is_refused_stage || has_lost_its_files).then_some(agent)
    }

    /// The last check of a draft, if it refused the draft and has not been set aside.
    pub(super) fn refusal_of(&self, draft: Seq) -> Option<Entry<&Attempt>> {
        let roles = [Role::Check { draft }, Role::Diff { draft }];
        let check = self
            .attempts()
            .rfind(|attempt| roles.contains(&attempt.data.intent.role))?;
        let is_refusal = matches!(check.data.end(), Some(End::Failed(_)))
            && matches!(
                check.data.cause_kind(),
                Some(CauseKind::Step | CauseKind::ProtectedChange)
            );
        let is_set_aside = self
            .about(check.seq)
            .any(|later| matches!(later.data, Event::SetAside { .. }));
        (is_refusal && !is_set_aside).then_some(check)
    }

    pub fn verdict(&self, attempt: Seq) -> Option<Verdict<'_>> {
        self.about(attempt)
            .rev()
            .find_map(|entry| match &entry.data {
                Event::Resolved(resolution) => Some(Verdict::Person(entry.view(resolution))),
                Event::Attempt(confirm) if !confirm.is_interrupted() => {
                    Some(Verdict::Confirm(entry.view(&**confirm)))
                }
                _ => None,
            })
    }

    /// The last handler or post command, if its effect is unknown and no verdict has resolved that.
    pub fn in_doubt(&self) -> Option<Entry<&Attempt>> {
        let last = self
            .attempts()
            .rfind(|attempt| matches!(attempt.data.intent.role, Role::Handler | Role::Post(_)))?;
        let is_resolved = self.verdict(last.seq).and_then(Verdict::happened).is_some();
        (matches!(last.data.end(), Some(End::Unknown(_))) && !is_resolved).then_some(last)
    }

    /// Whether a post command has received a draft, or the run's change has been applied. After
    /// either, the run may get no other draft.
    pub fn has_released_a_draft(&self) -> bool {
        self.has_applied_its_change()
            || self.attempts().any(|attempt| {
                let got_one = matches!(
                    attempt.data.intent.role,
                    Role::Post(PostInputs { draft: Some(_), .. })
                );
                got_one && attempt.data.cause_kind() != Some(CauseKind::Blocked)
            })
    }

    /// The last entry that marks the run as restored from a backup.
    pub fn last_restore(&self) -> Option<Seq> {
        let restored = self
            .entries
            .iter()
            .rfind(|entry| entry.data == Event::Restored)?;
        Some(restored.seq)
    }

    pub fn last_question(&self) -> Option<Entry<&Question>> {
        self.of_topic(&Topic::Approval)
            .rev()
            .find_map(Entry::question)
    }

    pub fn answer(&self, approval: Seq) -> Option<&ApprovalAnswer> {
        self.about(approval).find_map(|entry| match &entry.data {
            Event::ApprovalClosed { answer, .. } => Some(answer),
            _ => None,
        })
    }

    pub fn open_question(&self) -> Option<Entry<&Question>> {
        self.last_question()
            .filter(|asked| self.answer(asked.seq).is_none())
    }

    /// The body of the event that started the run.
    pub fn payload(&self) -> Option<Output> {
        self.output(self.of_topic(&Topic::Payload).next()?.seq)
    }

    pub fn claim(&self) -> Option<Entry<&Claim>> {
        let entry = self.of_topic(&Topic::Claim).next()?;
        match &entry.data {
            Event::Claimed(claim) => Some(entry.view(claim)),
            _ => None,
        }
    }

    /// Whether a step has been given `{{changes}}`.
    pub fn has_seen_changes(&self) -> bool {
        let mut outcomes = self
            .attempts()
            .filter_map(|attempt| attempt.data.outcome.as_ref());
        outcomes.any(|outcome| outcome.saw_changes)
    }

    /// Whether the run is for one value of `for_each`.
    pub fn is_for_a_value(&self) -> bool {
        self.claim()
            .is_some_and(|claim| !claim.data.detail.is_remembered)
    }

    /// The run's items, one per line.
    pub fn items(&self) -> Option<Output> {
        self.output(self.claim()?.seq)
    }

    /// Whether a model wrote this draft, and so could write another.
    pub fn is_by_a_model(&self, draft: Seq) -> bool {
        let outcome = self
            .attempt(draft)
            .and_then(|attempt| attempt.data.outcome.as_ref());
        outcome.is_some_and(|outcome| outcome.model.is_some())
    }

    /// Each draft that a person sent back, with their feedback.
    pub fn sent_back(&self) -> impl DoubleEndedIterator<Item = (Seq, &str)> {
        self.entries.iter().filter_map(|entry| match &entry.data {
            Event::SentBack { draft, wish } => Some((*draft, &**wish)),
            _ => None,
        })
    }

    /// The output of `approval.show` for this draft, unless it was empty.
    pub fn shown(&self, draft: Seq) -> Option<Output> {
        let shown = self.attempts().rfind(|attempt| {
            attempt.data.intent.role == Role::Show { draft } && attempt.data.end() == Some(&End::Ok)
        })?;
        self.output(shown.seq).filter(|output| output.blob.len > 0)
    }

    pub fn event_name(&self) -> Option<&str> {
        match &self.entries.first()?.data {
            Event::Payload { name, .. } => name.as_deref(),
            _ => None,
        }
    }

    pub fn notice(&self) -> Option<&Notice> {
        match &self.entries.first()?.data {
            Event::Notice(notice) => Some(notice),
            _ => None,
        }
    }

    /// The payload's digest, unless the payload is empty. Runs that differ in it do different work.
    pub fn payload_digest(&self) -> Option<String> {
        let payload = self.payload().filter(|payload| payload.blob.len > 0)?;
        Some(payload.blob.sha256)
    }

    /// The names of the secrets that were masked in any output.
    pub fn masked_secrets(&self) -> BTreeSet<&str> {
        let blobs = self.entries.iter().filter_map(|entry| match &entry.data {
            Event::Payload { body, .. } => Some(body),
            Event::Claimed(claim) => Some(&claim.lines),
            Event::Attempt(attempt) => attempt.outcome.as_ref()?.output.as_ref(),
            Event::Resolved(resolution) => resolution.output.as_ref(),
            _ => None,
        });
        let markers = blobs
            .filter_map(|blob| blob.masking.as_deref())
            .flat_map(|masking| &masking.markers);
        markers.map(|marker| &*marker.name).collect()
    }

    /// The bytes that later steps get from an entry.
    pub fn output(&self, seq: Seq) -> Option<Output> {
        let (source, blob) = match &self.entry(seq)?.data {
            Event::Payload { body, .. } => ("payload".into(), body),
            Event::Claimed(claim) => ("items".into(), &claim.lines),
            Event::DraftEdited(edit) => (StepId::Handler.to_string(), &edit.text),
            Event::Attempt(attempt) => (
                attempt.intent.id.to_string(),
                attempt.outcome.as_ref()?.output.as_ref()?,
            ),
            Event::Resolved(Resolution {
                step,
                output: Some(blob),
                ..
            }) => (step.to_string(), blob),
            Event::Resolved(resolution) if resolution.attempt < seq => {
                return self.output(resolution.attempt);
            }
            _ => return None,
        };
        Some(Output {
            source,
            seq,
            blob: blob.clone(),
        })
    }

    /// When the last attempt finished or the last event was recorded. A delay counts from here.
    pub fn last_activity(&self) -> Option<Timestamp> {
        let finished_at = |entry: &Entry| match &entry.data {
            Event::Attempt(attempt) => Some(attempt.outcome.as_ref()?.finished_at),
            Event::SetAside { .. } | Event::ToolWrites { .. } | Event::Answered { .. } => None,
            _ => Some(entry.at),
        };
        self.entries.iter().rev().find_map(finished_at)
    }

    /// The end of the delay that the run is in, if the clock was set back during it.
    pub fn rests_until(&self) -> Option<Timestamp> {
        match self.entries.last()?.data {
            Event::RestsUntil(until) => Some(until),
            _ => None,
        }
    }
}
