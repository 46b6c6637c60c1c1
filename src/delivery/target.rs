//! From a channel's name to the channel.

use super::channel::{Channel, ChannelConfig};
use super::{TYPES, telegram};
use crate::settings::Settings;
use crate::settings::config::{self, Alerts};
use crate::text;
use crate::text::yaml::{Fields, Node, Parsed};
use serde::{Deserialize, Serialize};

/// A channel as a sender names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// One under `channels` in config.yaml, or `telegram` for the default chat.
    pub name: String,
    /// These two are the flags of `apx telegram send`.
    chat: Option<String>,
    thread: Option<i64>,
}

pub struct Opened {
    /// Its `type`.
    pub kind: &'static str,
    pub channel: Box<dyn Channel>,
}

impl Target {
    pub fn named(name: &str) -> Self {
        Self {
            name: name.trim().into(),
            chat: None,
            thread: None,
        }
    }

    /// As `apx telegram send` and `kind: telegram` name it.
    pub fn telegram(channel: Option<&str>, chat: Option<&str>, thread: Option<i64>) -> Self {
        Self {
            name: channel.unwrap_or("telegram").into(),
            chat: chat.map(Into::into),
            thread,
        }
    }

    /// Every channel that is set up.
    pub fn all(settings: &Settings) -> Vec<Self> {
        let config = &settings.config;
        let has_chat = config.telegram.chat_id.is_some()
            || settings.secrets.optional("TELEGRAM_CHAT_ID") != Ok(None);
        let own = config.channels.iter().map(|(name, _)| Self::named(name));
        own.chain(has_chat.then(|| Self::named("telegram")))
            .collect()
    }

    /// The channel that `alerts` names. Without that key it is Telegram's default chat, or else the
    /// first channel.
    pub fn for_alerts(settings: &Settings) -> Option<Self> {
        match &settings.config.alerts {
            Alerts::Channel(name) => Some(Self::named(name)),
            Alerts::Off => None,
            Alerts::Unwritten => {
                let all = Self::all(settings);
                all.iter()
                    .find(|target| target.is_default_chat())
                    .or(all.first())
                    .cloned()
            }
        }
    }

    /// The one channel, for a sender that names none.
    pub fn only(settings: &Settings) -> Result<Self, String> {
        match &Self::all(settings)[..] {
            [only] => Ok(only.clone()),
            [] => Err(
                "no channel is set up; add one under `channels` in config.yaml, or run `apx \
                 telegram setup`"
                    .into(),
            ),
            all => Err(format!(
                "there are several channels, so name one; {}",
                Self::suggest("", all)
            )),
        }
    }

    fn suggest(name: &str, all: &[Self]) -> String {
        text::suggest(
            name,
            &Vec::from_iter(all.iter().map(|target| &*target.name)),
        )
    }

    pub fn is_default_chat(&self) -> bool {
        self.name == "telegram"
    }

    pub fn open(&self, settings: &Settings) -> Result<Opened, String> {
        let name = &self.name;
        if self.is_default_chat() {
            let chat = telegram::Chat::default_one(settings, self.chat.as_deref(), self.thread)?;
            return Ok(Opened {
                kind: telegram::TYPE.name,
                channel: Box::new(chat),
            });
        }
        if let Some(own) = name.strip_prefix("telegram:") {
            return Err(format!(
                "`{name}` is now a channel like any other; write `--to {own}`, and in config.yaml \
                 `channels: {{ {own}: {{ type: telegram, chat_id: \"…\" }} }}`"
            ));
        }
        let node = config::named(&settings.config.channels, name).ok_or_else(|| {
            format!(
                "no channel `{}` under `channels` in config.yaml; {}",
                text::excerpt(name, 60),
                Self::suggest(name, &Self::all(settings))
            )
        })?;
        self.open_node(node, settings).map_err(|problem| {
            format!(
                "config.yaml:{}: channels: {name}: {}",
                problem.line, problem.message
            )
        })
    }

    fn open_node(&self, node: &Node, settings: &Settings) -> Parsed<Opened> {
        let written = node
            .entries()?
            .iter()
            .find(|entry| entry.key == "type")
            .map(|entry| entry.node.text());
        let written = written
            .transpose()?
            .unwrap_or_default()
            .to_lowercase()
            .replace('-', "");
        let Some(kind) = TYPES.iter().find(|kind| kind.name == written) else {
            let known: Vec<&str> = TYPES.iter().map(|kind| kind.name).collect();
            return Err(node.problem(format!(
                "its `type` is missing or not known; {}",
                text::suggest(&written, &known)
            )));
        };
        let config = ChannelConfig {
            fields: Fields::new(node, kind.keys)?,
            secrets: &settings.secrets,
        };
        if self.chat.is_none() && self.thread.is_none() {
            return Ok(Opened {
                kind: kind.name,
                channel: (kind.open)(&config)?,
            });
        }
        if kind.name != telegram::TYPE.name {
            return Err(node.problem("it is no Telegram channel, so it takes no chat or thread"));
        }
        let chat = telegram::Chat::of_channel(&config)?.moved_to(self.chat.as_deref(), self.thread);
        Ok(Opened {
            kind: kind.name,
            channel: Box::new(chat),
        })
    }
}
