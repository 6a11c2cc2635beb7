//! Image references as go-containerregistry reads them. Its grammar is looser than that of
//! [`crate::image`], and it writes Docker Hub's defaults out.

use crate::cel::library::arguments::{receiver, texts};
use crate::cel::library::{Check, Function};
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};
use crate::url::check_authority;

const IMAGE: &str = "kyverno.image";
const HUB: &str = "index.docker.io";
const PART: &[&str] = &["kyverno.image . -> string"];

pub const FUNCTIONS: &[Function] = &[
    Function::new("parseImageReference", &["string -> kyverno.image"], |site, arguments| {
        let [text] = texts(arguments)?;
        site.work(text.len())?;
        Reference::parse(text)
            .ok_or_else(|| site.fail(format_args!("could not parse reference: {text}")))?;
        Ok(Value::tagged(site.arena(), IMAGE, Value::String(text)))
    })
    .also("image"),
    Function::new("isImage", &["string -> bool"], |site, arguments| {
        let [text] = texts(arguments)?;
        site.work(text.len()).map(|()| Value::Bool(Reference::parse(text).is_some()))
    }),
    Function::new("containsDigest", &["kyverno.image . -> bool"], |site, arguments| {
        Ok(Value::Bool(!reference(site, arguments)?.digest.is_empty()))
    }),
    Function::new("registry", PART, |site, arguments| {
        Ok(Value::String(reference(site, arguments)?.registry))
    }),
    Function::new("repository", PART, repository),
    Function::new("tag", PART, |site, arguments| {
        Ok(Value::String(reference(site, arguments)?.tag))
    }),
    Function::new("digest", PART, |site, arguments| {
        Ok(Value::String(reference(site, arguments)?.digest))
    }),
    Function::new("identifier", PART, |site, arguments| {
        let Reference { tag, digest, .. } = reference(site, arguments)?;
        Ok(Value::String(if digest.is_empty() { tag } else { digest }))
    }),
    Function::intrinsic("image.GetMetadata", &["dyn -> dyn"])
        .also("image.getMetadata")
        .checking(Check::Unsupported("usher does not support imageRegistry")),
];

/// It has a tag or a digest, never both.
struct Reference<'t> {
    registry: &'t str,
    repository: &'t str,
    tag: &'t str,
    digest: &'t str,
}

fn made_of(text: &str, lengths: std::ops::RangeInclusive<usize>, allowed: fn(u8) -> bool) -> bool {
    lengths.contains(&text.len()) && text.bytes().all(allowed)
}

impl<'t> Reference<'t> {
    fn parse(text: &'t str) -> Option<Self> {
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

fn reference<'a>(
    site: &CallSite<'_, 'a>,
    arguments: &[Value<'a>],
) -> Result<Reference<'a>, Error<'a>> {
    let [text] = texts(&[receiver(IMAGE, arguments)?.0])?;
    site.work(text.len()).and_then(|()| Reference::parse(text).ok_or(Error::NoOverload))
}

fn repository<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    match reference(site, arguments)? {
        Reference { registry: HUB, repository, .. } if !repository.contains('/') => {
            site.string(&format!("library/{repository}"))
        }
        Reference { repository, .. } => Ok(Value::String(repository)),
    }
}
