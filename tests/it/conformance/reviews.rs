//! Reviews of every shape that an API server sends. No Fleet policy governs them, so each must be
//! allowed untouched, in both versions, on both routes and over both protocols.

use serde_json::json;

use super::{Tally, corpus, entries, read};
use crate::cli::example;
use crate::support::client::Protocol;
use crate::support::usher::Usher;

#[tokio::test]
async fn reviews() {
    let Some(folder) = corpus("reviews") else { return };
    let usher = Usher::launch().policies(&example("policies/fleet.yaml")).start().await;
    let mut connections =
        [usher.connect(Protocol::Http1).await, usher.connect(Protocol::Http2).await];
    let mut tally = Tally::default();
    for file in entries(&folder) {
        let mut wrong = Vec::new();
        for version in ["admission.k8s.io/v1", "admission.k8s.io/v1beta1"] {
            let text = read(&file).replacen("admission.k8s.io/v1", version, 1);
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
        tally.check(wrong.is_empty(), || format!("{}: {wrong:?}", file.display()));
    }
    tally.finish("reviews", 16);
}
