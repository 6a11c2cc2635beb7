//! More work than the server has room for, and clients that leave.

use bytes::Bytes;

use super::{POLICY, assert_enforcing, serve, violating, violating_of_size};
use crate::support::client::Protocol;
use crate::support::raw::RawRequest;
use crate::support::review::Answer;
use crate::support::usher::Usher;
use crate::support::wait;

const IN_FLIGHT: &str = "usher_requests_in_flight";
const QUEUED: &str = "usher_requests_queued";

async fn serve_with_one_permit() -> Usher {
    Usher::launch().policies(POLICY).args(["--max-concurrency", "1"]).start().await
}

/// Runs `scenario` while two clients take turns at the permit with reviews that are slow to parse.
async fn while_busy(usher: &Usher, scenario: impl Future<Output = ()>) {
    let numbers = format!("[{}0]", "0,".repeat(1 << 20));
    let slow = violating().with("options", "here").0.to_string().replace("\"here\"", &numbers);
    let slow = Bytes::from(slow);
    let client = async || {
        let mut connection = usher.connect(Protocol::Http1).await;
        loop {
            connection.post("/mutate?timeout=30s", slow.clone()).await.unwrap();
        }
    };
    tokio::select! {
        () = scenario => {}
        _ = async { tokio::join!(client(), client()) } => {}
    }
}

#[tokio::test]
async fn a_request_that_gets_no_permit_in_time_is_a_503_and_never_an_allow() {
    let usher = serve_with_one_permit().await;
    let refused = async || {
        let review = violating();
        let reply = usher.post("/validate?timeout=10ms", &review).await;
        assert!(reply.status != 200 || !Answer::read(&review, &reply).allowed());
        assert!(!reply.headers.contains_key("retry-after"), "the API server would call again");
        reply.status == 503 && reply.text().contains("permit")
    };
    while_busy(&usher, wait::until("a refusal", refused)).await;

    let overloaded = [("cause", "overloaded")];
    assert_eq!(usher.metrics().await.count("usher_refused_requests_total", &overloaded), 1);
    assert_enforcing(&usher).await;
}

#[tokio::test]
async fn a_queued_request_whose_client_has_gone_is_never_evaluated() {
    const CLIENTS: u64 = 10;
    let usher = serve_with_one_permit().await;
    let count = async |name, labels| usher.metrics().await.count(name, labels);
    let evaluated =
        async || count("usher_admission_requests_total", &[("phase", "validate")]).await;
    let body = violating().bytes();
    // The permit may come free before the clients leave, so this tries until it has not.
    let all_dropped = async || {
        let before = evaluated().await;
        let mut clients = Vec::new();
        for _ in 0..CLIENTS {
            clients
                .push(RawRequest::post(&usher.webhook, "/validate?timeout=30s", body.len()).await);
        }
        for client in &mut clients {
            client.write(&body).await;
        }
        let queued = count(QUEUED, &[]).await >= CLIENTS;
        drop(clients);
        wait::until("only the busy clients", async || count(IN_FLIGHT, &[]).await <= 2).await;
        queued && evaluated().await == before
    };
    while_busy(&usher, wait::until("dropped requests", all_dropped)).await;

    usher.wait_for_metric(QUEUED, 0).await;
    usher.wait_for_metric(IN_FLIGHT, 0).await;
    assert_eq!(count("usher_refused_requests_total", &[("cause", "overloaded")]).await, 0);
    assert_enforcing(&usher).await;
}

#[tokio::test]
async fn large_bodies_are_capped_by_namespace_and_freed_when_their_clients_leave() {
    let usher = serve().await;
    let mut holders = Vec::new();
    let head = |namespace: &str| {
        format!("{:4096}", format!(r#"{{"request":{{"namespace":"{namespace}","#))
    };
    // Each declares 16 MiB and sends only its start. The fourth is past the share of the namespace.
    let refused = async |length| {
        let mut request = RawRequest::post(&usher.webhook, "/validate?timeout=1s", length).await;
        request.write(head("flood").as_bytes()).await;
        let response = request.response().await;
        response.starts_with("HTTP/1.1 503") && response.contains("bytes")
    };
    for _ in 0..3 {
        let mut holder = RawRequest::post(&usher.webhook, "/validate", 16 << 20).await;
        holder.write(head("flood").as_bytes()).await;
        holders.push(holder);
    }
    wait::until("a refusal", async || refused(16 << 20).await).await;
    assert!(!usher.validate(&violating_of_size(1 << 20)).await.allowed());
    assert_enforcing(&usher).await;

    drop(holders);
    usher.wait_for_metric(IN_FLIGHT, 0).await;
    assert!(!usher.validate(&violating_of_size(1 << 20)).await.allowed());
}
