//! `apx audit`: verifies the audit chain, or prints its newest hash.

use super::{Code, Context};
use crate::error::{Result, invalid};
use crate::sys::term::say;
use crate::text;
use serde_json::json;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the hash chain, and every run, step and output against it
    Verify {
        /// A head that you kept; it must still be in the chain
        #[arg(long, value_name = "HASH")]
        head: Option<String>,
    },
    /// Print the chain's newest hash, to keep somewhere else
    Head,
}

pub fn run(context: &Context, command: Command) -> Result<Code> {
    let db = context.store()?.read();
    let head = db.audit_head()?;
    let hash = head.as_ref().map(|entry| hex::encode(&entry.hash));
    let Command::Verify { head: kept } = command else {
        let value = json!({
            "hash": hash,
            "entry": head.as_ref().map(|entry| entry.seq),
            "at": crate::report::json_time(head.map(|entry| entry.at)),
        });
        return context.report(value, || {
            say!("{}", hash.as_deref().unwrap_or("the record is empty"))
        });
    };
    let kept = kept
        .map(|hash| {
            hex::decode(hash.trim())
                .map_err(|_| invalid!("--head takes a hash as `apx audit head` prints it"))
        })
        .transpose()?;
    let (entries, fault) = db.verify()?;
    let place = |name: &str, number: Option<i64>| number.map(|number| format!("{name} {number}"));
    let mut problem = fault.as_ref().map(|fault| {
        let places: Vec<String> = [place("entry", fault.entry), place("run", fault.run)]
            .into_iter()
            .flatten()
            .collect();
        format!("{}: {}", places.join(", "), fault.problem)
    });
    if kept.map(|hash| db.audit_holds(&hash)).transpose()? == Some(false) {
        problem.get_or_insert(
            "the head that you kept is not in the chain: the record was cut or rewritten, or that \
             entry was pruned"
                .into(),
        );
    }
    let (entry, run) = fault.map_or((None, None), |fault| {
        (fault.entry, fault.run.map(|id| id.to_string()))
    });
    let value = json!({
        "ok": problem.is_none(),
        "entries": entries,
        "head": hash,
        "entry": entry,
        "run": run,
        "problem": problem,
    });
    context.report(value, || match &problem {
        Some(problem) => say!(
            "the record was altered, first at {}",
            text::printable(problem)
        ),
        None => say!("ok: the chain of {entries} entries is whole, and every run matches it"),
    })?;
    Ok(problem.is_some().into())
}
