//! The route by which a first registration finds out whether the API server can reach usher.
//!
//! It denies whatever it is sent, in words that nothing else would answer.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::header;
use axum::response::IntoResponse;
use serde_json::json;
use tokio::time::Instant;
use usher_core::budget::Lane;
use usher_core::json::Arena;

use super::Webhook;
use super::body::LARGE_BODY;
use super::refusal::Refusal;
use super::review::Review;
use crate::replica_state::PROBE_ANSWER;

pub async fn answer(webhook: Arc<Webhook>, request: Request) -> Result<impl IntoResponse, Refusal> {
    let (head, body) = request.into_parts();
    webhook.admit_caller(head.uri.path()).await.inspect_err(|it| webhook.metrics.refused(it))?;
    let body = webhook.bodies.read(body, Instant::now() + Duration::from_secs(5)).await?;
    let foreign = || Refusal::Malformed("this route takes only usher's own probe".to_owned());
    if body.bytes.len() > LARGE_BODY {
        return Err(foreign());
    }
    let arena = Arena::new();
    let uid = Review::read(&arena, &body.bytes, Lane::Inline)?.ok_or_else(foreign)?.request.uid;
    let review = json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {"uid": uid, "allowed": false, "status": {"code": 403, "message": PROBE_ANSWER}},
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], review.to_string()))
}
