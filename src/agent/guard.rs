//! Which of a project's files an agent may read and write.

use crate::routine::AgentSpec;
use crate::routine::{Prompt, Routine};
use crate::settings::config::Config;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::settings::sources;
use crate::sys::files::real;
use crate::text::glob::Paths;
use crate::text::shell;
use std::path::{Path, PathBuf};

/// What decides how apx, git and coding agents behave in a project.
pub const ALWAYS_PROTECTED: &[&str] = &[
    "routines",
    ".git",
    ".apc",
    ".mcp.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
];
/// Names that hold credentials, wherever they stand. The personal project's root is the user's
/// home.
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
];

#[derive(Clone)]
pub struct Guard {
    pub root: PathBuf,
    /// apx's own folders.
    pub own: Vec<PathBuf>,
    /// Relative to the root. They need not exist.
    pub named: Vec<PathBuf>,
    /// What decides how the routine runs and is not compared under the root, as when `cwd` lies
    /// outside the project. These paths are absolute.
    pub outside: Vec<PathBuf>,
    pub protect: Vec<String>,
    pub write_paths: Vec<String>,
    pub reads_only: bool,
    /// The top of the workspace that the root lies in.
    pub checkout: Option<PathBuf>,
    protect_globs: Paths,
    write_globs: Paths,
}

/// The files that a routine names for its handler.
fn prompts_and_schemas(routine: &Routine) -> impl Iterator<Item = &str> {
    routine.handler_models().flat_map(|spec| {
        let prompt = match &spec.prompt {
            Prompt::File(name) => Some(name.as_str()),
            Prompt::Text(_) => None,
        };
        let schema = spec
            .output_schema
            .as_ref()
            .and_then(|schema| schema.as_str());
        prompt.into_iter().chain(schema)
    })
}

impl Guard {
    /// `agent` is the routine's, as the stage in question has it.
    pub fn new(
        root: &Path,
        cwd: &Path,
        routine: &Routine,
        agent: Option<&AgentSpec>,
        config: &Config,
        home: &Home,
    ) -> Self {
        let root = real(root);
        let cwd = real(cwd);
        let lines = routine
            .shell_lines()
            .into_iter()
            .chain(config.notice_commands().map(|command| command.run.as_str()));
        let mut named: Vec<PathBuf> = lines
            .flat_map(shell::scripts)
            .map(|script| cwd.join(script))
            .collect();
        named.extend(prompts_and_schemas(routine).map(|name| root.join(name)));
        named.extend(ALWAYS_PROTECTED.iter().map(|name| root.join(name)));
        // A link is protected, and so is what it points to.
        let both = named.iter().flat_map(|path| [path.clone(), real(path)]);
        let mut named: Vec<PathBuf> = both
            .filter_map(|path| crate::text::glob::normal(path.strip_prefix(&root).ok()?))
            .filter(|path| path != Path::new(""))
            .collect();
        named.sort();
        named.dedup();
        let (protect, write_paths) = agent
            .map(|agent| (agent.protect.clone(), agent.write_paths.clone()))
            .unwrap_or_default();
        let config = real(&home.config);
        // With APX_HOME set to the project itself, only apx's own files there are out of bounds.
        let own = if root.starts_with(&config) {
            vec![config.join("config.yaml"), config.join("secrets.env")]
        } else {
            vec![config]
        };
        Self {
            own: own.into_iter().chain([real(&home.state)]).collect(),
            reads_only: agent.is_some_and(|agent| agent.reads_only),
            checkout: None,
            outside: Vec::new(),
            protect_globs: Paths::new(protect.iter().map(String::as_str)),
            write_globs: Paths::new(write_paths.iter().map(String::as_str)),
            root,
            named,
            protect,
            write_paths,
        }
    }

    /// For an agent that works beside the user's own files, wherever its root is.
    pub fn protect_project(&mut self, project: &Project, routine: &Routine, cwd: &Path) {
        let named = prompts_and_schemas(routine).map(|name| sources::locate(project, name));
        let settings = [".apc", ".mcp.json"].map(|name| project.root.join(name));
        let project_root = real(&project.root);
        let lines = routine.shell_lines();
        let scripts = lines
            .into_iter()
            .flat_map(shell::scripts)
            .map(|script| real(&cwd.join(script)))
            .filter(|path| {
                path.is_file() && (path.starts_with(&project_root) || self.is_own(path))
            });
        let all = named
            .chain(settings)
            .chain([project.routines()])
            .chain(scripts);
        self.outside = all
            .map(|path| real(&path))
            .filter(|path| !path.starts_with(&self.root) || self.is_own(path))
            .collect();
    }

    pub fn is_own(&self, path: &Path) -> bool {
        let full = self.root.join(path);
        // A workspace lies in apx's state folder, and none of it is apx's own.
        self.checkout.is_none() && self.own.iter().any(|own| full.starts_with(own))
    }

    pub fn is_private(&self, path: &Path) -> bool {
        let is_private = |name: &str| {
            name.starts_with(".env.") || name.ends_with(".env") || PRIVATE.contains(&name)
        };
        self.is_own(path)
            || path.ends_with(".git/config")
            || path
                .iter()
                .any(|part| is_private(&part.to_string_lossy().to_lowercase()))
    }

    /// Letter case is ignored, as macOS's file system ignores it.
    pub fn is_protected(&self, path: &Path) -> bool {
        let lower = |path: &Path| PathBuf::from(path.to_string_lossy().to_lowercase());
        let folded = lower(path);
        self.named
            .iter()
            .chain(&self.outside)
            .any(|named| folded.starts_with(lower(named)))
            || self.protect_globs.covers(path)
    }

    pub fn is_in_write_paths(&self, path: &Path) -> bool {
        self.write_globs.covers(path)
    }
}
