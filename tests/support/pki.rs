//! Throwaway certificates.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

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
        Self::generate_for_all(&[service])
    }

    /// The same for several hosts.
    pub fn generate_for_all(hosts: &[&str]) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "usher test CA");
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();

        let key = KeyPair::generate().unwrap();
        let names =
            Vec::from_iter(["localhost", "127.0.0.1"].iter().chain(hosts).map(|it| it.to_string()));
        let cert = CertificateParams::new(names).unwrap().signed_by(&key, &ca).unwrap();
        Self {
            ca: ca.pem(),
            ca_key: ca.key().serialize_pem(),
            cert: cert.pem(),
            key: key.serialize_pem(),
        }
    }

    /// One certificate that is its own CA, as `openssl req -x509` makes.
    pub fn self_signed() -> Self {
        let names = ["localhost", "127.0.0.1", SERVICE_NAME].map(String::from);
        let mut params = CertificateParams::new(names).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate().unwrap();
        let cert = params.self_signed(&key).unwrap().pem();
        Self { ca: cert.clone(), ca_key: key.serialize_pem(), cert, key: key.serialize_pem() }
    }

    /// The serving certificate, marked as X.509 v1. That spoils its signature.
    pub fn version_1(&self) -> String {
        let mut der = CertificateDer::from_pem_slice(self.cert.as_bytes()).unwrap().to_vec();
        let version = der.windows(5).position(|it| it == [0xa0, 3, 2, 1, 2]).unwrap() + 4;
        der[version] = 0;
        pem::encode(&pem::Pem::new("CERTIFICATE", der))
    }

    /// Writes `ca.crt`, `tls.crt` and `tls.key` into `dir`, in place if they exist.
    pub fn write(&self, dir: &Path) {
        fs::create_dir_all(dir).unwrap();
        for (name, pem) in [("ca.crt", &self.ca), ("tls.crt", &self.cert), ("tls.key", &self.key)] {
            fs::write(dir.join(name), pem).unwrap();
        }
    }
}
