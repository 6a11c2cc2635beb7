//! The credentials that one question may use, and which of them are for a host.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use serde_json::Value;
use usher_expr::wildcard;
use usher_images::question::CredentialProvider;

use super::{Fault, Inquiry, Result, amazon, azure, google, variable};
use crate::cluster::memo::{Fetched, Key};

const MAX_SECRETS: usize = 32;
const DOCKER_HUB: &str = "index.docker.io";

/// Credentials for a registry.
#[derive(Clone, PartialEq, Eq)]
pub enum Login {
    Password {
        username: String,
        password: String,
    },
    /// An OAuth refresh token for the registry's token service.
    IdentityToken(String),
    /// A bearer token for the registry itself.
    RegistryToken(String),
}

impl Login {
    pub fn password(username: &str, password: &str) -> Self {
        Self::Password { username: username.to_owned(), password: password.to_owned() }
    }

    /// What tells it from all others.
    pub fn key_parts(&self) -> [&str; 2] {
        match self {
            Self::Password { username, password } => [username, password],
            // A user's name has no colon.
            Self::IdentityToken(token) => [":identity", token],
            Self::RegistryToken(token) => [":registry", token],
        }
    }

    /// From one entry of Docker's `auths`.
    fn read(entry: &Value) -> Option<Self> {
        let text = |key: &str| entry.get(key)?.as_str().filter(|text| !text.is_empty());
        let encoded = || {
            let pair = String::from_utf8(BASE64_STANDARD.decode(text("auth")?).ok()?).ok()?;
            pair.split_once(':').map(|(username, password)| Self::password(username, password))
        };
        let token = |key, login: fn(String) -> Self| Some(login(text(key)?.to_owned()));
        token("identitytoken", Self::IdentityToken)
            .or_else(|| token("registrytoken", Self::RegistryToken))
            .or_else(encoded)
            .or_else(|| Some(Self::password(text("username")?, text("password")?)))
    }
}

/// Where credentials for a host come from.
pub enum Source<'k> {
    Secret(&'k Login),
    Provider(CredentialProvider),
}

/// All credentials of one question.
pub struct Keychain {
    /// From pull Secrets, each with the address that it is for.
    entries: Vec<(String, Login)>,
    providers: Vec<CredentialProvider>,
    /// What is added to a refusal about the Secrets that were passed over.
    pub unread: String,
    /// Equal for two keychains that give the same access.
    pub key: Key,
}

impl Keychain {
    /// In the order in which they are tried.
    pub fn sources_for(&self, host: &str, path: &str) -> Vec<Source<'_>> {
        let entries = self.entries.iter().filter(|(address, _)| is_for(address, host, path));
        let providers = self.providers.iter().filter(|provider| match provider {
            CredentialProvider::Default => true,
            CredentialProvider::Amazon => amazon::region_of(host).is_some(),
            CredentialProvider::Azure => azure::is_registry(host),
            CredentialProvider::Google => google::is_registry(host),
            CredentialProvider::GitHub => host == "ghcr.io",
        });
        entries
            .map(|(_, login)| Source::Secret(login))
            .chain(providers.map(|it| Source::Provider(*it)))
            .collect()
    }
}

/// As the kubelet matches: label by label with wildcards, on the same port, and below a path.
fn is_for(address: &str, host: &str, path: &str) -> bool {
    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    let (own_host, own_path) = address.split_once('/').unwrap_or((address, ""));
    let own_path = own_path.trim_end_matches('/');
    let own_path = ["v1", "v2"]
        .iter()
        .find_map(|version| match own_path.strip_prefix(version)? {
            "" => Some(""),
            rest => rest.strip_prefix('/'),
        })
        .unwrap_or(own_path);
    let own_host = own_host.to_ascii_lowercase();
    let own_host = if matches!(&*own_host, "docker.io" | "registry-1.docker.io") {
        DOCKER_HUB
    } else {
        &own_host
    };
    let [(own_name, own_port), (name, port)] =
        [own_host, host].map(|it| it.rsplit_once(':').unwrap_or((it, "")));
    own_port == port
        && own_name.split('.').count() == name.split('.').count()
        && own_name
            .split('.')
            .zip(name.split('.'))
            .all(|(pattern, label)| wildcard::matches(pattern, label))
        && path.starts_with(own_path)
}

/// The entries of a Docker configuration, those for the longest addresses first.
fn entries(config: &str) -> Vec<(String, Login)> {
    let config: Value = serde_json::from_str(config).unwrap_or_default();
    let all = config.get("auths").unwrap_or(&config).as_object().into_iter().flatten();
    let mut all = Vec::from_iter(
        all.filter_map(|(address, entry)| Some((address.clone(), Login::read(entry)?))),
    );
    all.sort_by_key(|(address, _)| std::cmp::Reverse(address.len()));
    all
}

impl Inquiry<'_> {
    /// A namespaced policy gets nothing of the operator's.
    pub(super) async fn keychain(&self) -> Result<Keychain> {
        let own = &self.question.credentials;
        let settings = Some(&self.registries.settings).filter(|_| !self.is_confined());
        let names =
            own.secrets.iter().take(MAX_SECRETS).chain(settings.iter().flat_map(|it| &it.secrets));
        let reads = Vec::from_iter(names.map(|name| self.secret(name)));
        let mut all = Vec::new();
        let mut unread = String::new();
        for read in futures::future::try_join_all(reads).await? {
            match read {
                Ok(texts) => all.extend(texts.values().flat_map(|config| entries(config))),
                Err(cause) => unread += &format!("; {cause}"),
            }
        }
        let mut providers = Vec::new();
        for provider in settings.iter().flat_map(|it| it.providers.iter().chain(&own.providers)) {
            providers.extend((!providers.contains(provider)).then_some(*provider));
        }
        let numbers = Vec::from_iter(providers.iter().map(|provider| *provider as u8));
        let parts = all
            .iter()
            .flat_map(|(address, login)| [&**address].into_iter().chain(login.key_parts()));
        let key = Key::of(&Vec::from_iter(parts.map(str::as_bytes).chain([&*numbers])));
        Ok(Keychain { entries: all, providers, unread, key })
    }

    /// Nothing if the source has no credentials for the host.
    pub(super) async fn login(&self, source: &Source<'_>, host: &str) -> Result<Option<Login>> {
        let provider = match source {
            Source::Secret(login) => return Ok(Some((*login).clone())),
            Source::Provider(provider) => *provider,
        };
        let fetch = async {
            let (login, minutes) = match provider {
                CredentialProvider::Default => (from_docker_config(host).await?, 1),
                CredentialProvider::Amazon => (self.ecr_login(host).await?, 60),
                CredentialProvider::Azure => (self.acr_login(host).await?, 60),
                // Its token is kept by itself.
                CredentialProvider::Google => (self.google_login().await?, 0),
                CredentialProvider::GitHub => {
                    (variable("GITHUB_TOKEN").map(|token| Login::password("unset", &token)), 60)
                }
            };
            let bytes = login.iter().flat_map(Login::key_parts).map(str::len).sum();
            Ok(Fetched::new(login, Duration::from_mins(minutes), bytes))
        };
        let key = Key::of(&[&[provider as u8], host.as_bytes()]);
        Ok(self
            .registries
            .logins
            .get_or_fetch(key, Duration::MAX, Box::pin(fetch))
            .await?
            .value
            .clone())
    }
}

/// From Docker's configuration file, which may name a helper to run.
async fn from_docker_config(host: &str) -> Result<Option<Login>> {
    let server = if host == DOCKER_HUB { "https://index.docker.io/v1/" } else { host }.to_owned();
    let found =
        tokio::task::spawn_blocking(move || docker_credential::get_credential(&server)).await;
    match found.map_err(|error| Fault::Error(error.to_string()))? {
        Ok(DockerCredential::UsernamePassword(username, password)) => {
            Ok(Some(Login::Password { username, password }))
        }
        Ok(DockerCredential::IdentityToken(token)) => Ok(Some(Login::IdentityToken(token))),
        Err(CredentialRetrievalError::HelperFailure { stdout, .. })
            if stdout.contains("credentials not found") =>
        {
            Ok(None)
        }
        // What a helper has printed may hold a credential.
        Err(CredentialRetrievalError::HelperFailure { helper, .. }) => {
            Err(Fault::Error(format!("{helper} has failed")))
        }
        Err(
            CredentialRetrievalError::NoCredentialConfigured
            | CredentialRetrievalError::ConfigNotFound
            | CredentialRetrievalError::ConfigReadError,
        ) => Ok(None),
        Err(error) => Err(Fault::Error(format!("Docker's configuration: {error}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_only_for_their_own_host_and_path() {
        for (address, host, path, expected) in [
            ("https://index.docker.io/v1/", DOCKER_HUB, "library/nginx", true),
            ("docker.io", DOCKER_HUB, "a/b", true),
            ("http://Reg.test:5000", "reg.test:5000", "a", true),
            ("*.reg.test", "eu.reg.test", "a", true),
            ("reg.test/team", "reg.test", "team/app", true),
            ("reg.test/team", "reg.test", "other/app", false),
            ("reg.test", "reg.test:5000", "a", false),
            ("reg.test", "reg.test.other.test", "a", false),
            ("reg.test", "xreg.test", "a", false),
            ("*.reg.test", "a.b.reg.test", "a", false),
            ("", "reg.test", "a", false),
        ] {
            assert_eq!(is_for(address, host, path), expected, "{address} {host}");
        }
    }
}
