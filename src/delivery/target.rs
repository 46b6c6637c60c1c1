//! From a channel's name to the channel.

use super::channel::{Channel, ChannelConfig};
use super::{TYPES, telegram};
use crate::settings::{Settings, config};
use crate::text;
use crate::text::yaml::{Fields, Node, Parsed};
use serde::{Deserialize, Serialize};

/// A channel as a sender names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// One under `channels` in config.yaml, `telegram`, or `telegram:NAME`.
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

    /// `channel` is one under `telegram.channels`.
    pub fn telegram(channel: Option<&str>, chat: Option<&str>, thread: Option<i64>) -> Self {
        let name = channel.map_or("telegram".into(), |channel| format!("telegram:{channel}"));
        Self {
            name,
            chat: chat.map(Into::into),
            thread,
        }
    }

    /// Every channel that is set up.
    pub fn all(settings: &Settings) -> Vec<Self> {
        let config = &settings.config;
        let has_chat = config.telegram.default.chat_id.is_some()
            || settings.secrets.optional("TELEGRAM_CHAT_ID") != Ok(None);
        let own = config.channels.iter().map(|(name, _)| Self::named(name));
        let of_telegram = config
            .telegram
            .channels
            .iter()
            .map(|(name, _)| Self::telegram(Some(name), None, None));
        own.chain(has_chat.then(|| Self::named("telegram")))
            .chain(of_telegram)
            .collect()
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

    pub fn is_telegrams(&self) -> bool {
        self.name == "telegram" || self.name.starts_with("telegram:")
    }

    pub fn open(&self, settings: &Settings) -> Result<Opened, String> {
        let name = &self.name;
        if self.is_telegrams() {
            let chat = telegram::Chat::resolve(
                settings,
                name.strip_prefix("telegram:"),
                self.chat.as_deref(),
                self.thread,
            )?;
            return Ok(Opened {
                kind: telegram::TYPE.name,
                channel: Box::new(chat),
            });
        }
        let node = config::named(&settings.config.channels, name).ok_or_else(|| {
            format!(
                "no channel `{}` under `channels` in config.yaml; {}",
                text::excerpt(name, 60),
                Self::suggest(name, &Self::all(settings))
            )
        })?;
        open(node, settings).map_err(|problem| {
            format!(
                "config.yaml:{}: channels: {name}: {}",
                problem.line, problem.message
            )
        })
    }
}

fn open(node: &Node, settings: &Settings) -> Parsed<Opened> {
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
    Ok(Opened {
        kind: kind.name,
        channel: (kind.open)(&config)?,
    })
}
