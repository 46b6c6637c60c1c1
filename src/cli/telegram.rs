//! `apx telegram`: sets up a bot, or sends with Telegram's own options.

use super::{Code, Context};
use crate::delivery::telegram::{Bot, DEFAULT_CHAT, TOKEN};
use crate::delivery::{Format, Message, Target};
use crate::error::{Error, Result, failed};
use crate::ops::secrets;
use crate::ops::send::SendArguments;
use crate::sys::clock;
use crate::sys::term::{hint, say};
use crate::text;
use crate::text::time::{MILLISECOND, MINUTE};
use serde_json::{Value, json};
use std::ffi::OsString;
use std::io::IsTerminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a text. Within a run and its retries, the same text goes to the same chat once
    #[command(
        after_help = "Examples:\n  apx telegram send hello\n  apx telegram send \
                      --channel ops --format markdown - < report.md"
    )]
    Send(Send),
    /// Check the bot's token, find the chat id, and keep both in secrets.env
    Setup {
        /// Use this chat, instead of the one that writes to the bot
        #[arg(long, value_name = "ID", allow_negative_numbers = true)]
        chat: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Send {
    /// The text, or - to read it from stdin
    #[arg(allow_hyphen_values = true)]
    text: OsString,
    /// A chat's id [default: TELEGRAM_CHAT_ID, else config.yaml's]
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    chat: Option<String>,
    /// One under `channels` in config.yaml
    #[arg(long, value_name = "NAME")]
    channel: Option<String>,
    /// A forum topic's id
    #[arg(long, value_name = "ID")]
    thread: Option<i64>,
    /// plain, markdown or html
    #[arg(long, default_value = "plain")]
    format: Format,
    /// Deliver without a sound
    #[arg(long)]
    silent: bool,
    /// Do not fail the run if it is refused
    #[arg(long)]
    optional: bool,
}

pub async fn run(context: &Context, command: Command) -> Result<Code> {
    match command {
        Command::Send(args) => send(context, args).await,
        Command::Setup { chat } => setup(context, chat).await,
    }
}

async fn send(context: &Context, args: Send) -> Result<Code> {
    let target = Target::named(args.channel.as_deref().unwrap_or(DEFAULT_CHAT.name))
        .at(args.chat.as_deref(), args.thread);
    let message = Message {
        format: args.format,
        is_silent: args.silent,
        is_optional: args.optional,
        ..Message::default()
    };
    let request = SendArguments {
        command: "apx telegram send",
        targets: vec![target],
        text: super::send::read_text(args.text)?,
        files: Vec::new(),
        message,
        is_dry: super::access::in_dry_run(),
    };
    let Some(mut sent) = super::send::carry_out(context, request).await?.pop() else {
        return Ok(0);
    };
    if let Some(error) = sent.failure.take() {
        return Err(error);
    }
    let ids: Vec<Option<i64>> = sent
        .parts
        .iter()
        .map(|part| part.detail.receipt.as_ref()?.parse().ok())
        .collect();
    let value = json!({
        "sent": true,
        "chat": sent.place,
        "message_ids": ids,
        "already_sent": sent.already_sent,
    });
    let verb = if sent.already_sent == ids.len() {
        "already sent in this run"
    } else {
        "sent"
    };
    let ids: Vec<String> = ids.iter().flatten().map(i64::to_string).collect();
    context.report(value, || {
        say!("{verb}: message {} in chat {}", ids.join(", "), sent.place)
    })
}

async fn setup(context: &Context, chat: Option<String>) -> Result<Code> {
    let settings = context.settings()?;
    let path = context.home.secrets_file();
    let token = match settings.secrets.get(TOKEN) {
        Some(token) => token,
        None => super::secret::read_value(
            "Make a bot with @BotFather in Telegram, and paste its token",
        )?,
    };
    let bot = Bot::with_token(&settings.secrets, token.clone()).map_err(Error::Failed)?;
    let me = bot
        .call("getMe", &json!({}))
        .await
        .map_err(|fault| failed!("{fault}"))?;
    let name = text::excerpt(me["username"].as_str().unwrap_or("your bot"), 64);
    secrets::set(&context.home, TOKEN, &token)?;
    hint!("the token works: the bot is @{name}");
    let chat = match chat {
        Some(chat) => chat,
        None => find_chat(&bot, &name).await?,
    };
    secrets::set(&context.home, "TELEGRAM_CHAT_ID", &chat)?;
    context.report(json!({ "bot": name, "chat_id": chat }), || {
        say!(
            "kept the token and the chat id {chat} in {}; try `apx telegram send hello`",
            path.display()
        );
    })
}

/// Waits for a message to the bot, and returns its chat's id. It acknowledges no update, so that a
/// daemon still receives them all.
async fn find_chat(bot: &Bot, name: &str) -> Result<String> {
    hint!("looking for a message to @{name}; send it one now if you have not");
    let until = clock::now()
        + if std::io::stderr().is_terminal() {
            MINUTE * 2
        } else {
            MINUTE / 6
        };
    while clock::now() < until {
        let ask = json!({
            "timeout": 5,
            "allowed_updates": ["message", "channel_post", "callback_query"],
        });
        let updates = bot
            .call("getUpdates", &ask)
            .await
            .map_err(|fault| failed!("{fault}"))?;
        let chat_of = |update: &Value| {
            Some(update.get("message").or(update.get("channel_post"))?["chat"].clone())
                .filter(|chat| !chat["id"].is_null())
        };
        let label = |chat: &Value| {
            text::excerpt(
                ["title", "username", "first_name"]
                    .iter()
                    .find_map(|key| chat[key].as_str())
                    .unwrap_or("no name"),
                40,
            )
        };
        let chats: std::collections::BTreeMap<_, _> = updates
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(chat_of)
            .map(|chat| (chat["id"].to_string(), label(&chat)))
            .collect();
        let listed: Vec<String> = chats
            .iter()
            .map(|(id, label)| format!("{id} ({label})"))
            .collect();
        match (chats.into_keys().next(), listed.len()) {
            (Some(id), 1) => {
                hint!("found the chat {}", listed[0]);
                return Ok(id);
            }
            // Anyone can write to a bot, so the latest chat may not be the user's.
            (Some(_), _) => {
                return Err(failed!(
                    "several chats have written to the bot: {}; choose with `apx telegram setup \
                     --chat ID`",
                    listed.join(", ")
                ));
            }
            (None, _) => clock::sleep(MILLISECOND * 500).await,
        }
    }
    Err(failed!(
        "no message has come; write to @{name}, and run `apx telegram setup` again"
    ))
}
