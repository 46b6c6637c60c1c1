//! The send loop. Targets are served concurrently, and each target's parts are sent in order.

use super::channel::{Outgoing, Piece};
use super::message::{MAX_TEXT, Message};
use super::outbox::{Outbox, Stored};
use super::sender::Sender;
use super::styled::MAX_PARTS;
use super::target::{Opened, Target};
use crate::error::{Error, Result, failed, invalid};
use crate::pipeline::{Part, PartDetail, PartStatus};
use crate::settings::Settings;
use crate::text;

/// What became of a message at one target.
pub struct SendReport {
    pub channel: String,
    /// The target's chat, room or address.
    pub place: String,
    pub parts: Vec<Part>,
    /// How many of the parts had gone out earlier in this run.
    pub already_sent: usize,
    /// A lost answer is `Error::NeedsPerson`. Any other error means that the part did not arrive.
    pub failure: Option<Error>,
}

/// A message rendered and split for one channel.
struct Rendered<'a> {
    target: &'a Target,
    opened: Opened,
    pieces: Vec<Piece>,
}

/// Returns the store's key for the new id of a chat that has moved.
pub fn moved_key(kind: &str, place: &str) -> String {
    format!("{kind}.moved.{place}")
}

/// Returns the parts that a target would get, in a form for people to read.
pub fn preview(
    settings: &Settings,
    target: &Target,
    message: &Message,
) -> Result<Vec<String>, String> {
    let shown = |piece: Piece| match piece {
        Piece::Text(text) if message.format == super::Format::Plain => text.body,
        Piece::Text(text) => text.html.unwrap_or(text.body),
        Piece::File(file) => format!("the file {} ({})", file.name, text::size(file.size)),
    };
    Ok(Rendered::new(settings, target, message)?
        .pieces
        .into_iter()
        .map(shown)
        .collect())
}

/// Sends a message to all targets. Nothing is sent unless every target can take it. After that, a
/// failure at one target does not stop the others.
pub async fn send(
    outbox: &Outbox<'_>,
    settings: &Settings,
    targets: &[Target],
    message: &Message,
) -> Result<Vec<SendReport>> {
    if text::without_escapes(&message.text).trim().is_empty() && message.files.is_empty() {
        return Err(invalid!("the text is empty, so there is nothing to send"));
    }
    let message = &match outbox.keep_files(message) {
        Ok(kept) => kept,
        Err(error) => return Err(outbox.refuse(targets, message, settings, error).await),
    };
    let mut all = Vec::new();
    for target in targets {
        match Rendered::new(settings, target, message) {
            Ok(rendered)
                if all
                    .iter()
                    .any(|other: &Rendered| other.identity() == rendered.identity()) => {}
            Ok(rendered) => all.push(rendered),
            Err(cause) => return Err(keep_untried(outbox, targets, message, cause).await),
        }
    }
    let entries = all
        .iter()
        .map(|rendered| rendered.entry(outbox, message))
        .collect::<Result<_>>()?;
    let with_parts = all.iter().zip(outbox.add(entries).await?);
    Ok(futures_util::future::join_all(
        with_parts.map(|(rendered, parts)| rendered.deliver(outbox, settings, message, parts)),
    )
    .await)
}

pub async fn send_one(
    outbox: &Outbox<'_>,
    settings: &Settings,
    target: &Target,
    message: &Message,
) -> Result<SendReport> {
    let reports = send(outbox, settings, std::slice::from_ref(target), message).await?;
    let mut report = reports
        .into_iter()
        .next()
        .ok_or_else(|| failed!("nothing was sent"))?;
    report.failure.take().map_or(Ok(report), Err)
}

/// Sends the messages that a command left in the outbox, without running the command again.
pub async fn resend(outbox: &Outbox<'_>, settings: &Settings) -> Result<Vec<SendReport>> {
    let mut reports = Vec::new();
    for Stored {
        target,
        identity,
        message,
    } in outbox.left_by_command()?
    {
        // The script may have set its own chat or bot variables, so check that the target still
        // resolves to the same destination.
        let now = Rendered::new(settings, &target, &message)
            .map_err(Error::Failed)?
            .identity();
        if let Some(then) = identity.filter(|then| *then != now) {
            return Err(failed!(
                "a message was for {then}, and `{}` now means {now}; start a new run",
                target.name
            ));
        }
        let message = Message {
            is_optional: false,
            ..message
        };
        reports.extend(send(outbox, settings, &[target], &message).await?);
    }
    Ok(reports)
}

/// Stores a message that was never tried, so that a retry can send it once the cause is fixed.
async fn keep_untried(
    outbox: &Outbox<'_>,
    targets: &[Target],
    message: &Message,
    cause: String,
) -> Error {
    let entry = |target: &Target| {
        let detail = PartDetail {
            channel: target.name.clone(),

            // With several targets, one target's fault has stopped the message for all of them.
            // `is_optional` does not excuse that.
            is_optional: message.is_optional && targets.len() == 1,
            error: Some(cause.clone()),
            ..PartDetail::default()
        };
        let digest = message.digest(&format!("refused for {}", serde_json::json!(target)));
        let stored = (message.text.len() <= MAX_TEXT).then(|| Stored {
            target: target.clone(),
            identity: None,
            message: message.clone(),
        });
        (stored, vec![outbox.new_part(&digest, detail)])
    };
    let kept = outbox.add(targets.iter().map(entry).collect()).await;
    kept.err().unwrap_or(Error::Failed(cause))
}

impl<'a> Rendered<'a> {
    fn new(settings: &Settings, target: &'a Target, message: &Message) -> Result<Self, String> {
        let opened = target.open(settings)?;
        let refusal = |why: String| format!("{why}; nothing was sent");
        let name = &target.name;
        if message.text.len() > MAX_TEXT {
            return Err(refusal(format!(
                "the text is over the limit of {}; send it with --file",
                text::size(MAX_TEXT as u64)
            )));
        }
        let mut pieces: Vec<Piece> = opened
            .channel
            .split(message)
            .map_err(refusal)?
            .into_iter()
            .map(Piece::Text)
            .collect();
        for file in &message.files {
            match opened.channel.file_limit() {
                None => return Err(refusal(format!("the channel {name} cannot carry files"))),
                Some(limit) if file.size > limit => {
                    return Err(refusal(format!(
                        "{} is {}, and {name} takes at most {}",
                        file.name,
                        text::size(file.size),
                        text::size(limit)
                    )));
                }
                Some(_) => pieces.push(Piece::File(file.clone())),
            }
        }
        if pieces.len() > MAX_PARTS {
            return Err(refusal(format!(
                "the text would take too many messages on {name}, and the limit is {MAX_PARTS}"
            )));
        }
        Ok(Self {
            target,
            opened,
            pieces,
        })
    }

    fn identity(&self) -> String {
        self.opened
            .channel
            .identity()
            .unwrap_or_else(|| self.target.name.clone())
    }

    /// Builds the outbox entry that is stored before the first part is sent.
    fn entry(&self, outbox: &Outbox, message: &Message) -> Result<(Option<Stored>, Vec<Part>)> {
        let digest = match self.opened.channel.former_digest(message) {
            Some(former) if outbox.knows(&former)? => former,
            _ => message.digest(&self.identity()),
        };
        let part = |(piece, number): (&Piece, u32)| {
            let (file, content) = match piece {
                Piece::Text(piece) => (None, text::sha256(&piece.body)),
                Piece::File(file) => (Some(file.name.clone()), file.sha256.clone()),
            };
            let detail = PartDetail {
                channel: self.target.name.clone(),
                file,
                content: Some(content),
                is_optional: message.is_optional,
                ..PartDetail::default()
            };
            Part {
                number,
                total: self.pieces.len() as u32,
                destination: self.opened.channel.place(),
                ..outbox.new_part(&digest, detail)
            }
        };
        let stored = Stored {
            target: self.target.clone(),
            identity: Some(self.identity()),
            message: message.clone(),
        };
        let mut parts: Vec<Part> = self.pieces.iter().zip(1..).map(part).collect();
        if outbox.has_sent_another_form(&digest, &self.identity(), &self.opened.channel.place())? {
            parts.iter_mut().for_each(Part::await_a_person);
        }
        Ok((Some(stored), parts))
    }

    async fn deliver(
        &self,
        outbox: &Outbox<'_>,
        settings: &Settings,
        message: &Message,
        mut parts: Vec<Part>,
    ) -> SendReport {
        let channel = &*self.opened.channel;
        let moved_key = moved_key(self.opened.kind, &channel.place());
        let place = || {
            outbox
                .store
                .read()
                .meta(&moved_key)
                .ok()
                .flatten()
                .unwrap_or_else(|| channel.place())
        };
        let already_sent = parts
            .iter()
            .filter(|part| part.status == PartStatus::Sent)
            .count();
        let at_a_time = if channel.sends_parts_together() {
            parts.len().max(1)
        } else {
            1
        };
        let mut failure = None;
        for (parts, piece) in parts.chunks_mut(at_a_time).zip(&self.pieces) {
            let outgoing = Outgoing {
                message,
                piece,
                is_last: parts[0].number == parts[0].total,
                key: outbox.key(&parts[0]),
                place: place(),
            };
            failure = Sender {
                outbox,
                settings,
                channel,
                outgoing,
                parts,
                moved_key: &moved_key,
            }
            .send_until_done()
            .await
            .err();
            if failure.is_some() {
                break;
            }
        }
        SendReport {
            channel: self.target.name.clone(),
            place: place(),
            parts,
            already_sent,
            failure,
        }
    }
}
