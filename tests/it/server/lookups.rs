//! Lookups without a cluster: the documents beside the policies, and calls to a mock service.

use serde_json::{Value, json};

use crate::support::client::Protocol;
use crate::support::kyverno::{cluster_policy, config_map, pod, showing, yaml};
use crate::support::pki::Pki;
use crate::support::review::{Answer, Review};
use crate::support::service::Service;
use crate::support::usher::{Launch, Usher};
use crate::support::wait;

fn launch(documents: &[Value]) -> Launch {
    Usher::launch().policies(&Value::from(documents).to_string())
}

/// Denies the Pods named `name` with the word that the service answers.
fn calling(name: &str, call: Value) -> Value {
    let context = json!([{"name": "reply", "apiCall": call}]).to_string();
    cluster_policy(name, showing(name, &context, "got {{ reply.word }}"))
}

/// Calls whatever URL the Pod `any` has in its annotation.
fn calling_any() -> Value {
    calling("any", json!({"service": {"url": "{{ request.object.metadata.annotations.url }}"}}))
}

fn named(name: &str) -> Review {
    Review::create(pod("default", name))
}

fn asking_for(url: &str) -> Review {
    let mut pod = pod("default", "any");
    pod["metadata"]["annotations"] = json!({"url": url});
    Review::create(pod)
}

async fn assert_denied(usher: &Usher, review: &Review, text: &str) {
    let answer = usher.validate(review).await;
    assert!(!answer.allowed() && answer.message().contains(text), "no {text:?} in {answer:?}");
}

#[tokio::test]
async fn documents_answer_and_what_they_lack_is_an_error() {
    let context = "[{name: map, configMap: {name: words, namespace: default}}]";
    let mut selecting = showing("selected", "[]", "in production");
    selecting["match"]["any"][0]["resources"]["namespaceSelector"] =
        yaml("matchLabels: {env: prod}");
    let usher = launch(&[
        cluster_policy("map", showing("map", context, "got {{ map.data.word }}")),
        cluster_policy("selected", selecting),
        cluster_policy(
            "roles",
            showing("roles", "[]", "got {{ length(request.roles || `[]`) }} roles"),
        ),
        calling("path", json!({"urlPath": "/api/v1/pods"})),
        yaml("{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {env: prod}}}"),
    ]);
    let usher = usher.start().await;
    for name in ["map", "selected", "path"] {
        assert_denied(&usher, &named(name), "there is no cluster to ask").await;
    }
    assert_denied(&usher, &Review::create(pod("shop", "selected")), "in production").await;
    assert_denied(&usher, &named("roles"), "got 0 roles").await;

    usher.write("policies/map.yaml", &config_map("", "words", json!({"word": "new"})).to_string());
    let map = named("map");
    wait::until("the reload", async || usher.validate(&map).await.message().contains("got new"))
        .await;
}

#[tokio::test]
async fn only_listed_services_are_called() {
    let (service, other) = (Service::start(None).await, Service::start(None).await);
    let url = |path: &str| format!("{}{path}", service.url);
    let closed = launch(&[calling_any()]).env("USHER_ALLOW_SERVICE", "").start().await;
    assert_denied(&closed, &asking_for(&url("/open/a")), "not allowed by --allow-service").await;

    let headers = [json!({"key": "X-Pod", "value": "{{ request.name }}"})];
    let posting = json!({
        "method": "POST",
        "data": [{"key": "in", "value": "{{ request.namespace }}"}],
        "service": {"url": url("/open/posted"), "headers": headers},
    });
    let usher = launch(&[calling_any(), calling("post", posting)])
        .args(["--allow-service", &url("/open")])
        .env("http_proxy", &other.url)
        .env("HTTP_PROXY", &other.url);
    let usher = usher.start().await;
    for (url, message) in [
        (url("/opener"), "not allowed by --allow-service"),
        (format!("{}/open/a", other.url), "not allowed by --allow-service"),
        (url("/open/../closed"), "empty, relative or encoded segment"),
        (url("/open/%2e%2e%2fclosed"), "empty, relative or encoded segment"),
        (url("/open/a").replace("://", "://user@"), "the URL has a user name"),
        (url("/open/yes"), "got yes"),
        (url("/open/redirect"), "HTTP 302 Found; redirects are not followed"),
        (url("/open/endless"), "past the limit of 16 MiB for one answer"),
        (url("/open/large"), "got large"),
        (url("/open/text"), "the answer is no JSON"),
    ] {
        assert_denied(&usher, &asking_for(&url), message).await;
    }
    assert_denied(&usher, &named("post"), "got posted").await;

    let seen = service.seen();
    let paths: Vec<_> = seen.iter().map(|request| request["path"].as_str().unwrap()).collect();
    let words = ["yes", "redirect", "endless", "large", "text", "posted"];
    assert_eq!(paths, words.map(|word| format!("/open/{word}")));
    assert_eq!(
        (&seen[5]["method"], &seen[5]["body"]),
        (&json!("POST"), &json!(r#"{"in":"default"}"#))
    );
    assert_eq!(seen[5]["headers"]["x-pod"], "post");
    assert!(other.seen().is_empty());

    let (code, output) = launch(&[]).args(["--allow-service", "acme.test"]).fail().await;
    assert!(code == Some(2) && output.contains("starts with http://"), "{output}");
}

#[tokio::test]
async fn a_service_must_prove_its_name() {
    let pki = Pki::generate();
    let service = Service::start(Some(&pki)).await;
    let trusting = |name, bundle: &str| {
        calling(
            name,
            json!({"service": {"url": format!("{}/safe", service.url), "caBundle": bundle}}),
        )
    };
    let policies = [
        trusting("right", &pki.ca),
        trusting("wrong", &Pki::generate().ca),
        trusting("system", ""),
    ];
    let launch = || launch(&policies).args(["--allow-service", &service.url]);
    let usher = launch().start().await;
    assert_denied(&usher, &named("right"), "got safe").await;
    assert_denied(&usher, &named("wrong"), "invalid peer certificate").await;
    assert_denied(&usher, &named("system"), "invalid peer certificate").await;

    let usher = launch().file("roots.pem", &pki.ca).env("SSL_CERT_FILE", "roots.pem").start().await;
    assert_denied(&usher, &named("system"), "got safe").await;
    assert_denied(&usher, &named("wrong"), "invalid peer certificate").await;
}

#[tokio::test]
async fn a_lookup_that_hangs_holds_up_only_its_own_policy() {
    let service = Service::start(None).await;
    let hanging = |name, field: &str, value: &str| {
        let mut policy =
            calling(name, json!({"service": {"url": format!("{}/hang", service.url)}}));
        policy["spec"][field] = value.into();
        policy
    };
    let usher = launch(&[
        hanging("fail", "failurePolicy", "Fail"),
        hanging("ignore", "failurePolicy", "Ignore"),
        hanging("audit", "validationFailureAction", "Audit"),
        calling_any(),
    ]);
    let usher =
        usher.args(["--allow-service", &service.url, "--max-concurrency", "1"]).start().await;

    let post = async |path, review: &Review| Answer::read(review, &usher.post(path, review).await);
    let slow = named("fail");
    let parked = futures::future::join_all((0..8).map(|_| async {
        usher.connect(Protocol::Http1).await.post("/validate?timeout=30s", slow.bytes()).await
    }));
    let meanwhile = async {
        usher.wait_for_metric("usher_requests_parked", 8).await;
        assert!(usher.validate(&named("plain")).await.allowed());
        assert_denied(&usher, &asking_for(&format!("{}/quick", service.url)), "got quick").await;
    };
    tokio::select! {
        replies = parked => panic!("answered early: {replies:?}"),
        () = meanwhile => {}
    }
    usher.wait_for_metric("usher_requests_parked", 0).await;

    let reviews = ["fail", "ignore", "audit"].map(named);
    let answers = reviews.iter().map(|review| post("/validate?timeout=3s", review));
    let answers = futures::future::join_all(answers).await;
    assert!(answers[0].message().contains("ms under the timeout of the request"), "{answers:?}");
    assert_eq!(Vec::from_iter(answers.iter().map(Answer::allowed)), [false, true, true]);
}

#[tokio::test]
async fn a_request_cannot_fetch_without_end() {
    let service = Service::start(None).await;
    let each = |name, word| {
        let url = format!("{}/{{{{ elementIndex }}}}/{word}", service.url);
        let mut rule = showing(name, "[]", "never");
        rule["validate"] = json!({"foreach": [{
            "list": "request.object.spec.containers",
            "context": [{"name": "reply", "apiCall": {"service": {"url": url}}}],
            "deny": {"conditions": [{"key": "{{ reply.word }}", "operator": "Equals", "value": "-"}]},
        }]});
        cluster_policy(name, rule)
    };
    let usher = launch(&[each("rounds", "small"), each("bytes", "large")]);
    let usher = usher.args(["--allow-service", &service.url]).start().await;
    let with_containers = |name, count| {
        let mut pod = pod("default", name);
        pod["spec"]["containers"] = vec![pod["spec"]["containers"][0].clone(); count].into();
        Review::create(pod)
    };
    assert!(usher.validate(&with_containers("rounds", 64)).await.allowed());
    assert_denied(&usher, &with_containers("rounds", 65), "limit of 64 rounds").await;
    assert_denied(&usher, &with_containers("bytes", 3), "limit of 32 MiB for one request").await;
}

#[tokio::test]
async fn a_shared_call_is_made_once_for_each_interval() {
    let service = Service::start(None).await;
    let shared = |name: &str, interval| {
        let call = json!({"service": {"url": format!("{}/{name}", service.url)}, "refreshInterval": interval});
        let context = format!("[{{name: entry, globalReference: {{name: {name}}}}}]");
        [
            json!({"apiVersion": "kyverno.io/v2", "kind": "GlobalContextEntry", "metadata": {"name": name}, "spec": {"apiCall": call}}),
            cluster_policy(name, showing(name, &context, "call {{ entry.count }}.")),
        ]
    };
    let usher = launch(&[shared("rare", "1h"), shared("often", "1s")].concat());
    let usher = usher.args(["--allow-service", &service.url]).start().await;
    assert!(service.seen().is_empty());
    for name in ["rare", "rare", "rare"] {
        assert_denied(&usher, &named(name), "call 1.").await;
    }
    let often = named("often");
    assert_denied(&usher, &often, "call 2.").await;
    wait::until("a refresh", async || !usher.validate(&often).await.message().contains("call 2."))
        .await;
    assert_denied(&usher, &named("rare"), "call 1.").await;
}

#[tokio::test]
async fn a_service_may_be_its_own_ca_and_may_ask_for_a_retry() {
    let pki = Pki::self_signed();
    let service = Service::start(Some(&pki)).await;
    let call = |name: &'static str, bundle: &str| {
        let url = format!("{}/{name}", service.url);
        calling(name, json!({"service": {"url": url, "caBundle": bundle}}))
    };
    let policies =
        [call("busy", &pki.ca), call("overloaded", &pki.ca), call("other", &Pki::self_signed().ca)];
    let usher = launch(&policies).args(["--allow-service", &service.url]).start().await;
    assert_denied(&usher, &named("busy"), "got busy").await;
    assert_denied(&usher, &named("overloaded"), "HTTP 429").await;
    assert_denied(&usher, &named("other"), "invalid peer certificate").await;
    assert_eq!(service.seen().len(), 3);
}
