//! The command line. Each command parses and prints; the deciding is done elsewhere.

mod access;
mod audit;
mod backup;
mod board;
mod channel;
mod cluster;
mod confirm;
mod conventions;
mod daemon;
mod doctor;
mod first_tries;
mod foreground;
mod help;
mod import;
mod init;
mod log;
mod pause;
mod project;
mod prompt;
mod remote;
mod routine;
mod run;
mod secret;
mod send;
mod send_guard;
mod sent;
mod service;
mod sessions;
mod sources;
mod status;
mod telegram;
mod tint;
mod usage;

use crate::agent::sandbox::relay;
use crate::cluster::Link;
use crate::error::{Result, failed, invalid};
use crate::ops::projects;
use crate::report::remote::SharedView;
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::store::Store;
use crate::sys::clock;
use crate::sys::term::{self, Tint, hint};
use crate::text::time::{self, Moment};
use access::Access;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use jiff::Timestamp;
use std::cell::OnceCell;
use std::process::ExitCode;
use std::rc::Rc;

const EXAMPLES: &str = "\
Examples:
  apx guide                       learn to write a routine
  apx init                        make this folder a project, with starter routines
  apx routine run disk-report     run one now
  apx daemon install-service      keep them running in the background
  apx status                      see what ran and what needs you

Exit codes: 0 done, 1 failed, 2 bad usage or an invalid file, 3 a person is needed.";

/// Runs scheduled routines as small pipelines. It never sends twice, and never reports work that it
/// did not see.
#[derive(Parser)]
#[command(name = "apx", version, after_help = EXAMPLES, max_term_width = 110)]
struct Cli {
    /// The project's folder or name [default: the nearest folder upward with routines/, else the
    /// personal project]
    #[arg(long, global = true, value_name = "PATH|NAME", display_order = 900)]
    project: Option<String>,
    /// Print only JSON on stdout
    #[arg(long, global = true, display_order = 901)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print the one page that teaches how to write routines
    Guide,
    /// Make a folder a project, with starter routines
    Init(init::Args),
    /// Choose the folders that the daemon serves
    #[command(subcommand, alias = "projects")]
    Project(project::Command),
    /// Add, check, test, run and look at routines
    #[command(subcommand, visible_alias = "routines")]
    Routine(Box<routine::Command>),
    /// Look at runs, and act on those that need you
    #[command(subcommand, alias = "runs")]
    Run(run::Command),
    /// Run the scheduler, in this terminal or as a service
    #[command(subcommand)]
    Daemon(daemon::Command),
    /// Look at the machines that share routines
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// What needs you, what is running, what is next
    Status(status::Args),
    /// Start nothing for a while. No slot of that time is caught up
    Pause(pause::Args),
    /// End a pause
    Resume {
        /// [default: every routine]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
    /// Write the history, the settings and the personal routines to one file
    Backup {
        file: std::path::PathBuf,
        /// Put secrets.env in it too
        #[arg(long)]
        secrets: bool,
    },
    /// Make this home from a backup
    Restore { file: std::path::PathBuf },
    /// Serve a read-only web page of routines and runs
    Board(board::Args),
    /// Tokens and cost, by routine and day
    Usage(usage::Args),
    /// See Claude Code's and Codex's sessions, from their own logs
    Sessions(sessions::Args),
    /// Show the daemon's log
    #[command(visible_alias = "logs")]
    Log(log::Args),
    /// Find out why nothing happened
    Doctor,
    /// Print the entries of RSS, Atom and JSON feeds as lines of JSON, oldest first
    Feed(sources::feed::Args),
    /// Print a web page's article, or a part of the page, as Markdown
    Page(sources::page::Args),
    /// Print the mails of an IMAP folder as lines of JSON, and mark none as read
    Mail(sources::mail::Args),
    /// Print the events of iCalendar files as lines of JSON, by start
    Calendar(sources::calendar::Args),
    /// Send a message. Within a run and its retries, it goes to each channel once
    Send(send::Args),
    /// List the messages that routines have sent, newest first
    Sent(sent::Args),
    /// Add, list and try the channels that `apx send` reaches
    #[command(subcommand, alias = "channels")]
    Channel(channel::Command),
    /// Set up a Telegram bot, or send with Telegram's own options
    #[command(subcommand)]
    Telegram(telegram::Command),
    /// Keep keys and tokens in secrets.env
    #[command(subcommand, alias = "secrets")]
    Secret(secret::Command),
    /// Check that the record has not been altered
    #[command(subcommand)]
    Audit(audit::Command),
    /// Bring in routines from the Node.js APX or a crontab
    #[command(subcommand)]
    Import(import::Command),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, or write one for each command into DIR
    Man { dir: Option<std::path::PathBuf> },
    /// Print the JSON Schema of routine files, for editors
    Schema,
    #[command(hide = true)]
    SendOutbox,
    #[command(hide = true)]
    CheckSchema { file: Option<std::path::PathBuf> },
}

/// What the commands share. The store is opened on first use.
struct Context {
    home: Home,
    json: bool,
    choice: Option<String>,
    /// Whether the command only shows the record, and so must work even with a broken config.yaml.
    is_a_view: bool,
    store: OnceCell<Rc<Store>>,
    link: OnceCell<Rc<Link>>,
}

/// A command's exit code.
type Code = u8;

impl Context {
    fn store(&self) -> Result<&Rc<Store>> {
        if let Some(store) = self.store.get() {
            return Ok(store);
        }
        let store = Rc::new(Store::open(&self.home.state)?);
        Ok(self.store.get_or_init(|| store))
    }

    /// Returns the store after recovering the runs of dead runners, so that none still says
    /// `running`.
    async fn swept_store(&self) -> Result<&Rc<Store>> {
        let store = self.store()?;
        // A failed sweep is ignored, so that the record can still be read on a full disk.
        if crate::runner::recover::sweep(store)
            .await
            .is_ok_and(|found| !found.is_empty())
        {
            crate::store::presence::nudge(&self.home);
        }
        Ok(store)
    }

    fn settings(&self) -> Result<Settings> {
        if self.is_a_view {
            Settings::for_viewing(&self.home)
        } else if crate::runner::is_within_a_step() {
            Settings::in_force(&self.home)
        } else {
            Settings::load(&self.home)
        }
    }

    fn since(&self, text: &str) -> Result<Timestamp> {
        parse_since(text, &self.settings()?.zone())
    }

    /// Returns the link to the cluster, which connects only when a shared routine needs it.
    fn link(&self) -> Result<&Rc<Link>> {
        if let Some(link) = self.link.get() {
            return Ok(link);
        }
        let link = Rc::new(Link::new(&self.home, &self.settings()?));
        Ok(self.link.get_or_init(|| link))
    }

    /// Asks Temporal about the shared routines, if this machine is in a cluster.
    async fn shared_view(&self) -> Result<SharedView> {
        let settings = self.settings()?;
        if settings.cluster().is_err() {
            return Ok(SharedView::Alone);
        }
        let projects = self.known_projects()?;
        Ok(self
            .link()?
            .survey(self.store()?.read(), &settings, &projects)
            .await)
    }

    /// Returns the projects in the store, plus the current one.
    fn known_projects(&self) -> Result<Vec<Project>> {
        let mut projects = self.store()?.read().projects(&self.home)?;
        projects.extend(
            self.project()
                .ok()
                .filter(|current| !projects.contains(current)),
        );
        Ok(projects)
    }

    /// Like `shared_view`, but warns that only this machine's part is shown if Temporal is
    /// unreachable.
    async fn shared_view_or_warn(&self) -> Result<SharedView> {
        let view = self.shared_view().await?;
        if let SharedView::OutOfReach(cause) = &view {
            hint!("warning: only this machine's part of shared routines is shown: {cause}");
        }
        Ok(view)
    }

    /// Returns the current project, chosen by `--project` or the working folder. Writes nothing.
    fn project(&self) -> Result<Project> {
        projects::select(&self.home, self.store()?.read(), self.choice.as_deref())
    }

    /// Like `project`, but also records the project in the store. A command that stores something
    /// under the project's name must use this.
    async fn project_to_change(&self) -> Result<Project> {
        projects::remember(&self.home, self.store()?, self.project()?).await
    }

    /// Returns the project that `--project` names, if any. Commands that cover every project use it
    /// as a filter.
    fn narrowed(&self) -> Result<Option<Project>> {
        self.choice.as_ref().map(|_| self.project()).transpose()
    }

    /// Prints `value` with `--json`, and otherwise calls `for_people`.
    fn report(&self, value: serde_json::Value, for_people: impl FnOnce()) -> Result<Code> {
        if self.json {
            term::json(&value)
        } else {
            for_people()
        }
        Ok(0)
    }
}

/// Parses the value of `--since`, which is a date or a duration before now.
fn parse_since(text: &str, zone: &jiff::tz::TimeZone) -> Result<Timestamp> {
    let since = match Moment::parse(text) {
        Ok(moment) => moment.in_zone(zone),
        Err(_) => time::parse_duration(text).map(|span| clock::now() - span),
    };
    since.map_err(|why| invalid!("--since takes a date such as 2027-01-31, or a duration: {why}"))
}

impl Command {
    async fn run(self, context: &Context) -> Result<Code> {
        match self {
            Self::Guide => conventions::guide(context),
            Self::Init(args) => init::run(context, args).await,
            Self::Project(command) => project::run(context, command).await,
            Self::Routine(command) => command.run(context).await,
            Self::Run(command) => command.run(context).await,
            Self::Daemon(command) => daemon::run(context, command).await,
            Self::Cluster(command) => cluster::run(context, command).await,
            Self::Status(args) => status::run(context, args).await,
            Self::Pause(args) => pause::pause(context, args).await,
            Self::Resume { names } => pause::resume(context, &names).await,
            Self::Backup { file, secrets } => backup::backup(context, &file, secrets),
            Self::Restore { file } => backup::restore(context, &file).await,
            Self::CheckSchema { file } => conventions::check_schema(file.as_deref()),
            Self::Board(args) => board::run(context, args).await,
            Self::Usage(args) => usage::run(context, args).await,
            Self::Sessions(args) => sessions::run(context, args),
            Self::Log(args) => log::run(context, args).await,
            Self::Doctor => doctor::run(context).await,
            Self::Feed(args) => sources::feed::run(context, args).await,
            Self::Page(args) => sources::page::run(context, args).await,
            Self::Mail(args) => sources::mail::run(context, args).await,
            Self::Calendar(args) => sources::calendar::run(context, args).await,
            Self::Send(args) => send::run(context, args).await,
            Self::Sent(args) => sent::run(context, args).await,
            Self::SendOutbox => send::resend(context).await,
            Self::Channel(command) => channel::run(context, command).await,
            Self::Telegram(command) => telegram::run(context, command).await,
            Self::Secret(command) => secret::run(context, command),
            Self::Audit(command) => audit::run(context, command),
            Self::Import(command) => import::run(context, command).await,
            Self::Completions { shell } => conventions::completions(shell),
            Self::Man { dir } => conventions::man(dir.as_deref()),
            Self::Schema => conventions::schema(),
        }
    }
}

pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    // The relay runs in a sandbox, where apx has no home, and it passes its arguments on unchanged.
    // So it bypasses clap.
    if arguments
        .get(1)
        .is_some_and(|first| first == relay::COMMAND)
    {
        return ExitCode::from(relay::run(&arguments[2..]).unwrap_or_else(|error| {
            hint!("apx: {error}");
            127
        }));
    }
    let arguments = send_guard::guard(arguments);
    let mut matches = match help::in_groups(Cli::command()).try_get_matches_from(&arguments) {
        Ok(matches) => matches,
        Err(error) => {
            let _ = error.print();
            if let Some(tip) = first_tries::tip(&error, &arguments) {
                hint!("\ntip: {tip}");
            }
            return ExitCode::from(error.exit_code() as u8);
        }
    };
    let mut name = access::name_of(&matches);
    let Cli {
        project,
        json,
        command,
    } = Cli::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit());
    // `man DIR` writes files, so its name must not match the read-only `man` in `access`.
    if matches!(command, Command::Man { dir: Some(_) }) {
        name += " DIR";
    }
    let run = || {
        let context = Context {
            home: Home::from_env()?,
            json,
            choice: project,
            is_a_view: access::is_a_view(&name),
            store: OnceCell::new(),
            link: OnceCell::new(),
        };
        if access::decide(&name)? == Access::Previewed {
            return access::preview(&context, &name);
        }
        // `status` needs no warning, since it lists broken settings among its problems.
        if context.is_a_view
            && name != "status"
            && let Some(fault) = context.settings()?.fault
        {
            hint!("warning: {}", crate::text::printable(&fault));
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| failed!("cannot start: {error}"))?;
        let result = tokio::task::LocalSet::new().block_on(&runtime, command.run(&context));
        runtime.shutdown_background();
        term::failure().map_or(result, |error| {
            Err(failed!("cannot write to stdout: {error}"))
        })
    };
    ExitCode::from(run().unwrap_or_else(|error| {
        let mask = Home::from_env()
            .and_then(|home| Settings::for_viewing(&home))
            .map(|settings| settings.mask)
            .unwrap_or_default();
        hint!(
            "{} {}",
            Tint::Bad.paint("error:", term::colour_on_stderr()),
            crate::text::printable(&mask.text(&error.to_string()))
        );
        error.exit_code()
    }))
}
