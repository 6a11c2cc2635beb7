//! What a well-formed review gets back, byte for byte where the API server cares.

use serde_json::{Value, json};

use super::{DENIAL, POLICY, compliant, incomplete, serve, violating, with_account};
use crate::support::client::{JSON, Protocol};
use crate::support::fleet::git_repo;
use crate::support::pki::SERVICE_NAME;
use crate::support::review::{Answer, Review};
use crate::support::usher::Usher;

fn keys(object: &Value) -> Vec<&str> {
    let mut keys: Vec<_> = object.as_object().unwrap().keys().map(String::as_str).collect();
    keys.sort_unstable();
    keys
}

#[tokio::test]
async fn answers_both_versions_on_one_connection_of_each_protocol() {
    let usher = serve().await;
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let mut connection = usher.connect(protocol).await;
        for (review, allowed) in [
            (compliant(), true),
            (violating(), false),
            (compliant().v1beta1(), true),
            (violating().v1beta1(), false),
        ] {
            let reply = connection.post("/validate?timeout=10s", review.bytes()).await.unwrap();
            assert_eq!(reply.headers["content-type"], JSON);
            assert_eq!(Answer::read(&review, &reply).allowed(), allowed, "{protocol:?}");
        }
        for review in [incomplete(), incomplete().v1beta1()] {
            let reply = connection.post("/mutate?timeout=10s", review.bytes()).await.unwrap();
            assert!(Answer::read(&review, &reply).patch().is_some(), "{protocol:?}");
        }
    }
}

#[tokio::test]
async fn an_allow_holds_the_uid_and_nothing_else() {
    let usher = serve().await;
    let review = compliant().with("uid", "needs \"escaping\" \\ \u{e9}\n");
    let expected = json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {"uid": review.uid(), "allowed": true},
    });
    for path in ["/validate", "/mutate"] {
        assert_eq!(usher.post(path, &review).await.json(), expected, "{path}");
    }
}

#[tokio::test]
async fn a_denial_is_a_403_inside_a_200_and_lists_every_violation() {
    let usher = serve().await;
    let spec = json!({"repo": "https://evil.test/x", "serviceAccount": "root"});
    let answer = usher.validate(&Review::create(git_repo("shop", spec))).await;

    assert_eq!(keys(&answer.0), ["allowed", "status", "uid"]);
    assert!(!answer.allowed());
    assert_eq!(answer.0["status"]["code"], 403);
    assert_eq!(answer.0["status"]["reason"], "Forbidden");
    for part in [DENIAL, "disallowed repo https://evil.test/x", "tenant", "spec.serviceAccount"] {
        assert!(answer.message().contains(part), "no {part:?} in {answer:?}");
    }
}

#[tokio::test]
async fn a_default_is_a_minimal_and_idempotent_patch() {
    let usher = serve().await;
    let review = incomplete();
    let answer = usher.mutate(&review).await;

    assert_eq!(keys(&answer.0), ["allowed", "patch", "patchType", "uid"]);
    assert!(answer.allowed());
    let expected = json!([{"op": "add", "path": "/spec/serviceAccount", "value": "ci"}]);
    assert_eq!(answer.patch(), Some(expected));

    let again = Review::create(answer.patched(review.object()));
    assert_eq!(usher.mutate(&again).await.patch(), None);
    assert!(usher.validate(&again).await.allowed());
}

#[tokio::test]
async fn a_class_path_runs_only_its_class() {
    let usher = serve().await;
    for (class, runs) in [("fail", true), ("ignore", false)] {
        let review = violating();
        let reply = usher.post(&format!("/validate/{class}"), &review).await;
        assert_eq!(!Answer::read(&review, &reply).allowed(), runs, "{class}");

        let review = incomplete();
        let reply = usher.post(&format!("/mutate/{class}"), &review).await;
        assert_eq!(Answer::read(&review, &reply).patch().is_some(), runs, "{class}");
    }
}

#[tokio::test]
async fn takes_every_shape_of_request() {
    let usher = serve().await;
    let bad = violating().object().clone();
    let core = |kind, metadata| json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
    let exec = json!({"apiVersion": "v1", "kind": "PodExecOptions", "command": ["ls"]});
    let mut terse = Review::create(core("Node", json!({"name": "a"})));
    let fields = terse.0["request"].as_object_mut().unwrap();
    fields.retain(|key, _| ["uid", "kind", "resource", "operation", "object"].contains(&&**key));

    let reviews = [
        Review::delete(bad.clone()),
        Review::delete(bad.clone()).with("name", ""),
        Review::update(compliant().object().clone(), bad).with("subResource", "status"),
        Review::create(exec).with("operation", "CONNECT").with("options", Value::Null),
        Review::create(core("Pod", json!({"namespace": "shop", "generateName": "web-"}))),
        Review::create(core("Namespace", json!({"name": "shop"}))).with("namespace", "shop"),
        compliant().with("fieldFromALaterRelease", json!({"a": [1]})),
        terse,
    ];
    for review in reviews {
        assert!(usher.validate(&review).await.allowed(), "{}", review.0);
        let answer = usher.mutate(&review).await;
        assert!(answer.allowed() && answer.patch().is_none(), "{}", review.0);
    }
    assert!(!usher.validate(&violating().with("dryRun", true)).await.allowed());
}

#[tokio::test]
async fn accepts_a_media_type_with_parameters_and_any_query() {
    let usher = serve().await;
    let mut connection = usher.connect(Protocol::Http1).await;
    for path in ["/validate?timeout=1m30s", "/validate?timeout=soon", "/validate?a=b&timeout=30s"] {
        let review = violating();
        let media_type = Some("application/json; charset=utf-8");
        let reply = connection.send("POST", path, media_type, review.bytes()).await.unwrap();
        assert!(!Answer::read(&review, &reply).allowed(), "{path}");
    }
}

#[tokio::test]
async fn concurrent_requests_get_their_own_answers() {
    let mut usher = Usher::launch().policies(POLICY).args(["--max-concurrency", "1"]).start().await;
    usher.webhook.name = SERVICE_NAME.into();
    let usher = &usher;
    let requests = (0..50).map(|n| async move {
        let answer = usher.validate(&with_account(&format!("account-{n}"))).await;
        assert!(answer.message().contains(&format!("serviceAccount account-{n}:")), "{answer:?}");
    });
    futures::future::join_all(requests).await;
}

#[tokio::test]
async fn an_exemption_is_by_exact_user_name() {
    let launch = Usher::launch().policies(POLICY).args(["--fleet-exempt-user", "fleet"]);
    let usher = launch.start().await;
    assert!(usher.validate(&violating().user("fleet")).await.allowed());
    assert!(!usher.validate(&violating().user("fleet-2")).await.allowed());
}
