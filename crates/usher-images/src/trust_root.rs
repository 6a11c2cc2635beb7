//! The certificate authorities, logs and timestamp authorities of one Sigstore instance.

use serde_json::{Value, json};
use sigstore_trust_root::trusted_root::CertChain;
use sigstore_trust_root::{SIGSTORE_PRODUCTION_TRUSTED_ROOT, TrustedRoot};
use sigstore_types::TimeRange;

use crate::certificate::Certificate;
use crate::key::KeyType;
use crate::question::Cosign;
use crate::{Context, Hash, PublicKey, Result, to_base64};

/// The contents of a `trusted_root.json`.
#[derive(Clone)]
pub struct TrustRoot(pub(crate) TrustedRoot);

/// The time in which a key or an authority is trusted. Both ends belong to it.
#[derive(Clone, Copy, Default)]
pub struct Window(Option<TimeRange>);

impl Window {
    pub fn contains(self, time: i64) -> bool {
        let time = jiff::Timestamp::from_second(time);
        self.0.is_none_or(|range| time.is_ok_and(|time| range.contains(time)))
    }
}

/// A certificate authority or a timestamp authority.
pub struct Authority {
    /// Each is trusted.
    pub certificates: Vec<Certificate>,
    pub window: Window,
}

impl Authority {
    pub fn from_pem(text: &str) -> Result<Self> {
        Ok(Self { certificates: Certificate::all_from_pem(text)?, window: Window::default() })
    }

    fn new(chain: &CertChain, window: Option<TimeRange>) -> Result<Self> {
        let all =
            chain.certificates.iter().map(|it| Certificate::from_der(it.raw_bytes.as_bytes()));
        Ok(Self { certificates: all.collect::<Result<_>>()?, window: Window(window) })
    }
}

/// The key of a transparency log.
pub struct LogKey {
    pub id: Vec<u8>,
    pub key: PublicKey,
    pub window: Window,
}

impl LogKey {
    /// Absent for a key of a type that cannot be read. No entry of that log then verifies.
    fn new(
        id: &sigstore_types::LogId,
        key: &sigstore_trust_root::trusted_root::PublicKey,
    ) -> Option<Self> {
        Some(Self {
            id: id.key_id.as_bytes().to_vec(),
            key: PublicKey::from_der(key.raw_bytes.as_bytes()).ok()?,
            window: Window(key.valid_for),
        })
    }
}

impl TrustRoot {
    /// Reads a `trusted_root.json`.
    pub fn from_json(text: &str) -> Result<Self> {
        TrustedRoot::from_json(text).map(Self).context("invalid trusted root")
    }

    /// That of Sigstore's public instance, as it was when usher was built.
    pub fn built_in() -> Result<Self> {
        Self::from_json(SIGSTORE_PRODUCTION_TRUSTED_ROOT)
    }

    /// One that trusts nothing.
    pub fn empty() -> Result<Self> {
        Self::from_json(
            r#"{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}"#,
        )
    }

    /// From the certificates of one authority and the keys of the logs, of which each may be empty.
    pub fn from_pem(certificates: &str, log_keys: &str, sct_keys: &str) -> Result<Self> {
        let keys = Cosign {
            log_keys: log_keys.to_owned(),
            sct_keys: sct_keys.to_owned(),
            ..Cosign::default()
        };
        let mut root = Self::empty()?.overridden_by(&keys)?;
        if !certificates.trim().is_empty() {
            root.0.certificate_authorities = vec![authority(certificates)?];
        }
        Ok(root)
    }

    /// The same with what `attestor` gives itself in place of its own.
    pub(crate) fn overridden_by(&self, attestor: &Cosign) -> Result<Self> {
        let mut root = self.0.clone();
        if !attestor.log_keys.is_empty() {
            root.tlogs = logs(&attestor.log_keys, &attestor.log_url)?;
        }
        if !attestor.sct_keys.is_empty() {
            root.ctlogs = logs(&attestor.sct_keys, "")?;
        }
        if !attestor.timestamp_chain.is_empty() {
            root.timestamp_authorities = vec![authority(&attestor.timestamp_chain)?];
        }
        Ok(Self(root))
    }

    pub(crate) fn certificate_authorities(&self) -> Result<Vec<Authority>> {
        let all = self.0.certificate_authorities.iter();
        all.map(|it| Authority::new(&it.cert_chain, it.valid_for)).collect()
    }

    pub(crate) fn timestamp_authorities(&self) -> Result<Vec<Authority>> {
        let all = self.0.timestamp_authorities.iter();
        all.map(|it| Authority::new(&it.cert_chain, it.valid_for)).collect()
    }

    pub(crate) fn log_keys(&self) -> Vec<LogKey> {
        self.0.tlogs.iter().filter_map(|log| LogKey::new(&log.log_id, &log.public_key)).collect()
    }

    pub(crate) fn sct_keys(&self) -> Vec<LogKey> {
        self.0.ctlogs.iter().filter_map(|log| LogKey::new(&log.log_id, &log.public_key)).collect()
    }
}

/// The entry of a trust root for a chain in PEM.
fn authority<Entry: serde::de::DeserializeOwned>(pem: &str) -> Result<Entry> {
    let mut chain = Certificate::all_from_pem(pem)?;
    chain.sort_by_key(Certificate::is_authority);
    let chain = Value::from_iter(chain.iter().map(|it| json!({"rawBytes": to_base64(&it.der)})));
    let entry = json!({"subject": {}, "uri": "", "certChain": {"certificates": chain}});
    serde_json::from_value(entry).context("invalid certificate chain")
}

/// The entries of a trust root for keys that a policy gives in PEM.
fn logs<Log: serde::de::DeserializeOwned>(pem: &str, url: &str) -> Result<Vec<Log>> {
    let host = url.split("://").last().and_then(|rest| rest.split(['/', ':']).next());
    let mut logs = Vec::new();
    for key in PublicKey::all_from_pem(pem)? {
        let mut ids = vec![Hash::Sha256.digest(&key.der)];
        // Rekor v2 names an Ed25519 key as a signed note does: by the log's origin and the key.
        if let (KeyType::Ed25519, Some(origin)) = (key.key_type, host) {
            ids.push(Hash::Sha256.digest(&[origin.as_bytes(), b"\n\x01", &key.bits].concat()));
        }
        logs.extend(ids.into_iter().map(|id| {
            json!({
                "baseUrl": url,
                "hashAlgorithm": "SHA2_256",
                "publicKey": {"rawBytes": to_base64(&key.der), "keyDetails": "PUBLIC_KEY_DETAILS_UNSPECIFIED"},
                "logId": {"keyId": to_base64(id)},
            })
        }));
    }
    serde_json::from_value(Value::Array(logs)).context("invalid key of a log")
}
