//! Probes, start-up and shutdown.

use std::net::{IpAddr, TcpListener};

use super::{DENIAL, POLICY, assert_enforcing, compliant, serve, violating};
use crate::support::client::Protocol;
use crate::support::raw::RawRequest;
use crate::support::usher::Usher;
use crate::support::wait;

#[tokio::test]
async fn with_no_policy_it_is_healthy_ready_and_allows() {
    let usher = Usher::launch().start().await;
    assert_eq!(usher.probe("/healthz").await.status, 200);
    assert!(usher.validate(&violating()).await.allowed());
}

#[tokio::test]
async fn a_variable_stands_in_for_a_flag() {
    let launch = Usher::launch().file("p.yaml", POLICY).env("USHER_POLICIES", "p.yaml");
    assert_enforcing(&launch.start().await).await;
}

#[tokio::test]
async fn a_port_without_a_host_is_served_on_each_family_that_the_machine_has() {
    let launch = Usher::launch().policies(POLICY).env("USHER_LISTEN", ":0");
    let mut usher = launch.env("USHER_ADMIN_LISTEN", ":0").listen().await;
    let loopbacks = ["127.0.0.1", "::1"].map(|text| text.parse::<IpAddr>().unwrap());
    for address in loopbacks.into_iter().filter(|it| TcpListener::bind((*it, 0)).is_ok()) {
        usher.webhook.address.set_ip(address);
        usher.admin.set_ip(address);
        usher.wait_until_ready().await;
        assert_enforcing(&usher).await;
    }
}

#[tokio::test]
async fn a_port_in_use_is_named_and_fatal() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let (code, output) = Usher::launch().env("USHER_LISTEN", &address).fail().await;
    assert_eq!(code, Some(2), "{output}");
    assert!(output.contains(&address), "{output}");
}

#[tokio::test]
async fn sigterm_answers_what_is_under_way_and_exits_0() {
    let usher = serve().await;
    let mut idle = Vec::new();
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let mut connection = usher.connect(protocol).await;
        assert_eq!(connection.post("/validate", compliant().bytes()).await.unwrap().status, 200);
        idle.push(connection);
    }
    let body = violating().bytes();
    let framing = format!("expect: 100-continue\r\ncontent-length: {}", body.len());
    let mut under_way = RawRequest::post_with(&usher.webhook, "/validate", &framing).await;
    under_way.wait_for_continue().await;

    usher.process.terminate();
    let refused = async || tokio::net::TcpStream::connect(usher.webhook.address).await.is_err();
    wait::until("the listener to close", refused).await;
    under_way.write(&body).await;

    let response = under_way.response().await;
    assert!(response.starts_with("HTTP/1.1 200") && response.contains(DENIAL), "{response}");
    assert_eq!(usher.process.wait_for_exit().await.code(), Some(0));
}

#[tokio::test]
async fn during_the_shutdown_delay_it_is_unready_and_still_serves() {
    let usher = Usher::launch().policies(POLICY).args(["--shutdown-delay", "600s"]).start().await;
    usher.process.terminate();
    wait::until("unreadiness", async || usher.probe("/readyz").await.status == 503).await;
    assert_eq!(usher.probe("/healthz").await.status, 200);
    assert_enforcing(&usher).await;
}

#[tokio::test]
async fn after_the_shutdown_delay_it_exits_0() {
    let usher = Usher::launch().args(["--shutdown-delay", "1s"]).start().await;
    usher.process.terminate();
    assert_eq!(usher.process.wait_for_exit().await.code(), Some(0));
}
