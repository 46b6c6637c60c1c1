//! `apx daemon`: runs, starts, stops and inspects the daemon.

use super::{Code, Context, service};
use crate::daemon::log::Style;
use crate::error::{Result, failed};
use crate::pipeline::{Run, RunState};
use crate::service::{Manager, control};
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::store::presence::Presence;
use crate::store::{Reader, presence};
use crate::sys::clock;
use crate::sys::term::{hint, say};
use crate::text::time::{self, MILLISECOND};
use crate::{report, text};
use serde_json::json;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run in this terminal until Ctrl-C. With --project, serve that project alone
    Run {
        /// Log only to the file that `apx log` reads
        #[arg(long)]
        quiet: bool,
        #[arg(long, hide = true)]
        detach: bool,
    },
    /// Start in the background, through the service manager if the service is installed
    Start,
    /// Let running work finish, then stop
    Stop(Stopping),
    /// Stop, then start
    Restart(Stopping),
    /// Read the settings and the routines again now
    Reload,
    /// Say whether it is running; exits 3 if not
    Status,
    /// Show its log
    Logs(super::log::Args),
    /// Have systemd or launchd start it at login and after a crash
    InstallService {
        /// Only print the unit
        #[arg(long)]
        print: bool,
        /// With --print: systemd or launchd [default: this system's]
        #[arg(long, requires = "print")]
        manager: Option<Manager>,
    },
    /// Stop the service and remove it
    UninstallService,
    /// Say what the service manager knows; exits 3 unless the service is running
    ServiceStatus,
}

#[derive(clap::Args)]
pub struct Stopping {
    /// First wait, however long, for a moment in which it has no run at work
    #[arg(long)]
    when_idle: bool,
}

/// Stops the daemon. Returns whether it was running, and the runs that the stop interrupted.
async fn stop(home: &Home, how: &Stopping) -> Result<(bool, Vec<Run>)> {
    let mut at_work = Presence::running(home).unwrap_or_default();
    if how.when_idle && !at_work.is_empty() {
        hint!("waiting until no run is at work");
    }
    while how.when_idle && !at_work.is_empty() {
        clock::sleep(MILLISECOND * 100).await;
        at_work = Presence::running(home)?;
    }
    let asked = clock::now();
    let was_running = control::stop(home).await?;
    let cut = if was_running {
        Reader::open(&home.state)
            .and_then(|db| db.unended_runs())
            .unwrap_or_default()
    } else {
        Vec::new()
    };
    let was_cut = |run: &Run| match run.state {
        RunState::Interrupted { at } | RunState::InterruptedInEffect { at, .. } => at >= asked,
        _ => false,
    };
    let cut: Vec<Run> = cut.into_iter().filter(was_cut).collect();
    for run in &cut {
        let fate = run
            .error()
            .unwrap_or_else(|| "the next daemon resumes it".into());
        hint!(
            "cut off run {} of {}/{}: {}",
            run.id,
            run.project,
            run.routine,
            text::printable(&fate)
        );
    }
    if !cut.is_empty() {
        hint!("--when-idle waits for work to end; `drain_timeout` in config.yaml gives it longer");
    }
    Ok((was_running, cut))
}

/// Returns a message if no daemon serves the project, so that its routines will not run by
/// themselves.
pub fn why_unserved(db: &Reader, project: &Project) -> Result<Option<String>> {
    Ok(match Presence::find(db)? {
        Some(daemon) if daemon.serves(project) => None,
        _ if !project.registered => Some(
            "this project is not registered, so no daemon serves it; run `apx project add`".into(),
        ),
        Some(daemon) => Some(format!(
            "the daemon serves only `{}`; start it again without --project",
            daemon.only.unwrap_or_default()
        )),
        None => Some(
            "no daemon is running; start one with `apx daemon start`, or for good with `apx \
             daemon install-service`"
                .into(),
        ),
    })
}

pub async fn run(context: &Context, command: Command) -> Result<Code> {
    let home = &context.home;
    match command {
        Command::Run { quiet, detach } => {
            if detach {
                let _ = rustix::process::setsid();
            }
            let style = if quiet {
                Style::FileOnly
            } else if context.json {
                Style::Json
            } else {
                Style::Text
            };
            crate::daemon::run(home.clone(), context.choice.as_deref(), style)
                .await
                .map(|()| 0)
        }
        Command::Start | Command::Restart(_) => {
            context.settings()?;
            let mut only = context.choice.clone();
            if let Command::Restart(how) = &command {
                only = only.or(Presence::of_home(home)?.and_then(|daemon| daemon.only));
                stop(home, how).await?;
            }
            control::start(home, only.as_deref()).await?;
            status(context)
        }
        Command::Stop(how) => {
            let (was_running, cut) = stop(home, &how).await?;
            let cut: Vec<_> = cut.iter().map(report::brief).collect();
            context.report(
                json!({ "running": false, "was_running": was_running, "cut_off": cut }),
                || {
                    say!(
                        "the daemon {}",
                        if was_running {
                            "has stopped"
                        } else {
                            "is not running"
                        }
                    )
                },
            )
        }
        Command::Reload => {
            context.settings()?;
            if !presence::signal(home, rustix::process::Signal::HUP)? {
                return Err(failed!(
                    "the daemon is not running; start it with `apx daemon start`"
                ));
            }
            context.report(json!({ "signalled": true }), || {
                say!("the daemon was asked to reload")
            })
        }
        Command::Status => status(context),
        Command::Logs(args) => super::log::run(context, args).await,
        Command::InstallService { print, manager } => {
            service::install(context, print, manager).await
        }
        Command::UninstallService => service::uninstall(context).await,
        Command::ServiceStatus => service::status(context),
    }
}

fn status(context: &Context) -> Result<Code> {
    let Some(daemon) = Presence::of_home(&context.home)? else {
        context.report(json!({ "running": false }), || {
            say!("the daemon is not running; start it with `apx daemon start`")
        })?;
        return Ok(3);
    };
    let value = json!({
        "running": true,
        "pid": daemon.pid,
        "started_at": report::json_time(daemon.started_at),
        "version": daemon.version,
        "project": daemon.only,
        "listen": daemon.listen,
    });
    context.report(value, || {
        let pid = daemon.pid.map_or("unknown".into(), |pid| pid.to_string());
        let since = daemon.started_at.map_or("starting".into(), |at| {
            format!("started {}", time::relative(at, clock::now()))
        });
        say!(
            "the daemon is running (pid {pid}, {since}), and serves {}",
            daemon
                .only
                .as_ref()
                .map_or("every registered project".into(), |only| format!(
                    "only `{only}`"
                ))
        );
        if let Some(address) = &daemon.listen {
            say!("webhooks: http://{address}/hooks/PROJECT/ROUTINE");
        }
    })
}

/// Warns if a routine has a schedule or a trigger, but its project is not registered and no daemon
/// serves it.
pub fn warn_if_unregistered(
    context: &Context,
    project: &Project,
    runs_by_itself: bool,
) -> Result<()> {
    if runs_by_itself
        && !project.registered
        && let Some(note) = why_unserved(context.store()?.read(), project)?
    {
        hint!("warning: {note}");
    }
    Ok(())
}
