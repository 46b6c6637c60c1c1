//! Which of a project's files an agent may read and write.

use super::build_products::is_tool_folder;
use crate::error::{Result, invalid};
use crate::routine::{AgentSpec, Routine};
use crate::settings::config::Config;
use crate::settings::home::{self, Home};
use crate::settings::project::Project;
use crate::settings::{routine_files, sources};
use crate::sys::files::real;
use crate::sys::tree;
use crate::text::glob::{self, Paths};
use crate::text::shell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The files that control how apx, git and coding agents behave in a project.
pub const ALWAYS_PROTECTED: &[&str] = &[
    "routines",
    ".git",
    ".lfsconfig",
    ".apc",
    ".mcp.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
];
/// Names of files and folders that hold credentials. They are private at any depth.
const PRIVATE: &[&str] = &[
    ".envrc",
    ".mcp.json",
    "mcps.json",
    ".ssh",
    ".gnupg",
    ".aws",
    ".netrc",
    ".git-credentials",
    ".apx",
    ".git",
];

#[derive(Clone)]
pub struct Guard {
    /// The folder that the agent works in.
    pub root: PathBuf,
    /// The user's own folder. It equals `root` unless the agent works in a workspace.
    pub source: PathBuf,
    /// apx's own folders.
    pub own: Vec<PathBuf>,
    pub write_paths: Vec<String>,
    pub reads_only: bool,
    /// The absolute paths that `read_paths` matches. [`Self::complete`] fills this in.
    pub readable: Vec<PathBuf>,
    /// The protected paths that are known by name, relative to the root. They need not exist. They
    /// are in lower case, because macOS's file system ignores case.
    named: BTreeSet<PathBuf>,
    read_paths: Vec<String>,
    protect_globs: Paths,
    write_globs: Paths,
    /// Every project whose routines may name a file here.
    projects: Vec<Project>,
}

fn lower_case(path: &Path) -> PathBuf {
    path.to_string_lossy().to_lowercase().into()
}

impl Guard {
    /// Creates a guard for work in the user's own folder. `agent` is the spec of one of the
    /// routine's stages.
    pub fn new(
        project: &Project,
        routine: &Routine,
        agent: Option<&AgentSpec>,
        config: &Config,
        home: &Home,
    ) -> Self {
        let root = sources::agent_root(project, routine);
        let config_folder = real(&home.config);
        // If APX_HOME contains the project, only apx's own files in it are off limits.
        let mut own = if root.starts_with(&config_folder) {
            vec![
                config_folder.join("config.yaml"),
                config_folder.join("secrets.env"),
            ]
        } else {
            vec![config_folder]
        };
        own.push(real(&home.state));
        let list = |of: fn(&AgentSpec) -> &Vec<String>| agent.map(of).cloned().unwrap_or_default();
        let write_paths = list(|agent| &agent.write_paths);
        let mut guard = Self {
            source: root.clone(),
            root,
            own,
            reads_only: agent.is_some_and(|agent| agent.reads_only),
            readable: Vec::new(),
            named: ALWAYS_PROTECTED.iter().map(PathBuf::from).collect(),
            read_paths: list(|agent| &agent.read_paths),
            protect_globs: Paths::with_names_at_any_depth(&list(|agent| &agent.protect)),
            write_globs: Paths::new(write_paths.iter().map(String::as_str)),
            write_paths,
            projects: vec![project.clone()],
        };
        for name in ALWAYS_PROTECTED {
            guard.protect(&guard.source.join(name));
        }
        guard.protect_files_of(project, routine);
        let cwd = real(&sources::cwd(project, routine));
        let of_providers = config
            .providers
            .iter()
            .filter_map(|(_, provider)| provider.command.as_deref());
        let lines = config
            .notice_commands()
            .map(|command| &*command.run)
            .chain(of_providers);
        for script in lines.flat_map(shell::scripts) {
            guard.protect(&cwd.join(&script));
            guard.protect(&project.root.join(script));
        }
        guard
    }

    /// Applies the same limits to `root`, the workspace's counterpart of the user's folder.
    pub fn in_workspace(self, root: PathBuf) -> Self {
        Self { root, ..self }
    }

    pub fn among(mut self, projects: Vec<Project>) -> Self {
        let own_root = self.projects[0].root.clone();
        self.projects.extend(
            projects
                .into_iter()
                .filter(|project| project.root != own_root),
        );
        self
    }

    /// Expands `read_paths` into `readable`. This blocks, because it may search folders.
    pub fn complete(mut self) -> Result<Self> {
        for pattern in &self.read_paths {
            let pattern = sources::with_home(&self.source, pattern);
            for path in tree::matches(&pattern.to_string_lossy()) {
                if home::is_home_or_above(&path) {
                    return Err(invalid!(
                        "`read_paths` names {}, which holds all of your home folder; name the \
                         folders that the agent needs",
                        path.display()
                    ));
                }
                self.readable.push(path);
            }
        }
        Ok(self)
    }

    /// Protects every routine's file and the files that it names. This blocks, because it reads
    /// them all.
    pub fn protect_all_routines(&mut self) {
        for project in std::mem::take(&mut self.projects) {
            self.protect(&project.routines());
            for script in super::mcp::scripts(&project.root) {
                self.protect(&script);
            }
            let loaded = routine_files::load_all(&project.routines(), |_, loaded| loaded.ok());
            for loaded in loaded.into_iter().flatten().flatten() {
                self.protect(&loaded.path);
                self.protect_files_of(&project, &loaded.routine);
            }
        }
    }

    fn protect_files_of(&mut self, project: &Project, routine: &Routine) {
        for path in sources::files_named_by(project, routine) {
            self.protect(&path);
        }
    }

    /// Protects `path`. If it is a symlink, both the link and its target are protected.
    fn protect(&mut self, path: &Path) {
        let with_real_folder = path
            .parent()
            .zip(path.file_name())
            .map(|(folder, name)| real(folder).join(name));
        for spelling in [path.to_owned(), real(path)]
            .into_iter()
            .chain(with_real_folder)
        {
            let inner = spelling
                .strip_prefix(&self.source)
                .ok()
                .and_then(glob::normal);
            self.named.extend(
                inner
                    .filter(|inner| inner != Path::new(""))
                    .map(|inner| lower_case(&inner)),
            );
        }
    }

    pub fn is_in_a_workspace(&self) -> bool {
        self.root != self.source
    }

    /// Whether `path`, relative to the root, may hold secrets or belongs to apx.
    pub fn is_private(&self, path: &Path) -> bool {
        self.is_private_under(&self.root, path)
    }

    /// Like `is_private`, for a `path` relative to `folder`. Private names within `folder`'s own
    /// path do not count.
    pub fn is_private_under(&self, folder: &Path, path: &Path) -> bool {
        let has_private_name = lower_case(path).iter().any(|part| {
            let name = part.to_string_lossy();
            name.starts_with(".env.") || name.ends_with(".env") || PRIVATE.contains(&&*name)
        });
        let full = folder.join(path);
        // A workspace is inside apx's state folder, but its files do not belong to apx.
        let is_in_workspace = self.is_in_a_workspace() && full.starts_with(&self.root);
        has_private_name || (!is_in_workspace && self.own.iter().any(|own| full.starts_with(own)))
    }

    /// Whether writing `path` could turn a folder into an apx project or a git repository. apx and
    /// git look for these files wherever they are started, and run what the files name.
    fn makes_a_project_or_a_repository(&self, path: &Path) -> bool {
        let lower = lower_case(path);
        let name = lower.file_name().unwrap_or_default().to_string_lossy();
        let folder = path.parent().unwrap_or(path);
        let is_a_routine =
            lower_case(folder).ends_with("routines") && routine_files::name_of(&name).is_some();
        let is_head = path.ends_with("HEAD") || (cfg!(target_os = "macos") && name == "head");
        is_a_routine
            || is_head
            || lower.iter().any(|part| part == ".apc")
            || (name == "config" && self.source.join(folder).join("HEAD").exists())
    }

    pub fn is_protected(&self, path: &Path) -> bool {
        // Outside a workspace, `.gitignore` decides what the agent may read.
        let is_ignore_file = lower_case(path).ends_with(".gitignore") && !self.is_in_a_workspace();
        is_ignore_file
            || self.makes_a_project_or_a_repository(path)
            || lower_case(path)
                .ancestors()
                .any(|part| self.named.contains(part))
            || self.protect_globs.covers(path)
    }

    /// Whether a symlink at `path` would redirect an entry of `read_paths`.
    pub fn leads_to_read_paths(&self, path: &Path) -> bool {
        let place = self.source.join(path);
        let mut named = self
            .read_paths
            .iter()
            .map(|pattern| sources::with_home(&self.source, glob::fixed_part(pattern)));
        named.any(|named| named.starts_with(&place))
    }

    /// Returns the entry of `readable` that contains `path`, with symlinks resolved. `path` must
    /// already be resolved.
    pub fn readable_around(&self, path: &Path) -> Option<PathBuf> {
        self.readable
            .iter()
            .map(|readable| real(readable))
            .find(|readable| path.starts_with(readable))
    }

    pub fn is_in_write_paths(&self, path: &Path) -> bool {
        self.write_globs.covers(path)
    }

    /// Whether `write_paths` names `path` specifically. A pattern that covers the whole project
    /// does not count, and neither do installed packages below a named folder.
    pub fn is_named_for_writing(&self, path: &Path) -> bool {
        self.write_paths.iter().any(|pattern| {
            let place = glob::fixed_part(pattern);
            let is_anywhere =
                glob::is_everything(pattern) || (place == Path::new("") && pattern.contains("**"));
            let below = path.strip_prefix(&place).unwrap_or(path);
            !is_anywhere
                && !below.ancestors().any(is_tool_folder)
                && Paths::new([pattern.as_str()]).covers(path)
        })
    }

    /// Whether `read_paths` or `write_paths` names this absolute path in the user's files.
    pub fn names(&self, path: &Path) -> bool {
        self.readable
            .iter()
            .any(|readable| path.starts_with(readable))
            || self.readable_around(path).is_some()
            || path
                .strip_prefix(&self.source)
                .is_ok_and(|inner| self.is_named_for_writing(inner))
    }

    /// Like `names`, but also true for a folder that contains something that is named.
    pub fn names_part_of(&self, path: &Path) -> bool {
        let places = self
            .write_paths
            .iter()
            .map(|pattern| self.source.join(glob::fixed_part(pattern)));
        self.names(path)
            || places
                .chain(self.readable.clone())
                .any(|place| place.starts_with(path))
    }
}
