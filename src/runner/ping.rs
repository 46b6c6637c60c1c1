//! Tells a monitor of a routine's runs, in Healthchecks' protocol. No run ever waits for a ping.

use super::problems;
use crate::pipeline::Run;
use crate::routine::ping::{self, Ping};
use crate::settings::secrets::Secrets;
use crate::store::Store;
use crate::store::Tx;
use crate::sys::{clock, http, task};
use crate::text;
use crate::text::time::{self, MILLISECOND, SECOND};
use jiff::SignedDuration;
use reqwest::{Client, Url};
use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

const TRIES: u32 = 3;
/// How many pings may wait per routine. Beyond that the oldest is dropped, as the least useful.
const MAX_WAITING: usize = 4;

/// Healthchecks answers with these bodies and the status 200 when it has recorded nothing.
const REFUSALS: [&str; 2] = ["OK (not found)", "OK (rate limited)"];
/// The size limit, in bytes, of a request's body and of a response's.
const MAX_BODY: usize = 4000;

pub enum Signal {
    Start,
    Success,
    /// A failure with its cause, which the monitor shows.
    Failure(String),
}

pub struct PingRequest {
    url: Url,
    body: Option<String>,
}

impl PingRequest {
    /// Builds the request, or returns why the ping has no usable address.
    pub fn new(ping: &Ping, signal: Signal, secrets: &Secrets) -> Result<Self, String> {
        let mut url = match ping {
            Ping::Address(text) => ping::address(text)?,
            Ping::Secret(name) => ping::address(&secrets.require(name)?)
                .map_err(|_| format!("{name} holds no address"))?,
        };
        let (ending, body) = match signal {
            Signal::Start => ("start", None),
            Signal::Failure(cause) => ("fail", Some(text::bounded(&cause, MAX_BODY))),
            Signal::Success => return Ok(Self { url, body: None }),
        };
        url.set_path(&format!("{}/{ending}", url.path().trim_end_matches('/')));
        Ok(Self { url, body })
    }

    /// Sends the ping, with retries. An error names only the host, since the rest of the URL is
    /// secret.
    pub async fn send(&self) -> Result<(), String> {
        // The first use of the client reads the system's certificates.
        let client = task::off_thread(|| Ok(http::client()))
            .await
            .map_err(|error| error.to_string())??;
        let mut failures = 0;
        loop {
            let Err(PingFailure {
                cause,
                is_transient,
            }) = self.try_once(&client).await
            else {
                return Ok(());
            };
            failures += 1;
            if failures == TRIES || !is_transient {
                return Err(format!(
                    "{}: {cause}",
                    self.url.host_str().unwrap_or_default()
                ));
            }
            clock::sleep(time::backoff(failures)).await;
        }
    }

    async fn try_once(&self, client: &Client) -> Result<(), PingFailure> {
        let request = match &self.body {
            Some(body) => client.post(self.url.clone()).body(body.clone()),
            None => client.get(self.url.clone()),
        };
        let answer = request.timeout(clock::std(SECOND * 10)).send().await;
        let answer = answer.map_err(|error| PingFailure {
            cause: http::describe(error),
            is_transient: true,
        })?;
        let status = answer.status();
        if !status.is_success() {
            let cause = format!("it answered {status}");
            return Err(PingFailure {
                cause,
                is_transient: status.is_server_error(),
            });
        }
        let (body, _) = http::body(answer, MAX_BODY).await.unwrap_or_default();
        match REFUSALS
            .iter()
            .find(|words| words.as_bytes() == body.trim_ascii())
        {
            Some(words) => Err(PingFailure {
                cause: format!("it answered `{words}`"),
                is_transient: false,
            }),
            None => Ok(()),
        }
    }
}

struct PingFailure {
    cause: String,
    is_transient: bool,
}

/// A project and a routine.
type Key = (String, String);
/// The pings that are yet to be sent. An `Err` is one that has no usable address.
type Queue = VecDeque<Result<PingRequest, String>>;

/// Each routine's pings go out in order, so that no start arrives after its end.
#[derive(Clone, Default)]
pub struct Pings(Rc<RefCell<HashMap<Key, Queue>>>);

impl Pings {
    pub(super) fn add(&self, store: &Rc<Store>, run: &Run, request: Result<PingRequest, String>) {
        let key = (run.project.clone(), run.routine.clone());
        let mut queues = self.0.borrow_mut();
        if !queues.contains_key(&key) {
            tokio::task::spawn_local(self.clone().work_off(store.clone(), key.clone()));
        }
        let queue = queues.entry(key).or_default();
        queue.push_back(request);
        if queue.len() > MAX_WAITING {
            queue.pop_front();
        }
    }

    fn next(&self, key: &Key) -> Option<Result<PingRequest, String>> {
        let mut queues = self.0.borrow_mut();
        let next = queues.get_mut(key)?.pop_front();
        if next.is_none() {
            queues.remove(key);
        }
        next
    }

    async fn work_off(self, store: Rc<Store>, key: Key) {
        while let Some(request) = self.next(&key) {
            let result = match request {
                Ok(request) => request.send().await,
                Err(why) => Err(why),
            };
            let (project, routine) = key.clone();
            let Ok(state) = store.read().routine(&project, &routine) else {
                continue;
            };
            let record = state.health.ping.after(result.clone());
            if record == state.health.ping {
                // State the fact again, since a person may have dismissed a problem that persists.
                if let Some(fact) = record.fact() {
                    let _ = problems::note_if_news(&store, &project, &routine, fact).await;
                }
                continue;
            }
            if let Err(cause) = result {
                tracing::warn!(project, routine, "its ping failed: {cause}");
            }
            let save = move |db: &Tx| {
                problems::note(db, &project, &routine, record.fact())?;
                db.update_routine(&project, &routine, |state| state.health.ping = record)
            };
            let _ = store.write(save).await;
        }
    }

    /// Waits up to `limit` for the remaining pings, before the process exits.
    pub async fn finish(&self, limit: SignedDuration) {
        let all_sent = async {
            while !self.0.borrow().is_empty() {
                clock::sleep(MILLISECOND * 10).await;
            }
        };
        clock::timeout(limit, all_sent).await;
    }
}
