//! Machines that share a project, and what can befall them.

use super::temporal::Temporal;
use crate::support::*;
use rustix::process::Signal;
use serde_json::Value;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A step that the first machine to reach it stays in, until `Rig::let_go`.
pub const HOLD: &str = r#"if mkdir "$FAR/$APX_ROUTINE.first"; then echo $NODE > "$FAR/$APX_ROUTINE.held"; until [ -e "$FAR/$APX_ROUTINE.go" ] || [ ! -e "$FAR" ]; do sleep 0.05; done; fi 2>/dev/null"#;
/// A delivery, which says its slot and its run.
pub const DELIVER: &str = r#"echo "$APX_SCHEDULED_FOR $APX_RUN_ID" >> "$FAR/$APX_ROUTINE""#;
pub const ALERT: &str = r#"echo "$APX_NOTICE $APX_ERROR" >> "$FAR/$APX_ROUTINE.alerts""#;

pub struct Rig {
    pub nodes: Vec<Node>,
    pub temporal: Temporal,
    /// The far end: a folder that every machine's commands write to.
    far: tempfile::TempDir,
}

pub struct Node {
    pub name: &'static str,
    pub daemon: Option<Process>,
    pub world: World,
    address: String,
    is_cut_off: Arc<AtomicBool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill,
    Freeze,
    Cut,
}

pub const FAULTS: [Fault; 3] = [Fault::Kill, Fault::Freeze, Fault::Cut];

/// Passes bytes on until the link is cut. What is under way then is lost.
fn relay(server: String, is_cut_off: Arc<AtomicBool>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let pump = move |mut from: TcpStream, mut to: TcpStream, is_cut_off: Arc<AtomicBool>| {
        let mut buffer = [0; 16 << 10];
        let _ = to.set_nodelay(true);
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if is_cut_off.load(Ordering::SeqCst) || to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = [from, to].map(|stream| stream.shutdown(Shutdown::Both));
    };
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&server) else {
                continue;
            };
            for (from, to) in [(&near, &far), (&far, &near)] {
                let [from, to] = [from, to].map(|stream| stream.try_clone().unwrap());
                let is_cut_off = is_cut_off.clone();
                std::thread::spawn(move || pump(from, to, is_cut_off));
            }
        }
    });
    address
}

impl Node {
    /// `keys` go under `cluster`, and `rest` beside it.
    pub fn configure(&self, keys: &str, rest: &str) {
        let Self { name, address, .. } = self;
        self.world.config(&format!(
            "cluster: {{ temporal: 'http://{address}', node: {name}, lost_after: 4s, {keys} \
             }}\n{rest}"
        ));
    }

    pub fn start(&mut self) {
        self.daemon = Some(self.world.daemon());
    }

    pub fn stop(&mut self) {
        self.daemon.take().unwrap().stop();
    }

    pub fn suffer(&mut self, fault: Fault) {
        match fault {
            Fault::Kill => self.daemon.take().unwrap().kill_with_its_steps(),
            Fault::Freeze => self.daemon.as_ref().unwrap().signal(Signal::STOP),
            Fault::Cut => self.is_cut_off.store(true, Ordering::SeqCst),
        }
    }

    pub fn recover(&mut self) {
        self.is_cut_off.store(false, Ordering::SeqCst);
        match &self.daemon {
            Some(daemon) => daemon.signal(Signal::CONT),
            None => self.start(),
        }
    }

    /// From its own record alone, oldest first.
    pub fn statuses(&self, routine: &str) -> Vec<String> {
        let database = self.world.database();
        let mut query = database
            .prepare("SELECT status FROM runs WHERE routine = ? ORDER BY id")
            .unwrap();
        let rows = query.query_map([routine], |row| row.get(0)).unwrap();
        rows.map(Result::unwrap).collect()
    }

    #[track_caller]
    pub fn await_status(&self, routine: &str, status: &str) {
        eventually(
            &format!("a copy of {routine} on {} that is {status}", self.name),
            || self.statuses(routine).iter().any(|own| own == status),
        );
    }

    #[track_caller]
    pub fn await_need(&self, words: &str) -> Value {
        until(&format!("`{words}` in the status on {}", self.name), || {
            let status = self.world.json("status");
            array(&status["needs_you"])
                .iter()
                .find(|need| need["message"].to_string().contains(words))
                .cloned()
        })
    }
}

impl Rig {
    pub fn new(count: usize) -> Self {
        let temporal = Temporal::start();
        let far = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let node = |name: &'static str| {
            let is_cut_off = Arc::<AtomicBool>::default();
            let mut node = Node {
                name,
                daemon: None,
                world: World::new(),
                address: relay(temporal.address.clone(), is_cut_off.clone()),
                is_cut_off,
            };
            node.world
                .set("NODE", name)
                .set("FAR", far.path().display());
            node.configure("", "");
            node.world.apx("project add").code(0);
            node
        };
        Self {
            nodes: ["a", "b", "c"].into_iter().take(count).map(node).collect(),
            temporal,
            far,
        }
    }

    /// `HOLD`, `DELIVER` and `ALERT` stand for those commands.
    pub fn source(yaml: &str) -> String {
        let mut yaml = yaml.to_owned();
        for (word, line) in [("HOLD", HOLD), ("DELIVER", DELIVER), ("ALERT", ALERT)] {
            yaml = yaml.replace(word, line);
        }
        for (key, line) in [
            ("runs_on:", "\nruns_on: any"),
            ("timezone:", "\ntimezone: UTC"),
        ] {
            if !yaml.contains(key) {
                yaml += line;
            }
        }
        yaml
    }

    pub fn routine(&self, name: &str, yaml: &str) -> &Self {
        for node in &self.nodes {
            node.world.routine(name, &Self::source(yaml));
        }
        self
    }

    pub fn set(&mut self, name: &str, value: &str) {
        for node in &mut self.nodes {
            node.world.set(name, value);
        }
    }

    /// Starts every daemon, and waits until each has shared each routine.
    pub fn start(&mut self) {
        self.nodes.iter_mut().for_each(Node::start);
        self.await_members(self.nodes.len());
    }

    pub fn await_members(&self, count: usize) {
        eventually("the routines to be shared", || {
            let status = self.nodes[0].world.apx("cluster status --json");
            let is_shared =
                |routine: &Value| routine["digests"].as_object().unwrap().len() >= count;
            status.code != 1 && array(&status.json()["routines"]).iter().all(is_shared)
        });
    }

    /// Starts a run by hand, and does not wait for it.
    pub fn begin(&self, routine: &str) -> Process {
        self.nodes[0].world.spawn(&format!("routine run {routine}"))
    }

    pub fn far(&self, file: &str) -> std::path::PathBuf {
        self.far.path().join(file)
    }

    pub fn received(&self, file: &str) -> Vec<String> {
        let text = std::fs::read_to_string(self.far(file)).unwrap_or_default();
        text.lines().map(Into::into).collect()
    }

    #[track_caller]
    pub fn await_received(&self, file: &str, count: usize) -> Vec<String> {
        until(&format!("{count} lines in {file}"), || {
            Some(self.received(file)).filter(|lines| lines.len() >= count)
        })
    }

    /// The slots that were delivered more than once.
    pub fn repeats(&self, routine: &str) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        let mut lines = self.received(routine);
        lines.retain(|line| !seen.insert(line.split(' ').next().unwrap().to_owned()));
        lines
    }

    /// The index of the machine that is in `HOLD`, and that of another.
    #[track_caller]
    pub fn await_hold(&self, routine: &str) -> (usize, usize) {
        let name = self.await_received(&format!("{routine}.held"), 1).remove(0);
        let held = self
            .nodes
            .iter()
            .position(|node| node.name == name)
            .unwrap();
        (held, (held + 1) % self.nodes.len())
    }

    pub fn let_go(&self, routine: &str) {
        std::fs::write(self.far(&format!("{routine}.go")), "").unwrap();
    }
}
