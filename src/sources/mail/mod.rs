//! Reads an IMAP folder into the mails that `apx mail` prints. It changes nothing on the server.

mod address;
mod imap;
mod message;
mod parts;

use crate::sys::{clock, files};
use crate::text::{self, time};
pub use address::Mailbox;
use imap::Session;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
pub use message::Mail;
use message::Parsed;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

const MAX_MAILS: usize = 10_000;
const TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

pub struct Query {
    /// Only mail that arrived at this time or later.
    pub since: Option<Timestamp>,
    pub only_unread: bool,
    /// The folder for the attachments, if they are wanted.
    pub save_in: Option<PathBuf>,
    pub zone: TimeZone,
}

/// Returns the mails that match, oldest first. A mail that the folder has twice comes once.
pub async fn read(mailbox: &Mailbox, password: &str, query: &Query) -> Result<Vec<Mail>, String> {
    let late = || {
        Err(format!(
            "it was not read within {}; narrow it with --since",
            time::span(TIMEOUT)
        ))
    };
    let read = clock::timeout(TIMEOUT, read_folder(mailbox, password, query)).await;
    let mut mails = read.unwrap_or_else(late)?;
    let mut ids = HashSet::new();
    mails.retain(|mail| ids.insert(mail.id.clone()));
    mails.sort_by_key(|mail| mail.sent_at);
    Ok(mails)
}

async fn read_folder(
    mailbox: &Mailbox,
    password: &str,
    query: &Query,
) -> Result<Vec<Mail>, String> {
    let mut session = Session::open(mailbox, password).await?;
    let uids = session.search(&criteria(query)).await?;
    if uids.len() > MAX_MAILS {
        return Err(format!(
            "{} mails match, and the limit is {MAX_MAILS}; narrow it with --since",
            uids.len()
        ));
    }
    let mut mails = Vec::new();
    let take = |stored: imap::StoredMail| {
        if query.since.is_some_and(|since| stored.arrived_at < since) {
            return Ok(());
        }
        let mut parsed = message::parse(&stored, &query.zone);
        if let Some(folder) = &query.save_in {
            parsed.mail.files = Some(save(&parsed, stored.is_whole, folder)?);
        }
        mails.push(parsed.mail);
        Ok(())
    };
    session.fetch(&uids, take).await?;
    session.close().await;
    Ok(mails)
}

fn criteria(query: &Query) -> String {
    let mut criteria = "UNDELETED".to_owned();
    if query.only_unread {
        criteria += " UNSEEN";
    }
    // A server compares whole days in a zone of its own, so the search starts a day early.
    if let Some(early) = query
        .since
        .and_then(|since| since.checked_sub(time::DAY).ok())
    {
        criteria += &early.strftime(" SINCE %d-%b-%Y").to_string();
    }
    criteria
}

/// Saves a mail's attachments, and returns their paths. Each name starts with the mail's id, so no
/// mail can replace another's file, or one of the user's.
fn save(parsed: &Parsed, is_whole: bool, folder: &Path) -> Result<Vec<PathBuf>, String> {
    let Parsed { mail, attachments } = parsed;
    if !is_whole {
        return Err(format!(
            "the attachments of \"{}\" cannot be saved, since it is larger than {}; move that mail \
             to another folder",
            text::excerpt(&mail.subject, 60),
            text::size(imap::MAX_MAIL as u64)
        ));
    }
    files::private_dir(folder).map_err(|error| error.to_string())?;
    let mut paths = Vec::new();
    for parts::Attachment { name, bytes } in attachments {
        // The mail's text names an attachment that is damaged.
        let Some(content) = bytes else {
            continue;
        };
        let path = folder.join(format!("{}-{name}", &mail.id[..12]));
        // Writing a file again would set off a `file` trigger.
        if !files::read_whole(&path).is_ok_and(|saved| saved == *content) {
            files::write_atomic(&path, content, 0o600).map_err(|error| error.to_string())?;
        }
        paths.push(path);
    }
    Ok(paths)
}
