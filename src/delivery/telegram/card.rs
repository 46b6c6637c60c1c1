//! The message that asks for an approval, with its two buttons.

use super::{Bot, Chat, Fault, chat};
use crate::delivery::{self, Message, Outbox, Target};
use crate::error::{Error, Result};
use crate::pipeline::ApprovalAnswer;
use crate::settings::Settings;
use crate::store::{Card, Store};
use serde_json::json;

/// Returns who may press the buttons: `telegram.approvers`, or else the owner of a private chat.
pub fn approvers(settings: &Settings, chat: &str) -> Result<Vec<i64>, String> {
    match (&settings.config.telegram.approvers[..], chat.parse::<i64>()) {
        ([], Ok(person @ 1..)) => Ok(vec![person]),
        ([], _) => Err(
            "the Telegram chat is a group, so apx cannot tell who may approve; list their user \
             ids under telegram.approvers in config.yaml"
                .into(),
        ),
        (listed, _) => Ok(listed.to_vec()),
    }
}

/// Parses a button's callback data into its card's key and whether it approves.
pub fn read_button(data: &str) -> Option<(&str, bool)> {
    data.strip_prefix("approve:")
        .map(|key| (key, true))
        .or(data.strip_prefix("reject:").map(|key| (key, false)))
}

pub async fn show(
    outbox: &Outbox<'_>,
    settings: &Settings,
    run: crate::pipeline::RunId,
    approval: u32,
    text: &str,
) -> Result<()> {
    let store = outbox.store;
    let chat = Chat::default_one(settings, None).map_err(Error::Failed)?.id;
    approvers(settings, &chat).map_err(Error::Failed)?;
    let key = crate::sys::random::token()?;
    let button = |label: &str| {
        json!({
            "text": label,
            "callback_data": format!("{}:{key}", label.to_lowercase()),
        })
    };
    let buttons = Some(json!({ "inline_keyboard": [[button("Approve"), button("Reject")]] }));
    let message = Message {
        buttons,
        ..Message::plain(text)
    };
    let last_part = chat::split(&message).pop().unwrap_or_default().body;
    let mut card = Card {
        key,
        run,
        approval,
        chat,
        message_id: None,
        text: last_part,
    };
    // Store the card first, so that its buttons work even if Telegram's answer is lost.
    let early = card.clone();
    store.write(move |db| db.save_card(&early)).await?;
    match delivery::send_one(outbox, settings, &Target::named("telegram"), &message).await {
        Ok(sent) => {
            card.message_id = sent
                .parts
                .last()
                .and_then(|part| part.detail.receipt.as_ref()?.parse().ok());
            card.chat = sent.place;
            store.write(move |db| db.save_card(&card)).await
        }
        Err(lost @ Error::NeedsPerson(_)) => Err(lost),
        Err(error) => store
            .write(move |db| db.remove_card(&card.key))
            .await
            .and(Err(error)),
    }
}

/// Replaces the buttons with the decision, on each card whose approval is no longer open.
pub async fn close_decided(store: &Store, settings: &Settings) -> Result<()> {
    for card in store.read().cards()? {
        let journal = store.read().journal(card.run)?;
        if journal
            .open_question()
            .is_some_and(|asked| asked.seq == card.approval)
        {
            continue;
        }
        if let (Some(message_id), Some(answer), Ok(bot)) = (
            card.message_id,
            journal.answer(card.approval),
            Bot::new(&settings.secrets),
        ) {
            let decision = crate::text::excerpt(&decision(answer), 300);
            let room = 4090 - decision.encode_utf16().count();
            let text =
                String::from_utf16_lossy(&card.text.encode_utf16().take(room).collect::<Vec<_>>());
            let body = json!({
                "chat_id": card.chat,
                "message_id": message_id,
                "text": format!("{text}\n\n{decision}"),
                "reply_markup": { "inline_keyboard": [] },
            });
            // An edit is safe to repeat, so after a transient failure the card is kept for next
            // time.
            if let Err(Fault::Unreachable(_) | Fault::Lost(_) | Fault::Refused { code: 429, .. }) =
                bot.call("editMessageText", &body).await
            {
                continue;
            }
        }
        store.write(move |db| db.remove_card(&card.key)).await?;
    }
    Ok(())
}

fn decision(answer: &ApprovalAnswer) -> String {
    match answer {
        ApprovalAnswer::Approved { decider, .. } => {
            format!("✅ Approved by {} ({})", decider.by, decider.via)
        }
        ApprovalAnswer::Rejected { decider, .. } => {
            format!("❌ Rejected by {} ({})", decider.by, decider.via)
        }
        _ => format!(
            "⌛ Closed: the approval {}",
            answer.cause().unwrap_or_default()
        ),
    }
}
