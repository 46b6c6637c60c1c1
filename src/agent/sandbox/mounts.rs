//! Which files a sandbox shows, and where. Whatever no mount covers is not there.

use super::{CERTIFICATE_VARIABLES, IS_LINUX, Limits, toolchains};
use crate::agent::Guard;
use crate::agent::build_products::{is_built, is_tool_folder};
use crate::agent::ignored::Ignored;
use crate::error::{Result, failed};
use crate::settings::home;
use crate::sys::files::real;
use crate::sys::{git, tree};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The limit on mounts. Each further mount takes bubblewrap longer than the one before.
const MAX_MOUNTS: usize = 500;

const SYSTEM: &[&str] = &[
    "/usr",
    "/etc",
    "/opt",
    "/sys",
    "/nix",
    "/run/current-system",
    "/home/linuxbrew",
];

/// On most systems these are links into `/usr`.
pub const TOP_LEVEL: &[&str] = &["/bin", "/sbin", "/lib", "/lib32", "/lib64"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
    /// The path is writable, but writes are discarded when the command ends.
    Overlay,
    /// The path is replaced by an empty folder, or by a file that cannot be opened.
    Hide,
    /// The path is replaced by a read-only empty folder, or by a file that reads as empty.
    Block,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub access: Access,
    /// Its path outside the sandbox.
    pub source: PathBuf,
}

/// Mounts keyed by their path inside the sandbox, so a folder sorts before its contents.
#[derive(Clone, Default)]
pub struct Mounts(BTreeMap<PathBuf, Mount>);

impl Access {
    fn shows_the_users_files(self) -> bool {
        matches!(self, Self::Read | Self::Overlay)
    }
}

impl Mounts {
    pub fn system() -> Self {
        let mut mounts = Self::default();
        for folder in SYSTEM.iter().chain(TOP_LEVEL).map(Path::new) {
            let is_a_link_into_usr =
                TOP_LEVEL.iter().any(|top| folder == *top) && folder.is_symlink();
            if folder.exists() && !is_a_link_into_usr {
                mounts.add(Access::Read, &real(folder), folder);
            }
        }
        mounts
    }

    /// Computes a sandbox's mounts. `path` is its commands' PATH. If two mounts have the same mount
    /// point, the later one wins.
    pub fn of(limits: &Limits, path: &OsStr) -> Result<Self> {
        let guard = &limits.guard;
        let mut mounts = Self::system();
        mounts.hide_what_only_root_reads();
        let user_home = home::user_home()?;
        let certificates = CERTIFICATE_VARIABLES
            .iter()
            .filter_map(std::env::var_os)
            .map(PathBuf::from);
        let programs = toolchains::folders(&user_home, path);
        for path in programs.into_iter().chain(certificates) {
            if !home::is_home_or_above(&path) && !guard.source.starts_with(real(&path)) {
                mounts.read(&path);
            }
        }
        for cache in toolchains::caches(&user_home) {
            mounts.add(Access::Overlay, &real(&cache), &cache);
        }
        match &limits.workspace {
            Some(workspace) => {
                // A write to the project's real path must fail, not seem to succeed.
                mounts.add(Access::Block, &guard.source, &guard.source);
                for folder in workspace.borrowed_folders() {
                    mounts.read(&folder);
                }
                mounts.add(Access::Write, &workspace.checkout(), &workspace.checkout());
            }
            None => mounts.add_project(guard)?,
        }
        let scripts = limits.scripts.iter().filter(|script| script.is_file());
        for path in scripts.chain(&guard.readable) {
            mounts.read(path);
        }
        for private in guard.own.iter().chain([&real(&user_home)]) {
            if private.exists() && private.parent().is_some() {
                mounts.add(Access::Hide, private, private);
            }
        }
        mounts.add_own_folders(limits);
        mounts.require_few()?;
        Ok(mounts)
    }

    fn add_own_folders(&mut self, limits: &Limits) {
        self.read(limits.apx.parent().unwrap_or(&limits.apx));
        for folder in [&limits.shared_folder, &limits.reports()] {
            self.add(Access::Write, folder, folder);
        }
        if IS_LINUX {
            self.add(Access::Write, &limits.tmp(), Path::new("/tmp"));
            self.add(
                Access::Read,
                &limits.sockets(),
                Path::new(super::relay::SOCKETS),
            );
        } else {
            self.add(Access::Write, &limits.tmp(), &limits.tmp());
        }
        self.add(Access::Write, &limits.home(), &limits.home_inside());
    }

    /// Mounts the project itself, for checking the work of an agent that had no workspace. The
    /// check sees what the agent could see, plus build output and installed packages.
    pub fn add_project(&mut self, guard: &Guard) -> Result<()> {
        if home::is_home_or_above(&guard.source) {
            return Ok(());
        }
        let top =
            git::tracking_repository(&guard.source).filter(|top| !home::is_home_or_above(top));
        let top = top.unwrap_or(&guard.source);
        self.add(Access::Overlay, top, top);
        let ignored = Ignored::under(top)?;
        tree::walk(top, Path::new(""), &mut |path, metadata| {
            let full = top.join(path);
            if path.ends_with(".git") && metadata.is_dir() {
                self.hide_git_settings(&full);
                return false;
            }
            if is_tool_folder(path) || metadata.is_symlink() {
                return false;
            }
            let is_hidden = guard.is_private_under(top, path)
                || (!path.ancestors().any(is_built)
                    && ignored.contains(path)
                    && !guard.names_part_of(&full));
            if is_hidden {
                self.add(Access::Hide, &full, &full);
            }
            !is_hidden
        });
        self.require_few()
    }

    /// Hides git's settings, because remote URLs may contain tokens. Files are shown as empty,
    /// since git must be able to open them.
    fn hide_git_settings(&mut self, repository: &Path) {
        for name in ["config", "modules", "git-crypt"] {
            let path = repository.join(name);
            if path.exists() && !path.is_symlink() {
                let access = if path.is_dir() {
                    Access::Hide
                } else {
                    Access::Block
                };
                self.add(access, &path, &path);
            }
        }
    }

    /// Hides the files in `/etc` that are not world-readable, if apx runs as root. Root has no
    /// capabilities in the sandbox, but could still read them as their owner.
    fn hide_what_only_root_reads(&mut self) {
        if !rustix::process::geteuid().is_root() {
            return;
        }
        let etc = real(Path::new("/etc"));
        tree::walk(&etc, Path::new(""), &mut |path, metadata| {
            let is_public = metadata.mode() & 0o004 != 0;
            if !is_public {
                self.add(Access::Hide, &etc.join(path), &etc.join(path));
            }
            is_public
        });
    }

    fn require_few(&self) -> Result<()> {
        let needed = self.needed();
        if needed.len() <= MAX_MOUNTS {
            return Ok(());
        }
        Err(failed!(
            "the sandbox would have to show or hide {} paths one by one, such as {}, and the \
             limit is {MAX_MOUNTS}; name their folder in `read_paths`, or set \
             `workspace: {{ apply: true }}`",
            needed.len(),
            needed[needed.len() / 2].0.display()
        ))
    }

    pub fn add(&mut self, access: Access, source: &Path, place: &Path) {
        self.0.insert(
            place.into(),
            Mount {
                access,
                source: source.into(),
            },
        );
    }

    /// Mounts `path` read-only if it exists, both as written and with symlinks resolved.
    pub fn read(&mut self, path: &Path) {
        let Ok(source) = path.canonicalize() else {
            return;
        };
        self.add(Access::Read, &source, &source);
        let is_in_usr = TOP_LEVEL.iter().any(|top| path.starts_with(top));
        let is_plain = path.is_absolute() && path.iter().all(|part| part != "..");
        if is_plain && !is_in_usr {
            self.add(Access::Read, &source, path);
        }
    }

    /// Falls back to read-only mounts, for a system that does not support overlays.
    pub fn make_overlays_read_only(&mut self) {
        for mount in self
            .0
            .values_mut()
            .filter(|mount| mount.access == Access::Overlay)
        {
            mount.access = Access::Read;
        }
    }

    /// Returns the innermost mount that contains this sandbox path, with its mount point.
    pub fn around<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Mount)> {
        path.ancestors()
            .find_map(|place| Some((place, self.0.get(place)?)))
    }

    /// Whether a command sees the same file at `path` as the user does.
    pub fn shows(&self, path: &Path) -> bool {
        self.around(path).is_some_and(|(place, mount)| {
            mount.access.shows_the_users_files()
                || (mount.access == Access::Write && mount.source == place)
        })
    }

    /// Returns the mounts in mounting order, without those that would change nothing.
    pub fn needed(&self) -> Vec<(&Path, &Mount)> {
        let is_needed = |(place, mount): &(&Path, &Mount)| {
            let outer = place.parent().and_then(|parent| self.around(parent));
            let is_shown = outer.is_some_and(|(_, outer)| outer.access.shows_the_users_files());
            match mount.access {
                Access::Read => !is_shown,
                Access::Hide => is_shown,
                Access::Write | Access::Overlay | Access::Block => true,
            }
        };
        self.0
            .iter()
            .map(|(place, mount)| (place.as_path(), mount))
            .filter(is_needed)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_made_only_where_it_changes_what_is_seen() {
        use Access::*;
        let table = [
            ("/home/ada", Write, true),
            ("/home/ada/.config/apx", Hide, false),
            ("/home/ada/.rustup", Read, true),
            ("/home/ada/shop", Block, true),
            ("/opt", Read, true),
            ("/opt/apx", Hide, true),
            ("/opt/apx/bin", Read, true),
            ("/opt/node/bin", Read, false),
            ("/srv/apx", Hide, false),
        ];
        let mut mounts = Mounts::default();
        for (place, access, _) in table.iter().rev() {
            mounts.add(*access, Path::new("/source"), Path::new(place));
        }
        let made: Vec<_> = mounts.needed().iter().map(|(place, _)| *place).collect();
        let expected = table.iter().filter(|(.., is_made)| *is_made);
        assert_eq!(
            made,
            Vec::from_iter(expected.map(|(place, ..)| Path::new(place)))
        );
        for (path, is_shown) in [
            ("/opt/node", true),
            ("/opt/apx/secrets.env", false),
            ("/home/ada/.ssh", false),
            ("/srv", false),
        ] {
            assert_eq!(mounts.shows(Path::new(path)), is_shown, "{path}");
        }
    }
}
