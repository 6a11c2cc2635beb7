//! The extensions of certificates and signing requests that Go gives fields of their own.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::der::{Element, FIELD, GROUP, INTEGER, OCTETS, Reader, SEQUENCE};
use super::{Record, arcs, base64};
use crate::url::Url;

const ALTERNATIVE_NAMES: &str = "2.5.29.17";
const EMAIL: u8 = FIELD + 1;
const DNS: u8 = FIELD + 2;
const URI: u8 = FIELD + 6;
const IP: u8 = FIELD + 7;

/// In the order of Go's numbers for them.
const PURPOSES: [&str; 14] = [
    "2.5.29.37.0",
    "1.3.6.1.5.5.7.3.1",
    "1.3.6.1.5.5.7.3.2",
    "1.3.6.1.5.5.7.3.3",
    "1.3.6.1.5.5.7.3.4",
    "1.3.6.1.5.5.7.3.5",
    "1.3.6.1.5.5.7.3.6",
    "1.3.6.1.5.5.7.3.7",
    "1.3.6.1.5.5.7.3.8",
    "1.3.6.1.5.5.7.3.9",
    "1.3.6.1.4.1.311.10.3.3",
    "2.16.840.1.113730.4.1",
    "1.3.6.1.4.1.311.2.1.22",
    "1.3.6.1.4.1.311.61.1.1",
];

/// The identifiers read so far. An extension that is repeated makes the document malformed.
pub type Seen = foldhash::HashSet<String>;

/// Lists one extension, and gives its identifier, whether it is critical, and its value.
fn list<'d>(
    record: &mut Record,
    element: Element<'d>,
    seen: &mut Seen,
) -> Option<(String, bool, Reader<'d>)> {
    let mut parts = element.inside();
    let id = parts.oid()?;
    let critical = parts.flag();
    let value = parts.enter(OCTETS)?;
    record.add(
        "Extensions",
        json!({"Id": arcs(&id), "Critical": critical, "Value": base64(value.0)}),
    );
    seen.insert(id.clone()).then_some((id, critical, value))
}

/// Gives the extensions as Go repeats them under `Attributes`: each with its second element.
pub fn of_request(record: &mut Record, extensions: Reader<'_>, seen: &mut Seen) -> Option<Value> {
    let each = extensions.all()?.into_iter().map(|element| {
        let (id, critical, value) = list(record, element, seen)?;
        if id == ALTERNATIVE_NAMES {
            alternative_names(record, value)?;
        }
        let second = if critical { json!(true) } else { json!(base64(value.0)) };
        Some(json!({"Type": arcs(&id), "Value": second}))
    });
    each.collect()
}

pub fn of_certificate(record: &mut Record, extensions: Reader<'_>) -> Option<()> {
    record.fill(
        "UnhandledCriticalExtensions ExtKeyUsage UnknownExtKeyUsage SubjectKeyId AuthorityKeyId \
         OCSPServer IssuingCertificateURL PermittedDNSDomains ExcludedDNSDomains \
         PermittedIPRanges ExcludedIPRanges PermittedEmailAddresses ExcludedEmailAddresses \
         PermittedURIDomains ExcludedURIDomains CRLDistributionPoints PolicyIdentifiers Policies \
         PolicyMappings",
        &Value::Null,
    );
    record.fill("BasicConstraintsValid IsCA PermittedDNSDomainsCritical", &json!(false));
    record.set("KeyUsage", 0);
    for name in ["MaxPathLen", "InhibitAnyPolicy", "InhibitPolicyMapping", "RequireExplicitPolicy"]
    {
        record.set(name, 0);
        record.set(&format!("{name}Zero"), false);
    }
    let mut seen = Seen::default();
    extensions.all()?.into_iter().try_for_each(|element| {
        let (id, critical, value) = list(record, element, &mut seen)?;
        interpret(record, &id, critical, value)
    })
}

/// A limit, and the flag by which Go tells zero from none.
fn limit(record: &mut Record, name: &str, element: Option<Element<'_>>) -> Option<()> {
    if let Some(element) = element {
        let value = element.integer()?;
        record.set(name, value);
        record.set(&format!("{name}Zero"), value == 0);
    }
    Some(())
}

fn interpret(record: &mut Record, id: &str, critical: bool, mut value: Reader<'_>) -> Option<()> {
    match id {
        ALTERNATIVE_NAMES => alternative_names(record, value)?,
        "2.5.29.14" => record.set("SubjectKeyId", base64(value.take(OCTETS)?.content)),
        "2.5.29.35" => {
            let key = value.enter(SEQUENCE)?.take(FIELD);
            record.set("AuthorityKeyId", key.map(|key| base64(key.content)));
        }
        "2.5.29.15" => {
            let bits = value.bits()?;
            let byte = |index| bits.get(index).map_or(0, |byte: &u8| byte.reverse_bits());
            record.set("KeyUsage", u16::from_le_bytes([byte(0), byte(1) & 1]));
        }
        "2.5.29.19" => {
            let mut parts = value.enter(SEQUENCE)?;
            record.set("BasicConstraintsValid", true);
            record.set("IsCA", parts.flag());
            record.set("MaxPathLen", -1);
            limit(record, "MaxPathLen", parts.take(INTEGER))?;
        }
        "2.5.29.37" => {
            for purpose in value.enter(SEQUENCE)?.all()? {
                let id = purpose.oid()?;
                match PURPOSES.iter().position(|known| *known == id) {
                    Some(number) => record.add("ExtKeyUsage", number),
                    None => record.add("UnknownExtKeyUsage", arcs(&id)),
                }
            }
        }
        "2.5.29.30" => {
            let mut parts = value.enter(SEQUENCE)?;
            record.set("PermittedDNSDomainsCritical", critical);
            for (tag, side) in [(GROUP, "Permitted"), (GROUP + 1, "Excluded")] {
                for subtree in parts.enter(tag).unwrap_or(Reader(&[])).all()? {
                    constraint(record, side, subtree.inside().any()?)?;
                }
            }
        }
        "2.5.29.31" => {
            for point in value.enter(SEQUENCE)?.all()? {
                let Some(mut name) = point.inside().enter(GROUP) else { continue };
                for place in name.enter(GROUP)?.all()?.iter().take_while(|it| it.tag == URI) {
                    record.add("CRLDistributionPoints", place.text()?);
                }
            }
        }
        "2.5.29.32" => {
            for policy in value.enter(SEQUENCE)?.all()? {
                let id = policy.inside().oid()?;
                record.add("PolicyIdentifiers", arcs(&id));
                record.add("Policies", id);
            }
        }
        "2.5.29.33" => {
            for mapping in value.enter(SEQUENCE)?.all()? {
                let mut pair = mapping.inside();
                let issuer = pair.oid()?;
                let subject = pair.oid()?;
                let mapping = json!({"IssuerDomainPolicy": issuer, "SubjectDomainPolicy": subject});
                record.add("PolicyMappings", mapping);
            }
        }
        "2.5.29.36" => {
            let mut parts = value.enter(SEQUENCE)?;
            limit(record, "RequireExplicitPolicy", parts.take(FIELD))?;
            limit(record, "InhibitPolicyMapping", parts.take(FIELD + 1))?;
        }
        "2.5.29.54" => limit(record, "InhibitAnyPolicy", value.take(INTEGER))?,
        "1.3.6.1.5.5.7.1.1" => {
            for access in value.enter(SEQUENCE)?.all()? {
                let mut access = access.inside();
                match (access.oid()?.as_str(), access.take(URI)) {
                    ("1.3.6.1.5.5.7.48.1", Some(uri)) => record.add("OCSPServer", uri.text()?),
                    ("1.3.6.1.5.5.7.48.2", Some(uri)) => {
                        record.add("IssuingCertificateURL", uri.text()?);
                    }
                    _ => {}
                }
            }
        }
        _ if critical => record.add("UnhandledCriticalExtensions", arcs(id)),
        _ => {}
    }
    Some(())
}

fn address(bytes: &[u8]) -> Option<String> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    let address = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?;
    Some(address.to_canonical().to_string())
}

fn alternative_names(record: &mut Record, mut value: Reader<'_>) -> Option<()> {
    for name in value.enter(SEQUENCE)?.all()? {
        match name.tag {
            EMAIL => record.add("EmailAddresses", name.text()?),
            DNS => record.add("DNSNames", name.text()?),
            IP => record.add("IPAddresses", address(name.content)?),
            URI => record.add("URIs", url(&name.text()?)),
            _ => {}
        }
    }
    Some(())
}

fn url(text: &str) -> Value {
    let Url { scheme, opaque, host, path, query, fragment } = Url::split(text);
    json!({
        "Scheme": scheme.to_ascii_lowercase(), "Opaque": opaque, "User": null, "Host": host,
        "Path": path, "RawPath": "", "OmitHost": false, "ForceQuery": false, "RawQuery": query,
        "Fragment": fragment, "RawFragment": "",
    })
}

fn constraint(record: &mut Record, side: &str, name: Element<'_>) -> Option<()> {
    let (kind, value) = match name.tag {
        EMAIL => ("EmailAddresses", json!(name.text()?)),
        DNS => ("DNSDomains", json!(name.text()?)),
        URI => ("URIDomains", json!(name.text()?)),
        IP => {
            let (network, mask) = name.content.split_at(name.content.len() / 2);
            ("IPRanges", json!({"IP": address(network)?, "Mask": base64(mask)}))
        }
        _ => return Some(()),
    };
    record.add(&format!("{side}{kind}"), value);
    Some(())
}
