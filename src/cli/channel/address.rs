//! Tells a channel's type from the address that a person has copied.

use crate::text::string_enum;
use reqwest::Url;

string_enum!(Kind {
    Discord = "discord",
    Email = "email",
    Http = "http",
    Matrix = "matrix",
    Ntfy = "ntfy",
    Slack = "slack",
    Telegram = "telegram",
});

/// Parses an address. People leave out `https://`, as in `ntfy.sh/topic`, and `mailto:`.
pub fn parse(text: &str) -> Option<Url> {
    let text = text.trim();
    let whole = if text.contains("://") || text.starts_with("mailto:") {
        text.into()
    } else if text.contains('@') && !text.contains('/') {
        format!("mailto:{text}")
    } else {
        format!("https://{text}")
    };
    Url::parse(&whole).ok()
}

/// The domains of the services that have one public server.
const SERVICES: [(&str, Kind); 5] = [
    ("slack.com", Kind::Slack),
    ("discord.com", Kind::Discord),
    ("discordapp.com", Kind::Discord),
    ("t.me", Kind::Telegram),
    ("telegram.org", Kind::Telegram),
];

fn service_at(url: &Url) -> Option<Kind> {
    let host = url.host_str()?;
    let is_at = |domain: &str| host == domain || host.ends_with(&format!(".{domain}"));
    let (_, kind) = SERVICES.into_iter().find(|(domain, _)| is_at(domain))?;
    Some(kind)
}

pub fn is_the_services_own(url: &Url) -> bool {
    service_at(url).is_some()
}

pub fn kind_of(url: &Url) -> Option<Kind> {
    let (host, path) = (url.host_str().unwrap_or_default(), url.path());
    if matches!(url.scheme(), "smtp" | "smtps" | "mailto") {
        Some(Kind::Email)
    } else if path.starts_with("/services/T") {
        Some(Kind::Slack)
    } else if path.starts_with("/api/webhooks/") {
        Some(Kind::Discord)
    } else if host.starts_with("ntfy.") {
        Some(Kind::Ntfy)
    } else if host.starts_with("matrix.") {
        Some(Kind::Matrix)
    } else {
        service_at(url)
    }
}

/// Returns the channel's id, if this is the link to a Slack or Discord channel and not a webhook.
pub fn linked_channel(url: &Url) -> Option<&str> {
    match Vec::from_iter(url.path_segments()?)[..] {
        ["archives", id, ..] | ["client" | "channels", _, id, ..] if !id.is_empty() => Some(id),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_of_channel_can_be_added() {
        let types = crate::delivery::TYPES.iter().map(|kind| kind.name);
        assert_eq!(Vec::from_iter(types), super::Kind::WORDS);
    }

    #[test]
    fn an_address_tells_its_type_and_whether_it_needs_a_bot() {
        use Kind::*;
        for (address, kind, channel) in [
            (
                "https://hooks.slack.com/services/T0/B0/x",
                Some(Slack),
                None,
            ),
            (
                "https://acme.slack.com/archives/C01",
                Some(Slack),
                Some("C01"),
            ),
            (
                "https://app.slack.com/client/T0/C01",
                Some(Slack),
                Some("C01"),
            ),
            (
                "https://ptb.discord.com/api/webhooks/1/x",
                Some(Discord),
                None,
            ),
            (
                "https://discord.com/channels/1/22",
                Some(Discord),
                Some("22"),
            ),
            (" ntfy.sh/topic\n", Some(Ntfy), None),
            ("smtps://me@example.org@mail.example.org", Some(Email), None),
            ("me@example.org", Some(Email), None),
            ("https://matrix.example.org", Some(Matrix), None),
            ("t.me/my_bot", Some(Telegram), None),
            ("https://notslack.com/in", None, None),
        ] {
            let url = parse(address).unwrap();
            assert_eq!(
                (kind_of(&url), linked_channel(&url)),
                (kind, channel),
                "{address}"
            );
        }
    }
}
