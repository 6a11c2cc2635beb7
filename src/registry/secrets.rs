//! Reads the Secrets that hold credentials and public keys. None of their data leaves the provider.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use usher_expr::api_path::is_name;
use usher_images::question::SecretName;

use super::{Fault, Inquiry, Result};
use crate::cluster::Resource;
use crate::cluster::memo::{FEW_SECONDS, Fetched, Key};

/// The keys of a Secret that are of use here.
const KEYS: [&str; 3] = [".dockerconfigjson", ".dockercfg", "cosign.pub"];

/// The texts in a Secret by their keys, or why it cannot be used.
pub type Read = Result<BTreeMap<&'static str, String>, String>;

fn texts(secret: &Value) -> BTreeMap<&'static str, String> {
    let text = |key: &str| {
        let at = |part: &str| secret.get(part)?.get(key)?.as_str();
        let decoded = || String::from_utf8(BASE64_STANDARD.decode(at("data")?).ok()?).ok();
        at("stringData").map(str::to_owned).or_else(decoded)
    };
    KEYS.into_iter().filter_map(|key| Some((key, text(key)?))).collect()
}

impl Inquiry<'_> {
    /// From the documents that were given, or else from the cluster. The error is that of an API
    /// server that has not answered.
    pub(super) async fn secret(&self, secret: &SecretName) -> Result<Read> {
        let confined_to = self.question.credentials.confined_to.as_deref();
        let name = &*secret.name;
        let namespace = Some(&*secret.namespace).filter(|it| !it.is_empty());
        let namespace =
            namespace.or(confined_to).unwrap_or(&self.registries.settings.secret_namespace);
        let unusable = |cause: &str| Err(format!("the Secret {namespace}/{name} {cause}"));
        if confined_to.is_some_and(|own| own != namespace) {
            return Ok(unusable("is outside the namespace of the policy"));
        }
        if !is_name(namespace) || !is_name(name) {
            return Ok(unusable("has no valid name"));
        }
        if let Some(given) = self.call.local_objects.get("Secret", namespace, name) {
            return Ok(Ok(texts(&serde_json::json!(given))));
        }
        let Some(cluster) = &self.registries.cluster else { return Ok(unusable("was not found")) };
        let fetch = async {
            let read = match cluster.get(&Resource::new("", "v1", "secrets", namespace), name).await
            {
                Ok(Some(secret)) => Ok(texts(&secret)),
                Ok(None) => unusable("was not found"),
                Err(error) if error.code == Some(403) => unusable("may not be read by usher"),
                Err(error) => {
                    return Err(Fault::Error(format!(
                        "failed to get the Secret {namespace}/{name}: {error}"
                    )));
                }
            };
            let bytes = read.iter().flat_map(BTreeMap::values).map(String::len).sum();
            Ok(Fetched::new(read, FEW_SECONDS, bytes))
        };
        let key = Key::of(&[namespace.as_bytes(), name.as_bytes()]);
        let read =
            self.registries.secrets.get_or_fetch(key, Duration::MAX, Box::pin(fetch)).await?;
        Ok(read.value.clone())
    }
}
