//! E-mail over SMTP. Nothing is delivered until the mail's content is sent, so every command before
//! that counts as preparation.

use super::channel::{
    COMMON, Channel, ChannelConfig, Failure, Outgoing, Piece, Receipt, Sending, Text, Type,
};
use super::markup::{Html, Plain};
use super::message::Message;
use super::web;
use crate::sys::{clock, http};
use crate::text::time::MINUTE;
use crate::text::yaml::{Key, Node, Parsed, Shape};
use crate::text::{self};
use futures_util::future::LocalBoxFuture;
use lettre::message::header::ContentType;
use lettre::message::{Mailbox, MultiPart};
use lettre::transport::smtp::Error as SmtpError;
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{AsyncSmtpConnection, TlsParameters};
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::ClientId;
use reqwest::Url;

pub const TYPE: Type = Type {
    name: "email",
    keys: &[COMMON, KEYS],
    open,
};
const KEYS: &[Key] = &[
    Key::new("password_env", Shape::Text),
    Key::new("from", Shape::Text).required("me@example.org"),
    Key::new("to", Shape::List(&Shape::Text)),
];
/// After base64 encoding, this is the 25 MB that most servers accept.
const MAX_BYTES: u64 = 18 << 20;

struct Email {
    server: Url,
    login: Option<Credentials>,
    from: Mailbox,
    to: Vec<Mailbox>,
}

fn open(config: &ChannelConfig) -> Parsed<Box<dyn Channel>> {
    let mailbox = |node: &Node| {
        node.with(|text| {
            text.parse::<Mailbox>().map_err(|_| {
                format!("`{text}` is not one address; write me@example.org, and several as a list")
            })
        })
    };
    let decoded = |text| {
        percent_encoding::percent_decode_str(text)
            .decode_utf8_lossy()
            .into_owned()
    };
    let server = config.url("smtps://me@mail.example.org")?;
    let from = config.fields.need("from", mailbox)?;
    let to = config.fields.list("to", mailbox)?;
    if to.is_empty() {
        return Err(config
            .fields
            .problem("to", "`to` is missing; add `to: [me@example.org]`"));
    }
    let user = Some(decoded(server.username())).filter(|user| !user.is_empty());
    let login = match (
        user,
        config
            .secret("password_env")?
            .or(server.password().map(decoded)),
    ) {
        (user, Some(password)) => Some(Credentials::new(
            user.unwrap_or(from.email.to_string()),
            password,
        )),
        (Some(_), None) => {
            return Err(config.fields.problem(
                "url",
                "its address names a user; add `password_env: SMTP_PASSWORD`",
            ));
        }
        (None, None) => None,
    };
    Ok(Box::new(Email {
        server,
        login,
        from,
        to,
    }))
}

/// Classifies an SMTP error by the server's reply. `otherwise` is used if there was no reply, as
/// when the connection broke.
fn failure(error: SmtpError, otherwise: fn(String) -> Failure) -> Failure {
    let cause = format!("the mail server: {error}");
    if error.is_transient() {
        Failure::Busy(cause, None)
    } else if error.is_permanent() {
        Failure::Refused(cause)
    } else {
        otherwise(cause)
    }
}

impl Email {
    fn compose(&self, part: &Outgoing) -> Result<Vec<u8>, Failure> {
        let message = part.message;
        let text = match part.piece {
            Piece::Text(text) => text,
            Piece::File(_) => &Text::default(),
        };
        let first_line = text
            .body
            .lines()
            .find(|line| !line.trim().is_empty())
            .map(|line| text::excerpt(line, 78));
        let subject = message
            .title()
            .or(message.routine.clone())
            .or(first_line)
            .unwrap_or("apx".into());
        let mut content = MultiPart::alternative_plain_html(
            text.body.clone(),
            text.html.clone().unwrap_or_default(),
        );
        if !message.files.is_empty() {
            content = MultiPart::mixed().multipart(content);
        }
        for file in &message.files {
            let kind = ContentType::parse(file.media_type())
                .map_err(|error| Failure::Refused(error.to_string()))?;
            content = content.singlepart(
                lettre::message::Attachment::new(file.name.clone())
                    .body(web::bytes_of(file)?, kind),
            );
        }
        let id = format!("<{}@{}>", part.key, self.from.email.domain());
        let mail = lettre::Message::builder()
            .from(self.from.clone())
            .subject(subject)
            .message_id(Some(id));
        let mail = self
            .to
            .iter()
            .cloned()
            .fold(mail, |mail, to| mail.to(to))
            .multipart(content);
        mail.map(|mail| mail.formatted())
            .map_err(|error| Failure::Refused(error.to_string()))
    }

    /// Runs the SMTP dialogue until the server accepts `DATA`. If one recipient is refused, the
    /// mail goes to nobody.
    async fn begin(&self) -> Result<AsyncSmtpConnection, SmtpError> {
        let host = web::host(&self.server).trim_matches(['[', ']']).to_owned();
        let has_tls = self.server.scheme() == "smtps";
        let port = self
            .server
            .port()
            .unwrap_or(if has_tls { 465 } else { 587 });
        let name = ClientId::default();
        let tls = has_tls
            .then(|| TlsParameters::new(host.clone()))
            .transpose()?;
        let mut connection =
            AsyncSmtpConnection::connect_tokio1((&*host, port), None, &name, tls, None).await?;
        if !has_tls && !http::is_loopback(self.server()) {
            connection
                .starttls(TlsParameters::new(host)?, &name)
                .await?;
        }
        if let Some(login) = &self.login {
            connection
                .auth(&[Mechanism::Plain, Mechanism::Login], login)
                .await?;
        }
        connection
            .command(Mail::new(Some(self.from.email.clone()), Vec::new()))
            .await?;
        for to in &self.to {
            connection
                .command(Rcpt::new(to.email.clone(), Vec::new()))
                .await?;
        }
        connection.command(Data).await?;
        Ok(connection)
    }
}

async fn finish(mut connection: AsyncSmtpConnection, mail: Vec<u8>) -> Result<Receipt, Failure> {
    // Servers scan a mail before they answer, so a short timeout would leave delivery in doubt.
    let answer = clock::timeout(MINUTE * 8, connection.message(&mail)).await;
    let answer = answer.ok_or_else(|| Failure::Lost("the mail server did not answer".into()))?;
    let answer = answer.map_err(|error| failure(error, Failure::Lost))?;
    clock::timeout(text::time::SECOND, connection.quit()).await;
    Ok(Receipt {
        id: answer.first_line().map(Into::into),
        ..Receipt::default()
    })
}

impl Channel for Email {
    fn server(&self) -> &str {
        self.server.as_str()
    }

    fn place(&self) -> String {
        Vec::from_iter(self.to.iter().map(|to| to.email.to_string())).join(", ")
    }

    fn file_limit(&self) -> Option<u64> {
        Some(MAX_BYTES)
    }

    fn split(&self, message: &Message) -> Result<Vec<Text>, String> {
        let styled = message.body();
        let body = styled.render(&styled.whole(), &Plain);
        let html = styled.render(&styled.whole(), &Html);
        let size = message.files.iter().map(|file| file.size).sum::<u64>()
            + (body.len() + html.len()) as u64;
        if size > MAX_BYTES {
            return Err(format!(
                "the mail would be {}, and the limit is {}",
                text::size(size),
                text::size(MAX_BYTES)
            ));
        }
        Ok(vec![Text {
            body,
            html: Some(format!("<!doctype html>\n<div>{html}</div>")),
        }])
    }

    fn sends_parts_together(&self) -> bool {
        true
    }

    fn prepare<'a>(
        &'a self,
        part: &'a Outgoing<'a>,
    ) -> LocalBoxFuture<'a, Result<Sending<'a>, Failure>> {
        Box::pin(async move {
            let mail = self.compose(part)?;
            let begun = clock::timeout(MINUTE, self.begin()).await;
            let begun = begun
                .ok_or_else(|| Failure::Unreachable("the mail server did not answer".into()))?;
            let connection = begun.map_err(|error| {
                let cannot_pass = error.is_client() || error.is_tls();
                failure(
                    error,
                    if cannot_pass {
                        Failure::Refused
                    } else {
                        Failure::Unreachable
                    },
                )
            })?;
            Ok(Box::pin(finish(connection, mail)) as Sending)
        })
    }
}
