//! What `/metrics` counts, and that no request can grow it without bound.

use serde_json::json;

use super::{compliant, incomplete, serve, violating};
use crate::support::client::Protocol;
use crate::support::fleet::policy;
use crate::support::review::Review;
use crate::support::usher::Usher;

const REQUESTS: &str = "usher_admission_requests_total";

#[tokio::test]
async fn counts_requests_waits_refusals_and_policy_results() {
    let usher = serve().await;
    usher.validate(&compliant()).await;
    usher.validate(&violating()).await;
    usher.validate(&violating()).await;
    usher.validate(&Review::delete(violating().object().clone())).await;
    usher.mutate(&incomplete()).await;
    usher.connect(Protocol::Http1).await.post("/validate", "{").await.unwrap();

    let metrics = usher.metrics().await;
    for (phase, operation, verdict, expected) in [
        ("validate", "CREATE", "allowed", 1),
        ("validate", "CREATE", "denied", 2),
        ("validate", "DELETE", "allowed", 1),
        ("mutate", "CREATE", "patched", 1),
    ] {
        let labels =
            [("phase", phase), ("kind", "GitRepo"), ("operation", operation), ("verdict", verdict)];
        assert_eq!(metrics.count(REQUESTS, &labels), expected, "{labels:?} in {}", metrics.0);
    }
    assert_eq!(metrics.count(REQUESTS, &[]), 5);
    assert_eq!(metrics.count("usher_admission_duration_seconds_count", &[]), 5);
    assert_eq!(metrics.count("usher_permit_wait_seconds_count", &[]), 6);
    assert_eq!(metrics.count("usher_refused_requests_total", &[("cause", "malformed")]), 1);
    assert_eq!(metrics.values("usher_requests_in_flight", &[]), [0.0]);
    assert_eq!(metrics.values("usher_requests_queued", &[]), [0.0]);

    let failures = [
        ("dialect", "fleet"),
        ("kind", "Policy"),
        ("namespace", "shop"),
        ("policy", "tenant"),
        ("result", "fail"),
    ];
    assert_eq!(metrics.count("usher_policy_results_total", &failures), 2, "{}", metrics.0);
}

/// Without it, `histogram_quantile` yields nothing.
#[tokio::test]
async fn each_histogram_ends_in_an_infinite_bucket() {
    let usher = serve().await;
    usher.validate(&compliant()).await;
    let metrics = usher.metrics().await;
    for name in ["usher_admission_duration_seconds_bucket", "usher_permit_wait_seconds_bucket"] {
        assert_eq!(metrics.count(name, &[("le", "+Inf")]), 1, "{name}");
    }
}

#[tokio::test]
async fn counts_broken_policies_apart() {
    let broken = policy("a", "broken", json!({"gitRepo": {"allowedRepoPatterns": ["("]}}));
    let launch =
        Usher::launch().policies(super::POLICY).file("policies/a.json", &broken.to_string());
    let metrics = launch.start().await.metrics().await;
    for state in ["ready", "broken"] {
        assert_eq!(metrics.count("usher_policies", &[("dialect", "fleet"), ("state", state)]), 1);
    }
}

#[tokio::test]
async fn invented_kinds_add_a_bounded_number_of_series() {
    let usher = serve().await;
    let mut connection = usher.connect(Protocol::Http1).await;
    let odd = ["a\"} 1\nforged 1".to_owned(), "K".repeat(1000)];
    for kind in odd.into_iter().chain((0..498).map(|n| format!("Kind{n}"))) {
        let review = Review::create(json!({"apiVersion": "example.test/v1", "kind": kind}));
        assert_eq!(connection.post("/validate", review.bytes()).await.unwrap().status, 200);
    }

    let metrics = usher.metrics().await;
    assert_eq!(metrics.count(REQUESTS, &[]), 500);
    assert_eq!(metrics.values(REQUESTS, &[]).len(), 201);
    assert!(!metrics.0.contains("forged") && !metrics.0.contains("KKK"));
}
