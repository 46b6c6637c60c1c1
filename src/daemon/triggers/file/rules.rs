//! What a routine's file triggers say about each path.

use super::scan::Pattern;
use crate::error::Result;
use crate::routine::FileTrigger;
use crate::text::glob::Paths;
use std::path::Path;

pub struct Rules(Vec<Rule>);

struct Rule {
    trigger: FileTrigger,
    pattern: Pattern,
    ignored: Paths,
}

impl Rules {
    pub fn new<'a>(triggers: impl Iterator<Item = &'a FileTrigger>) -> Result<Self> {
        let rule = |trigger: &FileTrigger| {
            // As in .gitignore, a glob with no slash in it is a name at any depth.
            let anywhere = |glob: &String| {
                if glob.trim_end_matches('/').contains('/') {
                    glob.clone()
                } else {
                    format!("**/{glob}")
                }
            };
            let ignored: Vec<String> = trigger.ignore.iter().map(anywhere).collect();
            Ok(Rule {
                trigger: trigger.clone(),
                pattern: Pattern::new(&trigger.glob)?,
                ignored: Paths::new(ignored.iter().map(String::as_str)),
            })
        };
        triggers.map(rule).collect::<Result<_>>().map(Self)
    }

    pub fn globs(&self) -> Vec<String> {
        self.0
            .iter()
            .map(|rule| rule.trigger.glob.clone())
            .collect()
    }

    /// Returns the first trigger that matches this path and does not ignore it.
    pub fn of(&self, path: &str) -> Option<&FileTrigger> {
        let path = Path::new(path);
        let takes = |rule: &&Rule| {
            rule.pattern.covers(path)
                && (rule.trigger.ignore.is_empty() || !rule.ignored.covers(path))
        };
        self.0.iter().find(takes).map(|rule| &rule.trigger)
    }

    pub fn runs_alone(&self, path: &str) -> bool {
        self.of(path).is_some_and(|trigger| trigger.each)
    }
}
