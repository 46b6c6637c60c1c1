mod browser;
mod channels;
mod dovecot;
mod imap;
mod server;
mod sources;

pub use browser::*;
pub use channels::*;
pub use dovecot::*;
pub use imap::*;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
pub use server::*;
pub use sources::*;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub const APX: &str = env!("CARGO_BIN_EXE_apx");
pub const TOKEN: &str = "123456:made-up-token";

/// A home, and a project named `project` to run commands in.
pub struct World {
    pub home: PathBuf,
    pub project: PathBuf,
    pub env: Vec<(String, String)>,
    /// The `apx` that commands run: the one under test, unless a test chooses a released one.
    pub binary: PathBuf,
    pub dir: tempfile::TempDir,
}

pub struct Out {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Killed when dropped.
pub struct Process(pub Child);

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The binary of an earlier release, for the ignored tests that need it.
pub fn released_binary() -> PathBuf {
    std::env::var_os("TEST_RELEASED_APX")
        .expect("TEST_RELEASED_APX names the binary of an earlier release")
        .into()
}

#[track_caller]
pub fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "gave up waiting for {what}"
        );
        std::thread::sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    until(what, || holds().then_some(()));
}

#[track_caller]
pub fn contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}

pub fn id(run: &Value) -> &str {
    run["id"].as_str().unwrap()
}

pub fn array(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// One text field of each of these objects.
pub fn column(objects: &[Value], field: &str) -> Vec<String> {
    objects
        .iter()
        .map(|object| object[field].as_str().unwrap().to_owned())
        .collect()
}

/// As in "pre-1:ok handler:error".
pub fn steps(run: &Value) -> String {
    let word = |step: &Value| format!("{}:{}", id(step), step["status"].as_str().unwrap());
    array(&run["steps"])
        .iter()
        .map(word)
        .collect::<Vec<_>>()
        .join(" ")
}

/// A zombie counts as dead: where there is no init, nobody reaps an orphan.
pub fn is_alive(pid: &str) -> bool {
    let state = Command::new("ps")
        .args(["-o", "stat=", "-p", pid.trim()])
        .output()
        .unwrap()
        .stdout;
    !state.trim_ascii().is_empty() && !state.trim_ascii().starts_with(b"Z")
}

pub fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    assert!(
        Command::new("cp")
            .arg("-R")
            .arg(from.join("."))
            .arg(to)
            .status()
            .unwrap()
            .success()
    );
}

impl World {
    pub fn new() -> Self {
        // Beside the binary, so that apx can link to it rather than copy it.
        let dir = tempfile::Builder::new()
            .prefix("world")
            .tempdir_in(env!("CARGO_TARGET_TMPDIR"))
            .unwrap();
        let root = dir.path().canonicalize().unwrap();
        let (home, project) = (root.join("apx-home"), root.join("project"));
        for folder in [&home, &project.join("routines"), &root.join("user")] {
            fs::create_dir_all(folder).unwrap();
        }
        let mut world = Self {
            home,
            project,
            env: Vec::new(),
            binary: APX.into(),
            dir,
        };
        world
            .set("HOME", root.join("user").display())
            .set("TZ", "UTC")
            .set("USER", "tester");
        world
            .set("GIT_CEILING_DIRECTORIES", root.display())
            .set("PATH", "/usr/local/bin:/usr/bin:/bin");
        // No test may reach a real service by leaving one of these out.
        world
            .set("TELEGRAM_BASE_URL", "http://127.0.0.1:1")
            .set("OLLAMA_HOST", "127.0.0.1:1");
        world
    }

    pub fn with(yaml: &str) -> Self {
        let world = Self::new();
        world.routine("job", yaml);
        world
    }

    pub fn example(name: &str) -> Self {
        let world = Self::new();
        copy_tree(&repository("examples").join(name), &world.project);
        world
    }

    pub fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.env.push((name.into(), value.to_string()));
        self
    }

    /// Its processes get Debian's faketime, which further variables then steer.
    pub fn faketime(&mut self) -> &mut Self {
        let found = self.sh("ls /usr/lib/*/faketime/libfaketimeMT.so.1");
        self.set("LD_PRELOAD", found.code(0).stdout.trim())
            .set("FAKETIME_DONT_FAKE_MONOTONIC", 1)
    }

    /// Sets the clock of the processes that have `faketime`, also of those that are running. It
    /// goes on from there.
    pub fn clock(&mut self, time: &str) -> &mut Self {
        let time: jiff::Timestamp = format!("{time}Z").parse().unwrap();
        self.shift_clock(time.as_second() - jiff::Timestamp::now().as_second())
    }

    /// The same, to this many seconds from the real time.
    pub fn shift_clock(&mut self, seconds: i64) -> &mut Self {
        let file = self.dir.path().join("clock");
        if !file.exists() {
            self.file(&file, "+0\n");
            self.faketime()
                .set("FAKETIME_TIMESTAMP_FILE", file.display())
                .set("FAKETIME_NO_CACHE", 1)
                .set("NO_FAKE_STAT", 1);
        }
        self.file(file, format!("{seconds:+}\n"));
        self
    }

    pub fn model(mut self, server: &Server) -> Self {
        self.set("APX_MODEL", "openai:mock")
            .set("OPENAI_BASE_URL", format!("{}/v1", server.url))
            .set("OPENAI_API_KEY", "made-up-key");
        self
    }

    pub fn telegram(mut self, server: &Server) -> Self {
        self.set("TELEGRAM_BASE_URL", &server.url)
            .set("TELEGRAM_BOT_TOKEN", TOKEN)
            .set("TELEGRAM_CHAT_ID", "42");
        self
    }

    /// A file of the project, written whole. One that starts with `#!` is made executable.
    pub fn file(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let (path, draft) = (self.project.join(path), self.dir.path().join("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // Written by another process: a handle open here could be inherited by another test's
        // child, and make the file busy.
        let mut writer = Command::new("sh")
            .args(["-c", "cat > \"$0\""])
            .arg(&draft)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        writer
            .stdin
            .take()
            .unwrap()
            .write_all(content.as_ref())
            .unwrap();
        assert!(writer.wait().unwrap().success());
        fs::set_permissions(
            &draft,
            fs::Permissions::from_mode(if content.as_ref().starts_with(b"#!") {
                0o755
            } else {
                0o600
            }),
        )
        .unwrap();
        fs::rename(draft, path).unwrap();
        self
    }

    /// Unless it says otherwise, the routine is a manual heartbeat.
    pub fn routine(&self, name: &str, yaml: &str) -> &Self {
        let missing = [
            ("kind:", "kind: heartbeat\n"),
            ("schedule:", "schedule: manual\n"),
        ]
        .into_iter()
        .filter(|(key, _)| !yaml.contains(key));
        self.file(
            format!("routines/{name}.yaml"),
            format!(
                "{yaml}\n{}",
                missing.map(|(_, line)| line).collect::<String>()
            ),
        )
    }

    pub fn config(&self, yaml: &str) -> &Self {
        self.file(self.home.join("config.yaml"), yaml)
    }

    pub fn secrets(&self, lines: &str) -> &Self {
        self.file(self.home.join("secrets.env"), lines)
    }

    /// Empty if there is no such file.
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.project.join(path)).unwrap_or_default()).into_owned()
    }

    pub fn has(&self, path: &str) -> bool {
        self.project.join(path).exists()
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.project)
            .env_clear()
            .env("APX_HOME", &self.home)
            .envs(self.env.clone())
            .stdin(Stdio::null());
        command
    }

    pub fn args(&self, arguments: &[&str]) -> Out {
        self.program(&self.binary)
            .args(arguments)
            .output()
            .unwrap()
            .into()
    }

    /// The arguments are split at spaces.
    pub fn apx(&self, line: &str) -> Out {
        self.args(&line.split(' ').collect::<Vec<_>>())
    }

    /// A line of shell in which `apx` is the binary under test.
    pub fn sh(&self, line: &str) -> Out {
        self.program("sh")
            .args(["-c", &format!("PATH=\"${{0%/*}}:$PATH\"; {line}")])
            .arg(&self.binary)
            .output()
            .unwrap()
            .into()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.apx(&format!("{line} --json")).json()
    }

    /// Runs `job`, and checks its status and the exit code that goes with it.
    #[track_caller]
    pub fn run(&self, status: &str) -> Value {
        self.ends("routine run job", status)
    }

    #[track_caller]
    pub fn ends(&self, line: &str, status: &str) -> Value {
        let out = self.apx(&format!("{line} --json"));
        let run = out.json();
        assert_eq!(run["status"], status, "{run:#}");
        let code = match status {
            "ok" | "skipped" => 0,
            "waiting" | "unknown" => 3,
            _ => 1,
        };
        out.code(code);
        run
    }

    /// Oldest first.
    pub fn history(&self, name: &str) -> Vec<Value> {
        array(&self.json(&format!("routine history {name} -n 100000")))
            .iter()
            .rev()
            .cloned()
            .collect()
    }

    #[track_caller]
    pub fn await_runs(&self, name: &str, status: &str, count: usize) -> Vec<Value> {
        let matching = || {
            self.history(name)
                .into_iter()
                .filter(|run| run["status"] == status)
                .collect::<Vec<_>>()
        };
        until(&format!("{count} {status} runs of {name}"), || {
            Some(matching()).filter(|runs| runs.len() >= count)
        })
    }

    #[track_caller]
    pub fn await_file(&self, path: &str) -> String {
        until(path, || {
            Some(self.read(path)).filter(|content| !content.is_empty())
        })
    }

    /// Waits until the runner has written down a process of the first run. A step can act before
    /// that, and a runner that is stopped in between leaves a process that nobody can end.
    pub fn await_recorded_process(&self) {
        eventually("the runner to record its step's process", || {
            let groups = self.sh("cat $APX_HOME/state/runs/1/*.groups");
            !groups.stdout.is_empty()
        });
    }

    pub fn spawn(&self, line: &str) -> Process {
        Process(
            self.program(&self.binary)
                .args(line.split(' '))
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// A daemon for the project, once it is ready.
    pub fn daemon(&self) -> Process {
        let starts = || self.log().matches("is ready").count();
        let (before, mut daemon) = (starts(), self.spawn("daemon run --project ."));
        eventually("the daemon", || {
            assert!(
                daemon.0.try_wait().unwrap().is_none(),
                "the daemon ended:\n{}",
                self.log()
            );
            starts() > before
        });
        daemon
    }

    /// The kinds of what needs a person.
    pub fn needs(&self) -> Vec<String> {
        let kind = |need: &Value| need["kind"].as_str().unwrap().to_owned();
        array(&self.json("status")["needs_you"])
            .iter()
            .map(kind)
            .collect()
    }

    pub fn log(&self) -> String {
        self.read(self.home.join("state/daemon.log"))
    }

    #[track_caller]
    pub fn await_log(&self, part: &str) {
        eventually(&format!("`{part}` in the log"), || {
            self.log().contains(part)
        });
    }

    /// Until a file trigger has taken what is there for seen.
    pub fn await_watch(&self) {
        let watches = "SELECT count(*) FROM meta WHERE key LIKE 'files.%'";
        eventually("the file trigger", || {
            self.database().query_row(watches, [], |row| row.get(0)) == Ok(1)
        });
    }

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.home.join("state/apx.db")).unwrap()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "the daemon's log:\n{}",
                self.log()
                    .lines()
                    .rev()
                    .take(30)
                    .collect::<Vec<_>>()
                    .join("\n")
            );
        }
    }
}

impl From<std::process::Output> for Out {
    fn from(output: std::process::Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout,
            stderr,
        }
    }
}

impl Out {
    #[track_caller]
    pub fn code(&self, code: i32) -> &Self {
        assert_eq!(
            self.code, code,
            "stdout: {}\nstderr: {}",
            self.stdout, self.stderr
        );
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(&self, part: &str) -> &Self {
        contains(format!("{}{}", self.stdout, self.stderr), part);
        self
    }

    /// Its stdout as lines of JSON. The command must have succeeded.
    #[track_caller]
    pub fn lines(&self) -> Vec<Value> {
        let lines = self.code(0).stdout.lines();
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!(
                "stdout is not JSON ({error}): {}\nstderr: {}",
                self.stdout, self.stderr
            ),
        }
    }
}

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        until("a process to end", || self.0.try_wait().unwrap()).code()
    }

    /// As a power cut or systemd does. Each step leads a process group.
    pub fn kill_with_its_steps(self) {
        self.signal(Signal::STOP);
        let children = Command::new("pgrep")
            .args(["-P", &self.0.id().to_string()])
            .output()
            .unwrap()
            .stdout;
        for child in String::from_utf8_lossy(&children).lines() {
            let _ = rustix::process::kill_process_group(
                Pid::from_raw(child.parse().unwrap()).unwrap(),
                Signal::KILL,
            );
        }
    }

    pub fn stop(mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait(), Some(0));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// `value` without the keys that `older` lacks, since later versions may add keys.
pub fn with_keys_of(value: &Value, older: &Value) -> Value {
    match (value, older) {
        (Value::Object(_), Value::Object(old)) => old
            .iter()
            .map(|(key, old)| (key, with_keys_of(&value[key], old)))
            .collect(),
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => new
            .iter()
            .zip(old)
            .map(|(new, old)| with_keys_of(new, old))
            .collect(),
        _ => value.clone(),
    }
}
