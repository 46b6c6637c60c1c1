//! A sandbox's only way out. One port serves both an HTTP proxy to the routine's `hosts` and a
//! gateway that adds the API key to a coding agent's model requests. Both stream bodies without
//! buffering them.

use super::relay;
use crate::agent::hosts;
use crate::error::{At, Result};
use crate::sources::fetch::Reach;
use crate::sys::{address, http};
use hyper::body::Incoming;
use hyper::header::HeaderMap;
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use reqwest::{Body, Url};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tower_service::Service;

/// Further connections wait, so that a sandbox cannot use up the daemon's file descriptors.
const MAX_CONNECTIONS: usize = 64;

/// Hop-by-hop headers, which describe one connection and must not be forwarded.
const HOP_HEADERS: &[&str] = &[
    "connection",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// The model API to which the gateway forwards a coding agent's requests.
#[derive(Clone)]
pub struct Upstream {
    pub address: Url,
    /// The headers to add to each request, including the API key.
    pub headers: HeaderMap,
    /// The only paths under `address` that are served, since the key would open the whole account.
    pub paths: &'static [&'static str],
}

pub struct Proxy {
    rules: Rc<Rules>,
    port: u16,
    /// The folder of the relay's sockets. `None` on macOS.
    sockets: Option<PathBuf>,
    /// The listening tasks. Dropping them ends every connection.
    listeners: RefCell<JoinSet<()>>,
}

struct Rules {
    hosts: RefCell<Vec<String>>,
    model: RefCell<Option<Upstream>>,
    /// The gateway's URL path. It is random, because on macOS other users can reach the port.
    gateway: String,
    refused: RefCell<BTreeSet<String>>,
}

type Response = hyper::Response<Body>;
/// The client's and the server's side of an accepted CONNECT request.
type Granted = Cell<Option<(hyper::upgrade::OnUpgrade, TcpStream)>>;

impl Proxy {
    fn new(port: u16, sockets: Option<PathBuf>, hosts: &[String]) -> Result<Self> {
        let rules = Rules {
            hosts: RefCell::default(),
            model: RefCell::default(),
            gateway: format!("/{}", crate::sys::random::token()?),
            refused: RefCell::default(),
        };
        let proxy = Self {
            rules: Rc::new(rules),
            port,
            sockets,
            listeners: RefCell::default(),
        };
        hosts.iter().try_for_each(|host| proxy.allow(host))?;
        Ok(proxy)
    }

    pub fn behind_relay(sockets: &Path, hosts: &[String]) -> Result<Self> {
        let proxy = Self::new(relay::PROXY_PORT, Some(sockets.into()), hosts)?;
        let listener = relay::listen(sockets, &proxy.port.to_string())?;
        let rules = proxy.rules.clone();
        proxy.serve(
            async move || listener.accept().await,
            move |stream| converse(stream, rules.clone()),
        );
        Ok(proxy)
    }

    pub async fn on_loopback(hosts: &[String]) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")
            .await
            .at("listen on", "loopback")?;
        let port = listener.local_addr().at("listen on", "loopback")?.port();
        let proxy = Self::new(port, None, hosts)?;
        let rules = proxy.rules.clone();
        proxy.serve(
            async move || listener.accept().await,
            move |stream| converse(stream, rules.clone()),
        );
        Ok(proxy)
    }

    fn serve<S, A, F: Future<Output = ()> + 'static>(
        &self,
        accept: impl AsyncFn() -> std::io::Result<(S, A)> + 'static,
        handle: impl Fn(S) -> F + 'static,
    ) where
        S: 'static,
        A: 'static,
    {
        self.listeners.borrow_mut().spawn_local(async move {
            let mut connections = JoinSet::new();
            loop {
                while connections.len() >= MAX_CONNECTIONS {
                    connections.join_next().await;
                }
                match accept().await {
                    Ok((stream, _)) => drop(connections.spawn_local(handle(stream))),
                    Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
                }
            }
        });
    }

    /// Allows a host. A port on this machine's loopback is also forwarded as plain TCP to the same
    /// port in the sandbox, so any protocol works.
    pub fn allow(&self, host: &str) -> Result<()> {
        let earlier_ports = self.forwarded_ports();
        self.rules.hosts.borrow_mut().push(host.into());
        if let (Some(sockets), Some(port)) = (&self.sockets, hosts::forwarded_port(host))
            && !earlier_ports.contains(&port)
            && port != self.port
        {
            let listener = relay::listen(sockets, &port.to_string())?;
            let host = host.to_owned();
            self.serve(
                async move || listener.accept().await,
                move |stream| forward(stream, host.clone()),
            );
        }
        Ok(())
    }

    pub fn forwarded_ports(&self) -> Vec<u16> {
        let hosts = self.rules.hosts.borrow();
        let ports: BTreeSet<u16> = hosts
            .iter()
            .filter_map(|host| hosts::forwarded_port(host))
            .collect();
        ports
            .into_iter()
            .filter(|port| *port != self.port)
            .collect()
    }

    pub fn allows_all_of_loopback(&self) -> bool {
        self.rules
            .hosts
            .borrow()
            .iter()
            .any(|host| hosts::LOOPBACK.contains(&&**host))
    }

    /// Returns the value for `NO_PROXY`, so that a command reaches its own loopback servers
    /// directly.
    pub fn direct_hosts(&self) -> String {
        hosts::direct(&self.rules.hosts.borrow()).join(",")
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn serve_model(&self, upstream: Upstream) -> String {
        self.rules.model.replace(Some(upstream));
        self.address() + &self.rules.gateway
    }

    pub fn refused(&self) -> BTreeSet<String> {
        self.rules.refused.take()
    }
}

async fn forward(mut client: impl AsyncRead + AsyncWrite + Unpin, address: String) {
    if let Ok(mut server) = TcpStream::connect(address).await {
        let _ = copy_bidirectional(&mut client, &mut server).await;
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, rules: Rc<Rules>) {
    let granted = Granted::default();
    let service = hyper::service::service_fn(|request| async {
        let answer = rules.answer(request, &granted).await;
        Ok::<_, Infallible>(answer.unwrap_or_else(|why| plain(StatusCode::BAD_GATEWAY, &why)))
    });
    let connection =
        hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    let _ = connection.with_upgrades().await;
    if let Some((upgrade, mut server)) = granted.take()
        && let Ok(client) = upgrade.await
    {
        let _ = copy_bidirectional(&mut TokioIo::new(client), &mut server).await;
    }
}

impl Rules {
    async fn reach_of(&self, url: &Url) -> Option<Reach> {
        let reach = hosts::reach_of(url, &self.hosts.borrow())?;
        if reach == Reach::Public {
            address::require_public(url).await.ok()?;
        }
        Some(reach)
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        granted: &Granted,
    ) -> Result<Response, String> {
        let uri = request.uri().clone();
        if let Some(path) = uri.path().strip_prefix(&self.gateway) {
            let model = self.model.borrow().clone();
            return match model
                .as_ref()
                .and_then(|model| model.url_of(path, uri.query()))
                .zip(model)
            {
                Some((url, model)) => pass_on(request, url, Reach::Any, Some(model.headers)).await,
                None => Ok(plain(
                    StatusCode::NOT_FOUND,
                    "only the model is served here",
                )),
            };
        }
        let is_tunnel = request.method() == Method::CONNECT;
        let address = if is_tunnel {
            format!("https://{uri}")
        } else {
            uri.to_string()
        };
        let url = Url::parse(&address).map_err(|error| format!("{address}: {error}"))?;
        let Some(reach) = self.reach_of(&url).await else {
            let host = hosts::name_of(&url);
            let refusal = plain(
                StatusCode::FORBIDDEN,
                &format!("{host} is not one of the routine's hosts"),
            );
            let mut refused = self.refused.borrow_mut();
            if refused.len() < super::refusals::MAX_NOTES {
                refused.insert(host);
            }
            return Ok(refusal);
        };
        if !is_tunnel {
            return pass_on(request, url, reach, None).await;
        }
        let server = connect(&url, reach)
            .await
            .map_err(|error| format!("{}: {error}", url.authority()))?;
        granted.set(Some((hyper::upgrade::on(request), server)));
        Ok(Response::default())
    }
}

impl Upstream {
    /// Maps a gateway path to the model's URL. Returns `None` if the path is not served.
    fn url_of(&self, path: &str, query: Option<&str>) -> Option<Url> {
        if !self.paths.contains(&path) {
            return None;
        }
        let mut url = self.address.clone();
        url.set_path(&format!(
            "{}{path}",
            self.address.path().trim_end_matches('/')
        ));
        url.set_query(self.address.query().or(query));
        Some(url)
    }
}

/// Forwards a request to `url`. `credentials` replace whatever key the client sent.
async fn pass_on(
    request: Request<Incoming>,
    url: Url,
    reach: Reach,
    credentials: Option<HeaderMap>,
) -> Result<Response, String> {
    let (head, body) = request.into_parts();
    let mut headers = head.headers;
    remove_hop_headers(&mut headers);
    if let Some(credentials) = credentials {
        headers.remove("authorization");
        headers.remove("x-api-key");
        headers.extend(credentials);
    }
    let client = match reach {
        Reach::Any => http::client()?,
        Reach::Public => http::client_for_public(&url)?,
    };
    let request = client
        .request(head.method, url)
        .headers(headers)
        .body(Body::wrap(body));
    let mut response = Response::from(request.send().await.map_err(http::describe)?);
    remove_hop_headers(response.headers_mut());
    // Codex stalls for seven seconds after a response in any other HTTP version.
    *response.version_mut() = hyper::Version::HTTP_11;
    Ok(response)
}

fn remove_hop_headers(headers: &mut HeaderMap) {
    for name in HOP_HEADERS {
        headers.remove(*name);
    }
}

/// Opens a connection as apx's own requests do: through the machine's proxy, if it has one.
async fn connect(url: &Url, reach: Reach) -> Result<TcpStream, Box<dyn std::error::Error>> {
    let server: Uri = url.as_str().parse()?;
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    let Some(proxy) = Matcher::from_env().intercept(&server) else {
        if reach == Reach::Public {
            let host = url.host_str().unwrap_or_default();
            let port = url.port_or_known_default().unwrap_or_default();
            let addresses = address::public_addresses(host, port).await?;
            return Ok(TcpStream::connect(&*addresses).await?);
        }
        return Ok(direct.call(server).await?.into_inner());
    };
    let stream = match proxy.uri().scheme_str() {
        Some("http") => {
            let mut tunnel = Tunnel::new(proxy.uri().clone(), direct);
            if let Some(login) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(login.clone());
            }
            tunnel.call(server).await?
        }
        Some("socks5" | "socks5h") => {
            let mut socks = SocksV5::new(proxy.uri().clone(), direct);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            socks.call(server).await?
        }
        _ => return Err("a sandbox can go only through an http:// or a socks5:// proxy".into()),
    };
    Ok(stream.into_inner())
}

fn plain(status: StatusCode, words: &str) -> Response {
    let mut response = Response::new(format!("apx: {words}\n").into());
    *response.status_mut() = status;
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gateway_serves_only_the_models_paths() {
        let model = Upstream {
            address: "https://example.org/api/".parse().unwrap(),
            headers: HeaderMap::new(),
            paths: &["/v1/messages"],
        };
        for (path, expected) in [
            (
                "/v1/messages",
                Some("https://example.org/api/v1/messages?beta=true"),
            ),
            ("/v1/messages/batches", None),
            ("/v1/files", None),
            ("/v1/messages-and-more", None),
            ("/v1/messages/../files", None),
            ("/v1/messages/%2e%2e/files", None),
            ("@example.com/v1/messages", None),
        ] {
            let url = model.url_of(path, Some("beta=true"));
            assert_eq!(url.as_ref().map(Url::as_str), expected, "{path}");
        }
    }
}
