//! Which of a project's files an agent may read and write.

use super::build_products::is_clutter;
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

/// What decides how apx, git and coding agents behave in a project.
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
/// Names that hold credentials, wherever they stand.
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
    /// The user's own folder. It is the root, unless that lies in a workspace.
    pub source: PathBuf,
    /// apx's own folders.
    pub own: Vec<PathBuf>,
    pub write_paths: Vec<String>,
    pub reads_only: bool,
    /// What `read_paths` names, as absolute paths. [`Self::complete`] finds it.
    pub readable: Vec<PathBuf>,
    /// The protected files that are known by name, from the root and in lower case, as macOS's
    /// file system ignores the case. They need not exist.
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
    /// For work in the user's own folder. `agent` is the routine's, as one of its stages has it.
    pub fn new(
        project: &Project,
        routine: &Routine,
        agent: Option<&AgentSpec>,
        config: &Config,
        home: &Home,
    ) -> Self {
        let root = sources::agent_root(project, routine);
        let config_folder = real(&home.config);
        // With APX_HOME set to the project itself, only apx's own files there are out of bounds.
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

    /// The same limits, for the folder of a workspace that stands for the user's.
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

    /// Finds what `read_paths` names. This may search folders, so it blocks.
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

    /// Protects every routine's file, and the files that each names. This reads them all, so it
    /// blocks.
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

    /// A link is protected, and so is what it points to.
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

    /// `path` starts at the root.
    pub fn is_private(&self, path: &Path) -> bool {
        self.is_private_under(&self.root, path)
    }

    /// `path` starts at `folder`, whose own name does not count.
    pub fn is_private_under(&self, folder: &Path, path: &Path) -> bool {
        let has_private_name = lower_case(path).iter().any(|part| {
            let name = part.to_string_lossy();
            name.starts_with(".env.") || name.ends_with(".env") || PRIVATE.contains(&&*name)
        });
        let full = folder.join(path);
        // A workspace lies in apx's state folder, and none of it is apx's own.
        let is_in_workspace = self.is_in_a_workspace() && full.starts_with(&self.root);
        has_private_name || (!is_in_workspace && self.own.iter().any(|own| full.starts_with(own)))
    }

    /// apx and git look in any folder that they are started in, and run what these files name.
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
        // In place, it decides what the agent may read.
        let is_ignore_file = lower_case(path).ends_with(".gitignore") && !self.is_in_a_workspace();
        is_ignore_file
            || self.makes_a_project_or_a_repository(path)
            || lower_case(path)
                .ancestors()
                .any(|part| self.named.contains(part))
            || self.protect_globs.covers(path)
    }

    /// Whether a link at this path would change what `read_paths` names.
    pub fn leads_to_read_paths(&self, path: &Path) -> bool {
        let place = self.source.join(path);
        let mut named = self
            .read_paths
            .iter()
            .map(|pattern| sources::with_home(&self.source, glob::fixed_part(pattern)));
        named.any(|named| named.starts_with(&place))
    }

    /// The folder or file of `read_paths` that has this path, both with their links resolved.
    pub fn readable_around(&self, path: &Path) -> Option<PathBuf> {
        self.readable
            .iter()
            .map(|readable| real(readable))
            .find(|readable| path.starts_with(readable))
    }

    pub fn is_in_write_paths(&self, path: &Path) -> bool {
        self.write_globs.covers(path)
    }

    /// Whether `write_paths` has this path by a name, and not as one part of the whole project or
    /// of the packages that are installed in a place that it names.
    pub fn is_named_for_writing(&self, path: &Path) -> bool {
        self.write_paths.iter().any(|pattern| {
            let place = glob::fixed_part(pattern);
            let is_anywhere =
                glob::is_everything(pattern) || (place == Path::new("") && pattern.contains("**"));
            let below = path.strip_prefix(&place).unwrap_or(path);
            !is_anywhere
                && !below.ancestors().any(is_clutter)
                && Paths::new([pattern.as_str()]).covers(path)
        })
    }

    /// Whether `read_paths` or `write_paths` names this absolute path of the user's.
    pub fn names(&self, path: &Path) -> bool {
        self.readable
            .iter()
            .any(|readable| path.starts_with(readable))
            || self.readable_around(path).is_some()
            || path
                .strip_prefix(&self.source)
                .is_ok_and(|inner| self.is_named_for_writing(inner))
    }

    /// The same, or something that lies in it.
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
