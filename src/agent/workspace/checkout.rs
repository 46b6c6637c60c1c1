//! Creates a workspace. It shares the project's git objects, and writes nothing in the project.

use std::path::{Path, PathBuf};

use super::{PLAIN_CONFIG, Workspace, copy, lfs, submodules, support};
use crate::agent::Guard;
use crate::error::{At, Result, failed};
use crate::sys::git::{self, Git};
use crate::sys::{files, tree};

/// Settings that describe the user's own checkout, or that run its hooks.
const NOT_COPIED: &[&str] = &[
    "core.bare",
    "core.worktree",
    "core.repositoryformatversion",
    "core.hookspath",
    "core.fsmonitor",
    "core.sparsecheckout",
    "core.splitindex",
    "core.filemode",
    "core.ignorecase",
    "core.symlinks",
    "core.sharedrepository",
    "extensions.",
    "include.",
    "includeif.",
    "index.",
    "hook.",
    "maintenance.",
    "lfs.storage",
];

/// The user's settings that the agent's git keeps, so that it treats files as the user's git does.
const FOR_AN_AGENT: &[&str] = &[
    "user.name",
    "user.email",
    "core.autocrlf",
    "core.eol",
    "filter.lfs.",
];

impl Workspace {
    /// The folder of the git hooks that apx installs.
    pub(super) fn hooks(&self) -> PathBuf {
        self.folder.join("hooks")
    }

    /// Appends settings to `config` that turn off the user's hooks and git's background processes.
    /// The user's settings may load hooks from a folder that the agent can write.
    pub(super) fn disable_user_hooks(&self, config: &Path) -> Result<()> {
        let hooks = self
            .hooks()
            .to_string_lossy()
            .replace('\\', "\\\\")
            .replace('"', "\\\"");
        // If a setting appears twice, git uses the last.
        let settings = format!(
            "[core]\nhooksPath = \"{hooks}\"\nfsmonitor = false\n[gc]\nauto = 0\n[maintenance]\nauto = false\n"
        );
        files::append(config, &settings)
    }

    /// Checks out `pinned`, or else the project's current state, and returns that commit. Files
    /// that the checkout needs and the user's repository lacks are first committed to the run's own
    /// repository, except those that `guard` considers private.
    pub fn make(&self, pinned: Option<&str>, guard: &Guard) -> Result<String> {
        let checkout = self.checkout();
        tree::remove(&self.folder).at("remove", &self.folder)?;
        files::private_dir(&checkout)?;
        if pinned.is_none() {
            self.copy_project(guard)?;
        }
        let own = Git::within(&checkout);
        let project = Git::within(&self.source);
        let copy = own.with("GIT_DIR", self.copy());
        let has_copy = self.copy().exists();
        let is_committed = !has_copy || self.has_uncommitted_work();
        let origin = if is_committed { &project } else { &copy };
        let commit = (if has_copy { &copy } else { &project })
            .line(&[
                "rev-parse",
                "--verify",
                &format!("{}^{{commit}}", pinned.unwrap_or("HEAD")),
            ])
            .map_err(|_| failed!("{}", super::COMMIT_IS_GONE))?;
        borrow_history(origin, &checkout)?;
        if self.has_uncommitted_work() {
            let folders = [origin.path_of("objects")?, self.copy().join("objects")];
            let lines = folders
                .map(|folder| format!("{}\n", folder.display()))
                .concat();
            files::write_atomic(
                &checkout.join(".git/objects/info/alternates"),
                lines.as_bytes(),
                0o600,
            )?;
        }
        self.write_push_hook()?;
        lfs::share(&self.run_folder, &self.lfs_storage())?;
        self.disable_user_hooks(&checkout.join(".git/config"))?;
        let branch = origin.line(&["symbolic-ref", "--short", "HEAD"]).ok();
        self.copy_settings(&project, branch.as_deref())?;
        match &branch {
            Some(branch) => own.run(&["checkout", "--quiet", "--force", "-B", branch, &commit])?,
            None => own.run(&["checkout", "--quiet", "--force", "--detach", &commit])?,
        };
        if is_committed {
            self.fill_submodules(Path::new(""), &commit)?;
        }
        self.refuse_links_back(&own)?;
        files::private_dir(&checkout.join(&self.prefix))?;
        Ok(commit)
    }

    fn copy_project(&self, guard: &Guard) -> Result<()> {
        tree::remove(&self.copy()).at("remove", self.copy())?;
        // `apply` takes this lock too, so the copy never sees half of another run's change.
        let top = std::fs::File::open(&self.source).at("open", &self.source)?;
        top.lock_shared().at("lock", &self.source)?;
        if !self.is_committed()? {
            copy::commit(self, guard)
        } else if self.applies {
            self.commit_uncommitted_work(guard)
        } else {
            Ok(())
        }
    }

    /// Whether HEAD contains the project. It does not outside git, before the first commit, or if
    /// the repository does not track the folder.
    fn is_committed(&self) -> Result<bool> {
        if git::top_of(&self.source).is_none() {
            return Ok(false);
        }
        let project = Git::within(&self.source);
        Ok(project
            .run(&[
                "rev-parse",
                "--verify",
                &format!("HEAD:{}", self.prefix.display()),
            ])
            .is_ok())
    }

    /// Fails if an absolute symlink points back into the user's folder. An agent that wrote through
    /// it would change the user's own files unnoticed.
    fn refuse_links_back(&self, own: &Git) -> Result<()> {
        let checkout = self.checkout();
        let leads_back = |path: &&PathBuf| {
            let is_absolute = checkout
                .join(path)
                .read_link()
                .is_ok_and(|target| target.is_absolute());
            is_absolute
                && files::real(&checkout.join(path)).starts_with(&self.source)
                && !files::real(&checkout.join(path)).starts_with(&checkout)
        };
        match own.paths(&["ls-files", "-z"])?.iter().find(leads_back) {
            Some(link) => Err(failed!(
                "the link {} leads back into your own checkout; make it a relative one",
                link.display()
            )),
            None => Ok(()),
        }
    }

    /// Copies the user's identity, and the git settings that apply in their repository but would
    /// not apply here: its local ones, such as remotes, and those included for its folder.
    fn copy_settings(&self, project: &Git, branch: Option<&str>) -> Result<()> {
        let own = Git::within(&self.checkout());
        let here = settings(&own)?;
        let mut further = Vec::new();
        for setting in settings(project)? {
            let Setting { scope, key, value } = &setting;
            let is_of_another_branch = key.starts_with("branch.")
                && !key.starts_with(&format!("branch.{}.", branch.unwrap_or_default()));
            let is_left_out = is_of_another_branch
                || support::is_of_encryption(key)
                || NOT_COPIED.iter().any(|start| key.starts_with(start));
            if FOR_AN_AGENT.iter().any(|start| key.starts_with(start)) {
                own.run(&["config", key, value])?;
            } else if !is_left_out && (scope == "local" || !here.contains(&setting)) {
                further.push(setting);
            }
        }
        let repository = self.checkout().join(".git");
        std::fs::copy(repository.join("config"), repository.join(PLAIN_CONFIG))
            .at("write in", &repository)?;
        for Setting { key, value, .. } in further {
            let is_a_folder = key.starts_with("remote.")
                && key.ends_with("url")
                && self.source.join(&value).is_dir();
            let value = if is_a_folder {
                self.source.join(value)
            } else {
                PathBuf::from(value)
            };
            own.run(&["config", "--add", &key, &value.to_string_lossy()])?;
        }
        own.run(&[
            "config",
            lfs::STORAGE,
            &self.lfs_storage().to_string_lossy(),
        ])
        .map(drop)
    }

    /// Checks out each submodule that the user has checked out. Each stays a real repository until
    /// the agent starts, so that `git submodule update` in `setup` has nothing to do.
    fn fill_submodules(&self, parent: &Path, commit: &str) -> Result<()> {
        let parent_git = Git::within(&self.checkout().join(parent));
        for (path, commit) in submodules(&parent_git, commit)? {
            let path = parent.join(path);
            if !self.source.join(&path).join(".git").exists() {
                continue;
            }
            let files = self.checkout().join(&path);
            files::private_dir(&files)?;
            borrow_history(&Git::within(&self.source.join(&path)), &files)?;
            Git::within(&files).run(&["checkout", "--quiet", "--force", "--detach", &commit])?;
            self.fill_submodules(&path, &commit)?;
        }
        Ok(())
    }
}

#[derive(PartialEq)]
struct Setting {
    scope: String,
    key: String,
    value: String,
}

fn settings(git: &Git) -> Result<Vec<Setting>> {
    let listed = git.run(&["config", "--list", "-z", "--show-scope", "--includes"])?;
    let listed: Vec<_> = git::fields(&listed).map(String::from_utf8_lossy).collect();
    let read = |[scope, setting]: &[std::borrow::Cow<str>; 2]| {
        let (key, value) = setting.split_once('\n').unwrap_or((setting, "true"));
        Setting {
            scope: scope.to_string(),
            key: key.into(),
            value: value.into(),
        }
    };
    Ok(listed.as_chunks().0.iter().map(read).collect())
}

/// Makes `folder` a repository that has the branches, tags and objects of `origin`.
fn borrow_history(origin: &Git, folder: &Path) -> Result<()> {
    let format = origin.line(&["rev-parse", "--show-object-format"])?;
    Git::within(folder).run(&[
        "init",
        "--quiet",
        "--template=",
        &format!("--object-format={format}"),
    ])?;
    let own = folder.join(".git");
    let write = |name: &str, bytes: &[u8]| {
        let path = own.join(name);
        files::private_dir(path.parent().unwrap_or(&own))?;
        std::fs::write(&path, bytes).at("write", &path)
    };
    let common = origin.line(&["rev-parse", "--path-format=absolute", "--git-common-dir"])?;
    write(
        "objects/info/alternates",
        format!("{common}/objects\n").as_bytes(),
    )?;
    let refs = [
        "for-each-ref",
        "--format=%(objectname) %(refname)",
        "refs/heads",
        "refs/remotes",
        "refs/tags",
    ];
    write("packed-refs", &origin.run(&refs)?)?;
    for name in ["shallow", "info/exclude", "info/attributes"] {
        if let Ok(bytes) = std::fs::read(Path::new(&common).join(name)) {
            write(name, &bytes)?;
        }
    }
    Ok(())
}
