//! Signatures in Notation's two envelopes, by the Notary Project's specification.

use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use coset::cbor::Value as Cbor;
use coset::{
    CoseSign1Builder, HeaderBuilder, RegisteredLabelWithPrivate, TaggedCborSerializable, iana,
};
use rcgen::KeyPair;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, RSA_PSS_SHA256, RsaKeyPair};
use serde_json::{Value, json};

use super::timestamps::TimestampAuthority;

pub const SIGNATURE: &str = "application/vnd.cncf.notary.signature";
const PAYLOAD: &str = "application/vnd.cncf.notary.payload.v1+json";
const SCHEME: &str = "io.cncf.notary.signingScheme";
const SIGNING_TIME: &str = "io.cncf.notary.signingTime";
const EXPIRY: &str = "io.cncf.notary.expiry";
const TIMESTAMP: &str = "io.cncf.notary.timestampSignature";

pub struct Signing<'s> {
    pub key: &'s KeyPair,
    /// In PEM, the signer's first.
    pub chain: String,
    pub at: SystemTime,
    pub expiry: Option<SystemTime>,
    pub timestamps: Option<&'s TimestampAuthority>,
}

pub fn rsa_key() -> KeyPair {
    use aws_lc_rs::encoding::AsDer;
    let key = aws_lc_rs::rsa::KeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).unwrap();
    KeyPair::try_from(key.as_der().unwrap().as_ref()).unwrap()
}

fn seconds(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs() as i64
}

fn payload(target: &Value) -> Vec<u8> {
    let target = json!({"mediaType": target["mediaType"], "digest": target["digest"], "size": target["size"]});
    json!({"targetArtifact": target}).to_string().into_bytes()
}

impl Signing<'_> {
    fn is_rsa(&self) -> bool {
        self.key.is_compatible(&rcgen::PKCS_RSA_SHA256)
    }

    fn sign(&self, message: &[u8]) -> Vec<u8> {
        let random = SystemRandom::new();
        let der = self.key.serialized_der();
        if !self.is_rsa() {
            let key =
                EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, der, &random).unwrap();
            return key.sign(&random, message).unwrap().as_ref().to_vec();
        }
        let mut signature = vec![0; 256];
        RsaKeyPair::from_pkcs8(der)
            .unwrap()
            .sign(&RSA_PSS_SHA256, &random, message, &mut signature)
            .unwrap();
        signature
    }

    fn certificates(&self) -> impl Iterator<Item = Vec<u8>> {
        pem::parse_many(&self.chain).unwrap().into_iter().map(pem::Pem::into_contents)
    }

    fn critical(&self) -> Vec<&str> {
        [SCHEME].into_iter().chain(self.expiry.map(|_| EXPIRY)).collect()
    }

    /// The media type and the bytes.
    pub fn jws(&self, target: &Value) -> (&'static str, Vec<u8>) {
        let time = |time| jiff::Timestamp::from_second(seconds(time)).unwrap().to_string();
        let mut protected = json!({
            "alg": if self.is_rsa() { "PS256" } else { "ES256" }, "crit": self.critical(), "cty": PAYLOAD,
            SCHEME: "notary.x509", SIGNING_TIME: time(self.at),
        });
        if let Some(expiry) = self.expiry {
            protected[EXPIRY] = time(expiry).into();
        }
        let [protected, payload] = [protected.to_string().into_bytes(), payload(target)]
            .map(|it| BASE64_URL_SAFE_NO_PAD.encode(it));
        let signature = self.sign(format!("{protected}.{payload}").as_bytes());
        let mut header = json!({"x5c": Value::from_iter(self.certificates().map(|der| BASE64_STANDARD.encode(der)))});
        if let Some(authority) = self.timestamps {
            header[TIMESTAMP] = BASE64_STANDARD.encode(authority.stamp(&signature, self.at)).into();
        }
        let signature = BASE64_URL_SAFE_NO_PAD.encode(signature);
        let envelope = json!({"payload": payload, "protected": protected, "header": header, "signature": signature});
        ("application/jose+json", envelope.to_string().into_bytes())
    }

    /// The media type and the bytes.
    pub fn cose(&self, target: &Value) -> (&'static str, Vec<u8>) {
        let time = |time| Cbor::Tag(1, Box::new(seconds(time).into()));
        let mut protected = HeaderBuilder::new()
            .algorithm(if self.is_rsa() { iana::Algorithm::PS256 } else { iana::Algorithm::ES256 })
            .content_type(PAYLOAD.to_owned())
            .text_value(SCHEME.to_owned(), "notary.x509".into())
            .text_value(SIGNING_TIME.to_owned(), time(self.at))
            .build();
        protected.crit = self
            .critical()
            .into_iter()
            .map(|name| RegisteredLabelWithPrivate::Text(name.to_owned()))
            .collect();
        protected.rest.extend(
            self.expiry.map(|expiry| (coset::Label::Text(EXPIRY.to_owned()), time(expiry))),
        );
        let chain = HeaderBuilder::new()
            .value(33, Cbor::Array(self.certificates().map(Cbor::Bytes).collect()))
            .build();
        let message = CoseSign1Builder::new()
            .protected(protected)
            .unprotected(chain)
            .payload(payload(target));
        (
            "application/cose",
            message
                .create_signature(&[], |bytes| self.sign(bytes))
                .build()
                .to_tagged_vec()
                .unwrap(),
        )
    }
}
