//! Certificate authorities, and the certificates that they issue for signing.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, PublicKeyData, SanType,
    SigningKey,
};
use x509_cert::der::asn1::OctetString;
use x509_cert::der::{Decode, Encode};

use super::sha256;

pub const DAY: Duration = Duration::from_hours(24);

/// A root and an intermediate below it, which issues.
pub struct Authority {
    pub root: CertifiedIssuer<'static, KeyPair>,
    pub issuer: CertifiedIssuer<'static, KeyPair>,
}

/// Valid from yesterday to tomorrow.
pub fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + DAY).into();
    params.use_authority_key_identifier_extension = true;
    params
}

/// For signing code.
pub fn signer(name: &str) -> CertificateParams {
    let mut params = named(name);
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning];
    params
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let authority = |name: String| {
            let mut params = named(&name);
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            params
        };
        let key = || KeyPair::generate().unwrap();
        let root = CertifiedIssuer::self_signed(authority(format!("{name} root")), key()).unwrap();
        let issuer =
            CertifiedIssuer::signed_by(authority(format!("{name} intermediate")), key(), &root)
                .unwrap();
        Self { root, issuer }
    }

    /// The intermediate and the root, in PEM.
    pub fn chain(&self) -> String {
        self.issuer.pem() + &self.root.pem()
    }

    pub fn issue(&self, params: &CertificateParams, key: &KeyPair) -> rcgen::Certificate {
        params.signed_by(key, &self.issuer).unwrap()
    }

    /// A certificate as Fulcio issues it: for ten minutes around `at`, with an SCT if there is a `log`.
    pub fn issue_keyless(
        &self,
        key: &KeyPair,
        subject: Option<&str>,
        at: SystemTime,
        log: Option<&KeyPair>,
    ) -> String {
        const FULCIO: [u64; 8] = [1, 3, 6, 1, 4, 1, 57264, 1];
        const SCT: [u64; 10] = [1, 3, 6, 1, 4, 1, 11129, 2, 4, 2];
        let mut params = signer("workload");
        params.not_before = (at - Duration::from_mins(5)).into();
        params.not_after = (at + Duration::from_mins(5)).into();
        params.subject_alt_names =
            Vec::from_iter(subject.map(|it| SanType::URI(it.try_into().unwrap())));
        let fulcio = |number, text: &str| {
            CustomExtension::from_oid_content(&[&FULCIO[..], &[number]].concat(), text.into())
        };
        params.custom_extensions =
            vec![fulcio(1, super::ISSUER), fulcio(5, "shop/app"), fulcio(6, "refs/heads/main")];
        if let Some(log) = log {
            let precertificate =
                x509_cert::Certificate::from_der(self.issue(&params, key).der()).unwrap();
            let timestamp =
                sct(log, &precertificate.tbs_certificate.to_der().unwrap(), self.issuer.key(), at);
            let list = OctetString::new(sized(&sized(&timestamp))).unwrap().to_der().unwrap();
            params.custom_extensions.push(CustomExtension::from_oid_content(&SCT, list));
        }
        self.issue(&params, key).pem()
    }
}

/// With its length in two bytes before it.
fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

/// A signed certificate timestamp of RFC 6962.
fn sct(log: &KeyPair, precertificate: &[u8], issuer: &KeyPair, at: SystemTime) -> Vec<u8> {
    let millis =
        (at.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as u64).to_be_bytes();
    let issuer = sha256(&issuer.subject_public_key_info());
    let signed =
        [&[0, 0], &millis[..], &[0, 1], &issuer, &[0], &sized(precertificate), &[0, 0]].concat();
    let id = sha256(&log.subject_public_key_info());
    [&[0], &id[..], &millis, &[0, 0], &[4, 3], &sized(&log.sign(&signed).unwrap())].concat()
}
