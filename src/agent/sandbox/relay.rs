//! The first process of a sandbox on Linux: the hidden `apx sandbox-relay`.
//!
//! The sandbox has a loopback of its own and no other network. The relay listens on some of its
//! ports, and joins each to the Unix socket of that name, behind which apx serves. It also starts
//! the command, and reaps whatever that leaves.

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
/// Where the sandbox has apx's sockets.
pub(super) const SOCKETS: &str = "/run/apx";
/// apx closes this socket to have every process sent TERM.
pub(super) const STOP_SOCKET: &str = "stop";
/// Below the ports that the kernel hands out, and none that servers commonly take.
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

/// apx's end of a socket. A socket's path may have only 107 bytes, so it is reached through a
/// handle on its folder.
pub(super) fn listen(folder: &Path, name: &str) -> Result<tokio::net::UnixListener> {
    let handle = std::fs::File::open(folder).at("open", folder)?;
    let path = format!("/proc/self/fd/{}/{name}", handle.as_raw_fd());
    tokio::net::UnixListener::bind(path).at("listen in", folder)
}

/// `arguments` are the ports, the program and its own. Gives the program's exit code.
pub fn run(arguments: &[OsString]) -> Result<u8> {
    // Anywhere else, its signal would reach all of the user's processes.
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
    // To the kernel, the group of the first process means every other process.
    let _ = rustix::process::kill_process_group(Pid::INIT, Signal::TERM);
}

fn reap_until(child: Pid) -> Result<u8> {
    loop {
        let ended = rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()));
        if let Some((pid, status)) = ended.at("wait for", "the command")?
            && pid == child
        {
            // As a shell tells of a signal.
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
