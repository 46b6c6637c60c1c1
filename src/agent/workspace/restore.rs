//! Bringing a workspace to the files that the record names.

use crate::error::failed;
use crate::pipeline::workspace::Leftovers;
use std::path::PathBuf;

use super::{PLAIN_CONFIG, Workspace};
use crate::error::{At, Result};
use crate::sys::tree;

#[derive(Clone, Copy)]
pub struct Restore {
    pub leftovers: Leftovers,
    /// For an agent or its check, which may read all of the checkout and must find no credentials
    /// there.
    pub without_remotes: bool,
}

impl Workspace {
    /// Leaves the patch uncommitted on the starting commit. Gives the files that had been
    /// changed since apx last looked.
    pub fn restore(&self, patch: &[u8], how: Restore) -> Result<Vec<PathBuf>> {
        let git = self.own_git()?;
        git.run(&["cat-file", "-e", "HEAD^{commit}"])
            .map_err(|_| failed!("{}", super::COMMIT_IS_GONE))?;
        let changed = git.paths(&["ls-files", "-z", "--modified"])?;
        if how.leftovers == Leftovers::KeepPrepared {
            // git writes them anew, with the modes and the line ends that they are delivered with.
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
            // git knows no empty folder, but its own view of a submodule needs one, and so does a
            // step.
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
