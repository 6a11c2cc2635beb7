//! Reads one repository of a registry, by the OCI distribution protocol.
//!
//! Whatever is asked for by its digest is checked against that digest.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use hyper::{Method, StatusCode};
use serde_json::Value;
use usher_core::text::shorten;
use usher_expr::image::Reference;
use usher_images::Hash;

use super::keychain::Keychain;
use super::oci::{self, Content, Descriptor, Manifest, split_digest};
use super::{Fault, Inquiry, Result, parse_url, shown};
use crate::cluster::http::{HttpRequest, HttpResponse, Origin, Url};
use crate::cluster::memo::{Fetched, Key};

const MAX_MANIFEST: usize = 4 << 20;
pub const MAX_BLOB: u64 = 16 << 20;
/// Of the referrers of one image that may be of the type which is sought.
const MAX_REFERRERS: usize = 100;
const MAX_PAGES: usize = 10;
/// How many manifests or blobs one question downloads at once.
pub const AT_ONCE: usize = 4;
/// Long enough for all attestors of a request to share a download.
const CONTENT_LIFETIME: Duration = Duration::from_secs(10);

/// One repository, as one question may read it.
pub struct Repository<'r> {
    pub(super) inquiry: &'r Inquiry<'r>,
    pub(super) keychain: &'r Keychain,
    /// With its port, if it has one.
    pub host: String,
    pub path: String,
    /// The position of the credentials that have worked.
    pub(super) accepted: AtomicUsize,
}

/// A manifest that refers to another.
pub struct Referrer {
    pub digest: String,
    pub manifest: Manifest,
}

impl<'r> Repository<'r> {
    /// The repository of a reference, and its digest or else its tag.
    pub(super) fn of_image(
        inquiry: &'r Inquiry<'r>,
        keychain: &'r Keychain,
        image: &str,
    ) -> Result<(Self, String)> {
        let invalid =
            || Fault::Failure(format!("could not parse reference: {}", shorten(image, 300)));
        let reference = Reference::parse(image).ok_or_else(invalid)?;
        let path = reference.path().into_owned();
        // A URL's parser would resolve these.
        if path
            .split('/')
            .chain([reference.identifier()])
            .any(|part| matches!(part, "" | "." | ".."))
        {
            return Err(invalid());
        }
        let host = reference.registry.to_ascii_lowercase();
        let repository = Self { inquiry, keychain, host, path, accepted: AtomicUsize::new(0) };
        Ok((repository, reference.identifier().to_owned()))
    }

    /// Another one, for the same question.
    pub fn other(&self, name: &str) -> Result<Self> {
        Ok(Self::of_image(self.inquiry, self.keychain, name)?.0)
    }

    fn url(&self, kind: &str, reference: &str) -> Result<Url> {
        parse_url(&format!("https://{}/v2/{}/{kind}/{reference}", self.host, self.path))
    }

    fn request(url: Url, limit: usize) -> HttpRequest {
        HttpRequest { limit, ..HttpRequest::get(Origin::Untrusted, url) }
    }

    /// The digest that a tag names now.
    pub async fn resolve(&self, reference: &str) -> Result<String> {
        if reference.contains(':') {
            return Ok(reference.to_owned());
        }
        let url = self.url("manifests", reference)?;
        let request = Self::request(url.clone(), MAX_MANIFEST).with("accept", oci::MANIFEST_TYPES);
        // Docker Hub does not count a HEAD as a pull.
        let response = self.send(HttpRequest { method: Method::HEAD, ..request }).await?;
        let digest = response.header("docker-content-digest").filter(|it| split_digest(it).is_ok());
        let not_found = || {
            Fault::Failure(format!(
                "image tag not found: GET {}: MANIFEST_UNKNOWN: manifest unknown",
                shown(&url)
            ))
        };
        match (response.status, digest) {
            (StatusCode::OK, Some(digest)) => Ok(digest.to_owned()),
            (StatusCode::NOT_FOUND, _) => Err(not_found()),
            (StatusCode::OK | StatusCode::METHOD_NOT_ALLOWED, _) => {
                let manifest = self.manifest(reference).await?.ok_or_else(not_found)?;
                Ok(format!("sha256:{}", Hash::Sha256.hex(&manifest.value.bytes)))
            }
            _ => Err(refusal(&url, &response)),
        }
    }

    /// Nothing if there is none under this tag or digest.
    pub async fn manifest(&self, reference: &str) -> Result<Option<Arc<Fetched<Content>>>> {
        let request = Self::request(self.url("manifests", reference)?, MAX_MANIFEST);
        let digest = Some(reference).filter(|it| it.contains(':'));
        let content = self.content(request.with("accept", oci::MANIFEST_TYPES), digest).await?;
        Ok(Some(content).filter(|content| !content.value.bytes.is_empty()))
    }

    pub async fn required_manifest(&self, digest: &str) -> Result<Arc<Fetched<Content>>> {
        split_digest(digest)?;
        let unknown =
            || format!("{}/{}@{digest}: MANIFEST_UNKNOWN: manifest unknown", self.host, self.path);
        self.manifest(digest).await?.ok_or_else(|| Fault::Failure(unknown()))
    }

    pub async fn blob(&self, descriptor: &Descriptor) -> Result<Arc<Fetched<Content>>> {
        let Descriptor { digest, size, .. } = descriptor;
        split_digest(digest)?;
        if *size > MAX_BLOB {
            return Err(Fault::Failure(format!("the layer {digest} is past the limit of 16 MiB")));
        }
        let request = Self::request(self.url("blobs", digest)?, MAX_BLOB as usize);
        let content = self.content(request, Some(digest)).await?;
        if content.value.bytes.is_empty() {
            return Err(Fault::Failure(format!(
                "{digest}: BLOB_UNKNOWN: blob unknown to registry"
            )));
        }
        Ok(content)
    }

    /// Empty if the registry does not have it. Only what has a digest is kept.
    async fn content(
        &self,
        request: HttpRequest,
        digest: Option<&str>,
    ) -> Result<Arc<Fetched<Content>>> {
        let url = request.url.clone();
        let key = Key::of(&[url.as_str().as_bytes(), self.keychain.key.as_bytes()]);
        let fetch = async {
            let response = self.send(request).await?;
            let media_type = response.header("content-type").and_then(|it| it.split(';').next());
            let media_type = media_type.unwrap_or_default().trim().to_owned();
            let bytes = match response.status {
                StatusCode::OK => response.body,
                StatusCode::NOT_FOUND => {
                    return Ok(Fetched::new(
                        Content { bytes: Vec::new(), media_type },
                        Duration::ZERO,
                        0,
                    ));
                }
                _ => return Err(refusal(&url, &response)),
            };
            if let Some((hash, hex)) = digest.map(split_digest).transpose()?
                && hash.hex(&bytes) != hex
            {
                return Err(Fault::Failure(format!(
                    "{}: the content has another digest",
                    shown(&url)
                )));
            }
            let lifetime = if digest.is_some() { CONTENT_LIFETIME } else { Duration::ZERO };
            let size = bytes.len();
            Ok(Fetched::new(Content { bytes, media_type }, lifetime, size))
        };
        let max_age = if digest.is_some() { CONTENT_LIFETIME } else { Duration::ZERO };
        self.inquiry.registries.contents.get_or_fetch(key, max_age, Box::pin(fetch)).await
    }

    /// The referrers of `digest` whose artifact type is one that is `wanted`, in the registry's order.
    pub async fn referrers(
        &self,
        digest: &str,
        wanted: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<Vec<Referrer>> {
        let mut listed = self.list_referrers(digest).await?;
        // Some clients and registries list the type of the configuration in place of the artifact's.
        listed.retain(|it| {
            it.artifact_type.as_deref().is_none_or(|it| matches!(it, "" | oci::EMPTY) || wanted(it))
        });
        if listed.len() > MAX_REFERRERS {
            return Err(Fault::Failure(format!(
                "the image is past the limit of {MAX_REFERRERS} referrers of one type"
            )));
        }
        let reads = Vec::from_iter(listed.into_iter().map(|it| self.referrer(it.digest)));
        let all: Vec<_> = stream::iter(reads).buffered(AT_ONCE).try_collect().await?;
        Ok(all.into_iter().flatten().filter(|it| wanted(it.manifest.artifact_type())).collect())
    }

    /// Nothing if it has been deleted since it was listed.
    async fn referrer(&self, digest: String) -> Result<Option<Referrer>> {
        split_digest(&digest)?;
        let Some(content) = self.manifest(&digest).await? else { return Ok(None) };
        Ok(Some(Referrer { digest, manifest: content.value.manifest()? }))
    }

    async fn list_referrers(&self, digest: &str) -> Result<Vec<Descriptor>> {
        split_digest(digest)?;
        let mut url = self.url("referrers", digest)?;
        let mut listed = Vec::new();
        for page in 0..MAX_PAGES {
            let response = self
                .send(Self::request(url.clone(), MAX_MANIFEST).with("accept", oci::INDEX))
                .await?;
            let is_index =
                response.header("content-type").is_some_and(|it| it.starts_with(oci::INDEX));
            match response.status.as_u16() {
                200 if is_index => {}
                200 | 400 | 404 | 405 | 406 if page == 0 => {
                    return self.list_fallback_tag(digest).await;
                }
                _ => return Err(refusal(&url, &response)),
            }
            let next = response.header("link").and_then(|link| next_page(&url, link));
            let index = Content { bytes: response.body, media_type: String::new() }.manifest()?;
            listed.extend(index.manifests.unwrap_or_default());
            let Some(next) = next else { return Ok(listed) };
            // The host is not taken, so that the credentials stay with this registry.
            url.set_path(next.path());
            url.set_query(next.query());
        }
        Err(Fault::Failure(format!("the referrers are past the limit of {MAX_PAGES} pages")))
    }

    /// For a registry that has no API for referrers.
    async fn list_fallback_tag(&self, digest: &str) -> Result<Vec<Descriptor>> {
        let tag = digest.replace(':', "-");
        let Some(index) = self.manifest(&tag).await? else { return Ok(Vec::new()) };
        Ok(index.value.manifest()?.manifests.unwrap_or_default())
    }
}

/// From a header such as `</v2/a/referrers/b?n=2>; rel="next"`.
fn next_page(url: &Url, link: &str) -> Option<Url> {
    let link = link.split(',').find(|link| link.contains("next"))?;
    url.join(link.trim().strip_prefix('<')?.split_once('>')?.0).ok()
}

/// A registry that is busy or broken is an error. One that refuses has answered.
pub fn refusal(url: &Url, response: &HttpResponse) -> Fault {
    let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
    let part = |name| Some(shorten(body.pointer(&format!("/errors/0/{name}"))?.as_str()?, 200));
    let said =
        part("code").map(|code| format!(": {code}: {}", part("message").unwrap_or_default()));
    let cause = format!("GET {}: HTTP {}{}", shown(url), response.status, said.unwrap_or_default());
    match response.status.as_u16() {
        408 | 429 => Fault::Error(cause),
        400..500 => Fault::Failure(cause),
        _ => Fault::Error(cause),
    }
}
