//! Clients that stop halfway. They stall side by side, so that the suite waits only once.

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::{assert_enforcing, compliant, serve};
use crate::support::client::Protocol;
use crate::support::raw::{RawRequest, read_until_closed};

#[tokio::test]
async fn stalled_clients_are_cut_off_and_hold_up_nobody() {
    let usher = serve().await;
    let body = compliant().bytes();
    let mut kept_alive = usher.connect(Protocol::Http1).await;
    assert_eq!(kept_alive.post("/validate", body.clone()).await.unwrap().status, 200);

    let mut unused = usher.connect(Protocol::Http1).await;

    let mut silent = TcpStream::connect(usher.webhook.address).await.unwrap();
    let mut half_a_hello = TcpStream::connect(usher.webhook.address).await.unwrap();
    half_a_hello.write_all(&[0x16, 0x03, 0x01, 0x02, 0x00, 0x01]).await.unwrap();
    let mut half_a_preface = usher.webhook.handshake(Protocol::Http2).await.unwrap();
    half_a_preface.write_all(b"PRI * HTTP/2.0").await.unwrap();
    let mut no_settings = usher.webhook.handshake(Protocol::Http2).await.unwrap();
    no_settings.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await.unwrap();
    let mut half_a_head = RawRequest::connect(&usher.webhook).await;
    half_a_head.write(b"POST /validate HTTP/1.1\r\nhost: loc").await;
    // More of them than there are permits.
    let mut half_bodies = Vec::new();
    for path in ["/validate", "/mutate?timeout=1s"].repeat(32) {
        let mut request = RawRequest::post(&usher.webhook, path, body.len()).await;
        request.write(&body[..body.len() / 2]).await;
        half_bodies.push(request);
    }

    assert_enforcing(&usher).await;

    assert_eq!(read_until_closed(&mut silent).await, "");
    assert!(!read_until_closed(&mut half_a_hello).await.contains("HTTP/"));
    assert!(!read_until_closed(&mut no_settings).await.contains("HTTP/"));
    assert_eq!(half_a_head.response().await, "");
    for request in half_bodies {
        let response = request.response().await;
        assert!(response.starts_with("HTTP/1.1 408") && response.contains("body"), "{response}");
    }

    // Idling between requests is no stall: closing would race with the API server's next call.
    for connection in [&mut kept_alive, &mut unused] {
        assert_eq!(connection.post("/validate", body.clone()).await.unwrap().status, 200);
    }
    assert_enforcing(&usher).await;

    let response = read_until_closed(&mut half_a_preface).await;
    assert!(!response.contains("HTTP/1.1"), "the handshake chose HTTP/2: {response}");
}

#[tokio::test]
async fn idle_connections_of_a_stranger_keep_out_no_caller_and_no_probe() {
    let usher = serve().await;
    let mut proven = usher.connect(Protocol::Http1).await;
    assert_eq!(proven.post("/validate", compliant().bytes()).await.unwrap().status, 200);

    for address in [usher.webhook.address, usher.admin] {
        let mut idle = Vec::new();
        for _ in 0..1025 {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        assert_eq!(read_until_closed(&mut idle[0]).await, "");
        assert_enforcing(&usher).await;
        assert_eq!(usher.probe("/healthz").await.status, 200);
    }
    assert_eq!(proven.post("/validate", compliant().bytes()).await.unwrap().status, 200);
}
