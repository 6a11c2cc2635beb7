//! The extensions of certificates and signing requests that Go gives fields of their own.

use std::net::IpAddr;

use serde_json::{Value, json};
use x509_parser::asn1_rs::{FromDer, Oid};
use x509_parser::extensions::{
    DistributionPointName, GeneralName, GeneralSubtree, ParsedExtension, X509Extension,
};

use super::{Record, arcs, base64, dotted};
use crate::url::Url;

const ALTERNATIVE_NAMES: &str = "2.5.29.17";

/// The extensions that Go reads. It takes a certificate in which any other is malformed.
const INTERPRETED: &str = "2.5.29.14 2.5.29.15 2.5.29.17 2.5.29.19 2.5.29.30 2.5.29.31 2.5.29.32 \
    2.5.29.33 2.5.29.35 2.5.29.36 2.5.29.37 2.5.29.54 1.3.6.1.5.5.7.1.1";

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

/// Adds one extension to `Extensions`, and gives its identifier.
fn list(record: &mut Record, extension: &X509Extension<'_>, seen: &mut Seen) -> Option<String> {
    let id = dotted(&extension.oid)?;
    let value = base64(extension.value);
    record.add(
        "Extensions",
        json!({"Id": arcs(&id), "Critical": extension.critical, "Value": value}),
    );
    seen.insert(id.clone()).then_some(id)
}

/// Gives the extensions as Go repeats them under `Attributes`: each with its second element.
pub fn of_request(
    record: &mut Record,
    extensions: &[X509Extension<'_>],
    seen: &mut Seen,
) -> Option<Value> {
    let each = extensions.iter().map(|extension| {
        let id = list(record, extension, seen)?;
        if id == ALTERNATIVE_NAMES {
            interpret(record, &id, extension)?;
        }
        let second = if extension.critical { json!(true) } else { json!(base64(extension.value)) };
        Some(json!({"Type": arcs(&id), "Value": second}))
    });
    each.collect()
}

pub fn of_certificate(record: &mut Record, extensions: &[X509Extension<'_>]) -> Option<()> {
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
    extensions.iter().try_for_each(|extension| {
        let id = list(record, extension, &mut seen)?;
        interpret(record, &id, extension)
    })
}

/// A limit, and the flag by which Go tells zero from none.
fn limit(record: &mut Record, name: &str, value: Option<u32>) {
    if let Some(value) = value {
        record.set(name, value);
        record.set(&format!("{name}Zero"), value == 0);
    }
}

fn interpret(record: &mut Record, id: &str, extension: &X509Extension<'_>) -> Option<()> {
    match extension.parsed_extension() {
        ParsedExtension::SubjectAlternativeName(names) => {
            names.general_names.iter().try_for_each(|name| alternative_name(record, name))?;
        }
        ParsedExtension::SubjectKeyIdentifier(key) => record.set("SubjectKeyId", base64(key.0)),
        ParsedExtension::AuthorityKeyIdentifier(authority) => {
            record
                .set("AuthorityKeyId", authority.key_identifier.as_ref().map(|key| base64(key.0)));
        }
        ParsedExtension::KeyUsage(usage) => record.set("KeyUsage", usage.flags & 0x1ff),
        ParsedExtension::BasicConstraints(basic) => {
            record.set("BasicConstraintsValid", true);
            record.set("IsCA", basic.ca);
            record.set("MaxPathLen", -1);
            limit(record, "MaxPathLen", basic.path_len_constraint);
        }
        // Its parsed form has lost the order.
        ParsedExtension::ExtendedKeyUsage(_) => {
            for purpose in Vec::<Oid<'_>>::from_der(extension.value).ok()?.1 {
                let id = dotted(&purpose)?;
                match PURPOSES.iter().position(|known| *known == id) {
                    Some(number) => record.add("ExtKeyUsage", number),
                    None => record.add("UnknownExtKeyUsage", arcs(&id)),
                }
            }
        }
        ParsedExtension::NameConstraints(names) => {
            names.permitted_subtrees.as_ref().or(names.excluded_subtrees.as_ref())?;
            record.set("PermittedDNSDomainsCritical", extension.critical);
            names
                .permitted_subtrees
                .iter()
                .flatten()
                .try_for_each(|it| constraint(record, "Permitted", it))?;
            names
                .excluded_subtrees
                .iter()
                .flatten()
                .try_for_each(|it| constraint(record, "Excluded", it))?;
        }
        ParsedExtension::CRLDistributionPoints(points) => {
            for name in points.iter().filter_map(|point| point.distribution_point.as_ref()) {
                let DistributionPointName::FullName(places) = name else { return None };
                if places.iter().any(is_malformed) {
                    return None;
                }
                places
                    .iter()
                    .map_while(uri)
                    .for_each(|uri| record.add("CRLDistributionPoints", uri));
            }
        }
        ParsedExtension::CertificatePolicies(policies) => {
            for policy in policies {
                let id = dotted(&policy.policy_id)?;
                record.add("PolicyIdentifiers", arcs(&id));
                record.add("Policies", id);
            }
        }
        ParsedExtension::PolicyMappings(policies) => {
            for mapping in &policies.mappings {
                let issuer = dotted(&mapping.issuer_domain_policy)?;
                let subject = dotted(&mapping.subject_domain_policy)?;
                let mapping = json!({"IssuerDomainPolicy": issuer, "SubjectDomainPolicy": subject});
                record.add("PolicyMappings", mapping);
            }
        }
        ParsedExtension::PolicyConstraints(limits) => {
            limit(record, "RequireExplicitPolicy", limits.require_explicit_policy);
            limit(record, "InhibitPolicyMapping", limits.inhibit_policy_mapping);
        }
        ParsedExtension::InhibitAnyPolicy(any) => {
            limit(record, "InhibitAnyPolicy", Some(any.skip_certs))
        }
        ParsedExtension::AuthorityInfoAccess(accesses) => {
            for access in accesses.iter() {
                match (dotted(&access.access_method)?.as_str(), uri(&access.access_location)) {
                    ("1.3.6.1.5.5.7.48.1", Some(uri)) => record.add("OCSPServer", uri),
                    ("1.3.6.1.5.5.7.48.2", Some(uri)) => record.add("IssuingCertificateURL", uri),
                    _ if is_malformed(&access.access_location) => return None,
                    _ => {}
                }
            }
        }
        _ if INTERPRETED.split(' ').any(|known| known == id) => return None,
        _ if extension.critical => record.add("UnhandledCriticalExtensions", arcs(id)),
        _ => {}
    }
    Some(())
}

fn uri<'d>(name: &GeneralName<'d>) -> Option<&'d str> {
    if let GeneralName::URI(uri) = name { Some(uri) } else { None }
}

/// Whether it is an email address, a DNS name or a URI that is not text.
fn is_malformed(name: &GeneralName<'_>) -> bool {
    matches!(name, GeneralName::Invalid(tag, _) if matches!(tag.0, 1 | 2 | 6))
}

fn address(bytes: &[u8]) -> Option<String> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    let address = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?;
    Some(address.to_canonical().to_string())
}

fn alternative_name(record: &mut Record, name: &GeneralName<'_>) -> Option<()> {
    match *name {
        GeneralName::RFC822Name(text) => record.add("EmailAddresses", text),
        GeneralName::DNSName(text) => record.add("DNSNames", text),
        GeneralName::IPAddress(bytes) => record.add("IPAddresses", address(bytes)?),
        GeneralName::URI(text) => record.add("URIs", url(text)),
        _ if is_malformed(name) => return None,
        _ => {}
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

fn constraint(record: &mut Record, side: &str, subtree: &GeneralSubtree<'_>) -> Option<()> {
    let (kind, value) = match subtree.base {
        GeneralName::RFC822Name(text) => ("EmailAddresses", json!(text)),
        GeneralName::DNSName(text) => ("DNSDomains", json!(text)),
        GeneralName::URI(text) => ("URIDomains", json!(text)),
        GeneralName::IPAddress(bytes) => {
            let (network, mask) = bytes.split_at(bytes.len() / 2);
            ("IPRanges", json!({"IP": address(network)?, "Mask": base64(mask)}))
        }
        _ if is_malformed(&subtree.base) => return None,
        _ => return Some(()),
    };
    record.add(&format!("{side}{kind}"), value);
    Some(())
}
