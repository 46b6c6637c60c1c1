//! The board, and a browser to look at it with.

use super::*;
use serde_json::json;
use std::io::{BufRead, BufReader};

pub struct Board {
    pub address: String,
    pub base: String,
    pub process: Process,
}

impl Board {
    pub fn of(world: &World) -> Self {
        Self::with(world, &[])
    }

    pub fn with(world: &World, flags: &[&str]) -> Self {
        let mut process = Process(
            world
                .program(APX)
                .args(["board", "--no-open"])
                .args(flags)
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        let url = BufReader::new(process.0.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        let (address, token) = url.trim_start_matches("http://").split_once('/').unwrap();
        Self {
            address: address.into(),
            base: format!("/{token}"),
            process,
        }
    }

    pub fn get(&self, path: &str) -> (u16, String, String) {
        request(&self.address, &format!("GET {}{path}", self.base), &[], b"")
    }
}

/// Chromium, through chromedriver's WebDriver protocol.
pub struct Browser {
    address: String,
    session: String,
    _driver: Process,
}

impl Browser {
    pub fn open(world: &World) -> Self {
        let port = free_port();
        let driver = Process(
            world
                .program("chromedriver")
                .arg(format!("--port={port}"))
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        );
        let mut browser = Self {
            address: format!("127.0.0.1:{port}"),
            session: String::new(),
            _driver: driver,
        };
        eventually("chromedriver", || {
            std::net::TcpStream::connect(&browser.address).is_ok()
        });
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ];
        flags.extend([
            "--disable-dev-shm-usage",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]);
        flags.extend(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        );
        let session = browser.post(
            "",
            json!({
                "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": flags } } },
            }),
        );
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    pub fn post(&self, path: &str, body: Value) -> Value {
        let (status, _, answer) = request(
            &self.address,
            &format!("POST /session{}{path}", self.session),
            &[],
            body.to_string().as_bytes(),
        );
        assert_eq!(status, 200, "{answer}");
        serde_json::from_str::<Value>(&answer).unwrap()["value"].take()
    }

    pub fn visit(&self, board: &Board, path: &str, width: u32, scheme: &str) {
        let devtools = |command: &str, params: Value| {
            self.post(
                "/goog/cdp/execute",
                json!({ "cmd": command, "params": params }),
            )
        };
        devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({ "width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false }),
        );
        devtools(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
        self.post(
            "/url",
            json!({ "url": format!("http://{}{}{path}", board.address, board.base) }),
        );
    }

    pub fn run(&self, script: &str) -> Value {
        let one = "const $ = s => document.querySelector(s);";
        let all = "const all = s => [...document.querySelectorAll(s)];";
        let script = format!("{one} {all} {script}");
        self.post("/execute/sync", json!({ "script": script, "args": [] }))
    }

    pub fn press(&self, key: &str) {
        let actions =
            json!([{ "type": "keyDown", "value": key }, { "type": "keyUp", "value": key }]);
        self.post(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": actions }] }),
        );
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        request(
            &self.address,
            &format!("DELETE /session{}", self.session),
            &[],
            b"",
        );
    }
}
