//! A certificate or a signing request as the JSON of Go's `crypto/x509` types.
//!
//! `x509_parser` reads the document, and this module gives its parts Go's names and numbers.
//! Nothing is verified. As upstream, only RSA keys are accepted.

mod extensions;
#[cfg(test)]
mod tests;

use base64::Engine;
use serde::de::DeserializeSeed;
use serde_json::{Value, json};
use usher_core::json::{Arena, InArena, Json};
use x509_parser::asn1_rs::{BitString, Class, FromDer, Oid, SetOf, Tag};
use x509_parser::num_bigint::BigInt;
use x509_parser::oid_registry::{OID_PKCS1_RSAENCRYPTION, OID_PKCS1_RSASSAPSS};
use x509_parser::prelude::{
    ASN1Time, AlgorithmIdentifier, AttributeTypeAndValue, ParsedCriAttribute, SubjectPublicKeyInfo,
    X509Certificate, X509CertificationRequest, X509Name,
};
use x509_parser::public_key::RSAPublicKey;
use x509_parser::signature_algorithm::RsaSsaPssParams;

use super::encoding::BASE64;

/// Writing a number in decimal takes quadratic time.
const MAX_NUMBER_BYTES: usize = 4096;

/// Go's numbers for signature algorithms. Those of RSA-PSS go by the hash.
const SIGNATURES: [(&str, u8); 16] = [
    ("1.2.840.113549.1.1.4", 2),
    ("1.2.840.113549.1.1.5", 3),
    ("1.3.14.3.2.29", 3),
    ("1.2.840.113549.1.1.11", 4),
    ("1.2.840.113549.1.1.12", 5),
    ("1.2.840.113549.1.1.13", 6),
    ("1.2.840.10040.4.3", 7),
    ("2.16.840.1.101.3.4.3.2", 8),
    ("1.2.840.10045.4.1", 9),
    ("1.2.840.10045.4.3.2", 10),
    ("1.2.840.10045.4.3.3", 11),
    ("1.2.840.10045.4.3.4", 12),
    ("2.16.840.1.101.3.4.2.1", 13),
    ("2.16.840.1.101.3.4.2.2", 14),
    ("2.16.840.1.101.3.4.2.3", 15),
    ("1.3.101.112", 16),
];

const NAME_LISTS: [(&str, &str); 7] = [
    ("2.5.4.6", "Country"),
    ("2.5.4.10", "Organization"),
    ("2.5.4.11", "OrganizationalUnit"),
    ("2.5.4.7", "Locality"),
    ("2.5.4.8", "Province"),
    ("2.5.4.9", "StreetAddress"),
    ("2.5.4.17", "PostalCode"),
];

/// The steps that [`decode`] takes.
pub(crate) fn cost(text: &str) -> usize {
    5000 + text.len() * 32
}

/// Decodes the first PEM block of `text`, as Kyverno's `x509_decode` does.
pub fn decode<'a>(arena: &'a Arena, text: &str) -> Result<Json<'a>, &'static str> {
    let (label, bytes) = first_block(text).ok_or("failed to decode PEM block")?;
    let record = match label {
        "CERTIFICATE" => certificate(&bytes).ok_or("x509: malformed certificate"),
        "CERTIFICATE REQUEST" => request(&bytes).ok_or("x509: malformed certificate request"),
        _ => Err("PEM block neither contains a CERTIFICATE or CERTIFICATE REQUEST"),
    };
    let record = Value::Object(record?.0);
    if record.get("PublicKey").is_none_or(Value::is_null) {
        return Err("certificate should use rsa algorithm");
    }
    InArena(arena).deserialize(record).map_err(|_| "x509: malformed certificate")
}

/// The label and the bytes of the PEM block that Go reads. The PEM crates can pick another block
/// of the same text, and a policy would then judge a certificate that its consumer does not use.
fn first_block(text: &str) -> Option<(&str, Vec<u8>)> {
    let mut blocks = text.split("-----BEGIN ");
    let mut before = blocks.next()?;
    blocks.find_map(|block| {
        let previous = std::mem::replace(&mut before, block);
        let (header, rest) = block.split_once('\n')?;
        let label = header.trim_end().strip_suffix("-----")?;
        let (body, end) = rest.split_once("\n-----END ")?;
        let closed = end.lines().next()?.trim_end().strip_suffix("-----") == Some(label);
        (closed && (previous.is_empty() || previous.ends_with('\n'))).then_some(())?;
        let lines = body.lines().skip_while(|line| line.contains(':'));
        let symbols: String = lines.flat_map(str::split_ascii_whitespace).collect();
        Some((label, BASE64.decode(symbols).ok()?))
    })
}

/// The fields of a Go struct. A list that nothing was added to is null.
#[derive(Default)]
struct Record(serde_json::Map<String, Value>);

impl Record {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.to_owned(), value.into());
    }

    /// Sets each of the names, which are separated by spaces.
    fn fill(&mut self, names: &str, value: &Value) {
        names.split_whitespace().for_each(|name| self.set(name, value.clone()));
    }

    fn add(&mut self, name: &str, value: impl Into<Value>) {
        match self.0.get_mut(name) {
            Some(Value::Array(items)) => items.push(value.into()),
            _ => self.set(name, vec![value.into()]),
        }
    }

    /// Starts with the fields that certificates and signing requests have in common.
    fn signed(
        raw: &[u8],
        (signed_name, signed): (&str, &[u8]),
        algorithm: &AlgorithmIdentifier<'_>,
        signature: &BitString<'_>,
    ) -> Option<Self> {
        let mut id = dotted(&algorithm.algorithm)?;
        if algorithm.algorithm == OID_PKCS1_RSASSAPSS {
            // Not through `SignatureAlgorithm`, which prints an unknown one to standard error.
            let params = algorithm.parameters().and_then(|it| RsaSsaPssParams::try_from(it).ok());
            id = params.and_then(|it| dotted(it.hash_algorithm_oid())).unwrap_or_default();
        }
        let number = SIGNATURES.iter().find(|(known, _)| *known == id).map_or(0, |(_, n)| *n);
        let mut record = Self::default();
        record.set("Raw", base64(raw));
        record.set(signed_name, base64(signed));
        record.set("Signature", base64(&signature.data));
        record.set("SignatureAlgorithm", number);
        record.fill(
            "Extensions ExtraExtensions DNSNames EmailAddresses IPAddresses URIs",
            &Value::Null,
        );
        Some(record)
    }

    fn name(&mut self, field: &str, parsed: &X509Name<'_>) -> Option<()> {
        let mut name = Self::default();
        NAME_LISTS.iter().for_each(|(_, list)| name.set(list, Value::Null));
        name.fill("SerialNumber CommonName", &json!(""));
        name.fill("Names ExtraNames", &Value::Null);
        // `X509Name` ends without an error at a part that it cannot read, which would hide the rest.
        let sets: Vec<SetOf<AttributeTypeAndValue<'_>>> = whole(parsed.as_raw())?;
        for attribute in sets.iter().flat_map(|set| set.iter()) {
            let id = dotted(attribute.attr_type())?;
            let text = text(attribute)?;
            name.add("Names", json!({"Type": arcs(&id), "Value": text}));
            match (id.as_str(), NAME_LISTS.iter().find(|(known, _)| *known == id)) {
                ("2.5.4.3", _) => name.set("CommonName", text),
                ("2.5.4.5", _) => name.set("SerialNumber", text),
                (_, Some((_, list))) => name.add(list, text),
                _ => {}
            }
        }
        self.set(&format!("Raw{field}"), base64(parsed.as_raw()));
        self.set(field, name.0);
        Some(())
    }

    fn public_key(&mut self, info: &SubjectPublicKeyInfo<'_>) -> Option<()> {
        self.set("RawSubjectPublicKeyInfo", base64(info.raw));
        if info.algorithm.algorithm == OID_PKCS1_RSAENCRYPTION {
            let (_, key) = RSAPublicKey::from_der(&info.subject_public_key.data).ok()?;
            let exponent: i64 = decimal(key.exponent)?.parse().ok()?;
            self.set("PublicKeyAlgorithm", 1);
            self.set("PublicKey", json!({"N": decimal(key.modulus)?, "E": exponent}));
        }
        Some(())
    }
}

/// Parses `bytes`, of which none may be left over.
fn whole<'d, T: FromDer<'d, E>, E>(bytes: &'d [u8]) -> Option<T> {
    let (rest, parsed) = T::from_der(bytes).ok()?;
    rest.is_empty().then_some(parsed)
}

fn base64(bytes: &[u8]) -> String {
    BASE64.encode(bytes)
}

/// An integer that is not negative, in decimal.
fn decimal(bytes: &[u8]) -> Option<String> {
    (*bytes.first()? < 0x80 && bytes.len() <= MAX_NUMBER_BYTES)
        .then(|| BigInt::from_signed_bytes_be(bytes).to_string())
}

/// An object identifier with dots. `Oid` itself misreads those that start with 2.40 or higher.
fn dotted(id: &Oid<'_>) -> Option<String> {
    let relative = Oid::new_relative(id.as_bytes().into());
    let mut arcs = relative.iter()?;
    let both = arcs.next()?;
    let first = (both / 40).min(2);
    Some(arcs.fold(format!("{first}.{}", both - first * 40), |text, arc| text + &format!(".{arc}")))
}

/// An object identifier as a list of numbers.
fn arcs(id: &str) -> Value {
    id.split('.').filter_map(|arc| arc.parse::<u64>().ok()).collect()
}

fn text(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let value = attribute.attr_value();
    match value.tag() {
        _ if value.class() != Class::Universal || value.header.is_constructed() => None,
        // Go reads it as Latin-1.
        Tag::T61String => Some(value.data.iter().copied().map(char::from).collect()),
        Tag::BmpString => value.as_bmpstring().ok().map(|text| text.string()),
        _ => attribute.as_str().ok().map(str::to_owned),
    }
}

/// In RFC 3339. A `jiff::Timestamp` cannot hold 9999-12-31, which stands for "never expires".
fn time(time: ASN1Time) -> String {
    let time = time.to_datetime().to_utc();
    let (hour, minute, second) = time.as_hms();
    format!("{}T{hour:02}:{minute:02}:{second:02}Z", time.date())
}

/// When a certificate in DER ends, in seconds since 1970, whatever its key is.
pub fn not_after(bytes: &[u8]) -> Option<i64> {
    Some(X509Certificate::from_der(bytes).ok()?.1.validity.not_after.timestamp())
}

fn certificate(bytes: &[u8]) -> Option<Record> {
    let parsed: X509Certificate<'_> = whole(bytes)?;
    let signed = &parsed.tbs_certificate;
    let raw = ("RawTBSCertificate", signed.as_ref());
    let mut record =
        Record::signed(bytes, raw, &parsed.signature_algorithm, &parsed.signature_value)?;
    record.set("Version", Some(signed.version.0).filter(|version| *version < 3)? + 1);
    record.set("SerialNumber", decimal(signed.raw_serial())?.parse::<f64>().ok()?);
    record.name("Issuer", &signed.issuer)?;
    record.set("NotBefore", time(signed.validity.not_before));
    record.set("NotAfter", time(signed.validity.not_after));
    record.name("Subject", &signed.subject)?;
    record.public_key(&signed.subject_pki)?;
    extensions::of_certificate(&mut record, signed.extensions())?;
    Some(record)
}

fn request(bytes: &[u8]) -> Option<Record> {
    let parsed: X509CertificationRequest<'_> = whole(bytes)?;
    let signed = &parsed.certification_request_info;
    let raw = ("RawTBSCertificateRequest", signed.raw);
    let mut record =
        Record::signed(bytes, raw, &parsed.signature_algorithm, &parsed.signature_value)?;
    record.set("Version", signed.version.0);
    record.name("Subject", &signed.subject)?;
    record.public_key(&signed.subject_pki)?;
    record.set("Attributes", Value::Null);
    let mut seen = extensions::Seen::default();
    for attribute in signed.attributes() {
        if let ParsedCriAttribute::ExtensionRequest(list) = attribute.parsed_attribute() {
            let values = extensions::of_request(&mut record, &list.extensions, &mut seen)?;
            let id = arcs(&dotted(&attribute.oid)?);
            record.add("Attributes", json!({"Type": id, "Value": [values]}));
        }
    }
    Some(record)
}
