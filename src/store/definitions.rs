//! The routine sources that runs began with. Each is stored once, under its digest.

use super::Tx;
use super::legacy::definitions as legacy;
use super::row::only_column;
use super::{FORMAT, Reader};
use crate::error::{Result, failed};
use crate::pipeline::{DefinitionRef, Run, manual};
use crate::routine::Routine;
use crate::text;
use crate::text::mask::Mask;
use crate::text::yaml::{self, Parsed, Value};

/// Makes a reference to a stored source that is to be parsed with this release's defaults.
pub fn current_definition(digest: String) -> DefinitionRef {
    DefinitionRef {
        digest,
        store_format: FORMAT as u8,
    }
}

fn parse(source: &str, definition: &DefinitionRef) -> Parsed<Routine> {
    let mut root = yaml::parse(source)?;
    if definition.store_format <= legacy::LAST_WITH_OLD_DEFAULTS
        && let Value::Map(top) = &mut root.value
    {
        legacy::spell_out_old_defaults(top);
    }
    Routine::from_stored(root)
}

impl Reader {
    /// Returns the source as it was saved, with tokens in place of secrets.
    pub fn source(&self, definition: &DefinitionRef) -> Result<Option<String>> {
        let sql = "SELECT source FROM definitions WHERE digest = ?";
        let source = self.one(sql, [&definition.digest], only_column::<Vec<u8>>)?;
        Ok(source.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Returns the routine that a run uses, with its secrets restored, ready to be run.
    pub fn routine_to_run(&self, run: &Run, mask: &Mask) -> Result<Routine> {
        let id = run.id;
        let unreadable = |cause: String| {
            failed!(
                "the definition of run {id} cannot be read: {cause}; use `apx run retry {id} \
                 --current`"
            )
        };
        let lacking =
            || Ok::<_, crate::error::Error>(manual::lacks_definition(run, &self.journal(id)?));
        let definition = match &run.definition {
            Some(definition) => definition,
            None if run.is_notice() => {
                return Routine::empty().map_err(|problem| unreadable(problem.message));
            }
            None => return Err(lacking()?.into()),
        };
        let Some(tokenized) = self.source(definition)? else {
            return Err(lacking()?.into());
        };
        let source = mask.restore_secrets(&tokenized).map_err(unreadable)?;
        let mut routine =
            parse(&source, definition).map_err(|problem| unreadable(problem.message))?;
        if routine.applies_its_change() && legacy::has_work_done_in_place(&self.journal(id)?) {
            routine.workspace = None;
        }
        Ok(routine)
    }

    /// Returns a stored routine with its secrets redacted to their names. Returns `None` if there
    /// is none, or it cannot be parsed.
    pub fn redacted_routine(&self, definition: Option<&DefinitionRef>) -> Result<Option<Routine>> {
        let Some(definition) = definition else {
            return Ok(None);
        };
        let source = self.source(definition)?;
        Ok(source.and_then(|tokenized| parse(&Mask::redact(&tokenized), definition).ok()))
    }
}

impl Tx {
    /// Stores a routine's source, in which each secret must already be replaced by a token.
    pub fn save_definition(&self, tokenized: &str) -> Result<DefinitionRef> {
        let digest = text::sha256(tokenized);
        let sql = "INSERT OR IGNORE INTO definitions (digest, source) VALUES (?, ?)";
        self.execute(sql, (&digest, tokenized.as_bytes()))?;
        Ok(current_definition(digest))
    }
}
