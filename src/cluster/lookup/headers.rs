//! The headers that a policy gives for a call to a service.

use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use usher_core::text::shorten;

use super::past_the_limit;

const MAX_HEADER_BYTES: usize = 32 << 10;
/// These choose the server or frame the message, so they could lead past the allow-list.
const RESERVED: [&str; 9] = [
    "host",
    "connection",
    "content-length",
    "expect",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// An error never shows a value, which may be a credential.
pub fn headers(written: &[(String, String)]) -> Result<HeaderMap, String> {
    if written.iter().map(|(key, value)| key.len() + value.len() + 4).sum::<usize>()
        > MAX_HEADER_BYTES
    {
        return Err(past_the_limit("32 KiB of headers"));
    }
    let mut headers = HeaderMap::new();
    for (key, value) in written {
        let name = HeaderName::try_from(key)
            .ok()
            .filter(|name| !RESERVED.contains(&name.as_str()))
            .ok_or_else(|| format!("the header {:?} cannot be set", shorten(key, 64)))?;
        let value = HeaderValue::try_from(value)
            .map_err(|_| format!("the header {name} has a control character in its value"))?;
        headers.append(name, value);
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_cannot_change_the_message_around_it() {
        for (key, value, message) in [
            ("Host", "other.test", r#"the header "Host" cannot be set"#),
            ("a b", "c", r#"the header "a b" cannot be set"#),
            ("X-A", "b\r\nHost: c", "the header x-a has a control character in its value"),
            ("X-A", &"b".repeat(40_000), "the lookup is past the limit of 32 KiB of headers"),
        ] {
            assert_eq!(headers(&[(key.to_owned(), value.to_owned())]).unwrap_err(), message);
        }
    }
}
