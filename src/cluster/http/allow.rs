//! The allow-list of services.
//!
//! Parts of a URL come from requests. So whatever a server could read differently than it is read
//! here is refused, not resolved.

use std::str::FromStr;

use hyper::Uri;
use percent_encoding::percent_decode_str;
use usher_core::lookup::AllowList;
use usher_core::text::shorten;

/// A scheme, a host, a port and the first whole segments of a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServicePrefix {
    secure: bool,
    host: String,
    port: u16,
    segments: Vec<String>,
}

impl FromStr for ServicePrefix {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains(['?', '#', '*']) {
            return Err("a prefix has no query, fragment or wildcard");
        }
        Ok(parse(text)?.1)
    }
}

fn parse(text: &str) -> Result<(Uri, ServicePrefix), &'static str> {
    const NO_URL: &str = "expected a URL that starts with http:// or https://";
    let uri: Uri = text.parse().map_err(|_| NO_URL)?;
    let (secure, authority) = match (uri.scheme_str(), uri.authority()) {
        (Some("https"), Some(authority)) => (true, authority),
        (Some("http"), Some(authority)) => (false, authority),
        _ => return Err(NO_URL),
    };
    if authority.as_str().contains('@') {
        return Err("the URL has a user name");
    }
    let port = match (authority.port_u16(), authority.as_str() == authority.host()) {
        _ if authority.host().is_empty() => return Err(NO_URL),
        (Some(port), _) => port,
        (None, true) if secure => 443,
        (None, true) => 80,
        (None, false) => return Err("the URL has no valid port"),
    };
    let segments = uri.path().split_terminator('/').skip(1).map(segment).collect::<Option<_>>();
    let segments = segments.ok_or("the path has an empty, relative or encoded segment")?;
    let host = authority.host().to_ascii_lowercase();
    Ok((uri, ServicePrefix { secure, host, port, segments }))
}

/// The decoded text, if it can only be one step down.
fn segment(written: &str) -> Option<String> {
    let text = percent_decode_str(written).decode_utf8().ok()?;
    // Some servers drop what follows a semicolon, or trailing spaces, before they resolve dots.
    let stem = text.split(';').next().unwrap_or_default();
    let ambiguous = stem.chars().all(|c| c == '.' || c == ' ')
        || text.contains(|c: char| c.is_control() || "/\\%".contains(c));
    (!ambiguous).then(|| text.into_owned())
}

/// The URL to call, if a prefix covers it.
pub fn check(allowed: &[ServicePrefix], url: &str) -> Result<Uri, String> {
    let (uri, asked) = parse(url)?;
    let covers = |prefix: &ServicePrefix| {
        (prefix.secure, &prefix.host, prefix.port) == (asked.secure, &asked.host, asked.port)
            && asked.segments.starts_with(&prefix.segments)
    };
    if allowed.iter().any(covers) {
        return Ok(uri);
    }
    // The query may hold a credential.
    let shown = shorten(url.split(['?', '#']).next().unwrap_or_default(), 256);
    Err(format!("{shown} is not allowed by --allow-service"))
}

/// The services that may be called.
#[derive(Debug)]
pub struct AllowedServices(pub Vec<ServicePrefix>);

impl AllowList for AllowedServices {
    fn covers(&self, url: &str) -> bool {
        check(&self.0, url).is_ok()
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_parts_match() {
        let allowed = ["https://api.acme.test/v1/", "http://[::1]:81"].map(|p| p.parse().unwrap());
        for url in [
            "https://api.acme.test/v1",
            "https://API.acme.test:443/v1/a%20b/?c=../d",
            "http://[::1]:81/any",
        ] {
            assert!(check(&allowed, url).is_ok(), "{url}");
            assert!(check(&[], url).is_err(), "{url}");
        }
        for url in [
            "http://api.acme.test/v1",
            "http://api.acme.test:443/v1",
            "https://api.acme.test:444/v1",
            "https://api.acme.test:99999/v1",
            "https://api.acme.test.other.test/v1",
            "https://xapi.acme.test/v1",
            "https://api.acme.test@other.test/v1",
            "https://other.test@api.acme.test/v1",
            "https://other.test\\@api.acme.test/v1",
            "https://other.test#api.acme.test/v1",
            "https://api.acme.test/v10",
            "https://api.acme.test/?/v1",
            "https://api.acme.test//v1",
            "https://api.acme.test/v1/../admin",
            "https://api.acme.test/v1/%2e%2E/admin",
            "https://api.acme.test/v1/%252e%252e/admin",
            "https://api.acme.test/v1/..;x/admin",
            "https://api.acme.test/v1/a%2f..%2f..%2fadmin",
            "https://api.acme.test/v1/a\\..\\..\\admin",
            "https://api.acme.test/v1/%c0%ae%c0%ae/admin",
            "api.acme.test/v1",
            "file:///v1",
        ] {
            assert!(check(&allowed, url).is_err(), "{url}");
        }
    }

    #[test]
    fn a_prefix_is_a_plain_url() {
        for text in ["", "acme.test", "https://*.acme.test", "https://acme.test/?a", "ftp://a"] {
            assert!(text.parse::<ServicePrefix>().is_err(), "{text}");
        }
    }
}
