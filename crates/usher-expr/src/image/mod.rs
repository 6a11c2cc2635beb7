//! Container image references, split as Kyverno splits them for its `images` variable.
//!
//! The grammar and the error texts are those of `distribution/reference`.

mod reference;

pub use reference::Reference;

const MAX_PATH: usize = 255;
const MAX_TAG: usize = 128;

/// A part that the reference lacks is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// The host with its port, such as `ghcr.io`.
    pub registry: String,
    /// The last segment of the path.
    pub name: String,
    /// The repository without the registry, such as `library/nginx`.
    pub path: String,
    /// `latest` if the reference has neither tag nor digest.
    pub tag: String,
    /// Such as `sha256:` and 64 digits.
    pub digest: String,
    /// With the digest if there is one, else with the tag.
    pub reference: String,
    /// With the tag, and never the digest.
    pub reference_with_tag: String,
}

impl Image {
    /// A reference without a registry gets `default_registry`, but shows it only under
    /// `registry_mutation`.
    pub fn parse(
        reference: &str,
        default_registry: &str,
        registry_mutation: bool,
    ) -> Result<Self, String> {
        let qualified = has_registry(reference);
        let prefixed = (!qualified).then(|| [default_registry, "/", reference].concat());
        let full = prefixed.as_deref().unwrap_or(reference);
        let Parts { registry, path, tag, digest } = Parts::parse(full).map_err(|reason| {
            format!(
                "bad image: {full}, defaultRegistry: {default_registry}, \
                 enableDefaultRegistryMutation: {registry_mutation}: {reason}"
            )
        })?;
        let registry = if qualified || registry_mutation { registry } else { "" };
        let tag = if tag.is_empty() && digest.is_empty() { "latest" } else { tag };
        let slash = if registry.is_empty() { "" } else { "/" };
        let reference_with_tag = [registry, slash, path, ":", tag].concat();
        let reference = match digest {
            "" => reference_with_tag.clone(),
            _ => [registry, slash, path, "@", digest].concat(),
        };
        // The grammar has no underscore in a host, but Kyverno takes such a segment for one.
        let (registry, path) = path
            .split_once('/')
            .filter(|(first, _)| registry.is_empty() && first.contains('_'))
            .unwrap_or((registry, path));
        Ok(Self {
            registry: registry.to_owned(),
            name: path.rsplit('/').next().unwrap_or(path).to_owned(),
            path: path.to_owned(),
            tag: tag.to_owned(),
            digest: digest.to_owned(),
            reference,
            reference_with_tag,
        })
    }
}

fn has_registry(reference: &str) -> bool {
    reference.split_once('/').is_some_and(|(first, _)| {
        first == "localhost" || first.contains(|c: char| c == '.' || c == ':' || c.is_uppercase())
    })
}

/// A reference as it is written, with no defaults.
struct Parts<'a> {
    registry: &'a str,
    path: &'a str,
    tag: &'a str,
    digest: &'a str,
}

impl<'a> Parts<'a> {
    fn parse(text: &'a str) -> Result<Self, &'static str> {
        let Some(parts) = Self::split(text) else {
            return Err(match Parts::split(&text.to_lowercase()) {
                Some(_) => "repository name must be lowercase",
                None => "invalid reference format",
            });
        };
        if parts.path.len() > MAX_PATH {
            return Err("repository name must not be more than 255 characters");
        }
        let (length, hex) = match parts.digest.split_once(':') {
            None => return Ok(parts),
            Some(("sha256", hex)) => (64, hex),
            Some(("sha384", hex)) => (96, hex),
            Some(("sha512", hex)) => (128, hex),
            Some((other, _)) if other.contains(char::is_uppercase) => {
                return Err("invalid checksum digest format");
            }
            Some(_) => return Err("unsupported digest algorithm"),
        };
        if hex.len() != length {
            Err("invalid checksum digest length")
        } else if hex.contains(char::is_uppercase) {
            Err("invalid checksum digest format")
        } else {
            Ok(parts)
        }
    }

    fn split(text: &'a str) -> Option<Self> {
        let (rest, digest) = match text.split_once('@') {
            Some((_, digest)) if !is_digest(digest) => return None,
            found => found.unwrap_or((text, "")),
        };
        let (name, tag) = match rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
            Some((_, tag)) if !is_tag(tag) => return None,
            found => found.unwrap_or((rest, "")),
        };
        let (registry, path) =
            name.split_once('/').filter(|(first, _)| is_registry(first)).unwrap_or(("", name));
        path.split('/').all(is_segment).then_some(Self { registry, path, tag, digest })
    }
}

fn made_of(text: &str, allowed: impl Fn(u8) -> bool) -> bool {
    !text.is_empty() && text.bytes().all(allowed)
}

fn is_registry(text: &str) -> bool {
    let host = match text.rsplit_once(':') {
        Some((host, port)) if made_of(port, |byte| byte.is_ascii_digit()) => host,
        _ => text,
    };
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => made_of(address, |byte| byte.is_ascii_hexdigit() || byte == b':'),
        None => host.split('.').all(|label| {
            made_of(label, |byte| byte.is_ascii_alphanumeric() || byte == b'-')
                && !label.starts_with('-')
                && !label.ends_with('-')
        }),
    }
}

/// Lowercase words joined by a dot, one or two underscores, or dashes.
fn is_segment(text: &str) -> bool {
    let plain = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    let joins = |run: &[u8]| matches!(run, b"." | b"_" | b"__") || run.iter().all(|b| *b == b'-');
    let bytes = text.as_bytes();
    bytes.first().is_some_and(plain)
        && bytes.last().is_some_and(plain)
        && bytes.split(plain).all(joins)
}

fn is_tag(text: &str) -> bool {
    text.len() <= MAX_TAG
        && !text.starts_with(['.', '-'])
        && made_of(text, |byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-'))
}

fn is_digest(text: &str) -> bool {
    text.split_once(':').is_some_and(|(algorithm, hex)| {
        hex.len() >= 32
            && made_of(hex, |byte| byte.is_ascii_hexdigit())
            && algorithm.split(['-', '_', '+', '.']).all(|word| {
                word.starts_with(|c: char| c.is_ascii_alphabetic())
                    && made_of(word, |byte| byte.is_ascii_alphanumeric())
            })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_references() {
        for (text, mutation, expected) in [
            ("nginx", true, "docker.io|nginx|nginx|latest|docker.io/nginx:latest"),
            ("a/b:1", false, "|a/b|b|1|a/b:1"),
            (
                "localhost:5000/a__b",
                false,
                "localhost:5000|a__b|a__b|latest|localhost:5000/a__b:latest",
            ),
            ("[::1]/a:v1.2", true, "[::1]|a|a|v1.2|[::1]/a:v1.2"),
            ("my_host.io/a", true, "my_host.io|a|a|latest|my_host.io/a:latest"),
        ] {
            let image = Image::parse(text, "docker.io", mutation).unwrap();
            let parts = [image.registry, image.path, image.name, image.tag, image.reference];
            assert_eq!(parts.join("|"), expected);
        }
        let pinned = format!("ghcr.io/a@sha256:{}", "0".repeat(64));
        let image = Image::parse(&pinned, "docker.io", true).unwrap();
        assert_eq!((image.reference, &*image.reference_with_tag), (pinned, "ghcr.io/a:"));
    }

    #[test]
    fn says_what_is_wrong() {
        for (text, reason) in [
            ("Nginx", "repository name must be lowercase"),
            ("a:", "invalid reference format"),
            ("a..b", "invalid reference format"),
            ("a@sha256:00000000000000000000000000000000", "invalid checksum digest length"),
            ("a@md5:00000000000000000000000000000000", "unsupported digest algorithm"),
        ] {
            let expected = format!(
                "bad image: docker.io/{text}, defaultRegistry: docker.io, \
                 enableDefaultRegistryMutation: true: {reason}"
            );
            assert_eq!(Image::parse(text, "docker.io", true), Err(expected));
        }
    }
}
