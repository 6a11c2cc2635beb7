//! The reviews that are made for an author, and the words of a refusal.

use serde_json::json;
use usher_core::json::{Arena, Json};
use usher_core::policy::Policy;
use usher_core::testing::yaml;

use super::{Cluster, entries, with_entry, with_rule};
use crate::store::rights::AuthorCheck;

const ALLOWED: Json<'static> =
    Json::Object(&[("status", Json::Object(&[("allowed", Json::Bool(true))]))]);
/// An answer that does not say `allowed`.
const UNDECIDED: Json<'static> = Json::Object(&[]);
const ANN: &str = "{username: ann, uid: '7', groups: [shoppers], extra: {scopes: [a]}}";
const MAP: &str = "configMap: {name: a}";

fn refusals(cluster: &Cluster, user: &str, policy: &Policy) -> Vec<String> {
    let arena = Arena::new();
    let check = AuthorCheck {
        dialects: &crate::store::Registry::for_tests(),
        user: yaml(&arena, user),
        services: None,
        others: &entries(),
        lookup: cluster,
    };
    check.refusals(policy).unwrap().iter().map(ToString::to_string).collect()
}

#[test]
fn a_refusal_names_the_field_and_the_right() {
    let cluster = Cluster::answering(Ok(UNDECIDED));
    for (entry, expected) in [
        (MAP, "configMap: ann may not get configmaps named a in the namespace shop"),
        (
            "apiCall: {urlPath: '{{a}}'}",
            "apiCall: ann may not list, get *.* in the namespace shop, which a variable lets the policy do",
        ),
        (
            "apiCall: {service: {url: 'https://a.test/v1'}}",
            "apiCall: a namespaced policy may not call https://a.test/v1, unless --allow-namespaced-service covers it",
        ),
        (
            "globalReference: {name: later}",
            "globalReference: ann may not create clusterpolicies.kyverno.io, which it takes when a policy reads \
             a GlobalContextEntry that does not exist",
        ),
    ] {
        let found = refusals(&cluster, ANN, &with_entry(entry));
        assert_eq!(found[0], format!("spec.rules[0].context[0].{expected}"));
    }
}

#[test]
fn each_right_is_reviewed_once_for_the_whole_identity() {
    let cluster = Cluster::answering(Ok(ALLOWED));
    let context = format!(
        "[{{name: a, {MAP}}}, {{name: b, apiCall: {{urlPath: /api/v1/namespaces/shop/configmaps/a}}}}, {{name: c, {MAP}}}]"
    );
    let policy = with_rule("Pod", &format!("validate: {{deny: {{}}}}, context: {context}"));
    assert_eq!(refusals(&cluster, ANN, &policy), [""; 0]);
    let attributes = json!({
        "verb": "get", "group": "", "resource": "configmaps", "subresource": "", "namespace": "shop", "name": "a",
    });
    let spec = json!({
        "resourceAttributes": attributes, "user": "ann", "groups": ["shoppers"], "uid": "7", "extra": {"scopes": ["a"]},
    });
    assert_eq!(cluster.reviews.take(), [json!({"spec": spec})]);
}

#[test]
fn what_cannot_be_checked_is_refused() {
    let unchecked = |cause: &str| [format!("spec: usher cannot check the rights of ann: {cause}")];
    let failing = Cluster::answering(Err("HTTP 500"));
    assert_eq!(refusals(&failing, ANN, &with_entry(MAP)), unchecked("HTTP 500"));

    let cluster = Cluster::answering(Ok(ALLOWED));
    let stale = with_entry("apiCall: {urlPath: /apis/stale.test/v1/namespaces/shop/mice}");
    assert_eq!(refusals(&cluster, ANN, &stale), unchecked("its server does not answer"));
    let kinds = Vec::from_iter((0..65).map(|number| format!("Kind{number}"))).join(", ");
    let wide = with_rule(&kinds, "mutate: {patchStrategicMerge: {a: b}}");
    let limit = "the policy is past the limit of 128 access reviews";
    assert_eq!(refusals(&cluster, ANN, &wide), unchecked(limit));
    assert!(cluster.reviews.take().is_empty());
}

#[test]
fn a_superuser_needs_no_review_and_opens_no_service() {
    let failing = Cluster::answering(Err("HTTP 500"));
    let root = "{username: root, groups: ['system:masters']}";
    let stale = with_entry("apiCall: {urlPath: /apis/stale.test/v1/namespaces/shop/mice}");
    assert_eq!(refusals(&failing, root, &stale), [""; 0]);
    let expected = "spec.rules[0].context[0].globalReference: a namespaced policy may not call \
        https://teams.test/all, unless --allow-namespaced-service covers it";
    assert_eq!(refusals(&failing, root, &with_entry("globalReference: {name: teams}")), [expected]);
}
