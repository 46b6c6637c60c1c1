//! Sets up and watches one scheduler, ours or a peer, in a scratch home.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

#[derive(Clone)]
pub enum Product {
    Apx,
    /// Debian's, by its program. It needs root.
    Cron(PathBuf),
    /// The folder of its npm package.
    Node(PathBuf),
}

impl Product {
    pub fn is_cron(&self) -> bool {
        matches!(self, Self::Cron(_))
    }
}

/// `APX` names another build to measure, such as that of an earlier release.
pub fn apx_binary() -> PathBuf {
    std::env::var_os("APX").map_or(env!("CARGO_BIN_EXE_apx").into(), PathBuf::from)
}

pub struct Scheduler {
    product: Product,
    pub dir: tempfile::TempDir,
    /// The Node.js APX's, by which its commands find its daemon.
    port: u16,
    daemon: Option<Child>,
}

pub fn seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

pub fn now() -> f64 {
    seconds(SystemTime::now())
}

pub fn pause(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds.max(0.0)));
}

pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(
            start.elapsed().as_secs() < 900,
            "gave up waiting for {what}"
        );
        pause(0.25);
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median of seven, in milliseconds.
pub fn time(mut work: impl FnMut()) -> f64 {
    let once = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64() * 1e3
    };
    median((0..7).map(once).collect())
}

fn write(path: PathBuf, content: impl ToString) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content.to_string()).unwrap();
}

/// A shell routine as a line of a system crontab, in UTC.
fn cron_line(routine: &Value, project: &Path) -> String {
    let schedule = routine["schedule"].as_str().unwrap();
    let fields = schedule
        .strip_prefix("once:")
        .map_or(schedule.into(), |at| {
            let at: jiff::Timestamp = at.parse().unwrap();
            at.strftime("%M %H %d %m *").to_string()
        });
    let command = routine["spec"]["command"].as_str().unwrap();
    let folder = format!("{}/done/", project.display());
    format!(
        "{fields} root {}\n",
        command.replace('%', "\\%").replace("done/", &folder)
    )
}

/// Cron sees only the benchmark's jobs, and none of the machine's.
const CRON_IN_PRIVATE: &str = "mount --bind cron.d /etc/cron.d && mount --bind crontab \
                               /etc/crontab && mount -t tmpfs none /run && mount -t tmpfs none \
                               /var/spool/cron/crontabs && exec \"$0\" -f";

impl Scheduler {
    /// Routines are JSON in the keys that apx and the Node.js APX share.
    pub fn start(product: &Product, routines: &[Value], model_url: &str, config: &str) -> Self {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let mut this = Self {
            product: product.clone(),
            dir,
            port,
            daemon: None,
        };
        let (home, project) = (this.dir.path().to_owned(), this.project());
        fs::create_dir_all(project.join("done")).unwrap();
        write(
            project.join(".apc/agents/writer.md"),
            "---\nmodel: openai:mock\n---\n",
        );
        let mut daemon = match product {
            Product::Apx => {
                for (index, routine) in routines.iter().enumerate() {
                    write(
                        project.join(format!("routines/r{index}.yaml")),
                        format!("{routine:#}"),
                    );
                }
                write(
                    home.join("home/config.yaml"),
                    format!("providers: {{ openai: {{ base_url: '{model_url}' }} }}\n{config}"),
                );
                this.run(&["project", "add"]);
                this.command(&["daemon", "run", "--quiet"])
            }
            Product::Cron(program) => {
                for (file, share) in routines.chunks(1000).enumerate() {
                    let lines = share.iter().map(|routine| cron_line(routine, &project));
                    write(
                        project.join(format!("cron.d/jobs{file}")),
                        lines.collect::<String>(),
                    );
                }
                write(project.join("crontab"), "");
                let mut cron = this.program("unshare");
                cron.args(["-m", "sh", "-c", CRON_IN_PRIVATE])
                    .arg(program)
                    .env("TZ", "UTC");
                cron
            }
            Product::Node(package) => {
                set_up_node(&home, &project, port, routines, model_url);
                let mut node = this.program("node");
                node.arg(package.join("src/host/daemon/index.js"));
                node
            }
        };
        this.daemon = Some(
            daemon
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        until("the daemon", || match product {
            Product::Apx => fs::read_to_string(home.join("home/state/daemon.log"))
                .is_ok_and(|log| log.contains("is ready")),
            Product::Cron(_) => this.proc("root/run/crond.pid").exists(),
            Product::Node(_) => std::net::TcpStream::connect(("127.0.0.1", port)).is_ok(),
        });
        this
    }

    pub fn project(&self) -> PathBuf {
        self.dir.path().join("project")
    }

    pub fn state(&self) -> PathBuf {
        self.dir.path().join("home/state")
    }

    fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.dir.path())
            .env("APX_PORT", self.port.to_string())
            .current_dir(self.project());
        command
            .envs(
                matches!(self.product, Product::Apx)
                    .then(|| ("APX_HOME", self.dir.path().join("home"))),
            )
            .stdin(Stdio::null());
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let (program, script) = match &self.product {
            Product::Apx => (apx_binary(), None),
            Product::Cron(_) => unreachable!("cron has no commands"),
            Product::Node(package) => (
                "node".into(),
                Some(package.join("src/interfaces/cli/index.js")),
            ),
        };
        let mut command = self.program(program);
        command.args(script).args(arguments);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(
            matches!(output.status.code(), Some(0 | 3)),
            "{arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).into()
    }

    /// Waits for that many files in `done/`, and gives them.
    pub fn done(&self, count: usize) -> Vec<PathBuf> {
        let list = || {
            fs::read_dir(self.project().join("done"))
                .unwrap()
                .map(|entry| entry.unwrap().path())
                .collect::<Vec<_>>()
        };
        until("the routines", || list().len() == count);
        pause(0.3);
        list()
    }

    fn proc(&self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.daemon.as_ref().unwrap().id()).into()
    }

    /// `VmRSS`, `RssAnon` or `VmHWM`, in MiB.
    pub fn memory(&self, key: &str) -> f64 {
        let status = fs::read_to_string(self.proc("status")).unwrap();
        status
            .lines()
            .find_map(|line| {
                line.strip_prefix(key)?
                    .split_whitespace()
                    .nth(1)?
                    .parse::<f64>()
                    .ok()
            })
            .unwrap()
            / 1024.0
    }

    /// Of its threads, in milliseconds.
    pub fn cpu(&self) -> f64 {
        let of_thread = |entry: fs::DirEntry| {
            fs::read_to_string(entry.path().join("schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<f64>()
                .ok()
        };
        fs::read_dir(self.proc("task"))
            .unwrap()
            .flatten()
            .filter_map(of_thread)
            .sum::<f64>()
            / 1e6
    }

    pub fn open_files(&self) -> usize {
        fs::read_dir(self.proc("fd")).unwrap().count()
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(daemon) = &self.daemon {
            let _ = kill_process(Pid::from_child(daemon), signal);
        }
    }

    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        if let Some(mut daemon) = self.daemon.take() {
            let _ = daemon.wait();
        }
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Writes the home and the project of the Node.js APX.
fn set_up_node(home: &Path, project: &Path, port: u16, routines: &[Value], model_url: &str) {
    let stored = |(index, routine): (usize, &Value)| {
        let mut routine = routine.clone();
        let next = routine["schedule"]
            .as_str()
            .unwrap()
            .strip_prefix("once:")
            .unwrap_or("2099-01-01T00:00:00Z")
            .to_owned();
        (routine["id"], routine["name"]) =
            (format!("r_{index}").into(), format!("r{index}").into());
        (routine["enabled"], routine["next_run_at"]) = (true.into(), next.into());
        routine
    };
    write(
        home.join(".apx/projects/bench/routines.json"),
        json!({
            "routines": routines.iter().enumerate().map(stored).collect::<Vec<_>>(),
        }),
    );
    write(
        project.join(".apc/project.json"),
        json!({
            "name": "project",
            "version": "0.1.0",
            "apf": "0.1.0",
            "apx_id": "bench",
        }),
    );
    let engines = json!({ "openai": { "api_key": "made-up", "base_url": model_url } });
    let agent = json!({
        "enabled": true,
        "model": "openai:mock",
        "model_fallback": { "enabled": false, "models": [] },
    });
    let config = json!({
        "port": port,
        "host": "127.0.0.1",
        "projects": [{ "path": project }],
        "engines": engines,
        "super_agent": agent,
    });
    write(home.join(".apx/config.json"), config);
}
