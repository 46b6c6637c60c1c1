//! Fetches a feed's bytes, within limits on time and size.

use crate::sys::{clock, files, http};
use crate::text::{self, time};
use jiff::SignedDuration;
use reqwest::Url;
use std::path::Path;

const MAX_SIZE: usize = 16 << 20;
const MAX_REDIRECTS: usize = 10;
const TIMEOUT: SignedDuration = SignedDuration::from_secs(30);
const ACCEPT: &str = "application/atom+xml, application/rss+xml, application/feed+json, */*;q=0.5";

pub struct Fetched {
    pub bytes: Vec<u8>,
    /// The final URL after redirects, for resolving relative links.
    pub url: Option<Url>,
    /// The charset from the `Content-Type` header.
    pub charset: Option<String>,
}

fn too_large() -> String {
    format!(
        "it is larger than the limit of {}",
        text::size(MAX_SIZE as u64)
    )
}

pub async fn fetch(source: &str) -> Result<Fetched, String> {
    if let Some(url) = Url::parse(source)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
    {
        let late = || Err(format!("it did not come within {}", time::span(TIMEOUT)));
        return clock::timeout(TIMEOUT, download(url))
            .await
            .unwrap_or_else(late);
    }
    let path = Path::new(source);
    match path.metadata() {
        Err(error) => Err(format!(
            "{error}; give a file, or an address that starts with https://"
        )),
        Ok(file) if file.len() > MAX_SIZE as u64 => Err(too_large()),
        Ok(_) => Ok(Fetched {
            bytes: files::read_whole(path).map_err(|error| error.to_string())?,
            url: None,
            charset: None,
        }),
    }
}

async fn download(mut url: Url) -> Result<Fetched, String> {
    for _ in 0..=MAX_REDIRECTS {
        let response = http::client()?
            .get(url.clone())
            .header("accept", ACCEPT)
            .send()
            .await
            .map_err(http::describe)?;
        let header = |name| response.headers().get(name)?.to_str().ok();
        if let Some(next) = header("location")
            && response.status().is_redirection()
        {
            url = url.join(next).map_err(|_| "it redirects to no address")?;
            continue;
        }
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()));
        }
        let charset = header("content-type")
            .and_then(|kind| kind.split_once("charset="))
            .map(|(_, label)| label.trim_matches('"').to_owned());
        return match http::body(response, MAX_SIZE).await? {
            (bytes, true) => Ok(Fetched {
                bytes,
                url: Some(url),
                charset,
            }),
            (_, false) => Err(too_large()),
        };
    }
    Err("it redirects in a circle".into())
}
