//! What `apx send` and `apx telegram send` do with what they were given.

use crate::delivery::{self, Attachment, Message, Outbox, SendReport, Target};
use crate::error::{Error, Result, failed, invalid};
use crate::model::answer::SKIP_MARKERS;
use crate::pipeline::outbox::{EmptyText, SendInputs, judge_empty_text};
use crate::pipeline::{PostInputs, Role};
use crate::settings::{Settings, secrets};
use crate::steps::dry::{self, DryRunCall, Preview};
use crate::text::mask::Mask;
use crate::text::{self, mask};
use std::path::PathBuf;

pub struct SendArguments {
    /// The command's name for messages, such as `apx send`.
    pub command: &'static str,
    /// Where to send. If this is empty, the only configured channel is used.
    pub targets: Vec<Target>,
    /// Addresses that replace those of the mail channels among the targets.
    pub recipients: Vec<String>,
    /// The text as it was given, not yet decoded.
    pub text: Vec<u8>,
    pub files: Vec<PathBuf>,
    /// The message, without its text and files.
    pub message: Message,
    pub is_dry: bool,
}

pub enum SendOutcome {
    /// Nothing was sent, for this reason, and that is no failure.
    Skipped(&'static str),
    Tried(Vec<SendReport>),
}

/// Records a send that failed before it had a message, so that its step fails even if the script
/// goes on.
pub async fn refuse(outbox: &Outbox<'_>, settings: &Settings, why: String, is_dry: bool) -> Error {
    if is_dry {
        let call = DryRunCall {
            command: "apx send".into(),
            problem: Some(why.clone()),
            ..DryRunCall::default()
        };
        call.report();
    }
    outbox
        .refuse(&[], &Message::default(), settings, Error::Invalid(why))
        .await
}

pub async fn send(
    outbox: &Outbox<'_>,
    settings: &Settings,
    mut request: SendArguments,
) -> Result<SendOutcome> {
    let is_a_test = request.is_dry && dry::is_within_a_test();
    if is_a_test {
        let text = request.text.trim_ascii();
        let is_a_marker = SKIP_MARKERS.iter().any(|marker| marker.as_bytes() == text);
        if request.files.is_empty() && (text.is_empty() || is_a_marker) {
            return Ok(SendOutcome::Skipped("there is no text"));
        }
        // The step that makes a file may not have run.
        request.files.clear();
    }
    let targets = if request.targets.is_empty() {
        Target::only(settings).map(|only| vec![only])
    } else {
        Ok(request.targets.clone())
    };
    let targets = targets.map(|targets| with_recipients(targets, &request.recipients, settings));
    let message = match outbox.begun_message()? {
        Some(begun) => begun,
        None => {
            let text = decode(&request.text);
            if let Some(why) = why_quiet(outbox, text.as_deref().unwrap_or("?"), &request)? {
                return Ok(SendOutcome::Skipped(why));
            }
            let mask = known_secrets(outbox, settings)?;
            match text.and_then(|text| request.compose(&text, &mask)) {
                Ok(message) => with_question(outbox, message)?,
                Err(error) => return Err(request.refuse(outbox, settings, error).await),
            }
        }
    };

    if request.is_dry {
        let call = if is_a_test {
            DryRunCall {
                command: request.command.into(),
                previews: vec![Preview::Message { text: message.text }],
                ..DryRunCall::default()
            }
        } else {
            preview_send(request.command, settings, targets, &message)
        };
        call.report();
        return Ok(SendOutcome::Skipped("this is a dry run"));
    }
    match targets {
        Ok(targets) => delivery::send(outbox, settings, &targets, &message)
            .await
            .map(SendOutcome::Tried),
        Err(why) => Err(request.refuse(outbox, settings, Error::Failed(why)).await),
    }
}

/// Adds an alert's question, if this message is that alert's text.
fn with_question(outbox: &Outbox, mut message: Message) -> Result<Message> {
    if let Some(notice) = outbox.journal()?.notice()
        && notice.text().trim() == message.text.trim()
    {
        message.ask.clone_from(&notice.ask);
    }
    Ok(message)
}

/// Gives the recipients to the mail channels. If there is none, all get them, and then refuse them.
fn with_recipients(
    targets: Vec<Target>,
    recipients: &[String],
    settings: &Settings,
) -> Vec<Target> {
    if recipients.is_empty() {
        return targets;
    }
    let has_mail = targets.iter().any(|target| target.has_recipients(settings));
    let address = |target: Target| {
        if has_mail && !target.has_recipients(settings) {
            target
        } else {
            target.to(recipients)
        }
    };
    targets.into_iter().map(address).collect()
}

/// Returns a mask for the usual secrets, those that the routine lists, and those that were masked
/// in this run's journal, as in another routine's payload.
fn known_secrets(outbox: &Outbox, settings: &Settings) -> Result<Mask> {
    let journal = outbox.journal()?;
    let listed = std::env::var(secrets::LISTED).unwrap_or_default();
    Ok(settings.mask_with(listed.split_whitespace().chain(journal.masked_secrets())))
}

/// Decodes the text as UTF-8, and refuses binary data. A few invalid bytes are tolerated, so that a
/// log can still be sent.
fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let damage = text.matches(char::REPLACEMENT_CHARACTER).count();
    if is_damaged && (text.contains('\0') || damage * 3 > bytes.len()) {
        Err(invalid!(
            "this is not text; send a file with `apx send --file PATH`"
        ))
    } else {
        Ok(text.replace('\0', "").trim_end_matches('\n').into())
    }
}

/// Returns the reason to skip the send without failing, or `None` if it should go ahead.
fn why_quiet(outbox: &Outbox, text: &str, request: &SendArguments) -> Result<Option<&'static str>> {
    let is = |name: &str, value: &str| std::env::var(name).is_ok_and(|found| found == value);
    let text = text.trim();
    let inputs = SendInputs {
        text,
        has_files: !request.files.is_empty(),
        is_the_draft: is_the_output(outbox, text)?,
        is_in_a_notice: std::env::var_os("APX_NOTICE").is_some(),
        was_handler_skipped: is("APX_SKIPPED", "1"),
        has_run_failed: is("APX_STATUS", "error"),
        is_dry: request.is_dry,
    };
    match judge_empty_text(inputs) {
        EmptyText::Send => Ok(None),
        EmptyText::Skip(why) => Ok(Some(why)),
        EmptyText::Refuse => Err(invalid!("the text is empty, so there is nothing to send")),
    }
}

/// Whether this is a post command, and `text` is all that its run's handler printed.
fn is_the_output(outbox: &Outbox, text: &str) -> Result<bool> {
    let Some(step) = outbox.step else {
        return Ok(false);
    };
    let journal = outbox.journal()?;
    let Some(Role::Post(PostInputs {
        draft: Some(draft), ..
    })) = journal
        .attempt(step.attempt)
        .map(|own| own.data.intent.role)
    else {
        return Ok(false);
    };
    let bytes = journal.output(draft).and_then(|output| output.blob.inline);
    Ok(bytes.is_some_and(|bytes| bytes.trim_ascii() == text.as_bytes()))
}

impl SendArguments {
    fn compose(&self, text: &str, mask: &Mask) -> Result<Message> {
        let refuse_secrets = |what: &str, text: &str| match mask.found_in(text) {
            Some(name) => Err(Error::Failed(mask::not_delivered(what, name))),
            None => Ok(()),
        };
        refuse_secrets("the text", &text::without_escapes(text))?;
        refuse_secrets("the text", text)?;
        refuse_secrets(
            "the title",
            self.message.title.as_deref().unwrap_or_default(),
        )?;
        let mut message = Message {
            text: text.into(),
            ..self.message.clone()
        };
        for path in &self.files {
            let (file, bytes) =
                Attachment::of(path).map_err(|error| failed!("{error}; nothing was sent"))?;
            refuse_secrets(&file.name, &String::from_utf8_lossy(&bytes))?;
            message.files.push(file);
        }
        Ok(message)
    }

    async fn refuse(&self, outbox: &Outbox<'_>, settings: &Settings, error: Error) -> Error {
        outbox
            .refuse(&self.targets, &self.message, settings, error)
            .await
    }
}

fn preview_send(
    command: &str,
    settings: &Settings,
    targets: Result<Vec<Target>, String>,
    message: &Message,
) -> DryRunCall {
    let mut call = DryRunCall {
        command: command.into(),
        problem: targets.as_ref().err().cloned(),
        ..DryRunCall::default()
    };
    for target in targets.unwrap_or_default() {
        match delivery::preview(settings, &target, message) {
            Ok(_) if message.text.is_empty() && message.files.is_empty() => {}
            Ok(parts) => call.previews.push(Preview::Parts {
                channel: target.name,
                parts,
            }),
            Err(problem) => call.problem = Some(problem),
        }
    }
    call
}
