//! Carrying out an importer's plan.

use super::projects;
use crate::error::Result;
use crate::import::{Fate, Plan};
use crate::settings::home::Home;
use crate::settings::secrets;
use crate::store::{Store, presence};
use crate::sys::files;

pub async fn apply(plan: &Plan, home: &Home, store: &Store) -> Result<()> {
    for (name, value) in &plan.secrets {
        secrets::store(&home.secrets_file(), name, Some(value))?;
    }
    for item in plan.items.iter().filter(|item| item.fate == Fate::New) {
        files::write_atomic(&item.path, &item.bytes, item.mode)?;
        let Some((folder, notes)) = &item.memory else {
            continue;
        };
        let project = projects::in_folder(home, store.read(), folder)?;
        let project = projects::remember(home, store, project).await?;
        let path = home.memory_file(&project.name, &item.name);
        if !path.exists() {
            files::write_atomic(&path, notes.as_bytes(), 0o600)?;
        }
    }
    for folder in &plan.projects {
        projects::register(
            home,
            store,
            projects::in_folder(home, store.read(), folder)?,
        )
        .await?;
    }
    presence::nudge(home);
    Ok(())
}
