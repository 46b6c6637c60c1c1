//! The HTTP client that models, Telegram and tools share.

use crate::sys::clock;
use crate::text::time::SECOND;
use jiff::SignedDuration;
use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Response};
use std::sync::OnceLock;

pub const MAX_REDIRECTS: usize = 5;

pub const PROXY_VARIABLES: &[&str] = &[
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
];

/// Built on first use, since loading the system's certificates costs time and memory that most runs
/// do not need.
///
/// It follows no redirect, repeats no request and keeps no connection: a request on a connection
/// that had gone stale would fail in a way that cannot be told from a lost answer.
pub fn client() -> Result<Client, String> {
    static CLIENT: OnceLock<Client> = OnceLock::new();
    if let Some(client) = CLIENT.get() {
        return Ok(client.clone());
    }
    let client = build(Policy::none)?;
    Ok(CLIENT.get_or_init(|| client).clone())
}

/// The same, but it follows a redirect that keeps the request and stays on its server, as from
/// `/mcp` to `/mcp/`. So no header reaches another.
pub fn client_within_one_origin() -> Result<Client, String> {
    build(|| {
        Policy::custom(|attempt| {
            let earlier = attempt.previous();
            let stays = earlier
                .iter()
                .all(|url| url.origin() == attempt.url().origin());
            let keeps_the_request = matches!(attempt.status().as_u16(), 307 | 308);
            if stays && keeps_the_request && earlier.len() <= MAX_REDIRECTS {
                attempt.follow()
            } else {
                attempt.stop()
            }
        })
    })
}

fn build(redirects: fn() -> Policy) -> Result<Client, String> {
    let builder = || {
        Client::builder()
            .user_agent(concat!("apx/", env!("CARGO_PKG_VERSION")))
            .redirect(redirects())
            .retry(reqwest::retry::never())
            .pool_max_idle_per_host(0)
            .connect_timeout(clock::std(SECOND * 15))
    };
    let mut extra = Vec::new();
    for name in ["CURL_CA_BUNDLE", "SSL_CERT_FILE"] {
        let Some(path) = std::env::var_os(name).filter(|path| !path.is_empty()) else {
            continue;
        };
        let pem = std::fs::read(&path)
            .map_err(|error| format!("cannot read {name} ({}): {error}", path.display()))?;
        extra = Certificate::from_pem_bundle(&pem)
            .map_err(|error| format!("cannot use {name}: {}", describe(error)))?;
        break;
    }
    // A machine with no certificates at all can still reach a local model over plain HTTP.
    let built = if extra.is_empty() {
        builder()
            .build()
            .or_else(|_| builder().tls_certs_only([]).build())
    } else {
        builder().tls_certs_only(extra).build()
    };
    built.map_err(describe)
}

/// How far a failed request came. Only in the last stage can a server have acted on it.
pub enum FailedStage {
    Building,
    Connecting,
    Trusting,
    Exchanging,
}

pub fn failed_stage(error: &reqwest::Error) -> FailedStage {
    type Cause<'a> = &'a (dyn std::error::Error + 'static);
    // An I/O error's `source` passes over the error that it wraps.
    fn below<'a>(error: &Cause<'a>) -> Option<Cause<'a>> {
        match error.downcast_ref::<std::io::Error>() {
            Some(wrapper) => wrapper.get_ref().map(|inner| inner as Cause),
            None => error.source(),
        }
    }
    let is_distrust = |error: Cause| {
        matches!(
            error.downcast_ref(),
            Some(rustls::Error::InvalidCertificate(_))
        )
    };
    if error.is_builder() {
        FailedStage::Building
    } else if !error.is_connect() {
        FailedStage::Exchanging
    } else if std::iter::successors(Some(error as Cause), below).any(is_distrust) {
        FailedStage::Trusting
    } else {
        FailedStage::Connecting
    }
}

/// The root cause, and never the address: Telegram's holds the token.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let root = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
        error.source()
    })
    .last();
    root.map_or_else(String::new, ToString::to_string)
}

/// Reads up to `limit` bytes, and says whether that was all.
pub async fn body(mut response: Response, limit: usize) -> Result<(Vec<u8>, bool), String> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > limit {
            bytes.truncate(limit);
            return Ok((bytes, false));
        }
    }
    Ok((bytes, true))
}

/// How often to try a server that cannot be reached. The network is often still down just after
/// waking, which explains nothing about a server on this machine.
pub fn connect_tries(url: &str) -> u32 {
    if is_loopback(url) { 3 } else { 6 }
}

pub fn is_loopback(url: &str) -> bool {
    let url = reqwest::Url::parse(url).ok();
    let host = url
        .as_ref()
        .and_then(reqwest::Url::host_str)
        .unwrap_or_default();
    host == "localhost"
        || host
            .trim_matches(['[', ']'])
            .parse::<std::net::IpAddr>()
            .is_ok_and(|ip| ip.is_loopback())
}

pub fn retry_after(headers: &HeaderMap) -> Option<SignedDuration> {
    let value = headers.get("retry-after")?.to_str().ok()?.trim();
    match value.parse::<f64>() {
        Ok(seconds) => Some(SignedDuration::from_millis((seconds * 1000.0) as i64)),
        Err(_) => Some(-clock::since(
            jiff::fmt::rfc2822::parse(value).ok()?.timestamp(),
        )),
    }
}
