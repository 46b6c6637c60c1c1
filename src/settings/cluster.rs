//! `cluster` in config.yaml: how this machine reaches Temporal, and what it is called there.

use super::project::host_name;

use crate::routine::{check_name, label};
use crate::text::time::SECOND;
use crate::text::yaml::Shape::*;
use crate::text::yaml::{Fields, Key, Node, Parsed};
use jiff::SignedDuration;
use std::path::PathBuf;

pub const API_KEY: &str = "TEMPORAL_API_KEY";
pub const NOT_BUILT: &str =
    "this apx was built without the feature `cluster`; install one with `--features cluster`";
pub const NOT_SET_UP: &str = "config.yaml has no `cluster`; add it, or remove `runs_on`";

pub(super) const CLUSTER: &[Key] = &[
    Key::new("temporal", Text).required("https://temporal.example.org:7233"),
    Key::new("namespace", Text).default("default"),
    Key::new("node", Text),
    Key::new("labels", List(&Text)),
    Key::new("projects", MapOf(&Text)),
    Key::new("lost_after", Duration).default("30s"),
    Key::new("tls", Map(&[TLS])),
];

const TLS: &[Key] = &[
    Key::new("ca", Text),
    Key::new("cert", Text),
    Key::new("key", Text),
];

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterConfig {
    pub temporal: String,
    pub namespace: String,
    pub node: String,
    pub labels: Vec<String>,
    /// Pairs of a project's name on this machine and its name on the other machines.
    pub projects: Vec<(String, String)>,
    pub lost_after: SignedDuration,
    pub tls: Tls,
}

/// Paths of PEM files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tls {
    /// The CA certificates to trust in place of the system's roots.
    pub ca: Option<PathBuf>,
    /// This machine's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl ClusterConfig {
    pub(super) fn parse(node: &Node) -> Parsed<Self> {
        let fields = Fields::new(node, &[CLUSTER])?;
        let host = || {
            label(host_name().split('.').next().unwrap_or_default()).map_err(|why| {
                fields.problem("node", format!("the host's name will not do: {why}"))
            })
        };
        let config = Self {
            temporal: fields.need("temporal", |node| node.with(address))?,
            namespace: fields.need("namespace", Node::text)?,
            node: fields
                .get("node", |node| node.with(label))?
                .map_or_else(host, Ok)?,
            labels: fields.list("labels", |node| node.with(label))?,
            projects: fields.map("projects", |entry| {
                entry
                    .node
                    .with(|name| check_name(name).map(|()| name.into()))
            })?,
            lost_after: fields.need("lost_after", Node::duration)?,
            tls: fields.get("tls", tls)?.unwrap_or_default(),
        };
        if config.lost_after < SECOND * 2 {
            let why = "a machine that is only busy would count as lost; write 2s or more";
            return Err(fields.problem("lost_after", why));
        }
        if config.tls != Tls::default() && !config.is_encrypted() {
            return Err(fields.problem("tls", "this needs an address that starts with https://"));
        }
        Ok(config)
    }

    pub fn is_encrypted(&self) -> bool {
        self.temporal.starts_with("https:")
    }
}

fn address(text: &str) -> Result<String, String> {
    let is_plain = |url: &reqwest::Url| {
        matches!(url.scheme(), "http" | "https") && url.path() == "/" && url.username().is_empty()
    };
    let url = reqwest::Url::parse(text).ok().filter(is_plain);
    url.map(|url| url.origin().ascii_serialization())
        .ok_or_else(|| {
            "write the address as https://temporal.example.org:7233, or with http:// for a server \
             without TLS"
                .into()
        })
}

fn tls(node: &Node) -> Parsed<Tls> {
    let fields = Fields::new(node, &[TLS])?;
    let path = |key| fields.path(key).map(|path| path.map(PathBuf::from));
    let identity = match (path("cert")?, path("key")?) {
        (Some(cert), Some(key)) => Some((cert, key)),
        (None, None) => None,
        _ => return Err(node.problem("`cert` and `key` go together; give both")),
    };
    Ok(Tls {
        ca: path("ca")?,
        identity,
    })
}
