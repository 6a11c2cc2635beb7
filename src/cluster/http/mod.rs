//! HTTP to servers other than the API server, for services and for all providers.
//!
//! Every URL is held against the operator's settings before it is called, also after a redirect.

mod allow;
mod clients;
mod guard;

use std::error::Error;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION};
use hyper::{Method, StatusCode, Uri};
use hyper_util::client::proxy::matcher::Matcher;
pub use reqwest::Url;
use rustls::pki_types::CertificateDer;

pub use self::allow::{AllowedServices, ServicePrefix};
use self::clients::{Clients, Route};
pub use self::guard::AllowedHost;
use self::guard::LocalAddress;
use super::Backoff;
use super::request::innermost_cause;
use super::retry::retry_after;
use crate::fair::Claim;

const MAX_REDIRECTS: usize = 5;
const ATTEMPTS: usize = 3;
/// A server that asks for a longer pause is not asked again.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// What the operator lets usher call.
#[derive(Clone, Default)]
pub struct HttpSettings {
    /// For cluster-wide policies.
    pub services: Vec<ServicePrefix>,
    /// For all policies.
    pub namespaced_services: Vec<ServicePrefix>,
    /// Those that may be local, and may speak plain HTTP.
    pub registries: Vec<AllowedHost>,
    /// Trusted besides the roots of the system.
    pub roots: Vec<CertificateDer<'static>>,
}

/// Who has chosen a URL, which decides what it may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A requester, or a server. It must be HTTPS and not local, unless `--allow-registry` names it.
    Untrusted,
    /// A cluster-wide policy. The operator must have allowed it.
    Policy,
    /// A namespaced policy. The operator must have allowed it for those.
    NamespacedPolicy,
    /// The operator, by a flag or by usher's environment.
    Operator,
}

/// One request of a provider.
#[derive(Clone)]
pub struct HttpRequest {
    pub origin: Origin,
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The most bytes that the answer may have.
    pub limit: usize,
}

/// The answer to an [`HttpRequest`], of any status.
pub struct HttpResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Whether another server than the one that was asked has given it.
    pub is_from_elsewhere: bool,
}

/// Why an [`HttpRequest`] has no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub enum HttpError {
    /// The settings do not allow it. Nothing was sent.
    #[error("{0}")]
    Refused(String),
    #[error("the answer is past the limit of {} KiB", .0 >> 10)]
    TooLarge(usize),
    /// There is no connection to the server, or none that speaks TLS.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Failed(String),
}

impl HttpRequest {
    /// A GET whose answer is small.
    pub fn get(origin: Origin, url: Url) -> Self {
        let (headers, body) = Default::default();
        Self { origin, method: Method::GET, url, headers, body, limit: 1 << 20 }
    }

    pub fn post(origin: Origin, url: Url, content_type: &str, body: impl Into<Bytes>) -> Self {
        let request = Self { method: Method::POST, body: body.into(), ..Self::get(origin, url) };
        request.with(CONTENT_TYPE.as_str(), content_type)
    }

    pub fn post_form(origin: Origin, url: Url, fields: &[(&str, &str)]) -> Self {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        Self::post(origin, url, "application/x-www-form-urlencoded", body)
    }

    /// A header that cannot be sent is left out, and the server then refuses the request.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        if let (Ok(name), Ok(value)) =
            (name.parse::<hyper::header::HeaderName>(), HeaderValue::from_str(value))
        {
            self.headers.insert(name, value);
        }
        self
    }

    pub fn with_bearer(self, token: &str) -> Self {
        self.with(AUTHORIZATION.as_str(), &format!("Bearer {token}"))
    }

    fn outgoing(&self) -> reqwest::Request {
        let mut outgoing = reqwest::Request::new(self.method.clone(), self.url.clone());
        *outgoing.headers_mut() = self.headers.clone();
        *outgoing.body_mut() = (!self.body.is_empty()).then(|| self.body.clone().into());
        outgoing
    }

    /// The request to make for a redirect. Another server gets no credential and no body.
    fn redirected(mut self, to: Url) -> Option<Self> {
        if to.origin() != self.url.origin() {
            let accept = self.headers.remove(ACCEPT);
            self.headers = accept.map(|value| (ACCEPT, value)).into_iter().collect();
            if self.origin == Origin::Operator {
                self.origin = Origin::Untrusted;
            }
        }
        self.body.is_empty().then_some(Self { url: to, ..self })
    }
}

impl HttpResponse {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// The client that all services and providers share.
pub struct Http {
    settings: HttpSettings,
    clients: Clients,
    proxies: Matcher,
    /// The requests that providers have sent.
    pub sent: AtomicU64,
}

impl Default for Http {
    fn default() -> Self {
        Self::new(HttpSettings::default())
    }
}

impl Http {
    pub fn new(mut settings: HttpSettings) -> Self {
        settings.services.extend(settings.namespaced_services.iter().cloned());
        let clients = Clients::new(std::mem::take(&mut settings.roots));
        Self { settings, clients, proxies: Matcher::from_env(), sent: AtomicU64::new(0) }
    }

    /// The URL of a service that a policy calls itself, if it is allowed.
    pub fn service_url(&self, url: &str) -> Result<Uri, String> {
        allow::check(&self.settings.services, url)
    }

    /// The client for such a service. It uses no proxy.
    pub async fn service_client(&self, ca_bundle: &str) -> Result<reqwest::Client, String> {
        self.clients.trusting(ca_bundle).await
    }

    /// One attempt at a URL that [`Self::service_url`] has given. It follows no redirect.
    pub async fn send_to_service(
        &self,
        request: HttpRequest,
        ca_bundle: &str,
        bytes: &Claim,
    ) -> Result<HttpResponse, HttpError> {
        let client = self.service_client(ca_bundle).await.map_err(HttpError::Refused)?;
        self.sent.fetch_add(1, Ordering::Relaxed);
        let mut response =
            client.execute(request.outgoing()).await.map_err(|error| classify(&error))?;
        Ok(HttpResponse {
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            is_from_elsewhere: false,
            body: read(response, request.limit, bytes).await?,
        })
    }

    pub fn is_allowed_registry(&self, url: &Url) -> bool {
        self.settings.registries.iter().any(|host| host.covers(url))
    }

    /// Whether the settings have `url` for `origin`. The error says which flag would allow it.
    pub fn check_allowed(&self, origin: Origin, url: &Url) -> Result<(), String> {
        let HttpSettings { services, namespaced_services, .. } = &self.settings;
        match origin {
            Origin::Operator => Ok(()),
            _ if self.is_allowed_registry(url) => Ok(()),
            Origin::Policy => allow::check(services, url.as_str()).map(drop),
            Origin::NamespacedPolicy => allow::check(namespaced_services, url.as_str())
                .map(drop)
                .map_err(|cause| cause.replace("--allow-service", "--allow-namespaced-service")),
            Origin::Untrusted => {
                let server = url.origin().ascii_serialization();
                Err(format!("{server} is not HTTPS, and --allow-registry does not name it"))
            }
        }
    }

    async fn route(&self, origin: Origin, url: &Url) -> Result<Route, HttpError> {
        let host = url.host_str().unwrap_or_default();
        let is_local = guard::literal_address(url).is_some_and(guard::is_local);
        let uri = url.as_str().parse();
        let is_proxied = !is_local
            && host != "localhost"
            && uri.is_ok_and(|uri| self.proxies.intercept(&uri).is_some());
        let refused = || HttpError::Refused(LocalAddress(host.to_owned()).to_string());
        match self.check_allowed(origin, url) {
            Ok(()) => Ok(if is_proxied { Route::Proxied } else { Route::Direct }),
            Err(cause) if origin != Origin::Untrusted || url.scheme() != "https" => {
                Err(HttpError::Refused(cause))
            }
            Err(_) if is_local => Err(refused()),
            Err(_) if !is_proxied => Ok(Route::Guarded),
            // The proxy resolves the name, which need not be known here.
            Err(_) => match guard::resolve(host).await {
                Err(error) if error.is::<LocalAddress>() => Err(refused()),
                _ => Ok(Route::Proxied),
            },
        }
    }

    /// Follows redirects, and tries again where the server is busy. The bytes of the answer are
    /// added to `bytes`. The caller bounds the time.
    pub async fn send(
        &self,
        mut request: HttpRequest,
        bytes: &Claim,
    ) -> Result<HttpResponse, HttpError> {
        let asked = request.url.origin();
        for _ in 0..=MAX_REDIRECTS {
            let mut response =
                self.send_with_retries(&request).await.map_err(|error| match error {
                    HttpError::Unreachable(cause) if request.url.origin() != asked => {
                        HttpError::Failed(format!(
                            "{}: {cause}",
                            request.url.origin().ascii_serialization()
                        ))
                    }
                    other => other,
                })?;
            let location =
                response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            let to = location.and_then(|it| request.url.join(it.to_str().ok()?).ok());
            if let Some(next) = to.and_then(|to| request.clone().redirected(to)) {
                request = next;
                continue;
            }
            return Ok(HttpResponse {
                status: response.status(),
                headers: std::mem::take(response.headers_mut()),
                is_from_elsewhere: request.url.origin() != asked,
                body: read(response, request.limit, bytes).await?,
            });
        }
        Err(HttpError::Failed(format!("it is past the limit of {MAX_REDIRECTS} redirects")))
    }

    async fn send_with_retries(
        &self,
        request: &HttpRequest,
    ) -> Result<reqwest::Response, HttpError> {
        let route = self.route(request.origin, &request.url).await?;
        let client = self.clients.over(route).await.map_err(HttpError::Failed)?;
        let mut backoff = Backoff::new(Duration::from_millis(100), LONGEST_PAUSE);
        let mut attempt = 0;
        loop {
            attempt += 1;
            self.sent.fetch_add(1, Ordering::Relaxed);
            let result = client.execute(request.outgoing()).await;
            let pause = match &result {
                Ok(response)
                    if matches!(response.status().as_u16(), 408 | 429 | 500 | 502..=504) =>
                {
                    Some(retry_after(response.headers()).unwrap_or_else(|| backoff.next_pause()))
                }
                // The server may have closed a connection that was kept.
                Err(error) if !error.is_connect() && attempt == 1 => Some(Duration::ZERO),
                _ => None,
            };
            match pause.filter(|pause| attempt < ATTEMPTS && *pause <= LONGEST_PAUSE) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return result.map_err(|error| classify(&error)),
            }
        }
    }
}

fn classify(error: &reqwest::Error) -> HttpError {
    let cause = innermost_cause(error);
    // An I/O error does not give what it wraps as its source.
    fn next<'e>(error: &&'e (dyn Error + 'static)) -> Option<&'e (dyn Error + 'static)> {
        match error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
            Some(wrapped) => Some(wrapped),
            None => (*error).source(),
        }
    }
    for error in std::iter::successors(Some(error as &dyn Error), next) {
        if error.is::<LocalAddress>() {
            return HttpError::Refused(cause);
        }
        if matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))) {
            return HttpError::Failed(cause);
        }
    }
    if error.is_connect() { HttpError::Unreachable(cause) } else { HttpError::Failed(cause) }
}

async fn read(
    mut response: reqwest::Response,
    limit: usize,
    bytes: &Claim,
) -> Result<Vec<u8>, HttpError> {
    if response.content_length().is_some_and(|length| length > limit as u64) {
        return Err(HttpError::TooLarge(limit));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| classify(&error))? {
        if body.len() + chunk.len() > limit {
            return Err(HttpError::TooLarge(limit));
        }
        let full = |_| {
            HttpError::Failed(
                "it is past the limit of 128 MiB for the downloads of all providers".to_owned(),
            )
        };
        bytes.grow(chunk.len()).map_err(full)?;
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
