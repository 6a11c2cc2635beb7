//! One call on the network, with its answer bounded in size. The caller bounds its time.

use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, StatusCode};
use tokio::time::Instant;
use usher_core::discovery::Discovery;
use usher_core::json::{self, Arena, Json, ParseError, stored};
use usher_core::lookup::{Call, Destination, status_failure};
use usher_core::text::shorten;

use super::quota::Reservation;
use super::{headers, past_the_limit};
use crate::cluster::Cluster;
use crate::cluster::http::Http;
use crate::cluster::request::innermost_cause;
use crate::cluster::retry::with_retries;
use crate::webhook_key;

const MAX_ANSWER: usize = 16 << 20;
const JSON: &str = "application/json";
/// A larger answer is parsed off the async workers.
const LARGE_ANSWER: usize = 64 << 10;
pub const NO_CLUSTER: &str = "not found among the documents given, and there is no cluster to ask";

/// Why a call has no answer.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("{}", past_the_limit("16 MiB for one answer"))]
    TooLarge,
    #[error("{0}")]
    Failed(String),
}

impl From<String> for CallError {
    fn from(cause: String) -> Self {
        Self::Failed(cause)
    }
}

/// A policy sees only the words.
impl From<CallError> for String {
    fn from(error: CallError) -> Self {
        error.to_string()
    }
}

/// An owned copy of a [`Call`], which can be sent after its evaluation has ended.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Outgoing {
    /// A path of the API server, or the URL of the service.
    address: String,
    service: Option<Service>,
    body: Option<Bytes>,
    pub accept: &'static str,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Service {
    headers: Vec<(String, String)>,
    ca_bundle: String,
}

impl Outgoing {
    pub fn get(path: String) -> Self {
        Self { address: path, service: None, body: None, accept: JSON }
    }

    /// The same call, with `more` at the end of its query.
    pub fn with_query(&self, more: &str) -> Self {
        Self { address: format!("{}{more}", self.address), ..self.clone() }
    }

    pub fn new(call: &Call<'_>) -> Self {
        let (address, service) = match call.destination {
            Destination::ApiServer(path) => (path, None),
            Destination::Service { url, headers, ca_bundle } => {
                let headers = headers.iter().map(|&(key, value)| (key.into(), value.into()));
                (url, Some(Service { headers: headers.collect(), ca_bundle: ca_bundle.into() }))
            }
        };
        let body = call.body.map(|body| Bytes::copy_from_slice(body.as_bytes()));
        Self { address: address.into(), service, body, accept: JSON }
    }

    /// About the bytes that this holds.
    pub fn size(&self) -> usize {
        let service = self.service.iter().map(|Service { headers, ca_bundle }| {
            let headers = headers.iter().map(|(key, value)| key.len() + value.len());
            ca_bundle.len() + headers.sum::<usize>()
        });
        self.address.len() + self.body.as_ref().map_or(0, Bytes::len) + service.sum::<usize>()
    }

    fn request<B>(&self, body: B) -> Request<B> {
        let mut request = Request::new(body);
        if self.body.is_some() {
            *request.method_mut() = Method::POST;
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
        }
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static(self.accept));
        request
    }
}

/// Sends the calls of lookups to the API server, or to a service on the allow-list.
pub struct LookupClient {
    pub cluster: Option<kube::Client>,
    pub http: Arc<Http>,
    pub calls: AtomicU64,
}

impl LookupClient {
    pub fn new(cluster: Option<kube::Client>, http: Arc<Http>) -> Self {
        Self { cluster, http, calls: AtomicU64::new(0) }
    }

    /// Whether the call has somewhere to go.
    pub fn permits(&self, call: &Outgoing) -> Result<(), String> {
        match (&call.service, &self.cluster) {
            (Some(_), _) => self.http.service_url(&call.address).map(drop),
            (None, Some(_)) => Ok(()),
            (None, None) => Err(NO_CLUSTER.to_owned()),
        }
    }

    /// What `keep` makes of the answer, whose bytes are taken from `bytes`. Retries end before
    /// `deadline`.
    pub async fn send<T: Send + 'static>(
        &self,
        call: &Outgoing,
        bytes: &Reservation,
        deadline: Instant,
        keep: impl FnOnce(Json<'_>) -> T + Send + 'static,
    ) -> Result<T, CallError> {
        self.calls.fetch_add(1, Ordering::Relaxed);
        let answer = match &call.service {
            Some(service) => self.ask_service(call, service, bytes, deadline).await?,
            None => self.ask_api_server(call, bytes, deadline).await?,
        };
        let parser = if call.service.is_some() { json::parse } else { stored::parse_answer };
        if answer.len() <= LARGE_ANSWER {
            return Ok(parse(&answer, parser, keep)?);
        }
        let parsed = tokio::task::spawn_blocking(move || parse(&answer, parser, keep)).await;
        Ok(parsed.map_err(|_| "the answer could not be read".to_owned())??)
    }

    pub async fn discover(&self, deadline: Instant) -> Result<Discovery, String> {
        self.calls.fetch_add(1, Ordering::Relaxed);
        let cluster = Cluster { client: self.cluster.clone().ok_or(NO_CLUSTER)? };
        cluster.discover(deadline).await.map_err(|error| error.message)
    }

    async fn ask_api_server(
        &self,
        call: &Outgoing,
        bytes: &Reservation,
        deadline: Instant,
    ) -> Result<Vec<u8>, CallError> {
        let client = self.cluster.as_ref().ok_or_else(|| NO_CLUSTER.to_owned())?;
        let mut request = call.request(call.body.clone().unwrap_or_default());
        *request.uri_mut() =
            call.address.parse().map_err(|_| "the path is not valid".to_owned())?;
        let response =
            with_retries(deadline, || client.send(request.clone().map(Into::into))).await;
        let (head, body) = response.map_err(|error| innermost_cause(&error))?.into_parts();
        let answer = read(body, bytes).await?;
        if head.status.is_success() {
            return Ok(answer);
        }
        // The server's own words name the object that is missing, or the right that is.
        let status = Some(&answer).filter(|answer| answer.len() <= LARGE_ANSWER);
        let message = status.and_then(|status| {
            let message = |json: Json<'_>| webhook_key::redact(json.at("message").text());
            Some(shorten(&parse(status, json::parse, message).ok()?, 1024).into_owned())
        });
        Err(message
            .filter(|message| !message.is_empty())
            .unwrap_or_else(|| refusal(head.status))
            .into())
    }

    async fn ask_service(
        &self,
        call: &Outgoing,
        service: &Service,
        bytes: &Reservation,
        deadline: Instant,
    ) -> Result<Vec<u8>, CallError> {
        let mut request = call.request(call.body.clone().unwrap_or_default());
        *request.uri_mut() = self.http.service_url(&call.address)?;
        request.headers_mut().extend(headers::headers(&service.headers)?);
        let client = self.http.service_client(&service.ca_bundle).await?;
        let send = || async {
            let response = client.execute(request.clone().try_into()?).await;
            response.map(hyper::Response::<reqwest::Body>::from)
        };
        let response = with_retries(deadline, send).await;
        let response = response.map_err(|error| innermost_cause(&error))?;
        if !response.status().is_success() {
            return Err(refusal(response.status()).into());
        }
        read(response.into_body(), bytes).await
    }
}

fn refusal(status: StatusCode) -> String {
    let hint = if status.is_redirection() { "; redirects are not followed" } else { "" };
    status_failure(status) + hint
}

async fn read<B>(body: B, bytes: &Reservation) -> Result<Vec<u8>, CallError>
where
    B: Body<Data = Bytes, Error: Error + 'static>,
{
    if body.size_hint().lower() > MAX_ANSWER as u64 {
        return Err(CallError::TooLarge);
    }
    let mut body = pin!(body);
    let mut answer = Vec::new();
    let failure = loop {
        let data = match body.frame().await {
            None => return Ok(answer),
            Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
            Some(Err(error)) => break Err(innermost_cause(&error).into()),
        };
        if answer.len() + data.len() > MAX_ANSWER {
            break Err(CallError::TooLarge);
        }
        if let Err(limit) = bytes.take(data.len()) {
            break Err(limit.into());
        }
        answer.extend_from_slice(&data);
    };
    bytes.give_back(answer.len());
    failure
}

fn parse<T>(
    answer: &[u8],
    parser: for<'a> fn(&'a Arena, &'a str) -> Result<Json<'a>, ParseError>,
    keep: impl FnOnce(Json<'_>) -> T,
) -> Result<T, String> {
    let arena = Arena::new();
    let text = str::from_utf8(answer).map_err(|_| "the answer is not UTF-8")?;
    parser(&arena, text).map(keep).map_err(|error| format!("the answer is no JSON: {error}"))
}
