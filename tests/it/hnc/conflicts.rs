//! What a newly propagated type would overwrite. Each case has a forest, and so a server, of its own.

use serde_json::{Value, json};

use super::{ask, change, marked, pair_with, serving, token, tree_with, verdict};
use crate::support::hnc::{
    chain, config, conflict, hierarchy, mode, namespace, object, propagating,
};
use crate::support::review::Review;

type Conflicts<'c> = &'c [[&'c str; 3]];

const NONE: Conflicts<'_> = &[];
const PAIR: Conflicts<'_> = &[["token", "org", "team"]];

async fn expect(
    case: &str,
    documents: &[Value],
    flags: &[&str],
    review: &Review,
    kind: &str,
    conflicts: Conflicts<'_>,
) {
    let answer = ask(&serving(documents, flags).await, review).await;
    let denial = conflict(kind, conflicts);
    let expected = if conflicts.is_empty() { (200, "") } else { (409, &*denial) };
    assert_eq!(verdict(&answer), expected, "{case}");
}

async fn expect_of_secrets(
    case: &str,
    documents: &[Value],
    flags: &[&str],
    conflicts: Conflicts<'_>,
) {
    let review = change("secrets", "Remove", "Propagate");
    expect(case, documents, flags, &review, "Secret", conflicts).await;
}

fn with_field(mut object: Value, pointer: &[&str], value: Value) -> Value {
    *pointer.iter().fold(&mut object, |json, key| &mut json[*key]) = value;
    object
}

fn org_with(key: &str, value: &str) -> Value {
    propagating(token("org"), key, value)
}

#[tokio::test]
async fn the_forest_decides_who_is_above_whom() {
    let annotated = |name, key: &str, value| {
        marked(namespace(name), "annotations", &format!("hnc.x-k8s.io/{key}"), value)
    };
    let owned = annotated("team", "subnamespace-of", "ops");
    let leaving = with_field(
        owned.clone(),
        &["metadata", "deletionTimestamp"],
        json!("2024-01-01T00:00:00Z"),
    );
    let misnamed = with_field(hierarchy("team", "ops"), &["metadata", "name"], json!("other"));
    let three: Conflicts<'_> = &[PAIR[0], ["token", "org", "dev"], ["token", "team", "dev"]];
    let siblings = |more: Value| tree_with([token("team"), token("ops"), more]);
    let keys = ["ops", "org", "team"].map(|name| object("Secret", name, "key"));
    for (case, documents, conflicts) in [
        ("11", pair_with([]), PAIR),
        ("12", pair_with([token("dev")]), three),
        ("13", tree_with([token("team"), token("ops")]), NONE),
        ("26", pair_with([hierarchy("org", "team")]), NONE),
        ("27", pair_with([hierarchy("org", "gone")]), PAIR),
        ("its own parent", pair_with([hierarchy("org", "org")]), NONE),
        (
            "an unmanaged parent",
            pair_with([hierarchy("org", "kube-system"), token("kube-system")]),
            PAIR,
        ),
        ("an external child", pair_with([annotated("team", "managed-by", "acme")]), NONE),
        ("managed by HNC", pair_with([annotated("team", "managed-by", "hnc.x-k8s.io")]), PAIR),
        ("a subnamespace", siblings(owned), &[["token", "ops", "team"]]),
        ("a terminating subnamespace", siblings(leaving), NONE),
        ("another name", siblings(misnamed), NONE),
        ("sorted", pair_with(keys), &[["key", "org", "ops"], ["key", "org", "team"], PAIR[0]]),
    ] {
        expect_of_secrets(case, &documents, &[], conflicts).await;
    }
}

#[tokio::test]
async fn a_type_is_checked_when_it_propagates_more() {
    let usher = serving(&pair_with([]), &[]).await;
    let (denial, omitted) = (conflict("Secret", PAIR), config("[{resource: secrets}]"));
    let propagate = mode("secrets", "Propagate");
    let twice = config("[{resource: gone}, {resource: secret, mode: Remove}, {resource: secrets}]");
    for (case, review, denied) in [
        ("15, Ignore", change("secrets", "Remove", "Ignore"), false),
        ("15, Remove", change("secrets", "Remove", "Remove"), false),
        ("15, omitted", Review::update(mode("secrets", "Remove"), omitted.clone()), true),
        ("16", change("secrets", "AllowPropagate", "Propagate"), true),
        ("17", Review::update(config("[]"), propagate.clone()), true),
        ("18", change("secrets", "Remove", "AllowPropagate"), false),
        ("from Ignore", change("secrets", "Ignore", "Propagate"), true),
        ("created", Review::create(propagate.clone()), true),
        ("unchanged", change("secrets", "Propagate", "Propagate"), false),
        ("spelt out", Review::update(omitted, mode("Secret", "Propagate")), false),
        ("the first of two runs", Review::update(twice, propagate), true),
    ] {
        let expected = if denied { (409, &*denial) } else { (200, "") };
        assert_eq!(verdict(&ask(&usher, &review).await), expected, "{case}");
    }
    let status = ask(&usher, &change("secrets", "Remove", "Propagate")).await.0["status"].take();
    assert_eq!(status["reason"], "Conflict");
    assert_eq!(
        status["details"],
        json!({"group": "hnc.x-k8s.io", "kind": "hncconfigurations", "name": "hierarchy"})
    );
}

#[tokio::test]
async fn selectors_narrow_and_widen_what_propagates() {
    let gold = || marked(namespace("team"), "labels", "tier", "gold");
    let forged = marked(namespace("team"), "labels", "ops.tree.hnc.x-k8s.io/depth", "1");
    let external = marked(namespace("org"), "annotations", "hnc.x-k8s.io/managed-by", "acme");
    let external = marked(external, "labels", "corp.tree.hnc.x-k8s.io/depth", "2");
    for (case, documents, conflicts) in [
        ("19, org", vec![org_with("none", "true")], NONE),
        ("19, team", vec![propagating(token("team"), "none", "true")], PAIR),
        ("20, ops", vec![org_with("treeSelect", "ops")], NONE),
        ("20, !team", vec![org_with("treeSelect", "!team")], NONE),
        ("20, two", vec![org_with("treeSelect", "team, ops")], NONE),
        ("20, team", vec![org_with("treeSelect", "team")], PAIR),
        ("21, =", vec![gold(), org_with("select", "tier=gold")], PAIR),
        ("21, !=", vec![gold(), org_with("select", "tier!=tin")], NONE),
        ("an empty item", vec![org_with("treeSelect", "team,")], NONE),
        ("none is false", vec![org_with("none", "F")], PAIR),
        ("all is false", vec![org_with("all", "0")], PAIR),
        ("no boolean", vec![org_with("all", "yes")], NONE),
        ("a forged tree label", vec![forged, org_with("treeSelect", "ops")], NONE),
        ("a missing parent", vec![hierarchy("org", "gone"), org_with("treeSelect", "gone")], NONE),
        (
            "an external root",
            vec![external, org_with("select", "corp.tree.hnc.x-k8s.io/depth=3")],
            PAIR,
        ),
    ] {
        expect_of_secrets(case, &pair_with(documents), &[], conflicts).await;
    }
    let review = change("secrets", "Remove", "AllowPropagate");
    for (case, source, conflicts) in [
        ("18, all", org_with("all", "true"), PAIR),
        ("a match", org_with("treeSelect", "org"), PAIR),
        ("a blank selector", org_with("select", " "), NONE),
        ("all and none", propagating(org_with("all", "true"), "none", "true"), NONE),
    ] {
        expect(case, &pair_with([source]), &[], &review, "Secret", conflicts).await;
    }
}

#[tokio::test]
async fn some_objects_are_never_propagated() {
    let helm = |name| with_field(token(name), &["type"], json!("helm.sh/release.v1"));
    let labelled = |key, value| marked(token("org"), "labels", key, value);
    let described = || marked(token("org"), "annotations", "openshift.io/description", "");
    let rancher = || labelled("cattle.io/creator", "norman");
    let by_helm = labelled("app.kubernetes.io/managed-by", "Helm");
    for (case, document, flag, conflicts) in [
        ("14", marked(token("team"), "labels", "hnc.x-k8s.io/inherited-from", "org"), None, NONE),
        ("22", helm("org"), None, NONE),
        (
            "23",
            with_field(token("org"), &["metadata", "finalizers"], json!(["a.test/b"])),
            None,
            PAIR,
        ),
        ("Helm's is overwritten", helm("team"), None, PAIR),
        ("OpenShift", described(), None, NONE),
        ("Rancher", rancher(), None, NONE),
        ("no label", rancher(), Some("--hnc-nopropagation-label="), PAIR),
        ("a label", labelled("a", ""), Some("--hnc-nopropagation-label=a="), NONE),
        (
            "a replaced label",
            by_helm,
            Some("--hnc-nopropagation-label=app.kubernetes.io/managed-by=Helm"),
            PAIR,
        ),
        ("a stripped label", rancher(), Some("--hnc-unpropagated-label=cattle.io/creator"), PAIR),
        (
            "a stripped annotation",
            described(),
            Some("--hnc-unpropagated-annotation=openshift.io/description"),
            PAIR,
        ),
        ("excluded", token("org"), Some("--hnc-excluded-namespace=team"), NONE),
        ("not included", token("org"), Some("--hnc-included-namespace-regex=(org|tea)"), NONE),
    ] {
        expect_of_secrets(case, &pair_with([document]), flag.as_slice(), conflicts).await;
    }

    let everywhere =
        |kind, name| tree_with(["org", "team", "dev", "ops"].map(|at| object(kind, at, name)));
    let maps = everywhere("ConfigMap", "kube-root-ca.crt");
    expect("24", &maps, &[], &change("configmaps", "Remove", "Propagate"), "ConfigMap", NONE).await;
    let links = [("org", "ops"), ("org", "team"), ("org", "dev"), ("team", "dev")];
    let conflicts = links.map(|(above, below)| ["default", above, below]);
    let (accounts, review) =
        (everywhere("ServiceAccount", "default"), change("serviceaccounts", "Remove", "Propagate"));
    expect("25", &accounts, &[], &review, "ServiceAccount", &conflicts).await;

    let both = Review::create(config("[{resource: serviceaccounts}, {resource: secrets}]"));
    expect("the first type", &[accounts, pair_with([])].concat(), &[], &both, "Secret", PAIR).await;
}

#[tokio::test]
async fn a_deep_chain_of_namesakes_gets_a_short_answer() {
    let mut documents = chain(5000, token);
    let unreached = |at: &str| propagating(object("ConfigMap", at, "a"), "select", "tier=gold");
    documents.extend((0..5000).map(|index| unreached(&format!("n{index}"))));
    let usher = serving(&documents, &[]).await;

    let answer = ask(&usher, &change("secrets", "Remove", "Propagate")).await;
    let lines: Vec<_> = answer.message().lines().collect();
    assert_eq!((verdict(&answer).0, lines.len(), lines[101]), (409, 103, "  and more"));
    assert!(lines[1].ends_with("\"n0\" would overwrite the one in \"n1\""));
    assert!(ask(&usher, &change("configmaps", "Remove", "Propagate")).await.allowed());

    let cycle = ask(&usher, &Review::create(hierarchy("n0", "n4999"))).await;
    assert!(verdict(&cycle).0 == 409 && cycle.message().len() < 4096, "{cycle:?}");
}
