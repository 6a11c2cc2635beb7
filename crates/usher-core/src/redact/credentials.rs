//! Finds credentials by where they stand: in a URL, or under a name that says so.

use crate::text::REDACTED_IN_URL as MARK;

const ENDINGS: [&str; 14] = [
    "token",
    "secret",
    "password",
    "passwd",
    "credential",
    "credentials",
    "signature",
    "authorization",
    "cookie",
    "apikey",
    "api_key",
    "-key",
    "accesskey",
    "access_key",
];

/// For the name of a header, of a query parameter, or of a member in a service's answer.
pub fn is_credential(name: &str) -> bool {
    let ends_with = |ending: &&str| {
        let end = name.len().checked_sub(ending.len()).and_then(|start| name.get(start..));
        end.is_some_and(|end| end.eq_ignore_ascii_case(ending))
    };
    ENDINGS.iter().any(ends_with)
}

/// `text` without the credentials of the URLs in it. Nothing if it has none.
pub fn outside_urls(text: &str) -> Option<String> {
    if !text.contains("://") {
        return None;
    }
    let mut pieces = text.split("://");
    let mut clean = pieces.next()?.to_owned();
    for piece in pieces {
        // Over HTTP a token often takes the place of the user. Elsewhere that is a name like `git`.
        let scheme = clean.get(clean.len().saturating_sub(5)..).unwrap_or(&clean);
        let is_http = scheme.to_ascii_lowercase().trim_end_matches('s').ends_with("http");
        clean.push_str("://");
        let is_end = |c: char| c.is_whitespace() || "\"<>".contains(c);
        let (url, after) = piece.split_at(piece.find(is_end).unwrap_or(piece.len()));
        let (authority, rest) = url.split_at(url.find(['/', '?', '#']).unwrap_or(url.len()));
        match authority.rsplit_once('@').map(|(user, host)| (user.split_once(':'), host)) {
            Some((_, host)) if is_http => clean.extend([MARK, "@", host]),
            Some((Some((user, _)), host)) => clean.extend([user, ":", MARK, "@", host]),
            _ => clean.push_str(authority),
        }
        for part in rest.split_inclusive(['?', '&', '#', ';']) {
            let bare = part.trim_end_matches(['?', '&', '#', ';']);
            match bare.split_once('=') {
                Some((name, _))
                    if is_credential(name) || ["key", "sig", "auth"].contains(&name) =>
                {
                    clean.extend([name, "=", MARK, part.split_at(bare.len()).1]);
                }
                _ => clean.push_str(part),
            }
        }
        clean.push_str(after);
    }
    (clean != text).then_some(clean)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_keeps_all_but_its_credentials() {
        for (text, expected) in [
            ("https://bob:p@ss@git.test/a@b", Some("https://redacted@git.test/a@b")),
            ("é HTTP://t0ken@git.test and more", Some("é HTTP://redacted@git.test and more")),
            ("postgres://app:pw@db:5432/x", Some("postgres://app:redacted@db:5432/x")),
            (
                "GET https://a.test/?ref=v1&access_token=x&sig=y b",
                Some("GET https://a.test/?ref=v1&access_token=redacted&sig=redacted b"),
            ),
            (
                r#"{"a":"http://a:b@c","d":"oci://e?X-Amz-Signature=f"}"#,
                Some(r#"{"a":"http://redacted@c","d":"oci://e?X-Amz-Signature=redacted"}"#),
            ),
            ("ssh://git@git.test/a", None),
            ("https://a.test/b?labelSelector=c=d, ask me@acme.test", None),
            ("password=x", None),
        ] {
            assert_eq!(outside_urls(text).as_deref(), expected, "{text}");
        }
    }
}
