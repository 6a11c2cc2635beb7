//! Sigstore bundles. `sigstore-verify` checks the signature and the log's entries. Certificates and
//! timestamps are checked as for the legacy format, since a policy may give its own authorities.

use serde_json::Value;
use sigstore_types::bundle::VerificationMaterialContent;
use sigstore_types::{
    Bundle, Checkpoint, DerPublicKey, KindVersion, Sha256Hash, SignatureContent,
    TransparencyLogEntry,
};
use sigstore_verify::{PublicKeyVerificationPolicy, VerificationPolicy};

use super::{NO_CERTIFICATE, Rejection, Trusted, Verified, Verifier, statement};
use crate::certificate::{Certificate, MAX_CHAIN};
use crate::key::Scheme;
use crate::question::Format;
use crate::{Context, Hash, Invalid, PublicKey, Result, ensure, timestamp};

/// Of log entries, and of timestamps, in one bundle.
const MAX_PROOFS: usize = 32;

/// What a bundle must be about.
#[derive(Clone, Copy)]
pub enum Artifact<'a> {
    /// The image with this digest. Only a statement about it counts.
    Image(&'a str),
    /// These bytes.
    File(&'a [u8]),
}

impl Verifier<'_> {
    /// Whether `json` is a bundle of the attestor for `artifact`.
    pub fn bundle(&self, artifact: Artifact<'_>, json: &[u8]) -> Result<Verified, Rejection> {
        let mut bundle: Bundle = serde_json::from_slice(json).context("invalid bundle")?;
        let certificates = certificates(&bundle)?;
        let (certificate, intermediates) = match certificates.split_first() {
            Some((certificate, others)) => (Some(certificate), others),
            None => (None, &[][..]),
        };
        let key = match (&self.trusted, certificate) {
            (Trusted::Key(key, _), Some(certificate)) if certificate.key()? != *key => {
                return Err(Invalid::from("the bundle's certificate is for another key").into());
            }
            (Trusted::Key(key, _), _) => key.clone(),
            (Trusted::Certificates(..), Some(certificate)) => certificate.key()?,
            (Trusted::Certificates(..), None) => return Err(Invalid::from(NO_CERTIFICATE).into()),
        };
        let mut proven = self.keep_trusted_timestamps(&mut bundle)?;
        if self.attestor.ignores_log {
            self.check_signature(artifact, &bundle, &key)?;
        } else {
            proven.extend(self.check_signature_and_log(artifact, &mut bundle, &key)?);
        }
        let is_kyverno_type = self.attestor.format == Format::Bundle;
        if is_kyverno_type && !self.attestor.ignores_sct && self.attestor.ignores_log {
            let cause = "the bundle has no trusted timestamp; ctlog.ignoreSCT waives that";
            ensure(!proven.is_empty(), cause)?;
        }
        let mut expires = None;
        if let Some(certificate) = certificate {
            let times;
            (times, expires) = self.times(proven, certificate);
            times.iter().try_for_each(|time| certificate.check_valid_at(*time))?;
            // An instance without a certificate transparency log, as GitHub's, issues no SCT.
            let has_no_log = is_kyverno_type && self.sct_keys.is_empty();
            let needs_sct = !(self.attestor.ignores_sct || has_no_log);
            self.check_chain(certificate, intermediates, &times, needs_sct)?;
        }
        self.check_identity(certificate)?;
        let (statement, annotations) = match (artifact, &bundle.content) {
            (Artifact::File(_), _) => (None, Value::Null),
            (Artifact::Image(digest), SignatureContent::DsseEnvelope(envelope)) => {
                let (statement, annotations) =
                    statement::about(digest, &envelope.payload_type, envelope.payload.as_bytes())?;
                (Some(statement), annotations)
            }
            (Artifact::Image(_), _) => {
                return Err(Invalid::from("the bundle has no statement").into());
            }
        };
        self.check_annotations(&annotations)?;
        Ok(Verified { statement, expires })
    }

    /// Their times. A bundle may also hold timestamps of authorities that only others trust.
    fn keep_trusted_timestamps(&self, bundle: &mut Bundle) -> Result<Vec<i64>> {
        let signature = match &bundle.content {
            SignatureContent::MessageSignature(message) => message.signature.as_bytes(),
            SignatureContent::DsseEnvelope(envelope) => envelope.signature.sig.as_bytes(),
            _ => return Err("the bundle has no signature".into()),
        };
        let timestamps =
            &mut bundle.verification_material.timestamp_verification_data.rfc3161_timestamps;
        ensure(timestamps.len() <= MAX_PROOFS, "the bundle is past the limit of 32 timestamps")?;
        let mut times = Vec::new();
        let mut cause = Invalid::from("the bundle has none");
        timestamps.retain(|it| {
            let der = it.signed_timestamp.as_bytes();
            let time = timestamp::verify(der, signature, &self.timestamp_authorities);
            time.map(|time| times.push(time)).map_err(|found| cause = found).is_ok()
        });
        if times.is_empty() && !self.attestor.timestamp_chain.is_empty() {
            return Err(cause).context("failed to verify timestamps");
        }
        Ok(times)
    }

    /// The library takes no bundle that has neither a log entry nor a timestamp.
    fn check_signature(
        &self,
        artifact: Artifact<'_>,
        bundle: &Bundle,
        key: &PublicKey,
    ) -> Result<()> {
        let (message, signature) = match (&bundle.content, artifact) {
            (SignatureContent::DsseEnvelope(envelope), Artifact::Image(_)) => {
                (envelope.pae(), &envelope.signature.sig)
            }
            _ => {
                return Err(
                    "without the log, only a statement about an image can be verified".into()
                );
            }
        };
        let verify = |hash| key.verify(Scheme::X509, hash, &message, signature.as_bytes());
        let named = if let Trusted::Key(_, hash) = self.trusted { hash } else { Hash::Sha256 };
        verify(key.usual_hash()).or_else(|_| verify(named))
    }

    /// The time at which the log has taken the entry, if it says so.
    fn check_signature_and_log(
        &self,
        artifact: Artifact<'_>,
        bundle: &mut Bundle,
        key: &PublicKey,
    ) -> Result<Option<i64>> {
        let has_certificate = bundle.signing_certificate().is_some();
        let material = &mut bundle.verification_material;
        let entries = &mut material.tlog_entries;
        ensure(entries.len() <= MAX_PROOFS, "the bundle is past the limit of 32 log entries")?;
        entries.retain(|entry| {
            self.log_keys.iter().any(|log| log.id == entry.log_id.key_id.as_bytes())
        });
        ensure(
            !entries.is_empty(),
            "the bundle has no entry of a trusted log; rekor.ignoreTlog waives that",
        )?;
        ensure(
            entries.iter().all(agrees_with_its_checkpoint),
            "the inclusion proof contradicts its checkpoint",
        )?;
        // The library needs a time for a certificate. Rekor v1 gives one, and v2 does not.
        if !has_certificate || entries.iter().any(|entry| entry.inclusion_promise.is_some()) {
            material.timestamp_verification_data.rfc3161_timestamps.clear();
        }

        let artifact = match artifact {
            Artifact::File(bytes) => sigstore_types::Artifact::from_blob(bytes),
            Artifact::Image(digest) => {
                let hex = digest.strip_prefix("sha256:").unwrap_or(digest);
                Sha256Hash::from_hex(hex).context("invalid digest")?.into()
            }
        };
        let verifier =
            sigstore_verify::Verifier::new(&self.root.0).context("invalid trusted root")?;
        let verified = if has_certificate {
            verifier.verify(
                artifact,
                bundle,
                &VerificationPolicy::any_identity().skip_certificate_chain(),
            )
        } else {
            verifier.verify(
                artifact,
                bundle,
                &PublicKeyVerificationPolicy::new(DerPublicKey::new(key.der.clone())),
            )
        };
        let verified = verified.map_err(|error| Invalid(error.to_string()))?;
        Ok(verified.integrated_time().map(|time| time.as_second()))
    }
}

/// A proof repeats what the log has signed. For Rekor v2, the library does not read those copies.
fn agrees_with_its_checkpoint(entry: &TransparencyLogEntry) -> bool {
    let Some(proof) = &entry.inclusion_proof else { return true };
    // Rekor v1 counts its entries across all of its trees.
    let has_its_index =
        entry.kind_version != KindVersion::HashedRekordV002 || proof.log_index == entry.log_index;
    let is_its_tree =
        |it: &Checkpoint| (it.tree_size(), it.root_hash()) == (proof.tree_size, &proof.root_hash);
    has_its_index && proof.checkpoint.checkpoint().is_none_or(is_its_tree)
}

/// The signer's comes first.
fn certificates(bundle: &Bundle) -> Result<Vec<Certificate>> {
    match &bundle.verification_material.content {
        VerificationMaterialContent::Certificate(one) => {
            Ok(vec![Certificate::from_der(one.raw_bytes.as_bytes())?])
        }
        VerificationMaterialContent::X509CertificateChain { certificates, .. } => {
            ensure(certificates.len() <= MAX_CHAIN, "certificate chain too long")?;
            certificates.iter().map(|it| Certificate::from_der(it.raw_bytes.as_bytes())).collect()
        }
        _ => Ok(Vec::new()),
    }
}
