//! Signatures that Notation has made, at its `strict` level and with any identity.

mod envelope;
mod revocation;

use serde::Deserialize;
use x509_cert::ext::pkix::KeyUsage;

use self::envelope::Envelope;
pub use self::revocation::Revocable;
use crate::certificate::{Certificate, Purpose, show_time};
use crate::key::{KeyType, Scheme};
use crate::question::Notary;
use crate::trust_root::Authority;
use crate::{Context, Result, ensure, timestamp};

/// The artifact type of a signature.
pub const SIGNATURE: &str = "application/vnd.cncf.notary.signature";

/// The manifest that a signature must be for.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    /// That of the manifest.
    pub media_type: String,
    /// With its algorithm.
    pub digest: String,
    /// In bytes.
    pub size: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Payload {
    target_artifact: Target,
}

/// A signature that holds, unless one of its certificates has been revoked.
pub struct Verified {
    /// The certificates that say where their revocation is published.
    pub revocable: Vec<Revocable>,
    /// When it stops holding, if it does.
    pub expires: Option<i64>,
}

/// Judges signatures for one attestor.
pub struct Verifier {
    trusted: Vec<Certificate>,
    timestamp_authority: Option<Authority>,
    now: i64,
}

impl Verifier {
    /// Reads the attestor's certificates.
    pub fn new(attestor: &Notary, now: i64) -> Result<Self> {
        let roots = Some(&*attestor.timestamp_roots).filter(|roots| !roots.is_empty());
        Ok(Self {
            trusted: Certificate::all_from_pem(&attestor.certificates)?,
            timestamp_authority: roots.map(Authority::from_pem).transpose()?,
            now,
        })
    }

    /// Whether the envelope in `bytes` is the attestor's signature of `target`.
    pub fn verify(&self, target: &Target, media_type: &str, bytes: &[u8]) -> Result<Verified> {
        let envelope = Envelope::read(media_type, bytes)?;
        let (leaf, intermediates) = envelope.chain.split_first().ok_or("no certificate")?;
        let key = leaf.key()?;
        ensure(
            envelope.is_rsa == (key.key_type == KeyType::Rsa),
            "the algorithm is not the key's",
        )?;
        let signed =
            key.verify(Scheme::Notary, envelope.hash, &envelope.message, &envelope.signature);
        signed.context("signature is invalid")?;
        let payload: Payload =
            serde_json::from_slice(&envelope.payload).context("invalid payload")?;
        ensure(payload.target_artifact == *target, "content descriptor mismatch")?;
        if let Some(expiry) = envelope.expiry.filter(|expiry| *expiry <= self.now) {
            return Err(format!("digital signature has expired on {}", show_time(expiry)).into());
        }
        let may_sign = leaf.extension::<KeyUsage>()?.is_some_and(|usage| usage.digital_signature());
        ensure(may_sign && !leaf.is_authority(), "the certificate is not for signing")?;

        let time = match &self.timestamp_authority {
            None => self.now,
            Some(authority) => {
                let der = envelope.timestamp.ok_or("no timestamp countersignature was found")?;
                timestamp::verify(&der, &envelope.signature, std::slice::from_ref(authority))?
            }
        };
        let above = leaf.chain(&self.trusted, intermediates, Purpose::CodeSigning, time);
        let above = above.context("signature is not produced by a trusted signer")?;
        let mut chain = Vec::from_iter([leaf].into_iter().chain(above));
        let ends =
            chain.iter().map(|it| it.not_after()).filter(|_| self.timestamp_authority.is_none());
        let expires = ends.chain(envelope.expiry).min();
        // A trusted certificate that is no root can be revoked too.
        let top = chain.last().copied().unwrap_or(leaf);
        chain.extend(intermediates.iter().find(|it| it.der != top.der && top.is_issued_by(it)));
        let issued = chain.iter().zip(chain.iter().skip(1));
        let revocable = issued.filter_map(|(it, issuer)| Revocable::new(it, issuer).transpose());
        Ok(Verified { revocable: revocable.collect::<Result<_>>()?, expires })
    }
}
