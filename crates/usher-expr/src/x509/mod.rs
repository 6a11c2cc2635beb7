//! A certificate or a signing request as the JSON of Go's `crypto/x509` types.
//!
//! Nothing is verified. As upstream, only RSA keys are accepted.

mod der;
mod extensions;

use base64::Engine;
use der::{Element, FIELD, GROUP, INTEGER, Reader, SEQUENCE, SET, UTC_TIME};
use serde::de::DeserializeSeed;
use serde_json::{Value, json};
use usher_core::json::{Arena, InArena, Json};

use super::encoding::BASE64;
use super::time::layout;

const RSA: &str = "1.2.840.113549.1.1.1";
const RSA_PSS: &str = "1.2.840.113549.1.1.10";
const EXTENSION_REQUEST: &str = "1.2.840.113549.1.9.14";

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
pub fn cost(text: &str) -> usize {
    5000 + text.len() * 32
}

pub fn decode<'a>(arena: &'a Arena, text: &str) -> Result<Json<'a>, &'static str> {
    let (label, bytes) = pem(text).ok_or("failed to decode PEM block")?;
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

/// The label and the bytes of the first well-formed block.
fn pem(text: &str) -> Option<(&str, Vec<u8>)> {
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

    /// Reads what surrounds the signed part of either kind of document, and gives that part.
    fn envelope<'d>(&mut self, bytes: &'d [u8], signed_name: &str) -> Option<Reader<'d>> {
        let whole = Reader(bytes).take(SEQUENCE).filter(|whole| whole.raw == bytes)?;
        let mut parts = whole.inside();
        let signed = parts.take(SEQUENCE)?;
        let mut algorithm = parts.enter(SEQUENCE)?;
        let mut id = algorithm.oid()?;
        if id == RSA_PSS {
            let mut hash = || algorithm.enter(SEQUENCE)?.enter(GROUP)?.enter(SEQUENCE)?.oid();
            id = hash().unwrap_or_default();
        }
        let number = SIGNATURES.iter().find(|(known, _)| *known == id).map_or(0, |(_, n)| *n);
        self.set("Raw", base64(bytes));
        self.set(signed_name, base64(signed.raw));
        self.set("Signature", base64(parts.bits()?));
        self.set("SignatureAlgorithm", number);
        self.fill(
            "Extensions ExtraExtensions DNSNames EmailAddresses IPAddresses URIs",
            &Value::Null,
        );
        Some(signed.inside())
    }

    fn name(&mut self, field: &str, element: Element<'_>) -> Option<()> {
        let mut name = Self::default();
        NAME_LISTS.iter().for_each(|(_, list)| name.set(list, Value::Null));
        name.fill("SerialNumber CommonName", &json!(""));
        name.fill("Names ExtraNames", &Value::Null);
        for set in element.inside().all()? {
            for attribute in set.inside().all()? {
                let mut attribute = attribute.inside();
                let id = attribute.oid()?;
                let text = attribute.any()?.text()?;
                name.add("Names", json!({"Type": arcs(&id), "Value": text}));
                match (id.as_str(), NAME_LISTS.iter().find(|(known, _)| *known == id)) {
                    ("2.5.4.3", _) => name.set("CommonName", text),
                    ("2.5.4.5", _) => name.set("SerialNumber", text),
                    (_, Some((_, list))) => name.add(list, text),
                    _ => {}
                }
            }
        }
        self.set(&format!("Raw{field}"), base64(element.raw));
        self.set(field, name.0);
        Some(())
    }

    fn public_key(&mut self, element: Element<'_>) -> Option<()> {
        let mut parts = element.inside();
        self.set("RawSubjectPublicKeyInfo", base64(element.raw));
        if parts.enter(SEQUENCE)?.oid()? == RSA {
            let mut key = Reader(parts.bits()?).enter(SEQUENCE)?;
            let modulus = key.take(INTEGER)?.decimal()?;
            let exponent = key.take(INTEGER)?.integer()?;
            self.set("PublicKeyAlgorithm", 1);
            self.set("PublicKey", json!({"N": modulus, "E": exponent}));
        }
        Some(())
    }
}

fn base64(bytes: &[u8]) -> String {
    BASE64.encode(bytes)
}

/// An object identifier as a list of numbers.
fn arcs(id: &str) -> Value {
    id.split('.').filter_map(|arc| arc.parse::<u64>().ok()).collect()
}

fn time(element: Element<'_>) -> Option<String> {
    let text = std::str::from_utf8(element.content).ok()?;
    let century = match element.tag {
        UTC_TIME if text < "50" => "20",
        UTC_TIME => "19",
        _ => "",
    };
    Some(layout::parse("20060102150405Z0700", &format!("{century}{text}")).ok()?.to_string())
}

/// When a certificate in DER ends, whatever its key is.
pub fn not_after(bytes: &[u8]) -> Option<jiff::Timestamp> {
    let mut signed = Reader(bytes).enter(SEQUENCE)?.enter(SEQUENCE)?;
    signed.take(GROUP);
    signed.take(INTEGER).and(signed.take(SEQUENCE)).and(signed.take(SEQUENCE))?;
    time(*signed.enter(SEQUENCE)?.all()?.last()?)?.parse().ok()
}

fn certificate(bytes: &[u8]) -> Option<Record> {
    let mut record = Record::default();
    let mut signed = record.envelope(bytes, "RawTBSCertificate")?;
    let version = signed.enter(GROUP).map_or(Some(0), |mut it| it.take(INTEGER)?.integer());
    record.set("Version", version.filter(|version| *version < 3)? + 1);
    record.set("SerialNumber", signed.take(INTEGER)?.decimal()?.parse::<f64>().ok()?);
    signed.take(SEQUENCE)?;
    record.name("Issuer", signed.take(SEQUENCE)?)?;
    let mut validity = signed.enter(SEQUENCE)?;
    record.set("NotBefore", time(validity.any()?)?);
    record.set("NotAfter", time(validity.any()?)?);
    record.name("Subject", signed.take(SEQUENCE)?)?;
    record.public_key(signed.take(SEQUENCE)?)?;
    // The unique identifiers of issuer and subject, which Go does not keep.
    signed.take(FIELD + 1);
    signed.take(FIELD + 2);
    let list = signed.enter(GROUP + 3).map_or(Some(Reader(&[])), |mut it| it.enter(SEQUENCE))?;
    extensions::of_certificate(&mut record, list)?;
    Some(record)
}

fn request(bytes: &[u8]) -> Option<Record> {
    let mut record = Record::default();
    let mut signed = record.envelope(bytes, "RawTBSCertificateRequest")?;
    record.set("Version", signed.take(INTEGER)?.integer()?);
    record.name("Subject", signed.take(SEQUENCE)?)?;
    record.public_key(signed.take(SEQUENCE)?)?;
    record.set("Attributes", Value::Null);
    let mut seen = extensions::Seen::default();
    for attribute in signed.enter(GROUP)?.all()? {
        let mut attribute = attribute.inside();
        if attribute.oid()? == EXTENSION_REQUEST {
            let list = attribute.enter(SET)?.enter(SEQUENCE)?;
            let values = extensions::of_request(&mut record, list, &mut seen)?;
            record.add("Attributes", json!({"Type": arcs(EXTENSION_REQUEST), "Value": [values]}));
        }
    }
    Some(record)
}
