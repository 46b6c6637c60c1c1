//! Making a workspace. It borrows the project's objects, and writes nothing in the project.

use std::path::{Path, PathBuf};

use super::{PLAIN_CONFIG, Workspace, copy, submodules};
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
];

/// Whatever starts later in the checkout runs no hook, even one that the user's own settings take
/// from a folder which the agent can write, and leaves no process behind.
pub(super) const QUIET: [(&str, &str); 4] = [
    ("core.hooksPath", "/dev/null"),
    ("core.fsmonitor", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
];

impl Workspace {
    /// Checks out `pinned`, or else the project's HEAD, and gives that commit. A project with no
    /// commit is first copied into a repository at `copy`, without what `guard` calls private.
    pub fn make(&self, pinned: Option<&str>, copy: &Path, guard: &Guard) -> Result<String> {
        let checkout = self.checkout();
        tree::remove(&self.folder).at("remove", &self.folder)?;
        files::private_dir(&checkout)?;
        let own = Git::within(&checkout);
        own.run(&["version"])?;

        let project = Git::within(&self.source);
        let is_committed = !(pinned.is_some() && copy.exists()) && self.is_committed()?;
        if !is_committed && pinned.is_none() {
            copy::commit(guard, &self.prefix, copy)?;
        }
        let origin = if is_committed {
            project.clone()
        } else {
            Git::within(&checkout).with("GIT_DIR", copy)
        };
        let commit = origin
            .line(&[
                "rev-parse",
                "--verify",
                &format!("{}^{{commit}}", pinned.unwrap_or("HEAD")),
            ])
            .map_err(|_| failed!("{}", super::COMMIT_IS_GONE))?;
        let format = origin.line(&["rev-parse", "--show-object-format"])?;
        own.run(&[
            "init",
            "--quiet",
            "--template=",
            &format!("--object-format={format}"),
        ])?;
        self.borrow_history(&origin)?;
        for (key, value) in QUIET {
            own.run(&["config", key, value])?;
        }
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

    /// Not so outside git, before the first commit, or in a folder that its repository does not
    /// track.
    fn is_committed(&self) -> Result<bool> {
        if git::top_of(&self.source).is_none() {
            return Ok(false);
        }
        let project = Git::within(&self.source);
        // A repository that git refuses to read must not pass for one with no commit.
        project.run(&["rev-parse", "--git-dir"])?;
        Ok(project
            .run(&[
                "rev-parse",
                "--verify",
                &format!("HEAD:{}", self.prefix.display()),
            ])
            .is_ok())
    }

    /// An agent that wrote through such a link would change the user's own files, unseen.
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

    fn borrow_history(&self, origin: &Git) -> Result<()> {
        let own = self.checkout().join(".git");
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

    /// The user's name, and then their repository's own settings, with its remotes.
    fn copy_settings(&self, project: &Git, branch: Option<&str>) -> Result<()> {
        let own = Git::within(&self.checkout());
        let listed = project.run(&["config", "--list", "-z", "--show-scope", "--includes"])?;
        let listed: Vec<_> = git::fields(&listed).map(String::from_utf8_lossy).collect();
        let mut local = Vec::new();
        for [scope, setting] in listed.as_chunks().0 {
            let (key, value) = setting.split_once('\n').unwrap_or((setting, "true"));
            let is_of_another_branch = key.starts_with("branch.")
                && !key.starts_with(&format!("branch.{}.", branch.unwrap_or_default()));
            if key.starts_with("user.") {
                own.run(&["config", key, value])?;
            } else if scope == "local"
                && !is_of_another_branch
                && !NOT_COPIED.iter().any(|start| key.starts_with(start))
            {
                local.push((key, value));
            }
        }
        let repository = self.checkout().join(".git");
        std::fs::copy(repository.join("config"), repository.join(PLAIN_CONFIG))
            .at("write in", &repository)?;
        for (key, value) in local {
            let is_a_folder = key.starts_with("remote.")
                && key.ends_with("url")
                && self.source.join(value).is_dir();
            let value = if is_a_folder {
                self.source.join(value)
            } else {
                PathBuf::from(value)
            };
            own.run(&["config", "--add", key, &value.to_string_lossy()])?;
        }
        Ok(())
    }

    /// Gives each submodule that the user has checked out its committed files.
    fn fill_submodules(&self, parent: &Path, commit: &str) -> Result<()> {
        for (path, commit) in submodules(&Git::within(&self.source.join(parent)), commit)? {
            let path = parent.join(path);
            let repository = self.source.join(&path).join(".git");
            if !repository.exists() {
                continue;
            }
            let files = self.checkout().join(&path);
            let index = self.folder.join("submodule.index");
            files::private_dir(&files)?;
            Git::apart(&repository, &files)
                .with("GIT_INDEX_FILE", &index)
                .run(&["read-tree", "--reset", "-u", &commit])?;
            tree::remove(&index).at("remove", &index)?;
            self.fill_submodules(&path, &commit)?;
        }
        Ok(())
    }
}
