//! A serving certificate with its key and its CAs, and how usher issues one.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use usher_core::text::digest;
use usher_expr::x509;

use crate::cluster::tls::{BundleVerifier, provider};

/// An X.509 certificate in DER.
pub type Certificate = CertificateDer<'static>;

/// A new certificate counts from this long ago, for an API server whose clock is behind.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

/// A serving certificate with its key, and the CAs that are registered for it.
pub struct Pair {
    pub key: Arc<CertifiedKey>,
    /// Never empty.
    pub authorities: Vec<Certificate>,
    key_digest: u64,
}

/// A pair and its CA as PEM.
pub struct Issued {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl PartialEq for Pair {
    fn eq(&self, other: &Self) -> bool {
        self.key.cert == other.key.cert && self.authorities == other.authorities
    }
}

impl Pair {
    /// Without `authorities`, the end of the chain is what a client must trust.
    pub fn new(
        chain: Vec<Certificate>,
        key: PrivateKeyDer<'static>,
        authorities: Vec<Certificate>,
    ) -> Result<Self, rustls::Error> {
        let key_digest = digest(key.secret_der());
        let key = Arc::new(CertifiedKey::from_der(chain, key, &provider())?);
        Ok(Self { key, authorities: Vec::new(), key_digest }.with_authorities(authorities))
    }

    pub fn with_authorities(&self, mut authorities: Vec<Certificate>) -> Self {
        if authorities.is_empty() {
            authorities.extend(self.key.cert.last().cloned());
        }
        Self { key: Arc::clone(&self.key), authorities, key_digest: self.key_digest }
    }

    pub fn is_made_of(&self, chain: &[Certificate], key: &PrivateKeyDer<'_>) -> bool {
        self.key.cert == chain && self.key_digest == digest(key.secret_der())
    }

    /// When it ends, in seconds since 1970.
    pub fn expiry(&self) -> Option<i64> {
        x509::not_after(self.key.cert.first()?)
    }

    /// Whether a client that trusts the authorities takes it for `host`, that long from now.
    pub fn is_valid(&self, host: &str, after: Duration) -> bool {
        let verify = || {
            let verifier = BundleVerifier::new(self.authorities.clone())?;
            let (leaf, chain) = self.key.cert.split_first()?;
            let name = ServerName::try_from(host).ok()?;
            let at = now().saturating_add(after);
            let at = UnixTime::since_unix_epoch(at);
            verifier.verify_server_cert(leaf, chain, &name, &[], at).ok()
        };
        verify().is_some()
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Makes a CA and a pair that end together. The key of the CA is not kept, so trusting that CA
/// trusts this one certificate.
pub fn issue(hosts: Vec<String>, lifetime: Duration) -> Result<Issued, rcgen::Error> {
    let epoch = rcgen::date_time_ymd(1970, 1, 1);
    let now = now();
    let dated = |mut params: CertificateParams, name: String| {
        params.not_before = epoch + now.saturating_sub(CLOCK_SKEW);
        params.not_after = epoch + (now + lifetime);
        params.distinguished_name.push(DnType::CommonName, name);
        params
    };
    let mut authority =
        dated(CertificateParams::default(), format!("usher CA {}", now.as_millis()));
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut serving = dated(CertificateParams::new(hosts)?, "usher".to_owned());
    serving.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    serving.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let certificate = serving.signed_by(&key, &authority)?.pem();
    Ok(Issued { authority: authority.pem(), certificate, key: key.serialize_pem() })
}

pub fn fingerprint(certificate: &Certificate) -> String {
    BASE64_STANDARD.encode(ring::digest::digest(&ring::digest::SHA256, certificate))
}

/// The certificates in the base64 of PEM, as a Secret and a `caBundle` hold them.
pub fn decode_bundle(text: &str) -> Vec<Certificate> {
    let pem = BASE64_STANDARD.decode(text).unwrap_or_default();
    CertificateDer::pem_slice_iter(&pem).map_while(Result::ok).collect()
}

/// The certificates as PEM.
pub fn encode_bundle<'c>(certificates: impl IntoIterator<Item = &'c Certificate>) -> Vec<u8> {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    let encode = |der: &Certificate| pem::encode_config(&Pem::new("CERTIFICATE", &**der), config);
    String::from_iter(certificates.into_iter().map(encode)).into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_is_valid_for_its_host_and_lifetime_under_its_own_ca() {
        let day = Duration::from_secs(86_400);
        let read = |pem: &str| decode_bundle(&BASE64_STANDARD.encode(pem));
        let pair = |own: &Issued, trusted: &Issued| {
            let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap();
            Pair::new(read(&own.certificate), key, read(&trusted.authority)).unwrap()
        };
        let [a, b] = [(); 2].map(|()| issue(vec!["a.b.svc".into()], day).unwrap());
        assert!(pair(&a, &a).is_valid("a.b.svc", day / 2));
        assert!(!pair(&a, &a).is_valid("a.b.svc", day * 2));
        assert!(!pair(&a, &a).is_valid("a.c.svc", Duration::ZERO));
        assert!(!pair(&a, &b).is_valid("a.b.svc", Duration::ZERO));
        assert!(pair(&a, &a).expiry().unwrap().abs_diff((now() + day).as_secs() as i64) < 600);
        assert_eq!(encode_bundle(&read(&a.authority)), a.authority.as_bytes());
    }
}
