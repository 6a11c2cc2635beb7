//! `http.send`, `external_data`, and the `externalData` of mutators.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{constraint, in_rego};
use crate::cli::{Scratch, yaml};
use crate::support::kyverno::pod;
use crate::support::pki::Pki;
use crate::support::review::Review;
use crate::support::service::Service;
use crate::support::stand_in::{Asked, Response, StandIn, Transport, respond_json};
use crate::support::usher::Usher;

async fn serve(documents: &[Value], allowed: &str) -> Usher {
    Usher::launch()
        .args(["--allow-service", allowed])
        .policies(&json!(documents).to_string())
        .start()
        .await
}

#[tokio::test]
async fn http_send_gives_what_opa_gives_and_calls_only_what_is_allowed() {
    let service = Service::start(None).await;
    let rules = r#"violation[{"msg": json.marshal(object.filter(answer, {"status", "status_code", "body", "raw_body"}))}] {
        answer := http.send(json.unmarshal(input.review.object.metadata.annotations.request))
    }"#;
    let documents = [in_rego(rules), constraint("c", "{}")];
    let usher = serve(&documents, &format!("{}/open/", service.url)).await;
    let sending = |path: &str, more: &str| {
        let mut request = yaml(&format!("{{method: put, {more}}}"));
        request["url"] = format!("{}/{path}", service.url).into();
        let mut object = pod("shop", "a");
        object["metadata"]["annotations"] = json!({"request": request.to_string()});
        object
    };
    for (path, more, denial, warning) in [
        ("open/a", "body: {b: 1}, headers: {X-A: b}", r#""body":{"count":1,"word":"a"}"#, ""),
        (
            "open/text",
            "",
            r#"{"body":null,"raw_body":"plain text","status":"200 OK","status_code":200}"#,
            "",
        ),
        ("open/redirect", "", r#""status_code":302"#, ""),
        ("open/hang", "timeout: 50ms", "", ""),
        ("open/hang", "timeout: 50ms, raise_error: false", r#"{"status_code":0}"#, ""),
        ("closed/a", "raise_error: false", "", "--allow-service"),
        (
            "open/a",
            "tls_insecure_skip_verify: true",
            "",
            "usher does not support tls_insecure_skip_verify in http.send",
        ),
        ("open/a", "headers: {Host: other}", "", "cannot be set"),
    ] {
        let answer = usher.validate(&Review::create(sending(path, more))).await;
        for (said, expected) in [(answer.message(), denial), (&answer.warnings().concat(), warning)]
        {
            assert!(
                said.contains(expected) && said.is_empty() == expected.is_empty(),
                "{path} {more}: {said}"
            );
        }
    }
    let seen = service.seen();
    assert_eq!(
        [&seen[0]["method"], &seen[0]["body"], &seen[0]["headers"]["x-a"]],
        ["PUT", r#"{"b":1}"#, "b"]
    );
    assert_eq!(seen.len(), 5);

    let scratch = Scratch::new()
        .file("p.json", json!(documents).to_string())
        .file("a.json", sending("open/text", "").to_string());
    assert!(
        scratch
            .run("apply p.json -r a.json")
            .stdout
            .contains("was not checked without --allow-service")
    );
    let line = format!("apply p.json -r a.json --allow-service {}", service.url);
    let applied = tokio::task::spawn_blocking(move || scratch.run(&line)).await.unwrap();
    assert!(applied.stdout.contains("plain text"), "{applied:?}");
}

/// A key that starts with `bad` has an error, and `down` fails the whole call.
async fn pinning(asked: Asked) -> Response {
    let keys = asked.json()["request"]["keys"].as_array().unwrap().clone();
    let item = |key: &Value| match key.as_str().unwrap() {
        bad if bad.starts_with("bad") => json!({"key": key, "error": "unknown image"}),
        image => json!({"key": key, "value": format!("{}@1", image.trim_end_matches("@1"))}),
    };
    let mut response = json!({"idempotent": true, "items": Vec::from_iter(keys.iter().map(item))});
    if keys.contains(&json!("down")) {
        response = json!({"systemError": "the registry is down"});
    }
    respond_json(200, &json!({"response": response}))
}

async fn provider() -> (StandIn, Value) {
    let pki = Pki::generate();
    let server = StandIn::start(Transport::Tls(&pki), pinning).await;
    let spec = json!({"url": format!("{}/pin", server.url), "caBundle": BASE64_STANDARD.encode(&pki.ca), "timeout": 30});
    (
        server,
        json!({"apiVersion": "externaldata.gatekeeper.sh/v1beta1", "kind": "Provider", "metadata": {"name": "pin"}, "spec": spec}),
    )
}

fn with_images(images: &[&str]) -> Review {
    let mut object = pod("shop", "a");
    object["spec"]["containers"] =
        images.iter().map(|image| json!({"name": image, "image": image})).collect();
    Review::create(object)
}

#[tokio::test]
async fn a_constraint_gets_the_answers_and_the_failures_of_a_provider_as_values() {
    let (server, provider) = provider().await;
    let rules = r#"violation[{"msg": json.marshal(external_data({"provider": input.parameters.provider, "keys": images}))}] {
        images := [it | it := input.review.object.spec.containers[_].image]
    }"#;
    let asking = |name: &str| {
        [
            in_rego(rules),
            constraint("c", &format!("{{parameters: {{provider: {name}}}}}")),
            provider.clone(),
        ]
    };
    let usher = serve(&asking("pin"), &server.url).await;
    for (images, expected) in [
        (
            &["a", "bad"][..],
            r#"{"errors":[["bad","unknown image"]],"responses":[["a","a@1"]],"status_code":200,"system_error":""}"#,
        ),
        (
            &["down"],
            r#"{"errors":[],"responses":[],"status_code":200,"system_error":"the registry is down"}"#,
        ),
        (&[], r#"{"errors":[],"responses":[],"status_code":0,"system_error":""}"#),
    ] {
        assert_eq!(usher.validate(&with_images(images)).await.message(), format!("[c] {expected}"));
    }
    assert_eq!(
        server.seen()[0].json(),
        yaml(
            "{apiVersion: externaldata.gatekeeper.sh/v1beta1, kind: ProviderRequest, request: {keys: [a, bad]}}"
        )
    );
    let unknown = serve(&asking("other"), &server.url).await.validate(&with_images(&["a"])).await;
    assert!(unknown.message().contains(r#""errors":null,"responses":null,"status_code":400"#));
    let refused = serve(&asking("pin"), "").await.validate(&with_images(&["a"])).await;
    assert!(refused.allowed() && refused.warnings()[0].contains("--allow-service"));
}

#[tokio::test]
async fn mutators_call_a_provider_once_after_they_have_converged() {
    let (server, provider) = provider().await;
    let assign = |name: &str, location: &str, assign: &str| {
        yaml(&format!(
            "{{apiVersion: mutations.gatekeeper.sh/v1, kind: Assign, metadata: {{name: {name}}}, spec: {{
              applyTo: [{{groups: [''], versions: [v1], kinds: [Pod]}}], location: '{location}', parameters: {{assign: {assign}}}}}}}"
        ))
    };
    let review = with_images(&["a", "bad"]);
    for (failure, expected) in [
        ("failurePolicy: Ignore", Ok(["a@1", "bad", "proxy@1"])),
        ("failurePolicy: UseDefault, default: safe", Ok(["a@1", "safe", "proxy@1"])),
        ("", Err("[b] failed to retrieve external data from provider pin: unknown image")),
    ] {
        let documents = [
            assign("a", "spec.containers[name: proxy]", "{value: {name: proxy, image: proxy}}"),
            assign(
                "b",
                "spec.containers[name: *].image",
                &format!("{{externalData: {{provider: pin, {failure}}}}}"),
            ),
            provider.clone(),
        ];
        let answer = serve(&documents, &server.url).await.mutate(&review).await;
        let patched = answer.patched(review.object());
        let images =
            || [0, 1, 2].map(|it| patched["spec"]["containers"][it]["image"].as_str().unwrap());
        assert_eq!(if answer.allowed() { Ok(images()) } else { Err(answer.message()) }, expected);
        let seen = server.take_seen();
        assert_eq!(
            Vec::from_iter(seen.iter().map(|it| it.json()["request"]["keys"].clone())),
            [json!(["a", "bad", "proxy"])]
        );
    }
}
