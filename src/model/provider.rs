//! Resolves `provider:name` to an address, a key and a price.

use super::ChatRequest;
use super::anthropic::Anthropic;
use super::form::Form;
use super::gemini::Gemini;
use super::ollama::Ollama;
use super::openai::OpenAi;
use super::responses::Responses;
use super::{Price, Protocol};
use crate::routine::{ModelSpec, NO_SEARCH};
use crate::settings::config::Api;
use crate::settings::{Settings, config};

pub const NO_MODEL: &str = "no model is set; put `model: provider:name` (such as ollama:llama3.2) \
                            in config.yaml or in the routine's spec, or set APX_MODEL";

/// Each row has a provider's name, protocol and address, and the variable that overrides the
/// address. Its key is in `NAME_API_KEY`.
const BUILT_IN: &[(&str, Api, &str, &str)] = &[
    (
        "openai",
        Api::OpenAi,
        "https://api.openai.com/v1",
        "OPENAI_BASE_URL",
    ),
    (
        "anthropic",
        Api::Anthropic,
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
    ),
    (
        "gemini",
        Api::Gemini,
        "https://generativelanguage.googleapis.com",
        "GEMINI_BASE_URL",
    ),
    (
        "ollama",
        Api::Ollama,
        "http://127.0.0.1:11434",
        "OLLAMA_HOST",
    ),
    (
        "groq",
        Api::OpenAi,
        "https://api.groq.com/openai/v1",
        "GROQ_BASE_URL",
    ),
    (
        "openrouter",
        Api::OpenAi,
        "https://openrouter.ai/api/v1",
        "OPENROUTER_BASE_URL",
    ),
];

pub struct Model {
    /// `provider:name`
    pub label: String,
    pub price: Option<Price>,
    pub(super) name: String,
    pub(super) route: Route,
}

/// What a request asks of a model besides text.
#[derive(Clone, Copy)]
pub struct Needs {
    pub pictures: bool,
    pub pdfs: bool,
    pub web_search: bool,
}

pub(super) enum Route {
    Http(Endpoint),
    Command(String),
}

pub(super) struct Endpoint {
    pub api: Api,
    pub base_url: String,
    /// The query string of the configured address, with its `?`, such as Azure's `api-version`.
    pub query: String,
    pub headers: Vec<(String, String)>,
    /// The provider's `body` setting, which is merged into each request.
    pub extra_fields: Option<serde_json::Value>,
    /// The protocol in which the provider searches the web, if it can.
    pub search_api: Option<Api>,
}

impl Endpoint {
    pub fn is_openai(&self) -> bool {
        is_openai(&self.base_url)
    }
}

fn is_openai(url: &str) -> bool {
    reqwest::Url::parse(url).is_ok_and(|url| {
        url.host_str()
            .is_some_and(|host| host == "api.openai.com" || host.ends_with(".api.openai.com"))
    })
}

pub(super) fn protocol(api: Api) -> &'static dyn Protocol {
    match api {
        Api::OpenAi => &OpenAi,
        Api::Responses => &Responses,
        Api::Anthropic => &Anthropic,
        Api::Gemini => &Gemini,
        Api::Ollama => &Ollama,
    }
}

/// Returns the models to try, in order. The first is the routine's, else its agent's, else
/// `APX_MODEL`, else config.yaml's. The routine's fallbacks follow.
pub fn choose(
    spec: &ModelSpec,
    of_agent: Option<String>,
    settings: &Settings,
) -> Result<Vec<String>, String> {
    let first = match spec.model.clone().or(of_agent) {
        Some(label) => label,
        None => settings
            .secrets
            .optional("APX_MODEL")?
            .or(settings.config.model.clone())
            .ok_or(NO_MODEL)?,
    };
    Ok(std::iter::once(first)
        .chain(spec.fallback.iter().cloned())
        .collect())
}

pub fn is_built_in(provider: &str) -> bool {
    BUILT_IN.iter().any(|(name, ..)| *name == provider)
}

impl Model {
    pub fn resolve(label: &str, settings: &Settings) -> Result<Self, String> {
        let Settings {
            config, secrets, ..
        } = settings;
        let (provider, name) = label.split_once(':').ok_or_else(|| lacks_provider(label))?;
        let own = config::named(&config.providers, provider);
        let built_in = BUILT_IN.iter().find(|(name, ..)| *name == provider);
        if own.is_none() && built_in.is_none() {
            let known: Vec<&str> = BUILT_IN
                .iter()
                .map(|(name, ..)| *name)
                .chain(config.providers.iter().map(|(name, _)| &**name))
                .collect();
            return Err(format!(
                "unknown provider `{provider}`; {}",
                crate::text::suggest(provider, &known)
            ));
        }
        let own = own.cloned().unwrap_or_default();
        let tier = own
            .body
            .as_ref()
            .and_then(|body| body["service_tier"].as_str());
        let price =
            Price::of(label, config).map(|price| price.in_tier(label, tier.unwrap_or_default()));
        let model = |route| Self {
            label: label.into(),
            price,
            name: name.into(),
            route,
        };
        if let Some(command) = own.command {
            return Ok(model(Route::Command(command)));
        }
        let api = own
            .api
            .or(built_in.map(|(_, api, ..)| *api))
            .unwrap_or(Api::OpenAi);
        let moved = match (own.base_url, built_in) {
            (None, Some((.., variable))) => secrets.optional(variable)?,
            (url, _) => url,
        };
        let key = match (own.api_key_env, built_in) {
            (Some(variable), _) => Some(secrets.require(&variable)?),
            // The key is optional for Ollama, and for a provider at a custom address.
            (None, Some(_)) if api == Api::Ollama || moved.is_some() => {
                secrets.optional(&key_variable(provider))?
            }
            (None, Some(_)) => Some(secrets.require(&key_variable(provider))?),
            (None, None) => None,
        };
        let url = moved.or(built_in.map(|(_, _, url, _)| (*url).into()));
        let url = url.ok_or_else(|| {
            format!("the provider `{provider}` has no address; give it a `base_url` in config.yaml")
        })?;
        let (url, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        let api = if own.api.is_none() && is_openai(url) {
            Api::Responses
        } else {
            api
        };
        let mut endpoint = Endpoint {
            api,
            base_url: base_url(provider, api, url),
            search_api: search_api(provider, api, own.api),
            query: query.into(),
            headers: Vec::new(),
            extra_fields: own.body,
        };
        endpoint.headers = protocol(api)
            .headers(key.as_deref())
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect();
        for (name, value) in own.headers {
            endpoint
                .headers
                .retain(|(known, _)| !known.eq_ignore_ascii_case(&name));
            endpoint.headers.push((name, secrets.expand(&value)?));
        }
        Ok(model(Route::Http(endpoint)))
    }

    pub fn is_command(&self) -> bool {
        matches!(self.route, Route::Command(_))
    }
}

fn key_variable(provider: &str) -> String {
    format!("{}_API_KEY", provider.to_uppercase())
}

/// Normalizes a base address. People write it with or without the API version, and often write
/// `OLLAMA_HOST` with no scheme or port.
fn base_url(provider: &str, api: Api, url: &str) -> String {
    let url = url.trim().trim_end_matches('/');
    match api {
        // Groq's own clients take the address without its path.
        Api::OpenAi | Api::Responses if provider == "groq" && !has_path(url) => {
            format!("{url}/openai/v1")
        }
        Api::OpenAi | Api::Responses => url.into(),
        Api::Anthropic => url.trim_end_matches("/v1").into(),
        Api::Gemini => url.trim_end_matches("/v1beta").into(),
        Api::Ollama if url.contains("://") => url.trim_end_matches("/v1").into(),
        Api::Ollama if url.starts_with(':') => format!("http://127.0.0.1{url}"),
        Api::Ollama if url.contains(':') && !url.ends_with(']') => format!("http://{url}"),
        Api::Ollama => format!("http://{url}:11434"),
    }
}

fn has_path(url: &str) -> bool {
    reqwest::Url::parse(url).is_ok_and(|url| url.path() != "/")
}

/// The chat protocol has no search of its own, and a server would pass over another's in silence.
/// `chosen` is the protocol that config.yaml names.
fn search_api(provider: &str, api: Api, chosen: Option<Api>) -> Option<Api> {
    match (api, provider) {
        (Api::Responses | Api::Anthropic | Api::Gemini, _) | (Api::OpenAi, "openrouter") => {
            Some(api)
        }
        (Api::OpenAi, "openai") if chosen.is_none() => Some(Api::Responses),
        (Api::OpenAi | Api::Ollama, _) => None,
    }
}

/// Returns the error message for a model name without a `provider:` prefix.
pub fn lacks_provider(name: &str) -> String {
    let makers = [
        ("gpt", "openai"),
        ("claude", "anthropic"),
        ("gemini", "gemini"),
    ];
    let maker = makers.iter().find(|(start, _)| name.starts_with(start));
    let provider = maker.map_or("ollama", |(_, provider)| provider);
    let label = crate::text::shell_quote(&format!("{provider}:{name}"));
    format!(
        "`{name}` is not a model; write provider:name, as in `apx secret set APX_MODEL {label}`"
    )
}

impl Model {
    pub fn first_form(&self, request: &ChatRequest) -> Form {
        match &self.route {
            Route::Http(endpoint) => {
                let api = match endpoint.search_api {
                    Some(api) if request.web_search => api,
                    _ => endpoint.api,
                };
                Form::first(api, endpoint.is_openai(), request)
            }
            Route::Command(_) => Form::first(Api::OpenAi, false, request),
        }
    }

    /// Says what the model cannot do of what is `needed`, in words that follow its name.
    pub fn lacks(&self, needed: Needs) -> Option<&'static str> {
        match &self.route {
            Route::Command(_) if needed.pictures || needed.pdfs => {
                Some("is a command, which takes no attachments; use another model")
            }
            Route::Http(endpoint) if needed.pdfs && endpoint.api == Api::Ollama => Some(
                "takes pictures, and no PDF; convert it in a pre command, or use another model",
            ),
            Route::Http(endpoint) if endpoint.search_api.is_some() => None,
            _ if needed.web_search => Some(NO_SEARCH),
            _ => None,
        }
    }
}
