//! Imports a Node.js APX home: converts its settings, and finds each project's routines.

use super::node_routine::{self, Origin};
use super::node_routine::{list, word};
use super::{Item, Plan};
use crate::error::{Result, invalid};
use crate::routine;
use crate::settings::config;
use crate::settings::home::Home;
use crate::sys::files;
use crate::text::time;
use serde_json::{Map, Value, json};
use std::path::{Path, PathBuf};

/// The default base URLs of the Node.js APX, which need no setting in apx.
const USUAL_URLS: &[&str] = &[
    "https://api.openai.com/v1",
    "https://api.groq.com/openai/v1",
    "https://openrouter.ai/api/v1",
    "http://localhost:11434",
];

fn read_json(path: &Path) -> Result<Value> {
    let text = files::read_text_within(path, 64 << 20)?;
    serde_json::from_str(&text).map_err(|error| {
        invalid!(
            "{}:{}: this is not JSON ({error}); fix it, and import again",
            path.display(),
            error.line()
        )
    })
}

pub fn plan(dir: &Path, home: &Home, enable: bool) -> Result<Plan> {
    if !dir.join("config.json").exists() {
        return Err(invalid!(
            "{} has no config.json; name the folder of a Node.js APX home, usually ~/.apx",
            dir.display()
        ));
    }
    if dir.canonicalize().is_ok_and(|dir| {
        home.config
            .canonicalize()
            .unwrap_or(home.config.clone())
            .starts_with(dir)
    }) {
        return Err(invalid!(
            "APX_HOME is inside {}, which an import must not change; unset it, or choose another \
             folder",
            dir.display()
        ));
    }
    let old = read_json(&dir.join("config.json"))?;
    let mut plan = Plan::default();
    let agents = &old["super_agent"];
    let fallback = if agents["model_fallback"]["enabled"] == false {
        Vec::new()
    } else {
        list(&agents["model_fallback"]["models"])
            .iter()
            .filter_map(word)
            .collect()
    };
    // The Node.js APX skips a fallback model that has no key. In apx such a model would be an error
    // in every routine, so it is left out.
    let has_key = |model: &String| {
        model.split(':').next().is_some_and(|engine| {
            engine == "ollama" || word(&old["engines"][engine]["api_key"]).is_some()
        })
    };
    let (fallback, keyless): (Vec<String>, Vec<String>) = fallback.into_iter().partition(has_key);
    plan.notes.extend((!keyless.is_empty()).then(|| {
        format!(
            "these fallback models have no key and were left out: {}",
            keyless.join(", ")
        )
    }));
    settings(&old, home, &mut plan);

    let mut stores = vec![(dir.join("projects/default"), home.config.clone(), true)];
    for path in list(&old["projects"])
        .iter()
        .filter_map(|project| word(&project["path"]))
    {
        let root: PathBuf = dir.join(path);
        match read_json(&root.join(".apc/project.json"))
            .ok()
            .and_then(|project| word(&project["apx_id"]))
            .filter(|id| routine::check_name(id).is_ok())
        {
            Some(id) => {
                plan.projects.push(root.clone());
                stores.push((dir.join("projects").join(id), root, false));
            }
            None => plan.notes.push(format!(
                "the project {} was not imported: it has no .apc/project.json with an apx_id; \
                 correct its path in config.json",
                root.display()
            )),
        }
    }
    let all: std::collections::BTreeSet<PathBuf> = std::fs::read_dir(dir.join("projects"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    for store in all
        .iter()
        .filter(|store| store.join("routines.json").exists())
    {
        let routines = read_json(&store.join("routines.json"))?;
        for old in list(routines.get("routines").unwrap_or(&routines)) {
            match stores.iter().find(|(known, ..)| known == store) {
                Some((_, base, is_personal)) => node_routine::convert(
                    old,
                    &Origin {
                        store,
                        base,
                        is_personal: *is_personal,
                        fallback: &fallback,
                        enable,
                    },
                    &mut plan,
                ),
                None => plan.items.push(Item::left(
                    &word(&old["name"]).unwrap_or_default(),
                    format!(
                        "the folder of its project ({}) was not found",
                        store.display()
                    ),
                )),
            }
        }
    }
    Ok(plan)
}

fn settings(old: &Value, home: &Home, plan: &mut Plan) {
    let variable = |name: &str, ending: &str| {
        format!(
            "{}_{ending}",
            name.chars()
                .map(|c| if c.is_ascii_alphanumeric() {
                    c.to_ascii_uppercase()
                } else {
                    '_'
                })
                .collect::<String>()
        )
    };
    let mut providers = Map::new();
    for (name, engine) in old["engines"].as_object().into_iter().flatten() {
        let key = word(&engine["api_key"]);
        let url = word(&engine["base_url"])
            .filter(|url| !USUAL_URLS.contains(&url.trim_end_matches('/')));
        let is_built_in = crate::model::is_built_in(name);
        match url {
            Some(url) if is_built_in || key.is_none() => {
                drop(providers.insert(name.clone(), json!({ "base_url": url })))
            }
            Some(url) => drop(providers.insert(
                name.clone(),
                json!({ "base_url": url, "api_key_env": variable(name, "API_KEY") }),
            )),
            None if !is_built_in && key.is_some() => plan.notes.push(format!(
                "the engine `{name}` is not built in; add it under `providers` in config.yaml"
            )),
            None => {}
        }
        plan.secrets
            .extend(key.map(|key| (variable(name, "API_KEY"), key)));
    }
    let mut telegram = Map::new();
    let mut channels = Map::new();
    let mut first_token = None;
    let legacy = json!({
        "name": "default",
        "bot_token": old["telegram"]["bot_token"],
        "chat_id": old["telegram"]["chat_id"],
    });
    for channel in list(&old["telegram"]["channels"]).iter().chain([&legacy]) {
        let name = word(&channel["name"]).unwrap_or("default".into());
        let token = word(&channel["bot_token"]);
        let own = token
            .clone()
            .filter(|token| first_token.get_or_insert(token.clone()) != token)
            .map(|token| (variable(&format!("telegram_{name}"), "TOKEN"), token));
        if let Some(chat) = word(&channel["chat_id"]) {
            if own.is_none() {
                telegram.entry("chat_id").or_insert(chat.clone().into());
            }
            channels.insert(
                name,
                own.as_ref().map_or(
                    json!({ "type": "telegram", "chat_id": chat }),
                    |(name, _)| json!({ "type": "telegram", "chat_id": chat, "token_env": name }),
                ),
            );
        }
        plan.secrets.extend(own);
    }
    plan.secrets
        .extend(first_token.map(|token| (crate::delivery::telegram::TOKEN.into(), token)));
    // apx reserves the channel name `telegram` for the default chat.
    channels.remove("telegram");
    let mut new = json!({
        "timezone": word(&old["user"]["timezone"]),
        "model": word(&old["super_agent"]["model"]),
        "providers": providers,
        "telegram": telegram,
        "channels": channels,
    });
    for key in ["timezone", "model", "providers", "telegram", "channels"] {
        if let Err(problem) =
            config::Config::parse(&routine::write::to_source(json!({ key: new[key] })))
        {
            plan.notes
                .push(format!("a setting was left out: {}", problem.message));
            new[key] = Value::Null;
        }
    }
    if let Some(zone) = new["timezone"]
        .as_str()
        .filter(|zone| *zone != time::zone_name(&crate::sys::clock::system_zone()))
    {
        plan.notes.push(format!(
            "schedules are now read in {zone}, the zone in its settings; the Node.js APX read \
             them in the system's zone"
        ));
    }
    let source = routine::write::to_source(new);
    plan.items.extend(
        (!source.is_empty()).then(|| Item::file(home.config_file(), source.into_bytes(), 0o600)),
    );
}
