//! The two envelopes of a Notation signature, JWS and COSE, read into one form.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use coset::cbor::Value as Cbor;
use coset::iana::Algorithm;
use coset::{
    ContentType, CoseSign1, Header, Label, RegisteredLabelWithPrivate, TaggedCborSerializable,
};
use serde::Deserialize;

use crate::certificate::{Certificate, MAX_CHAIN};
use crate::{Context, Hash, Result, ensure, from_base64};

const PAYLOAD: &str = "application/vnd.cncf.notary.payload.v1+json";
const SCHEME: &str = "io.cncf.notary.signingScheme";
const EXPIRY: &str = "io.cncf.notary.expiry";
const TIMESTAMP: &str = "io.cncf.notary.timestampSignature";
const MALFORMED: &str = "invalid signature envelope";
/// The label of a certificate chain in COSE.
const X5CHAIN: i64 = 33;

/// A signature with all that belongs to it. Nothing of it has been verified.
pub struct Envelope {
    /// The signed bytes.
    pub message: Vec<u8>,
    pub signature: Vec<u8>,
    pub is_rsa: bool,
    pub hash: Hash,
    pub payload: Vec<u8>,
    pub expiry: Option<i64>,
    /// The signer's certificate comes first.
    pub chain: Vec<Certificate>,
    pub timestamp: Option<Vec<u8>>,
}

#[derive(Deserialize)]
struct Jws {
    payload: String,
    protected: String,
    header: JwsHeader,
    signature: String,
}

#[derive(Deserialize)]
struct JwsHeader {
    x5c: Vec<String>,
    #[serde(rename = "io.cncf.notary.timestampSignature")]
    timestamp: Option<String>,
}

#[derive(Deserialize)]
struct JwsProtected {
    alg: String,
    cty: String,
    crit: Vec<String>,
    #[serde(rename = "io.cncf.notary.signingScheme")]
    scheme: String,
    #[serde(rename = "io.cncf.notary.expiry")]
    expiry: Option<String>,
}

impl Envelope {
    pub fn read(media_type: &str, bytes: &[u8]) -> Result<Self> {
        match media_type {
            "application/jose+json" => Self::from_jws(bytes),
            "application/cose" => Self::from_cose(bytes),
            _ => Err(format!("the signature format {media_type:?} is not supported").into()),
        }
    }

    fn from_jws(bytes: &[u8]) -> Result<Self> {
        let jws: Jws = serde_json::from_slice(bytes).context(MALFORMED)?;
        let decode = |text: &str| BASE64_URL_SAFE_NO_PAD.decode(text).context(MALFORMED);
        let protected: JwsProtected =
            serde_json::from_slice(&decode(&jws.protected)?).context(MALFORMED)?;
        check_headers(
            &protected.cty,
            &protected.scheme,
            protected.crit.iter().map(String::as_str),
        )?;
        let (is_rsa, hash) = algorithm(&protected.alg)?;
        let expiry = protected.expiry.map(|text| text.parse::<jiff::Timestamp>());
        let chain = jws.header.x5c.iter().map(|text| from_base64(text, MALFORMED));
        Ok(Self {
            message: format!("{}.{}", jws.protected, jws.payload).into_bytes(),
            signature: decode(&jws.signature)?,
            is_rsa,
            hash,
            payload: decode(&jws.payload)?,
            expiry: expiry.transpose().context(MALFORMED)?.map(|time| time.as_second()),
            chain: read_chain(&chain.collect::<Result<Vec<_>>>()?)?,
            timestamp: jws.header.timestamp.map(|it| from_base64(&it, MALFORMED)).transpose()?,
        })
    }

    fn from_cose(bytes: &[u8]) -> Result<Self> {
        let cose = CoseSign1::from_tagged_slice(bytes).context(MALFORMED)?;
        let protected = &cose.protected.header;
        let Some(ContentType::Text(content_type)) = &protected.content_type else {
            return Err(MALFORMED.into());
        };
        let critical = protected.crit.iter().map(|label| match label {
            RegisteredLabelWithPrivate::Text(name) => name,
            _ => "",
        });
        let named = |header, name: &str| value_of(header, &Label::Text(name.to_owned()));
        let scheme = named(protected, SCHEME).and_then(Cbor::as_text).unwrap_or_default();
        check_headers(content_type, scheme, critical)?;
        let Some(RegisteredLabelWithPrivate::Assigned::<Algorithm>(name)) = protected.alg else {
            return Err(MALFORMED.into());
        };
        let (is_rsa, hash) = algorithm(&format!("{name:?}"))?;
        let seconds = |time: &Cbor| i64::try_from(time.as_tag()?.1.as_integer()?).ok();
        let expiry = named(protected, EXPIRY).map(|time| seconds(time).ok_or(MALFORMED));
        let chain = value_of(&cose.unprotected, &Label::Int(X5CHAIN)).and_then(Cbor::as_array);
        let chain = chain.into_iter().flatten().filter_map(|it| it.as_bytes().cloned());
        Ok(Self {
            message: cose.tbs_data(&[]),
            signature: cose.signature.clone(),
            is_rsa,
            hash,
            payload: cose.payload.clone().ok_or(MALFORMED)?,
            expiry: expiry.transpose()?,
            chain: read_chain(&Vec::from_iter(chain))?,
            timestamp: named(&cose.unprotected, TIMESTAMP).and_then(Cbor::as_bytes).cloned(),
        })
    }
}

fn value_of<'h>(header: &'h Header, label: &Label) -> Option<&'h Cbor> {
    header.rest.iter().find(|(own, _)| own == label).map(|(_, value)| value)
}

/// A critical header that is not understood, such as the name of a plugin, makes a signature invalid.
fn check_headers<'h>(
    content_type: &str,
    scheme: &str,
    mut critical: impl Iterator<Item = &'h str>,
) -> Result<()> {
    ensure(content_type == PAYLOAD, "the payload is of an unknown type")?;
    if scheme != "notary.x509" {
        return Err(format!("the signing scheme {scheme:?} is not supported").into());
    }
    match critical.find(|name| ![SCHEME, EXPIRY].contains(name)) {
        Some(name) => Err(format!("the critical header {name:?} is not supported").into()),
        None => Ok(()),
    }
}

/// Whether it is RSA, and its hash.
fn algorithm(name: &str) -> Result<(bool, Hash)> {
    let hash = match name {
        "PS256" | "ES256" => Hash::Sha256,
        "PS384" | "ES384" => Hash::Sha384,
        "PS512" | "ES512" => Hash::Sha512,
        _ => return Err(format!("the algorithm {name:?} is not supported").into()),
    };
    Ok((name.starts_with('P'), hash))
}

fn read_chain(all: &[Vec<u8>]) -> Result<Vec<Certificate>> {
    ensure(all.len() <= MAX_CHAIN, "certificate chain too long")?;
    all.iter().map(|der| Certificate::from_der(der)).collect()
}
