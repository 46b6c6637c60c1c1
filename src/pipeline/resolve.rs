//! What `resolve` means for a run: a person says whether a step in doubt had its effect.

use super::admit::require_idle;
use super::entry::Verdict;
use super::outbox::{half_sent, lost_parts};
use super::{
    Attempt, Change, Decider, Doubt, Ending, Entry, Event, Lease, Record, Refusal, Resolution,
    Ruling, Run, Status, Transition,
};
use crate::text::blob::Blob;

pub struct Resolve {
    pub done: bool,
    pub output: Option<Blob>,
    pub decider: Decider,
    pub lease: Lease,
}

/// Records a person's answer about the step in doubt, and continues the run.
pub fn resolve(
    record: &Record,
    unfinished: &[Run],
    request: Resolve,
) -> Result<Vec<Change>, Refusal> {
    let Record { run, journal, .. } = record;
    let nothing = || Refusal::NothingToResolve {
        run: run.id,
        status: run.status(),
    };
    if let Some(agent) = agent_to_resolve(record) {
        require_idle(run, unfinished)?;
        return resolve_failed_agent(record, agent, request);
    }
    let doubt = run.doubt().ok_or_else(nothing)?;
    require_idle(run, unfinished)?;
    if journal
        .entry(doubt.attempt)
        .is_some_and(|entry| entry.data == Event::Restored)
    {
        return Ok(resolve_restored(doubt, request));
    }
    let attempt = journal.attempt(doubt.attempt).ok_or_else(nothing)?;
    let (ruling, note) = if request.done {
        rule_on_done(record, attempt)
    } else {
        (Ruling::RunAgain, "it had not happened".into())
    };
    let resolution = Resolution {
        attempt: attempt.seq,
        step: attempt.data.intent.id.clone(),
        ruling,
        note,
        output: request.output,
        given: doubt.given,
        decider: request.decider,
    };
    Ok(vec![
        Change::Append(Event::Resolved(resolution)),
        // The person was asked about one message. Any other that is in doubt gets its own question.
        Change::ResolveParts {
            attempt: attempt.seq,
            message: lost_parts(&record.parts, attempt.seq)
                .next()
                .map(|part| part.message.clone()),
            arrived: request.done,
        },
        Change::Transition(Transition::Resolve(request.lease)),
    ])
}

/// Resolves an agent that wrote before its run failed. Continuing a failed run is a retry.
fn resolve_failed_agent(
    record: &Record,
    agent: Entry<&Attempt>,
    request: Resolve,
) -> Result<Vec<Change>, Refusal> {
    if request.done && record.journal.last_checkout() > 0 {
        return Err(Refusal::WorkspaceIsGone { run: record.run.id });
    }
    let (ruling, note) = if request.done {
        (Ruling::Done, "its work counts as done")
    } else {
        (Ruling::RunAgain, "it may use its tools again")
    };
    let resolution = Resolution {
        attempt: agent.seq,
        step: agent.data.intent.id.clone(),
        ruling,
        note: note.into(),
        output: request.output,
        given: None,
        decider: request.decider,
    };
    let retry = Transition::Retry {
        lease: request.lease,
        definition: None,
    };
    Ok(vec![
        Change::Append(Event::Resolved(resolution)),
        Change::Transition(retry),
    ])
}

/// Resolves a restored run, whose doubt covers all that it had left to do at the backup.
fn resolve_restored(doubt: Doubt, request: Resolve) -> Vec<Change> {
    let (ruling, note) = if request.done {
        (Ruling::Done, "the run had been finished after the backup")
    } else {
        (Ruling::RunAgain, "the run had not gone on after the backup")
    };
    let resolution = Resolution {
        attempt: doubt.attempt,
        step: "restore".into(),
        ruling,
        note: note.into(),
        output: None,
        given: None,
        decider: request.decider,
    };
    let mut changes = vec![
        Change::Append(Event::Resolved(resolution)),
        Change::Transition(Transition::Resolve(request.lease)),
    ];
    changes.extend(
        request
            .done
            .then(|| Change::Transition(Transition::end(Ending::Ok))),
    );
    changes
}

/// Returns the ruling and the note for `--done`. If the attempt stopped in the middle of a message,
/// `--done` means only that the part whose answer was lost did arrive. Later parts are still
/// unsent.
fn rule_on_done(record: &Record, attempt: Entry<&Attempt>) -> (Ruling, String) {
    let intent = &attempt.data.intent;
    let mut lost = lost_parts(&record.parts, attempt.seq);
    let answered = lost.next();
    if let Some(other) =
        lost.find(|part| answered.is_some_and(|answered| answered.message != part.message))
    {
        return if intent.only_sends {
            (
                Ruling::RunAgain,
                "one message had arrived, and another is still in doubt".into(),
            )
        } else {
            (
                Ruling::AskAgain,
                format!(
                    "{} also sent {}, and that answer was lost too",
                    intent.id,
                    other.in_words()
                ),
            )
        };
    }
    let was_asked_about_the_rest = answered.is_none()
        && matches!(
            record.journal.verdict(attempt.seq),
            Some(Verdict::Person(_))
        );
    let exit_code = attempt
        .data
        .outcome
        .as_ref()
        .and_then(|outcome| outcome.exit_code)
        .unwrap_or(0);
    match half_sent(&record.parts, attempt.seq) {
        None if answered.is_some() && exit_code != 0 && !intent.only_sends => (
            Ruling::AskAgain,
            format!(
                "{} exited with {exit_code} after that message, so the rest of it may not have \
                 run; running it again would repeat all but the message, unless its text has \
                 changed",
                intent.id
            ),
        ),
        None => (Ruling::Done, "it had happened".into()),
        Some(parts) if intent.only_sends => (
            Ruling::RunAgain,
            format!("{parts} had arrived, and the rest is still to send"),
        ),
        Some(parts) if was_asked_about_the_rest => (
            Ruling::Done,
            format!("it counts as done, with only {parts} sent"),
        ),
        Some(parts) => {
            let question = format!(
                "{} sent only {parts} of its messages; running it again would repeat whatever \
                 else it does, and send the rest, or all of the message if its text has changed",
                intent.id
            );
            (Ruling::AskAgain, question)
        }
    }
}

/// Returns the agent's attempt, if this failed run needs `resolve` in place of `retry`.
pub fn agent_to_resolve(record: &Record) -> Option<Entry<&Attempt>> {
    if record.run.status() != Status::Error {
        return None;
    }
    record.journal.agent_to_resolve()
}
