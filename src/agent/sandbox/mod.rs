//! The sandbox in which `run_shell`, a coding agent, and the checks of an agent that writes run.
//!
//! A step opens one [`Sandbox`], which has a fresh home and `/tmp`, and wraps each of its commands
//! in it. `mounts` says which files those see. `bubblewrap` on Linux, or `macos`, holds them to
//! that, and leaves them no network. Their one way out is the `proxy`, which apx serves, and which
//! the `relay` inside the sandbox joins to a loopback port.

mod bubblewrap;
mod macos;
mod mounts;
mod proxy;
mod refusals;
pub mod relay;
mod toolchains;

use super::Guard;
use super::workspace::Workspace;
use crate::error::{At, Result, failed};
use crate::settings::home;
use crate::sys::http::PROXY_VARIABLES;
use crate::sys::process::{Launch, REPORT_VARIABLE};
use crate::sys::{files, task, tree};
use mounts::{Access, Mounts};
use proxy::Proxy;
pub use proxy::Upstream;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

const IS_LINUX: bool = cfg!(target_os = "linux");

/// They name the authorities that the user trusts, which a command needs for any of its `hosts`.
const CERTIFICATE_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
];

/// What a step's sandbox is made from.
#[derive(Clone)]
pub struct Limits {
    /// For the sandbox's own files. It is removed with the sandbox.
    pub folder: PathBuf,
    pub guard: Guard,
    /// Without one the step sees the project, and what it writes there is dropped.
    pub workspace: Option<Workspace>,
    pub hosts: Vec<String>,
    /// The files that the step's line of shell names as its program or its script.
    pub scripts: Vec<PathBuf>,
    /// `APX_RUN_DIR`.
    pub shared_folder: PathBuf,
    /// The running binary.
    pub apx: PathBuf,
}

pub struct Sandbox {
    limits: Limits,
    mounts: RefCell<Mounts>,
    proxy: Proxy,
    /// The links that the shared folder had before the step.
    earlier_links: BTreeSet<(PathBuf, PathBuf)>,
    /// A note for each path or port that a command missed.
    missed: RefCell<BTreeSet<String>>,
    /// The folder in which the last command started.
    cwd: RefCell<PathBuf>,
    /// The commands get TERM when this is closed.
    stop_socket: Cell<Option<tokio::net::UnixListener>>,
    when_closed: Cell<Option<Box<dyn FnOnce() + Send>>>,
}

/// Fails, with the step that mends it, if no sandbox with these limits can start here.
pub fn require_available(guard: &Guard, has_workspace: bool) -> Result<()> {
    if !has_workspace {
        Mounts::default().add_project(guard)?;
    }
    if IS_LINUX {
        bubblewrap::require_available()
    } else {
        macos::require_available()
    }
}

impl Limits {
    fn home(&self) -> PathBuf {
        self.folder.join("home")
    }

    fn tmp(&self) -> PathBuf {
        self.folder.join("tmp")
    }

    /// Where the default shell says why it stopped.
    fn reports(&self) -> PathBuf {
        self.folder.join("reports")
    }

    fn sockets(&self) -> PathBuf {
        self.folder.join("sockets")
    }

    /// On Linux the fresh home stands where the user's does, so toolchains keep their paths.
    fn home_inside(&self) -> PathBuf {
        match home::user_home() {
            Ok(home) if IS_LINUX && home.parent().is_some() && home.is_absolute() => home,
            _ => self.home(),
        }
    }

    /// Makes the sandbox's folders, and works out what it shows. `path` is the commands' PATH.
    fn prepare(&self, path: &OsString) -> Result<Mounts> {
        tree::remove(&self.folder).at("remove", &self.folder)?;
        for folder in [self.home(), self.tmp(), self.reports(), self.sockets()] {
            files::private_dir(&folder)?;
        }
        // A login shell, such as Codex starts, would else take the system's PATH.
        let profile = format!(
            "export PATH={}\n",
            crate::text::shell_quote(&path.to_string_lossy())
        );
        std::fs::write(self.home().join(".profile"), profile).at("write in", self.home())?;
        let identity = "[user]\nname = apx\nemail = apx@localhost\n";
        std::fs::write(self.home().join(".gitconfig"), identity).at("write in", self.home())?;

        let mut mounts = Mounts::of(self, path)?;
        if IS_LINUX {
            bubblewrap::try_out(&mut mounts)?;
        } else {
            macos::link_toolchains(&mounts, &self.home())?;
        }
        Ok(mounts)
    }
}

impl Sandbox {
    /// `launch` is how the step's commands would start without it.
    pub async fn open(mut limits: Limits, launch: &Launch) -> Result<Self> {
        let path = launch.path();
        let prepare = move || {
            limits.guard = limits.guard.complete()?;
            Ok((limits.prepare(&path)?, limits))
        };
        let (mounts, limits) = task::off_thread(prepare).await?;
        let mut stop_socket = None;
        let proxy = if IS_LINUX {
            stop_socket = Some(relay::listen(&limits.sockets(), relay::STOP_SOCKET)?);
            Proxy::behind_relay(&limits.sockets(), &limits.hosts)?
        } else {
            Proxy::on_loopback(&limits.hosts).await?
        };
        Ok(Self {
            earlier_links: links_in(&limits.shared_folder),
            mounts: RefCell::new(mounts),
            proxy,
            missed: RefCell::default(),
            cwd: RefCell::default(),
            stop_socket: Cell::new(stop_socket),
            when_closed: Cell::default(),
            limits,
        })
    }

    /// The fresh home, as apx finds it.
    pub fn home(&self) -> PathBuf {
        self.limits.home()
    }

    /// The same, as the commands find it.
    pub fn home_inside(&self) -> PathBuf {
        self.limits.home_inside()
    }

    pub fn allow_host(&self, host: &str) -> Result<()> {
        self.proxy.allow(host)
    }

    pub fn allow_writing(&self, folder: &Path) {
        self.mounts.borrow_mut().add(Access::Write, folder, folder);
    }

    /// For what must wait until no command can change the sandbox's files, and before they go.
    pub fn when_closed(&self, work: impl FnOnce() + Send + 'static) {
        self.when_closed.set(Some(Box::new(work)));
    }

    /// Gives the address at which the commands reach this model, with no key of their own.
    pub fn serve_model(&self, upstream: Upstream) -> String {
        self.proxy.serve_model(upstream)
    }

    /// The command that runs `inner` in the sandbox, with its folder and its variables.
    pub fn wrap(&self, inner: &Command) -> Result<Command> {
        let cwd = inner
            .get_current_dir()
            .ok_or_else(|| failed!("the command has no folder"))?;
        self.cwd.replace(cwd.into());
        let mut mounts = self.mounts.borrow().clone();
        let variables: Vec<_> = inner
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect();
        for (name, file) in &variables {
            let name = name.to_string_lossy();
            if name.starts_with("APX_")
                && name.ends_with("_FILE")
                && self.is_an_output(file.as_ref())
            {
                mounts.read(file.as_ref());
            }
        }
        let mut command = if IS_LINUX {
            let mut command = bubblewrap::command(&mounts, cwd)?;
            relay::add_to(
                &mut command,
                &self.limits.apx,
                &self.proxy.forwarded_ports(),
            );
            command
        } else {
            macos::command(&mounts, &self.proxy, &self.limits.folder)?
        };
        command
            .arg(inner.get_program())
            .args(inner.get_args())
            .current_dir(cwd);
        command.env_clear().envs(variables);
        self.set_variables(&mut command);
        Ok(command)
    }

    /// A step with the id `x_file` has a variable of the same name as such a file's, and may print
    /// any path.
    fn is_an_output(&self, file: &Path) -> bool {
        file.parent() == self.limits.shared_folder.parent() && file.is_file()
    }

    fn set_variables(&self, command: &mut Command) {
        let tmp = if IS_LINUX {
            "/tmp".into()
        } else {
            self.limits.tmp()
        };
        command.env("HOME", self.home_inside()).env("TMPDIR", tmp);
        command.env(REPORT_VARIABLE, self.limits.reports().join("report"));
        for name in PROXY_VARIABLES {
            if name.eq_ignore_ascii_case("NO_PROXY") {
                command.env(name, self.proxy.direct_hosts());
            } else {
                command.env(name, self.proxy.address());
            }
        }
        // Node.js takes no proxy from the environment without it.
        command.env("NODE_USE_ENV_PROXY", "1");
        // Or each `npm test` would leave a note about a refused host.
        command.env("NPM_CONFIG_UPDATE_NOTIFIER", "false");
        for name in CERTIFICATE_VARIABLES
            .iter()
            .chain(toolchains::FOLDER_VARIABLES)
        {
            let is_set = command.get_envs().any(|(set, _)| set == *name);
            if !is_set && let Some(value) = std::env::var_os(name) {
                command.env(name, value);
            }
        }
    }

    /// Sends TERM to every process in it, and says whether it could.
    pub fn ask_to_stop(&self) -> bool {
        self.stop_socket.take().is_some()
    }

    /// Looks through what a command printed for paths and ports that the sandbox kept from it.
    pub fn read_errors(&self, printed: &str) {
        let found = refusals::in_text(
            printed,
            &self.cwd.borrow(),
            &self.limits,
            &self.mounts.borrow(),
        );
        let mut missed = self.missed.borrow_mut();
        let room = refusals::MAX_NOTES.saturating_sub(missed.len());
        missed.extend(found.into_iter().take(room));
    }

    /// For a step whose processes have ended. Gives notes for its record.
    pub async fn close(self) -> Vec<String> {
        let mut notes: Vec<String> = self
            .proxy
            .refused()
            .iter()
            .map(|host| refusals::of_host(host))
            .collect();
        notes.extend(self.missed.take());
        let Limits {
            folder,
            shared_folder,
            workspace,
            ..
        } = self.limits;
        // A later command of the user's would follow it, and read or write what this step could
        // not.
        for (link, _) in links_in(&shared_folder).difference(&self.earlier_links) {
            let _ = std::fs::remove_file(shared_folder.join(link));
            notes.push(format!(
                "warning: its link {} in $APX_RUN_DIR was removed",
                link.display()
            ));
        }
        let last_work = self.when_closed.take();
        let remove = move || {
            if let Some(work) = last_work {
                work();
            }
            tree::remove(&folder).at("remove", &folder)?;
            if let (None, Some(parent)) = (workspace, folder.parent()) {
                std::fs::remove_dir(parent).at("remove", parent)?;
            }
            Ok(())
        };
        // Whatever this leaves goes with the run's workspace.
        let _ = task::off_thread(remove).await;
        notes
    }
}

/// Each link in a folder, with its target.
fn links_in(folder: &Path) -> BTreeSet<(PathBuf, PathBuf)> {
    let mut links = BTreeSet::new();
    tree::walk(folder, Path::new(""), &mut |path, metadata| {
        if metadata.is_symlink() {
            links.insert((
                path.into(),
                folder.join(path).read_link().unwrap_or_default(),
            ));
        }
        true
    });
    links
}
