//! Warns of access that macOS grants to a terminal but not to a launchd agent.

use crate::error::Result;
use crate::settings::Settings;
use crate::settings::home::{self, Home};
use crate::store::Reader;
use std::net::Ipv4Addr;

const GUARDED_FOLDERS: [&str; 4] = [
    "Documents",
    "Desktop",
    "Downloads",
    "Library/Mobile Documents",
];

pub fn warnings(home: &Home, db: &Reader, settings: &Settings) -> Result<Vec<String>> {
    let user_home = home::user_home()?;
    let mut warnings = Vec::new();
    for project in db.registered_projects(home)? {
        if let Some(folder) = GUARDED_FOLDERS
            .iter()
            .find(|folder| project.root.starts_with(user_home.join(folder)))
        {
            warnings.push(format!(
                "the project {} is in ~/{folder}, which macOS keeps from a service; move it, or \
                 give apx Full Disk Access in System Settings",
                project.name
            ));
        }
    }
    let providers = settings
        .config
        .providers
        .iter()
        .filter_map(|(_, provider)| provider.base_url.clone());
    let variables = ["OLLAMA_HOST", "OPENAI_BASE_URL"]
        .iter()
        .filter_map(|name| settings.secrets.get(name));
    for host in providers
        .chain(variables)
        .filter_map(|address| host_on_local_network(&address))
    {
        warnings.push(format!(
            "{host} is on the local network, which macOS may keep from a service; allow apx under \
             Privacy & Security, Local Network"
        ));
    }
    Ok(warnings)
}

fn host_on_local_network(address: &str) -> Option<String> {
    let host = address
        .rsplit("://")
        .next()?
        .split('/')
        .next()?
        .rsplit('@')
        .next()?
        .split(':')
        .next()?;
    let is_private = host.parse::<Ipv4Addr>().is_ok_and(|ip| ip.is_private());
    (is_private || host.ends_with(".local")).then(|| host.into())
}
