//! `validate.manifests`: an object must equal a manifest that the attestors have signed.
//!
//! The manifest is read only once its signature holds.

mod difference;

use std::time::SystemTime;

use usher_core::budget::{Halt, Lane};
use usher_core::json::Json;
use usher_core::lookup::{Call, Destination, LookupQuery, Reuse};
use usher_core::manifest;
use usher_core::outcome::Status;
use usher_core::program::Context;
use usher_expr::api_path::is_name;
use usher_images::cosign::Verifier;
use usher_images::question::{
    Attestor, BlobSignature, Cosign, Credentials, SignedBlob, Signer, Topic,
};
use usher_images::{TrustRoot, archive};

use self::difference::Comparison;
use super::attestors::Shortfall;
use super::{Registry, Unmet, Verdict, by_digest, gather, with_second_look};
use crate::fault::Result;
use crate::judged::Judged;
use crate::spec::Manifests;
use crate::variables::Scope;

const MAX_SIGNATURES: usize = 16;

/// Where the signed manifest is.
enum Source {
    Annotations(SignedBlob),
    /// An image, by its digest.
    Image(String),
}

/// The check of one object.
struct Inspection<'i, 'a> {
    manifests: &'i Manifests,
    registry: Registry<'a>,
    cx: &'i Context<'a>,
    confined_to: Option<&'a str>,
}

impl Manifests {
    pub fn evaluate<'a>(&self, scope: &Scope<'_, 'a>) -> Result<Judged<'a>> {
        let cx = scope.cx();
        if cx.request.json.at("dryRun") == Json::Bool(true) {
            return Ok(Judged::new(Status::Pass, "allowed because of DryRun request"));
        }
        let confined_to = scope.subject.confined_to;
        let registry = Registry::new(cx, confined_to, &Credentials::default());
        let inspection = Inspection { manifests: self, registry, cx, confined_to };
        let status =
            |verdict: &Verdict<()>| verdict.as_ref().map_or_else(Unmet::status, |()| Status::Pass);
        Ok(match with_second_look(cx, status, |reuse| inspection.run(reuse))? {
            Ok(()) => Judged::new(
                Status::Pass,
                "verified manifest signatures; manifest verification succeeded",
            ),
            Err(Unmet::Failure(cause)) => {
                Judged::new(Status::Fail, cx.format(format_args!("{cause}"))?)
            }
            Err(Unmet::Error(cause)) => {
                return Err(format!("error occurred during manifest verification: {cause}").into());
            }
        })
    }
}

impl<'a> Inspection<'_, 'a> {
    fn run(&self, reuse: Reuse) -> Result<Verdict<()>, Halt> {
        let source = self.source()?;
        let compared = std::cell::OnceCell::new();
        let judge = |attestor: &Attestor| {
            let signed = match (&source, attestor) {
                (Ok(source), Attestor::Cosign(attestor)) => {
                    self.verify(source, attestor, reuse)?.map(|()| source)
                }
                (Ok(_), Attestor::Notary(_)) => {
                    Err(Unmet::Failure("Notation signs no manifests".to_owned()))
                }
                (Err(unmet), _) => Err(unmet.clone()),
            };
            signed.map_or_else(
                |unmet| Ok(Err(unmet)),
                |source| compared.get_or_init(|| self.compare(source, reuse)).clone(),
            )
        };
        let sets =
            gather(self.manifests.attestors.iter().map(|set| set.evaluate(self.cx, &judge)))?;
        let worded = |Shortfall { verified, required, unmet }| match unmet {
            Unmet::Failure(cause) => Unmet::Failure(format!(
                "manifest verification failed; verifiedCount {verified}; requiredCount {required}; message {cause}"
            )),
            error => error,
        };
        let unmet = Unmet::worst(sets.into_iter().filter_map(|set| set.err()).map(worded));
        // The requester must not get an error that is ignored by the choice of a host.
        let is_requesters =
            !["", &self.manifests.repository].contains(&self.annotation("resourceBundleRef"));
        Ok(match unmet {
            Some(Unmet::Error(cause)) if is_requesters => Err(Unmet::Failure(cause)),
            unmet => unmet.map_or(Ok(()), Err),
        })
    }

    fn annotation(&self, name: &str) -> &'a str {
        self.cx
            .object
            .at_path(&["metadata", "annotations", &format!("{}/{name}", self.manifests.domain)])
            .text()
    }

    fn source(&self) -> Result<Verdict<Source>, Halt> {
        let image = [self.annotation("resourceBundleRef"), &self.manifests.repository]
            .into_iter()
            .find(|it| !it.is_empty());
        if let Some(image) = image {
            let digest = self.registry.digest(image, Reuse::Never)?;
            return Ok(digest.map(|digest| Source::Image(by_digest(image, digest))));
        }
        let signature = |index: usize| {
            let named = |name: &str| {
                self.annotation(&if index == 0 {
                    name.to_owned()
                } else {
                    format!("{name}_{index}")
                })
                .to_owned()
            };
            let found = BlobSignature {
                signature: named("signature"),
                certificate: named("certificate"),
                receipt: named("bundle"),
            };
            Some(found).filter(|found| !found.signature.is_empty())
        };
        let signatures = Vec::from_iter((0..MAX_SIGNATURES).map_while(signature));
        Ok(match self.annotation("message") {
            "" => Err(Unmet::Failure(format!(
                "YAML manifest not found for this resource: message not found: `{}/message` is not found in the annotations",
                self.manifests.domain
            ))),
            _ if signatures.is_empty() => {
                Err(Unmet::Failure("failed to verify signature: signature not found".to_owned()))
            }
            message => {
                Ok(Source::Annotations(SignedBlob { message: message.to_owned(), signatures }))
            }
        })
    }

    fn verify(
        &self,
        source: &Source,
        attestor: &Cosign,
        reuse: Reuse,
    ) -> Result<Verdict<()>, Halt> {
        // Here they are those of the object.
        let mut attestor = attestor.clone();
        for (key, expected) in std::mem::take(&mut attestor.annotations) {
            let found = self.cx.object.at_path(&["metadata", "annotations", &key]).text();
            if found != expected {
                let cause = format!(
                    "annotations mismatch: {found} does not match expected value {expected} for key {key}"
                );
                return Ok(Err(Unmet::Failure(cause)));
            }
        }
        attestor.ignores_sct = true;
        let blob = match source {
            Source::Annotations(blob) => blob,
            Source::Image(image) => {
                return Ok(self
                    .registry
                    .ask(image, Topic::Signature(Attestor::Cosign(attestor.into())), reuse)?
                    .map(drop));
            }
        };
        // Upstream asks for the log only where a certificate comes with the signature.
        attestor.ignores_log |= !matches!(attestor.signer, Signer::Keyless(_));
        let is_at_hand = !attestor.needs_trust_root()
            && !matches!(&attestor.signer, Signer::Key(key, _) if !key.starts_with('-'));
        if !is_at_hand {
            return Ok(self
                .registry
                .ask("", Topic::Blob(attestor.into(), blob.clone()), reuse)?
                .map(drop));
        }
        self.cx.budget.require(Lane::Blocking)?;
        let now = self
            .cx
            .time_and_seed
            .now
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs();
        let verified = TrustRoot::empty()
            .and_then(|root| Verifier::new(&attestor, &root, now.cast_signed())?.blob(blob));
        // The message may unpack to a thousand times its size.
        self.cx.budget.charge(10_000 * blob.signatures.len() + 16 * blob.message.len())?;
        Ok(verified.map(drop).map_err(|invalid| Unmet::Failure(invalid.0)))
    }

    fn compare(&self, source: &Source, reuse: Reuse) -> Result<Verdict<()>, Halt> {
        let cx = self.cx;
        let files = match source {
            Source::Annotations(blob) => {
                cx.budget.require(Lane::Blocking)?;
                let files = archive::from_annotation(&blob.message)
                    .and_then(|signed| archive::files(&signed));
                files
                    .map(|files| {
                        Vec::from_iter(files.iter().map(|text| &*cx.arena.alloc_str(text)))
                    })
                    .map_err(|invalid| Unmet::Failure(invalid.0))
            }
            Source::Image(image) => {
                let answer = self.registry.ask(image, Topic::Documents, reuse)?;
                answer.map(|answer| {
                    answer.at("files").items().iter().map(|text| text.text()).collect()
                })
            }
        };
        let files = match files {
            Ok(files) => files,
            Err(unmet) => return Ok(Err(unmet)),
        };
        cx.budget.charge(files.iter().map(|text| text.len()).sum())?;
        // A bundle may hold files that are no YAML.
        let documents = files
            .into_iter()
            .flat_map(|text| manifest::parse(cx.arena, "", text).unwrap_or_default());
        let mut candidates =
            Vec::from_iter(documents.filter(|it| it.kind() == cx.object.at("kind").text()));
        let name = cx.object.at_path(&["metadata", "name"]).text();
        if candidates.iter().any(|it| it.name() == name) {
            candidates.retain(|it| it.name() == name);
        }
        if candidates.iter().any(|it| it.namespace() == cx.request.namespace) {
            candidates.retain(|it| it.namespace() == cx.request.namespace);
        }
        let comparison = Comparison::new(self.manifests, cx);
        let mut first = None;
        for candidate in candidates {
            let mut differences = comparison.differences(candidate.json)?;
            if !differences.is_empty()
                && let Some(defaulted) = self.dry_run(candidate.json)?
            {
                differences = comparison.differences(defaulted)?;
            }
            if differences.is_empty() {
                return Ok(Ok(()));
            }
            first.get_or_insert(differences);
        }
        Ok(Err(Unmet::Failure(match first {
            Some(differences) => format!(
                "failed to verify signature. diff found; {}",
                serde_json::json!({"items": differences})
            ),
            None => "YAML manifest not found for this resource".to_owned(),
        })))
    }

    /// What the API server would store for a signed manifest. Nothing if the policy asks for no dry
    /// run, or if it fails, as when usher may not create the kind.
    fn dry_run(&self, manifest: Json<'a>) -> Result<Option<Json<'a>>, Halt> {
        let Context { arena, request, .. } = self.cx;
        let namespace =
            self.manifests.dry_run_namespace.as_deref().map(|own| self.confined_to.unwrap_or(own));
        let Some(namespace) = namespace.filter(|it| is_name(it)) else { return Ok(None) };
        let resource = &request.resource;
        let api = if resource.group.is_empty() {
            "/api".to_owned()
        } else {
            format!("/apis/{}", resource.group)
        };
        let is_namespaced = !request.namespace.is_empty() && !request.is_about_a_namespace();
        let within = if is_namespaced { format!("/namespaces/{namespace}") } else { String::new() };
        let path = format!("{api}/{}{within}/{}?dryRun=All", resource.version, resource.name);
        // An object of the same name may exist.
        let name = manifest.at_path(&["metadata", "name"]);
        let other_name = Json::String(self.cx.format(format_args!("{}-dryrun", name.text()))?);
        let metadata =
            manifest.at("metadata").without(arena, "namespace").with(arena, "name", other_name);
        let body = manifest.with(arena, "metadata", metadata).to_string();
        let call = Call { destination: Destination::ApiServer(&path), body: Some(&body) };
        let answer = self.cx.lookup.get(&LookupQuery::Call(call))?;
        Ok(answer.ok().map(|stored| stored.with_path(arena, &["metadata", "name"], name)))
    }
}
