//! Starting and stopping the daemon, with a service manager or without one.

use super::Service;
use crate::error::{At, Result, failed, invalid};
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::store::presence::{self, Presence};
use crate::sys::clock;
use crate::sys::process::lock::DaemonLock;
use crate::text::time::{MILLISECOND, MINUTE};
use std::io::Read;
use std::process::{Command, Stdio};
use tokio::time::Instant;

pub async fn start(home: &Home, only: Option<&str>) -> Result<()> {
    if DaemonLock::holder(&home.state).is_some() {
        return Ok(());
    }

    if let Some(service) = Service::of(home) {
        if only.is_some() {
            return Err(invalid!(
                "the installed service serves every registered project; leave out --project"
            ));
        }
        service.start()?;
        return await_ready(home, || Ok(())).await;
    }
    let exe = std::env::current_exe().at("find", "the apx binary")?;
    let mut command = Command::new(&exe);
    command
        .args(["daemon", "run", "--quiet", "--detach"])
        .args(only.iter().flat_map(|only| ["--project", only]));
    // Leave the working folder, so that the daemon does not keep its disk from being unmounted.
    if only.is_none() {
        command.current_dir("/").envs([home.variable()]);
    }
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .at("start", &exe)?;
    await_ready(home, || {
        if child.try_wait().is_ok_and(|exit| exit.is_none())
            || DaemonLock::holder(&home.state).is_some()
        {
            return Ok(());
        }
        let mut said = String::new();
        child
            .stderr
            .take()
            .map(|mut stderr| stderr.read_to_string(&mut said));
        Err(failed!(
            "the daemon did not start: {}",
            said.trim().trim_start_matches("error: ")
        ))
    })
    .await
}

pub async fn await_ready(home: &Home, mut still_hopeful: impl FnMut() -> Result<()>) -> Result<()> {
    let until = Instant::now() + clock::std(MINUTE);
    while Presence::of_home(home)?.is_none_or(|daemon| daemon.started_at.is_none()) {
        still_hopeful()?;
        if Instant::now() > until {
            return Err(failed!(
                "the daemon is not ready after a minute; see {}",
                home.log_file().display()
            ));
        }
        clock::sleep(MILLISECOND * 20).await;
    }
    Ok(())
}

/// Stops the daemon, and waits for it to exit. Returns whether it was running.
pub async fn stop(home: &Home) -> Result<bool> {
    let was_running = DaemonLock::holder(&home.state).is_some();
    // Stop the service first. Its manager would restart the daemon after a signal, and may be about
    // to restart it after a crash.
    if let Some(service) = Service::of(home) {
        service.stop().await.or_else(|error| {
            if service.is_active() {
                Err(error)
            } else {
                Ok(())
            }
        })?;
    }
    presence::signal(home, rustix::process::Signal::TERM)?;
    let drain = Settings::load(home).map_or(MINUTE, |settings| settings.config.drain_timeout);
    let until = Instant::now() + clock::std(drain + MINUTE / 2);
    while DaemonLock::holder(&home.state).is_some() {
        if Instant::now() > until {
            return Err(failed!("the daemon has not stopped; see `apx log`"));
        }
        clock::sleep(MILLISECOND * 20).await;
    }
    Ok(was_running)
}
