//! Finds the variables that this shell has and a service would lack.

use crate::error::Result;
use crate::settings::config::WELL_KNOWN;
use crate::settings::home::Home;
use crate::settings::{Settings, routine_files};
use crate::store::Reader;
use std::collections::BTreeSet;

/// Returns a warning, with its fix, for each key or setting that only this shell has.
pub fn only_in_this_shell(home: &Home, db: &Reader, settings: &Settings) -> Result<Vec<String>> {
    let mut listed = BTreeSet::new();
    for project in db.registered_projects(home)? {
        let secrets = |_: &str, loaded: Result<routine_files::Loaded>| {
            loaded
                .iter()
                .flat_map(|loaded| loaded.routine.secret_names())
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        listed.extend(
            routine_files::load_all(&project.routines(), secrets)
                .into_iter()
                .flatten()
                .flatten(),
        );
    }
    let mut names = listed.clone();
    names.extend(settings.config.channel_secrets());
    names.extend(WELL_KNOWN.iter().map(|name| (*name).to_owned()));
    names.extend(
        settings
            .config
            .providers
            .iter()
            .filter_map(|(_, provider)| provider.api_key_env.clone()),
    );
    names.extend(
        std::env::vars_os()
            .filter_map(|(name, _)| name.into_string().ok())
            .filter(|name| crate::settings::secrets::is_setting(name)),
    );
    names.retain(|name| {
        let stored = settings.secrets.stored();
        let is_stored = stored.contains_key(name) || stored.contains_key(&format!("{name}_FILE"));
        settings.secrets.get(name).is_some() && !is_stored
    });
    let warn = |name: &String| {
        // apx itself reads secrets.env, but a command gets a value only if its routine lists it.
        let is_foreign =
            |owner: &str| owner != "TELEGRAM" && !crate::model::is_built_in(&owner.to_lowercase());
        let fix =
            if name.strip_suffix("_BASE_URL").is_some_and(is_foreign) && !listed.contains(name) {
                "if a routine's commands read it, put it under that routine's `env`".into()
            } else {
                format!("store it with `apx secret set {name}`")
            };
        format!("{name} is set only in this shell, which a service does not see; {fix}")
    };
    Ok(names.iter().map(warn).collect())
}
