//! A loopback server that remembers what it received, and can misbehave.

use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// An address that is set aside for documentation, which apx takes for a public one. Tests ask for
/// it only through a `Server` as their proxy, so nothing connects to it.
pub const PUBLIC_SITE: &str = "http://203.0.113.7";

#[derive(Clone)]
pub struct Seen {
    pub path: String,
    /// In lower case.
    pub head: String,
    pub text: String,
    pub body: Value,
}

#[derive(Clone)]
pub enum Answer {
    /// A status, further header lines, and a body.
    Raw(u16, String, String),
    /// Header lines, and a body that is no UTF-8.
    Bytes(String, Vec<u8>),
    /// Closes the connection once it has the request.
    Drop,
    Hang,
    Endless,
}

pub struct Server {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

pub fn answer(status: u16, body: Value) -> Answer {
    Answer::Raw(
        status,
        "content-type: application/json\r\n".into(),
        body.to_string(),
    )
}

pub fn html(page: &str) -> Answer {
    Answer::Raw(200, "content-type: text/html\r\n".into(), page.into())
}

pub fn redirect(to: &str) -> Answer {
    Answer::Raw(302, format!("location: {to}\r\n"), String::new())
}

pub fn completion(message: Value, finish_reason: &str) -> Answer {
    let usage = json!({ "prompt_tokens": 100, "completion_tokens": 20 });
    answer(
        200,
        json!({
            "choices": [{ "message": message, "finish_reason": finish_reason }],
            "usage": usage,
        }),
    )
}

pub fn reply(text: &str) -> Answer {
    completion(json!({ "role": "assistant", "content": text }), "stop")
}

pub fn calls(calls: &[(&str, Value)]) -> Answer {
    let call = |(index, (name, arguments)): (usize, &(&str, Value))| {
        json!({
            "id": format!("c{index}"),
            "type": "function",
            "function": { "name": name, "arguments": arguments.to_string() },
        })
    };
    completion(
        json!({
            "role": "assistant",
            "content": null,
            "tool_calls": calls.iter().enumerate().map(call).collect::<Vec<_>>(),
        }),
        "tool_calls",
    )
}

pub fn sent(number: usize) -> Answer {
    answer(
        200,
        json!({ "ok": true, "result": { "message_id": 100 + number } }),
    )
}

pub fn refused(code: u16, description: &str, parameters: Value) -> Answer {
    answer(
        code,
        json!({
            "ok": false,
            "error_code": code,
            "description": description,
            "parameters": parameters,
        }),
    )
}

impl Server {
    /// `respond` also gets the number of earlier requests.
    pub fn new(respond: impl Fn(&Seen, usize) -> Answer + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            seen: Arc::default(),
        };
        let (seen, respond) = (server.seen.clone(), Arc::new(respond));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (seen, respond) = (seen.clone(), respond.clone());
                std::thread::spawn(move || {
                    let request = read(&stream)?;
                    let number = seen
                        .lock()
                        .map(|mut seen| (seen.len(), seen.push(request.clone())).0)
                        .unwrap();
                    write(stream, respond(&request, number)).ok()
                });
            }
        });
        server
    }

    /// Gives these answers in turn, and then the last again.
    pub fn script(answers: impl Into<Vec<Answer>>) -> Self {
        let answers = answers.into();
        Self::new(move |_, number| answers[number.min(answers.len() - 1)].clone())
    }

    pub fn telegram() -> Self {
        Self::new(|_, number| sent(number))
    }

    /// A Telegram that also serves the updates that are pushed to it, from the offset that is asked
    /// for.
    pub fn bot() -> (Self, Arc<Mutex<Vec<Value>>>) {
        let updates = Arc::new(Mutex::new(Vec::<Value>::new()));
        let queue = updates.clone();
        let server = Self::new(move |request, number| {
            if request.path.ends_with("getMe") {
                return answer(200, json!({ "ok": true, "result": { "username": "Bot" } }));
            }
            if !request.path.ends_with("getUpdates") {
                return sent(number);
            }
            let pending = queue
                .lock()
                .unwrap()
                .iter()
                .filter(|update| update["update_id"].as_i64() >= request.body["offset"].as_i64())
                .cloned()
                .collect::<Vec<_>>();
            answer(200, json!({ "ok": true, "result": pending }))
        });
        (server, updates)
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    pub fn bodies(&self, path_end: &str) -> Vec<Value> {
        self.seen()
            .into_iter()
            .filter(|seen| seen.path.ends_with(path_end))
            .map(|seen| seen.body)
            .collect()
    }

    pub fn texts(&self) -> Vec<String> {
        self.bodies("sendMessage")
            .iter()
            .map(|body| body["text"].as_str().unwrap().to_owned())
            .collect()
    }

    /// The last message of the given request to a model.
    pub fn prompt(&self, number: usize) -> String {
        self.seen()[number].body["messages"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()["content"]
            .as_str()
            .unwrap()
            .into()
    }
}

fn read(stream: &TcpStream) -> Option<Seen> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        reader
            .read_line(&mut head)
            .ok()
            .filter(|length| *length > 0)?;
    }
    let (path, head) = (head.split(' ').nth(1)?.to_owned(), head.to_lowercase());
    let mut bytes = vec![
        0;
        head.lines()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
            .unwrap_or(0)
    ];
    reader.read_exact(&mut bytes).ok()?;
    Some(Seen {
        path,
        head,
        body: serde_json::from_slice(&bytes).unwrap_or_default(),
        text: String::from_utf8_lossy(&bytes).into(),
    })
}

fn write(mut stream: TcpStream, answer: Answer) -> std::io::Result<()> {
    match answer {
        Answer::Raw(status, headers, body) => stream.write_all(
            format!(
                "HTTP/1.1 {status} X\r\n{headers}connection: close\r\ncontent-length: \
                 {}\r\n\r\n{body}",
                body.len()
            )
            .as_bytes(),
        ),
        Answer::Bytes(headers, body) => {
            let head = format!("HTTP/1.1 200 OK\r\n{headers}connection: close\r\n\r\n");
            stream.write_all(&[head.as_bytes(), &body].concat())
        }
        Answer::Drop => Ok(()),
        Answer::Hang => stream.read(&mut [0]).map(drop),
        Answer::Endless => {
            stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n")?;
            std::io::copy(&mut std::io::repeat(b' ').take(1 << 30), &mut stream).map(drop)
        }
    }
}

/// One request. Gives the status, the head in lower case, and the body.
pub fn request(address: &str, line: &str, headers: &[&str], body: &[u8]) -> (u16, String, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    let host = if headers.iter().any(|header| header.starts_with("host:")) {
        String::new()
    } else {
        format!("host: {address}\r\n")
    };
    let headers: String = headers
        .iter()
        .map(|header| format!("{header}\r\n"))
        .collect();
    stream
        .write_all(
            format!(
                "{line} HTTP/1.1\r\n{host}{headers}connection: close\r\ncontent-length: {}\r\n\r\n",
                body.len()
            )
            .as_bytes(),
        )
        .unwrap();
    let _ = stream.write_all(body);
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(reader.read_line(&mut head).unwrap(), 0, "no answer");
    }
    let head = head.to_lowercase();
    let mut bytes = vec![
        0;
        head.lines()
            .find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok())
            .unwrap()
    ];
    reader.read_exact(&mut bytes).unwrap();
    (
        head[9..12].parse().unwrap(),
        head,
        String::from_utf8(bytes).unwrap(),
    )
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

/// An SMTP server that takes every mail. Gives its address, and the mails.
pub fn mail_server() -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let mails = Arc::new(Mutex::new(Vec::new()));
    let taken = mails.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let say = |line: &str| drop((&stream).write_all(format!("{line}\r\n").as_bytes()));
            let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
            say("220 ready");
            while let Some(line) = lines.next() {
                if line == "DATA" {
                    say("354 go on");
                    taken
                        .lock()
                        .unwrap()
                        .push(lines.by_ref().take_while(|line| line != ".").collect());
                }
                say("250 ok");
            }
        }
    });
    (address, mails)
}
