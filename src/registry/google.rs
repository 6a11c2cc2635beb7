//! usher's identity at Google Cloud, which its registries take as a password, and keys in Cloud KMS.

use std::time::Duration;

use serde_json::Value;
use usher_images::{Hash, PublicKey};

use super::keychain::Login;
use super::kms::hash_in;
use super::{Fault, Inquiry, Result, expiring, parse_url, text_at, variable};
use crate::cluster::http::{HttpRequest, Origin};
use crate::cluster::memo::Key;

const METADATA: &str = "metadata.google.internal";
const KMS: &str = "https://cloudkms.googleapis.com/v1";

pub fn is_registry(host: &str) -> bool {
    host == "gcr.io" || host.ends_with(".gcr.io") || host.ends_with(".pkg.dev")
}

impl Inquiry<'_> {
    pub(super) async fn google_login(&self) -> Result<Option<Login>> {
        Ok(self.google_token().await?.map(|token| Login::password("oauth2accesstoken", &token)))
    }

    /// Nothing unless the operator has named the metadata server.
    async fn google_token(&self) -> Result<Option<String>> {
        let (origin, host) = variable("GCE_METADATA_HOST")
            .map_or((Origin::Policy, METADATA.to_owned()), |host| (Origin::Operator, host));
        let url = parse_url(&format!(
            "http://{host}/computeMetadata/v1/instance/service-accounts/default/token"
        ))?;
        if self.registries.http.check_allowed(origin, &url).is_err() {
            return Ok(None);
        }
        let fetch = async {
            let answer = self
                .fetch_json(HttpRequest::get(origin, url).with("metadata-flavor", "Google"))
                .await?;
            Ok(expiring(text_at(&answer, "/access_token")?.to_owned(), &answer, 60))
        };
        let token = self
            .registries
            .texts
            .get_or_fetch(Key::of(&[b"google"]), Duration::MAX, Box::pin(fetch))
            .await?;
        Ok(Some(token.value.clone()))
    }

    /// `name` is what follows `gcpkms://`. Without a version, the newest that is enabled is taken.
    pub(super) async fn google_key(&self, name: &str) -> Result<(PublicKey, Option<Hash>)> {
        let mut version = name.replace("/versions/", "/cryptoKeyVersions/");
        let url = parse_url(&format!("{KMS}/{version}"))?;
        self.registries.http.check_allowed(Origin::Policy, &url).map_err(Fault::Error)?;
        let missing = || {
            Fault::Error(format!(
                "usher has no identity at Google without --allow-service http://{METADATA}"
            ))
        };
        let token = self.google_token().await?.ok_or_else(missing)?;
        let get = |path: String| {
            Result::<_>::Ok(
                HttpRequest::get(Origin::Policy, parse_url(&format!("{KMS}/{path}"))?)
                    .with_bearer(&token),
            )
        };
        if !version.contains("/cryptoKeyVersions/") {
            let query = "filter=state%3DENABLED&orderBy=name+desc&pageSize=1";
            let list: Value =
                self.fetch_json(get(format!("{version}/cryptoKeyVersions?{query}"))?).await?;
            text_at(&list, "/cryptoKeyVersions/0/name")?.clone_into(&mut version);
        }
        let answer = self.fetch_json(get(format!("{version}/publicKey"))?).await?;
        Ok((
            PublicKey::from_pem(text_at(&answer, "/pem")?)?,
            text_at(&answer, "/algorithm").ok().and_then(hash_in),
        ))
    }
}
