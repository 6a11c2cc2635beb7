//! Whether a certificate is on the revocation list of its issuer.

use x509_cert::crl::CertificateList;
use x509_cert::der::oid::db::rfc5280;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::{DistributionPointName, GeneralName};
use x509_cert::ext::pkix::{AuthorityInfoAccessSyntax, CrlDistributionPoints};

use crate::certificate::{Certificate, seconds};
use crate::{Context, Result, ensure};

const MAX_LISTS: usize = 4;

/// A certificate that says where its revocation is published.
pub struct Revocable {
    certificate: Certificate,
    issuer: Certificate,
    /// Those of its revocation lists. Empty if it names only an OCSP responder.
    pub urls: Vec<String>,
}

impl Revocable {
    pub(super) fn new(certificate: &Certificate, issuer: &Certificate) -> Result<Option<Self>> {
        let points =
            certificate.extension::<CrlDistributionPoints>()?.into_iter().flat_map(|it| it.0);
        let names = points.flat_map(|point| match point.distribution_point {
            Some(DistributionPointName::FullName(names)) => names,
            _ => Vec::new(),
        });
        let urls = names.filter_map(|name| match name {
            GeneralName::UniformResourceIdentifier(url) => Some(url.to_string()),
            _ => None,
        });
        let urls = Vec::from_iter(urls.filter(|url| url.starts_with("http")).take(MAX_LISTS));
        let access = certificate.extension::<AuthorityInfoAccessSyntax>()?;
        let has_responder =
            access.iter().flat_map(|it| &it.0).any(|it| it.access_method == rfc5280::ID_AD_OCSP);
        let revocable = || Self {
            certificate: certificate.clone(),
            issuer: issuer.clone(),
            urls: urls.clone(),
        };
        Ok((has_responder || !urls.is_empty()).then(revocable))
    }

    /// The name of the certificate.
    pub fn subject(&self) -> String {
        self.certificate.subject()
    }

    /// Whether the list in `der` has the certificate. An error if the list is not the issuer's
    /// current one.
    pub fn is_revoked_by(&self, der: &[u8], now: i64) -> Result<bool> {
        let list = CertificateList::from_der(der).context("invalid revocation list")?;
        let body = &list.tbs_cert_list;
        let own = &self.certificate.parsed.tbs_certificate;
        ensure(body.issuer == own.issuer, "the revocation list is that of another issuer")?;
        let message = body.to_der().context("invalid revocation list")?;
        let signature = list.signature.raw_bytes();
        let signed =
            self.issuer.key()?.verify_as(&list.signature_algorithm, None, &message, signature);
        signed.context("invalid revocation list")?;
        let is_current = body.next_update.is_some_and(|next| now <= seconds(next));
        ensure(is_current, "the revocation list has expired")?;
        let mut extensions = body.crl_extensions.iter().flatten();
        let is_whole = extensions
            .all(|it| !it.critical || it.extn_id == rfc5280::ID_CE_ISSUING_DISTRIBUTION_POINT);
        ensure(is_whole, "the revocation list has a critical extension that is not supported")?;
        let mut revoked = body.revoked_certificates.iter().flatten();
        Ok(revoked.any(|entry| entry.serial_number == own.serial_number))
    }
}
