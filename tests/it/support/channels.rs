//! Two plain `http` channels on one loopback server: `phone` and `team`.

use super::{Answer, Server, answer};
use serde_json::json;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

#[derive(Default)]
struct State {
    /// Each message that arrived, with its channel.
    arrived: Vec<(String, String)>,
    /// What a channel does in place of answering well. After `Drop` the message has arrived.
    faults: HashMap<String, Answer>,
}

pub struct Channels {
    pub server: Server,
    state: Arc<Mutex<State>>,
}

impl Channels {
    pub fn new() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let server = Server::new(move |request, _| {
            let mut state = shared.lock().unwrap();
            let channel = request.path.trim_start_matches('/').to_owned();
            let fault = state.faults.get(&channel).cloned();
            if matches!(fault, None | Some(Answer::Drop)) {
                let text = request.body["text"].as_str().unwrap().trim().to_owned();
                state.arrived.push((channel, text));
            }
            fault.unwrap_or_else(|| answer(200, json!({})))
        });
        Self { server, state }
    }

    /// config.yaml, with these further lines. `phone` is the first channel.
    pub fn config(&self, more: &str) -> String {
        let url = &self.server.url;
        format!(
            "channels:\n  phone: {{ type: http, url: {url}/phone }}\n  team: {{ type: http, url: \
             {url}/team }}\n{more}"
        )
    }

    pub fn texts(&self, channel: &str) -> Vec<String> {
        let state = self.state.lock().unwrap();
        let own = state.arrived.iter().filter(|(name, _)| name == channel);
        own.map(|(_, text)| text.clone()).collect()
    }

    #[track_caller]
    pub fn await_texts(&self, channel: &str, count: usize) -> Vec<String> {
        super::until(&format!("{count} messages on {channel}"), || {
            Some(self.texts(channel)).filter(|texts| texts.len() >= count)
        })
    }

    pub fn fail(&self, channel: &str, how: Answer) {
        self.state
            .lock()
            .unwrap()
            .faults
            .insert(channel.into(), how);
    }

    pub fn refuse(&self, channel: &str) {
        self.fail(channel, answer(403, json!({})));
    }

    pub fn mend(&self, channel: &str) {
        self.state.lock().unwrap().faults.remove(channel);
    }
}
