//! A loopback IMAP server, for the faults that a real one cannot be asked to show.

use super::{World, write_certificate};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

/// Starts a server that `world` trusts, and returns its address. `respond` gets each command, and
/// gives the response's lines, with `TAG` for the tag. With no such line the server hangs up.
pub fn imap_server(world: &mut World, respond: impl Fn(&str) -> String + Send + 'static) -> String {
    write_certificate(&world.project);
    let certificate = world.project.join("cert.pem");
    world.set("SSL_CERT_FILE", certificate.display());
    let key = PrivateKeyDer::from_pem_file(world.project.join("key.pem")).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(certificate).unwrap()],
            key,
        );
    let config = Arc::new(config.unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("imaps://ann@{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let _ = converse(stream, config.clone(), &respond);
        }
    });
    address
}

fn converse(
    stream: TcpStream,
    config: Arc<ServerConfig>,
    respond: impl Fn(&str) -> String,
) -> std::io::Result<()> {
    let mut stream = BufReader::new(StreamOwned::new(
        ServerConnection::new(config).unwrap(),
        stream,
    ));
    stream.get_mut().write_all(b"* OK ready\r\n")?;
    loop {
        let mut line = String::new();
        stream.read_line(&mut line)?;
        let Some((tag, command)) = line.trim_end().split_once(' ') else {
            return Ok(());
        };
        let response = respond(command);
        stream
            .get_mut()
            .write_all(format!("{}\r\n", response.replace("TAG", tag)).as_bytes())?;
        if !response.contains("TAG") {
            return Ok(());
        }
    }
}

/// What a sound server says to `command`, if its folder has these mails.
pub fn imap_response(command: &str, mails: &[String]) -> String {
    let arrived = jiff::Timestamp::now().strftime("%d-%b-%Y %H:%M:%S +0000");
    let mut lines = String::new();
    if command.starts_with("UID SEARCH") {
        let uids: String = (1..=mails.len()).map(|uid| format!(" {uid}")).collect();
        lines = format!("* SEARCH{uids}\r\n");
    } else if command.starts_with("UID FETCH") {
        for (mail, uid) in mails.iter().zip(1..) {
            lines += &format!(
                "* {uid} FETCH (UID {uid} INTERNALDATE \"{arrived}\" BODY[]<0> {{{}}}\r\n\
                 {mail})\r\n",
                mail.len()
            );
        }
    }
    lines + "TAG OK done"
}

pub fn letter(subject: &str, day: u32) -> String {
    format!(
        "From: Bo <bo@example.org>\r\nTo: ann@example.org\r\nSubject: {subject}\r\n\
         Date: {day} Dec 2026 09:00:00 +0100\r\n\r\nAbout {subject}.\r\n"
    )
}
