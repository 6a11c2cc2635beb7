//! Finds the signatures and attestations that cosign has stored for an image, and has each judged.

use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use usher_images::TrustRoot;
use usher_images::cosign::{Artifact, Layer, Receipt, Rejection, Verified, Verifier};
use usher_images::question::{Cosign, Format, SignedBlob, Signer};

use super::oci::Descriptor;
use super::repository::{AT_ONCE, MAX_BLOB, Repository};
use super::trust::Loaded;
use super::{Fault, Found, Inquiry, Result, compute, now, parse_url};
use crate::cluster::http::HttpRequest;
use crate::cluster::memo::{Fetched, Key};

const MAX_LAYERS: usize = 100;
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const LEGACY_REFERRER: &str = "application/vnd.dev.cosign.artifact.sig.v1+json";

/// An attestor with its key in PEM, and with its trust root.
pub struct Resolved {
    attestor: Cosign,
    root: Option<Arc<Fetched<Loaded>>>,
    /// Changes with the key and with the trust root.
    pub key: Key,
}

impl Inquiry<'_> {
    pub(super) async fn resolve_attestor(&self, attestor: &Cosign) -> Result<Resolved> {
        let mut attestor = attestor.clone();
        if let Signer::Key(reference, hash) = &attestor.signer {
            let (pem, hash) = self.public_key(reference, *hash).await?;
            attestor.signer = Signer::Key(pem, hash);
        }
        let root = if attestor.needs_trust_root() {
            Some(self.trust_root(&attestor.trust_root).await?)
        } else {
            None
        };
        let signer = json!(attestor.signer).to_string();
        let key =
            Key::of(&[signer.as_bytes(), root.as_ref().map_or(&[], |it| it.value.key.as_bytes())]);
        Ok(Resolved { attestor, root, key })
    }
}

/// What the signatures of one format have come to.
#[derive(Default)]
struct Tally {
    verified: Vec<Verified>,
    rejections: Vec<Rejection>,
}

impl Resolved {
    /// A key or a certificate that cannot be read is the policy's mistake, and lets nothing through.
    fn verifier(&self) -> Result<Verifier<'_>> {
        let empty = TrustRoot::empty()?;
        Ok(Verifier::new(
            &self.attestor,
            self.root.as_ref().map_or(&empty, |it| &it.value.root),
            now(),
        )?)
    }

    pub(super) fn verify_blob(&self, blob: &SignedBlob) -> Result<Found> {
        let verified = compute(|| Result::<_>::Ok(self.verifier()?.blob(blob)?))?;
        Ok(Found { json: json!({}), expires: verified.expires })
    }

    /// One signature of the image with this digest, or else all its statements of the type `wanted`.
    pub(super) async fn verify(
        &self,
        image: &Repository<'_>,
        digest: &str,
        wanted: Option<&str>,
    ) -> Result<Found> {
        let elsewhere = Some(&self.attestor.repository)
            .filter(|it| !it.is_empty())
            .map(|it| image.other(it))
            .transpose()?;
        let search = Search {
            attestor: &self.attestor,
            verifier: self.verifier()?,
            repository: elsewhere.as_ref().unwrap_or(image),
            digest,
            wanted,
        };
        let format = self.attestor.format;
        let bundles = if format == Format::Legacy { Vec::new() } else { search.bundles().await? };
        let is_bundled = format == Format::Bundle || !bundles.is_empty();
        let layers = if is_bundled { bundles } else { search.legacy_layers().await? };
        if layers.is_empty() {
            return Err(Fault::Failure(search.describe_absence().await));
        }
        let Tally { verified, rejections } = search.judge_all(layers, is_bundled).await?;
        if verified.is_empty() {
            let prefix = match (is_bundled, wanted) {
                (true, _) => "sigstore bundle verification failed: no matching signatures found",
                (false, None) => "no matching signatures",
                (false, Some(_)) => "no matching attestations",
            };
            return Err(Fault::Failure(Rejection::summary(&rejections, prefix)));
        }
        let expires = verified.iter().filter_map(|it| it.expires).min();
        let Some(wanted) = wanted else { return Ok(Found { json: json!({}), expires }) };
        let statements = verified.into_iter().filter_map(|it| it.statement);
        let statements = Vec::from_iter(
            statements.filter(|it| it.get("predicateType").is_some_and(|it| it == wanted)),
        );
        if statements.is_empty() {
            // Upstream spells it so.
            return Err(Fault::Failure(format!(
                "attestions not found for predicate type {wanted}"
            )));
        }
        Ok(Found { json: Value::from_iter([("statements", statements)]), expires })
    }
}

/// The search for what one attestor has signed for one image.
struct Search<'s> {
    attestor: &'s Cosign,
    verifier: Verifier<'s>,
    /// Where the signatures are.
    repository: &'s Repository<'s>,
    digest: &'s str,
    /// The type of the statements, or nothing for a signature.
    wanted: Option<&'s str>,
}

impl Search<'_> {
    /// The layer of each bundle, the smallest first, since that is most likely a plain signature.
    async fn bundles(&self) -> Result<Vec<Descriptor>> {
        let referrers =
            self.repository.referrers(self.digest, &|it| it.starts_with(BUNDLE)).await?;
        let mut layers = Vec::from_iter(referrers.into_iter().filter_map(|it| {
            let mut layer = it.manifest.layers.into_iter().next()?;
            layer.annotations.extend(it.manifest.annotations);
            Some(layer)
        }));
        if self.wanted.is_none() {
            layers.sort_by_key(|layer| layer.size);
        }
        Ok(layers)
    }

    async fn legacy_layers(&self) -> Result<Vec<Descriptor>> {
        let mut layers = Vec::new();
        if self.attestor.reads_legacy_referrers && self.wanted.is_none() {
            let referrers =
                self.repository.referrers(self.digest, &|it| it == LEGACY_REFERRER).await?;
            layers.extend(referrers.into_iter().rev().flat_map(|it| it.manifest.layers));
        }
        let prefix = &self.attestor.tag_prefix;
        if !prefix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)) {
            return Err(Fault::Failure(format!("{prefix:?} cannot start a tag")));
        }
        let suffix = if self.wanted.is_some() { "att" } else { "sig" };
        let tag = format!("{prefix}{}.{suffix}", self.digest.replace(':', "-"));
        if let Some(content) = self.repository.manifest(&tag).await? {
            layers.extend(content.value.manifest()?.layers);
        }
        if layers.len() > MAX_LAYERS {
            return Err(Fault::Failure(format!(
                "the image is past the limit of {MAX_LAYERS} signatures"
            )));
        }
        Ok(layers)
    }

    /// Upstream's words, and a hint if the image is signed in the other format.
    async fn describe_absence(&self) -> String {
        let (absence, other) = match (self.attestor.format, self.wanted) {
            (Format::Bundle, _) => (
                "sigstore bundle verification failed: no matching signatures found",
                self.legacy_layers().await,
            ),
            (format, wanted) => {
                let absence = if wanted.is_some() {
                    "no matching attestations: the image has none"
                } else {
                    "no signatures found"
                };
                (
                    absence,
                    if format == Format::Legacy { self.bundles().await } else { Ok(Vec::new()) },
                )
            }
        };
        let hint = match self.attestor.format {
            _ if other.unwrap_or_default().is_empty() => "",
            Format::Bundle => " (it is signed in cosign's legacy format, which needs type: Cosign)",
            _ => {
                " (it has a Sigstore bundle, as cosign 3 writes, which needs type: SigstoreBundle)"
            }
        };
        format!("{absence}{hint}")
    }

    /// For a signature, it stops at the first that holds. For statements it must see every layer.
    async fn judge_all(&self, mut layers: Vec<Descriptor>, is_bundled: bool) -> Result<Tally> {
        // An SBOM that is too large to read must not keep a small statement of another type from counting.
        layers.retain(|layer| {
            let named = ["predicateType", "dev.sigstore.bundle.predicateType"]
                .iter()
                .find_map(|key| layer.annotations.get(*key));
            layer.size <= MAX_BLOB
                || self.wanted.is_none()
                || named.is_none_or(|named| Some(&**named) == self.wanted)
        });
        let judgements =
            Vec::from_iter(layers.into_iter().map(|layer| self.judge(layer, is_bundled)));
        let mut judgements =
            stream::iter(judgements).buffered(if self.wanted.is_some() { AT_ONCE } else { 1 });
        let mut tally = Tally::default();
        let mut error = None;
        while let Some(judgement) = judgements.next().await {
            match (judgement, self.wanted) {
                (Ok(Ok(verified)), None) => return Ok(Tally { verified: vec![verified], ..tally }),
                (Ok(Ok(verified)), Some(_)) => tally.verified.push(verified),
                (Ok(Err(rejection)), _) => tally.rejections.push(rejection),
                (Err(Fault::Failure(cause)), None) => {
                    tally.rejections.push(Rejection::Invalid(cause.into()))
                }
                (Err(cause), None) => error = Some(cause),
                (Err(cause), Some(_)) => return Err(cause),
            }
        }
        error.map_or(Ok(tally), Err)
    }

    async fn judge(
        &self,
        descriptor: Descriptor,
        is_bundled: bool,
    ) -> Result<Result<Verified, Rejection>> {
        let content = self.repository.blob(&descriptor).await?;
        if is_bundled {
            return Ok(compute(|| {
                self.verifier.bundle(Artifact::Image(self.digest), &content.value.bytes)
            }));
        }
        let layer = Layer { content: &content.value.bytes, annotations: &descriptor.annotations };
        let mut with = match layer.unverified() {
            Ok(with) => with,
            Err(invalid) => return Ok(Err(invalid.into())),
        };
        let verify = |with: &_| match self.wanted {
            None => compute(|| self.verifier.signature(self.digest, &layer, with)),
            Some(_) => compute(|| self.verifier.attestation(self.digest, &layer, with)),
        };
        let search = match verify(&with) {
            Err(Rejection::NoReceipt(search)) => search,
            other => return Ok(other),
        };
        match self.search_log(&search).await? {
            Ok(receipts) => with.receipts = receipts,
            Err(cause) => return Ok(Err(Rejection::Invalid(cause.into()))),
        }
        Ok(verify(&with))
    }

    /// The inner error is that the log may not be asked. The signature then does not count.
    async fn search_log(&self, search: &Value) -> Result<Result<Vec<Receipt>, String>> {
        let inquiry = self.repository.inquiry;
        let log = Some(&*self.attestor.log_url)
            .filter(|url| !url.is_empty())
            .unwrap_or("https://rekor.sigstore.dev");
        let url = parse_url(&format!("{}/api/v1/log/entries/retrieve", log.trim_end_matches('/')))?;
        let origin = inquiry.policy_origin();
        if let Err(cause) = inquiry.registries.http.check_allowed(origin, &url) {
            return Ok(Err(format!(
                "signature not found in transparency log: it has no receipt, and {cause}"
            )));
        }
        let answer = inquiry
            .fetch_json(HttpRequest::post(origin, url, "application/json", search.to_string()))
            .await?;
        Ok(Ok(Receipt::all_in(&answer)))
    }
}
