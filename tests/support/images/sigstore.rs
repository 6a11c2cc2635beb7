//! A private Sigstore: a certificate authority, a Rekor v1 log, a timestamp authority, and a TUF
//! repository that names them. Its clock is an hour behind, so its certificates have expired.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use serde_json::{Value, json};

use super::authority::Authority;
use super::timestamps::TimestampAuthority;
use super::{p256_key, sha256};
use crate::support::stand_in::{Asked, Response, StandIn, Transport, respond, respond_json};

pub struct Sigstore {
    pub at: SystemTime,
    pub fulcio: Authority,
    pub log_key: KeyPair,
    pub sct_key: KeyPair,
    pub timestamps: TimestampAuthority,
    /// By the canonical form of their bodies.
    entries: Mutex<BTreeMap<String, Value>>,
    /// The files of the TUF repository, by their paths.
    pub tuf: Mutex<BTreeMap<String, String>>,
}

fn canonical(mut json: Value) -> String {
    json.sort_all_objects();
    json.to_string()
}

pub fn public_pem(key: &KeyPair) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new("PUBLIC KEY", key.subject_public_key_info()), config)
}

impl Sigstore {
    /// The server has the log at its root, and `/timestamp` and `/tuf`.
    pub async fn start() -> (Arc<Self>, StandIn) {
        let sigstore = Arc::new(Self {
            at: SystemTime::now() - Duration::from_hours(1),
            fulcio: Authority::new("fulcio"),
            log_key: p256_key(),
            sct_key: p256_key(),
            timestamps: TimestampAuthority::new(),
            entries: Mutex::default(),
            tuf: Mutex::default(),
        });
        *sigstore.tuf.lock().unwrap() = sigstore.tuf_repository();
        let served = Arc::clone(&sigstore);
        let answer = move |asked| std::future::ready(served.answer(&asked));
        (sigstore, StandIn::start(Transport::Plain, answer).await)
    }

    fn answer(&self, asked: &Asked) -> Response {
        match &*asked.path {
            "/timestamp" => {
                let headers = [("content-type", "application/timestamp-reply")];
                respond(201, &headers, self.timestamps.answer(&asked.body, self.at))
            }
            "/api/v1/log/entries" => respond_json(201, &self.log(&asked.json())),
            "/api/v1/log/entries/retrieve" => {
                let entries = self.entries.lock().unwrap();
                let proposed = asked.json()["entries"].as_array().unwrap().clone();
                respond_json(
                    200,
                    &proposed.iter().filter_map(|it| entries.get(&body_of(it)).cloned()).collect(),
                )
            }
            path => match self.tuf.lock().unwrap().get(path.trim_start_matches("/tuf/")) {
                Some(file) => respond(200, &[], file.clone()),
                None => respond(404, &[], ""),
            },
        }
    }

    /// Each entry is the second of a tree of two.
    fn log(&self, proposed: &Value) -> Value {
        let body = body_of(proposed);
        let leaf = sha256(&[b"\0", body.as_bytes()].concat());
        let sibling = sha256(b"\0the first entry");
        let root = sha256(&[&[1], &sibling[..], &leaf].concat());
        let id = sha256(&self.log_key.subject_public_key_info());
        let note = format!("rekor.test - 1\n2\n{}\n", BASE64.encode(&root));
        let note_signature =
            BASE64.encode([&id[..4], &self.log_key.sign(note.as_bytes()).unwrap()].concat());
        let time = self.at.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
        let mut entry = json!({
            "body": BASE64.encode(&body), "integratedTime": time, "logID": hex::encode(id), "logIndex": 1,
        });
        entry["verification"] = json!({
            "signedEntryTimestamp": BASE64.encode(self.log_key.sign(entry.to_string().as_bytes()).unwrap()),
            "inclusionProof": {
                "logIndex": 1, "treeSize": 2, "rootHash": hex::encode(root), "hashes": [hex::encode(sibling)],
                "checkpoint": format!("{note}\n— rekor.test {note_signature}\n"),
            },
        });
        let by_uuid = json!({hex::encode(leaf): entry});
        self.entries.lock().unwrap().insert(body, by_uuid.clone());
        by_uuid
    }

    pub fn trusted_root(&self) -> String {
        let since = json!({"start": "2020-01-01T00:00:00Z"});
        let log = |key: &KeyPair| {
            let der = key.subject_public_key_info();
            json!([{
                "baseUrl": "https://rekor.test", "hashAlgorithm": "SHA2_256",
                "logId": {"keyId": BASE64.encode(sha256(&der))},
                "publicKey": {"rawBytes": BASE64.encode(der), "keyDetails": "PKIX_ECDSA_P256_SHA_256", "validFor": since},
            }])
        };
        let authority = |chain: String| {
            let all = pem::parse_many(chain).unwrap().into_iter();
            let all =
                Value::from_iter(all.map(|it| json!({"rawBytes": BASE64.encode(it.contents())})));
            json!([{
                "subject": {"commonName": "test"}, "uri": "https://sigstore.test", "validFor": since,
                "certChain": {"certificates": all},
            }])
        };
        let root = json!({
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "tlogs": log(&self.log_key),
            "ctlogs": log(&self.sct_key),
            "certificateAuthorities": authority(self.fulcio.chain()),
            "timestampAuthorities": authority(self.timestamps.chain()),
        });
        root.to_string()
    }

    /// One key has all roles.
    fn tuf_repository(&self) -> BTreeMap<String, String> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
        let public = json!({"keytype": "ed25519", "scheme": "ed25519", "keyval": {"public": hex::encode(key.der_bytes())}});
        let id = hex::encode(sha256(canonical(public.clone()).as_bytes()));
        let role = |name: &str, mut signed: Value| {
            let common = json!({"_type": name, "spec_version": "1.0", "version": 1, "expires": "2100-01-01T00:00:00Z"});
            signed.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
            let signature = hex::encode(key.sign(canonical(signed.clone()).as_bytes()).unwrap());
            json!({"signed": signed, "signatures": [{"keyid": id, "sig": signature}]}).to_string()
        };
        let describe = |text: &str| json!({"length": text.len(), "hashes": {"sha256": hex::encode(sha256(text.as_bytes()))}});
        let targets = [
            ("trusted_root.json", self.trusted_root()),
            ("fulcio_v1.crt.pem", self.fulcio.chain()),
            ("rekor.pub", public_pem(&self.log_key)),
            ("ctfe.pub", public_pem(&self.sct_key)),
        ];
        let roles = ["root", "snapshot", "targets", "timestamp"]
            .map(|name| (name, json!({"keyids": [id], "threshold": 1})));
        let root = role(
            "root",
            json!({"consistent_snapshot": false, "keys": {&id: public}, "roles": Value::from_iter(roles)}),
        );
        let described =
            Value::from_iter(targets.iter().map(|(name, text)| (*name, describe(text))));
        let listing = role("targets", json!({"targets": described}));
        let meta = |name: &str, text: &str| {
            let mut described = describe(text);
            described["version"] = 1.into();
            json!({"meta": {name: described}})
        };
        let snapshot = role("snapshot", meta("targets.json", &listing));
        let timestamp = role("timestamp", meta("snapshot.json", &snapshot));
        let metadata = [
            ("1.root.json", root.clone()),
            ("root.json", root),
            ("targets.json", listing),
            ("snapshot.json", snapshot),
            ("timestamp.json", timestamp),
        ];
        let targets = targets.map(|(name, text)| (format!("targets/{name}"), text));
        metadata.map(|(name, text)| (name.to_owned(), text)).into_iter().chain(targets).collect()
    }
}

/// The canonical form in which Rekor stores an entry that is proposed.
fn body_of(proposed: &Value) -> String {
    let Some(content) = proposed["spec"].get("proposedContent") else {
        return canonical(proposed.clone());
    };
    let text = content["envelope"].as_str().unwrap();
    let envelope: Value = serde_json::from_str(text).unwrap();
    let hash = |bytes: &[u8]| json!({"algorithm": "sha256", "value": hex::encode(sha256(bytes))});
    let spec = json!({
        "envelopeHash": hash(text.as_bytes()),
        "payloadHash": hash(&BASE64.decode(envelope["payload"].as_str().unwrap()).unwrap()),
        "signatures": [{"signature": envelope["signatures"][0]["sig"], "verifier": content["verifiers"][0]}],
    });
    canonical(json!({"apiVersion": "0.0.1", "kind": "dsse", "spec": spec}))
}
