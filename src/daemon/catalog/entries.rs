//! A folder's entries, with a summary of them that is worked out again after each change.

use super::entry::CatalogEntry;
use jiff::Timestamp;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Deref;

type ByName = BTreeMap<Box<str>, CatalogEntry>;

/// The entries by routine name. This derefs to a map, and `change` is the only way to write, so the
/// summary cannot go stale.
pub struct Entries {
    by_name: ByName,
    summary: OnceCell<Summary>,
}

/// The cached answers that each daemon round needs about all entries. With them, an idle daemon
/// costs the same with 10,000 routines as with 100, which the benchmark `idle` measures.
pub struct Summary {
    pub next_due: Option<Timestamp>,
    pub are_all_usable: bool,
    pub is_any_settling: bool,
    pub with_triggers: Vec<String>,
}

impl Entries {
    pub fn new(by_name: ByName) -> Self {
        Self {
            by_name,
            summary: OnceCell::new(),
        }
    }

    pub fn change(&mut self) -> &mut ByName {
        self.summary.take();
        &mut self.by_name
    }

    pub fn summary(&self) -> &Summary {
        self.summary.get_or_init(|| {
            let with_triggers = self
                .iter()
                .filter(|(_, entry)| !entry.triggers().is_empty());
            Summary {
                next_due: self.values().filter_map(|entry| entry.due).min(),
                are_all_usable: self.values().all(CatalogEntry::may_be_valid),
                is_any_settling: self.values().any(CatalogEntry::is_settling),
                with_triggers: with_triggers.map(|(name, _)| name.to_string()).collect(),
            }
        })
    }
}

impl Deref for Entries {
    type Target = ByName;
    fn deref(&self) -> &ByName {
        &self.by_name
    }
}
