//! X.509 certificates, and whether one chains to a trusted one.

use std::time::Duration;

use rustls_pki_types::{CertificateDer, UnixTime};
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::BasicConstraints;
use x509_cert::time::Time;

use crate::{Context, Invalid, PublicKey, Result, ensure};

/// In one chain that comes with a signature.
pub const MAX_CHAIN: usize = 12;

/// A parsed certificate, with the bytes that it was read from.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub der: CertificateDer<'static>,
    pub parsed: x509_cert::Certificate,
}

/// What a certificate is to be used for.
#[derive(Clone, Copy)]
pub enum Purpose {
    CodeSigning,
    TimeStamping,
}

impl Purpose {
    pub fn oid(self) -> &'static ObjectIdentifier {
        use x509_cert::der::oid::db::rfc5280;
        match self {
            Self::CodeSigning => &rfc5280::ID_KP_CODE_SIGNING,
            Self::TimeStamping => &rfc5280::ID_KP_TIME_STAMPING,
        }
    }
}

impl Certificate {
    pub fn from_der(der: &[u8]) -> Result<Self> {
        let parsed = x509_cert::Certificate::from_der(der).context("invalid certificate")?;
        Ok(Self { der: der.to_vec().into(), parsed })
    }

    /// There must be one at least. Blocks of other kinds are passed over.
    pub fn all_from_pem(text: &str) -> Result<Vec<Self>> {
        let blocks = pem::parse_many(text).context("failed to load certificates")?;
        let blocks = blocks.iter().filter(|block| block.tag() == "CERTIFICATE");
        let all: Vec<_> = blocks.map(|it| Self::from_der(it.contents())).collect::<Result<_>>()?;
        ensure(!all.is_empty(), "failed to load certificates: the PEM holds none")?;
        Ok(all)
    }

    /// The first one.
    pub fn from_pem(text: &str) -> Result<Self> {
        Ok(Self::all_from_pem(text)?.swap_remove(0))
    }

    pub fn key(&self) -> Result<PublicKey> {
        PublicKey::from_info(&self.parsed.tbs_certificate.subject_public_key_info)
    }

    pub fn subject(&self) -> String {
        self.parsed.tbs_certificate.subject.to_string()
    }

    pub fn extension<T: for<'a> Decode<'a> + AssociatedOid>(&self) -> Result<Option<T>> {
        let found = self.parsed.tbs_certificate.get::<T>().context("invalid extension")?;
        Ok(found.map(|(_, extension)| extension))
    }

    pub fn raw_extension(&self, oid: ObjectIdentifier) -> Option<&[u8]> {
        let mut all = self.parsed.tbs_certificate.extensions.iter().flatten();
        Some(all.find(|extension| extension.extn_id == oid)?.extn_value.as_bytes())
    }

    pub fn not_before(&self) -> i64 {
        seconds(self.parsed.tbs_certificate.validity.not_before)
    }

    pub fn not_after(&self) -> i64 {
        seconds(self.parsed.tbs_certificate.validity.not_after)
    }

    pub fn check_valid_at(&self, time: i64) -> Result<()> {
        if (self.not_before()..=self.not_after()).contains(&time) {
            return Ok(());
        }
        let [from, to, time] = [self.not_before(), self.not_after(), time].map(show_time);
        Err(format!("the certificate is valid from {from} to {to}, and not at {time}").into())
    }

    /// The first version of X.509 has no extensions, and so cannot say what it is.
    fn is_version_1(&self) -> bool {
        self.parsed.tbs_certificate.version == x509_cert::Version::V1
    }

    pub fn is_authority(&self) -> bool {
        matches!(self.extension(), Ok(Some(BasicConstraints { ca: true, .. })))
    }

    pub fn is_issued_by(&self, issuer: &Self) -> bool {
        let x509_cert::Certificate { tbs_certificate: body, signature_algorithm, signature } =
            &self.parsed;
        let verify = || {
            let body = body.to_der().context("invalid certificate")?;
            issuer.key()?.verify_as(signature_algorithm, None, &body, signature.raw_bytes())
        };
        body.issuer == issuer.parsed.tbs_certificate.subject && verify().is_ok()
    }

    /// The certificates above this one, up to one of `trusted`. All are valid at `time`. The list is
    /// empty if this one is trusted itself.
    pub fn chain<'c>(
        &self,
        trusted: &'c [Self],
        intermediates: &'c [Self],
        purpose: Purpose,
        time: i64,
    ) -> Result<Vec<&'c Self>> {
        self.check_valid_at(time)?;
        if trusted.iter().any(|it| it.der == self.der) {
            return Ok(Vec::new());
        }
        let unknown = || Invalid::from("x509: certificate signed by unknown authority");
        let may_issue = |it: &&Self| it.is_authority() || it.is_version_1();
        let authorities = trusted.iter().filter(may_issue);
        let authorities = Vec::from_iter(authorities.filter(|it| it.check_valid_at(time).is_ok()));
        // webpki reads only the third version, and `openssl x509 -req` writes the first.
        if self.is_version_1() {
            let issuer = authorities.into_iter().find(|it| self.is_issued_by(it));
            return Ok(vec![issuer.ok_or_else(unknown)?]);
        }
        let with_anchor =
            |it: &&'c Self| Some((*it, webpki::anchor_from_trusted_cert(&it.der).ok()?));
        let (authorities, anchors): (Vec<_>, Vec<_>) =
            authorities.iter().filter_map(with_anchor).unzip();
        let others = Vec::from_iter(intermediates.iter().map(|it| it.der.clone()));
        let leaf = webpki::EndEntityCert::try_from(&self.der).context("x509")?;
        let path = leaf.verify_for_usage(
            webpki::ALL_VERIFICATION_ALGS,
            &anchors,
            &others,
            UnixTime::since_unix_epoch(Duration::from_secs(time.unsigned_abs())),
            webpki::KeyUsage::required_if_present(purpose.oid().as_bytes()),
            None,
            None,
        );
        let path = match path {
            Err(webpki::Error::UnknownIssuer | webpki::Error::InvalidSignatureForPublicKey) => {
                return Err(unknown());
            }
            other => other.context("x509")?,
        };
        let used = path.intermediate_certificates();
        let used = used.filter_map(|used| intermediates.iter().find(|it| it.der == used.der()));
        let root = anchors.iter().zip(authorities).find(|(anchor, _)| *anchor == path.anchor());
        Ok(used.chain(root.map(|(_, root)| root)).collect())
    }
}

pub fn seconds(time: Time) -> i64 {
    i64::try_from(time.to_unix_duration().as_secs()).unwrap_or(i64::MAX)
}

pub fn show_time(seconds: i64) -> String {
    jiff::Timestamp::from_second(seconds).map_or_else(|_| seconds.to_string(), |it| it.to_string())
}
