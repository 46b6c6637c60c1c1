//! The keys that say what a model is asked, for a handler, a stage or a model step.

use super::agent::{AgentSpec, GivenTools, Runtime, agent};
use super::template;
use crate::text::string_enum;
use crate::text::yaml::{Fields, Node, Parsed};

string_enum!(Effort { None = "none", Low = "low", Medium = "medium", High = "high" });

/// Follows the name of a model whose provider cannot search.
pub const NO_SEARCH: &str = "has no web search that apx can ask for; remove `web_search`, or use a \
                             model of openai, anthropic, gemini or openrouter";

#[derive(Clone, Debug)]
pub enum Prompt {
    Text(String),
    File(String),
}

#[derive(Clone, Debug)]
pub struct ModelSpec {
    pub prompt: Prompt,
    pub system: Option<String>,
    pub agent: Option<String>,
    pub model: Option<String>,
    pub fallback: Vec<String>,
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub effort: Option<Effort>,
    /// The schema itself, or a string that names the file with the schema.
    pub output_schema: Option<serde_json::Value>,
    pub check_links: bool,
    /// Paths or globs, which may have placeholders.
    pub attachments: Vec<String>,
    pub web_search: bool,
    pub attempts: u32,
    /// The agent's tools and limits. `None` unless the routine is a `super_agent`.
    pub tools: Option<AgentSpec>,
}

impl ModelSpec {
    pub fn is_confined(&self) -> bool {
        self.tools.as_ref().is_some_and(AgentSpec::is_confined)
    }

    pub fn runtime(&self) -> Option<&Runtime> {
        self.tools.as_ref()?.runtime.as_ref()
    }
}

/// Whether `write_paths` is present but empty, which makes an agent read-only.
pub fn is_read_only(spec: &Fields) -> bool {
    let paths = spec.node("write_paths");
    spec.is_empty("write_paths") || paths.is_some_and(|paths| paths.items().next().is_none())
}

pub fn super_agent(
    spec: &Fields,
    tools: GivenTools,
    scope: &template::PlaceholderScope,
) -> Parsed<ModelSpec> {
    let tools = Some(agent(spec, tools)?);
    Ok(ModelSpec {
        tools,
        ..model(spec, |node| template_in(scope, node))?
    })
}

pub fn model_name(node: &Node) -> Parsed<String> {
    node.with(|name| match name.trim().split_once(':') {
        Some((provider, model)) if !provider.is_empty() && !model.is_empty() => {
            Ok(name.trim().to_owned())
        }
        _ => Err(format!(
            "`{name}` is not a model; write provider:name, as in `ollama:llama3.2`"
        )),
    })
}

pub fn model(spec: &Fields, template: impl Fn(&Node) -> Parsed<String>) -> Parsed<ModelSpec> {
    let prompt = match spec.get("prompt_file", Node::text)? {
        Some(_) if spec.node("prompt").is_some() => {
            return Err(spec.problem("prompt", "keep one of `prompt` and `prompt_file`"));
        }
        Some(file) => Prompt::File(file),
        None => Prompt::Text(spec.need("prompt", &template)?),
    };
    let schema = |node: &Node| {
        if node.is_map() {
            Ok(node.to_json())
        } else {
            node.text().map(Into::into)
        }
    };
    // A coding agent has its own model names, so `provider:name` is not required.
    let name = if spec.node("runtime").is_some() {
        Node::text
    } else {
        model_name
    };
    let model = ModelSpec {
        prompt,
        system: spec.get("system", &template)?,
        agent: spec.get("agent", |node| {
            node.with(|name| super::check_name(name).map(|()| name.to_owned()))
        })?,
        model: spec.get("model", name)?,
        fallback: spec.list("fallback", model_name)?,
        max_tokens: spec.get_whole("max_tokens")?,
        temperature: spec.get("temperature", Node::amount)?,
        effort: spec.get("effort", Node::word)?,
        output_schema: spec.get("output_schema", schema)?,
        check_links: spec.need("check_links", Node::flag)?,
        attachments: spec.list("attachments", &template)?,
        web_search: spec.need("web_search", Node::flag)?,
        attempts: spec.need_whole("attempts")?,
        tools: None,
    };
    refuse_what_its_model_lacks(&model, spec).map(|()| model)
}

/// Refuses what the routine's file alone shows to be impossible. The rest depends on config.yaml.
fn refuse_what_its_model_lacks(model: &ModelSpec, spec: &Fields) -> Parsed<()> {
    let has_runtime = spec.node("runtime").is_some();
    let mut labels = model.model.iter().chain(&model.fallback);
    let lacks_search = |label: &&String| label.starts_with("ollama:") || label.starts_with("groq:");
    if has_runtime && !model.attachments.is_empty() {
        Err(spec.problem(
            "attachments",
            "a coding agent opens files by itself; remove `attachments`, and name them in the \
             prompt",
        ))
    } else if has_runtime && model.web_search {
        Err(spec.problem(
            "web_search",
            "a coding agent has its own tools; remove `web_search`",
        ))
    } else if model.web_search
        && let Some(label) = labels.find(lacks_search)
    {
        Err(spec.problem("web_search", format!("{label} {NO_SEARCH}")))
    } else {
        Ok(())
    }
}

pub fn template_in(scope: &template::PlaceholderScope, node: &Node) -> Parsed<String> {
    node.with(|text| scope.check(text))?;
    node.whole_text(|_, first| first.is_alphanumeric())
}

/// Parses a step that has `prompt` in place of `run`. It makes one model call, with no tools.
pub fn model_step(fields: &Fields, scope: &template::PlaceholderScope) -> Parsed<ModelSpec> {
    Ok(ModelSpec {
        prompt: Prompt::Text(fields.need("prompt", |node| template_in(scope, node))?),
        system: fields.get("system", |node| template_in(scope, node))?,
        model: fields.get("model", model_name)?,
        agent: None,
        fallback: Vec::new(),
        max_tokens: None,
        temperature: None,
        effort: None,
        output_schema: None,
        check_links: false,
        attachments: Vec::new(),
        web_search: false,
        attempts: 1,
        tools: None,
    })
}
