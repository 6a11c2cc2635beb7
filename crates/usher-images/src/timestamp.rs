//! Timestamps of RFC 3161: an authority's word that some bytes existed at a time.

use cms::cert::CertificateChoices;
use cms::content_info::ContentInfo;
use cms::signed_data::{SignedData, SignerIdentifier, SignerInfo};
use x509_cert::der::asn1::OctetString;
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::rfc5911;
use x509_cert::der::{Any, AnyRef, Decode, Encode, Reader, SliceReader, Tag, Tagged};
use x509_cert::ext::pkix::{ExtendedKeyUsage, SubjectKeyIdentifier};
use x509_tsp::{MessageImprint, TimeStampResp};

use crate::certificate::{Certificate, MAX_CHAIN, Purpose};
use crate::trust_root::Authority;
use crate::{Context, Hash, Result, ensure};

const TST_INFO: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.16.1.4");
const MALFORMED: &str = "invalid timestamp";

/// The time at which one of `authorities` has seen `stamped`. `der` is a response, or the token in one.
pub fn verify(der: &[u8], stamped: &[u8], authorities: &[Authority]) -> Result<i64> {
    let token = match TimeStampResp::from_der(der) {
        Ok(response) => response.time_stamp_token.ok_or("the timestamp was not granted")?,
        Err(_) => ContentInfo::from_der(der).context(MALFORMED)?,
    };
    let signed: SignedData = token.content.decode_as().context(MALFORMED)?;
    ensure(signed.encap_content_info.econtent_type == TST_INFO, MALFORMED)?;
    let content = signed.encap_content_info.econtent.as_ref().ok_or(MALFORMED)?.value();
    let (imprint, time) = read_info(content).context(MALFORMED)?;
    let digest = Hash::of_oid(imprint.hash_algorithm.oid)?.digest(stamped);
    ensure(imprint.hashed_message.as_bytes() == digest, "the timestamp is for another signature")?;
    let time = time?;

    let [signer] = signed.signer_infos.0.as_slice() else { return Err(MALFORMED.into()) };
    let embedded = signed.certificates.iter().flat_map(|set| set.0.iter()).take(MAX_CHAIN);
    let embedded = Vec::from_iter(embedded.filter_map(|choice| match choice {
        CertificateChoices::Certificate(it) => Certificate::from_der(&it.to_der().ok()?).ok(),
        CertificateChoices::Other(_) => None,
    }));
    let mut result = Err("no timestamp authority is trusted at that time".into());
    for authority in authorities.iter().filter(|authority| authority.window.contains(time)) {
        let trusted = &authority.certificates;
        let leaf = trusted.iter().chain(&embedded).find(|it| is_signer(it, &signer.sid));
        result = leaf.ok_or_else(|| "the timestamp is by an unknown authority".into()).and_then(
            |leaf| {
                let usages = leaf.extension::<ExtendedKeyUsage>()?;
                let may_stamp = usages.is_some_and(|it| it.0 == [*Purpose::TimeStamping.oid()]);
                ensure(may_stamp, "the timestamp's certificate is not for time stamping")?;
                leaf.chain(trusted, &embedded, Purpose::TimeStamping, time)?;
                check_signature(signer, leaf, content)
            },
        );
        if result.is_ok() {
            break;
        }
    }
    result.map(|()| time)
}

/// The imprint and the time of a TSTInfo. Its time may have a fraction of a second, which the
/// `GeneralizedTime` of X.509, and so `x509_tsp::TstInfo`, does not read.
fn read_info(der: &[u8]) -> x509_cert::der::Result<(MessageImprint, Result<i64>)> {
    let mut fields = SliceReader::new(AnyRef::from_der(der)?.value())?;
    let (_version, _policy): (u8, ObjectIdentifier) = (fields.decode()?, fields.decode()?);
    let imprint = fields.decode()?;
    let (_serial_number, time): (AnyRef<'_>, AnyRef<'_>) = (fields.decode()?, fields.decode()?);
    time.tag().assert_eq(Tag::GeneralizedTime)?;
    let time = jiff::fmt::strtime::parse("%Y%m%d%H%M%S%.fZ", time.value())
        .and_then(|time| jiff::tz::Offset::UTC.to_timestamp(time.to_datetime()?));
    Ok((imprint, time.map(|time| time.as_second()).context(MALFORMED)))
}

fn is_signer(certificate: &Certificate, id: &SignerIdentifier) -> bool {
    let body = &certificate.parsed.tbs_certificate;
    match id {
        SignerIdentifier::IssuerAndSerialNumber(id) => {
            id.issuer == body.issuer && id.serial_number == body.serial_number
        }
        SignerIdentifier::SubjectKeyIdentifier(id) => {
            matches!(certificate.extension::<SubjectKeyIdentifier>(), Ok(Some(own)) if own == *id)
        }
    }
}

/// The signature covers attributes, of which one is the hash of `content`.
fn check_signature(signer: &SignerInfo, leaf: &Certificate, content: &[u8]) -> Result<()> {
    let attributes = signer.signed_attrs.as_ref().ok_or(MALFORMED)?;
    let value_of = |oid| -> Result<&Any> {
        let attribute = attributes.iter().find(|attribute| attribute.oid == oid);
        Ok(attribute.and_then(|attribute| attribute.values.get(0)).ok_or(MALFORMED)?)
    };
    let hash = Hash::of_oid(signer.digest_alg.oid)?;
    let digest: OctetString =
        value_of(rfc5911::ID_MESSAGE_DIGEST)?.decode_as().context(MALFORMED)?;
    let is_of_content = digest.as_bytes() == hash.digest(content)
        && value_of(rfc5911::ID_CONTENT_TYPE)?.decode_as() == Ok(TST_INFO);
    ensure(is_of_content, "the timestamp's signature is for other content")?;
    let message = attributes.to_der().context(MALFORMED)?;
    let algorithm = &signer.signature_algorithm;
    let verified =
        leaf.key()?.verify_as(algorithm, Some(hash), &message, signer.signature.as_bytes());
    verified.context("the timestamp's signature")
}
