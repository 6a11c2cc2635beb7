//! Finds the signatures that Notation has stored for an image or for one of its referrers, and has
//! each judged.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use usher_images::notary::{Revocable, SIGNATURE, Target, Verifier};
use usher_images::question::Notary;

use super::repository::Repository;
use super::{Fault, Found, Inquiry, Result, compute, now, parse_url};
use crate::cluster::http::HttpRequest;
use crate::cluster::memo::{Fetched, Key};

const LIST_LIFETIME: Duration = Duration::from_mins(10);

/// A signature of the image with this digest, or else the JSON in each of its signed referrers of the
/// type `wanted`.
pub(super) async fn verify(
    attestor: &Notary,
    repository: &Repository<'_>,
    digest: &str,
    wanted: Option<&str>,
) -> Result<Found> {
    let verifier = &Verifier::new(attestor, now())?;
    let Some(wanted) = wanted else {
        return Ok(Found {
            json: json!({}),
            expires: verify_signed(verifier, repository, digest).await?,
        });
    };
    let mut statements = Vec::new();
    let mut expiries = Vec::new();
    let mut failure = Fault::Failure(format!("attestions not found for predicate type {wanted}"));
    for referrer in repository.referrers(digest, &|it| it == wanted).await? {
        // The list is not signed. Only the referrer's own subject ties it to this image.
        if referrer.manifest.subject.as_ref().is_none_or(|subject| subject.digest != digest) {
            continue;
        }
        match verify_signed(verifier, repository, &referrer.digest).await {
            Ok(expires) => expiries.extend(expires),
            Err(cause @ Fault::Failure(_)) => {
                failure = cause;
                continue;
            }
            Err(error) => return Err(error),
        }
        let [layer] = referrer.manifest.layers.as_slice() else {
            return Err(Fault::Failure(format!(
                "the referrer {} does not have exactly one layer",
                referrer.digest
            )));
        };
        let predicate: Value = repository.blob(layer).await?.value.parse("JSON in the referrer")?;
        statements
            .push(Value::from_iter([("predicateType", wanted.into()), ("predicate", predicate)]));
    }
    if statements.is_empty() {
        return Err(failure);
    }
    Ok(Found {
        json: Value::from_iter([("statements", statements)]),
        expires: expiries.into_iter().min(),
    })
}

/// Whether one signature of the manifest with this digest holds, and until when.
async fn verify_signed(
    verifier: &Verifier,
    repository: &Repository<'_>,
    digest: &str,
) -> Result<Option<i64>> {
    let signatures = repository.referrers(digest, &|it| it == SIGNATURE).await?;
    if signatures.is_empty() {
        let name = format!("{}/{}@{digest}", repository.host, repository.path);
        return Err(Fault::Failure(format!(
            "no signature is associated with {name:?}, make sure the artifact was signed successfully"
        )));
    }
    let content = &repository.required_manifest(digest).await?.value;
    let target = Target {
        media_type: content.media_type.clone(),
        digest: digest.to_owned(),
        size: content.bytes.len() as u64,
    };
    let mut causes = Vec::new();
    let mut error = None;
    for layer in signatures.iter().filter_map(|it| it.manifest.layers.first()) {
        let judge = async {
            let envelope = repository.blob(layer).await?;
            let verified =
                compute(|| verifier.verify(&target, &layer.media_type, &envelope.value.bytes))?;
            for certificate in &verified.revocable {
                repository.inquiry.check_not_revoked(certificate).await?;
            }
            Ok(verified.expires)
        };
        match judge.await {
            Ok(expires) => return Ok(expires),
            Err(Fault::Failure(cause)) => causes.push(cause),
            Err(cause) => error = Some(cause),
        }
    }
    causes.sort();
    causes.dedup();
    causes.truncate(4);
    Err(error.unwrap_or_else(|| {
        Fault::Failure(format!("signature verification failed: {}", causes.join("; ")))
    }))
}

impl Inquiry<'_> {
    /// The URLs come from a certificate that chains to the policy's trust store.
    async fn check_not_revoked(&self, certificate: &Revocable) -> Result<()> {
        let name = certificate.subject();
        let mut unknown =
            Fault::Error("it names only an OCSP responder, which usher does not ask".to_owned());
        for url in &certificate.urls {
            let list = self.revocation_list(url).await;
            match list.and_then(|list| Ok(compute(|| certificate.is_revoked_by(&list, now()))?)) {
                Ok(false) => return Ok(()),
                Ok(true) => {
                    return Err(Fault::Failure(format!(
                        "signing certificate with subject {name:?} is revoked"
                    )));
                }
                Err(cause) => unknown = cause,
            }
        }
        Err(unknown.into_error(&format!("the revocation status of {name:?} is unknown")))
    }

    async fn revocation_list(&self, url: &str) -> Result<Vec<u8>> {
        let origin = self.policy_origin();
        let fetch = async {
            let request =
                HttpRequest { limit: 2 << 20, ..HttpRequest::get(origin, parse_url(url)?) };
            let list = BASE64_STANDARD.encode(self.fetch(request).await?);
            let bytes = list.len();
            Ok(Fetched::new(list, LIST_LIFETIME, bytes))
        };
        let key = Key::of(&[b"revocation", &[origin as u8], url.as_bytes()]);
        let list =
            self.registries.texts.get_or_fetch(key, self.call.max_age, Box::pin(fetch)).await?;
        BASE64_STANDARD.decode(&list.value).map_err(|error| Fault::Error(error.to_string()))
    }
}
