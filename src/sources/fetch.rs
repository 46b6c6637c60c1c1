//! Fetches a source's bytes, within limits on time and size, and decodes them. A password in an
//! address goes only to that address's server.

use crate::sys::address::{self, NotPublic};
use crate::sys::{clock, http, task, trust};
use crate::text::{self, time};
use encoding_rs::Encoding;
use jiff::SignedDuration;
use reqwest::{Response, StatusCode, Url};
use std::io::Read;

pub const MAX_SIZE: usize = 16 << 20;
pub const TIMEOUT: SignedDuration = SignedDuration::from_secs(30);
const MAX_REDIRECTS: usize = 10;

#[derive(Debug)]
pub struct Fetched {
    pub bytes: Vec<u8>,
    /// The address after redirects, without a login, for resolving relative links.
    pub url: Option<Url>,
    pub content_type: Option<mime::Mime>,
}

/// Which machines one request may go to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Any,
    Public,
}

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    /// The caller's rule refused an address.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    NotPublic(#[from] NotPublic),
    #[error("it answered {status}")]
    Status {
        status: StatusCode,
        body: Box<Fetched>,
    },
    #[error("{0}")]
    Failed(String),
}

impl From<String> for FetchError {
    fn from(cause: String) -> Self {
        Self::Failed(cause)
    }
}

/// Returns a source's name for a message. Of an address with a login it gives only the server: the
/// whole address may be a secret, which would not be recognised and masked with its login gone.
pub fn name(source: &str) -> String {
    match Url::parse(source) {
        Ok(url) if has_login(&url) => format!(
            "{}://{}/…",
            url.scheme(),
            without_login(url.clone()).authority()
        ),
        _ => identity(source),
    }
}

/// Returns `source` without its login, which stays the same when a password changes.
pub fn identity(source: &str) -> String {
    match Url::parse(source) {
        Ok(url) if has_login(&url) => without_login(url).into(),
        Ok(url) if url.has_host() => source.into(),
        // A password with a `/` or a `#` in it makes the address invalid, as does a missing scheme.
        _ => match source.rsplit_once('@') {
            Some((login, rest)) if login.contains(':') => format!("…@{rest}"),
            _ => source.into(),
        },
    }
}

fn has_login(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

pub fn without_login(mut url: Url) -> Url {
    let _ = url.set_password(None);
    let _ = url.set_username("");
    url
}

pub fn web_address(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(is_on_the_web)
}

fn is_on_the_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// Reads a source that the user chose: any web address, or a file.
pub async fn url_or_file(source: &str, accept: &str) -> Result<Fetched, String> {
    if let Some(url) = web_address(source) {
        let fetched = get(url, accept, |_| Ok(Reach::Any)).await;
        return fetched.map_err(|error| error.to_string());
    }
    let file = std::fs::File::open(source).map_err(|error| {
        format!("{error}; give a file, or an address that starts with https://")
    })?;
    from_reader(file)
}

pub fn from_reader(reader: impl Read) -> Result<Fetched, String> {
    Ok(Fetched {
        bytes: read_within_limit(reader)?,
        url: None,
        content_type: None,
    })
}

fn read_within_limit(reader: impl Read) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = reader.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes);
    if read.map_err(|error| format!("it cannot be read: {error}"))? > MAX_SIZE {
        return Err(too_large());
    }
    Ok(bytes)
}

fn too_large() -> String {
    format!(
        "it is larger than the limit of {}",
        text::size(MAX_SIZE as u64)
    )
}

/// Downloads `url`. `reach_of` is asked about it, and about each address that it redirects to.
pub async fn get(
    url: Url,
    accept: &str,
    reach_of: impl Fn(&Url) -> Result<Reach, String>,
) -> Result<Fetched, FetchError> {
    let late = || Err(format!("it did not come within {}", time::span(TIMEOUT)).into());
    clock::timeout(TIMEOUT, follow_redirects(url, accept, reach_of))
        .await
        .unwrap_or_else(late)
}

async fn follow_redirects(
    first: Url,
    accept: &str,
    reach_of: impl Fn(&Url) -> Result<Reach, String>,
) -> Result<Fetched, FetchError> {
    let mut url = without_login(first.clone());
    for _ in 0..=MAX_REDIRECTS {
        let client = match reach_of(&url).map_err(FetchError::Refused)? {
            Reach::Any => http::client()?,
            Reach::Public => {
                address::require_public(&url).await?;
                http::client_for_public(&url)?
            }
        };
        let request = client
            .get(with_login_of(&first, url.clone()))
            .header("accept", accept)
            .header("accept-encoding", "gzip");
        let response = request.send().await.map_err(explain)?;
        let status = response.status();
        if let Some(next) = header(&response, "location")
            && status.is_redirection()
        {
            let next = url.join(&next).ok().filter(is_on_the_web);
            url = without_login(next.ok_or("it redirects to no web address".to_owned())?);
            continue;
        }
        let body = read_body(url, response).await?;
        // A 202 only promises what was asked for, and a 206 is only a part of it.
        if !status.is_success() || matches!(status.as_u16(), 202 | 206) {
            let body = Box::new(body);
            return Err(FetchError::Status { status, body });
        }
        return Ok(body);
    }
    Err(format!("it redirects more than {MAX_REDIRECTS} times").into())
}

/// Adds the first address's login to `url`, if that is the same server or its https.
fn with_login_of(first: &Url, mut url: Url) -> Url {
    let is_its_https = url.scheme() == "https"
        && url.host() == first.host()
        && (url.port(), first.port()) == (None, None);
    if url.origin() == first.origin() || is_its_https {
        let _ = url.set_username(first.username());
        let _ = url.set_password(first.password());
    }
    url
}

fn explain(error: reqwest::Error) -> String {
    if trust::is_distrust(&error) {
        trust::explain(&http::describe(error))
    } else {
        http::describe(error)
    }
}

fn header(response: &Response, name: &str) -> Option<String> {
    let value = response.headers().get(name)?;
    Some(String::from_utf8_lossy(value.as_bytes()).into())
}

async fn read_body(url: Url, response: Response) -> Result<Fetched, String> {
    let content_type = header(&response, "content-type").and_then(|kind| kind.parse().ok());
    let packing = header(&response, "content-encoding").unwrap_or_default();
    let (bytes, true) = http::body(response, MAX_SIZE).await? else {
        return Err(too_large());
    };
    let bytes = match &*packing.to_lowercase() {
        "gzip" | "x-gzip" => read_within_limit(flate2::read::MultiGzDecoder::new(&*bytes))?,
        "deflate" => read_within_limit(flate2::read::ZlibDecoder::new(&*bytes))?,
        "br" | "zstd" => {
            return Err(format!(
                "it came packed as {packing}, though asked for gzip"
            ));
        }
        _ => bytes,
    };
    Ok(Fetched {
        bytes,
        url: Some(url),
        content_type,
    })
}

impl Fetched {
    /// Decodes the bytes by their byte order mark, else the server's charset, else the one that the
    /// text has `declared` or that XML declares, else as UTF-8 (RFC 7303). Bytes that do not fit
    /// are an error.
    pub fn text(&self, declared: Option<&str>) -> Result<String, String> {
        let by_label = |label: &str| Encoding::for_label(label.as_bytes());
        let served = self
            .content_type
            .as_ref()
            .and_then(|kind| kind.get_param(mime::CHARSET));
        // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
        let encoding = served
            .and_then(|label| by_label(label.as_str()))
            .or(declared
                .or(xml_encoding(&self.head()))
                .and_then(by_label)
                .map(Encoding::output_encoding))
            .unwrap_or(encoding_rs::UTF_8);
        let (text, encoding, is_damaged) = encoding.decode(&self.bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        if is_damaged {
            let place = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
            return Err(format!(
                "line {} is not {}, and it names no other encoding",
                line_at(&text, place),
                encoding.name()
            ));
        }
        Ok(text)
    }

    /// The start of the bytes, where a text declares its encoding.
    pub fn head(&self) -> String {
        String::from_utf8_lossy(&self.bytes[..self.bytes.len().min(4096)]).into()
    }
}

fn xml_encoding(head: &str) -> Option<&str> {
    let (declaration, _) = head.split_once("<?xml ")?.1.split_once("?>")?;
    declaration
        .split_once("encoding")?
        .1
        .split(['"', '\''])
        .nth(1)
}

pub fn line_at(text: &str, offset: usize) -> usize {
    text[..text.floor_char_boundary(offset)].split('\n').count()
}

/// Parses on another thread, with a time limit, since a small input can ask for much work.
pub async fn parse_in_time<T: Send + 'static>(
    parse: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    match clock::timeout(TIMEOUT, task::off_thread(|| Ok(parse()))).await {
        Some(parsed) => parsed.map_err(|error| error.to_string())?,
        None => Err(too_slow()),
    }
}

pub fn too_slow() -> String {
    format!("it takes more than {} to read", time::span(TIMEOUT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_no_password_however_the_address_is_typed() {
        for (source, expected) in [
            ("https://ann:pw@a.example/f", "https://a.example/…"),
            ("https://token@a.example/f", "https://a.example/…"),
            ("https://ann:p/w#@a.example/f", "…@a.example/f"),
            ("ann:pw@a.example/f", "…@a.example/f"),
            ("https://a.example/@ann.rss", "https://a.example/@ann.rss"),
            ("feeds/ann@home.xml", "feeds/ann@home.xml"),
        ] {
            assert_eq!(name(source), expected);
        }
    }

    #[test]
    fn a_login_follows_only_to_its_own_server() {
        let url = |text| Url::parse(text).unwrap();
        for (first, next, follows) in [
            ("http://ann:pw@a.example/", "http://a.example/b", true),
            ("http://ann:pw@a.example/", "https://a.example/b", true),
            ("https://ann:pw@a.example/", "http://a.example/b", false),
            (
                "https://ann:pw@a.example/",
                "https://a.example:8443/",
                false,
            ),
            ("https://ann:pw@a.example/", "https://b.example/", false),
        ] {
            assert_eq!(
                has_login(&with_login_of(&url(first), url(next))),
                follows,
                "{next}"
            );
        }
    }
}
