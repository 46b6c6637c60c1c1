//! Tells a monitor of a routine's runs, in Healthchecks' protocol. No run ever waits for a ping.

use crate::pipeline::Run;
use crate::routine::ping::{self, Ping};
use crate::settings::secrets::Secrets;
use crate::store::{Db, Store};
use crate::sys::{clock, http, task};
use crate::text::time::{self, MILLISECOND, SECOND};
use jiff::SignedDuration;
use reqwest::Url;
use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

const TRIES: u32 = 3;
/// For one routine. Past this the oldest is dropped, since the newest says the most.
const MAX_WAITING: usize = 4;

#[derive(Clone, Copy)]
pub enum Signal {
    Start,
    Success,
    Failure,
}

/// The address for a signal, or why there is none.
pub fn address(ping: &Ping, signal: Signal, secrets: &Secrets) -> Result<Url, String> {
    let mut url = match ping {
        Ping::Address(text) => ping::address(text)?,
        Ping::Secret(name) => ping::address(&secrets.require(name)?)
            .map_err(|_| format!("{name} holds no address"))?,
    };
    let ending = match signal {
        Signal::Start => "start",
        Signal::Failure => "fail",
        Signal::Success => return Ok(url),
    };
    url.set_path(&format!("{}/{ending}", url.path().trim_end_matches('/')));
    Ok(url)
}

/// Its error names only the host, since the rest of the address is a secret.
pub async fn send(url: &Url) -> Result<(), String> {
    // The first use of the client reads the system's certificates.
    let client = task::off_thread(|| Ok(http::client()))
        .await
        .map_err(|error| error.to_string())??;
    let mut failures = 0;
    loop {
        let (cause, may_pass) = match client
            .get(url.clone())
            .timeout(clock::std(SECOND * 10))
            .send()
            .await
        {
            Ok(answer) if answer.status().is_success() => return Ok(()),
            Ok(answer) => (
                format!("it answered {}", answer.status()),
                answer.status().is_server_error(),
            ),
            Err(error) => (http::describe(error), true),
        };
        failures += 1;
        if failures == TRIES || !may_pass {
            return Err(format!("{}: {cause}", url.host_str().unwrap_or_default()));
        }
        clock::sleep(time::backoff(failures)).await;
    }
}

/// A project and a routine.
type Key = (String, String);
/// The addresses that are yet to be called, or for each why there is none.
type Queue = VecDeque<Result<Url, String>>;

/// Each routine's pings go out in order, so that no start arrives after its end.
#[derive(Clone, Default)]
pub struct Pings(Rc<RefCell<HashMap<Key, Queue>>>);

impl Pings {
    pub(super) fn add(&self, store: &Rc<Store>, run: &Run, address: Result<Url, String>) {
        let key = (run.project.clone(), run.routine.clone());
        let mut queues = self.0.borrow_mut();
        if !queues.contains_key(&key) {
            tokio::task::spawn_local(self.clone().work_off(store.clone(), key.clone()));
        }
        let queue = queues.entry(key).or_default();
        queue.push_back(address);
        if queue.len() > MAX_WAITING {
            queue.pop_front();
        }
    }

    fn next(&self, key: &Key) -> Option<Result<Url, String>> {
        let mut queues = self.0.borrow_mut();
        let next = queues.get_mut(key)?.pop_front();
        if next.is_none() {
            queues.remove(key);
        }
        next
    }

    async fn work_off(self, store: Rc<Store>, key: Key) {
        while let Some(address) = self.next(&key) {
            let result = match address {
                Ok(url) => send(&url).await,
                Err(why) => Err(why),
            };
            let (project, routine) = key.clone();
            let Ok(state) = store.read().routine(&project, &routine) else {
                continue;
            };
            let record = state.health.ping.after(result.clone());
            if record == state.health.ping {
                continue;
            }
            if let Err(cause) = result {
                tracing::warn!(project, routine, "its ping failed: {cause}");
            }
            let save = move |db: &Db| {
                db.update_routine(&project, &routine, |state| state.health.ping = record)
            };
            let _ = store.write(save).await;
        }
    }

    /// Gives the pings that are still under way a moment, before the process ends.
    pub async fn finish(&self, limit: SignedDuration) {
        let all_sent = async {
            while !self.0.borrow().is_empty() {
                clock::sleep(MILLISECOND * 10).await;
            }
        };
        clock::timeout(limit, all_sent).await;
    }
}
