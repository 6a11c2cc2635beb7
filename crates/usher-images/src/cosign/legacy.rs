//! cosign's legacy format: one layer for each signature, with the rest in the layer's annotations.

use std::collections::BTreeMap;

use serde_json::Value;

use super::receipt::{Logged, Receipt};
use super::statement::{self, Envelope};
use super::{NO_CERTIFICATE, Rejection, Trusted, Verified, Verifier};
use crate::certificate::{Certificate, MAX_CHAIN};
use crate::key::Scheme;
use crate::{Context, Invalid, Result, ensure, from_base64, timestamp};

const MAX_ENVELOPE_SIGNATURES: usize = 16;

/// A layer of the manifest under a tag that ends in `.sig` or `.att`.
#[derive(Clone, Copy, Debug)]
pub struct Layer<'l> {
    /// The signed claim, or a DSSE envelope.
    pub content: &'l [u8],
    /// The annotations of its descriptor.
    pub annotations: &'l BTreeMap<String, String>,
}

/// What comes with a signature. None of it is trusted yet.
#[derive(Default)]
pub struct Unverified {
    pub(super) certificate: Option<Certificate>,
    pub(super) intermediates: Vec<Certificate>,
    /// Those that a search of the log has found may be added.
    pub receipts: Vec<Receipt>,
    pub(super) timestamp: Option<Vec<u8>>,
}

/// What is signed, and by which bytes.
#[derive(Clone, Copy)]
pub(super) enum Signed<'s> {
    Plain { message: &'s [u8], signature: &'s [u8] },
    Envelope { text: &'s [u8], message: &'s [u8], envelope: &'s Envelope },
}

impl Layer<'_> {
    fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.get(name).map(String::as_str).filter(|text| !text.is_empty())
    }

    /// Reads the annotations.
    pub fn unverified(&self) -> Result<Unverified> {
        let annotation = |name| self.annotation(&format!("dev.sigstore.cosign/{name}"));
        let intermediates = annotation("chain").map(Certificate::all_from_pem).transpose()?;
        let intermediates = intermediates.unwrap_or_default();
        ensure(intermediates.len() <= MAX_CHAIN, "certificate chain too long")?;
        let receipt = annotation("bundle").map(serde_json::from_str).transpose();
        let read_timestamp = |text| {
            let timestamp: Value = serde_json::from_str(text).context("invalid timestamp")?;
            let text = timestamp.get("SignedRFC3161Timestamp").and_then(Value::as_str);
            from_base64(text.unwrap_or_default(), "invalid timestamp")
        };
        Ok(Unverified {
            certificate: annotation("certificate").map(Certificate::from_pem).transpose()?,
            intermediates,
            receipts: Vec::from_iter(receipt.context("invalid bundle")?),
            timestamp: annotation("rfc3161timestamp").map(read_timestamp).transpose()?,
        })
    }
}

impl Verifier<'_> {
    /// Whether `layer` is the attestor's signature of the image with this digest.
    pub fn signature(
        &self,
        digest: &str,
        layer: &Layer<'_>,
        with: &Unverified,
    ) -> Result<Verified, Rejection> {
        let signature = layer.annotation("dev.cosignproject.cosign/signature");
        let signature = &from_base64(signature.unwrap_or_default(), "invalid signature")?;
        let check_claim = || {
            let claim: Value = serde_json::from_slice(layer.content).context("invalid claim")?;
            let signed = claim.pointer("/critical/image/docker-manifest-digest");
            match signed.and_then(Value::as_str).unwrap_or_default() {
                signed if signed == digest => Ok(claim),
                signed => Err(format!("invalid or missing digest in claim: {signed}").into()),
            }
        };
        let signed = Signed::Plain { message: layer.content, signature };
        let (claim, expires) = self.legacy(signed, with, check_claim)?;
        self.check_annotations(claim.get("optional").unwrap_or(&Value::Null))?;
        Ok(Verified { statement: None, expires })
    }

    /// Whether `layer` is the attestor's attestation of the image with this digest.
    pub fn attestation(
        &self,
        digest: &str,
        layer: &Layer<'_>,
        with: &Unverified,
    ) -> Result<Verified, Rejection> {
        let envelope: &Envelope =
            &serde_json::from_slice(layer.content).context("invalid envelope")?;
        let payload = envelope.payload()?;
        let message = &sigstore_types::pae(&envelope.payload_type, &payload);
        let signed = Signed::Envelope { text: layer.content, message, envelope };
        let check_claim = || statement::about(digest, &envelope.payload_type, &payload);
        let ((statement, annotations), expires) = self.legacy(signed, with, check_claim)?;
        self.check_annotations(&annotations)?;
        Ok(Verified { statement: Some(statement), expires })
    }

    /// What `check_claim` gives, and when the signature stops holding. The claim is read only once
    /// its signature is known to be valid.
    pub(super) fn legacy<T>(
        &self,
        signed: Signed<'_>,
        with: &Unverified,
        check_claim: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Option<i64>), Rejection> {
        let certificate = with.certificate.as_ref();
        let (key, hash) = match (&self.trusted, certificate) {
            (Trusted::Key(key, hash), _) => (key.clone(), *hash),
            (Trusted::Certificates(..), Some(certificate)) => {
                (certificate.key()?, crate::Hash::Sha256)
            }
            (Trusted::Certificates(..), None) => return Err(Invalid::from(NO_CERTIFICATE).into()),
        };
        let verify = |message, signature: &[u8]| {
            let with_hash = |hash| key.verify(Scheme::X509, hash, message, signature);
            // cosign 3 takes the hash that goes with the key of a certificate.
            let is_open =
                matches!(self.trusted, Trusted::Certificates(..)) && key.usual_hash() != hash;
            with_hash(hash)
                .or_else(|cause| if is_open { with_hash(key.usual_hash()) } else { Err(cause) })
        };
        let (content, signature) = match signed {
            Signed::Plain { message, signature } => {
                verify(message, signature)?;
                (message, Some(signature))
            }
            Signed::Envelope { text, message, envelope } => {
                let mut result = Err("the envelope has no signature".into());
                for one in envelope.signatures.iter().take(MAX_ENVELOPE_SIGNATURES) {
                    let signature = from_base64(&one.sig, "invalid signature");
                    result = result.or_else(|_| verify(message, &signature?));
                }
                result.map(|()| (text, None))?
            }
        };
        let claim = check_claim()?;
        let logged = Logged { content, signature, hash, key: &key, certificate };
        let proven = self.proven_times(&logged, with)?;
        let mut expires = None;
        if let Some(certificate) = certificate {
            let times;
            (times, expires) = self.times(proven, certificate);
            times.iter().try_for_each(|time| certificate.check_valid_at(*time))?;
            self.check_chain(certificate, &with.intermediates, &times, !self.attestor.ignores_sct)?;
        }
        self.check_identity(certificate)?;
        Ok((claim, expires))
    }

    /// When the log and the timestamp authority have seen the signature.
    fn proven_times(&self, logged: &Logged<'_>, with: &Unverified) -> Result<Vec<i64>, Rejection> {
        let mut times = Vec::new();
        if let Some(der) =
            with.timestamp.as_ref().filter(|_| !self.attestor.timestamp_chain.is_empty())
        {
            let stamped = logged.signature.unwrap_or(logged.content);
            let time = timestamp::verify(der, stamped, &self.timestamp_authorities);
            times.push(time.context("unable to verify RFC3161 timestamp bundle")?);
        }
        if !self.attestor.ignores_log {
            let results = with.receipts.iter().map(|it| it.verify(logged, &self.log_keys));
            // The earliest time, or else an error.
            let earliest =
                results.min_by_key(|result| result.as_ref().map_or(i64::MAX, |time| *time));
            let earliest = earliest.ok_or_else(|| Rejection::NoReceipt(logged.search()))?;
            times.push(earliest.context("error verifying bundle")?);
        }
        Ok(times)
    }
}
