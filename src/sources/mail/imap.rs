//! The IMAP dialogue. async-imap's own `search` and `fetch` take a refusal for an empty answer, so
//! each command is sent here, and its last line is checked.

use super::Mailbox;
use crate::sources::fetch::TIMEOUT;
use crate::sys::{clock, trust};
use crate::text::{self, time};
use async_imap::Client;
use async_imap::imap_proto::{AttributeValue, MailboxDatum, Response, Status};
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeSet;
use std::sync::Arc;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

/// Only this much of a mail is fetched. Most servers accept no larger one.
pub const MAX_MAIL: usize = 64 << 20;
/// The time for one response, which may be a whole mail.
const RESPONSE_TIMEOUT: SignedDuration = SignedDuration::from_mins(2);
/// Servers limit the length of a command, and so how many mails it can name.
const UIDS_AT_ONCE: usize = 500;

pub struct Session(async_imap::Session<TlsStream<TcpStream>>);

pub struct StoredMail<'a> {
    uid: u32,
    pub bytes: &'a [u8],
    pub is_whole: bool,
    pub arrived_at: Timestamp,
}

impl Session {
    /// Logs in, and opens the folder read-only.
    pub async fn open(mailbox: &Mailbox, password: &str) -> Result<Self, String> {
        let late = || Err(format!("it did not answer within {}", time::span(TIMEOUT)));
        let mut session = clock::timeout(TIMEOUT, Self::log_in(mailbox, password))
            .await
            .unwrap_or_else(late)?;
        let examine = format!("EXAMINE {}", mailbox.quoted_folder());
        session
            .run("to open the folder", &examine, |_| Ok(()))
            .await?;
        Ok(session)
    }

    async fn log_in(mailbox: &Mailbox, password: &str) -> Result<Self, String> {
        let mut stream = TcpStream::connect((&*mailbox.host, mailbox.port))
            .await
            .map_err(|error| format!("cannot reach it: {error}"))?;
        if !mailbox.starts_with_tls {
            let mut plain = Client::new(stream);
            plain.read_response().await.map_err(broke_off)?;
            plain.run_command_and_check_ok("STARTTLS", None).await.map_err(|_| {
                "it offers no STARTTLS, and apx sends no password without TLS; use imaps://"
            })?;
            stream = plain.into_inner();
        }
        // The greeting needs no reading here, since `login` passes over it.
        let client = Client::new(secure(stream, &mailbox.host).await?);
        match client.login(&mailbox.user, password).await {
            Ok(session) => Ok(Self(session)),
            Err((async_imap::error::Error::No(_), _)) => Err(format!(
                "it refused the password of {}; many providers want an app password",
                mailbox.user
            )),
            // The server's own words are left out, since they may repeat the password.
            Err(_) => Err("the login broke off, or was not understood".into()),
        }
    }

    /// Sends a command, and hands each response to `visit`. `purpose` names it in a refusal.
    async fn run(
        &mut self,
        purpose: &str,
        command: &str,
        mut visit: impl FnMut(&Response) -> Result<(), String>,
    ) -> Result<(), String> {
        let id = self.0.run_command(command).await.map_err(broke_off)?;
        loop {
            let response = clock::timeout(RESPONSE_TIMEOUT, self.0.read_response())
                .await
                .ok_or_else(|| format!("it was silent for {}", time::span(RESPONSE_TIMEOUT)))?
                .map_err(broke_off)?
                .ok_or_else(|| broke_off("the server closed it"))?;
            match response.parsed() {
                Response::Done {
                    tag,
                    status: Status::Ok,
                    ..
                } if *tag == id => return Ok(()),
                Response::Done { outcome, .. } => {
                    let why = outcome
                        .information
                        .as_deref()
                        .unwrap_or("it gave no reason");
                    return Err(format!("it refused {purpose}: {why}"));
                }
                other => visit(other)?,
            }
        }
    }

    pub async fn search(&mut self, criteria: &str) -> Result<Vec<u32>, String> {
        let mut uids = None::<BTreeSet<u32>>;
        let collect = |response: &Response| {
            if let Response::MailboxData(MailboxDatum::Search(found)) = response {
                uids.get_or_insert_default().extend(found);
            }
            Ok(())
        };
        self.run("the search", &format!("UID SEARCH {criteria}"), collect)
            .await?;
        Ok(Vec::from_iter(
            uids.ok_or("it gave no result for the search")?,
        ))
    }

    /// Hands each of these mails to `take`, without marking it as read.
    pub async fn fetch(
        &mut self,
        uids: &[u32],
        mut take: impl FnMut(StoredMail) -> Result<(), String>,
    ) -> Result<(), String> {
        for batch in uids.chunks(UIDS_AT_ONCE) {
            let mut missing = BTreeSet::from_iter(batch.iter().copied());
            let command = format!(
                "UID FETCH {} (UID INTERNALDATE BODY.PEEK[]<0.{MAX_MAIL}>)",
                list(&missing)
            );
            let visit = |response: &Response| match stored_mail(response) {
                Some(mail) if missing.remove(&mail.uid) => take(mail),
                _ => Ok(()),
            };
            self.run("to give the mails", &command, visit).await?;
            // A mail may be missing only because it was deleted meanwhile.
            if !missing.is_empty() {
                let not_given = self.search(&format!("UID {}", list(&missing))).await?;
                if !not_given.is_empty() {
                    return Err(format!(
                        "it listed {} that it did not give",
                        text::count(not_given.len(), "mail")
                    ));
                }
            }
        }
        Ok(())
    }

    pub async fn close(mut self) {
        clock::timeout(time::SECOND * 2, self.0.logout()).await;
    }
}

async fn secure(stream: TcpStream, host: &str) -> Result<TlsStream<TcpStream>, String> {
    let name = host
        .to_owned()
        .try_into()
        .map_err(|_| format!("`{host}` is not a host"))?;
    let connector = TlsConnector::from(Arc::new(trust::client_config()?));
    connector.connect(name, stream).await.map_err(|error| {
        if trust::is_distrust(&error) {
            format!("cannot trust it: {}", trust::explain(&error.to_string()))
        } else if error.to_string().contains("InvalidContentType") {
            "it does not start with TLS on that port; write imap://".into()
        } else {
            broke_off(error)
        }
    })
}

fn broke_off(cause: impl ToString) -> String {
    format!(
        "the connection broke off: {}",
        text::excerpt(&cause.to_string(), 100)
    )
}

fn list(uids: &BTreeSet<u32>) -> String {
    Vec::from_iter(uids.iter().map(u32::to_string)).join(",")
}

fn stored_mail<'a>(response: &'a Response) -> Option<StoredMail<'a>> {
    let Response::Fetch(_, attributes) = response else {
        return None;
    };
    let (mut uid, mut bytes, mut arrived_at) = (None, None, None);
    for attribute in attributes {
        match attribute {
            AttributeValue::Uid(number) => uid = Some(*number),
            AttributeValue::BodySection { data, .. } => bytes = data.as_deref(),
            AttributeValue::InternalDate(date) => {
                arrived_at = Timestamp::strptime("%d-%b-%Y %H:%M:%S %z", date.trim()).ok();
            }
            _ => {}
        }
    }
    Some(StoredMail {
        uid: uid?,
        bytes: bytes?,
        is_whole: bytes?.len() < MAX_MAIL,
        arrived_at: arrived_at?,
    })
}
