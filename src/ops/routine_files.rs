//! Writing a routine's file or its notes, for `routine add`, `routine edit` and `routine memory`.

use super::examples::NewFile;
use super::routines::Routines;
use super::{editor, projects};
use crate::error::{At, Result, invalid};
use crate::routine::write;
use crate::schedule::Cursor;
use crate::settings::project::Project;
use crate::settings::routine_files::{self, Loaded};
use crate::settings::{Settings, memory};
use crate::store::presence;
use crate::sys::{clock, files};
use crate::text::time;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

pub struct Added {
    /// The project, which is registered now.
    pub project: Project,
    pub loaded: Loaded,
    pub cursor: Cursor,
    pub has_replaced: bool,
    /// Where the replaced file was saved, if its content differed.
    pub copy: Option<PathBuf>,
}

pub struct Edited {
    pub path: PathBuf,
    pub has_changed: bool,
}

impl Routines<'_> {
    /// Writes a routine's file and those `beside` it, and starts its schedule. A file that a person
    /// wrote is replaced only with `force`.
    pub async fn add(
        &self,
        name: &str,
        body: &str,
        beside: &[NewFile],
        force: bool,
        settings: &Settings,
    ) -> Result<Added> {
        let folder = self.project.routines();
        let existing = routine_files::find(&folder, name)?;
        if !force
            && let Some(path) = &existing
            && !files::read_text(path).is_ok_and(|source| write::is_untouched(&source))
        {
            return Err(invalid!(
                "{} was written or edited by hand; change it with `apx routine edit {name}`, or \
                 replace it with --force",
                path.display()
            ));
        }
        let path = existing
            .clone()
            .unwrap_or_else(|| routine_files::candidates(&folder, name)[0].clone());
        let loaded = routine_files::from_source(name.into(), &path, write::marked(body))?;
        let mut copy = None;
        if let Some(old) = &existing
            && !files::read_text(old).is_ok_and(|old| old == loaded.source)
        {
            copy = Some(self.keep_copy(name, old)?);
        }
        for file in beside {
            file.write()?;
        }
        files::write_atomic(&path, loaded.source.as_bytes(), 0o644)?;
        let project = projects::register(self.home, self.store, self.project.clone()).await?;
        let registered = Routines {
            project: &project,
            ..*self
        };
        let cursor = registered.start_schedule(&loaded, settings).await?;
        Ok(Added {
            project,
            loaded,
            cursor,
            has_replaced: existing.is_some(),
            copy,
        })
    }

    /// Opens a routine in the editor. Its file changes only if the new text is valid.
    pub fn edit(&self, name: &str) -> Result<Edited> {
        let path = routine_files::require(&self.project.routines(), name)?;
        let before = std::fs::read(&path).at("read", &path)?;
        let (source, copy) = editor::edit(self.home, &format!("{name}.yaml"), &before)?;
        let refusal = |problem: String| {
            invalid!(
                "{problem}\nnothing was changed; your text is in {}",
                copy.path.display()
            )
        };
        let loaded = routine_files::from_source(name.into(), &path, source)
            .map_err(|error| refusal(error.to_string()))?;
        if std::fs::read(&path).at("read", &path)? != before {
            return Err(refusal(format!(
                "{} changed while you were editing",
                path.display()
            )));
        }
        let has_changed = loaded.source.as_bytes() != before;
        if has_changed {
            let mode = path.metadata().at("read", &path)?.permissions().mode();
            files::write_atomic(&path, loaded.source.as_bytes(), mode)?;
        }
        copy.discard();
        presence::nudge(self.home);
        Ok(Edited { path, has_changed })
    }

    /// Returns the path of a routine's notes, and creates their folder so that a person can write
    /// there.
    pub fn memory_file(&self, name: &str) -> Result<PathBuf> {
        routine_files::require(&self.project.routines(), name)?;
        let path = self.home.memory_file(&self.project.name, name);
        files::private_dir(path.parent().unwrap_or(&path))?;
        Ok(path)
    }

    pub fn add_note(&self, name: &str, note: &str, settings: &Settings) -> Result<()> {
        let today = time::day(clock::now(), &settings.zone());
        memory::add(&self.memory_file(name)?, &today, &settings.mask.text(note))
    }
}
