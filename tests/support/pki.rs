//! Throwaway certificates.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// The name that the API server expects of the chart's Service.
pub const SERVICE_NAME: &str = "usher.usher.svc";

/// The same cryptography that usher uses.
#[expect(deprecated, reason = "ring is the one provider that this package builds")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A serving pair for loopback and the Service, and the CA that signed it, all as PEM.
pub struct Pki {
    pub ca: String,
    pub ca_key: String,
    pub cert: String,
    pub key: String,
}

impl Pki {
    /// Each call makes a new CA, so a handshake tells which pair a server holds.
    pub fn generate() -> Self {
        Self::generate_for(SERVICE_NAME)
    }

    /// The same for another Service, given by its name or its address.
    pub fn generate_for(service: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "usher test CA");
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();

        let key = KeyPair::generate().unwrap();
        let names = ["localhost", "127.0.0.1", service].map(String::from);
        let cert = CertificateParams::new(names).unwrap().signed_by(&key, &ca).unwrap();
        Self {
            ca: ca.pem(),
            ca_key: ca.key().serialize_pem(),
            cert: cert.pem(),
            key: key.serialize_pem(),
        }
    }

    /// Writes `ca.crt`, `tls.crt` and `tls.key` into `dir`, in place if they exist.
    pub fn write(&self, dir: &Path) {
        fs::create_dir_all(dir).unwrap();
        for (name, pem) in [("ca.crt", &self.ca), ("tls.crt", &self.cert), ("tls.key", &self.key)] {
            fs::write(dir.join(name), pem).unwrap();
        }
    }
}
