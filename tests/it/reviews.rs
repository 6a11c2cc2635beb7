//! Reviews of every shape that an API server sends. No Fleet policy governs them, so each must be
//! allowed untouched, in both versions, on both routes and over both protocols.

use serde_json::json;

use crate::cli::example;
use crate::support::client::Protocol;
use crate::support::repo_path;
use crate::support::usher::Usher;

#[tokio::test]
async fn each_recorded_review_is_allowed_untouched() {
    let usher = Usher::launch().policies(&example("policies/fleet.yaml")).start().await;
    let mut connections =
        [usher.connect(Protocol::Http1).await, usher.connect(Protocol::Http2).await];
    for entry in repo_path("tests/fixtures/reviews").read_dir().unwrap() {
        let file = entry.unwrap().path();
        let mut wrong = Vec::new();
        for version in ["admission.k8s.io/v1", "admission.k8s.io/v1beta1"] {
            let text =
                std::fs::read_to_string(&file).unwrap().replacen("admission.k8s.io/v1", version, 1);
            let uid =
                serde_json::from_str::<serde_json::Value>(&text).unwrap()["request"]["uid"].take();
            let expected = json!({"apiVersion": version, "kind": "AdmissionReview", "response": {"uid": uid, "allowed": true}});
            for connection in &mut connections {
                for route in ["/validate?timeout=10s", "/mutate?timeout=10s"] {
                    let reply = connection.post(route, text.clone()).await.unwrap();
                    wrong.extend(
                        (reply.status != 200 || reply.json() != expected).then(|| reply.text()),
                    );
                }
            }
        }
        assert!(wrong.is_empty(), "{}: {wrong:?}", file.display());
    }
}
