//! Tells public network addresses from those of this machine and of private networks, which a link
//! from a stranger must not reach.

use crate::sys::clock;
use crate::text::time::SECOND;
use reqwest::Url;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

/// Names with these endings never belong to the public internet.
const PRIVATE_ENDINGS: &[&str] = &[".localhost", ".local", ".internal", ".lan", ".home.arpa"];

#[derive(Debug, thiserror::Error)]
#[error("{0} is on this machine or a private network")]
pub struct NotPublic(String);

/// Refuses a URL whose host is not public. A name that this machine cannot look up passes, since a
/// proxy may know it. A direct connection is checked again, by `public_addresses`.
pub async fn require_public(url: &Url) -> Result<(), NotPublic> {
    let host = url.host_str().unwrap_or_default();
    let name = host.trim_matches(['[', ']']).trim_end_matches('.');
    let is_allowed = if let Ok(address) = name.parse() {
        is_public(address)
    } else if !name.contains('.') || PRIVATE_ENDINGS.iter().any(|end| name.ends_with(end)) {
        false
    } else {
        match clock::timeout(SECOND * 3, tokio::net::lookup_host((name, 0))).await {
            Some(Ok(mut found)) => found.all(|socket| is_public(socket.ip())),
            Some(Err(_)) | None => true,
        }
    };
    if is_allowed {
        Ok(())
    } else {
        Err(NotPublic(host.into()))
    }
}

/// Looks up a host, and fails unless all of its addresses are public. The caller connects to these
/// very addresses, so a name cannot change its meaning between the check and the connection.
pub async fn public_addresses(host: &str, port: u16) -> std::io::Result<Vec<SocketAddr>> {
    let found: Vec<_> = tokio::net::lookup_host((host.trim_matches(['[', ']']), port))
        .await?
        .collect();
    if found.iter().all(|socket| is_public(socket.ip())) {
        Ok(found)
    } else {
        Err(std::io::Error::other(NotPublic(host.into())))
    }
}

fn is_public(address: IpAddr) -> bool {
    is_in_a_public_range(address) && !is_this_machine(address)
}

fn is_in_a_public_range(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    // These are "this network", carrier-grade NAT (which Tailscale uses), the IETF's own block, the
    // block for benchmarks, and multicast with all above it.
    let is_reserved = matches!(
        address.octets(),
        [0, ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] | [224..=255, ..]
    );
    !(is_reserved || address.is_loopback() || address.is_private() || address.is_link_local())
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let embedded = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low));
    match address.segments() {
        // NAT64 and 6to4 lead to the IPv4 address that they contain.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public_v4(embedded(high, low))
        }
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

/// Whether the address is one of this machine's own, as a server's public one is. Connecting a UDP
/// socket sends nothing. It only picks the route, which starts at the address itself if it is ours.
fn is_this_machine(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let any: IpAddr = match address {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let route_start = || {
        let socket = UdpSocket::bind((any, 0))?;
        socket.connect((address, 9))?;
        socket.local_addr()
    };
    route_start().is_ok_and(|start| start.ip() == address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_public_internet_is_public() {
        let private = "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 \
                       100.100.1.1 224.0.0.1 255.255.255.255 :: ::1 ::ffff:127.0.0.1 ::127.0.0.1 \
                       fe80::1 fd00::1 ff02::1 64:ff9b::a00:1 2002:7f00:1::";
        let public = "203.0.113.7 172.32.0.1 100.128.0.1 2001:db8::1 ::ffff:203.0.113.7 \
                      64:ff9b::cb00:7107";
        for (addresses, expected) in [(private, false), (public, true)] {
            for address in addresses.split_whitespace() {
                let found = is_in_a_public_range(address.parse().unwrap());
                assert_eq!(found, expected, "{address}");
            }
        }
    }

    #[test]
    fn an_address_of_this_machine_is_known_by_its_route() {
        assert!(is_this_machine(Ipv4Addr::LOCALHOST.into()));
    }
}
