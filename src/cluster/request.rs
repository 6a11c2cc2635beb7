//! Sends one request to the API server, and reads its answer or its error within a bound.

use std::error::Error;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::Request;
use kube::client::Body;
use tokio::time::Instant;
use usher_core::json::{self, Arena};
use usher_core::text::shorten;

use super::Cluster;
use super::retry::with_retries;
use crate::webhook_key;

/// One object as JSON. The API server takes 3 MiB, and an escape makes six bytes of one.
pub const MAX_OBJECT_BYTES: usize = 20 << 20;
pub const NO_ANSWER_IN_TIME: &str = "the API server did not answer in time";

/// Why a request to the API server has failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status. Absent if the server did not answer.
    pub code: Option<u16>,
    pub message: String,
}

impl ApiError {
    /// From a `Status`. It may quote the URL of a failed call to usher, whose key is left out.
    pub(super) fn of_status(code: u16, status: json::Json<'_>) -> Self {
        let message = match status.at("message").text() {
            "" => usher_core::lookup::status_failure(code),
            message => webhook_key::redact(message),
        };
        Self { code: Some(code), message }
    }

    /// From the body of an answer. That of a proxy, or of a path that is not served, is plain text.
    pub(super) fn of_answer(code: u16, text: &str) -> Self {
        let arena = Arena::new();
        let plain = shorten(text.trim(), 1024);
        let plain = json::Json::object(&arena, &[("message", json::Json::String(&plain))]);
        Self::of_status(code, json::parse(&arena, text).unwrap_or(plain))
    }

    /// Whether the object was no longer as the caller knew it.
    pub fn is_outdated(&self) -> bool {
        matches!(self.code, Some(404 | 409))
    }

    /// Whether validation, admission or authorization has turned the request down.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code, Some(400 | 403 | 422))
    }

    /// Whether the server has named an object that does not exist.
    pub fn is_gone(&self) -> bool {
        self.code == Some(404) && self.message.ends_with("\" not found")
    }

    /// The oldest resource version that can be watched, from `too old resource version: 1 (4711)`.
    pub(super) fn oldest_version(&self) -> Option<String> {
        let (_, rest) = self.message.split_once("too old resource version: ")?;
        Some(rest.split_once('(')?.1.split_once(')')?.0.to_owned())
    }

    /// Whether nothing can be created in the namespace, since that is being deleted.
    pub fn is_namespace_ending(&self) -> bool {
        self.code == Some(403) && self.message.contains("because it is being terminated")
    }
}

impl From<String> for ApiError {
    fn from(message: String) -> Self {
        Self { code: None, message }
    }
}

impl Cluster {
    /// The status and the body of the answer, whatever the status. Retries end before `deadline`.
    pub(super) async fn send(
        &self,
        request: hyper::http::Result<Request<Vec<u8>>>,
        deadline: Instant,
    ) -> Result<(u16, Body), ApiError> {
        let request = request.map_err(|error| error.to_string())?.map(Bytes::from);
        let send = || self.client.send(request.clone().map(Body::from));
        let response = with_retries(deadline, send).await.map_err(|error| causes(&error))?;
        Ok((response.status().as_u16(), response.into_body()))
    }
}

/// The error with its innermost cause, since the client's own words may only name a layer of it.
fn causes(error: &(dyn Error + 'static)) -> String {
    let outer = error.to_string();
    let inner = innermost_cause(error);
    if outer.contains(&inner) { outer } else { format!("{outer}: {inner}") }
}

pub fn innermost_cause(error: &(dyn Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |&error| error.source()).last();
    innermost.unwrap_or(error).to_string()
}

/// The whole body, or nothing if it is longer than `limit` bytes.
pub async fn text(body: Body, limit: usize) -> Result<Option<String>, ApiError> {
    match Limited::new(body, limit).collect().await {
        Ok(body) => {
            let text = String::from_utf8(body.to_bytes().into());
            Ok(Some(text.map_err(|error| error.to_string())?))
        }
        Err(error) if error.is::<LengthLimitError>() => Ok(None),
        Err(error) => Err(error.to_string().into()),
    }
}

/// The whole body of an answer that holds one object at most.
pub async fn object_text(body: Body) -> Result<String, ApiError> {
    text(body, MAX_OBJECT_BYTES).await?.ok_or_else(too_large)
}

pub fn too_large() -> ApiError {
    "an object is past the limit of 20 MiB".to_owned().into()
}
