//! Every way in which a call ends without a verdict. None is an allow: the API server sees a failed
//! call, and the failure policy of the registration decides.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

/// Why a call gets an HTTP error, and no verdict.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("only the API server may call usher, at the path that is registered")]
    UnknownCaller,
    #[error("the content type must be application/json")]
    ContentType,
    #[error("the body is past the limit of 16 MiB")]
    TooLarge,
    #[error("the body did not arrive in time")]
    Stalled,
    #[error("{0}")]
    Malformed(String),
    #[error("policies have not synced yet")]
    Unsynced,
    #[error("overloaded: the requests in progress hold too many bytes")]
    NoRoom,
    #[error("overloaded: {0}")]
    Overloaded(&'static str),
    /// In Aperture's words.
    #[error(
        "internal error occurred in validator: context expired before concurrency token was ready"
    )]
    NoToken,
    #[error("the evaluation did not end before the request's timeout")]
    Deadline,
    #[error("cannot record the work that follows from the request: {0}")]
    Unrecorded(String),
    #[error("the evaluation failed unexpectedly")]
    Internal,
}

impl Refusal {
    /// The values of the `cause` label.
    pub const CAUSES: [&str; 10] = [
        "content_type",
        "too_large",
        "stalled",
        "malformed",
        "unsynced",
        "overloaded",
        "deadline",
        "internal",
        "unrecorded",
        "unknown_caller",
    ];

    pub fn leaves_body_unread(&self) -> bool {
        matches!(
            self,
            Self::UnknownCaller | Self::ContentType | Self::TooLarge | Self::Stalled | Self::NoRoom
        )
    }

    /// The position in [`Self::CAUSES`], and the status.
    pub fn classify(&self) -> (usize, StatusCode) {
        match self {
            Self::ContentType => (0, StatusCode::UNSUPPORTED_MEDIA_TYPE),
            Self::TooLarge => (1, StatusCode::PAYLOAD_TOO_LARGE),
            Self::Stalled => (2, StatusCode::REQUEST_TIMEOUT),
            Self::Malformed(_) => (3, StatusCode::BAD_REQUEST),
            Self::Unsynced => (4, StatusCode::SERVICE_UNAVAILABLE),
            Self::NoRoom | Self::Overloaded(_) => (5, StatusCode::SERVICE_UNAVAILABLE),
            Self::NoToken => (5, StatusCode::INTERNAL_SERVER_ERROR),
            Self::Deadline => (6, StatusCode::SERVICE_UNAVAILABLE),
            Self::Internal => (7, StatusCode::INTERNAL_SERVER_ERROR),
            // The API server passes on the text of this status, and not that of 503.
            Self::Unrecorded(_) => (8, StatusCode::INTERNAL_SERVER_ERROR),
            Self::UnknownCaller => (9, StatusCode::FORBIDDEN),
        }
    }
}

impl IntoResponse for Refusal {
    /// Without `Retry-After`, which would make the API server wait and call again.
    fn into_response(self) -> Response {
        (self.classify().1, format!("{self}\n")).into_response()
    }
}
