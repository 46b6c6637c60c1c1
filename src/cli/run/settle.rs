//! `retry`, `resolve`, `cancel`, `approve` and `reject`.

use crate::cli::{Code, Context, editor, foreground};
use crate::error::{Result, failed, invalid};
use crate::pipeline::Status;
use crate::report::RunDetail;
use crate::runner::approval::Decision;
use crate::runner::{approval, control};
use crate::settings::project::Project;
use crate::settings::routine_files;
use crate::store::{RunId, Stream};
use crate::sys::term::hint;
use crate::sys::{clock, term};

pub async fn retry(context: &Context, id: RunId, current: bool) -> Result<Code> {
    let runner = foreground::runner(context).await?;
    let (db, settings, owner) = (
        runner.store.read(),
        runner.settings(),
        runner.owner.token.clone(),
    );
    let run = db.run(id)?;
    let today = current
        .then(|| {
            routine_files::load(
                &Project::named(&context.home, db, &run.project)?.routines(),
                &run.routine,
            )
        })
        .transpose()?;
    let today = today.map(|loaded| (settings.mask.seal(&loaded.source), loaded.routine));
    let mask = settings.mask.clone();
    let run = runner
        .store
        .write(move |db| {
            control::retry(
                db,
                id,
                today.as_ref().map(|(sealed, routine)| (routine, &**sealed)),
                &mask,
                &owner,
            )
        })
        .await?;
    if run.status != Status::Running {
        hint!("run {id} has already ended well, so nothing is repeated");
    }
    foreground::carry(context, &runner, run).await
}

pub async fn resolve(
    context: &Context,
    id: RunId,
    done: bool,
    output: Option<String>,
) -> Result<Code> {
    let runner = foreground::runner(context).await?;
    let (owner, output) = (
        runner.owner.token.clone(),
        output.map(|text| runner.settings().mask.bytes(text.as_bytes())),
    );
    let run = runner
        .store
        .write(move |db| control::resolve(db, id, done, output, foreground::who(), &owner))
        .await?;
    foreground::carry(context, &runner, run).await
}

pub async fn cancel(context: &Context, id: RunId) -> Result<Code> {
    let store = context.swept_store().await?;
    let mut run = control::cancel(store, id).await?;
    let until = tokio::time::Instant::now() + clock::std(20_000);
    while run.status == Status::Running && tokio::time::Instant::now() < until {
        clock::sleep(50).await;
        run = context.swept_store().await?.read().run(id)?;
    }
    crate::store::presence::nudge(&context.home);
    if context.json {
        term::json(&RunDetail::load(store.read(), run.clone())?.json(store.read()));
    } else {
        foreground::conclude(&run, &format!("run {id}"));
    }
    match run.status {
        Status::Running => Err(failed!(
            "run {id} was asked to stop and has not yet; see `apx run show {id}`"
        )),
        Status::Unknown => Ok(3),
        _ => Ok(0),
    }
}

pub async fn approve(context: &Context, id: RunId, edit: bool) -> Result<Code> {
    let db = context.swept_store().await?.read();
    let run = db.run(id)?;
    let asked = approval::open(db, id)?.ok_or_else(|| approval::not_waiting(&run))?;
    let Some(draft) = db.step(id, asked.basis)?.filter(|_| edit) else {
        return decide(context, id, asked.seq, Decision::Approve).await;
    };
    let before = db.blob_text(id, &draft, Stream::Output, u64::MAX)?;
    let (mut text, copy) = editor::edit(&context.home, &format!("run-{id}.md"), before.as_bytes())?;
    // Editors end a file with a line break, which is no change to the draft.
    if !before.ends_with('\n') {
        text.truncate(text.trim_end_matches('\n').len());
    }
    if text.trim().is_empty() || context.settings()?.mask.found_in(&text).is_some() {
        return Err(invalid!(
            "the edited draft is empty or holds a secret, so nothing was approved; run {id} still waits"
        ));
    }
    let decision = if text == before {
        Decision::Approve
    } else {
        Decision::Edit(text.into_bytes())
    };
    let result = decide(context, id, asked.seq, decision).await;
    if db.run(id)?.status == Status::Waiting || result.is_err() {
        hint!(
            "the edited draft was not approved; it is kept in {}",
            copy.display()
        );
    } else {
        let _ = std::fs::remove_file(copy);
    }
    result
}

pub async fn reject(context: &Context, id: RunId, reason: Option<String>) -> Result<Code> {
    let db = context.swept_store().await?.read();
    let (run, mask) = (db.run(id)?, context.settings()?.mask);
    let asked = approval::open(db, id)?.ok_or_else(|| approval::not_waiting(&run))?;
    let code = decide(
        context,
        id,
        asked.seq,
        Decision::Reject(reason.map(|reason| mask.text(&reason))),
    )
    .await?;
    // A rejection is what was asked for.
    Ok(if db.run(id)?.status == Status::Rejected {
        0
    } else {
        code
    })
}

async fn decide(context: &Context, id: RunId, seq: u32, decision: Decision) -> Result<Code> {
    let runner = foreground::runner(context).await?;
    let owner = runner.owner.token.clone();
    let decided = runner.store.write(move |db| {
        approval::decide(db, id, seq, decision, foreground::who())
            .and_then(|_| control::take_if_free(db, id, &owner))
    });
    let run = decided.await?;
    // A `notify` command that decides its own run must not wait for that run.
    if crate::runner::ledger_of_this_step(runner.store.read())?.is_some_and(|step| step.run == id) {
        return Ok(0);
    }
    foreground::carry(context, &runner, run).await
}
