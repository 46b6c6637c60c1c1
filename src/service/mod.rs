//! The daemon as a service of the user's systemd or launchd.

pub mod control;
mod unit;

use crate::check::doctor::ServiceFacts;
use crate::error::{At, Result, failed};
use crate::settings::home::Home;
use crate::settings::{Settings, home};
use crate::sys::clock;
use crate::text::string_enum;
use crate::text::time::MILLISECOND;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};
pub use unit::proxies_left_out;

pub const NO_LINGER: &str =
    "the service stops when you log out; keep it running with `loginctl enable-linger`";
const UNIT: &str = "apx.service";
const LABEL: &str = "apx.daemon";

string_enum!(Manager { Systemd = "systemd", Launchd = "launchd" });

impl Manager {
    pub fn native() -> Self {
        if cfg!(target_os = "macos") {
            Self::Launchd
        } else {
            Self::Systemd
        }
    }
}

pub struct Service {
    pub manager: Manager,
    pub file: PathBuf,
}

fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program)
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .at("run", program)?;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    } else {
        Err(failed!(
            "`{program} {}` failed: {}",
            arguments.join(" "),
            crate::text::excerpt(&String::from_utf8_lossy(&output.stderr), 400)
        ))
    }
}

fn systemctl(arguments: &[&str]) -> Result<String> {
    run("systemctl", &[&["--user"], arguments].concat())
}

fn uid() -> String {
    rustix::process::getuid().as_raw().to_string()
}

fn launchd_target() -> String {
    format!("gui/{}/{LABEL}", uid())
}

impl Service {
    pub fn new(manager: Manager) -> Result<Self> {
        let home = home::user_home()?;
        let config = std::env::var_os("XDG_CONFIG_HOME")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute());
        let file = match manager {
            Manager::Systemd => config
                .unwrap_or_else(|| home.join(".config"))
                .join("systemd/user")
                .join(UNIT),
            Manager::Launchd => home
                .join("Library/LaunchAgents")
                .join(format!("{LABEL}.plist")),
        };
        Ok(Self { manager, file })
    }

    /// The installed service, if it is the one for this home.
    pub fn of(home: &Home) -> Option<Self> {
        let service = Self::new(Manager::native()).ok()?;
        let own = home
            .explicit
            .then(|| home.config.to_string_lossy().into_owned());
        (service.environment()?.remove("APX_HOME") == own).then_some(service)
    }

    pub fn facts(home: &Home, settings: &Settings) -> ServiceFacts {
        let service = Self::of(home);
        let installed = service.as_ref();
        let stops_at_logout = installed.is_some_and(|service| {
            service.manager == Manager::Systemd && service.lingers() == Some(false)
        });
        let environment = installed.and_then(Self::environment);
        ServiceFacts {
            is_launchd: Manager::native() == Manager::Launchd,
            is_active: installed.is_some_and(Self::is_active),
            linger_warning: stops_at_logout.then_some(NO_LINGER),
            environment: environment.unwrap_or_else(|| Self::planned_environment(home, settings)),
            file: service.map(|service| service.file),
        }
    }

    pub fn unit(&self, home: &Home, settings: &Settings) -> Result<String> {
        let exe = unit::stable_path(std::env::current_exe().at("find", "the apx binary")?);
        Ok(unit::render(
            self.manager,
            &exe.to_string_lossy(),
            &unit::environment(home, &settings.mask),
            settings.config.drain_timeout,
        ))
    }

    /// The variables that the installed unit sets.
    pub fn environment(&self) -> Option<BTreeMap<String, String>> {
        Some(unit::read_environment(
            self.manager,
            &std::fs::read_to_string(&self.file).ok()?,
        ))
    }

    /// Returns the environment that a service installed from this shell would have.
    pub fn planned_environment(home: &Home, settings: &Settings) -> BTreeMap<String, String> {
        unit::environment(home, &settings.mask)
    }

    pub fn check_manager(&self) -> Result<()> {
        let asked = match self.manager {
            Manager::Systemd => systemctl(&["daemon-reload"]),
            Manager::Launchd => run("launchctl", &["print", &format!("gui/{}", uid())]),
        };
        asked.map(drop).map_err(|error| {
            failed!(
                "{} does not answer for this user ({error}); run the daemon without it, with `apx \
                 daemon start`",
                self.manager
            )
        })
    }

    pub async fn install(&self, unit: &str) -> Result<()> {
        if self.file.exists() {
            self.stop().await?;
        }
        crate::sys::files::write_atomic(&self.file, unit.as_bytes(), 0o644)?;
        if self.manager == Manager::Systemd {
            systemctl(&["daemon-reload"])?;
            systemctl(&["enable", UNIT])?;
        }
        self.start()
    }

    /// Stops and removes the service. Returns whether it was installed.
    pub async fn uninstall(&self) -> Result<bool> {
        if !self.file.exists() {
            return Ok(false);
        }
        self.stop().await?;
        if self.manager == Manager::Systemd {
            systemctl(&["disable", UNIT])?;
        }
        std::fs::remove_file(&self.file).at("remove", &self.file)?;
        if self.manager == Manager::Systemd {
            systemctl(&["daemon-reload"])?;
        }
        Ok(true)
    }

    fn start(&self) -> Result<()> {
        let started = match self.manager {
            Manager::Systemd => systemctl(&["start", UNIT]),
            Manager::Launchd if run("launchctl", &["print", &launchd_target()]).is_ok() => {
                run("launchctl", &["kickstart", &launchd_target()])
            }
            Manager::Launchd => run(
                "launchctl",
                &[
                    "bootstrap",
                    &format!("gui/{}", uid()),
                    &self.file.to_string_lossy(),
                ],
            ),
        };
        started
            .map(drop)
            .map_err(|error| failed!("{error}; `apx log` may say why"))
    }

    async fn stop(&self) -> Result<()> {
        if self.manager == Manager::Systemd {
            return systemctl(&["stop", UNIT]).map(drop);
        }
        let _ = run("launchctl", &["bootout", &launchd_target()]);
        // `bootout` returns early, and a `bootstrap` before it has finished fails.
        for _ in 0..350 {
            if run("launchctl", &["print", &launchd_target()]).is_err() {
                return Ok(());
            }
            clock::sleep(MILLISECOND * 200).await;
        }
        Err(failed!(
            "launchd has not stopped the service; see `launchctl print {}`",
            launchd_target()
        ))
    }

    pub fn is_active(&self) -> bool {
        self.file.exists()
            && match self.manager {
                Manager::Systemd => systemctl(&["is-active", UNIT]).is_ok(),
                Manager::Launchd => run("launchctl", &["print", &launchd_target()])
                    .is_ok_and(|state| state.contains("state = running")),
            }
    }

    /// Has systemd keep the service running after the user logs out, and start it at boot.
    pub fn outlast_logout(&self) -> Result<()> {
        if self.manager != Manager::Systemd || self.lingers() == Some(true) {
            return Ok(());
        }
        let enabled = run("loginctl", &["enable-linger", &uid()]);
        if enabled.is_ok() && self.lingers() != Some(false) {
            return Ok(());
        }
        let why = enabled
            .err()
            .map_or("lingering is still off".into(), |error| error.to_string());
        Err(failed!(
            "the service is installed and running, but it would stop when you log out ({why}); \
             run `sudo loginctl enable-linger {}`",
            uid()
        ))
    }

    /// Returns whether systemd keeps the user's services after logout, or `None` if that is
    /// unknown.
    pub fn lingers(&self) -> Option<bool> {
        let asked = (self.manager == Manager::Systemd).then(|| {
            run(
                "loginctl",
                &["show-user", &uid(), "--property=Linger", "--value"],
            )
        });
        Some(asked?.ok()?.trim() == "yes")
    }
}
