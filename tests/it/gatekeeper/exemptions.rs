//! The Config's exclusions, and the label that exempts a namespace.

use serde_json::{Value, json};

use super::{ALWAYS, constraint, in_rego, serve};
use crate::cli::yaml;
use crate::support::kyverno::pod;
use crate::support::review::{Answer, Review};
use crate::support::usher::Usher;

fn namespace(name: &str, is_labelled: bool) -> Value {
    let labels = Value::from_iter(is_labelled.then_some(("admission.gatekeeper.sh/ignore", "no")));
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

#[tokio::test]
async fn each_process_leaves_out_its_own_namespaces() {
    let config = |namespace: &str, matches: &str| {
        yaml(&format!(
            "{{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, metadata: {{namespace: {namespace}, name: config}}, spec: {{match: {matches}}}}}"
        ))
    };
    let usher = serve(&[
        in_rego(ALWAYS),
        constraint("c", "{}"),
        yaml("{apiVersion: mutations.gatekeeper.sh/v1, kind: AssignMetadata, metadata: {name: m}, spec: {location: metadata.labels.a, parameters: {assign: {value: b}}}}"),
        config("gatekeeper-system", "[{excludedNamespaces: [all-*], processes: ['*']}, {excludedNamespaces: [unchecked], processes: [webhook]},
            {excludedNamespaces: [unchanged], processes: [mutation-webhook]}, {excludedNamespaces: [shop], processes: [audit, sync]}]"),
        config("shop", "[{excludedNamespaces: ['*'], processes: ['*']}]"),
        namespace("labelled", true),
    ])
    .await;
    for (name, is_checked, is_changed) in [
        ("shop", true, true),
        ("all-a", false, false),
        ("unchecked", false, true),
        ("unchanged", true, false),
        ("labelled", false, false),
    ] {
        let stored = namespace(name, name == "labelled");
        for review in [Review::create(pod(name, "a")), Review::update(stored.clone(), stored)] {
            assert_eq!(usher.validate(&review).await.allowed(), !is_checked, "{name}");
            assert_eq!(usher.mutate(&review).await.patch().is_some(), is_changed, "{name}");
        }
    }
    // Gatekeeper's account is exempt only for its own work.
    let as_gatekeeper = |object| {
        Review::create(object).user("system:serviceaccount:gatekeeper-system:gatekeeper-admin")
    };
    let definition = yaml(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: a}}",
    );
    assert!(usher.validate(&as_gatekeeper(definition)).await.allowed());
    assert!(!usher.validate(&as_gatekeeper(pod("shop", "a"))).await.allowed());
}

#[tokio::test]
async fn only_an_exempt_namespace_gets_the_label() {
    let flags = ["--gatekeeper-exempt-namespace", "kube-*"];
    let usher = Usher::launch().args(flags).policies(&in_rego(ALWAYS).to_string()).start().await;
    let labelling = Review::update(namespace("shop", false), namespace("shop", true));
    for (review, is_allowed) in [
        (Review::create(namespace("shop", true)), false),
        (labelling.clone().with("subResource", "status"), false),
        (labelling, false),
        (Review::create(namespace("kube-a", true)), true),
        (Review::update(namespace("shop", true), namespace("shop", true)), true),
    ] {
        for path in ["/v1/admitlabel", "/validate"] {
            let answer = Answer::read(&review, &usher.post(path, &review).await);
            assert_eq!(
                answer.message().contains("Only exempt namespace can have"),
                !is_allowed,
                "{path} {}",
                review.0
            );
        }
    }
}
