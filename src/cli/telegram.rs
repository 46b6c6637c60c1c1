use super::{Code, Context};
use crate::delivery::telegram::{self, Bot, Format, Message, TOKEN, Target};
use crate::error::{At, Error, Result, failed, invalid};
use crate::settings::secrets;
use crate::sys::clock;
use crate::sys::term::{hint, say};
use crate::text;
use crate::text::time::{MILLISECOND, MINUTE};
use serde_json::{Value, json};
use std::ffi::OsString;
use std::io::{IsTerminal, Read};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a text. Within a run and its retries, the same text goes to the same chat once
    #[command(
        after_help = "Examples:\n  apx telegram send \"$APX_LLM_OUTPUT\"\n  apx telegram send \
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
    /// A channel named in config.yaml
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
}

/// An output such as `--help` or `--chat=1` must be sent as text, and not obeyed as a flag.
pub fn keep_text_as_text(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let sends = arguments
        .windows(2)
        .any(|pair| pair == ["telegram", "send"])
        && !arguments.iter().any(|argument| argument == "--");
    let is_output = |name: &str| {
        name.starts_with("APX_STEP_")
            || ["APX_LLM_OUTPUT", "APX_PRE_OUTPUT", "APX_TRIGGER_PAYLOAD"].contains(&name)
    };
    let outputs: Vec<OsString> = std::env::vars_os()
        .filter(|(name, _)| sends && is_output(&name.to_string_lossy()))
        .map(|(_, value)| value)
        .collect();
    let is_flag_like =
        |argument: &OsString| argument.as_encoded_bytes().starts_with(b"--") || argument == "-h";
    if let Some(at) = arguments
        .iter()
        .rposition(|argument| is_flag_like(argument) && outputs.contains(argument))
    {
        let text = arguments.remove(at);
        arguments.extend(["--".into(), text]);
    } else if arguments.last().is_some_and(|last| last == "--")
        && std::env::var_os("APX_LLM_OUTPUT").is_some_and(|output| output == "--")
    {
        arguments.push("--".into());
    }
    arguments
}

pub async fn run(context: &Context, command: Command) -> Result<Code> {
    match command {
        Command::Send(args) => send(context, args).await,
        Command::Setup { chat } => setup(context, chat).await,
    }
}

async fn send(context: &Context, args: Send) -> Result<Code> {
    let mut bytes = args.text.into_encoded_bytes();
    if bytes == b"-" {
        bytes.clear();
        std::io::stdin()
            .take(crate::sys::process::MAX_OUTPUT)
            .read_to_end(&mut bytes)
            .at("read", "stdin")?;
    }
    let text = String::from_utf8_lossy(&bytes).replace('\0', "");
    let is = |name: &str, value: &str| std::env::var(name).is_ok_and(|found| found == value);
    let store = context.store()?;
    let settings = context.settings()?;
    let ledger = crate::runner::ledger_of_this_step(store.read())?;
    let held = |why: &str| {
        context.report(json!({ "sent": false, "reason": why }), || {
            hint!("nothing was sent: {why}")
        })
    };
    if text.trim().is_empty() {
        return match (is("APX_SKIPPED", "1"), is("APX_STATUS", "error")) {
            (true, _) => held("the text is empty, since the handler was skipped"),
            (_, true) => held("the text is empty, since the run has failed"),
            _ => Err(invalid!("the text is empty, so there is nothing to send")),
        };
    }
    if let Some(name) = settings.mask.found_in(&text) {
        return Err(Error::Failed(crate::text::mask::not_delivered(
            "the text", name,
        )));
    }
    if super::access::in_dry_run() {
        return held("this is a dry run");
    }
    let target = Target::resolve(
        &settings,
        args.channel.as_deref(),
        args.chat.as_deref(),
        args.thread,
    )
    .map_err(Error::Failed)?;
    let message = Message {
        text: text.trim_end_matches('\n'),
        format: args.format,
        silent: args.silent,
        buttons: None,
    };
    let sent = telegram::send(store, &target, ledger, &message).await?;
    let ids: Vec<String> = sent
        .message_ids
        .iter()
        .flatten()
        .map(i64::to_string)
        .collect();
    let value = json!({
        "sent": true,
        "chat": sent.chat,
        "message_ids": sent.message_ids,
        "already_sent": sent.repeated,
    });
    let verb = if sent.repeated == sent.message_ids.len() {
        "already sent in this run"
    } else {
        "sent"
    };
    context.report(value, || {
        say!("{verb}: message {} in chat {}", ids.join(", "), sent.chat)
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
    let bot = Bot::with_token(&settings.secrets, token.clone());
    let me = bot
        .call("getMe", &json!({}))
        .await
        .map_err(|fault| failed!("{fault}"))?;
    let name = text::excerpt(me["username"].as_str().unwrap_or("your bot"), 64);
    secrets::store(&path, TOKEN, Some(&token))?;
    hint!("the token works: the bot is @{name}");
    let chat = match chat {
        Some(chat) => chat,
        None => find_chat(&bot, &name).await?,
    };
    secrets::store(&path, "TELEGRAM_CHAT_ID", Some(&chat))?;
    context.report(json!({ "bot": name, "chat_id": chat }), || {
        say!(
            "kept the token and the chat id {chat} in {}; try `apx telegram send hello`",
            path.display()
        );
    })
}

/// Confirms no update, so that a daemon still gets them.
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
            // Anyone can write to a bot, so the latest is not taken to be the user's.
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
