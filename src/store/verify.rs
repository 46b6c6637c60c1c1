//! Checks the chain, and the rows and output files against it.

use super::audit::{AuditEntry, AuditKind};
use super::entry_row::blobs_of;
use super::row::only_column;
use super::{Reader, Stream};
use crate::error::Result;
use crate::pipeline::RunId;
use crate::text::blob::Blob;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    /// The number of the audit entry at fault, or `None` for a row that has no entry.
    pub entry: Option<i64>,
    pub run: Option<RunId>,
    pub problem: String,
}

/// Pruning leaves holes in the chain. A checkpoint vouches for the entries that were left, up to
/// `through`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub through: i64,
    pub head: String,
    /// A digest over the hashes of the entries that were left.
    pub kept: String,
    /// A fault found before pruning, which must not be pruned away.
    pub fault: Option<Fault>,
}

pub(super) fn fault(entry: &AuditEntry, problem: &str) -> Fault {
    let problem = format!(
        "{problem} ({} {})",
        entry.kind,
        crate::text::excerpt(&entry.summary, 60)
    );
    Fault {
        entry: Some(entry.seq),
        run: (entry.run != 0).then_some(entry.run),
        problem,
    }
}

impl Reader {
    /// Verifies the whole store. Returns the number of audit entries, and the first fault.
    pub fn verify(&self) -> Result<(u64, Option<Fault>)> {
        self.snapshot(|| {
            let mut entries = 0;
            let mut faults = Vec::from_iter(self.walk_chain(|_| entries += 1)?);
            let sql = "SELECT id FROM runs UNION SELECT run FROM audit WHERE run != 0";
            self.each(sql, [], only_column, |run| {
                faults.extend(self.verify_run(run)?);
                Ok(faults.len() < 1000)
            })?;
            Ok((
                entries,
                faults
                    .into_iter()
                    .min_by_key(|fault| fault.entry.unwrap_or(i64::MAX)),
            ))
        })
    }

    /// Visits every entry in order, and returns the first fault in the chain itself.
    pub(super) fn walk_chain(&self, mut visit: impl FnMut(&AuditEntry)) -> Result<Option<Fault>> {
        let last = self.one(
            "SELECT * FROM audit WHERE run = 0 AND kind = 'checkpoint' ORDER BY seq DESC LIMIT 1",
            [],
            AuditEntry::read,
        )?;
        let checkpoint: Checkpoint = last
            .as_ref()
            .and_then(|entry| serde_json::from_str(&entry.summary).ok())
            .unwrap_or_default();
        let mut first = checkpoint.fault.clone();
        let mut kept = Sha256::new();
        let mut previous = (
            checkpoint.through,
            hex::decode(&checkpoint.head).unwrap_or_default(),
        );
        self.each(
            "SELECT * FROM audit ORDER BY seq",
            [],
            AuditEntry::read,
            |entry| {
                let follows = entry.seq <= checkpoint.through
                    || (entry.seq, &entry.prev) == (previous.0 + 1, &previous.1);
                if entry.compute_hash() != entry.hash {
                    first.get_or_insert_with(|| fault(&entry, "the entry was altered"));
                } else if !follows {
                    first.get_or_insert_with(|| {
                        fault(&entry, "the entry before this one was removed or rewritten")
                    });
                }
                visit(&entry);
                if entry.seq <= checkpoint.through {
                    kept.update(&entry.hash);
                } else {
                    previous = (entry.seq, entry.hash);
                }
                Ok(true)
            },
        )?;
        let holes = if hex::encode(kept.finalize()) != checkpoint.kept {
            last
        } else {
            None
        };
        Ok(first.or(holes.map(|entry| {
            fault(
                &entry,
                "entries before this checkpoint were removed or rewritten",
            )
        })))
    }

    fn verify_run(&self, run: RunId) -> Result<Option<Fault>> {
        let entries = self.all(
            "SELECT * FROM audit WHERE run = ? ORDER BY seq",
            [run],
            AuditEntry::read,
        )?;
        let latest: BTreeMap<_, _> = entries
            .iter()
            .map(|entry| ((entry.kind.as_str(), entry.item), entry))
            .collect();
        let mut faults = Vec::new();
        for entry in latest.values() {
            let Ok(kind) = entry.kind.parse() else {
                continue;
            };
            let problem = match self.row_digest(kind, run, entry.item)? {
                None => "its row was removed",
                Some(digest) if digest != entry.state => "its row was altered",
                Some(_) if !self.content_is_intact(kind, run, entry.item)? => {
                    "the output or definition that it names was altered"
                }
                Some(_) => continue,
            };
            faults.push(fault(entry, problem));
        }
        for kind in AuditKind::ALL {
            let items = self.all(kind.items_of_run(), [run], only_column)?;
            if items
                .into_iter()
                .any(|item| !latest.contains_key(&(kind.as_str(), item)))
            {
                faults.push(Fault {
                    entry: None,
                    run: Some(run),
                    problem: format!("a {kind} row was added with no entry"),
                });
            }
        }
        Ok(faults
            .into_iter()
            .min_by_key(|fault| fault.entry.unwrap_or(i64::MAX)))
    }

    fn content_is_intact(&self, kind: AuditKind, run: RunId, item: i64) -> Result<bool> {
        Ok(match kind {
            AuditKind::Run => {
                let run = self.run(run)?;
                match &run.definition {
                    Some(definition) => self
                        .source(definition)?
                        .is_some_and(|source| crate::text::sha256(source) == definition.digest),
                    None => true,
                }
            }
            AuditKind::Step => {
                let Some(entry) = self.entry(run, item as u32)? else {
                    return Ok(false);
                };
                let (output, log) = blobs_of(&entry.data);
                let is_intact = |(stream, blob): (Stream, Option<&Blob>)| {
                    blob.is_none_or(|blob| {
                        self.stored(run, entry.seq, stream, blob)
                            .is_intact()
                            .unwrap_or(false)
                    })
                };
                [(Stream::Output, output), (Stream::Log, log)]
                    .into_iter()
                    .all(is_intact)
            }
            AuditKind::Tool | AuditKind::Send => true,
        })
    }
}
