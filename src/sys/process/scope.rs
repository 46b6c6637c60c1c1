//! The processes of one step.

use super::Sink;
use super::group::{self, ProcessFiles};
use super::strict::StopReport;
use crate::error::{At, Result};
use crate::sys::clock;
use crate::text::mask::Mask;
use jiff::SignedDuration;
use rustix::process::{Pid, Signal};
use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::rc::Rc;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::task::{JoinHandle, spawn_local};

/// How long to wait for a pipe to close after its process has exited. A background child may hold
/// it open.
const LINGER: SignedDuration = SignedDuration::from_millis(200);

pub struct ProcessScope {
    pub output: Rc<Sink>,
    pub log: Rc<Sink>,
    folder: PathBuf,
    seq: u32,
    mask: Rc<Mask>,
    trace: ProcessFiles,
    lock: RefCell<Option<File>>,
    groups: RefCell<Vec<Pid>>,
    scratch_files: Cell<u32>,
    running: Rc<Cell<u32>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// The process was killed because its output could not be stored.
    OutputLost(String),
}

impl Exit {
    /// What went wrong, worded to follow the name of the step.
    pub fn failure(&self, log: &Sink) -> Option<String> {
        let said = log
            .last_lines()
            .map_or(String::new(), |line| format!(": {line}"));
        match self {
            Self::Code(0) => None,
            Self::Code(code) => Some(format!("exited with {code}{said}")),
            Self::Signal(signal) => Some(format!("was killed by signal {signal}{said}")),
            Self::OutputLost(fault) => Some(fault.clone()),
        }
    }
}

/// Runs `spawn` under a global lock. Every spawn that may overlap a step's must use this, so that
/// no unrelated process inherits the step's lock file.
pub fn exclusively<T>(spawn: impl FnOnce() -> T) -> T {
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = TURN.lock();
    spawn()
}

/// A running child process.
pub struct Child {
    pub stdin: Option<ChildStdin>,
    pub stdout: Option<ChildStdout>,
    group: Option<Pid>,
    log: Rc<Sink>,
    stop_report: Option<StopReport>,
    pumps: Vec<JoinHandle<()>>,
    exit: JoinHandle<io::Result<std::process::ExitStatus>>,
}

impl ProcessScope {
    pub fn new(run_dir: PathBuf, seq: u32, mask: Rc<Mask>) -> Self {
        let sink = |stream| Sink::new(run_dir.join(format!("{seq}.{stream}")), mask.clone());
        Self {
            output: sink("out"),
            log: sink("err"),
            trace: ProcessFiles::new(&run_dir, seq),
            folder: run_dir,
            seq,
            mask,
            lock: RefCell::default(),
            groups: RefCell::default(),
            scratch_files: Cell::new(0),
            running: Rc::default(),
        }
    }

    pub fn mask(&self) -> &Mask {
        &self.mask
    }

    fn lock(&self) -> io::Result<File> {
        if let Some(file) = &*self.lock.borrow() {
            return file.try_clone();
        }
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(true)
            .open(&self.trace.lock)?;
        file.lock()?;
        self.lock.borrow_mut().insert(file).try_clone()
    }

    /// Returns the stdin for the step's main command. It is the lock file itself, so that a program
    /// that closes all other inherited files, as ssh does, still shows as alive.
    pub fn main_input(&self) -> Result<File> {
        self.lock().at("write", &self.trace.lock)
    }

    /// Whether at least one process was started, and all of them have exited.
    pub fn has_exited(&self) -> bool {
        !self.groups.borrow().is_empty() && self.running.get() == 0
    }

    /// Whether the process that was started last is still running.
    pub fn is_last_running(&self) -> bool {
        let last = self.groups.borrow().last().copied();
        self.running.get() > 0
            && last.is_some_and(|pid| rustix::process::test_kill_process(pid).is_ok())
    }

    /// Returns `bytes` as stdin for one of several processes. It is a file, not a pipe, so nothing
    /// blocks if the process never reads it.
    pub fn input(&self, bytes: &[u8]) -> Result<Stdio> {
        let path = self.scratch_path();
        let opened = std::fs::write(&path, bytes).and_then(|()| File::open(&path));
        let _ = std::fs::remove_file(&path);
        opened.map(Into::into).at("write", &path)
    }

    pub fn scratch_sink(&self) -> Rc<Sink> {
        Sink::new(self.scratch_path(), self.mask.clone())
    }

    fn scratch_path(&self) -> PathBuf {
        self.folder.join(format!(
            "{}.{}.tmp",
            self.seq,
            self.scratch_files.replace(self.scratch_files.get() + 1)
        ))
    }

    /// Starts a process in a group of its own. Its stderr goes to `log`.
    pub fn spawn(&self, command: Command, stdin: Stdio, log: &Rc<Sink>) -> Result<Child, String> {
        self.try_spawn(command, stdin, log)
            .map_err(|error| error.to_string())
    }

    /// Like `spawn`, but returns the `io::Error` itself.
    pub fn try_spawn(
        &self,
        mut command: Command,
        stdin: Stdio,
        log: &Rc<Sink>,
    ) -> io::Result<Child> {
        command
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let stop_report = StopReport::ask_of(&mut command, || self.scratch_path());
        let spawn = || {
            // Let the child inherit the lock, on a descriptor far above those that scripts use.
            let inherited = rustix::io::fcntl_dupfd_cloexec(self.lock()?, 100)?;
            rustix::io::fcntl_setfd(&inherited, rustix::io::FdFlags::empty())?;
            let groups = File::options()
                .append(true)
                .create(true)
                .open(&self.trace.groups)?;
            Ok::<_, io::Error>((tokio::process::Command::from(command).spawn()?, groups))
        };
        let (mut child, mut groups) = exclusively(spawn)?;
        let group = child.id().and_then(|id| Pid::from_raw(id as i32));
        self.groups.borrow_mut().extend(group);
        // If this write fails, a process that outlives a crash is still waited for. It just cannot
        // be ended.
        let _ = groups.write_all(format!("{}\n", child.id().unwrap_or(0)).as_bytes());
        let running = self.running.clone();
        running.update(|count| count + 1);
        Ok(Child {
            stdin: child.stdin.take(),
            stdout: child.stdout.take(),
            group,
            stop_report,
            log: log.clone(),
            pumps: child
                .stderr
                .take()
                .map(|pipe| spawn_local(log.clone().pump(pipe)))
                .into_iter()
                .collect(),
            // A separate task reaps the child, even if the caller is dropped.
            exit: spawn_local(async move {
                let status = child.wait().await;
                running.update(|count| count - 1);
                status
            }),
        })
    }

    /// Releases apx's own handle on the lock, and returns whether all of the step's processes have
    /// ended by themselves.
    pub fn is_over(&self) -> bool {
        self.lock.take();
        !self.trace.is_alive()
    }

    /// Sends TERM to every group, and KILL after `grace`. Returns whether all of the step's
    /// processes are gone.
    pub async fn end(&self, grace: SignedDuration) -> bool {
        let groups = self.groups.take();
        self.lock.take();
        groups.is_empty() || self.trace.end_groups(&groups, grace).await
    }
}

impl Child {
    /// Waits for the exit, with stdout going to `output` unless the caller has taken it.
    pub async fn wait(mut self, output: &Rc<Sink>) -> Exit {
        self.pumps.extend(
            self.stdout
                .take()
                .map(|pipe| spawn_local(output.clone().pump(pipe))),
        );
        let flooded = async {
            tokio::select! { fault = output.broken() => fault, fault = self.log.broken() => fault }
        };
        let status = tokio::select! {
            status = &mut self.exit => status.ok().and_then(Result::ok),
            fault = flooded => {
                group::send(self.group.as_slice(), Signal::KILL);
                return Exit::OutputLost(fault);
            }
        };
        let log = self.log.clone();
        let is_blocked = || output.is_blocked() || log.is_blocked();
        loop {
            let was_blocked = is_blocked();
            let drained = async {
                while let Some(pump) = self.pumps.last_mut() {
                    let _ = pump.await;
                    self.pumps.pop();
                }
            };
            if clock::timeout(LINGER, drained).await.is_some() || !(was_blocked || is_blocked()) {
                break;
            }
        }
        // If this thread was busy, the timer may have fired before the pumps had their turn.
        tokio::task::yield_now().await;
        if let Some(fault) = output.fault().or(self.log.fault()) {
            return Exit::OutputLost(fault);
        }
        let code = status.and_then(|status| status.code());
        let report = self.stop_report.as_ref();
        if let Some(stop) = report.and_then(|report| report.take(code, self.log.mask())) {
            if code.is_none() {
                // A subshell has signalled the group, and some programs ignore that signal.
                group::send(self.group.as_slice(), Signal::TERM);
            }
            if let Some(explanation) = stop.explanation {
                self.log.explain(explanation);
            }
            return Exit::Code(stop.code);
        }
        match code {
            Some(code) => Exit::Code(code),
            None => Exit::Signal(status.and_then(|status| status.signal()).unwrap_or(0)),
        }
    }
}
