//! The first process of a sandbox on Linux: the hidden command `apx sandbox-relay`.
//!
//! The sandbox has its own loopback and no other network. The relay listens on some loopback ports,
//! and connects each to a Unix socket that is named after the port and served by apx. It also
//! starts the command and reaps its orphans.

use crate::error::{At, Result, failed};
use rustix::process::{Pid, Signal, WaitOptions};
use std::ffi::OsString;
use std::io::Read;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::thread;

/// The first argument that makes apx the relay.
pub const COMMAND: &str = "sandbox-relay";
/// The folder in which apx's sockets are mounted inside the sandbox.
pub(super) const SOCKETS: &str = "/run/apx";
/// When apx closes this socket, the relay sends TERM to every process.
pub(super) const STOP_SOCKET: &str = "stop";
/// This port is below the ephemeral range, and no common server uses it.
pub(super) const PROXY_PORT: u16 = 29_461;

/// Makes a sandbox start its program through the relay.
pub(super) fn add_to(sandbox: &mut Command, apx: &Path, forwarded_ports: &[u16]) {
    let ports: Vec<String> = forwarded_ports
        .iter()
        .chain([&PROXY_PORT])
        .map(u16::to_string)
        .collect();
    sandbox.arg(apx).arg(COMMAND).arg(ports.join(","));
}

/// Listens on apx's end of a socket. A socket's path is limited to 107 bytes, so it is bound
/// through a file descriptor for its folder.
pub(super) fn listen(folder: &Path, name: &str) -> Result<tokio::net::UnixListener> {
    let handle = std::fs::File::open(folder).at("open", folder)?;
    let path = format!("/proc/self/fd/{}/{name}", handle.as_raw_fd());
    tokio::net::UnixListener::bind(path).at("listen in", folder)
}

/// Runs the relay, and returns the program's exit code. `arguments` are the comma-separated ports,
/// the program, and the program's arguments.
pub fn run(arguments: &[OsString]) -> Result<u8> {
    // Run only as PID 1. Outside a sandbox, `pass_on_stop` would signal all of the user's
    // processes.
    let ([ports, program, arguments @ ..], true) = (arguments, rustix::process::getpid().is_init())
    else {
        return Err(failed!("only apx starts this, within a sandbox"));
    };
    for port in ports
        .to_string_lossy()
        .split(',')
        .filter_map(|port| port.parse::<u16>().ok())
    {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .at("listen on", format!("port {port}"))?;
        thread::spawn(move || relay_all(&listener, port));
        // Not every kernel has IPv6.
        if let Ok(listener) = TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
            thread::spawn(move || relay_all(&listener, port));
        }
    }
    let name = Path::new(program).file_name().unwrap_or(program);
    let child = Command::new(program)
        .arg0(name)
        .args(arguments)
        .process_group(0)
        .spawn()
        .at("run", program)?;
    thread::spawn(pass_on_stop);
    reap_until(Pid::from_child(&child))
}

fn pass_on_stop() {
    if let Ok(mut socket) = UnixStream::connect(Path::new(SOCKETS).join(STOP_SOCKET)) {
        let _ = socket.read(&mut [0]);
    }
    // This is `kill(-1, TERM)`, which signals every process but the caller.
    let _ = rustix::process::kill_process_group(Pid::INIT, Signal::TERM);
}

fn reap_until(child: Pid) -> Result<u8> {
    loop {
        let ended = rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()));
        if let Some((pid, status)) = ended.at("wait for", "the command")?
            && pid == child
        {
            // Report death by a signal as a shell does.
            let by_signal = 128 + status.terminating_signal().unwrap_or(0);
            return Ok(status.exit_status().unwrap_or(by_signal) as u8);
        }
    }
}

fn relay_all(listener: &TcpListener, port: u16) {
    for client in listener.incoming().flatten() {
        if let Ok(socket) = UnixStream::connect(Path::new(SOCKETS).join(port.to_string())) {
            let _ = thread::Builder::new().spawn(move || relay(&client, &socket));
        }
    }
}

fn relay(mut client: &TcpStream, mut socket: &UnixStream) {
    thread::scope(|threads| {
        threads.spawn(move || {
            let _ = std::io::copy(&mut client, &mut socket);
            let _ = socket.shutdown(Shutdown::Write);
        });
        let _ = std::io::copy(&mut socket, &mut client);
        let _ = client.shutdown(Shutdown::Write);
    });
}
