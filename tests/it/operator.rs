//! A seeded soak of the real binary. Under kills, lost answers, edits and clock jumps, an operator
//! does only what `apx status` says. At the end every item and every event has arrived exactly
//! once.

use crate::support::*;
use fastrand::Rng;
use rustix::process::Signal;
use serde_json::Value;
use std::collections::BTreeMap;

const SENDS: &str = "pre_commands: test ! -e broken\npost_commands: apx send --to team";

/// Each routine's messages are lines such as `item-7`, and no two routines share one.
fn routines() -> [(&'static str, String); 4] {
    let items = |name: &str, more: &str| {
        format!("items: {{ from: cat {name}, {more} }}\nspec: {{ message: '{{{{items}}}}' }}")
    };
    let event = "spec: { message: '{{trigger.payload}}' }";
    let hook = "triggers: [{ webhook: { secret: HOOK } }]";
    [
        (
            "item",
            format!(
                "schedule: every:1s\n{}\npause_after: 3",
                items("item", "run: each, limit: 3")
            ),
        ),
        (
            "batch",
            format!("schedule: every:1s\n{}", items("batch", "limit: 4")),
        ),
        ("event", format!("{hook}\n{event}\npause_after: 2")),
        (
            "draft",
            format!("{hook}\n{event}\napproval: {{ expires: 3h }}"),
        ),
    ]
    .map(|(name, yaml)| (name, format!("{yaml}\n{SENDS}")))
}

struct Soak {
    world: World,
    channels: Channels,
    daemon: Option<Process>,
    random: Rng,
    /// In seconds from the real time.
    clock: i64,
    accepted: Vec<String>,
    /// How often each fault and each command came about.
    counts: BTreeMap<String, usize>,
}

impl Soak {
    fn new(seed: u64) -> Self {
        let (mut world, channels) = (World::new(), Channels::new());
        let config = channels.config("alerts: phone\nlisten: 127.0.0.1:0\nretention: { runs: 5 }");
        world.config(&config).secrets("HOOK=hook-secret");
        world.file("item", "").file("batch", "");
        world.shift_clock(0);
        let mut soak = Self {
            world,
            channels,
            daemon: None,
            random: Rng::with_seed(seed),
            clock: 0,
            accepted: Vec::new(),
            counts: BTreeMap::new(),
        };
        soak.mend_all();
        soak.daemon = Some(soak.world.daemon());
        soak
    }

    fn count(&mut self, what: &str) {
        *self.counts.entry(what.into()).or_default() += 1;
    }

    fn arrived(&self) -> Vec<String> {
        let texts = self.channels.texts("team");
        texts
            .iter()
            .flat_map(|text| text.lines())
            .map(Into::into)
            .collect()
    }

    fn mend_all(&self) {
        for (name, yaml) in routines() {
            self.world.routine(name, &yaml);
        }
        self.world.sh("rm -f broken").code(0);
        self.channels.mend("team");
        self.channels.mend("phone");
    }

    fn add_work(&mut self) {
        let name = self
            .random
            .choice(["item", "batch", "event", "draft"])
            .unwrap();
        let work = format!("{name}-{}", self.accepted.len());
        if matches!(name, "item" | "batch") {
            self.world.file(name, self.world.read(name) + &work + "\n");
            return self.accepted.push(work);
        }
        let address = self.world.json("daemon status")["listen"].clone();
        let head = format!("POST /hooks/project/{name}");
        let bearer = ["authorization: Bearer hook-secret"];
        if request(address.as_str().unwrap(), &head, &bearer, work.as_bytes()).0 == 202 {
            self.accepted.push(work);
        }
    }

    fn cause_a_fault(&mut self) {
        let channel = self.random.choice(["team", "team", "phone"]).unwrap();
        let (name, yaml) = self.random.choice(routines()).unwrap();
        let fault = match self.random.u8(..9) {
            0 | 1 => {
                self.kill();
                "kill"
            }
            2 => {
                self.channels.fail(channel, Answer::Drop);
                "lost answers"
            }
            3 => {
                self.channels.refuse(channel);
                "refusals"
            }
            4 => {
                self.world.file("broken", "");
                "failures"
            }
            5 => {
                self.world.routine(name, &format!("{yaml}\ntypo: 1"));
                "typo"
            }
            6 => {
                self.world.routine(
                    name,
                    &format!("{yaml}\ndescription: v{}", self.random.u32(..)),
                );
                "edit"
            }
            _ => {
                self.clock += self.random.i64(-20..30_000);
                self.world.shift_clock(self.clock);
                self.daemon.as_ref().unwrap().signal(Signal::USR1);
                "clock jump"
            }
        };
        self.count(fault);
    }

    fn kill(&mut self) {
        // The moment of the kill is the input here.
        std::thread::sleep(std::time::Duration::from_millis(self.random.u64(0..120)));
        let daemon = self.daemon.take().unwrap();
        if self.random.bool() {
            daemon.kill_with_its_steps();
        } else {
            drop(daemon);
        }
        self.daemon = Some(self.world.daemon());
    }

    /// Says whether anything needed a person.
    fn do_what_status_says(&mut self) -> bool {
        let status = self.world.json("status");
        for need in array(&status["needs_you"]) {
            let Some(command) = self.choose(need) else {
                continue;
            };
            self.count(&command.split(' ').take(3).collect::<Vec<_>>().join(" "));
            self.world.sh(&command);
        }
        !array(&status["needs_you"]).is_empty() || status["queued"] != 0
    }

    /// The first command, but for a doubt, where the operator looks at what has arrived.
    fn choose(&self, need: &Value) -> Option<String> {
        let run = need["run"].as_str().unwrap_or_default();
        let commands = array(&need["commands"]);
        let command = match need["kind"].as_str().unwrap() {
            "unknown" => {
                let shown = self.world.json(&format!("run show {run}"));
                let text = shown["sent"][0]["text"]
                    .as_str()?
                    .lines()
                    .next()?
                    .to_owned();
                let answer = if self.arrived().contains(&text) {
                    "--done"
                } else {
                    "--not-done"
                };
                return Some(format!("apx run resolve {run} {answer}"));
            }
            "alert" => commands.last(),
            // These are mended in an editor, or pass by themselves.
            "invalid" | "daemon" | "late" => None,
            // faketime moves the clock and not the time of the file by which a runner shows life.
            "stuck" => None,
            _ => commands.first(),
        };
        Some(command?.as_str()?.to_owned())
    }

    fn play(&mut self, rounds: usize) {
        for _ in 0..rounds {
            match self.random.u8(..12) {
                0..6 => self.add_work(),
                6..10 => self.cause_a_fault(),
                10 => self.mend_all(),
                _ => drop(self.do_what_status_says()),
            }
        }
        self.mend_all();
        let mut last_count = 0;
        // Each wait has its own time, so that a long soak may take long to wind down.
        while last_count < self.accepted.len() {
            eventually("the rest to arrive", || {
                self.do_what_status_says();
                self.arrived().len() > last_count
            });
            last_count = self.arrived().len();
        }
        eventually("nothing to need a person", || !self.do_what_status_says());
    }
}

impl Drop for Soak {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let arrived = self.arrived();
            self.accepted.retain(|work| !arrived.contains(work));
            eprintln!(
                "missing: {:?}\n{}",
                self.accepted,
                self.world.apx("status").stdout
            );
        }
    }
}

#[test]
#[ignore = "needs faketime"]
fn with_faketime_an_operator_who_does_what_status_says_gets_everything_once() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut soak = Soak::new(number("SOAK_SEED", 1) as u64);
    soak.play(number("SOAK_ROUNDS", 200));
    let mut arrived = soak.arrived();
    arrived.sort();
    soak.accepted.sort();
    assert_eq!(arrived, soak.accepted);
    soak.world.apx("audit verify").code(0);
    println!(
        "{} items and events arrived once each, with {} alerts; {:?}",
        arrived.len(),
        soak.channels.texts("phone").len(),
        soak.counts
    );
}
