//! Signed certificate timestamps of RFC 6962: a log's promise to publish a certificate.

use x509_cert::der::Encode;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::ext::pkix::{SignedCertificateTimestamp, SignedCertificateTimestampList};

use crate::certificate::Certificate;
use crate::key::Scheme;
use crate::trust_root::LogKey;
use crate::{Context, Hash, Result};

/// One of the timestamps in `certificate` must be that of a log with one of `keys`.
pub fn verify(certificate: &Certificate, issuer: &Certificate, keys: &[LogKey]) -> Result<()> {
    let list = certificate.extension::<SignedCertificateTimestampList>()?;
    let list = list.ok_or("certificate does not include required embedded SCT")?;
    let mut precertificate = certificate.parsed.tbs_certificate.clone();
    if let Some(extensions) = &mut precertificate.extensions {
        extensions.retain(|it| it.extn_id != SignedCertificateTimestampList::OID);
    }
    let precertificate = precertificate.to_der().context("invalid certificate")?;
    let issuer = Hash::Sha256.digest(&issuer.key()?.der);

    let mut result = Err("ctfe public key not found for the certificate's SCT".into());
    let timestamps = list.parse_timestamps().map_err(|_| "invalid SCT")?;
    for timestamp in timestamps.iter().filter_map(|it| it.parse_timestamp().ok()) {
        let time = i64::try_from(timestamp.timestamp / 1000).unwrap_or(i64::MAX);
        let is_its = |log: &&LogKey| log.id == timestamp.log_id.key_id && log.window.contains(time);
        let Some(LogKey { key, .. }) = keys.iter().find(is_its) else { continue };
        let message = signed_bytes(&timestamp, &issuer, &precertificate)?;
        let signature = timestamp.signature.signature.as_slice();
        let verify = || key.verify(Scheme::X509, key.usual_hash(), &message, signature);
        result = result.or_else(|_| verify().context("error verifying embedded SCT"));
    }
    result
}

/// What the log has signed, by section 3.2 of the RFC.
fn signed_bytes(
    timestamp: &SignedCertificateTimestamp,
    issuer_key_hash: &[u8],
    precertificate: &[u8],
) -> Result<Vec<u8>> {
    const VERSION_AND_TYPE: [u8; 2] = [0, 0];
    const PRECERTIFICATE_ENTRY: [u8; 2] = [0, 1];
    let extensions = timestamp.extensions.as_slice();
    let [_, length @ ..] = u32::try_from(precertificate.len()).context("SCT")?.to_be_bytes();
    let parts: [&[u8]; 8] = [
        &VERSION_AND_TYPE,
        &timestamp.timestamp.to_be_bytes(),
        &PRECERTIFICATE_ENTRY,
        issuer_key_hash,
        &length,
        precertificate,
        &u16::try_from(extensions.len()).context("SCT")?.to_be_bytes(),
        extensions,
    ];
    Ok(parts.concat())
}
