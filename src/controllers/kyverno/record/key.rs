//! The key that encrypts the confidential parts of GenerateRequests, and the Secret that holds it.
//!
//! The first replica to find no such Secret makes it. One that is deleted is restored by a replica
//! that knows the key.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::cluster::{ApiError, Resource, Selection, text_at};
use crate::controllers::install::Install;
use crate::controllers::wakeup::Wakeup;
use crate::controllers::{FailureLog, Latest, latest};

/// For how long a new process waits for the key before it does without.
const STARTING: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(2);

/// The key for the GenerateRequests of one installation.
#[derive(PartialEq, Eq)]
pub struct RecordKey([u8; 32]);

impl RecordKey {
    pub fn generate() -> Result<Self, getrandom::Error> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes)?;
        Ok(Self(bytes))
    }

    fn read(secret: &Value) -> Option<Self> {
        Some(Self(BASE64_STANDARD.decode(text_at(secret, "/data/key")).ok()?.try_into().ok()?))
    }

    /// HMAC-SHA-256. Each purpose has a label of its own.
    fn derive(&self, label: &str) -> [u8; 32] {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.0), label.as_bytes());
        tag.as_ref().try_into().unwrap_or_default()
    }

    /// The seed of `random`, from the one that is on record.
    pub fn derive_seed(&self, recorded: &str) -> [u8; 32] {
        self.derive(&format!("seed {recorded}"))
    }

    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&CHACHA20_POLY1305, &self.derive("seal")).ok().map(LessSafeKey::new)
    }

    /// The nonce and the encrypted `bytes` in base64. They decrypt only with the same `context`.
    pub fn encrypt(&self, context: &str, mut bytes: Vec<u8>) -> Option<String> {
        let mut nonce = [0; NONCE_LEN];
        getrandom::fill(&mut nonce).ok()?;
        let unique = Nonce::assume_unique_for_key(nonce);
        self.cipher()?.seal_in_place_append_tag(unique, Aad::from(context), &mut bytes).ok()?;
        Some(BASE64_STANDARD.encode([&nonce[..], &bytes].concat()))
    }

    /// Nothing if the text was encrypted with another key or context, or has been changed.
    pub fn decrypt(&self, context: &str, encrypted: &str) -> Option<Vec<u8>> {
        let mut bytes = BASE64_STANDARD.decode(encrypted).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        Some(self.cipher()?.open_in_place(nonce, Aad::from(context), rest).ok()?.to_vec())
    }
}

/// The key as this replica last saw it.
pub struct KeySource {
    key: Latest<RecordKey>,
    started: Instant,
    /// The namespace and the name of the Secret.
    secret: String,
}

impl KeySource {
    pub fn start(install: &Arc<Install>, tasks: &mut JoinSet<()>) -> Self {
        let namespace = &install.options.namespace;
        let name = format!("{}-generate-key", install.options.name);
        let secret = format!("{namespace}/{name}");
        let secrets = Resource::new("", "v1", "secrets", namespace);
        let stored = install.follow(Selection::named(secrets.clone(), "Secret", &name), tasks);
        let (sender, key) = watch::channel(None);
        let install = Arc::clone(install);
        tasks.spawn(async move {
            let mut failure_log =
                FailureLog::new("keep the Secret with the key of GenerateRequests");
            let mut wakeup = Wakeup::new(Duration::ZERO).on(&stored);
            let mut retry = None;
            loop {
                wakeup.wait(retry.take()).await;
                let Some(stored) = latest(&stored) else { continue };
                let kept = match stored.get(&name).map(RecordKey::read) {
                    Some(Some(key)) => {
                        sender.send_replace(Some(Arc::new(key)));
                        Ok(())
                    }
                    Some(None) => Err("its `key` is not 32 bytes long".to_owned().into()),
                    None => {
                        retry = Some(Instant::now() + RETRY);
                        let known = sender.borrow().clone();
                        store(&install, &secrets, &name, known).await
                    }
                };
                failure_log.check(kept);
            }
        });
        Self { key, started: Instant::now(), secret }
    }

    pub fn known(&self) -> Option<Arc<RecordKey>> {
        latest(&self.key)
    }

    /// It waits for the key only in the first seconds of the process.
    pub async fn get(&self) -> Result<Arc<RecordKey>, ApiError> {
        let mut key = self.key.clone();
        drop(timeout_at(self.started + STARTING, key.wait_for(Option::is_some)).await);
        self.known().ok_or_else(|| format!("usher cannot read the Secret {}", self.secret).into())
    }
}

/// The Secret is immutable, so of two replicas that apply one at once, the second fails.
async fn store(
    install: &Install,
    secrets: &Resource,
    name: &str,
    known: Option<Arc<RecordKey>>,
) -> Result<(), ApiError> {
    let key = known.map_or_else(|| RecordKey::generate().map(Arc::new), Ok);
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": install.metadata(name).await?,
        "immutable": true,
        "data": {"key": BASE64_STANDARD.encode(key.map_err(|error| error.to_string())?.0)},
    });
    match install.cluster.apply(secrets, &secret).await {
        Err(error) if !matches!(error.code, Some(409 | 422)) => Err(error),
        _ => Ok(()),
    }
}
