//! Finds the public key that a policy names, in a Secret or in a KMS. Signatures are checked here, and
//! never by the KMS.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use usher_core::text::shorten;
use usher_images::question::SecretName;
use usher_images::{Hash, PublicKey};

use super::{Fault, Inquiry, Result, parse_url, text_at, variable};
use crate::cluster::http::{HttpRequest, Origin};
use crate::cluster::memo::{Fetched, Key};

const LIFETIME: Duration = Duration::from_mins(5);

/// The hash in the name of an algorithm, such as `ECDSA_SHA_384` or `EC_SIGN_P256_SHA256`.
pub fn hash_in(algorithm: &str) -> Option<Hash> {
    Hash::named(&format!("sha{}", algorithm.rsplit_once("SHA")?.1.trim_start_matches('_')))
}

impl Inquiry<'_> {
    /// The key in PEM, and the hash to use with it. A KMS may say which that is.
    pub(super) async fn public_key(&self, reference: &str, hash: Hash) -> Result<(String, Hash)> {
        let reference = reference.trim();
        let Some((scheme, rest)) =
            reference.split_once("://").filter(|_| !reference.starts_with('-'))
        else {
            return Ok((reference.to_owned(), hash));
        };
        let found = if scheme == "k8s" {
            self.key_in_secret(rest, hash).await
        } else {
            self.key_in_kms(scheme, rest, hash).await
        };
        found.map_err(|cause| {
            cause.into_error(&format!("failed to load public key from {}", shorten(reference, 200)))
        })
    }

    async fn key_in_secret(&self, name: &str, hash: Hash) -> Result<(String, Hash)> {
        let mut texts = self.secret(&SecretName::parse(name)).await?.map_err(Fault::Error)?;
        let pem = texts
            .remove("cosign.pub")
            .ok_or_else(|| Fault::Error("the Secret has no cosign.pub".to_owned()))?;
        Ok((pem, hash))
    }

    async fn key_in_kms(&self, scheme: &str, rest: &str, hash: Hash) -> Result<(String, Hash)> {
        if self.is_confined() {
            return Err(Fault::Error(
                "a namespaced policy may not use usher's identity at a KMS".to_owned(),
            ));
        }
        let is_plain = |part: &str| {
            part != ".."
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
        };
        if !rest.split('/').all(is_plain) {
            return Err(Fault::Error("that is no valid name of a key".to_owned()));
        }
        let fetch = async {
            let (key, own_hash) = match scheme {
                "awskms" => self.aws_key(rest).await?,
                "gcpkms" => self.google_key(rest).await?,
                "azurekms" => self.azure_key(rest).await?,
                "hashivault" | "openbao" => (self.vault_key(rest).await?, None),
                _ => return Err(Fault::Error(format!("{scheme}:// is no KMS that usher knows"))),
            };
            let text = serde_json::json!([key.to_pem(), own_hash]).to_string();
            Ok(Fetched::new(text, LIFETIME, 1024))
        };
        let key = Key::of(&["kms", scheme, rest].map(str::as_bytes));
        let found = self.registries.texts.get_or_fetch(key, Duration::MAX, Box::pin(fetch)).await?;
        let (pem, own_hash): (String, Option<Hash>) =
            serde_json::from_str(&found.value).map_err(|error| Fault::Error(error.to_string()))?;
        Ok((pem, own_hash.unwrap_or(hash)))
    }

    /// The newest version of a key in Vault's transit engine.
    async fn vault_key(&self, name: &str) -> Result<PublicKey> {
        let setting =
            |name| variable(&format!("VAULT_{name}")).or_else(|| variable(&format!("BAO_{name}")));
        let required =
            |name| setting(name).ok_or_else(|| Fault::Error(format!("VAULT_{name} is not set")));
        let engine = variable("TRANSIT_SECRET_ENGINE_PATH").unwrap_or_else(|| "transit".to_owned());
        let url = parse_url(&format!(
            "{}/v1/{engine}/keys/{name}",
            required("ADDR")?.trim_end_matches('/')
        ))?;
        let request =
            HttpRequest::get(Origin::Operator, url).with("x-vault-token", &required("TOKEN")?);
        let request = setting("NAMESPACE")
            .iter()
            .fold(request, |it, namespace| it.with("x-vault-namespace", namespace));
        let answer = self.fetch_json(request).await?;
        let version =
            answer.pointer("/data/latest_version").and_then(serde_json::Value::as_u64).unwrap_or(1);
        let key = text_at(&answer, &format!("/data/keys/{version}/public_key"))?;
        // An Ed25519 key comes as its bare bytes.
        Ok(BASE64_STANDARD
            .decode(key)
            .map_or_else(|_| PublicKey::from_pem(key), |bits| PublicKey::from_ed25519(&bits))?)
    }
}
