//! Discord, through a webhook or as a bot. Only a bot can use an idempotency key.

use super::channel::{
    COMMON, Channel, ChannelConfig, Failure, Outgoing, Piece, Receipt, Sending, TOKEN, Text, Type,
    at_once,
};
use super::message::Message;
use super::styled::{Mark, Markup, utf16_length};
use super::web;
use crate::pipeline::Remedy;
use crate::text::time::MINUTE;
use crate::text::yaml::{Key, Parsed, Shape};
use crate::text::{self};
use futures_util::future::LocalBoxFuture;
use reqwest::{Method, Url};
use serde_json::json;

pub const TYPE: Type = Type {
    name: "discord",
    keys: &[COMMON, KEYS],
    open,
};
const KEYS: &[Key] = &[
    TOKEN,
    Key::new("channel", Shape::Scalar).required("\"1234567890\""),
];
const MAX_LENGTH: usize = 2000;
const USER_AGENT: &str = concat!("DiscordBot (apx, ", env!("CARGO_PKG_VERSION"), ")");

struct Discord {
    /// Where messages are posted.
    url: Url,
    place: String,
    /// `None` for a webhook.
    token: Option<String>,
}

fn open(config: &ChannelConfig) -> Parsed<Box<dyn Channel>> {
    let Some((token, channel)) = config.bot()? else {
        let mut url = config.url("https://discord.com/api/webhooks/ID/TOKEN")?;
        let query: Vec<_> = url
            .query_pairs()
            .into_owned()
            .filter(|(name, _)| name != "wait")
            .collect();
        // Without `wait`, Discord answers 204 even for a message that it did not save.
        url.query_pairs_mut()
            .clear()
            .extend_pairs(query)
            .append_pair("wait", "true");
        return Ok(Box::new(Discord {
            place: web::host(&url),
            url,
            token: None,
        }));
    };
    let url = web::join(
        &config.url_or("https://discord.com/api/v10")?,
        &["channels", &channel, "messages"],
    );
    Ok(Box::new(Discord {
        url,
        place: channel,
        token: Some(token),
    }))
}

struct Markdown;

impl Markup for Markdown {
    fn open(&self, mark: &Mark) -> String {
        match mark {
            Mark::Bold => "**",
            Mark::Italic => "*",
            Mark::Strike => "~~",
            Mark::Code => "``",
            Mark::CodeBlock => "```\n",
            Mark::Quote => "> ",
            Mark::Link(_) => "[",
            Mark::Tag(_) => "",
        }
        .into()
    }

    fn close(&self, mark: &Mark, _: &str) -> String {
        match mark {
            Mark::Link(address) => {
                format!("](<{}>)", address.replace('<', "%3C").replace('>', "%3E"))
            }
            Mark::CodeBlock => "```".into(),
            Mark::Quote => String::new(),
            _ => self.open(mark),
        }
    }

    fn escape(&self, text: &str, marks: &[Mark]) -> String {
        if marks.iter().any(Mark::is_code) {
            // Code has no escapes, so a zero-width space keeps backticks from ending it.
            return text.replace('`', "`\u{200b}");
        }
        let mut out = String::new();
        for word in text.split_inclusive(char::is_whitespace) {
            // URLs are not escaped, because the backslash would become part of them.
            let is_address = (word.starts_with("https://") || word.starts_with("http://"))
                && !word.contains(['<', '[', ']']);
            for (at, c) in word.char_indices() {
                if !is_address && ("\\*_~`|[]<".contains(c) || (at == 0 && "#>".contains(c))) {
                    out.push('\\');
                }
                out.push(c);
            }
        }
        if marks.contains(&Mark::Quote) {
            out.replace('\n', "\n> ")
        } else {
            out
        }
    }
}

impl Discord {
    async fn post(&self, part: &Outgoing<'_>) -> Result<Receipt, Failure> {
        let mut request =
            web::request(Method::POST, self.url.clone())?.header("user-agent", USER_AGENT);
        let mut body = json!({ "allowed_mentions": { "parse": [] } });
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bot {token}"));
            body["nonce"] = format!("{:.25}", part.key).into();
            body["enforce_nonce"] = true.into();
        }
        let request = match part.piece {
            Piece::Text(text) => {
                body["content"] = text.body.as_str().into();
                request.json(&body)
            }
            Piece::File(file) => {
                let form = reqwest::multipart::Form::new().text("payload_json", body.to_string());
                request.multipart(form.part("files[0]", web::form_part(file)?))
            }
        };
        let mut answer = web::exchange(request).await?;
        let seconds = answer.json["retry_after"].as_f64();
        answer.retry_after = seconds
            .and_then(|seconds| jiff::SignedDuration::try_from_secs_f64(seconds).ok())
            .or(answer.retry_after);
        answer.receipt("id")
    }
}

impl Channel for Discord {
    fn server(&self) -> &str {
        self.url.as_str()
    }

    fn place(&self) -> String {
        self.place.clone()
    }

    fn file_limit(&self) -> Option<u64> {
        Some(10 << 20)
    }

    fn split(&self, message: &Message) -> Result<Vec<Text>, String> {
        let styled = message.titled_body();
        let parts = styled.split(MAX_LENGTH, |part| {
            utf16_length(&styled.render(part, &Markdown)) <= MAX_LENGTH
        });
        Ok(parts
            .iter()
            .map(|part| styled.render(part, &Markdown).into())
            .collect())
    }

    fn prepare<'a>(
        &'a self,
        part: &'a Outgoing<'a>,
    ) -> LocalBoxFuture<'a, Result<Sending<'a>, Failure>> {
        at_once(self.post(part))
    }

    /// The window is short, because Discord promises only that a nonce lasts "a few minutes".
    fn remedy(&self, _: &Piece) -> Remedy {
        match &self.token {
            Some(token) => Remedy::SameKey {
                within: MINUTE * 3 / 2,
                login: text::sha256(format!("{} {token}", self.url)),
            },
            None => Remedy::None,
        }
    }
}
