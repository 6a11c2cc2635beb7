//! The provider that answers questions about images: digests, metadata, signatures and attestations.
//!
//! What it has verified is kept by all that the verdict depends on: the digest, the credentials, and
//! the attestor with its keys and its trust root as they are now. A tag is never kept.

mod amazon;
mod auth;
mod azure;
mod cosign;
mod google;
mod keychain;
mod kms;
mod metadata;
mod notary;
mod oci;
mod repository;
mod secrets;
mod trust;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use futures::future::BoxFuture;
use serde_json::{Value, json};
use usher_core::json::{Arena, OwnedJson};
use usher_core::text::shorten;
use usher_images::Invalid;
use usher_images::question::{self, Attestor, CredentialProvider, Question, SecretName, Topic};

use self::keychain::Login;
use self::repository::Repository;
pub use self::trust::OperatorTrust;
use crate::cluster::Cluster;
use crate::cluster::http::{Http, HttpError, HttpRequest, HttpResponse, Origin, Url};
use crate::cluster::memo::{FEW_SECONDS, Fetched, Key, Memo};
use crate::cluster::provider::{Answer, Provider, ProviderCall};

/// For all that one question downloads.
const MAX_DOWNLOAD: usize = 64 << 20;
/// A rule that fails asks again for a recent answer. So this only spares the calls for an attestor that
/// a rule can do without, such as a key that has been rotated out.
const FAILURE_LIFETIME: Duration = Duration::from_mins(5);

/// What the operator has set for registries.
#[derive(Clone)]
pub struct Settings {
    /// The namespace of a Secret that is named without one.
    pub secret_namespace: String,
    /// Pull Secrets for all cluster-wide policies.
    pub secrets: Vec<SecretName>,
    /// Likewise.
    pub providers: Vec<CredentialProvider>,
    /// How long what has been verified is kept.
    pub cache_lifetime: Duration,
    pub trust: OperatorTrust,
}

/// Why a question has no positive answer.
#[derive(Clone, Debug, thiserror::Error)]
enum Fault {
    /// What is asked for is not there, or does not hold. The rule fails.
    #[error("{0}")]
    Failure(String),
    /// It could not be found out. The failure policy decides.
    #[error("{0}")]
    Error(String),
}

type Result<T, E = Fault> = std::result::Result<T, E>;

impl From<Invalid> for Fault {
    fn from(invalid: Invalid) -> Self {
        Self::Failure(invalid.0)
    }
}

impl Fault {
    /// For what a policy needs to judge anything, such as a key: without it there is no verdict.
    fn into_error(self, doing: &str) -> Self {
        Self::Error(format!("{doing}: {self}"))
    }
}

/// A positive answer.
struct Found {
    json: Value,
    /// When it stops holding, in seconds since 1970, if that is known.
    expires: Option<i64>,
}

impl From<Value> for Found {
    fn from(json: Value) -> Self {
        Self { json, expires: None }
    }
}

/// Answers the questions of [`usher_images::question`].
pub struct Registries {
    settings: Settings,
    http: Arc<Http>,
    cluster: Option<Cluster>,
    answers: Memo<Answer, Fault>,
    /// Manifests and blobs.
    contents: Memo<oci::Content, Fault>,
    /// Tokens, keys from a KMS, and the schemes of allowed hosts.
    texts: Memo<String, Fault>,
    logins: Memo<Option<Login>, Fault>,
    secrets: Memo<secrets::Read, Fault>,
    /// Those of the hosts in `--allow-registry` that have answered over TLS.
    tls_hosts: std::sync::Mutex<foldhash::HashSet<String>>,
    trust_roots: Memo<trust::Loaded, Fault>,
    /// What each TUF repository has shown, so that it cannot go back to older metadata.
    tuf_stores: quick_cache::sync::Cache<Key, Arc<sigstore_tuf::MemoryStore>>,
}

impl Registries {
    pub fn new(settings: Settings, http: Arc<Http>, cluster: Option<Cluster>) -> Self {
        Self {
            settings,
            http,
            cluster,
            answers: Memo::new(32 << 20),
            contents: Memo::new(8 << 20),
            texts: Memo::new(4 << 20),
            logins: Memo::new(1 << 20),
            secrets: Memo::new(4 << 20),
            tls_hosts: Default::default(),
            trust_roots: Memo::new(4 << 20),
            tuf_stores: quick_cache::sync::Cache::new(16),
        }
    }
}

impl Provider for Registries {
    fn name(&self) -> &'static str {
        question::PROVIDER
    }

    fn answer(
        self: Arc<Self>,
        call: ProviderCall,
    ) -> BoxFuture<'static, Result<Fetched<Answer>, String>> {
        Box::pin(async move {
            let question =
                serde_json::from_str(&call.question).map_err(|error| error.to_string())?;
            let inquiry = Inquiry::new(&self, call, question);
            let answer = inquiry.answer().await;
            let Inquiry { call, question, outdated_root, .. } = inquiry;
            if let Some(source) = outdated_root.into_inner() {
                tokio::spawn(async move {
                    Inquiry::new(&self, call, question).refresh_trust_root(&source).await;
                });
            }
            match answer {
                Ok(fetched) => Ok(fetched),
                Err(Fault::Failure(cause)) => failure(&cause, FEW_SECONDS),
                Err(Fault::Error(cause)) => Err(cause),
            }
        })
    }
}

/// The work on one question.
struct Inquiry<'r> {
    registries: &'r Registries,
    call: ProviderCall,
    question: Question,
    downloaded: AtomicUsize,
    /// A trust root that is to be read again once the question is answered.
    outdated_root: std::sync::OnceLock<question::TrustRootSource>,
}

impl<'r> Inquiry<'r> {
    fn new(registries: &'r Registries, call: ProviderCall, question: Question) -> Self {
        let (downloaded, outdated_root) = Default::default();
        Self { registries, call, question, downloaded, outdated_root }
    }

    async fn answer(&self) -> Result<Fetched<Answer>> {
        let Question { image, topic, .. } = &self.question;
        let keychain = &self.keychain().await?;
        let open = || Repository::of_image(self, keychain, image);
        if let Topic::Digest = topic {
            let (repository, reference) = open()?;
            let digest = repository.resolve(&reference).await?;
            return to_answer(&json!({"digest": digest}), Duration::ZERO).map_err(Fault::Error);
        }
        let attestor = match topic {
            Topic::Signature(Attestor::Cosign(it))
            | Topic::Attestations(Attestor::Cosign(it), _)
            | Topic::Blob(it, _) => Some(self.resolve_attestor(it).await?),
            _ => None,
        };
        let attestor_key = attestor.as_ref().map_or(&[][..], |it| it.key.as_bytes());
        let key = Key::of(&[self.call.question.as_bytes(), keychain.key.as_bytes(), attestor_key]);
        let find = async {
            let wanted =
                if let Topic::Attestations(_, wanted) = topic { Some(&**wanted) } else { None };
            let found = match (topic, &attestor) {
                (Topic::Blob(_, blob), Some(attestor)) => attestor.verify_blob(blob)?,
                (_, Some(attestor)) => {
                    let (repository, digest) = open()?;
                    attestor.verify(&repository, &digest, wanted).await?
                }
                (
                    Topic::Signature(Attestor::Notary(it))
                    | Topic::Attestations(Attestor::Notary(it), _),
                    _,
                ) => {
                    let (repository, digest) = open()?;
                    notary::verify(it, &repository, &digest, wanted).await?
                }
                (Topic::Documents, _) => {
                    let (repository, digest) = open()?;
                    metadata::documents(&repository, &digest).await?.into()
                }
                _ => {
                    let (repository, digest) = open()?;
                    metadata::describe(&repository, &digest).await?.into()
                }
            };
            let left =
                found.expires.map(|at| Duration::from_secs(u64::try_from(at - now()).unwrap_or(0)));
            let lifetime =
                self.registries.settings.cache_lifetime.min(left.unwrap_or(Duration::MAX));
            to_answer(&found.json, lifetime).map_err(Fault::Error)
        };
        let find = async {
            match find.await {
                Err(Fault::Failure(cause)) => {
                    failure(&cause, FAILURE_LIFETIME).map_err(Fault::Error)
                }
                other => other,
            }
        };
        let found =
            self.registries.answers.get_or_fetch(key, self.call.max_age, Box::pin(find)).await?;
        Ok(Fetched { value: Arc::clone(&found.value), ..*found })
    }

    /// Who has chosen a URL that the policy gives.
    fn policy_origin(&self) -> Origin {
        if self.is_confined() { Origin::NamespacedPolicy } else { Origin::Policy }
    }

    fn is_confined(&self) -> bool {
        self.question.credentials.confined_to.is_some()
    }

    /// The answer, of any status.
    async fn try_send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let left = MAX_DOWNLOAD.saturating_sub(self.downloaded.load(Ordering::Relaxed));
        let request = HttpRequest { limit: request.limit.min(left), ..request };
        let response = self.registries.http.send(request, &self.call.bytes).await?;
        self.downloaded.fetch_add(response.body.len(), Ordering::Relaxed);
        Ok(response)
    }

    async fn send(&self, request: HttpRequest) -> Result<HttpResponse> {
        let url = request.url.clone();
        self.try_send(request).await.map_err(|error| fault(&url, &error))
    }

    /// The body of an answer that is a success. Anything else is an error.
    async fn fetch(&self, request: HttpRequest) -> Result<Vec<u8>> {
        let url = request.url.clone();
        let response = self.send(request).await?;
        if response.status.is_success() {
            return Ok(response.body);
        }
        Err(Fault::Error(format!("{}: HTTP {}", shown(&url), response.status)))
    }

    async fn fetch_json(&self, request: HttpRequest) -> Result<Value> {
        let url = request.url.clone();
        let json = serde_json::from_slice(&self.fetch(request).await?);
        json.map_err(|_| Fault::Error(format!("{}: the answer is no JSON", shown(&url))))
    }
}

/// What is too large is a failure, since a registry could otherwise have any image let through under
/// a failure policy of `Ignore` while it seems to be up.
fn fault(url: &Url, error: &HttpError) -> Fault {
    match error {
        HttpError::Refused(cause) => Fault::Error(cause.clone()),
        HttpError::TooLarge(_) => Fault::Failure(format!("{}: {error}", shown(url))),
        _ => Fault::Error(format!("{}: {error}", shown(url))),
    }
}

/// Without the query, which may hold a credential.
fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), shorten(url.path(), 300))
}

fn parse_url(text: &str) -> Result<Url> {
    Url::parse(text)
        .map_err(|error| Fault::Error(format!("{:?} is no URL: {error}", shorten(text, 100))))
}

/// The text at a JSON pointer in an answer.
fn text_at<'v>(answer: &'v Value, pointer: &str) -> Result<&'v str> {
    let text = answer.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
    text.ok_or_else(|| {
        Fault::Error(format!("the answer has no {}", pointer.trim_start_matches('/')))
    })
}

/// A variable of usher's environment that is not empty.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

async fn read_token_file(path: &str) -> Result<String> {
    let text = tokio::fs::read_to_string(path).await;
    Ok(text.map_err(|error| Fault::Error(format!("{path}: {error}")))?.trim().to_owned())
}

/// A text that is kept for a little less than the `expires_in` of `answer`, or than `otherwise` seconds.
fn expiring(text: String, answer: &Value, otherwise: u64) -> Fetched<String> {
    let seconds = answer.get("expires_in").and_then(Value::as_u64).unwrap_or(otherwise);
    let bytes = text.len();
    Fetched::new(text, Duration::from_secs(seconds.min(3600)) * 9 / 10, bytes)
}

fn now() -> i64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    i64::try_from(elapsed.as_secs()).unwrap_or(i64::MAX)
}

/// Runs what computes for long, without holding up the other tasks of this thread.
fn compute<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}

fn failure(cause: &str, lifetime: Duration) -> Result<Fetched<Answer>, String> {
    to_answer(&json!({"failure": shorten(cause, 2048)}), lifetime)
}

/// It goes through usher's own parser, which bounds its depth and size.
fn to_answer(json: &Value, lifetime: Duration) -> Result<Fetched<Answer>, String> {
    let arena = Arena::new();
    let text = json.to_string();
    let parsed = usher_core::json::parse(&arena, &text).map_err(|error| error.to_string())?;
    let answer = OwnedJson::new(parsed);
    let at = Instant::now();
    Ok(Fetched { bytes: answer.bytes(), value: Arc::new(answer), at, expires: at + lifetime })
}
