//! Sends a message part by part. A request is repeated only when it provably was not accepted.

use super::format::{self, Format, Part};
use super::{Bot, Fault};
use crate::error::{Error, Result, failed, invalid};
use crate::pipeline::{self, PartPlan, PartStatus, RunId};
use crate::settings::{Settings, config};
use crate::store::Store;
use crate::sys::clock;
use crate::text::{self, time};
use jiff::SignedDuration;
use serde_json::{Value, json};

const MAX_RETRY_AFTER: SignedDuration = SignedDuration::from_mins(5);
const MAX_PARTS: usize = 100;

pub struct Target {
    pub bot: Bot,
    pub chat: String,
    pub thread: Option<i64>,
}

impl Target {
    /// A chat by its id, else a named channel, else `TELEGRAM_CHAT_ID`, else config.yaml's.
    pub fn resolve(
        settings: &Settings,
        channel: Option<&str>,
        chat: Option<&str>,
        thread: Option<i64>,
    ) -> Result<Self, String> {
        let telegram = &settings.config.telegram;
        let mut place = telegram.default.clone();
        if let Some(name) = channel {
            let known: Vec<&str> = telegram
                .channels
                .iter()
                .map(|(name, _)| name.as_str())
                .collect();
            let unknown = || {
                format!(
                    "no channel `{name}` under telegram.channels in config.yaml; {}",
                    text::suggest(name, &known)
                )
            };
            place = config::named(&telegram.channels, name)
                .ok_or_else(unknown)?
                .clone();
        }
        let chat = match (chat, channel) {
            (None, None) => settings.secrets.optional("TELEGRAM_CHAT_ID")?,
            _ => chat.map(str::to_owned),
        };
        if chat.is_some() && chat != place.chat_id {
            place.chat_id = chat;
            place.thread_id = None;
        }
        Ok(Self {
            bot: Bot::new(&settings.secrets, place.token_env.as_deref())?,
            chat: place.chat_id.ok_or(
                "no Telegram chat is set; run `apx telegram setup`, or set TELEGRAM_CHAT_ID",
            )?,
            // The General topic has the id 1, and Telegram refuses a message that names it.
            thread: thread.or(place.thread_id).filter(|thread| *thread != 1),
        })
    }
}

/// The step whose sends are remembered.
#[derive(Clone, Copy)]
pub struct Ledger {
    pub run: RunId,
    pub step: u32,
}

pub struct Message<'a> {
    pub text: &'a str,
    pub format: Format,
    pub silent: bool,
    /// Goes under the last part.
    pub buttons: Option<Value>,
}

#[derive(Default)]
pub struct Sent {
    pub chat: String,
    pub message_ids: Vec<Option<i64>>,
    /// How many of the parts had gone out earlier in this run.
    pub repeated: usize,
}

/// A lost answer is `Error::Unsettled`; any other error means that the failing part did not arrive.
pub async fn send(
    store: &Store,
    target: &Target,
    ledger: Option<Ledger>,
    message: &Message<'_>,
) -> Result<Sent> {
    let parts = format::parts(&message.text.replace('\0', ""), message.format);
    if parts.is_empty() {
        return Err(invalid!("the text is empty, so there is nothing to send"));
    }
    if parts.len() > MAX_PARTS {
        return Err(failed!(
            "the text would take {} messages, and the limit is {MAX_PARTS}; nothing was sent",
            parts.len()
        ));
    }
    let digest = text::sha256(
        json!([
            target.chat,
            target.thread,
            message.text.trim_end(),
            message.buttons
        ])
        .to_string(),
    );
    let moved_key = format!("telegram.moved.{}", target.chat);
    let mut sent = Sent {
        chat: store
            .read()
            .meta(&moved_key)?
            .unwrap_or_else(|| target.chat.clone()),
        ..Sent::default()
    };
    for (index, part) in parts.iter().enumerate() {
        let which = if parts.len() > 1 {
            format!("part {} of {}", index + 1, parts.len())
        } else {
            "the message".into()
        };
        let lost = |cause: String| {
            Error::Unsettled(format!(
                "{cause}, so {which} may or may not have arrived; it was not sent again"
            ))
        };
        let step = ledger.map_or(0, |ledger| ledger.step);
        let mut row = pipeline::Part {
            message: digest.clone(),
            number: index as u32 + 1,
            total: parts.len() as u32,
            attempt: step,
            destination: sent.chat.clone(),
            status: PartStatus::Unknown,
            receipt: None,
        };
        match begin(store, ledger, row.clone()).await? {
            PartPlan::Send => {}
            PartPlan::AlreadySent { receipt } => {
                sent.message_ids.push(receipt);
                sent.repeated += 1;
                continue;
            }
            PartPlan::InDoubt => {
                return Err(lost("an earlier try in this run got no answer".into()));
            }
        }
        let mut body = json!({ "chat_id": sent.chat });
        let options = [
            ("message_thread_id", target.thread.map(Value::from)),
            (
                "disable_notification",
                message.silent.then_some(true.into()),
            ),
            (
                "reply_markup",
                message.buttons.clone().filter(|_| index + 1 == parts.len()),
            ),
        ];
        for (key, value) in options
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
        {
            body[key] = value;
        }
        let result = deliver(&target.bot, &mut body, part).await;
        row.receipt = result.as_ref().ok().copied().flatten();
        row.status = match &result {
            Ok(_) => PartStatus::Sent,
            Err(Fault::Lost(_)) => PartStatus::Unknown,
            Err(_) => PartStatus::NotSent,
        };
        let moved = body["chat_id"]
            .as_i64()
            .map(|chat| (moved_key.clone(), chat.to_string()));
        if let Some((_, chat)) = &moved {
            sent.chat.clone_from(chat);
            row.destination.clone_from(chat);
        }
        if ledger.is_some() || moved.is_some() {
            let record = store.write_patiently(move |db| {
                moved.map_or(Ok(()), |(key, chat)| db.set_meta(&key, &chat))?;
                ledger.map_or(Ok(()), |ledger| db.save_part(ledger.run, &row))
            });
            record
                .await
                .map_err(|error| lost(format!("its outcome could not be recorded ({error})")))?;
        }
        match result {
            Ok(id) => sent.message_ids.push(id),
            Err(fault @ Fault::Lost(_)) => return Err(lost(fault.to_string())),
            Err(fault) => return Err(failed!("{which} was not sent: {fault}")),
        }
    }
    Ok(sent)
}

/// Writes the intent to send a part, unless it has gone already.
async fn begin(store: &Store, ledger: Option<Ledger>, part: pipeline::Part) -> Result<PartPlan> {
    let Some(Ledger { run, .. }) = ledger else {
        return Ok(PartPlan::Send);
    };
    store
        .write_patiently(move |db| {
            let plan = pipeline::plan_part(&db.parts(run)?, &part);
            if !matches!(plan, PartPlan::AlreadySent { .. }) {
                db.save_part(run, &part)?;
            }
            Ok(plan)
        })
        .await
}

/// Leaves a number in `chat_id` if the chat turned out to have moved.
async fn deliver(bot: &Bot, body: &mut Value, part: &Part) -> Result<Option<i64>, Fault> {
    let mut html = part.html.as_deref();
    let mut failures = 0;
    loop {
        let mut request = body.clone();
        request["text"] = html.unwrap_or(&part.plain).into();
        if html.is_some() {
            request["parse_mode"] = "HTML".into();
        }
        let fault = match bot.call("sendMessage", &request).await {
            Ok(message) => return Ok(message["message_id"].as_i64()),
            Err(fault) => fault,
        };
        failures += 1;
        match &fault {
            Fault::Unreachable(_) if failures < bot.connect_tries() => {
                clock::sleep(time::backoff(failures)).await
            }
            Fault::Refused {
                code: 429,
                parameters,
                ..
            } if failures < 6 => {
                match parameters["retry_after"]
                    .as_i64()
                    .map_or(time::backoff(failures), SignedDuration::from_secs)
                {
                    wait if wait <= MAX_RETRY_AFTER => clock::sleep(wait).await,
                    _ => return Err(fault),
                }
            }
            Fault::Refused { parameters, .. }
                if parameters["migrate_to_chat_id"].is_i64() && failures < 6 =>
            {
                body["chat_id"] = parameters["migrate_to_chat_id"].clone();
            }
            Fault::Refused {
                code: 400,
                description,
                ..
            } if html.is_some() && description.to_lowercase().contains("entit") => html = None,
            _ => return Err(fault),
        }
    }
}
