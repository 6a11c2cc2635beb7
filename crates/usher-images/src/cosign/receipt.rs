//! The receipt that Rekor v1 gives for an entry, which a legacy signature carries as its `bundle`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::certificate::Certificate;
use crate::key::Scheme;
use crate::trust_root::LogKey;
use crate::{Context, Hash, PublicKey, Result, ensure, from_base64, to_base64};

const MALFORMED: &str = "invalid log entry";

/// An entry of the log, with the log's signature of it.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Receipt {
    signed_entry_timestamp: String,
    payload: Entry,
}

/// The fields are in the order of canonical JSON, in which the log signs them.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    body: String,
    integrated_time: i64,
    #[serde(rename = "logID")]
    log_id: String,
    log_index: i64,
}

/// What an entry must be about.
pub struct Logged<'l> {
    /// The signed bytes, or the whole of an envelope.
    pub content: &'l [u8],
    /// Absent for an envelope, which holds its signatures.
    pub signature: Option<&'l [u8]>,
    pub hash: Hash,
    pub key: &'l PublicKey,
    pub certificate: Option<&'l Certificate>,
}

impl Receipt {
    /// Those in Rekor's answer to a search.
    pub fn all_in(answer: &Value) -> Vec<Self> {
        let by_uuid = answer.as_array().into_iter().flatten().filter_map(Value::as_object);
        let read = |entry: &Value| {
            let signature = entry.pointer("/verification/signedEntryTimestamp")?.as_str()?;
            let payload = Entry::deserialize(entry).ok()?;
            Some(Self { signed_entry_timestamp: signature.to_owned(), payload })
        };
        by_uuid.flat_map(|entries| entries.values()).filter_map(read).collect()
    }

    /// The time at which a log with one of `keys` has taken `logged`.
    pub(super) fn verify(&self, logged: &Logged<'_>, keys: &[LogKey]) -> Result<i64> {
        let Entry { body, integrated_time: time, log_id, .. } = &self.payload;
        let is_its = |log: &&LogKey| hex::encode(&log.id) == *log_id && log.window.contains(*time);
        let key =
            &keys.iter().find(is_its).ok_or("rekor log public key not found for payload")?.key;
        let message = serde_json::to_vec(&self.payload).context(MALFORMED)?;
        let signature = from_base64(&self.signed_entry_timestamp, MALFORMED)?;
        let verified = key.verify(Scheme::X509, key.usual_hash(), &message, &signature);
        verified.context("unable to verify SET")?;
        let body = serde_json::from_slice(&from_base64(body, MALFORMED)?).context(MALFORMED)?;
        logged.check(&body).map(|()| *time)
    }
}

impl Logged<'_> {
    fn check(&self, body: &Value) -> Result<()> {
        let text =
            |pointer: &str| body.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (hash, signer) = match (text("/kind"), text("/apiVersion"), self.signature) {
            ("hashedrekord" | "rekord", "0.0.1", Some(signature)) => {
                let logged = from_base64(text("/spec/signature/content"), MALFORMED)?;
                ensure(
                    logged == signature,
                    "signature in bundle does not match signature being verified",
                )?;
                ("/spec/data/hash", "/spec/signature/publicKey/content")
            }
            ("dsse", "0.0.1", None) => ("/spec/envelopeHash", "/spec/signatures/0/verifier"),
            ("intoto", "0.0.1", None) => ("/spec/content/hash", "/spec/publicKey"),
            ("intoto", "0.0.2", None) => {
                ("/spec/content/hash", "/spec/content/envelope/signatures/0/publicKey")
            }
            _ => return Err("the log entry is of another kind than the signature".into()),
        };
        let algorithm = Hash::named(text(&format!("{hash}/algorithm"))).ok_or(MALFORMED)?;
        let is_of_content = algorithm.hex(self.content) == text(&format!("{hash}/value"));
        ensure(is_of_content, "the log entry is for other content")?;
        let signer = String::from_utf8(from_base64(text(signer), MALFORMED)?).context(MALFORMED)?;
        let is_its_signer = match (Certificate::from_pem(&signer), self.certificate) {
            (Ok(logged), Some(own)) => logged.der == own.der,
            (Ok(logged), None) => logged.key()? == *self.key,
            (Err(_), _) => PublicKey::from_pem(&signer)? == *self.key,
        };
        ensure(is_its_signer, "the log entry is for another key")
    }

    /// The body of `POST /api/v1/log/entries/retrieve`.
    pub(super) fn search(&self) -> Value {
        let of_certificate = |it: &Certificate| crate::key::to_pem("CERTIFICATE", &it.der);
        let signer = to_base64(self.certificate.map_or_else(|| self.key.to_pem(), of_certificate));
        let entry = |kind, spec| json!({"apiVersion": "0.0.1", "kind": kind, "spec": spec});
        let entries = if let Some(signature) = self.signature {
            let algorithm = format!("{:?}", self.hash).to_lowercase();
            let hash = json!({"algorithm": algorithm, "value": self.hash.hex(self.content)});
            let signature =
                json!({"content": to_base64(signature), "publicKey": {"content": signer}});
            vec![entry("hashedrekord", json!({"data": {"hash": hash}, "signature": signature}))]
        } else {
            let envelope = String::from_utf8_lossy(self.content);
            vec![
                entry(
                    "dsse",
                    json!({"proposedContent": {"envelope": envelope, "verifiers": [signer]}}),
                ),
                entry("intoto", json!({"content": {"envelope": envelope}, "publicKey": signer})),
            ]
        };
        json!({"entries": entries})
    }
}
