//! In-toto statements, and the DSSE envelopes that hold them.

use serde::Deserialize;
use serde_json::Value;

use crate::{Context, Result, ensure, from_base64};

const IN_TOTO: &str = "application/vnd.in-toto+json";

/// A DSSE envelope.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    pub payload_type: String,
    payload: String,
    pub signatures: Vec<EnvelopeSignature>,
}

/// One signature of an [`Envelope`].
#[derive(Deserialize)]
pub struct EnvelopeSignature {
    /// In base64.
    pub sig: String,
}

impl Envelope {
    pub fn payload(&self) -> Result<Vec<u8>> {
        from_base64(&self.payload, "invalid payload")
    }
}

/// The statement in a payload, and the annotations of its subject with the digest `digest`.
pub fn about(digest: &str, payload_type: &str, payload: &[u8]) -> Result<(Value, Value)> {
    ensure(payload_type == IN_TOTO, "invalid payloadType on envelope")?;
    let statement: Value = serde_json::from_slice(payload).context("invalid statement")?;
    let (algorithm, hex) = digest.split_once(':').unwrap_or_default();
    let subjects = statement.get("subject").and_then(Value::as_array).into_iter().flatten();
    let mut subjects = subjects.filter_map(|it| Some((it.get("digest")?.get(algorithm)?, it)));
    let (_, subject) =
        subjects.find(|(own, _)| *own == hex).ok_or("no matching subject digest found")?;
    let annotations = subject.get("annotations").cloned().unwrap_or_default();
    Ok((statement, annotations))
}
