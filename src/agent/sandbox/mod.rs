//! The sandbox for `run_shell`, coding agents, and the checks of an agent that writes.
//!
//! A step opens one [`Sandbox`], which has a fresh home and `/tmp`, and wraps each of its commands
//! in it. `mounts` decides which files the commands see. `bubblewrap` on Linux, or `macos`,
//! enforces that and cuts off the network. The only way out is the `proxy`, which apx serves. On
//! Linux, the `relay` inside the sandbox connects a loopback port to it.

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

/// These variables name the user's trusted CA certificates, which commands need to reach `hosts`.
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
    /// The folder for the sandbox's own files. It is removed when the sandbox closes.
    pub folder: PathBuf,
    pub guard: Guard,
    /// If this is `None`, the step sees the project itself, and its writes there are discarded.
    pub workspace: Option<Workspace>,
    pub hosts: Vec<String>,
    /// The programs and scripts that the step's command line names.
    pub scripts: Vec<PathBuf>,
    /// The folder that `APX_RUN_DIR` names.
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
    /// Closing this socket makes the relay send TERM to the commands.
    stop_socket: Cell<Option<tokio::net::UnixListener>>,
    when_closed: Cell<Option<Box<dyn FnOnce() + Send>>>,
}

/// Fails, with advice on how to fix it, if a sandbox with these limits cannot start here.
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

    /// The folder in which the default shell reports why it stopped.
    fn reports(&self) -> PathBuf {
        self.folder.join("reports")
    }

    fn sockets(&self) -> PathBuf {
        self.folder.join("sockets")
    }

    /// The home's path inside the sandbox. On Linux it is mounted over the user's home, so that
    /// toolchains keep their paths.
    fn home_inside(&self) -> PathBuf {
        match home::user_home() {
            Ok(home) if IS_LINUX && home.parent().is_some() && home.is_absolute() => home,
            _ => self.home(),
        }
    }

    /// Creates the sandbox's folders and computes its mounts. `path` is the commands' PATH.
    fn prepare(&self, path: &OsString) -> Result<Mounts> {
        tree::remove(&self.folder).at("remove", &self.folder)?;
        for folder in [self.home(), self.tmp(), self.reports(), self.sockets()] {
            files::private_dir(&folder)?;
        }
        // Otherwise a login shell, such as Codex starts, would reset PATH to the system's.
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
    /// Opens a sandbox. `launch` is how the step's commands would start without one.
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

    /// The fresh home's path outside the sandbox.
    pub fn home(&self) -> PathBuf {
        self.limits.home()
    }

    /// The fresh home's path inside the sandbox.
    pub fn home_inside(&self) -> PathBuf {
        self.limits.home_inside()
    }

    pub fn allow_host(&self, host: &str) -> Result<()> {
        self.proxy.allow(host)
    }

    pub fn allow_writing(&self, folder: &Path) {
        self.mounts.borrow_mut().add(Access::Write, folder, folder);
    }

    /// Registers `work` to run on close, after the commands have ended and before the sandbox's
    /// files are removed.
    pub fn when_closed(&self, work: impl FnOnce() + Send + 'static) {
        self.when_closed.set(Some(Box::new(work)));
    }

    /// Serves a model through the gateway. Returns the URL at which commands reach it without a
    /// key.
    pub fn serve_model(&self, upstream: Upstream) -> String {
        self.proxy.serve_model(upstream)
    }

    /// Returns a command that runs `inner` in the sandbox, with the same folder and variables.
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

    /// Whether `file` really is a stored output of the run. The variable's name does not prove it:
    /// a step with the id `x_file` also gets a `_FILE` variable, and may print any path.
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
        // Without this, Node.js ignores the proxy variables.
        command.env("NODE_USE_ENV_PROXY", "1");
        // Otherwise npm's update check would add a note about a refused host to every `npm test`.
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

    /// Asks the relay to send TERM to every process in the sandbox. Returns false if there is no
    /// relay, as on macOS, or if it was already asked.
    pub fn ask_to_stop(&self) -> bool {
        self.stop_socket.take().is_some()
    }

    /// Scans a command's output for paths and ports that the sandbox denied it, and keeps notes.
    pub fn note_denials(&self, printed: &str) {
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

    /// Cleans up after the step's processes have ended. Returns notes for the step's record.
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
        // Remove new symlinks. A later command outside the sandbox would follow them, and read or
        // write what this step could not.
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
        // If this fails, the leftovers are removed with the run's workspace.
        let _ = task::off_thread(remove).await;
        notes
    }
}

/// Lists every symlink under `folder`, with its target.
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
