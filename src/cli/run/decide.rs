//! `retry`, `resolve`, `cancel`, `approve` and `reject`.

use crate::cli::confirm::ask_to_go_on;
use crate::cli::{Code, Context, foreground};
use crate::error::{Result, failed, invalid};
use crate::ops::editor;
use crate::ops::runs::{PersonsAnswer, WhichDefinition};
use crate::ops::{approval, runs};
use crate::pipeline::approval::Decision;
use crate::pipeline::{Event, Journal, RunId, Seq, Status};
use crate::report::RunDetail;
use crate::runner::problems;

use crate::store::presence;
use crate::sys::term::{self, hint};

use crate::text::blob::Blob;

/// Warns if a later run has done the same work, and then asks for confirmation at a terminal.
pub(super) async fn warn_of_later_success(context: &Context, id: RunId) -> Result<()> {
    let db = context.swept_store().await?.read();
    let Some(warning) = problems::advice(db, &db.run(id)?)?.warning() else {
        return Ok(());
    };
    hint!("warning: {warning}");
    ask_to_go_on(context, &id.to_string())
}

pub async fn retry(
    context: &Context,
    id: RunId,
    definition: WhichDefinition,
    force: bool,
) -> Result<Code> {
    context.swept_store().await?;
    let runner = foreground::runner(context).await?;
    let run = runs::retry(&runner, id, definition, force).await?;
    if run.status() != Status::Running {
        hint!("run {id} has already ended well, so nothing is repeated");
    }
    foreground::carry(context, &runner, run).await
}

pub async fn resolve(context: &Context, id: RunId, verdict: PersonsAnswer) -> Result<Code> {
    warn_of_later_success(context, id).await?;
    let runner = foreground::runner(context).await?;
    let run = runs::resolve(&runner, id, verdict, foreground::who()).await?;
    foreground::carry(context, &runner, run).await
}

pub async fn cancel(context: &Context, id: RunId) -> Result<Code> {
    let store = context.swept_store().await?;
    let run = runs::cancel(store, id).await?;
    presence::nudge(&context.home);
    if context.json {
        term::json(&RunDetail::load(store.read(), run.clone())?.json());
    } else if run.status().is_known_failure() {
        hint!("run {id} is given up, and no longer needs you");
    } else {
        foreground::conclude(&run, &format!("run {id}"));
    }
    match run.status() {
        Status::Running => Err(failed!(
            "run {id} was asked to stop and has not yet; see `apx run show {id}`"
        )),
        Status::Unknown => Ok(3),
        _ => Ok(0),
    }
}

pub async fn approve(context: &Context, id: RunId, edit: bool) -> Result<Code> {
    let db = context.swept_store().await?.read();
    let pending = approval::pending(db, id)?;
    let to_edit = if edit { pending.draft } else { None };
    let Some(draft) = to_edit else {
        return decide(context, id, pending.approval, Decision::Approve).await;
    };
    if draft.blob.masking.is_some() {
        return Err(invalid!(
            "the draft holds a secret, which an edit would deliver as its mask; approve it as it \
             is, or reject it"
        ));
    }
    let before = draft.text(u64::MAX)?;
    let (mut text, copy) = editor::edit(&context.home, &format!("run-{id}.md"), before.as_bytes())?;
    // Editors add a final line break, which must not count as a change to the draft.
    if !before.ends_with('\n') {
        text.truncate(text.trim_end_matches('\n').len());
    }
    if text.trim().is_empty() || context.settings()?.mask.found_in(&text).is_some() {
        return Err(invalid!(
            "the edited draft is empty or holds a secret, so nothing was approved; run {id} still \
             waits"
        ));
    }
    let edited = if text == before {
        draft.blob
    } else {
        Blob::inline(&text)
    };
    let decision = if text == before {
        Decision::Approve
    } else {
        Decision::Edit(edited.clone())
    };
    let result = decide(context, id, pending.approval, decision).await;
    match fate_of_edit(&db.journal(id)?, pending.approval, &edited) {
        EditFate::Approved => {
            copy.discard();
            if result.is_err() {
                hint!(
                    "the edited draft was approved; `apx run show {id}` says how far it has come"
                );
            }
        }
        EditFate::Unchecked => {
            hint!("the edited draft is recorded, and is delivered if it passes its checks")
        }
        EditFate::NotApproved => hint!(
            "the edited draft was not approved; it is kept in {}",
            copy.path.display()
        ),
    }
    result
}

enum EditFate {
    Approved,
    /// The run was stopped before the edit's checks were over.
    Unchecked,
    NotApproved,
}

/// Finds out what became of an edited draft. It reads the journal, since the command may have been
/// stopped at any point of the run.
fn fate_of_edit(journal: &Journal, approval: Seq, text: &Blob) -> EditFate {
    let draft = journal.handler_entries().next_back();
    let is_the_draft = draft
        .and_then(|draft| journal.output(draft.seq))
        .is_some_and(|draft| draft.blob.sha256 == text.sha256);
    let is_new_edit = draft
        .is_some_and(|draft| draft.seq > approval && matches!(draft.data, Event::DraftEdited(_)));
    match journal.answer(approval) {
        Some(answer) if answer.cause().is_none() && is_the_draft => EditFate::Approved,
        None if is_the_draft && is_new_edit => EditFate::Unchecked,
        _ => EditFate::NotApproved,
    }
}

pub async fn reject(context: &Context, id: RunId, reason: Option<String>) -> Result<Code> {
    let db = context.swept_store().await?.read();
    let pending = approval::pending(db, id)?;
    let mask = context.settings()?.mask;
    let decision = Decision::Reject(reason.map(|reason| mask.text(&reason)));
    let code = decide(context, id, pending.approval, decision).await?;
    // The user asked for the rejection, so it counts as success.
    Ok(if db.run(id)?.status() == Status::Rejected {
        0
    } else {
        code
    })
}

pub async fn redraft(context: &Context, id: RunId, wish: &str) -> Result<Code> {
    if wish.trim().is_empty() {
        return Err(invalid!(
            "say what the next draft should do better, as in --redraft shorter"
        ));
    }
    let pending = approval::pending(context.swept_store().await?.read(), id)?;
    decide(
        context,
        id,
        pending.approval,
        Decision::Redraft(context.settings()?.mask.text(wish)),
    )
    .await
}

async fn decide(context: &Context, id: RunId, approval: Seq, decision: Decision) -> Result<Code> {
    let runner = foreground::runner(context).await?;
    let request = approval::DecisionArguments {
        run: id,
        approval,
        decision,
        decider: foreground::who(),
        lease: Some(runner.leases.issue()),
    };
    let run = approval::decide(&runner.store, request).await?;
    // A `notify` command that decides its own run must not wait for that run.
    if crate::runner::this_step(runner.store.read())?.is_some_and(|step| step.run == id) {
        return Ok(0);
    }
    foreground::carry(context, &runner, run).await
}
