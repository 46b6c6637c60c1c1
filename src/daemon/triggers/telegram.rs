//! Reads the bot's updates, for approval buttons and for commands, and only while one of them is
//! expected.

use crate::daemon::Daemon;
use crate::daemon::catalog::Listener;
use crate::delivery::moved_key;
use crate::delivery::telegram::{self, Chat, card};
use crate::error::{Error, Result};
use crate::ops::approval;
use crate::pipeline::approval::Decision;
use crate::pipeline::{self, ApprovalAnswer, Decider};
use crate::routine::TriggerSpec;
use crate::runner::FileState;

use crate::sys::clock;
use crate::text::time::{self, DAY, MINUTE, SECOND};
use serde_json::{Value, json};
use std::rc::Rc;
use tracing::{info, warn};

fn listeners(daemon: &Daemon, wanted: impl Fn(&str) -> bool) -> Vec<Listener> {
    daemon
        .catalog
        .borrow()
        .listeners(|trigger| matches!(trigger, TriggerSpec::Telegram(command) if wanted(command)))
}

pub fn is_needed(daemon: &Daemon) -> Result<bool> {
    let db = daemon.runner.store.read();
    let settings = daemon.runner.settings();
    let is_active = |Listener { project, name, .. }: &Listener| {
        let file = daemon
            .catalog
            .borrow_mut()
            .current(&project.name, name, &settings);
        db.routine(&project.name, name)
            .is_ok_and(|state| match file {
                Some(FileState::Valid(routine)) => routine.is_active(&state),
                _ => state.is_enabled_while_unreadable() && !state.paused,
            })
    };
    Ok(!db.cards()?.is_empty() || listeners(daemon, |_| true).iter().any(is_active))
}

pub async fn poll(daemon: Rc<Daemon>) {
    let mut failures = 0;
    let mut said = None;
    loop {
        let began = tokio::time::Instant::now();
        match round(&daemon).await {
            Ok(false) => {
                daemon.telegram_fault.take();
                return;
            }
            Ok(true) => {
                failures = 0;
                said = None;
                daemon.telegram_fault.take();
            }
            Err(error) => {
                if said.replace(error.to_string()) != Some(error.to_string()) {
                    warn!("cannot read Telegram's updates: {error}");
                }
                failures += 1;
                // Report only a lasting failure. A brief outage, as after waking, needs no person.
                if failures >= 6 {
                    daemon.telegram_fault.replace(said.clone());
                }
                clock::sleep(time::backoff(failures)).await;
            }
        }
        // A server that does not hold the request open must not be asked in a tight loop.
        tokio::time::sleep_until(began + clock::std(SECOND / 2)).await;
    }
}

/// Fetches and handles one batch of updates. Returns false if polling is no longer needed.
async fn round(daemon: &Daemon) -> Result<bool> {
    let store = &daemon.runner.store;
    let settings = daemon.runner.settings();
    card::close_decided(store, &settings).await?;
    if !is_needed(daemon)? {
        return Ok(false);
    }
    let target = Chat::default_one(&settings, None).map_err(Error::Failed)?;
    let key = format!("telegram.offset.{}", target.bot.id());
    let stored = store
        .read()
        .meta(&key)?
        .and_then(|json| serde_json::from_str::<(i64, i64)>(&json).ok());
    // Ignore an old offset. Telegram keeps an update for only a day, and after a quiet week it
    // restarts its ids, possibly lower.
    let offset = stored
        .filter(|(_, at)| clock::since(time::from_millis(*at)) < DAY * 2)
        .map(|(offset, _)| offset);
    let ask = json!({
        "offset": offset.unwrap_or(0),
        "timeout": 20,
        "allowed_updates": ["message", "callback_query"],
    });
    let updates = target
        .bot
        .call("getUpdates", &ask)
        .await
        .map_err(|fault| Error::Failed(fault.to_string()))?;
    for update in updates.as_array().into_iter().flatten() {
        let Some(id) = update["update_id"].as_i64() else {
            continue;
        };
        // Button presses and commands are safe to repeat, so a crash before the offset is stored
        // does no harm.
        if update["callback_query"].is_object() {
            let answer = press(daemon, &target, &update["callback_query"]).await?;
            let _ = target
                .bot
                .call(
                    "answerCallbackQuery",
                    &json!({ "callback_query_id": update["callback_query"]["id"], "text": answer }),
                )
                .await;
        } else {
            command(daemon, &target, id, &update["message"], stored.is_none()).await?;
        }
        let key = key.clone();
        let value = json!([id.saturating_add(1), clock::now().as_millisecond()]).to_string();
        store.write(move |db| db.set_meta(&key, &value)).await?;
    }
    Ok(true)
}

/// Handles an Approve or Reject button. Returns the reply to show to the person who pressed it.
async fn press(daemon: &Daemon, target: &Chat, query: &Value) -> Result<&'static str> {
    let store = &daemon.runner.store;
    let from = &query["from"];
    let button = query["data"].as_str().and_then(card::read_button);
    let card = store
        .read()
        .cards()?
        .into_iter()
        .find(|card| button.is_some_and(|(key, _)| key == card.key));
    let (Some(card), Some((_, approves))) = (card, button) else {
        return Ok("This is no longer open.");
    };
    let approvers = card::approvers(&daemon.runner.settings(), &target.id).unwrap_or_default();
    let Some(person) = from["id"].as_i64().filter(|id| approvers.contains(id)) else {
        warn!(
            run = card.run,
            "a button was pressed by Telegram user {}, who is not an approver", from["id"]
        );
        return Ok("You are not one of the approvers.");
    };
    let name = crate::text::excerpt(
        from["username"]
            .as_str()
            .or(from["first_name"].as_str())
            .unwrap_or("user"),
        64,
    );
    let who = Decider {
        by: format!("{name} ({person})"),
        via: "telegram".into(),
    };
    let decision = if approves {
        Decision::Approve
    } else {
        Decision::Reject(None)
    };
    let request = approval::DecisionArguments {
        run: card.run,
        approval: card.approval,
        decision,
        decider: who,
        lease: None,
    };
    let answer = match approval::decide(store, request).await {
        Ok(_) => match store.read().journal(card.run)?.answer(card.approval) {
            Some(ApprovalAnswer::Approved { .. }) => "Approved.",
            Some(ApprovalAnswer::Rejected { .. }) => "Rejected.",
            _ => "This has expired.",
        },
        Err(error @ Error::Store(_)) => return Err(error),
        Err(Error::Busy(_)) => "It is busy; press again in a moment.",
        Err(_) => "This is no longer open.",
    };
    daemon.wake.notify_one();
    Ok(answer)
}

async fn command(
    daemon: &Daemon,
    target: &Chat,
    update: i64,
    message: &Value,
    is_first_poll: bool,
) -> Result<()> {
    let Some(text) = message["text"]
        .as_str()
        .and_then(|text| text.strip_prefix('/'))
    else {
        return Ok(());
    };
    let (word, payload) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let word = word.to_lowercase();
    let (word, addressee) = word
        .split_once('@')
        .map_or((&*word, None), |(word, bot)| (word, Some(bot)));
    crate::daemon::catalog::await_look(&daemon.catalog, &daemon.runner.settings()).await;
    let listeners = listeners(daemon, |command| command == word);
    if let Some(addressee) = addressee
        && !listeners.is_empty()
    {
        // The command may be addressed to another bot. If this check fails, the error makes the
        // next round read the update again.
        let me = target.bot.call("getMe", &json!({})).await;
        let me = me.map_err(|fault| Error::Failed(fault.to_string()))?;
        if me["username"]
            .as_str()
            .is_some_and(|name| !name.eq_ignore_ascii_case(addressee))
        {
            return Ok(());
        }
    }
    let chat = message["chat"]["id"].to_string();
    let moved = daemon
        .runner
        .store
        .read()
        .meta(&moved_key(telegram::TYPE.name, &target.id))?;
    // A command that was sent well before apx first polled this bot was not meant for apx.
    let is_old = is_first_poll
        && message["date"].as_i64().is_some_and(|at| {
            clock::since(time::from_millis(at.saturating_mul(1000))) > MINUTE * 10
        });
    for Listener {
        project,
        name,
        triggers,
    } in listeners
    {
        if is_old || (chat != target.id && Some(&chat) != moved.as_ref()) {
            let why = if is_old {
                "is from before apx listened"
            } else {
                "is not from the configured chat"
            };
            info!(
                project = project.name,
                routine = name,
                "/{word} from chat {chat} starts nothing: it {why}"
            );
            continue;
        }
        if was_not_listening(daemon, &project.name, &name, message)? {
            let why = "it was sent while the routine was disabled or paused";
            info!(
                project = project.name,
                routine = name,
                "/{word} starts nothing: {why}"
            );
            continue;
        }
        let key = format!("telegram:{}:{update}", target.bot.id());
        let event = daemon.event(
            pipeline::Trigger::Telegram,
            payload.trim().as_bytes(),
            Some(key),
            &[],
        );
        let routine = daemon.target(&project.name, &name).await;
        if let Some(routine) =
            routine.filter(|routine| routine.listens(|own| triggers.contains(own)))
        {
            daemon.enqueue(&routine, event).await?;
        }
    }
    Ok(())
}

/// Whether the message was sent before the routine was last enabled or resumed. Telegram keeps
/// messages for a day, and delivers them when polling starts again.
fn was_not_listening(
    daemon: &Daemon,
    project: &str,
    routine: &str,
    message: &Value,
) -> Result<bool> {
    let db = daemon.runner.store.read();
    let pause_end = db.pause_of(project, routine, clock::now())?.end();
    let since = db
        .routine(project, routine)?
        .health
        .switched_on_at
        .max(pause_end);
    let sent = message["date"].as_i64();
    Ok(sent
        .zip(since)
        .is_some_and(|(sent, since)| sent < since.as_second()))
}
