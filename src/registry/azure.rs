//! usher's identity at Microsoft Entra, the token that ACR gives for it, and keys in Key Vault.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use usher_images::{Hash, PublicKey};

use super::keychain::Login;
use super::{Fault, Inquiry, Result, expiring, parse_url, read_token_file, text_at, variable};
use crate::cluster::http::{HttpRequest, Origin};
use crate::cluster::memo::Key;

pub fn is_registry(host: &str) -> bool {
    [".azurecr.io", ".azurecr.cn", ".azurecr.us"].iter().any(|suffix| host.ends_with(suffix))
}

impl Inquiry<'_> {
    pub(super) async fn acr_login(&self, host: &str) -> Result<Option<Login>> {
        // A token for registries alone, since the requester has chosen which one gets it.
        let Some(token) = self.entra_token("https://containerregistry.azure.net").await? else {
            return Ok(None);
        };
        let tenant = variable("AZURE_TENANT_ID").unwrap_or_default();
        let fields = [
            ("grant_type", "access_token"),
            ("service", host),
            ("tenant", &tenant),
            ("access_token", &token),
        ];
        let url = parse_url(&format!("https://{host}/oauth2/exchange"))?;
        let response =
            self.send(HttpRequest::post_form(Origin::Untrusted, url.clone(), &fields)).await?;
        if !response.status.is_success() {
            // The registry may be another tenant's, and open to all.
            return match super::repository::refusal(&url, &response) {
                Fault::Failure(_) => Ok(None),
                error => Err(error),
            };
        }
        let answer = serde_json::from_slice(&response.body).unwrap_or_default();
        Ok(Some(Login::IdentityToken(text_at(&answer, "/refresh_token")?.to_owned())))
    }

    /// By workload identity or with a client's secret. Nothing if the environment has neither.
    async fn entra_token(&self, resource: &str) -> Result<Option<String>> {
        let (Some(client), Some(tenant)) =
            (variable("AZURE_CLIENT_ID"), variable("AZURE_TENANT_ID"))
        else {
            return Ok(None);
        };
        let proof = match (variable("AZURE_FEDERATED_TOKEN_FILE"), variable("AZURE_CLIENT_SECRET"))
        {
            (Some(file), _) => vec![
                (
                    "client_assertion_type",
                    "urn:ietf:params:oauth:client-assertion-type:jwt-bearer".to_owned(),
                ),
                ("client_assertion", read_token_file(&file).await?),
            ],
            (None, Some(secret)) => vec![("client_secret", secret)],
            (None, None) => return Ok(None),
        };
        let fetch = async {
            let authority = variable("AZURE_AUTHORITY_HOST")
                .unwrap_or_else(|| "https://login.microsoftonline.com".to_owned());
            let url = parse_url(&format!(
                "{}/{tenant}/oauth2/v2.0/token",
                authority.trim_end_matches('/')
            ))?;
            let scope = format!("{resource}/.default");
            let mut fields = vec![
                ("grant_type", "client_credentials"),
                ("client_id", &client),
                ("scope", &scope),
            ];
            fields.extend(proof.iter().map(|(name, value)| (*name, &**value)));
            let answer =
                self.fetch_json(HttpRequest::post_form(Origin::Operator, url, &fields)).await?;
            Ok(expiring(text_at(&answer, "/access_token")?.to_owned(), &answer, 60))
        };
        let key = Key::of(&[b"entra", resource.as_bytes()]);
        Ok(Some(
            self.registries
                .texts
                .get_or_fetch(key, Duration::MAX, Box::pin(fetch))
                .await?
                .value
                .clone(),
        ))
    }

    /// `reference` is what follows `azurekms://`: the vault's host, the key, and perhaps its version.
    pub(super) async fn azure_key(&self, reference: &str) -> Result<(PublicKey, Option<Hash>)> {
        let invalid = || Fault::Error("expected azurekms://VAULT.vault.azure.net/KEY".to_owned());
        let (host, key) = reference.split_once('/').ok_or_else(invalid)?;
        let url = parse_url(&format!("https://{host}/keys/{key}?api-version=7.4"))?;
        self.registries.http.check_allowed(Origin::Policy, &url).map_err(Fault::Error)?;
        let token = self
            .entra_token(&format!("https://{}", host.split_once('.').ok_or_else(invalid)?.1))
            .await?;
        let token =
            token.ok_or_else(|| Fault::Error("usher has no identity at Azure".to_owned()))?;
        let answer =
            self.fetch_json(HttpRequest::get(Origin::Policy, url).with_bearer(&token)).await?;
        let number = |name: &str| {
            let decoded = BASE64_URL_SAFE_NO_PAD
                .decode(text_at(&answer, &format!("/key/{name}"))?.trim_end_matches('='));
            decoded.map_err(|error| Fault::Error(error.to_string()))
        };
        let key = match text_at(&answer, "/key/crv") {
            Ok(curve) => PublicKey::from_point(curve, &number("x")?, &number("y")?)?,
            Err(_) => PublicKey::from_rsa_parts(&number("n")?, &number("e")?)?,
        };
        // cosign signs with the hash that goes with the size of the key.
        let hash = match (
            text_at(&answer, "/key/crv").unwrap_or_default(),
            number("n").map_or(0, |it| it.len()),
        ) {
            ("P-384", _) | (_, 384) => Hash::Sha384,
            ("P-521", _) | (_, 512) => Hash::Sha512,
            _ => Hash::Sha256,
        };
        Ok((key, Some(hash)))
    }
}
