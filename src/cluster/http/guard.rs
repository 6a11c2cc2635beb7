//! Keeps a host that a requester has chosen away from usher's own Pod and node, and from a cloud's
//! metadata server. The addresses are checked as they are handed to the connector, so a name cannot
//! answer one thing to the check and another to the connection.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

/// A host that `--allow-registry` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedHost {
    host: String,
    /// Absent for any.
    port: Option<u16>,
}

impl FromStr for AllowedHost {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a host with or without a port, such as localhost:5000";
        let authority: hyper::http::uri::Authority = text.parse().map_err(|_| EXPECTED)?;
        let port = authority.port_u16();
        if text.contains(['@', '*']) || port.is_none() && authority.host() != text {
            return Err(EXPECTED);
        }
        let url = Url::parse(&format!("https://{}", authority.host())).map_err(|_| EXPECTED)?;
        Ok(Self { host: url.host_str().ok_or(EXPECTED)?.to_owned(), port })
    }
}

impl AllowedHost {
    pub fn covers(&self, url: &Url) -> bool {
        // A reference without a port is tried on that of HTTPS, and then on that of HTTP.
        let has_port = |port| url.port_or_known_default() == Some(port);
        url.host_str() == Some(&self.host) && self.port.is_none_or(has_port)
    }
}

/// The error of a host that has only such addresses.
#[derive(Debug, thiserror::Error)]
#[error("{0} is a loopback or link-local address, and --allow-registry does not name it")]
pub struct LocalAddress(pub String);

pub fn is_local(address: IpAddr) -> bool {
    /// The metadata servers that are not link-local: Alibaba's, and those of AWS and Google on IPv6.
    const ALIBABA: Ipv4Addr = Ipv4Addr::new(100, 100, 100, 200);
    let is_local_v4 = |it: Ipv4Addr| {
        let [first, ..] = it.octets();
        it.is_loopback()
            || it.is_link_local()
            || it.is_multicast()
            || it.is_broadcast()
            || first == 0
            || it == ALIBABA
    };
    let embedded = |it: Ipv6Addr| match it.segments() {
        // NAT64.
        [0x64, 0xff9b, ..] => Some(Ipv4Addr::from_bits(it.to_bits() as u32)),
        _ => it.to_ipv4(),
    };
    match address {
        IpAddr::V4(it) => is_local_v4(it),
        IpAddr::V6(it) => {
            it.is_unicast_link_local()
                || it.is_multicast()
                || matches!(it.segments(), [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..])
                || embedded(it).is_some_and(is_local_v4)
        }
    }
}

/// The host of `url`, if it is an address. The URL's parser has brought it into its usual spelling.
pub fn literal_address(url: &Url) -> Option<IpAddr> {
    url.host_str()?.trim_matches(['[', ']']).parse().ok()
}

/// The addresses of `host` that are not local.
pub async fn resolve(
    host: &str,
) -> Result<Vec<SocketAddr>, Box<dyn std::error::Error + Send + Sync>> {
    let all = tokio::net::lookup_host((host, 0)).await?;
    let usable = Vec::from_iter(all.filter(|address| !is_local(address.ip())));
    if usable.is_empty() { Err(LocalAddress(host.to_owned()).into()) } else { Ok(usable) }
}

/// Gives a client only the addresses that are not local.
pub struct GuardedResolver;

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move { Ok(Box::new(resolve(name.as_str()).await?.into_iter()) as Addrs) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_refused(host: &str) -> bool {
        literal_address(&Url::parse(&format!("https://{host}/")).unwrap()).is_some_and(is_local)
    }

    #[test]
    fn a_local_address_is_known_in_every_spelling() {
        let local = "127.0.0.1 127.9.9.9 127.1 2130706433 0x7f000001 0177.0.0.1 0.0.0.0 0 127.0.0.1. \
            169.254.169.254 0xa9fea9fe 100.100.100.200 224.0.0.1 255.255.255.255 [::1] [::] [fe80::1] \
            [::ffff:127.0.0.1] [::ffff:a9fe:a9fe] [::127.0.0.1] [64:ff9b::7f00:1] [fd00:ec2::254] [ff02::1]";
        local.split_whitespace().for_each(|host| assert!(is_refused(host), "{host}"));
        let others =
            "10.0.0.1 192.168.1.1 203.0.113.7 [2001:db8::1] [fd12::1] [64:ff9b::cb00:7107]";
        others.split_whitespace().for_each(|host| assert!(!is_refused(host), "{host}"));
    }

    #[tokio::test]
    async fn a_name_with_only_local_addresses_has_none() {
        assert!(resolve("localhost").await.unwrap_err().is::<LocalAddress>());
    }

    #[test]
    fn an_allowed_host_covers_its_port_or_any() {
        let covers = |allowed: &str, url| {
            allowed.parse::<AllowedHost>().unwrap().covers(&Url::parse(url).unwrap())
        };
        assert!(
            covers("Localhost", "http://localhost:5000/v2/")
                && covers("[::1]:443", "https://[::1]/")
        );
        assert!(
            !covers("localhost:5000", "http://localhost:5001/")
                && !covers("localhost", "http://127.0.0.1/")
        );
        for text in ["", "http://a", "a/b", "*.a", "u@a", "a:port", "a:99999"] {
            assert!(text.parse::<AllowedHost>().is_err(), "{text}");
        }
    }
}
