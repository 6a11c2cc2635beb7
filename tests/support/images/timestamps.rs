//! A timestamp authority of RFC 3161.

use std::time::SystemTime;

use cms::cert::{CertificateChoices, IssuerAndSerialNumber};
use cms::content_info::{CmsVersion, ContentInfo};
use cms::signed_data::{EncapsulatedContentInfo, SignedData, SignerIdentifier, SignerInfo};
use rcgen::{CustomExtension, KeyPair, SigningKey};
use x509_cert::attr::Attribute;
use x509_cert::der::asn1::{GeneralizedTime, Int, OctetString};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::{rfc5280, rfc5911, rfc5912};
use x509_cert::der::{Any, Decode, Encode};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_tsp::{MessageImprint, TimeStampReq, TspVersion, TstInfo};

use super::authority::{Authority, signer};
use super::{p256_key, sha256};

const TST_INFO: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.16.1.4");
const SIGNING_CERTIFICATE: ObjectIdentifier =
    ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.16.2.47");

pub struct TimestampAuthority {
    pub authority: Authority,
    key: KeyPair,
    certificate: rcgen::Certificate,
}

fn algorithm(oid: ObjectIdentifier) -> AlgorithmIdentifierOwned {
    AlgorithmIdentifierOwned { oid, parameters: None }
}

impl TimestampAuthority {
    pub fn new() -> Self {
        let authority = Authority::new("timestamps");
        let key = p256_key();
        let mut params = signer("timestamps");
        // The RFC wants this usage alone, and marked as critical.
        params.extended_key_usages.clear();
        let usages = vec![rfc5280::ID_KP_TIME_STAMPING].to_der().unwrap();
        let mut usage = CustomExtension::from_oid_content(&[2, 5, 29, 37], usages);
        usage.set_criticality(true);
        params.custom_extensions.push(usage);
        Self { certificate: params.signed_by(&key, &authority.root).unwrap(), authority, key }
    }

    /// Its certificate and the root, in PEM.
    pub fn chain(&self) -> String {
        self.certificate.pem() + &self.authority.root.pem()
    }

    /// The response to a request.
    pub fn answer(&self, request: &[u8], at: SystemTime) -> Vec<u8> {
        let request = TimeStampReq::from_der(request).unwrap();
        let granted = Any::encode_from(&vec![0u8]).unwrap();
        let token = self.token(request.message_imprint, request.nonce, at);
        vec![granted, Any::encode_from(&token).unwrap()].to_der().unwrap()
    }

    /// The token for `bytes`.
    pub fn stamp(&self, bytes: &[u8], at: SystemTime) -> Vec<u8> {
        let hashed_message = OctetString::new(sha256(bytes)).unwrap();
        let imprint =
            MessageImprint { hash_algorithm: algorithm(rfc5912::ID_SHA_256), hashed_message };
        self.token(imprint, None, at).to_der().unwrap()
    }

    fn token(
        &self,
        message_imprint: MessageImprint,
        nonce: Option<Int>,
        at: SystemTime,
    ) -> ContentInfo {
        let info = TstInfo {
            version: TspVersion::V1,
            policy: ObjectIdentifier::new_unwrap("1.3.6.1.4.1.57264.2"),
            message_imprint,
            serial_number: Int::new(&[1]).unwrap(),
            gen_time: GeneralizedTime::from_system_time(at).unwrap(),
            accuracy: None,
            ordering: false,
            nonce,
            tsa: None,
            extensions: None,
        };
        let info = info.to_der().unwrap();
        let octets = |bytes: &[u8]| Any::encode_from(&OctetString::new(bytes).unwrap()).unwrap();
        let attribute = |oid, value: Any| Attribute { oid, values: [value].try_into().unwrap() };
        // A list of lists of the hashes of certificates.
        let hashes =
            Any::encode_from(&vec![vec![vec![octets(&sha256(self.certificate.der()))]]]).unwrap();
        let attributes = [
            attribute(rfc5911::ID_CONTENT_TYPE, TST_INFO.into()),
            attribute(rfc5911::ID_MESSAGE_DIGEST, octets(&sha256(&info))),
            attribute(SIGNING_CERTIFICATE, hashes),
        ];
        let attributes: x509_cert::attr::Attributes = attributes.try_into().unwrap();
        let certificate = x509_cert::Certificate::from_der(self.certificate.der()).unwrap();
        let body = certificate.tbs_certificate.clone();
        let id = IssuerAndSerialNumber { issuer: body.issuer, serial_number: body.serial_number };
        let signer = SignerInfo {
            version: CmsVersion::V1,
            sid: SignerIdentifier::IssuerAndSerialNumber(id),
            digest_alg: algorithm(rfc5912::ID_SHA_256),
            signature_algorithm: algorithm(rfc5912::ECDSA_WITH_SHA_256),
            signature: OctetString::new(self.key.sign(&attributes.to_der().unwrap()).unwrap())
                .unwrap(),
            signed_attrs: Some(attributes),
            unsigned_attrs: None,
        };
        let signed = SignedData {
            version: CmsVersion::V3,
            digest_algorithms: [algorithm(rfc5912::ID_SHA_256)].try_into().unwrap(),
            encap_content_info: EncapsulatedContentInfo {
                econtent_type: TST_INFO,
                econtent: Some(octets(&info)),
            },
            certificates: Some(
                vec![CertificateChoices::Certificate(certificate)].try_into().unwrap(),
            ),
            crls: None,
            signer_infos: vec![signer].try_into().unwrap(),
        };
        ContentInfo {
            content_type: rfc5911::ID_SIGNED_DATA,
            content: Any::encode_from(&signed).unwrap(),
        }
    }
}
