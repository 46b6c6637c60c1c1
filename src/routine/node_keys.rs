//! Translates the keys of the Node.js APX, which apx replaces, into apx's own before parsing.

use super::keys;
use crate::text::yaml::{Fields, MapEntry, Node, Parsed, Value, YamlProblem};
use jiff::SignedDuration;

/// Rewrites a routine's tree in place. Returns the shell handler's `timeout_ms`, which has no
/// equivalent key to be rewritten to.
pub(super) fn translate(root: &mut Node) -> Parsed<Option<SignedDuration>> {
    // These two modes ask a person before a tool runs. apx has nobody to ask, so they grant no
    // tools and are dropped.
    let asks_a_person = |entry: &MapEntry| {
        let mode = entry.node.str().unwrap_or_default().to_lowercase();
        entry.key == "permission_mode" && ["automatico", "permiso"].contains(&&*mode)
    };
    let Value::Map(top) = &mut root.value else {
        return Ok(None);
    };
    top.retain(|entry| !asks_a_person(entry));
    let kind = top.iter().find(|entry| entry.key == "kind");
    let kind = kind.and_then(|entry| entry.node.word().ok());
    let spec = top.iter_mut().find(|entry| entry.key == "spec");
    match (kind, spec) {
        (Some(kind), Some(spec)) => {
            translate_spec(kind, &mut spec.node).map_err(|problem| problem.under("spec"))
        }
        _ => Ok(None),
    }
}

fn translate_spec(kind: super::Kind, spec: &mut Node) -> Parsed<Option<SignedDuration>> {
    let fields = Fields::new(spec, keys::of_spec(kind))?;
    let mut timeout = None;
    if kind == super::Kind::Shell {
        timeout = fields
            .get_whole("timeout_ms")?
            .map(SignedDuration::from_millis);
    }
    if let (Some(_), Some(cmd)) = (fields.node("command"), fields.node("cmd")) {
        return Err(YamlProblem::new(
            cmd.line,
            "`cmd` is another name for `command`; keep one",
        ));
    }
    if fields.get("no_tools", Node::flag)? == Some(false) {
        return Err(fields.problem(
            "no_tools",
            "an exec_agent never has tools; remove `no_tools`, or use `kind: super_agent`",
        ));
    }
    let has_cmd = fields.node("cmd").is_some();
    if let Value::Map(entries) = &mut spec.value
        && has_cmd
    {
        entries.retain(|entry| entry.key != "command");
        for entry in entries.iter_mut().filter(|entry| entry.key == "cmd") {
            entry.key = "command".into();
        }
    }
    Ok(timeout)
}
