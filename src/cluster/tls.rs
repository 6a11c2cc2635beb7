//! Verifies a server's certificate against a bundle of CAs as Go does, and so as the API server and
//! Kyverno do.

use std::error::Error;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

pub const VERSION_1: &str = "it is an X.509 v1 certificate, and usher takes only v3; issue it again with an extension, such as keyUsage";

#[expect(deprecated, reason = "the client of the cluster uses ring, and rustls takes one provider")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Whether `error` comes from a certificate that is not of X.509's version 3.
pub fn is_about_version(error: &(dyn Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    causes.any(|cause| {
        // An I/O error does not give what it wraps as its source.
        let wrapped = cause.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
        let tls = cause.downcast_ref().or_else(|| wrapped?.downcast_ref());
        tls.and_then(webpki_error) == Some(&webpki::Error::UnsupportedCertVersion)
    })
}

fn webpki_error(error: &rustls::Error) -> Option<&webpki::Error> {
    let rustls::Error::InvalidCertificate(CertificateError::Other(other)) = error else {
        return None;
    };
    other.0.downcast_ref()
}

/// Accepts a chain that leads to the bundle, and a certificate that is itself in the bundle.
#[derive(Debug)]
pub struct BundleVerifier {
    bundle: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl BundleVerifier {
    /// Nothing if the bundle has no usable certificate.
    pub fn new(bundle: Vec<CertificateDer<'static>>) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(bundle.iter().cloned());
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider());
        Some(Self { bundle, chains: chains.build().ok()? })
    }
}

impl ServerCertVerifier for BundleVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let error = match self.chains.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            Ok(verified) => return Ok(verified),
            Err(error) => error,
        };
        // `openssl req -x509` marks its certificate as a CA. webpki gives either of these errors only
        // after it has checked the dates.
        let is_only_the_chain = webpki_error(&error) == Some(&webpki::Error::CaUsedAsEndEntity)
            || error == rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer);
        if !is_only_the_chain || !self.bundle.iter().any(|trusted| trusted == leaf) {
            return Err(error);
        }
        verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed(is_ca: IsCa) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["a.b.svc".to_owned()]).unwrap();
        params.is_ca = is_ca;
        params.not_before = date_time_ymd(2000, 1, 1);
        params.not_after = date_time_ymd(2010, 1, 1);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
    }

    #[test]
    fn a_certificate_in_the_bundle_is_trusted_for_its_names_and_dates() {
        for is_ca in [IsCa::NoCa, IsCa::Ca(BasicConstraints::Unconstrained)] {
            let own = self_signed(is_ca);
            let other = self_signed(is_ca);
            let verifier = BundleVerifier::new(vec![own.clone()]).unwrap();
            let accepts = |leaf, host: &'static str, year: u64| {
                let at = UnixTime::since_unix_epoch(Duration::from_hours((year - 1970) * 8766));
                verifier.verify_server_cert(leaf, &[], &host.try_into().unwrap(), &[], at).is_ok()
            };
            assert!(accepts(&own, "a.b.svc", 2005));
            assert!(!accepts(&other, "a.b.svc", 2005) && !accepts(&own, "a.c.svc", 2005));
            assert!(!accepts(&own, "a.b.svc", 1995) && !accepts(&own, "a.b.svc", 2015));
        }
    }
}
