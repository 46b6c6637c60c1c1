//! `runs_on`, and what a routine that several machines share cannot have.

use super::Routine;
use crate::text::yaml::{Fields, Parsed};

/// The placeholders that are filled from one machine's state, and so are refused in a shared
/// routine.
pub(super) const LOCAL_PLACEHOLDERS: [&str; 3] = ["changes", "memory", "previous_output"];

/// Validates and lower-cases a label or a machine's name, which may become part of a file name or a
/// branch name.
pub fn label(text: &str) -> Result<String, String> {
    let is_sound = text.len() <= 63
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if is_sound {
        Ok(text.to_ascii_lowercase())
    } else {
        Err(format!(
            "`{}` cannot be a name; use letters, digits, `-` and `_`",
            crate::text::excerpt(text, 70)
        ))
    }
}

pub(super) fn not_shared(what: &str) -> String {
    format!(
        "{what} keeps its state on one machine, so it cannot go with `runs_on`; remove one of them"
    )
}

impl Routine {
    pub(super) fn check_sharing(&self, fields: &Fields) -> Parsed<()> {
        if self.timing.runs_on.is_none() {
            return Ok(());
        }
        let refuse = |key, message: &str| Err(fields.problem(key, message));
        if self.timing.zone.is_none() {
            return refuse(
                "runs_on",
                "machines may be in different zones; add `timezone`, such as Europe/Madrid",
            );
        }
        if !self.timing.hosts.is_empty() {
            return refuse(
                "hosts",
                "`runs_on` chooses the machine; remove `hosts`, and use a label",
            );
        }
        let local_keys = [
            ("triggers", !self.triggers.is_empty()),
            ("items", fields.node("items").is_some()),
            ("for_each", fields.node("for_each").is_some()),
        ];
        if let Some((key, _)) = local_keys.into_iter().find(|(_, is_used)| *is_used) {
            return refuse(key, &not_shared(&format!("`{key}`")));
        }
        if self
            .approval
            .as_ref()
            .is_some_and(|approval| matches!(approval.via, super::Via::Channel(_)))
        {
            return refuse("approval", &not_shared("`approval.via`"));
        }
        if self
            .shell_lines()
            .iter()
            .any(|line| line.contains("APX_LAST_OK_AT"))
        {
            return refuse("runs_on", &not_shared("`APX_LAST_OK_AT`"));
        }
        if self.agents().any(|agent| agent.allows("remember_routine")) {
            return refuse("allowed_tools", &not_shared("the tool `remember_routine`"));
        }
        Ok(())
    }
}
