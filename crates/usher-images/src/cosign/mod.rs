//! Signatures and attestations that cosign has made, in its legacy format and as Sigstore bundles.
//!
//! A [`Verifier`] judges one signature at a time. Each must hold by itself: its key or certificate,
//! its claim about the image, its entry in the log, its times and its annotations.

mod blob;
mod bundle;
mod identity;
mod legacy;
mod receipt;
mod sct;
mod statement;

use serde_json::Value;

pub use self::bundle::Artifact;
pub use self::legacy::{Layer, Unverified};
pub use self::receipt::Receipt;
use crate::certificate::{Certificate, Purpose};
use crate::question::{Cosign, Format, Keyless, Signer};
use crate::trust_root::{Authority, LogKey};
use crate::{Context, Hash, Invalid, PublicKey, Result, TrustRoot, ensure, from_base64};

/// Judges signatures for one attestor.
pub struct Verifier<'v> {
    attestor: &'v Cosign,
    trusted: Trusted<'v>,
    root: TrustRoot,
    log_keys: Vec<LogKey>,
    sct_keys: Vec<LogKey>,
    timestamp_authorities: Vec<Authority>,
    now: i64,
}

enum Trusted<'v> {
    Key(PublicKey, Hash),
    Certificates(Vec<Authority>, &'v Keyless),
}

/// A signature that holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Verified {
    /// The in-toto statement of an attestation or of a bundle.
    pub statement: Option<Value>,
    /// When it stops holding, if it does.
    pub expires: Option<i64>,
}

/// Why a signature does not count.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    /// It is not a valid signature of the image.
    #[error("{0}")]
    Invalid(#[from] Invalid),
    /// It is valid, and made by someone else than the attestor names.
    #[error("{0}")]
    Identity(String),
    /// It is the attestor's, and lacks an annotation.
    #[error("no signature matched the required annotations")]
    Annotations,
    /// It would count with a receipt. This is the body of the search for one in Rekor.
    #[error("signature not found in transparency log")]
    NoReceipt(Value),
}

impl Rejection {
    /// Words why none of several signatures counts. The ones that came nearest speak for all.
    pub fn summary(all: &[Self], prefix: &str) -> String {
        let causes = |keeps: fn(&&Self) -> bool| {
            let mut causes = Vec::from_iter(all.iter().filter(keeps).map(ToString::to_string));
            causes.sort();
            causes.dedup();
            causes.truncate(4);
            Some(causes.join("; ")).filter(|causes| !causes.is_empty())
        };
        causes(|it| matches!(it, Self::Annotations))
            .or_else(|| causes(|it| matches!(it, Self::Identity(_))))
            .unwrap_or_else(|| format!("{prefix}: {}", causes(|_| true).unwrap_or_default()))
    }
}

impl Cosign {
    /// Whether anything is checked for which it gives no keys itself.
    pub fn needs_trust_root(&self) -> bool {
        let lacks_sct_keys = !self.ignores_sct && self.sct_keys.is_empty();
        !self.ignores_log && self.log_keys.is_empty()
            || self.format == Format::Bundle && !self.ignores_sct
            || match &self.signer {
                Signer::Key(..) => false,
                Signer::Certificate { chain, .. } => !chain.is_empty() && lacks_sct_keys,
                Signer::Keyless(keyless) => {
                    keyless.roots.is_empty() || lacks_sct_keys || self.format != Format::Legacy
                }
            }
    }
}

impl<'v> Verifier<'v> {
    /// The key of `attestor` must be in PEM by now.
    pub fn new(attestor: &'v Cosign, root: &TrustRoot, now: i64) -> Result<Self> {
        let root = root.overridden_by(attestor)?;
        let sct_keys = root.sct_keys();
        let trusted = match &attestor.signer {
            Signer::Key(pem, hash) => Trusted::Key(PublicKey::from_pem(pem)?, *hash),
            Signer::Certificate { certificate, chain, hash } => {
                let sct_keys = Some(&*sct_keys).filter(|_| !attestor.ignores_sct);
                Trusted::Key(certified_key(certificate, chain, sct_keys)?, *hash)
            }
            Signer::Keyless(keyless) if keyless.roots.is_empty() => {
                Trusted::Certificates(root.certificate_authorities()?, keyless)
            }
            Signer::Keyless(keyless) => {
                Trusted::Certificates(vec![Authority::from_pem(&keyless.roots)?], keyless)
            }
        };
        Ok(Self {
            attestor,
            trusted,
            log_keys: root.log_keys(),
            sct_keys,
            timestamp_authorities: root.timestamp_authorities()?,
            root,
            now,
        })
    }

    /// Whether `certificate` was one of the attestor's authorities' at each of `times`.
    fn check_chain(
        &self,
        certificate: &Certificate,
        intermediates: &[Certificate],
        times: &[i64],
        needs_sct: bool,
    ) -> Result<()> {
        let Trusted::Certificates(authorities, _) = &self.trusted else { return Ok(()) };
        for &time in times {
            let mut chain = Err("no certificate authority is trusted at that time".into());
            for authority in authorities.iter().filter(|it| it.window.contains(time)) {
                let trusted = &authority.certificates;
                chain = chain.or_else(|_| {
                    certificate.chain(trusted, intermediates, Purpose::CodeSigning, time)
                });
            }
            let chain = chain.context("cert verification failed")?;
            if needs_sct {
                sct::verify(certificate, chain.first().unwrap_or(&certificate), &self.sct_keys)?;
            }
        }
        Ok(())
    }

    fn check_identity(&self, certificate: Option<&Certificate>) -> Result<(), Rejection> {
        match (&self.trusted, certificate) {
            (Trusted::Key(..), _) => Ok(()),
            (Trusted::Certificates(..), None) => Err(Invalid::from(NO_CERTIFICATE).into()),
            (Trusted::Certificates(_, keyless), Some(certificate)) => {
                identity::check(keyless, certificate).map_err(Rejection::Identity)
            }
        }
    }

    fn check_annotations(&self, signed: &Value) -> Result<(), Rejection> {
        let mut required = self.attestor.annotations.iter();
        let has_all = required.all(|(key, value)| signed.get(key).is_some_and(|it| it == value));
        if has_all { Ok(()) } else { Err(Rejection::Annotations) }
    }

    /// The times at which a certificate must be valid, and when that stops being enough. Without a
    /// proof of when it was used, it must be valid now.
    fn times(&self, proven: Vec<i64>, certificate: &Certificate) -> (Vec<i64>, Option<i64>) {
        if proven.is_empty() {
            (vec![self.now], Some(certificate.not_after()))
        } else {
            (proven, None)
        }
    }
}

const NO_CERTIFICATE: &str = "no certificate found on signature";

/// The key of a certificate that a policy gives. As in cosign, its chain must have held when it was
/// issued.
fn certified_key(certificate: &str, chain: &str, sct_keys: Option<&[LogKey]>) -> Result<PublicKey> {
    let certificate = match from_base64(certificate, "") {
        Ok(decoded) => Certificate::from_pem(&String::from_utf8_lossy(&decoded))?,
        Err(_) => Certificate::from_pem(certificate)?,
    };
    if !chain.is_empty() {
        let trusted = Certificate::all_from_pem(chain)?;
        ensure(trusted.len() <= crate::certificate::MAX_CHAIN, "certificate chain too long")?;
        let chain =
            certificate.chain(&trusted, &[], Purpose::CodeSigning, certificate.not_before());
        let chain = chain.context("failed to load validate certificate chain")?;
        if let Some(keys) = sct_keys {
            sct::verify(&certificate, chain.first().unwrap_or(&&certificate), keys)?;
        }
    }
    certificate.key()
}
