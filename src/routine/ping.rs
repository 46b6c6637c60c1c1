//! The `ping` key: the address at which a monitor learns that a routine or the daemon is alive.

/// A monitor's address. It is sensitive, so no message quotes it.
#[derive(Clone, Debug)]
pub enum Ping {
    Address(String),
    /// The name of the secret that holds the address.
    Secret(String),
}

impl Ping {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if crate::text::is_variable_name(text) {
            return Ok(Self::Secret(text.into()));
        }
        address(text).map(|_| Self::Address(text.into()))
    }

    pub fn secret(&self) -> Option<&str> {
        match self {
            Self::Secret(name) => Some(name),
            Self::Address(_) => None,
        }
    }
}

pub fn address(text: &str) -> Result<reqwest::Url, String> {
    let url = reqwest::Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        "write an address that starts with https://, or the name of a secret that holds one".into()
    })
}
