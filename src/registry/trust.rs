//! Finds the trust root of an attestor: built in, given, or from a TUF repository.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::StatusCode;
use sigstore_trust_root::SigstoreInstance;
use sigstore_tuf::transport::FetchFuture;
use sigstore_tuf::{Error as TufError, Updater};
use usher_images::TrustRoot;
use usher_images::question::TrustRootSource;

use super::{Fault, Inquiry, Result, parse_url, shown};
use crate::cluster::http::{Http, HttpRequest, Origin, Url};
use crate::cluster::memo::{Fetched, Key};
use crate::fair::{Allowance, Claim};

const REFRESH: Duration = Duration::from_hours(1);
/// How long a trust root is still used while its source cannot be read.
const LIFETIME: Duration = Duration::from_hours(24);
const REFRESH_TIME: Duration = Duration::from_secs(30);
const MAX_TUF_BYTES: usize = 16 << 20;

/// The trust root of the policies that name none.
#[derive(Clone, Default)]
pub enum OperatorTrust {
    /// That of Sigstore's public instance, as usher was built with it.
    #[default]
    BuiltIn,
    /// A `trusted_root.json`.
    File(PathBuf),
    /// A TUF repository, and the file with its `root.json` unless that is Sigstore's.
    Tuf(Url, Option<PathBuf>),
}

/// A trust root, and what tells it from others.
pub struct Loaded {
    pub root: TrustRoot,
    pub key: Key,
}

impl Loaded {
    fn new(root: TrustRoot, source: &[u8]) -> Fetched<Self> {
        Fetched::new(Self { root, key: Key::of(&[source]) }, LIFETIME, 2 * source.len())
    }

    fn from_json(json: &[u8]) -> Result<Fetched<Self>> {
        Ok(Self::new(TrustRoot::from_json(&String::from_utf8_lossy(json))?, json))
    }
}

async fn read_file(path: impl AsRef<std::path::Path>) -> Result<Vec<u8>> {
    let path = path.as_ref();
    tokio::fs::read(path)
        .await
        .map_err(|error| Fault::Error(format!("{}: {error}", path.display())))
}

impl Inquiry<'_> {
    /// One that is due to be read again is still used, so that a source which hangs holds up no request.
    pub(super) async fn trust_root(
        &self,
        source: &TrustRootSource,
    ) -> Result<Arc<Fetched<Loaded>>> {
        let key = self.key_of(source);
        let roots = &self.registries.trust_roots;
        if let Some(known) = roots.value(key, LIFETIME) {
            if roots.get(key, REFRESH).is_none() {
                self.outdated_root.get_or_init(|| source.clone());
            }
            return Ok(known);
        }
        let loaded = roots.get_or_fetch(key, REFRESH, Box::pin(self.load(source, key))).await;
        loaded.map_err(|cause| cause.into_error("failed to get the trust root"))
    }

    pub(super) async fn refresh_trust_root(&self, source: &TrustRootSource) {
        let key = self.key_of(source);
        let load = Box::pin(self.load(source, key));
        let refreshed = self.registries.trust_roots.get_or_fetch(key, REFRESH, load);
        drop(tokio::time::timeout(REFRESH_TIME, refreshed).await);
    }

    fn key_of(&self, source: &TrustRootSource) -> Key {
        Key::of(&[serde_json::json!([source, self.is_confined()]).to_string().as_bytes()])
    }

    async fn load(&self, source: &TrustRootSource, key: Key) -> Result<Fetched<Loaded>> {
        let sigstore = SigstoreInstance::PublicGood;
        let operator = &self.registries.settings.trust;
        match (source, operator) {
            (TrustRootSource::Inline(json), _) => Loaded::from_json(json.as_bytes()),
            (TrustRootSource::Operator, OperatorTrust::BuiltIn) => {
                Ok(Loaded::new(TrustRoot::built_in()?, b"built in"))
            }
            (TrustRootSource::Operator, OperatorTrust::File(path)) => {
                Loaded::from_json(&read_file(path).await?)
            }
            (TrustRootSource::Operator, OperatorTrust::Tuf(mirror, root)) => {
                let root = match root {
                    Some(path) => read_file(path).await?,
                    None => sigstore.tuf_root().to_vec(),
                };
                self.load_by_tuf(Origin::Operator, mirror, &root, key).await
            }
            (TrustRootSource::Tuf { mirror, root, root_path }, _) => {
                let mirror =
                    parse_url(if mirror.is_empty() { sigstore.tuf_url() } else { mirror })?;
                let is_operators = matches!(operator, OperatorTrust::Tuf(own, _) if *own == mirror);
                let origin = if is_operators { Origin::Operator } else { self.policy_origin() };
                let root = if !root_path.is_empty() && self.is_confined() {
                    return Err(Fault::Error(
                        "a namespaced policy may not name a file in tuf.root.path".to_owned(),
                    ));
                } else if !root_path.is_empty() {
                    read_file(root_path).await?
                } else if !root.is_empty() {
                    let decoded = BASE64_STANDARD.decode(root.replace(char::is_whitespace, ""));
                    decoded.map_err(|error| Fault::Error(format!("tuf.root.data: {error}")))?
                } else if mirror == parse_url(sigstore.tuf_url())?
                    && self.registries.http.check_allowed(origin, &mirror).is_err()
                {
                    return Ok(Loaded::new(TrustRoot::built_in()?, b"built in"));
                } else {
                    sigstore.tuf_root().to_vec()
                };
                self.load_by_tuf(origin, &mirror, &root, key).await
            }
        }
    }

    async fn load_by_tuf(
        &self,
        origin: Origin,
        mirror: &Url,
        root: &[u8],
        key: Key,
    ) -> Result<Fetched<Loaded>> {
        let failed = |error: TufError| Fault::Error(format!("TUF at {}: {error}", shown(mirror)));
        let repository = Mirror {
            http: Arc::clone(&self.registries.http),
            origin,
            base: mirror.as_str().trim_end_matches('/').to_owned(),
            bytes: Allowance::new(MAX_TUF_BYTES).claim(None),
        };
        let store = self
            .registries
            .tuf_stores
            .get_or_insert_with(&key, || Result::<_>::Ok(Arc::default()))?;
        // The words of a parser could quote a file that a policy has named.
        let updater = Updater::new(repository, root)
            .map_err(|_| Fault::Error("the root is no valid root.json of TUF".to_owned()));
        let mut updater = updater?.with_store(store);
        let now = SystemTime::now().try_into().unwrap_or_default();
        updater.refresh(now).await.map_err(failed)?;
        let or_empty = |target| match target {
            Err(TufError::TargetNotFound(_)) => Ok(Vec::new()),
            other => other.map_err(failed),
        };
        let json = or_empty(updater.get_target("trusted_root.json", now).await)?;
        if !json.is_empty() {
            return Loaded::from_json(&json);
        }
        // An older instance has a target for each of its keys.
        let mut pems =
            ["fulcio_intermediate_v1.crt.pem", "fulcio_v1.crt.pem", "rekor.pub", "ctfe.pub"]
                .map(str::to_owned);
        for pem in &mut pems {
            *pem = String::from_utf8_lossy(&or_empty(updater.get_target(pem, now).await)?)
                .into_owned();
        }
        let [intermediate, root, log_keys, sct_keys] = &pems;
        let root = TrustRoot::from_pem(&format!("{intermediate}\n{root}"), log_keys, sct_keys)?;
        Ok(Loaded::new(root, pems.concat().as_bytes()))
    }
}

/// A TUF repository, read under usher's own rules for calls.
struct Mirror {
    http: Arc<Http>,
    origin: Origin,
    base: String,
    bytes: Claim,
}

impl Mirror {
    async fn get(&self, path: String, limit: u64) -> sigstore_tuf::Result<Option<Vec<u8>>> {
        let failed =
            |cause: &dyn std::fmt::Display| TufError::transport(format!("{path}: {cause}"));
        let url = Url::parse(&format!("{}/{path}", self.base)).map_err(|error| failed(&error))?;
        let request = HttpRequest {
            limit: usize::try_from(limit).unwrap_or(usize::MAX),
            ..HttpRequest::get(self.origin, url)
        };
        let response =
            self.http.send(request, &self.bytes).await.map_err(|error| failed(&error))?;
        match response.status {
            StatusCode::OK => Ok(Some(response.body)),
            // A bucket answers 403 for a file that it lacks.
            StatusCode::NOT_FOUND | StatusCode::FORBIDDEN => Ok(None),
            status => Err(failed(&format_args!("HTTP {status}"))),
        }
    }
}

impl sigstore_tuf::Repository for Mirror {
    fn fetch_metadata<'a>(&'a self, name: &'a str, max_length: u64) -> FetchFuture<'a> {
        Box::pin(self.get(name.to_owned(), max_length))
    }

    fn fetch_target<'a>(&'a self, path: &'a str, max_length: u64) -> FetchFuture<'a> {
        Box::pin(self.get(format!("targets/{path}"), max_length))
    }
}
