//! Copies the log to stdout or stderr. If the reader stalls, lines are dropped so that the daemon
//! never blocks.

use std::io::Write;
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

const MAX_WAITING: usize = 1000;

pub struct Echo {
    on_stdout: bool,
    /// The sender of lines to the writing thread, and a channel that closes when the thread ends.
    thread: Option<(SyncSender<Vec<u8>>, Receiver<()>)>,
}

impl Echo {
    pub fn new(on_stdout: bool) -> Self {
        Self {
            on_stdout,
            thread: None,
        }
    }

    pub fn send(&mut self, line: Vec<u8>) {
        let (lines, _) = self.thread.get_or_insert_with(|| start(self.on_stdout));
        let _ = lines.try_send(line);
    }

    pub fn finish(&mut self) {
        if let Some((lines, ended)) = self.thread.take() {
            drop(lines);
            let _ = ended.recv_timeout(Duration::from_secs(1));
        }
    }
}

fn start(on_stdout: bool) -> (SyncSender<Vec<u8>>, Receiver<()>) {
    let (sender, lines) = mpsc::sync_channel::<Vec<u8>>(MAX_WAITING);
    let (alive, ended) = mpsc::channel();
    let copy = move || {
        let _alive = alive;
        // Write to a duplicate descriptor, so that a stalled write does not hold std's lock, which
        // the process needs in order to exit.
        let handle = if on_stdout {
            std::io::stdout().as_fd().try_clone_to_owned()
        } else {
            std::io::stderr().as_fd().try_clone_to_owned()
        };
        let Ok(mut stream) = handle.map(std::fs::File::from) else {
            return;
        };
        for line in lines {
            let _ = stream.write_all(&line);
        }
    };
    let _ = std::thread::Builder::new().name("log".into()).spawn(copy);
    (sender, ended)
}
