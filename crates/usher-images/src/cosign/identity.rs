//! Whether a certificate is that of the identity which an attestor names.

use usher_expr::regex::Matcher;
use usher_expr::wildcard;
use x509_cert::der::Decode;
use x509_cert::der::asn1::Utf8StringRef;
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use crate::certificate::Certificate;
use crate::question::{Identity, Keyless, Pattern};

/// Fulcio's extensions are below this.
const FULCIO: &str = "1.3.6.1.4.1.57264.1.";
const ISSUER: &str = "oidcIssuer";
/// The names of Fulcio's first six extensions, which hold plain bytes. The later ones hold DER.
const NAMES: [&str; 6] = [
    ISSUER,
    "githubWorkflowTrigger",
    "githubWorkflowSha",
    "githubWorkflowName",
    "githubWorkflowRepository",
    "githubWorkflowRef",
];

/// The error says what differs, for the first identity that is named.
pub fn check(keyless: &Keyless, certificate: &Certificate) -> Result<(), String> {
    let subjects = subjects(certificate);
    let issuer = extension(certificate, ISSUER)?;
    let results = Vec::from_iter(keyless.identities.iter().map(|it| it.check(&subjects, &issuer)));
    if !results.iter().any(Result::is_ok) {
        results.into_iter().next().transpose()?;
    }
    for (key, expected) in &keyless.extensions {
        let found = extension(certificate, key)?;
        if !wildcard::matches(expected, &found) {
            return Err(format!(
                "extension mismatch: expected {expected} for key {key}, received {found}"
            ));
        }
    }
    Ok(())
}

impl Identity {
    fn check(&self, subjects: &[String], issuer: &str) -> Result<(), String> {
        if let Some(first) = self.subject.first() {
            let mut is_named = false;
            for subject in subjects {
                is_named |= first_mismatch(&self.subject, subject)?.is_none();
            }
            if !is_named {
                let (expected, found) = (first.text(), subjects.join(", "));
                return Err(format!("subject mismatch: expected {expected}, received {found}"));
            }
        }
        match first_mismatch(&self.issuer, issuer)? {
            Some(expected) => {
                Err(format!("issuer mismatch: expected {expected}, received {issuer}"))
            }
            None => Ok(()),
        }
    }
}

fn first_mismatch<'p>(patterns: &'p [Pattern], text: &str) -> Result<Option<&'p str>, String> {
    for pattern in patterns {
        let matches = match pattern {
            Pattern::Exact(expected) => expected == text,
            Pattern::Wildcard(pattern) => wildcard::matches(pattern, text),
            Pattern::Regex(pattern) => Matcher::new(pattern)
                .map_err(|error| format!("invalid regexp: {pattern} : {error}"))?
                .is_match(text),
        };
        if !matches {
            return Ok(Some(pattern.text()));
        }
    }
    Ok(None)
}

impl Pattern {
    fn text(&self) -> &str {
        let (Self::Exact(text) | Self::Wildcard(text) | Self::Regex(text)) = self;
        text
    }
}

fn subjects(certificate: &Certificate) -> Vec<String> {
    let names = certificate.extension::<SubjectAltName>().ok().flatten();
    let text = |name: GeneralName| match name {
        GeneralName::Rfc822Name(text)
        | GeneralName::DnsName(text)
        | GeneralName::UniformResourceIdentifier(text) => Some(text.to_string()),
        // Fulcio's name for a user.
        GeneralName::OtherName(other) if other.type_id.to_string() == format!("{FULCIO}7") => {
            other.value.decode_as().ok()
        }
        GeneralName::IpAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes.as_bytes()).map(std::net::IpAddr::from);
            let v6 = <[u8; 16]>::try_from(bytes.as_bytes()).map(std::net::IpAddr::from);
            Some(v4.or(v6).ok()?.to_string())
        }
        _ => None,
    };
    names.into_iter().flat_map(|names| names.0).filter_map(text).collect()
}

/// The text of one of Fulcio's extensions, by its name or its OID. Empty if the certificate lacks it.
fn extension(certificate: &Certificate, key: &str) -> Result<String, String> {
    let by_name = (1..).zip(NAMES).find(|(_, name)| *name == key).map(|(number, _)| number);
    let number = by_name.or_else(|| key.strip_prefix(FULCIO)?.parse().ok());
    let number: u32 = number.ok_or_else(|| format!("invalid certificate extension {key}"))?;
    let read = |number| {
        let bytes =
            certificate.raw_extension(ObjectIdentifier::new(&format!("{FULCIO}{number}")).ok()?)?;
        match number {
            ..=6 => String::from_utf8(bytes.to_vec()).ok(),
            _ => Some(Utf8StringRef::from_der(bytes).ok()?.to_string()),
        }
    };
    // The eighth has replaced the first.
    Ok(read(number).or_else(|| read(8).filter(|_| number == 1)).unwrap_or_default())
}
