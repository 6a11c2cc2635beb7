//! An object's `managedFields` is read like any other field.

use serde_json::json;

use crate::support::client::Protocol;
use crate::support::kyverno::{cluster_policy, yaml};
use crate::support::review::Review;
use crate::support::usher::Usher;

fn creation(manager: &str) -> Review {
    let metadata =
        json!({"name": "a", "namespace": "shop", "managedFields": [{"manager": manager}]});
    Review::create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}))
}

#[tokio::test]
async fn a_rule_sees_the_managers() {
    let rule = "{match: {resources: {kinds: [Pod]}},
        validate: {pattern: {metadata: {managedFields: [{manager: '!intruder'}]}}}}";
    let usher =
        Usher::launch().policies(&cluster_policy("p", yaml(rule)).to_string()).start().await;
    assert!(usher.validate(&creation("kubectl")).await.allowed());
    assert!(!usher.validate(&creation("intruder")).await.allowed());
}

#[tokio::test]
async fn invalid_json_there_is_a_400_even_if_no_policy_reads_it() {
    let usher = super::serve().await;
    let broken = creation("kubectl").0.to_string().replace(r#""manager":"#, r#""manager"="#);
    let reply = usher.connect(Protocol::Http1).await.post("/validate", broken).await.unwrap();
    assert_eq!(reply.status, 400, "{reply:?}");
}
