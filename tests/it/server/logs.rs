//! What the server writes about denials, in both formats.

use std::time::Instant;

use serde_json::json;

use super::{DENIAL, POLICY, compliant, serve, violating, with_account};
use crate::support::client::Protocol;
use crate::support::review::Review;
use crate::support::usher::Usher;

/// Stops the server, so that all it had to say is written.
async fn stop(usher: &Usher) {
    usher.process.terminate();
    assert!(usher.process.wait_for_exit().await.success());
}

#[tokio::test]
async fn a_denial_is_logged_once_as_json_and_an_allow_not_at_all() {
    let usher = serve().await;
    usher.validate(&compliant().user("alice")).await;
    usher.mutate(&violating().user("bob")).await;
    let answer = usher.validate(&violating().user("bob")).await;
    stop(&usher).await;

    let [line] = &usher.logs("denied")[..] else { panic!("{}", usher.process.output()) };
    assert_eq!(line["user"], "bob");
    assert_eq!(line["operation"], "CREATE");
    assert_eq!(line["code"], 403);
    assert_eq!(line["reason"], "Forbidden");
    assert_eq!(line["denial"], answer.message());
    let object = line["object"].as_str().unwrap();
    assert!(object.contains("GitRepo") && object.contains("shop/app"), "{object}");
    assert!(!usher.process.output().contains("alice"));
}

#[tokio::test]
async fn a_text_log_has_one_plain_line_per_denial_whatever_the_request_holds() {
    let usher = Usher::launch().policies(POLICY).args(["--log-format", "text"]).start().await;
    usher.validate(&violating().user("bob")).await;
    usher.validate(&with_account("a\nforged\u{1b}[2J").user("b\nforged")).await;
    stop(&usher).await;

    let line = usher.process.wait_for_line(&["denied", "bob", "CREATE", "403", DENIAL]).await;
    assert!(!line.starts_with('{'), "{line}");
    let output = usher.process.output();
    assert_eq!(output.lines().filter(|line| line.contains("forged")).count(), 1, "{output}");
    assert!(!output.contains('\u{1b}'), "{output}");
}

#[tokio::test]
async fn a_flood_of_denials_is_logged_at_a_bounded_rate_and_counted_in_full() {
    const SENT: u64 = 1000;
    let usher = serve().await;
    let mut connection = usher.connect(Protocol::Http1).await;
    let body = violating().bytes();
    let start = Instant::now();
    for _ in 0..SENT {
        connection.post("/validate", body.clone()).await.unwrap();
    }
    // The bound grows with the time taken, so a slow machine cannot fail it.
    let bound = 20 * (start.elapsed().as_secs() + 2);
    assert_eq!(usher.metrics().await.count("usher_admission_requests_total", &[]), SENT);
    stop(&usher).await;

    let logged = usher.logs("denied").len() as u64;
    assert!((1..=bound).contains(&logged), "{logged} lines, {bound} allowed");
}

#[tokio::test]
async fn a_secret_reaches_no_log_and_no_refusal() {
    const DATA: &str = "aHVudGVyMg";
    let usher = Usher::launch().policies(POLICY).args(["--log-level", "trace"]).start().await;
    let review = Review::create(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": "shop", "name": "db"},
        "data": {"password": DATA},
    }));
    assert!(usher.validate(&review).await.allowed());
    let broken = review.0.to_string().replace(DATA, &format!("{DATA}\\q"));
    let reply = usher.connect(Protocol::Http1).await.post("/validate", broken).await.unwrap();
    stop(&usher).await;

    assert_eq!(reply.status, 400);
    assert!(!reply.text().contains(DATA), "{reply:?}");
    assert!(!usher.process.output().contains(DATA));
}
