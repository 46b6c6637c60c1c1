//! Puts together what a model is asked.

use super::{FailedDraft, ModelRequest};
use crate::error::{Result, failed};
use crate::model::answer::FAIL_MARKER;
use crate::model::{self, Reply, Turn};
use crate::routine::template;
use crate::settings::sources::Sources;
use crate::steps::outputs::MAX_INSERT;
use crate::sys::task;
use crate::text::mask::Mask;
use crate::text::time;

/// How many bytes from the end of each output of a failed check go back to the model.
const MAX_FEEDBACK: usize = 8 << 10;

pub async fn compose(
    request: &ModelRequest,
    sources: &Sources,
    mask: &Mask,
) -> Result<model::ChatRequest> {
    let prompt = mask.text(&request.placeholders.fill(&sources.prompt).await?);
    if prompt.trim().is_empty() {
        return Err(failed!(
            "the prompt is empty once its placeholders are filled; print APX_SKIP when there is \
             nothing to do"
        ));
    }
    let mut turns = vec![Turn::User(prompt)];
    if let Some(failed) = request.failed_draft.clone() {
        let size = failed
            .said
            .iter()
            .chain([&failed.draft])
            .map(|output| output.blob.len)
            .sum();
        turns.extend(task::off_thread_if_large(size, move || feedback(&failed)).await?);
    }
    Ok(model::ChatRequest {
        system: mask.text(&system(request, sources).await?),
        turns,
        attachments: Vec::new(),
        web_search: request.spec.web_search,
        tools: Vec::new(),
        schema: sources.schema.clone(),
        max_tokens: request.spec.max_tokens,
        temperature: request.spec.temperature,
        effort: request.spec.effort,
    })
}

/// Lists several attachments in the prompt, since no protocol gives a picture a name.
pub fn name_attachments(question: &mut model::ChatRequest) {
    let names = Vec::from_iter(question.attachments.iter().map(|file| &*file.name));
    if let (2.., Some(Turn::User(prompt))) = (names.len(), question.turns.first_mut()) {
        *prompt += &format!("\n\nAttached, in this order: {}", names.join(", "));
    }
}

async fn system(request: &ModelRequest, sources: &Sources) -> Result<String> {
    let placeholders = &request.placeholders;
    let own = request.spec.system.as_deref().unwrap_or_default();
    let mut parts = vec![
        opening(request),
        sources.agent.system.clone(),
        placeholders.fill(own).await?,
    ];
    let mut names = template::names(&sources.prompt).chain(template::names(own));
    let remembers = request
        .spec
        .tools
        .as_ref()
        .is_some_and(|agent| agent.allows("remember_routine"));
    if remembers && !names.any(|name| name == "memory") {
        let notes = placeholders.fill("{{memory}}").await?;
        if !notes.is_empty() {
            parts.push(format!("Your notes from earlier runs:\n{notes}"));
        }
    }
    if request.spec.web_search {
        parts.push("Do all your searches of the web first, and then give your whole reply.".into());
    }
    if let Some(schema) = &sources.schema {
        parts.push(format!(
            "Reply with only JSON that matches this JSON Schema:\n{schema}"
        ));
    }
    parts.retain(|part| !part.is_empty());
    Ok(parts.join("\n\n"))
}

fn opening(request: &ModelRequest) -> String {
    let zone = &request.placeholders.zone;
    let history = match request.last_started_at {
        Some(at) => format!("Its last run was {}.", time::local(at, zone)),
        None => "This is its first run.".into(),
    };
    format!(
        "You are running the routine \"{}\". The local time is {} ({}). {history} \
         If you cannot do the task, or a source that it needs is missing, make nothing up: reply \
         {FAIL_MARKER} and the reason.",
        request.placeholders.routine,
        time::local(request.placeholders.now, zone),
        time::zone_name(zone),
    )
}

fn feedback(failed: &FailedDraft) -> Result<[Turn; 2]> {
    let mut words = failed.complaint.clone();
    for output in &failed.said {
        let said = output.text(MAX_INSERT)?;
        if crate::text::is_binary(&said) {
            continue;
        }
        let said = said.replace('\0', "");
        // Test runners put their verdict last.
        let tail = said[said.floor_char_boundary(said.len().saturating_sub(MAX_FEEDBACK))..].trim();
        if !words.contains(tail) {
            words += &format!("\n\n{tail}");
        }
    }
    let draft = Reply {
        text: failed.draft.text(MAX_INSERT)?,
        ..Reply::default()
    };
    words += "\n\nCorrect it, and give the whole reply again.";
    Ok([Turn::Assistant(draft.into()), Turn::User(words)])
}
