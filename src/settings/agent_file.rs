//! `.apc/agents/NAME.md`: a model in the front matter, a system prompt in the body.

use crate::error::{Result, invalid};
use crate::routine::ModelSpec;
use std::path::Path;

#[derive(Debug, Default, PartialEq)]
pub struct AgentFile {
    pub model: Option<String>,
    /// The file's `model`, if it is another tool's alias with no provider, such as `sonnet`.
    pub alias: Option<String>,
    pub system: String,
}

impl AgentFile {
    pub fn warning(&self, spec: &ModelSpec) -> Option<String> {
        if spec.model.is_some() || spec.runtime().is_some() {
            return None;
        }
        let alias = self.alias.as_ref()?;
        Some(format!(
            "the agent's `model: {alias}` names no provider, so the default model is used; write \
             provider:name to choose one"
        ))
    }
}

pub fn load(root: &Path, name: &str) -> Result<AgentFile> {
    let path = root.join(".apc/agents").join(format!("{name}.md"));
    match crate::sys::files::read_optional(&path)? {
        Some(text) => parse(&text).ok_or_else(|| {
            invalid!(
                "{}:1: the front matter never ends; close it with `---`",
                path.display()
            )
        }),
        None if name == "default" => Ok(AgentFile::default()),
        None => Err(invalid!(
            "there is no agent `{name}`; create {}, or remove `agent`",
            path.display()
        )),
    }
}

/// Other tools write this front matter, often as invalid YAML, so only its `model:` line is read.
fn parse(text: &str) -> Option<AgentFile> {
    let lines: Vec<&str> = text.trim_start().lines().collect();
    let is_fence = |line: &&str| line.trim_end() == "---";
    if !lines.first().is_some_and(is_fence) {
        return Some(AgentFile {
            model: None,
            alias: None,
            system: text.trim().to_owned(),
        });
    }
    let end = lines[1..].iter().position(is_fence)? + 1;
    let model = lines[1..end].iter().find_map(|line| {
        let (_, value) = line
            .split_once(':')
            .filter(|(key, _)| key.trim_end().eq_ignore_ascii_case("model"))?;
        Some(
            value
                .split(" #")
                .next()?
                .trim()
                .trim_matches(['"', '\''])
                .to_owned(),
        )
    });
    let model = model.filter(|model| !model.is_empty() && model != "inherit");
    Some(AgentFile {
        alias: model.clone().filter(|model| !model.contains(':')),
        model: model.filter(|model| model.contains(':')),
        system: lines[end + 1..].join("\n").trim().to_owned(),
    })
}
