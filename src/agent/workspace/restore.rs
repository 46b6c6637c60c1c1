//! Restores a workspace to the state of a recorded diff.

use crate::error::failed;
use crate::pipeline::workspace::Leftovers;
use std::path::PathBuf;

use super::{PLAIN_CONFIG, Workspace};
use crate::error::{At, Result};
use crate::sys::tree;

#[derive(Clone, Copy)]
pub struct Restore {
    pub leftovers: Leftovers,
    /// Removes the remotes from git's settings. An agent or its check can read the whole checkout,
    /// and must find no credentials there.
    pub without_remotes: bool,
}

impl Workspace {
    /// Resets the checkout to the starting commit plus `patch`, uncommitted. Returns the files that
    /// had been modified since apx last staged them.
    pub fn restore(&self, patch: &[u8], how: Restore) -> Result<Vec<PathBuf>> {
        let git = self.own_git()?;
        git.run(&["cat-file", "-e", "HEAD^{commit}"])
            .map_err(|_| failed!("{}", super::COMMIT_IS_GONE))?;
        let changed = git.paths(&["ls-files", "-z", "--modified"])?;
        if how.leftovers == Leftovers::KeepPrepared {
            // Delete the patched files, so that git rewrites them with the modes and line endings
            // that they will be delivered with.
            for file in super::patch::files(&git, patch)? {
                if !self.is_behind_a_link(&file.path) {
                    let _ = std::fs::remove_file(self.checkout().join(file.path));
                }
            }
        }
        git.run(&["read-tree", "--reset", "-u", &self.tree_of(patch)?])?;
        match how.leftovers {
            Leftovers::Keep => {}
            Leftovers::KeepIgnored => drop(git.run(&["clean", "-ffdq"])?),
            Leftovers::KeepPrepared => self.restore_prepared_files(&git)?,
        }
        self.clear_tracked_folders(&git)?;
        let repository = self.checkout().join(".git");
        let put_back = || {
            tree::remove(&repository)?;
            tree::copy(&self.folder.join("baseline.git"), &repository)?;
            if how.without_remotes {
                std::fs::rename(repository.join(PLAIN_CONFIG), repository.join("config"))?;
                tree::remove(&repository.join("modules"))?;
            }
            // git does not track empty folders, but it needs one for each submodule, and a step
            // needs the project's folder to run in.
            let submodules = super::submodules(&git, "HEAD")
                .unwrap_or_default()
                .into_iter()
                .map(|(path, _)| path);
            submodules
                .chain([self.prefix.clone()])
                .try_for_each(|folder| std::fs::create_dir_all(self.checkout().join(folder)))
        };
        put_back().at("restore", &repository)?;
        Ok(changed)
    }
}
