//! Image references as go-containerregistry reads them. Its grammar is looser than that of
//! [`super::Image`], and it writes Docker Hub's defaults out.

use std::borrow::Cow;

use crate::url::check_authority;

const HUB: &str = "index.docker.io";

/// A reference as a registry is asked for it. It has a tag or a digest, never both.
pub struct Reference<'t> {
    /// The host with its port.
    pub registry: &'t str,
    repository: &'t str,
    /// `latest` if the reference has neither.
    pub tag: &'t str,
    /// Empty if it has none.
    pub digest: &'t str,
}

fn made_of(text: &str, lengths: std::ops::RangeInclusive<usize>, allowed: fn(u8) -> bool) -> bool {
    lengths.contains(&text.len()) && text.bytes().all(allowed)
}

impl<'t> Reference<'t> {
    /// The digest, or else the tag.
    pub fn identifier(&self) -> &'t str {
        if self.digest.is_empty() { self.tag } else { self.digest }
    }

    /// The repository without the registry, with Docker Hub's `library/` where that is implied.
    pub fn path(&self) -> Cow<'t, str> {
        if self.registry == HUB && !self.repository.contains('/') {
            format!("library/{}", self.repository).into()
        } else {
            self.repository.into()
        }
    }

    /// Nothing if `text` is no reference.
    pub fn parse(text: &'t str) -> Option<Self> {
        let Some((name, digest)) = text.split_once('@') else { return Self::tagged(text) };
        let is_digest = made_of(
            digest.strip_prefix("sha256:")?,
            64..=64,
            |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
        );
        Some(Self { tag: "", digest, ..Self::tagged(name).filter(|_| is_digest)? })
    }

    fn tagged(text: &'t str) -> Option<Self> {
        let (name, tag) =
            text.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((text, "latest"));
        let is_registry = |first: &str| first == "localhost" || first.contains(['.', ':']);
        let (registry, repository) =
            name.split_once('/').filter(|(first, _)| is_registry(first)).unwrap_or((HUB, name));
        let is_valid =
            made_of(tag, 1..=128, |byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
                && made_of(
                    repository,
                    2..=255,
                    |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' | b'.' | b'/'),
                )
                && !registry.contains('%')
                && check_authority(registry).is_ok();
        is_valid.then_some(Self {
            registry: if registry == "docker.io" { HUB } else { registry },
            repository,
            tag,
            digest: "",
        })
    }
}
