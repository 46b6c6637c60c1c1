//! Slack, through a webhook or as a bot. Only a bot can send files, and read its messages back.

use super::channel::{
    COMMON, Channel, ChannelConfig, Failure, Outgoing, Piece, Receipt, Sending, TOKEN, Text, Type,
    at_once,
};
use super::markup::{Plain, entities};
use super::message::{Attachment, Format, Message};
use super::styled::{Mark, Markup, utf16_length};
use super::web;
use crate::pipeline::Remedy;
use crate::text::yaml::{Key, Parsed, Shape};
use futures_util::future::LocalBoxFuture;
use reqwest::{Method, RequestBuilder, Url};
use serde_json::{Value, json};

pub const TYPE: Type = Type {
    name: "slack",
    keys: &[COMMON, KEYS],
    open,
};
const KEYS: &[Key] = &[
    TOKEN,
    Key::new("channel", Shape::Text).required("C0123456789"),
];
const MAX_LENGTH: usize = 4000;
/// After these errors, Slack may have done part of the work.
const MAY_HAVE_WORKED: [&str; 4] = [
    "internal_error",
    "fatal_error",
    "request_timeout",
    "service_unavailable",
];

struct Webhook(Url);

struct Bot {
    api: Url,
    token: String,
    channel: String,
}

fn open(config: &ChannelConfig) -> Parsed<Box<dyn Channel>> {
    Ok(match config.bot()? {
        Some((token, channel)) => Box::new(Bot {
            api: config.url_or("https://slack.com/api")?,
            token,
            channel,
        }),
        None => Box::new(Webhook(
            config.url("https://hooks.slack.com/services/T0/B0/SECRET")?,
        )),
    })
}

/// Slack's `mrkdwn`.
struct Mrkdwn;

impl Markup for Mrkdwn {
    fn open(&self, mark: &Mark) -> String {
        match mark {
            Mark::Bold => "*".into(),
            Mark::Italic => "_".into(),
            Mark::Strike => "~".into(),
            Mark::Code => "`".into(),
            Mark::CodeBlock => "```".into(),
            Mark::Quote => "> ".into(),
            Mark::Link(address) => format!("<{}|", entities(address).replace('|', "%7C")),
            Mark::Tag(_) => String::new(),
        }
    }

    fn close(&self, mark: &Mark, _: &str) -> String {
        match mark {
            Mark::Link(_) => ">".into(),
            Mark::Quote => String::new(),
            _ => self.open(mark),
        }
    }

    /// Escapes `<` among others, so that a text cannot mention anyone.
    fn escape(&self, text: &str, marks: &[Mark]) -> String {
        if marks.iter().any(|mark| matches!(mark, Mark::Link(_))) {
            entities(text).replace('\n', " ")
        } else if marks.contains(&Mark::Quote) {
            entities(text).replace('\n', "\n> ")
        } else {
            entities(text)
        }
    }
}

fn split(message: &Message) -> Vec<Text> {
    let styled = message.titled_body();
    let render = |part: &std::ops::Range<usize>| match message.format {
        Format::Plain => entities(&styled.render(part, &Plain)),
        _ => styled.render(part, &Mrkdwn),
    };
    let parts = styled.split(MAX_LENGTH, |part| utf16_length(&render(part)) <= MAX_LENGTH);
    parts.iter().map(|part| render(part).into()).collect()
}

fn body(text: &Text, message: &Message) -> Value {
    json!({
        "text": text.body,
        "mrkdwn": message.format != Format::Plain,
        "parse": "none",
        "unfurl_links": false,
        "unfurl_media": false,
    })
}

impl Webhook {
    async fn post(&self, part: &Outgoing<'_>) -> Result<Receipt, Failure> {
        let Piece::Text(text) = part.piece else {
            return Err(Failure::Refused("a webhook takes no files".into()));
        };
        let request = web::request(Method::POST, self.0.clone())?.json(&body(text, part.message));
        match web::exchange(request).await?.accepted()? {
            answer if answer.text.trim() == "ok" || answer.json["ok"] == true => {
                Ok(Receipt::default())
            }
            answer => Err(answer.not_this_service()),
        }
    }
}

impl Channel for Webhook {
    fn server(&self) -> &str {
        self.0.as_str()
    }

    fn place(&self) -> String {
        web::host(&self.0)
    }

    fn file_limit(&self) -> Option<u64> {
        None
    }

    fn split(&self, message: &Message) -> Result<Vec<Text>, String> {
        Ok(split(message))
    }

    fn prepare<'a>(
        &'a self,
        part: &'a Outgoing<'a>,
    ) -> LocalBoxFuture<'a, Result<Sending<'a>, Failure>> {
        at_once(self.post(part))
    }
}

/// Calls Slack's API, which reports errors in the body of an HTTP 200.
async fn call(request: RequestBuilder) -> Result<Value, Failure> {
    let answer = web::exchange(request).await?.accepted()?;
    match answer.json["error"].as_str() {
        _ if answer.json["ok"] == true => Ok(answer.json),
        Some(error) if MAY_HAVE_WORKED.contains(&error) => {
            Err(Failure::Lost(format!("Slack said {error}")))
        }
        Some("ratelimited" | "rate_limited") => Err(Failure::Busy(
            "Slack said ratelimited".into(),
            answer.retry_after,
        )),
        Some(error) => Err(Failure::Refused(format!("Slack said {error}"))),
        None => Err(answer.not_this_service()),
    }
}

impl Bot {
    fn request(&self, method: Method, name: &str) -> Result<RequestBuilder, Failure> {
        Ok(web::request(method, web::join(&self.api, &[name]))?.bearer_auth(&self.token))
    }

    async fn post(&self, text: &Text, part: &Outgoing<'_>) -> Result<Receipt, Failure> {
        let mut body = body(text, part.message);
        body["channel"] = self.channel.as_str().into();
        body["metadata"] =
            json!({ "event_type": "apx_message", "event_payload": { "key": part.key } });
        let posted = call(self.request(Method::POST, "chat.postMessage")?.json(&body)).await?;
        Ok(Receipt {
            id: posted["ts"].as_str().map(Into::into),
            ..Receipt::default()
        })
    }

    /// Uploads a file and returns its id. Nobody sees the file until it is shared.
    async fn upload(&self, file: &Attachment) -> Result<String, Failure> {
        let query = [("filename", &file.name), ("length", &file.size.to_string())];
        let place = call(
            self.request(Method::GET, "files.getUploadURLExternal")?
                .query(&query),
        )
        .await?;
        let url = place["upload_url"]
            .as_str()
            .and_then(|url| Url::parse(url).ok());
        let (url, id) = url
            .zip(place["file_id"].as_str())
            .ok_or_else(|| Failure::Refused("Slack gave no address for the file".into()))?;
        let request = web::request(Method::POST, url)?
            .body(web::bytes_of(file)?)
            .timeout(web::UPLOAD_TIMEOUT);
        web::exchange(request).await?.accepted().map(|_| id.into())
    }

    async fn share(&self, id: String) -> Result<Receipt, Failure> {
        let body = json!({ "files": [{ "id": id }], "channel_id": self.channel });
        call(
            self.request(Method::POST, "files.completeUploadExternal")?
                .json(&body),
        )
        .await
        .map(|_| Receipt::of(id))
    }

    async fn find(&self, key: &str) -> Option<Receipt> {
        let query = [
            ("channel", &*self.channel),
            ("include_all_metadata", "true"),
            ("limit", "100"),
        ];
        let history = call(
            self.request(Method::GET, "conversations.history")
                .ok()?
                .query(&query),
        )
        .await
        .ok()?;
        let found = history["messages"]
            .as_array()?
            .iter()
            .find(|message| message["metadata"]["event_payload"]["key"] == key)?;
        found["ts"].as_str().map(Receipt::of)
    }
}

impl Channel for Bot {
    fn server(&self) -> &str {
        self.api.as_str()
    }

    fn place(&self) -> String {
        self.channel.clone()
    }

    fn file_limit(&self) -> Option<u64> {
        Some(50 << 20)
    }

    fn split(&self, message: &Message) -> Result<Vec<Text>, String> {
        Ok(split(message))
    }

    fn prepare<'a>(
        &'a self,
        part: &'a Outgoing<'a>,
    ) -> LocalBoxFuture<'a, Result<Sending<'a>, Failure>> {
        match part.piece {
            Piece::Text(text) => at_once(self.post(text, part)),
            Piece::File(file) => {
                Box::pin(
                    async move { Ok(Box::pin(self.share(self.upload(file).await?)) as Sending) },
                )
            }
        }
    }

    fn remedy(&self, piece: &Piece) -> Remedy {
        match piece {
            Piece::Text(_) => Remedy::ReadBack,
            Piece::File(_) => Remedy::None,
        }
    }

    fn read_back<'a>(&'a self, key: &'a str) -> LocalBoxFuture<'a, Option<Receipt>> {
        Box::pin(self.find(key))
    }
}
