//! Encrypts the parts of a GenerateRequest from which a reader could learn a secret: the data of a
//! Secret, a seed that needs no key, and fingerprints against which a password could be guessed.
//!
//! What stays in clear is a valid record. A replica that cannot decrypt the rest still deletes objects
//! with their trigger, and leaves alone those whose values it could not make again.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use usher_core::reference::Reference;
use usher_core::request::Operation;
use usher_engine::changed_fields::ChangedFields;

use super::generate_request::{Entry, Record, RecordedRequest};
use super::key::{KeySource, RecordKey};
use crate::cluster::ApiError;

/// Stands in for a fingerprint, and equals none.
const HIDDEN: &str = "sealed";

/// What [`Entry::encrypted`] holds.
#[derive(Serialize, Deserialize)]
struct EncryptedEntry {
    request: Option<RecordedRequest>,
    trigger: String,
    lookups: BTreeMap<String, String>,
    /// `wanted` and `stored` of each object.
    objects: Vec<[String; 2]>,
}

/// What [`RecordedRequest::encrypted`] holds.
#[derive(Serialize, Deserialize)]
struct EncryptedRequest {
    review: String,
    changes: ChangedFields,
}

fn encrypt(key: &RecordKey, context: &str, value: &impl Serialize) -> Result<String, ApiError> {
    let encrypted = serde_json::to_vec(value).ok().and_then(|bytes| key.encrypt(context, bytes));
    encrypted.ok_or_else(|| "cannot encrypt a GenerateRequest".to_owned().into())
}

fn decrypt<T: DeserializeOwned>(key: &RecordKey, context: &str, encrypted: &str) -> Option<T> {
    let decrypted =
        key.decrypt(context, encrypted).and_then(|bytes| serde_json::from_slice(&bytes).ok());
    if decrypted.is_none() {
        tracing::warn!("a GenerateRequest is sealed with another key; what it hid is not restored");
    }
    decrypted
}

fn is_secret(object: &Reference) -> bool {
    object.kind == "Secret" && object.api_version == "v1"
}

/// Replaces a fingerprint, and gives it. An empty one has a meaning, and stays.
fn hide(fingerprint: &mut String) -> String {
    let stand_in = if fingerprint.is_empty() { "" } else { HIDDEN };
    std::mem::replace(fingerprint, stand_in.to_owned())
}

impl RecordedRequest {
    /// For a request about a Secret. `redacted` takes the place of its review.
    pub async fn encrypt(&mut self, redacted: String, key: &KeySource) -> Result<(), ApiError> {
        if self.review == redacted && self.changes.is_empty() {
            return Ok(());
        }
        let review = std::mem::replace(&mut self.review, redacted);
        let hidden = EncryptedRequest { review, changes: std::mem::take(&mut self.changes) };
        self.encrypted = encrypt(&*key.get().await?, &self.seed, &hidden)?;
        Ok(())
    }

    pub async fn decrypted(mut self, key: &KeySource) -> Result<Self, ApiError> {
        let encrypted = std::mem::take(&mut self.encrypted);
        if !encrypted.is_empty()
            && let Some(EncryptedRequest { review, changes }) =
                decrypt(&*key.get().await?, &self.seed, &encrypted)
        {
            self.review = review;
            self.changes = changes;
        }
        Ok(self)
    }
}

impl Entry {
    fn encrypt(
        &mut self,
        key: &RecordKey,
        record: &str,
        has_secret_trigger: bool,
    ) -> Result<(), ApiError> {
        let objects =
            self.objects.iter_mut().map(|it| [hide(&mut it.wanted), hide(&mut it.stored)]);
        let hidden = EncryptedEntry {
            objects: objects.collect(),
            request: self.request.take(),
            trigger: hide(&mut self.trigger),
            lookups: std::mem::take(&mut self.lookups),
        };
        self.encrypted = encrypt(key, record, &hidden)?;
        let quotes_secret =
            |it: &RecordedRequest| has_secret_trigger && it.review.contains("bject\":");
        let redacted = hidden.request.filter(|it| !self.is_random && !quotes_secret(it));
        let redacted = redacted.filter(|it| it.attachments.is_empty());
        let seed = RecordedRequest::new(Operation::Create).seed;
        self.request = redacted.map(|request| RecordedRequest { seed, keyed: true, ..request });
        Ok(())
    }

    fn decrypt(&mut self, key: &RecordKey, record: &str) {
        let Some(hidden) =
            decrypt::<EncryptedEntry>(key, record, &std::mem::take(&mut self.encrypted))
        else {
            return;
        };
        self.request = hidden.request;
        self.trigger = hidden.trigger;
        self.lookups = hidden.lookups;
        for (object, [wanted, stored]) in self.objects.iter_mut().zip(hidden.objects) {
            object.wanted = wanted;
            object.stored = stored;
        }
    }
}

impl Record {
    /// Marks each entry that must be encrypted. Any lookup may have given a Secret.
    pub fn mark_confidential(&mut self) {
        for entry in &mut self.status.rules {
            let objects = entry.objects.iter().map(|object| &object.reference);
            entry.is_confidential = entry.is_random
                || !entry.lookups.is_empty()
                || entry.request.as_ref().is_some_and(|request| !request.keyed)
                || objects.chain(&entry.sources).chain([&self.spec.resource]).any(is_secret);
        }
    }

    /// The record as it is to be stored. It needs the key only if an entry is confidential.
    pub async fn encrypted(&self, key: &KeySource) -> Result<Self, ApiError> {
        if !self.status.rules.iter().any(|entry| entry.is_confidential) {
            return Ok(self.clone());
        }
        self.encrypted_with(&*key.get().await?)
    }

    fn encrypted_with(&self, key: &RecordKey) -> Result<Self, ApiError> {
        let mut record = self.clone();
        for entry in record.status.rules.iter_mut().filter(|entry| entry.is_confidential) {
            entry.encrypt(key, &self.metadata.name, is_secret(&self.spec.resource))?;
        }
        Ok(record)
    }

    /// The record as it was before it was encrypted.
    pub async fn decrypted(self, key: &KeySource) -> Result<Self, ApiError> {
        if self.status.rules.iter().all(|entry| entry.encrypted.is_empty()) {
            return Ok(self);
        }
        Ok(self.decrypted_with(&*key.get().await?))
    }

    fn decrypted_with(mut self, key: &RecordKey) -> Self {
        for entry in self.status.rules.iter_mut().filter(|entry| !entry.encrypted.is_empty()) {
            entry.decrypt(key, &self.metadata.name);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::generate_request::Object;
    use super::*;

    fn record(is_random: bool) -> Record {
        let request = RecordedRequest { seed: "old-seed".to_owned(), ..RecordedRequest::default() };
        let objects = vec![Object { wanted: "print-1".to_owned(), ..Object::default() }];
        let mut record = Record::default();
        record.status.rules.push(Entry {
            request: Some(request),
            is_random,
            objects,
            ..Entry::default()
        });
        record.mark_confidential();
        record
    }

    #[test]
    fn an_encrypted_record_shows_no_seed_or_fingerprint_and_decrypts_with_its_key_alone() {
        let [key, other] = [(); 2].map(|()| RecordKey::generate().unwrap());
        for is_random in [true, false] {
            let encrypted = record(is_random).encrypted_with(&key).unwrap();
            let text = json!(encrypted).to_string();
            assert!(!text.contains("old-seed") && !text.contains("print-1"), "{text}");
            assert!(encrypted.clone().decrypted_with(&key) == record(is_random));

            let lost = encrypted.decrypted_with(&other).status.rules.remove(0);
            assert_eq!(lost.request.is_none(), is_random, "a password must not be made anew");
            assert_eq!([&*lost.objects[0].wanted, &lost.objects[0].stored], [HIDDEN, ""]);
        }
    }

    #[test]
    fn random_values_depend_on_the_key_unless_the_request_is_of_format_1() {
        let [key, other] = [(); 2].map(|()| RecordKey::generate().unwrap());
        let new = RecordedRequest::new(Operation::Create);
        assert_eq!(new.time_and_seed(Some(&key)).seed, new.time_and_seed(Some(&key)).seed);
        assert_ne!(new.time_and_seed(Some(&key)).seed, new.time_and_seed(Some(&other)).seed);

        let old = RecordedRequest { seed: "abc".to_owned(), ..RecordedRequest::default() };
        assert_eq!(
            old.time_and_seed(Some(&key)).seed[..4],
            [0xba, 0x78, 0x16, 0xbf],
            "SHA-256 of the seed"
        );
    }
}
