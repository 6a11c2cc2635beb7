//! Checks the path of a call to the API server, which usher makes with its own credentials.
//!
//! Parts of a path come from requests. So nothing in it may be read differently by the server than
//! it is here: dot segments and encoded separators are refused, not resolved.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

/// What a URL cannot hold as it is.
const UNSAFE: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');
/// These reach a Pod, a Node or a Service, which is not the API server.
const TUNNELS: [&str; 4] = ["proxy", "exec", "attach", "portforward"];

/// Whether `text` can only be one segment of a path.
pub fn is_name(text: &str) -> bool {
    !matches!(text, "" | "." | "..")
        && !text.contains(|c: char| c.is_control() || "/\\%?# ".contains(c))
}

/// The path and query to send. A namespaced policy may name objects of its own namespace only.
pub fn check(written: &str, confined_to: Option<&str>) -> Result<String, String> {
    let (path, query) =
        written.split_once('?').map_or((written, None), |(path, query)| (path, Some(query)));
    let segments: Vec<_> = path
        .trim_matches('/')
        .split('/')
        .map(|segment| percent_decode_str(segment).decode_utf8_lossy())
        .collect();
    if !segments.iter().all(|segment| is_name(segment)) {
        return Err(format!("path {path} has an empty, relative or encoded segment"));
    }
    let segments: Vec<&str> = segments.iter().map(|segment| &**segment).collect();
    let below_version = match segments[..] {
        ["api", _, ref rest @ ..] | ["apis", _, _, ref rest @ ..] => rest,
        _ => &[],
    };
    let (namespace, below_namespace) = match below_version {
        ["namespaces", namespace, rest @ ..] => (Some(*namespace), rest),
        rest => (None, rest),
    };
    if matches!(below_version.first(), Some(&("proxy" | "watch")))
        || below_namespace.get(2).is_some_and(|subresource| TUNNELS.contains(subresource))
    {
        return Err(format!("path {path} leads beyond the API server"));
    }
    match (confined_to, namespace) {
        (Some(_), None) => Err(format!(
            "path {path} does not contain a namespace segment, which is required for namespaced policies"
        )),
        (Some(own), Some(other)) if own != other => Err(format!(
            "path {path} refers to namespace {other}, which is different from the policy namespace {own}"
        )),
        _ => {
            let query = query.map(|query| format!("?{query}")).unwrap_or_default();
            Ok(utf8_percent_encode(&format!("/{}{query}", segments.join("/")), UNSAFE).to_string())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespaced_policy_cannot_leave_its_namespace() {
        for path in [
            "/api/v1/secrets",
            "/api/v1/namespaces/b/secrets",
            "/api/v1/namespaces/a/../b/secrets",
            "/api/v1/namespaces/a/%2e%2e/b/secrets",
            "/api/v1/namespaces/a/..%2fb/secrets",
            "/api/v1/namespaces/a/%252e%252e/b/secrets",
            "/api/v1/namespaces/a%2f..%2fb/secrets",
            "/api/v1/secrets?x=/namespaces/a/",
            "/api/v1/secrets#/namespaces/a/",
            "/api/v1/nodes/n/proxy/namespaces/a/pods",
            "/api/v1/namespaces/b/secrets/x/namespaces/a",
            "/api/v1/namespaces/a/services/s/proxy/admin",
            "/api/v1/namespaces//secrets",
            "//other.test/api/v1/namespaces/a/pods",
        ] {
            assert!(check(path, Some("a")).is_err(), "{path}");
        }
        let sent =
            check("/apis/apps/v1/namespaces/a/deployments/?labelSelector=a in (b)", Some("a"));
        assert_eq!(
            sent.unwrap(),
            "/apis/apps/v1/namespaces/a/deployments?labelSelector=a%20in%20(b)"
        );
        assert_eq!(check("version", None).unwrap(), "/version");
    }
}
