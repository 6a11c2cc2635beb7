//! Requests that are no review: each gets a 4xx with its cause, and the server goes on.

use bytes::Bytes;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::{DENIAL, assert_enforcing, compliant, serve, violating_of_size};
use crate::support::client::{Protocol, Reply};
use crate::support::raw::{RawRequest, read_until_closed};

const BODY_LIMIT: usize = 16 << 20;

#[track_caller]
fn assert_refused(reply: &Reply, status: u16, cause: &str) {
    assert_eq!(reply.status, status, "{reply:?}");
    assert!(reply.headers["content-type"].to_str().unwrap().starts_with("text/plain"));
    assert!(reply.text().to_lowercase().contains(cause), "no {cause:?} in {reply:?}");
}

/// A compliant review whose deepest array is at `depth`, counted from the top of the body.
fn nested(depth: usize) -> Bytes {
    let arrays = "[".repeat(depth - 2) + &"]".repeat(depth - 2);
    compliant().with("options", "here").0.to_string().replace("\"here\"", &arrays).into()
}

#[tokio::test]
async fn a_body_that_is_no_review_is_a_400() {
    let usher = serve().await;
    let whole = compliant().bytes();
    let empty = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"});
    let mut null_request = empty.clone();
    null_request["request"] = json!(null);
    let mut future_version = compliant();
    future_version.0["apiVersion"] = "admission.k8s.io/v2".into();
    let cases: [(Bytes, &str); 11] = [
        ("".into(), "json"),
        ("hello".into(), "json"),
        (whole.slice(..whole.len() - 1), "json"),
        ([&whole[..], b"{}"].concat().into(), "json"),
        (Bytes::from_static(b"{\"kind\": \"\xff\"}"), "utf-8"),
        (empty.to_string().into(), "request"),
        (null_request.to_string().into(), "request"),
        (future_version.bytes(), "v1 or v1beta1"),
        (compliant().with("operation", "EXPLODE").bytes(), "operation"),
        (nested(257), "256"),
        (nested(100_000), "256"),
    ];
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let mut connection = usher.connect(protocol).await;
        for path in ["/validate", "/mutate"] {
            for (body, cause) in &cases {
                assert_refused(&connection.post(path, body.clone()).await.unwrap(), 400, cause);
            }
            assert_eq!(connection.post(path, "[]").await.unwrap().status, 400);
            assert_eq!(connection.post(path, nested(256)).await.unwrap().status, 200);
        }
    }
    assert_enforcing(&usher).await;
}

#[tokio::test]
async fn a_request_without_a_uid_is_a_400() {
    let reply = serve().await.post("/validate", &compliant().with("uid", json!(null))).await;
    assert_refused(&reply, 400, "uid");
}

#[tokio::test]
async fn another_content_type_is_a_415() {
    let usher = serve().await;
    for media_type in
        [None, Some("text/plain"), Some("application/yaml"), Some("application/jsonp")]
    {
        let mut connection = usher.connect(Protocol::Http1).await;
        let reply = connection.send("POST", "/validate", media_type, compliant().bytes()).await;
        assert_refused(&reply.unwrap(), 415, "application/json");
    }
    assert_enforcing(&usher).await;
}

#[tokio::test]
async fn another_path_or_method_is_never_an_allow() {
    let usher = serve().await;
    for path in ["/", "/validate/maybe", "/validated", "/metrics"] {
        assert_eq!(usher.post(path, &compliant()).await.status, 404, "{path}");
    }
    assert_eq!(usher.connect(Protocol::Http1).await.get("/validate").await.unwrap().status, 405);
    assert_eq!(usher.probe("/validate").await.status, 404);
}

#[tokio::test]
async fn a_body_at_the_limit_is_evaluated() {
    let answer = serve().await.validate(&violating_of_size(BODY_LIMIT)).await;
    assert!(answer.message().contains(DENIAL), "{answer:?}");
}

#[tokio::test]
async fn a_body_announced_as_too_large_is_a_413_before_it_is_sent() {
    let usher = serve().await;
    let request = RawRequest::post(&usher.webhook, "/validate", BODY_LIMIT + 1).await;
    let response = request.response().await;
    assert!(response.starts_with("HTTP/1.1 413") && response.contains("16 MiB"), "{response}");
    assert_enforcing(&usher).await;
}

#[tokio::test]
async fn a_chunked_body_is_cut_off_at_the_limit() {
    let usher = serve().await;
    let framing = "transfer-encoding: chunked";
    let mut request = RawRequest::post_with(&usher.webhook, "/validate", framing).await;
    request.write(format!("{:x}\r\n", BODY_LIMIT + 1).as_bytes()).await;
    request.write(&vec![b' '; BODY_LIMIT + 1]).await;
    let response = request.response().await;
    assert!(response.starts_with("HTTP/1.1 413") && response.contains("16 MiB"), "{response}");
    assert_enforcing(&usher).await;
}

#[tokio::test]
async fn plain_http_gets_no_answer() {
    let usher = serve().await;
    let mut stream = tokio::net::TcpStream::connect(usher.webhook.address).await.unwrap();
    stream.write_all(b"GET /validate HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
    assert!(!read_until_closed(&mut stream).await.contains("HTTP/"));
    assert_enforcing(&usher).await;
}
