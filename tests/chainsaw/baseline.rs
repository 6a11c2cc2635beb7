//! What etcd holds before the first test, and the way back to it.
//!
//! Chainsaw's own clean-up waits at least five seconds for each namespace, and misses what scripts
//! and controllers have made. Deleting in etcd takes milliseconds, and every watch still sees it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::control_plane::ControlPlane;
use crate::support::installation::Installation;

/// What the control plane and usher add for themselves as they run.
const KEPT_PREFIXES: [&str; 4] =
    ["leases/", "masterleases/", "ranges/", "serviceaccounts/kube-system/"];
/// usher's definitions.
const KEPT_SUFFIXES: [&str; 2] = [".kyverno.io", ".wgpolicyk8s.io"];
/// Where tests edit objects that were there before them.
const RESTORED_PREFIXES: [&str; 2] = ["namespaces/", "configmaps/"];

/// The value of each key below `/registry/`, in base64.
pub struct Baseline(BTreeMap<String, Value>);

impl Baseline {
    pub async fn take(plane: &ControlPlane) -> Self {
        Self(read(plane, "", false).await)
    }

    /// Deletes the new objects whose key `is_chosen`. Gives those keys.
    pub async fn remove_new(
        &self,
        installation: &Installation,
        is_chosen: fn(&str) -> bool,
    ) -> Vec<String> {
        let is_kept = |key: &str| {
            self.0.contains_key(key)
                || KEPT_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
                || key.starts_with("api")
                    && KEPT_SUFFIXES.iter().any(|suffix| key.ends_with(suffix))
        };
        let keys = read(&installation.plane, "", true).await.into_keys();
        let keys: Vec<_> = keys.filter(|key| is_chosen(key) && !is_kept(key)).collect();
        for key in &keys {
            // Only the API server can free a Service's node ports.
            if let Some((namespace, name)) =
                key.strip_prefix("services/specs/").and_then(|it| it.split_once('/'))
            {
                let path = format!("/api/v1/namespaces/{namespace}/services/{name}");
                let request = hyper::Request::delete(path).body(Vec::new()).unwrap();
                let _ = installation.client.request_text(request).await;
            }
            installation.plane.etcd("kv/deleterange", &json!({"key": encode(key)})).await;
        }
        keys
    }

    pub async fn undo_edits(&self, plane: &ControlPlane) {
        for prefix in RESTORED_PREFIXES {
            let stored = read(plane, prefix, false).await;
            for (key, value) in self.0.iter().filter(|(key, _)| key.starts_with(prefix)) {
                if stored.get(key) != Some(value) {
                    plane.etcd("kv/put", &json!({"key": encode(key), "value": value})).await;
                }
            }
        }
    }
}

fn encode(key: &str) -> String {
    BASE64_STANDARD.encode(format!("/registry/{key}"))
}

async fn read(plane: &ControlPlane, prefix: &str, keys_only: bool) -> BTreeMap<String, Value> {
    let end = encode(&format!("{prefix}{}", char::MAX));
    let request = json!({"key": encode(prefix), "range_end": end, "keys_only": keys_only});
    let found = plane.etcd("kv/range", &request).await;
    let entry = |pair: &Value| {
        let key = BASE64_STANDARD.decode(pair["key"].as_str().unwrap()).unwrap();
        (String::from_utf8_lossy(&key).replacen("/registry/", "", 1), pair["value"].clone())
    };
    found["kvs"].as_array().into_iter().flatten().map(entry).collect()
}
