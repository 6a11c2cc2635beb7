//! Sends a request to a registry with the credentials that it asks for.
//!
//! A request goes out with what the registry took last time, and its challenge is answered only when
//! it refuses. Credentials go to the registry that they are for, and to the token service that it
//! names.

use std::sync::atomic::Ordering;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::StatusCode;
use hyper::header::WWW_AUTHENTICATE;
use serde_json::Value;

use super::keychain::Login;
use super::repository::{Repository, refusal};
use super::{Fault, Result, expiring, fault, parse_url, text_at};
use crate::cluster::http::{HttpError, HttpRequest, HttpResponse, Origin};
use crate::cluster::memo::{FEW_SECONDS, Fetched, Key};
use crate::fair::lock;

const HOUR: Duration = Duration::from_secs(3600);

/// What a registry asks for.
enum Challenge {
    Basic,
    Bearer { realm: String, service: String },
}

impl Challenge {
    fn of(response: &HttpResponse) -> Option<Self> {
        let headers = response.headers.get_all(WWW_AUTHENTICATE).iter();
        let all =
            headers.filter_map(|header| http_auth::parse_challenges(header.to_str().ok()?).ok());
        let all = Vec::from_iter(all.flatten());
        let of_scheme = |scheme: &str| all.iter().find(|it| it.scheme.eq_ignore_ascii_case(scheme));
        let Some(bearer) = of_scheme("bearer") else {
            return of_scheme("basic").map(|_| Self::Basic);
        };
        let parameter = |name: &str| {
            let (_, value) =
                bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
            Some(value.to_unescaped())
        };
        Some(Self::Bearer {
            realm: parameter("realm")?,
            service: parameter("service").unwrap_or_default(),
        })
    }
}

impl Login {
    fn basic(&self) -> Option<String> {
        let Self::Password { username, password } = self else { return None };
        Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}"))))
    }
}

fn is_refusal(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

impl Repository<'_> {
    /// Tries each of the credentials for the host, and then none, until the registry takes one.
    pub(super) async fn send(&self, request: HttpRequest) -> Result<HttpResponse> {
        let sources = self.keychain.sources_for(&self.host, &self.path);
        let mut refused = None;
        let mut unavailable = None;
        for position in self.accepted.load(Ordering::Relaxed)..=sources.len() {
            let login = match sources.get(position) {
                None => None,
                Some(source) => match self.inquiry.login(source, &self.host).await {
                    Ok(None) => continue,
                    Ok(login) => login,
                    Err(cause) => {
                        unavailable.get_or_insert(cause);
                        continue;
                    }
                },
            };
            match self.send_as(login.as_ref(), request.clone()).await? {
                Ok(response) => {
                    self.accepted.store(position, Ordering::Relaxed);
                    return Ok(response);
                }
                Err(cause) => drop(refused.get_or_insert(cause)),
            }
        }
        Err(match unavailable {
            Some(cause) => {
                cause.into_error(&format!("failed to get credentials for {}", self.host))
            }
            None => Fault::Failure(refused.unwrap_or_default() + &self.keychain.unread),
        })
    }

    /// The inner error is why the credentials were refused.
    async fn send_as(
        &self,
        login: Option<&Login>,
        request: HttpRequest,
    ) -> Result<Result<HttpResponse, String>> {
        let texts = &self.inquiry.registries.texts;
        let credentials = login.map(Login::key_parts).unwrap_or_default();
        let key = Key::of(
            &["authorization", &self.host, &self.path, credentials[0], credentials[1]]
                .map(str::as_bytes),
        );
        let with = |authorization: &str| request.clone().with("authorization", authorization);
        let known = texts.value(key, Duration::MAX);
        let mut response = self
            .send_on_its_scheme(
                known.as_ref().map_or_else(|| request.clone(), |it| with(&it.value)),
            )
            .await?;
        let is_challenged =
            response.status == StatusCode::UNAUTHORIZED && !response.is_from_elsewhere;
        if let Some(challenge) = Challenge::of(&response).filter(|_| is_challenged) {
            // One that has been fetched since the request was sent will do.
            let max_age = known.map_or(FEW_SECONDS, |it| it.at.elapsed().min(FEW_SECONDS));
            let authorize = Box::pin(self.authorize(login, challenge));
            match texts.get_or_fetch(key, max_age, authorize).await {
                Ok(authorization) => {
                    response = self.send_on_its_scheme(with(&authorization.value)).await?
                }
                Err(Fault::Failure(cause)) => return Ok(Err(cause)),
                Err(error) => return Err(error),
            }
        }
        Ok(if is_refusal(response.status) {
            Err(refusal(&request.url, &response).to_string())
        } else {
            Ok(response)
        })
    }

    /// The value of an `Authorization` header.
    async fn authorize(
        &self,
        login: Option<&Login>,
        challenge: Challenge,
    ) -> Result<Fetched<String>> {
        let basic = login.and_then(Login::basic);
        let (realm, service) = match (challenge, login) {
            (_, Some(Login::RegistryToken(token))) => {
                return Ok(Fetched::new(format!("Bearer {token}"), HOUR, token.len()));
            }
            (Challenge::Bearer { realm, service }, _) => (realm, service),
            (Challenge::Basic, _) => {
                let missing = || format!("{}: UNAUTHORIZED: authentication required", self.host);
                return Ok(expiring(
                    basic.ok_or_else(|| Fault::Failure(missing()))?,
                    &Value::Null,
                    3600,
                ));
            }
        };
        let mut url = parse_url(&realm)?;
        let scope = format!("repository:{}:pull", self.path);
        let fields = [("service", &*service), ("scope", &scope)];
        let request = if let Some(Login::IdentityToken(token)) = login {
            let grant =
                [("grant_type", "refresh_token"), ("refresh_token", token), ("client_id", "usher")];
            HttpRequest::post_form(Origin::Untrusted, url.clone(), &[&grant[..], &fields].concat())
        } else {
            url.query_pairs_mut().extend_pairs(fields);
            let request = HttpRequest::get(Origin::Untrusted, url.clone());
            basic.iter().fold(request, |request, basic| request.with("authorization", basic))
        };
        let response = self.inquiry.send(request).await?;
        if !response.status.is_success() {
            return Err(refusal(&url, &response));
        }
        let answer: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let token = text_at(&answer, "/access_token").or_else(|_| text_at(&answer, "/token"));
        let token = token.map_err(|cause| cause.into_error(&super::shown(&url)))?;
        // The protocol gives a token a minute if the answer names no time.
        Ok(expiring(format!("Bearer {token}"), &answer, 60))
    }

    /// Over HTTPS. A host that `--allow-registry` names is asked over HTTP, unless it has ever
    /// spoken TLS.
    async fn send_on_its_scheme(&self, secure: HttpRequest) -> Result<HttpResponse> {
        let registries = self.inquiry.registries;
        let mut plain = secure.clone();
        let address =
            secure.url.as_str().split_once("/v2/").map(|(_, rest)| rest).unwrap_or_default();
        plain.url = parse_url(&format!("http://{}/v2/{address}", self.host))?;
        if !registries.http.is_allowed_registry(&plain.url)
            || lock(&registries.tls_hosts).contains(&*self.host)
        {
            return self.inquiry.send(secure).await;
        }
        let key = Key::of(&[b"plain", self.host.as_bytes()]);
        if registries.texts.value(key, Duration::MAX).is_some() {
            return self.inquiry.send(plain).await;
        }
        let url = secure.url.clone();
        let is_only_plain = !registries.http.is_allowed_registry(&url);
        let error = match self.inquiry.try_send(secure).await {
            Err(error @ HttpError::Unreachable(_)) => error,
            Err(error @ HttpError::Refused(_)) if is_only_plain => error,
            Err(error) => return Err(fault(&url, &error)),
            Ok(response) => {
                lock(&registries.tls_hosts).insert(self.host.to_string());
                return Ok(response);
            }
        };
        let response = self.inquiry.send(plain).await?;
        // A server that does speak TLS answers 400 to plain HTTP.
        if response.status == StatusCode::BAD_REQUEST {
            return Err(fault(&url, &error));
        }
        // Any web server answers 404, also in front of a registry that is down.
        if response.status != StatusCode::NOT_FOUND {
            let remember = async { Ok(Fetched::new(String::new(), HOUR, 0)) };
            registries.texts.get_or_fetch(key, Duration::MAX, remember).await?;
        }
        Ok(response)
    }
}
