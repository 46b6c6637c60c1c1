//! The HTTP client that models, Telegram and tools share.

use crate::sys::{address, clock, trust};
use crate::text::time::SECOND;
use hyper_util::client::proxy::matcher::Matcher;
use jiff::SignedDuration;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder, Response, Url};
use std::sync::OnceLock;

const MAX_REDIRECTS: usize = 5;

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

/// Returns the shared client. It is built on first use, since loading the system's certificates
/// costs time and memory that most runs do not need.
///
/// It never follows redirects, retries requests or reuses connections. A request on a stale
/// connection would fail in a way that is indistinguishable from a lost answer.
pub fn client() -> Result<Client, String> {
    static CLIENT: OnceLock<Client> = OnceLock::new();
    if let Some(client) = CLIENT.get() {
        return Ok(client.clone());
    }
    let client = build(|builder| builder)?;
    Ok(CLIENT.get_or_init(|| client).clone())
}

/// Like `client`, for a URL that has passed `address::require_public`. Unless a proxy makes the
/// connection, the client itself refuses any address that is not public.
pub fn client_for_public(url: &Url) -> Result<Client, String> {
    static CLIENT: OnceLock<Client> = OnceLock::new();
    let server = url.origin().ascii_serialization().parse();
    if server.is_ok_and(|server| Matcher::from_env().intercept(&server).is_some()) {
        return client();
    }
    if let Some(client) = CLIENT.get() {
        return Ok(client.clone());
    }
    let client = build(|builder| builder.no_proxy().dns_resolver(PublicOnly))?;
    Ok(CLIENT.get_or_init(|| client).clone())
}

struct PublicOnly;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = address::public_addresses(name.as_str(), 0).await?;
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

/// Like `client`, but follows 307 and 308 redirects within one origin, as from `/mcp` to `/mcp/`.
/// So no header can leak to another server.
pub fn client_within_one_origin() -> Result<Client, String> {
    build(|builder| {
        builder.redirect(Policy::custom(|attempt| {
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
        }))
    })
}

fn build(adjust: fn(ClientBuilder) -> ClientBuilder) -> Result<Client, String> {
    let builder = || {
        let builder = Client::builder()
            .user_agent(concat!("apx/", env!("CARGO_PKG_VERSION")))
            .redirect(Policy::none())
            .retry(reqwest::retry::never())
            .pool_max_idle_per_host(0)
            .connect_timeout(clock::std(SECOND * 15));
        adjust(builder)
    };
    let extra: Vec<Certificate> = trust::extra_roots()?
        .iter()
        .map(|root| Certificate::from_der(root))
        .collect::<Result<_, _>>()
        .map_err(describe)?;
    // A machine with no certificates at all can still reach a local model over plain HTTP.
    let built = if extra.is_empty() {
        builder()
            .build()
            .or_else(|_| builder().tls_certs_only([]).build())
    } else {
        builder().tls_certs_merge(extra).build()
    };
    built.map_err(describe)
}

/// The stage at which a request failed. Only in `Exchanging` can a server have acted on it.
pub enum FailedStage {
    Building,
    Connecting,
    Trusting,
    Exchanging,
}

pub fn failed_stage(error: &reqwest::Error) -> FailedStage {
    if error.is_builder() {
        FailedStage::Building
    } else if !error.is_connect() {
        FailedStage::Exchanging
    } else if trust::is_distrust(error) {
        FailedStage::Trusting
    } else {
        FailedStage::Connecting
    }
}

/// Returns an error's root cause without the URL, since Telegram's URLs contain the token.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let root = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
        error.source()
    })
    .last();
    root.map_or_else(String::new, ToString::to_string)
}

/// Reads up to `limit` bytes. Also returns whether that was the whole body.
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

/// Returns how many times to try an unreachable server. A remote one gets more tries, because the
/// network is often still down just after the machine wakes.
pub fn connect_tries(url: &str) -> u32 {
    if is_loopback(url) { 3 } else { 6 }
}

pub fn is_loopback(url: &str) -> bool {
    let url = Url::parse(url).ok();
    let host = url.as_ref().and_then(Url::host_str).unwrap_or_default();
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
