//! What a type of channel must say: how a text is cut, how one part is sent, and what a failure
//! proves. `send` keeps the order, and `sender` does the waiting and settling.

use super::message::{Attachment, Message};
use crate::pipeline::Remedy;
use crate::settings::Settings;
use crate::settings::secrets::Secrets;
use crate::text::yaml::Shape::Text as Words;
use crate::text::yaml::{Fields, Key, Node, Parsed};
use futures_util::future::LocalBoxFuture;
use jiff::SignedDuration;
use reqwest::Url;

/// The keys that every type has.
pub const COMMON: &[Key] = &[
    Key::new("type", Words),
    Key::new("url", Words),
    Key::new("url_env", Words),
];
pub const TOKEN: Key = Key::new("token_env", Words);

pub struct Type {
    pub name: &'static str,
    pub keys: &'static [&'static [Key]],
    pub open: fn(&ChannelConfig) -> Parsed<Box<dyn Channel>>,
}

/// A channel that needs no entry under `channels`, because other settings describe it. It has the
/// name of its type.
pub struct Implicit {
    pub name: &'static str,
    pub is_set_up: fn(&Settings) -> bool,
    /// The second argument is a place that the sender chose, for when the settings name none.
    pub open: fn(&Settings, Option<&str>) -> Opening,
}

/// A channel, or why it cannot be used.
type Opening = Result<Box<dyn Channel>, String>;

pub trait Channel {
    /// The server's address, which may be a secret.
    fn server(&self) -> &str;

    /// The chat, room or address that people are shown. It is never a secret.
    fn place(&self) -> String;

    /// What the outbox knows the destination by, if that is not the channel's name.
    fn identity(&self) -> Option<String> {
        None
    }

    /// The same channel at another chat or thread. `None` for a type that has only one place.
    fn redirect(
        self: Box<Self>,
        _chat: Option<&str>,
        _thread: Option<i64>,
    ) -> Option<Box<dyn Channel>> {
        None
    }

    /// Another digest under which an earlier release may have kept this message. See
    /// `store::legacy`.
    fn former_digest(&self, _: &Message) -> Option<String> {
        None
    }

    /// The largest file that it takes, in bytes. `None` if it takes none.
    fn file_limit(&self) -> Option<u64>;

    /// The message's text, rendered, in pieces that each fit a request.
    fn split(&self, message: &Message) -> Result<Vec<Text>, String>;

    /// Whether one request carries all parts of a message, as a mail does.
    fn sends_parts_together(&self) -> bool {
        false
    }

    /// Does whatever can be repeated without harm, such as connecting or uploading, and gives the
    /// request that delivers. That is started only once the outbox has its intent.
    fn prepare<'a>(
        &'a self,
        part: &'a Outgoing<'a>,
    ) -> LocalBoxFuture<'a, Result<Sending<'a>, Failure>>;

    fn remedy(&self, _: &Piece) -> Remedy {
        Remedy::None
    }

    /// For `Remedy::ReadBack`: the receipt of the part with this key, if it is found.
    fn read_back<'a>(&'a self, _key: &'a str) -> LocalBoxFuture<'a, Option<Receipt>> {
        Box::pin(async { None })
    }
}

pub type Sending<'a> = LocalBoxFuture<'a, Result<Receipt, Failure>>;

/// For a channel that has nothing to prepare.
pub fn at_once<'a>(
    request: impl Future<Output = Result<Receipt, Failure>> + 'a,
) -> LocalBoxFuture<'a, Result<Sending<'a>, Failure>> {
    Box::pin(std::future::ready(Ok(Box::pin(request) as Sending)))
}

#[derive(Debug, Default, PartialEq)]
pub struct Text {
    pub body: String,
    /// For a service that takes HTML beside or in place of `body`.
    pub html: Option<String>,
}

impl From<String> for Text {
    fn from(body: String) -> Self {
        Self { body, html: None }
    }
}

pub enum Piece {
    Text(Text),
    File(Attachment),
}

/// One part, on its way.
pub struct Outgoing<'a> {
    pub message: &'a Message,
    pub piece: &'a Piece,
    pub is_last: bool,
    /// 32 hex digits, the same for this part in every try of its run.
    pub key: String,
    /// `Channel::place`, or where that has moved to.
    pub place: String,
}

#[derive(Default)]
pub struct Receipt {
    /// The service's id for what arrived.
    pub id: Option<String>,
    /// The place has moved, and the part went here.
    pub moved_to: Option<String>,
    pub note: Option<String>,
}

impl Receipt {
    pub fn of(id: impl ToString) -> Self {
        Self {
            id: Some(id.to_string()),
            ..Self::default()
        }
    }
}

/// Sorted by what it proves.
#[derive(Debug)]
pub enum Failure {
    /// No request left this machine.
    Unreachable(String),
    /// The service said no for now, perhaps with how long to wait.
    Busy(String, Option<SignedDuration>),
    /// The service said no.
    Refused(String),
    /// The request may have been carried out.
    Lost(String),
}

impl Failure {
    pub fn cause(&self) -> &str {
        match self {
            Self::Unreachable(cause)
            | Self::Busy(cause, _)
            | Self::Refused(cause)
            | Self::Lost(cause) => cause,
        }
    }
}

/// A channel's keys in config.yaml, with the secrets that they name.
pub struct ChannelConfig<'a> {
    pub fields: Fields<'a>,
    pub secrets: &'a Secrets,
}

impl ChannelConfig<'_> {
    pub fn text(&self, key: &str) -> Parsed<String> {
        self.fields.need(key, Node::text)
    }

    /// The value of the secret that `key` names.
    pub fn secret(&self, key: &str) -> Parsed<Option<String>> {
        self.fields.get(key, |node| {
            self.secrets
                .require(&node.variable()?)
                .map_err(|why| node.problem(why))
        })
    }

    pub fn has_url(&self) -> bool {
        self.fields
            .node("url")
            .or(self.fields.node("url_env"))
            .is_some()
    }

    /// From `url` or `url_env`. Its scheme is that of `example`, with or without the last `s`.
    pub fn url(&self, example: &str) -> Parsed<Url> {
        let problem = |text: String| self.fields.problem("url", text);
        let text = match (self.fields.get("url", Node::text)?, self.secret("url_env")?) {
            (Some(text), None) | (None, Some(text)) => text,
            (Some(_), Some(_)) => return Err(problem("keep one of `url` and `url_env`".into())),
            (None, None) => {
                return Err(problem(format!(
                    "add `url: {example}`, or name a secret that holds it with `url_env`"
                )));
            }
        };
        let is_like_example = |url: &Url| {
            url.has_host()
                && ["s:", ":"]
                    .iter()
                    .any(|end| example.starts_with(&format!("{}{end}", url.scheme())))
        };
        Url::parse(text.trim())
            .ok()
            .filter(is_like_example)
            .ok_or_else(|| problem(format!("its address is not like {example}")))
    }

    /// As `url`, for a service that has an address of its own.
    pub fn url_or(&self, default: &str) -> Parsed<Url> {
        if self.has_url() {
            self.url(default)
        } else {
            Url::parse(default).map_err(|error| self.fields.problem("url", error.to_string()))
        }
    }

    /// The token and the channel of a bot, for a service that also has webhooks.
    pub fn bot(&self) -> Parsed<Option<(String, String)>> {
        match self.secret("token_env")? {
            Some(token) => Ok(Some((token, self.text("channel")?))),
            None if self.fields.node("channel").is_some() => Err(self.fields.problem(
                "channel",
                "a webhook has its own channel; remove `channel`, or add a bot's `token_env`",
            )),
            None => Ok(None),
        }
    }
}
