//! ntfy. It has no idempotency keys, so each part carries a tag by which it can be found again.

use super::channel::{
    COMMON, Channel, ChannelConfig, Failure, Outgoing, Piece, Receipt, Sending, TOKEN, Text, Type,
    at_once,
};
use super::markup::Plain;
use super::message::Message;
use super::web;
use crate::pipeline::Remedy;
use crate::text::yaml::Parsed;
use futures_util::future::LocalBoxFuture;
use reqwest::{Method, RequestBuilder, Url};

pub const TYPE: Type = Type {
    name: "ntfy",
    keys: &[COMMON, &[TOKEN]],
    open,
};
/// The server turns a text of 4,096 bytes or more into an attachment.
const MAX_BYTES: usize = 4095;

struct Ntfy {
    topic: Url,
    token: Option<String>,
}

fn open(config: &ChannelConfig) -> Parsed<Box<dyn Channel>> {
    let mut topic = config.url("https://ntfy.example.org/TOPIC")?;
    let path = topic.path().trim_end_matches('/').to_owned();
    if path.is_empty() {
        return Err(config.fields.problem(
            "url",
            "its address has no topic; write https://ntfy.example.org/TOPIC",
        ));
    }
    topic.set_path(&path);
    Ok(Box::new(Ntfy {
        topic,
        token: config.secret("token_env")?,
    }))
}

fn tag(key: &str) -> String {
    format!("apx-{key:.12}")
}

impl Ntfy {
    fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, Failure> {
        let request = web::request(method, url)?;
        Ok(match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        })
    }

    /// Publishes a part. The metadata goes in the query string, so that no text can inject a
    /// header.
    async fn publish(&self, part: &Outgoing<'_>) -> Result<Receipt, Failure> {
        let request = self.request(Method::POST, self.topic.clone())?;
        let request = request.query(&[
            ("tags", Some(tag(&part.key))),
            ("title", part.message.title()),
        ]);
        let request = match part.piece {
            Piece::Text(text) => request.body(text.body.clone()),
            Piece::File(file) => request
                .query(&[("filename", &file.name)])
                .body(web::bytes_of(file)?)
                .timeout(web::UPLOAD_TIMEOUT),
        };
        web::exchange(request).await?.receipt("id")
    }

    async fn find(&self, key: &str) -> Option<Receipt> {
        let tag = tag(key);
        let request = self
            .request(Method::GET, web::join(&self.topic, &["json"]))
            .ok()?;
        let answer =
            web::exchange(request.query(&[("poll", "1"), ("since", "all"), ("tags", &tag)]))
                .await
                .ok()?;
        let found = answer.accepted().ok()?.json;
        if !found["tags"].as_array()?.contains(&tag.into()) {
            return None;
        }
        found["id"].as_str().map(Receipt::of)
    }
}

impl Channel for Ntfy {
    fn server(&self) -> &str {
        self.topic.as_str()
    }

    fn place(&self) -> String {
        web::host(&self.topic)
    }

    fn file_limit(&self) -> Option<u64> {
        Some(15 << 20)
    }

    fn split(&self, message: &Message) -> Result<Vec<Text>, String> {
        let styled = message.body();
        let parts = styled.split(MAX_BYTES, |part| {
            styled.render(part, &Plain).len() <= MAX_BYTES
        });
        Ok(parts
            .iter()
            .map(|part| styled.render(part, &Plain).into())
            .collect())
    }

    fn prepare<'a>(
        &'a self,
        part: &'a Outgoing<'a>,
    ) -> LocalBoxFuture<'a, Result<Sending<'a>, Failure>> {
        at_once(self.publish(part))
    }

    fn remedy(&self, _: &Piece) -> Remedy {
        Remedy::ReadBack
    }

    fn read_back<'a>(&'a self, key: &'a str) -> LocalBoxFuture<'a, Option<Receipt>> {
        Box::pin(self.find(key))
    }
}
