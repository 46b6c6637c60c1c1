//! Hands a reply to `ops`, and tells its sender what came of it.

use super::wanted;
use crate::daemon::Daemon;
use crate::delivery::{Failure, Inbox};
use crate::error::Result;
use crate::ops::answers::{self, ReplyOutcome};
use crate::pipeline::Verb;
use crate::pipeline::chat::{Approvers, ChatQuestion, Dismissed, QuestionState, Reply, wording};
use crate::sys::clock;
use crate::text::time::SECOND;
use tracing::{info, warn};

/// Deals with a reply that was read from the inbox `id`.
pub async fn to(daemon: &Daemon, id: &str, inbox: &dyn Inbox, reply: &Reply) -> Result<()> {
    let is_private = inbox.responds_privately(reply);
    let Some((question, approvers)) = question_of(daemon, id, reply)? else {
        if is_private {
            let meant = daemon.runner.store.read().questions_meant(&reply.to)?;
            let is_open = meant.iter().any(|it| it.state == QuestionState::Open);
            let text = if is_open {
                wording::CHANNEL_HAS_CHANGED
            } else {
                wording::NO_LONGER_OPEN
            };
            say(daemon, inbox, reply, text).await;
        }
        return Ok(());
    };
    let run = question.run;
    let is_first_reply = daemon.runner.store.read().replies_of_approvers(&question)? == 0;
    let (text, is_worth_saying) =
        match answers::receive(&daemon.runner, &question, reply, approvers).await? {
            ReplyOutcome::Accepted(verb) => {
                info!(run, "answered on {}: {verb}", question.channel);
                // After any other answer the run goes on, and its end is the news.
                if verb == Verb::Cancel {
                    daemon.has_chat_news.set(true);
                }
                daemon.wake.notify_one();
                (wording::accepted(verb, run), !inbox.notifies_of_edits())
            }
            ReplyOutcome::Refused(why) => (format!("That changes nothing: {why}"), true),
            ReplyOutcome::Dismissed(why) => {
                if matches!(why, Dismissed::FailedAgain(_)) {
                    daemon.has_chat_news.set(true);
                    daemon.wake.notify_one();
                }
                let is_worth_saying = match why {
                    // A public response would let a stranger make apx write.
                    Dismissed::Stranger | Dismissed::Repeated => false,
                    // Approvers may go on talking about a question, so the hint comes once.
                    Dismissed::NoAnswer => is_first_reply && question.state == QuestionState::Open,
                    _ => true,
                };
                if why == Dismissed::Stranger
                    && is_private
                    && let Some(sender) = &reply.sender
                {
                    warn!(
                        run,
                        "a button was pressed by {}, who is not an approver", sender.id
                    );
                }
                (
                    wording::dismissed(why, run, &question.topic),
                    is_worth_saying,
                )
            }
        };
    if is_worth_saying || is_private {
        say(daemon, inbox, reply, &text).await;
    }
    Ok(())
}

/// Finds the question that a reply is for, with its channel's approvers. It must have been asked
/// through this inbox.
fn question_of(
    daemon: &Daemon,
    id: &str,
    reply: &Reply,
) -> Result<Option<(ChatQuestion, Approvers)>> {
    let settings = daemon.runner.settings();
    for question in daemon.runner.store.read().questions_meant(&reply.to)? {
        if let Ok((own_id, inbox)) = wanted::open(&settings, &question.channel)
            && own_id == id
        {
            return Ok(Some((question, inbox.approvers())));
        }
    }
    Ok(None)
}

/// Responds at most once. If that fails, the question's own message still shows the outcome.
async fn say(daemon: &Daemon, inbox: &dyn Inbox, reply: &Reply, text: &str) {
    let mut said = inbox.respond(reply, text).await;
    if let Err(Failure::Busy(_, told)) = said {
        clock::sleep(told.unwrap_or(SECOND * 5).min(SECOND * 10)).await;
        said = inbox.respond(reply, text).await;
    }
    if let Err(failure) = said {
        let cause = daemon.runner.settings().mask.text(failure.cause());
        warn!("a response in a chat did not go out: {cause}");
    }
}
