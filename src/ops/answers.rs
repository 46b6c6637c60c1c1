//! Acts on a reply from a chat. One transaction judges it, does what it says and closes its
//! question, so a kill neither loses nor repeats it.

use super::approval::{self, DecisionArguments};
use super::questions::Standing;
use super::runs::{self, RetryArguments};
use crate::error::{Error, Result, failed};
use crate::pipeline::approval::Decision;
use crate::pipeline::chat::{
    self, Approvers, ChatQuestion, Dismissed, Judgement, QuestionState, Reply, Topic,
};
use crate::pipeline::problem::{Awareness, Problem};
use crate::pipeline::resolve::Resolve;
use crate::pipeline::{Answer, Change, Decider, Event, Record, Run, RunId, Transition, Verb};
use crate::runner::{Leases, Runner, commit, notices};
use crate::store::Tx;
use crate::sys::clock;
use crate::text::mask::Mask;
use crate::text::time::MILLISECOND;
use std::time::{Duration, Instant};

/// How long an answer waits for a busy routine, before its sender is told to give it again.
const PATIENCE: Duration = Duration::from_secs(5);

/// What came of a reply.
pub enum ReplyOutcome {
    Accepted(Verb),
    Dismissed(Dismissed),
    /// The answer counted, but its run cannot do that, for this reason. The question stays open.
    Refused(String),
}

/// A reply, with all that its transaction needs.
#[derive(Clone)]
struct Received {
    key: String,
    reply: Reply,
    approvers: Approvers,
    mask: Mask,
    leases: Leases,
}

/// Judges a reply to `question`, and acts on it. A run that goes on is left for the daemon's loop.
pub async fn receive(
    runner: &Runner,
    question: &ChatQuestion,
    reply: &Reply,
    approvers: Approvers,
) -> Result<ReplyOutcome> {
    let received = Received {
        key: question.key.clone(),
        reply: reply.clone(),
        approvers,
        mask: runner.settings().mask.clone(),
        leases: runner.leases.clone(),
    };
    let began = Instant::now();
    let refusal = loop {
        let received = received.clone();
        match runner.store.write(move |db| received.settle(db)).await {
            Err(Error::Busy(_)) if began.elapsed() < PATIENCE => {
                clock::sleep(MILLISECOND * 100).await
            }
            Err(Error::Busy(_)) => break "the routine is busy; answer again in a moment".into(),
            Err(error) if matches!(error, Error::Store(_)) || error.is_shortage() => {
                return Err(error);
            }
            Err(error) => break error.to_string(),
            Ok(effect) => return Ok(effect),
        }
    };
    // Record the reply, or it could count later, after its sender was told that it had not.
    let (question, id) = (question.clone(), reply.id.clone());
    runner
        .store
        .write(move |db| db.save_reply(&question, &id, true))
        .await?;
    Ok(ReplyOutcome::Refused(received.mask.text(&refusal)))
}

impl Received {
    fn settle(&self, db: &Tx) -> Result<ReplyOutcome> {
        let Some(question) = db.question(&self.key)? else {
            return Ok(ReplyOutcome::Dismissed(Dismissed::Closed));
        };
        let standing = Standing::of(db, &question)?;
        let is_repeated = db.has_judged(&question, &self.reply.id)?;
        let mut circumstances = standing.circumstances();
        let Record { run, journal, .. } = &standing.record;
        circumstances.later_success = db.later_success(run)?;
        let routine = db.routine_to_run(run, &self.mask).ok();
        circumstances.has_work_left =
            routine.is_none_or(|routine| chat::has_work_left(&routine, journal));
        let judgement = chat::judge(
            &question,
            &self.reply,
            &self.approvers,
            is_repeated,
            &circumstances,
        );
        // A stranger's reply is recorded too, or it would count once its sender is made an
        // approver.
        let is_by_an_approver = judgement != Judgement::Dismissed(Dismissed::Stranger);
        db.save_reply(&question, &self.reply.id, is_by_an_approver)?;
        if matches!(judgement, Judgement::Dismissed(Dismissed::FailedAgain(_))) {
            db.close_question(&question.key)?;
            let subject = question.topic.setback().map(|it| &it.problem);
            notices::ask_now(db, &run.project, &run.routine, |problem, _| {
                Ok(Some(&problem.subject) == subject)
            })?;
        }
        match judgement {
            Judgement::Dismissed(why) => Ok(ReplyOutcome::Dismissed(why)),
            Judgement::Counts(answer, decider) => {
                let verb = answer.verb;
                let run = self.carry_out(db, &question, answer, decider)?;
                db.close_question(&question.key)?;
                ask_what_else_is_open(db, &question.topic, &run)?;
                Ok(ReplyOutcome::Accepted(verb))
            }
        }
    }

    fn carry_out(
        &self,
        db: &Tx,
        question: &ChatQuestion,
        Answer { verb, words }: Answer,
        decider: Decider,
    ) -> Result<Run> {
        let id = question.run;
        let words = words.map(|words| self.mask.text(&words));
        if let Topic::Draft { approval } = question.topic {
            let decision = match verb {
                Verb::Approve => Decision::Approve,
                Verb::Redraft => Decision::Redraft(words.unwrap_or_default()),
                _ => Decision::Reject(words),
            };
            let request = DecisionArguments {
                run: id,
                approval,
                decision,
                decider,
                lease: None,
            };
            return approval::decide_within(db, request);
        }
        let lease = self.leases.issue();
        let run = if matches!(verb, Verb::Done | Verb::NotDone) {
            let done = verb == Verb::Done;
            runs::resolve_within(
                db,
                id,
                Resolve {
                    done,
                    output: None,
                    decider,
                    lease,
                },
            )?
        } else {
            let run = commit::apply(db, id, [Change::Append(Event::Answered { verb, decider })])?;
            if verb == Verb::Cancel {
                if !runs::give_up(db, id)? {
                    return Err(failed!(
                        "run {id} has nothing left to cancel; see `apx status`"
                    ));
                }
                return Ok(run);
            }
            let mask = self.mask.clone();
            runs::retry_within(
                db,
                id,
                RetryArguments {
                    today: None,
                    force: false,
                    mask,
                    lease,
                },
            )?
        };
        // Give the lease back, so that the run waits for a place as any other does.
        let rests = run.lease().map(|_| Change::Transition(Transition::Decide));
        commit::apply_to(db, run, rests)
    }
}

/// Has the routine's other problems asked about at once, since a person is at hand. An alert asks
/// about one run, however many it names.
fn ask_what_else_is_open(db: &Tx, answered: &Topic, run: &Run) -> Result<()> {
    let is_wanted = |problem: &Problem, run: RunId| {
        if problem.awareness != Awareness::Alerted {
            return Ok(true);
        }
        let is_another = answered
            .setback()
            .is_some_and(|it| it.problem != problem.subject);
        let questions = db.questions_of(run)?;
        Ok(is_another && questions.iter().all(|it| it.state != QuestionState::Open))
    };
    notices::ask_now(db, &run.project, &run.routine, is_wanted)
}
