//! Interprets a routine's `hosts`, which limits both `http_get` and the sandbox's network.

use crate::routine::ANY_PUBLIC_HOST;
use crate::sources::fetch::Reach;
use reqwest::Url;

pub const LOOPBACK: &[&str] = &["localhost", "127.0.0.1", "[::1]"];

/// No process in a sandbox may listen on a lower port.
const FIRST_OPEN_PORT: u16 = 1024;

/// Returns where a request for `url` may go, or `None` if `hosts` does not allow it.
pub fn reach_of(url: &Url, hosts: &[String]) -> Option<Reach> {
    let (host, port) = (url.host_str()?, url.port_or_known_default()?);
    let names_it = |listed: &String| {
        [host.to_owned(), format!("{host}:{port}")]
            .iter()
            .any(|name| match listed.strip_prefix('*') {
                Some(ending) => !ending.is_empty() && name.ends_with(ending),
                None => name == listed,
            })
    };
    if !matches!(url.scheme(), "http" | "https") {
        None
    } else if hosts.iter().any(names_it) {
        Some(Reach::Any)
    } else if hosts.iter().any(|listed| listed == ANY_PUBLIC_HOST) {
        Some(Reach::Public)
    } else {
        None
    }
}

/// Formats a URL's host and port as an entry of `hosts`.
pub fn name_of(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    url.port()
        .map_or(host.into(), |port| format!("{host}:{port}"))
}

/// Returns the loopback port that an entry of `hosts` names, if it can be forwarded to the same
/// port in a sandbox.
pub fn forwarded_port(listed: &str) -> Option<u16> {
    let (host, port) = listed.rsplit_once(':')?;
    port.parse()
        .ok()
        .filter(|port| LOOPBACK.contains(&host) && *port >= FIRST_OPEN_PORT)
}

/// Returns the loopback names that a sandbox's commands reach without the proxy. A name that
/// `hosts` lists without a forwardable port is left out, because only the proxy can reach it.
pub fn direct(hosts: &[String]) -> Vec<&'static str> {
    let needs_the_proxy = |name: &str| {
        hosts.iter().any(|listed| {
            let is_it = listed == name || listed.starts_with(&format!("{name}:"));
            is_it && forwarded_port(listed).is_none()
        })
    };
    let names = LOOPBACK.iter().filter(|name| !needs_the_proxy(name));
    names.map(|name| name.trim_matches(['[', ']'])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_local_server_is_forwarded_or_else_reached_through_the_proxy() {
        for (listed, port, direct_names) in [
            ("localhost:5432", Some(5432), "localhost 127.0.0.1 ::1"),
            ("example.org:8443", None, "localhost 127.0.0.1 ::1"),
            ("localhost", None, "127.0.0.1 ::1"),
            ("127.0.0.1:80", None, "localhost ::1"),
        ] {
            assert_eq!(forwarded_port(listed), port, "{listed}");
            assert_eq!(direct(&[listed.into()]).join(" "), direct_names, "{listed}");
        }
    }
}
