//! The address of an IMAP folder.

use base64::Engine;
use percent_encoding::percent_decode_str;
use reqwest::Url;

const FORM: &str = "write imaps://USER@HOST/FOLDER";

#[derive(Debug, PartialEq)]
pub struct Mailbox {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub folder: String,
    /// With `imap://` the connection starts in plain text, and must switch with STARTTLS.
    pub starts_with_tls: bool,
}

impl Mailbox {
    /// No error repeats the address, which may hold a password.
    pub fn parse(address: &str) -> Result<Self, String> {
        let invalid = || format!("that is not a mailbox's address; {FORM}");
        let (scheme, rest) = address.split_once("://").ok_or_else(invalid)?;
        // The folder is not left to the URL parser, which would end it at a `#` or a `?`.
        let (server, folder) = rest.split_once('/').unwrap_or((rest, ""));
        let url = Url::parse(&format!("{scheme}://{server}")).map_err(|_| invalid())?;
        let (starts_with_tls, usual_port) = match url.scheme() {
            "imaps" => (true, 993),
            "imap" => (false, 143),
            _ => return Err(invalid()),
        };
        if url.password().is_some() {
            return Err(
                "other programs can see a password in an address; store it with `apx secret \
                        set NAME`, and give --password-env NAME"
                    .into(),
            );
        }
        if url.username().is_empty() {
            return Err(format!("the address names no user; {FORM}"));
        }
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Ok(Self {
            host: url
                .host_str()
                .ok_or_else(invalid)?
                .trim_matches(['[', ']'])
                .into(),
            port: url.port().unwrap_or(usual_port),
            user: decoded(url.username()),
            folder: match folder.trim_end_matches('/') {
                "" => "INBOX".into(),
                folder => decoded(folder),
            },
            starts_with_tls,
        })
    }

    /// The folder's name as IMAP writes it: in quotes, and in the modified UTF-7 of RFC 3501.
    pub fn quoted_folder(&self) -> String {
        let is_plain = |c: &char| (' '..='~').contains(c);
        let characters: Vec<char> = self.folder.chars().collect();
        let mut name = String::new();
        for run in characters.chunk_by(|a, b| is_plain(a) == is_plain(b)) {
            let text = String::from_iter(run);
            if run.iter().all(is_plain) {
                name += &text
                    .replace('&', "&-")
                    .replace('\\', "\\\\")
                    .replace('"', "\\\"");
            } else {
                let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
                let encoded = base64::engine::general_purpose::STANDARD_NO_PAD.encode(bytes);
                name += &format!("&{}-", encoded.replace('/', ","));
            }
        }
        format!("\"{name}\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_written_as_imap_wants_it() {
        for (folder, expected) in [
            ("", "\"INBOX\""),
            ("/R&D #2", "\"R&-D #2\""),
            ("/[Gmail]/All%20Mail", "\"[Gmail]/All Mail\""),
            ("/台北/Entwürfe", "\"&U,BTFw-/Entw&APw-rfe\""),
            ("/a\"%0D%0Ab", "\"a\\\"&AA0ACg-b\""),
        ] {
            let mailbox =
                Mailbox::parse(&format!("imaps://ann@a.example@h.example{folder}")).unwrap();
            assert_eq!(mailbox.quoted_folder(), expected);
            assert_eq!(
                (&*mailbox.user, &*mailbox.host),
                ("ann@a.example", "h.example")
            );
        }
    }
}
