//! What no line may hold.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{lines, logging, written};
use crate::support::fleet::git_repo;
use crate::support::kyverno::{cluster_policy, pod, showing, yaml};
use crate::support::review::Review;
use crate::support::service::Service;

const HIDDEN: &str = "W3JlZGFjdGVkXQ==";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

fn secret(name: &str, value: &str) -> Value {
    let (metadata, data) =
        (json!({"namespace": "shop", "name": name}), BASE64_STANDARD.encode(value));
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"key": data}})
}

#[track_caller]
fn assert_without(text: &str, values: &[&str]) {
    for value in values {
        for form in [value.to_string(), BASE64_STANDARD.encode(value)] {
            assert!(!text.contains(&form), "{form} in {text:.4000}");
        }
    }
}

#[tokio::test]
async fn a_secret_keeps_its_keys_and_loses_its_values() {
    let rule = "{match: {resources: {kinds: [Secret]}}, mutate: {patchStrategicMerge: {
        data: {made: bWFkZS1ieS1wb2xpY3k=},
        metadata: {labels: {copy: '{{ base64_decode(request.object.data.key) }}'}}}}}";
    let usher = logging(&cluster_policy("add", yaml(rule)).to_string()).start().await;
    let (old, mut new) = (secret("db", "old-value"), secret("db", "new-value"));
    new["stringData"] = json!({"plain": "plain-value"});
    new["metadata"]["annotations"] =
        json!({LAST_APPLIED: secret("db", "applied-value").to_string()});
    assert!(usher.mutate(&Review::update(old.clone(), new)).await.patch().is_some());
    usher.validate(&Review::delete(old)).await;

    let text = written(&usher).await;
    assert_without(
        &text,
        &["old-value", "new-value", "plain-value", "applied-value", "made-by-policy"],
    );
    let [update, deletion] = &lines(&text)[..] else { panic!("{text}") };
    let object = &update["review"]["request"]["object"];
    assert_eq!(object["data"], json!({"key": HIDDEN}));
    assert_eq!(object["stringData"], json!({"plain": "[redacted]"}));
    let applied = lines(object["metadata"]["annotations"][LAST_APPLIED].as_str().unwrap());
    assert_eq!(applied, [secret("db", "[redacted]")]);
    let patch = json!([
        {"op": "add", "path": "/metadata/labels", "value": {"copy": "[redacted]"}},
        {"op": "add", "path": "/data/made", "value": HIDDEN},
    ]);
    assert_eq!(update["patch"], patch);
    assert_eq!([&update["redacted"], &deletion["redacted"]], [true, true]);
}

#[tokio::test]
async fn what_a_policy_has_read_of_secrets_is_hidden_wherever_it_puts_that() {
    let reading =
        |path| format!("[{{name: found, apiCall: {{urlPath: /api/v1/namespaces/{path}}}}}]");
    let one = "{{ base64_decode(found.data.key) }}";
    let mut warning = cluster_policy(
        "warn",
        showing("app", &reading("shop/secrets"), "{{ found.items[1].data.key }}"),
    );
    warning["spec"]["validationFailureAction"] = "Audit".into();
    warning["spec"]["emitWarning"] = true.into();
    let patch =
        json!({"patchStrategicMerge": {"metadata": {"annotations": {"a": format!("is {one}")}}}});
    let copying = json!({"match": {"resources": {"kinds": ["Pod"], "names": ["app"]}}, "context": yaml(&reading("shop/secrets/a")), "mutate": patch});
    let mut large = secret("large", &"large-value".repeat(30_000));
    large["metadata"]["namespace"] = "big".into();
    large["data"]["small"] = BASE64_STANDARD.encode("small-value").into();
    let documents = json!([
        cluster_policy("deny", showing("app", &reading("shop/secrets/a"), &format!("got {one}"))),
        cluster_policy(
            "large",
            showing("big", &reading("big/secrets"), "{{ found.items[0].data.small }}")
        ),
        warning,
        cluster_policy("copy", copying),
        secret("a", "first\n\"value\""),
        secret("b", "second-value"),
        large,
    ]);
    let usher = logging(&documents.to_string()).start().await;
    let review = Review::create(pod("shop", "app"));
    let patched = usher.mutate(&review).await.patched(review.object());
    assert!(usher.validate(&Review::create(patched)).await.message().contains("got [redacted]"));
    assert!(!usher.validate(&Review::create(pod("shop", "big"))).await.allowed());

    let text = written(&usher).await;
    assert_without(&text, &["first", "first\n\"value\"", "second-value", "small-value"]);
    let [mutation, validation, large] = &lines(&text)[..] else { panic!("{text}") };
    assert_eq!(mutation["patch"][0]["value"], json!({"a": "is [redacted]"}));
    let lookup = &mutation["lookups"][0];
    assert_eq!(
        json!([lookup["value"]["data"], lookup["redacted"]]),
        json!([{"key": HIDDEN}, true])
    );
    assert_eq!(validation["results"][0]["message"], "got [redacted]");
    assert_eq!(validation["warnings"], json!(["policy warn.rule: [redacted]"]));
    assert_eq!(
        json!([large["results"][0]["message"], large["lookups"][0]["omitted"]]),
        json!(["[redacted]", "size"])
    );
}

#[tokio::test]
async fn tokens_and_the_credentials_of_urls_and_calls_are_hidden() {
    let service = Service::start(None).await;
    let call = json!({"service": {
        "url": format!("{}/header-value?ref=a&token=query-value", service.url),
        "headers": [{"key": "Authorization", "value": "Bearer header-value"}],
    }});
    let context = json!([{"name": "reply", "apiCall": call}]).to_string();
    let fleet = crate::support::fleet::policy(
        "shop",
        "a",
        json!({"gitRepo": {"allowedRepoPatterns": ["none"]}}),
    );
    let documents =
        json!([cluster_policy("call", showing("app", &context, "got {{ reply.word }}")), fleet]);
    let usher =
        logging(&documents.to_string()).args(["--allow-service", &service.url]).start().await;
    for (object, said) in [
        (pod("shop", "app"), "got header-value"),
        (git_repo("shop", json!({"repo": "https://bob:url-value@git.acme.test/a"})), "url-value"),
        (
            yaml(
                "{apiVersion: authentication.k8s.io/v1, kind: TokenReview, spec: {token: review-value}}",
            ),
            "",
        ),
        (
            yaml(
                "{apiVersion: authentication.k8s.io/v1, kind: TokenRequest, status: {token: request-value}}",
            ),
            "",
        ),
    ] {
        let answer = usher.validate(&Review::create(object)).await;
        assert!(answer.message().contains(said), "{answer:?}");
    }

    let text = written(&usher).await;
    assert_without(
        &text,
        &["header-value", "query-value", "url-value", "review-value", "request-value"],
    );
    let lines = lines(&text);
    assert_eq!(
        lines[0]["lookups"][0]["need"],
        format!("GET {}/[redacted]?ref=a&token=redacted", service.url)
    );
    assert_eq!(
        lines[1]["review"]["request"]["object"]["spec"]["repo"],
        "https://redacted@git.acme.test/a"
    );
    assert!(lines.iter().all(|line| line["redacted"] == true), "{text}");
}
