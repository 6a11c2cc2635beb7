//! Who may write an HNCConfiguration, and which types it may name.

use serde_json::{Value, json};

use super::{ask, pair_with, serving, verdict};
use crate::support::hnc::{CONFIG_PATH, config, mode, namespace};
use crate::support::review::{Answer, Review};
use crate::support::usher::Usher;

const INVALID: &str = "HNCConfiguration.hnc.x-k8s.io \"config\" is invalid: ";

#[tokio::test]
async fn only_hnc_may_delete_the_configuration() {
    let usher = serving(&[], &[]).await;
    let delete = Review::delete(config("[]"));
    let manager = json!({"username": "any", "groups": ["system:serviceaccounts:hnc-system"]});
    let forbidden = "hncconfigurations.hnc.x-k8s.io \"config\" is forbidden: \
                     deleting the 'config' object is forbidden";
    for (case, review, expected) in [
        ("1", delete.clone().with("userInfo", manager.clone()), (200, "HNC SA")),
        ("2", delete.clone().user("system:serviceaccount:hnc-system:default"), (403, forbidden)),
        ("3", delete.clone().with("name", "legacy"), (200, "")),
        ("a collection", delete.clone().with("name", ""), (403, forbidden)),
        (
            "a status",
            Review::create(mode("nodes", "Ignore")).with("userInfo", manager),
            (200, "HNC SA"),
        ),
    ] {
        assert_eq!(verdict(&ask(&usher, &review).await), expected, "{case}");
    }
    let details = json!({"group": "hnc.x-k8s.io", "kind": "hncconfigurations", "name": "config"});
    assert_eq!(
        ask(&usher, &delete).await.0["status"],
        json!({"status": "Failure", "message": forbidden, "reason": "Forbidden", "code": 403, "details": details})
    );
}

#[tokio::test]
async fn every_entry_at_fault_is_a_cause() {
    const ENFORCED: &str = "always uses the 'Propagate' mode and cannot be configured";
    let usher = serving(&pair_with([]), &[]).await;
    let invalid =
        |index: usize, text: &str| (index, "FieldValueInvalid", format!("Invalid value: {text}"));
    let duplicate = |index: usize, text: &str| {
        (index, "FieldValueDuplicate", format!("Duplicate value: {text}"))
    };
    let unknown =
        |index, name: &str| invalid(index, &format!("{name}: no matches for /, Resource={name}"));
    for (case, resources, causes) in [
        (
            "5",
            "[{group: rbac.authorization.k8s.io, resource: roles, mode: Propagate}]",
            vec![invalid(0, &format!("roles.rbac.authorization.k8s.io: {ENFORCED}"))],
        ),
        (
            "6",
            "[{resource: rolebinding, mode: Ignore}]",
            vec![invalid(0, &format!("rolebinding: {ENFORCED}"))],
        ),
        (
            "7",
            "[{group: acme.test, resource: gadgets}]",
            vec![invalid(0, "gadgets.acme.test: no matches for acme.test/, Resource=gadgets")],
        ),
        (
            "8",
            "[{resource: nodes}]",
            vec![invalid(0, "nodes: resource \"nodes\" is not namespaced")],
        ),
        ("9", "[{resource: secrets}, {resource: secret}]", vec![duplicate(1, "secret")]),
        (
            "10",
            "[{resource: as}, {resource: bs}]",
            vec![unknown(0, "as"), unknown(1, "bs"), duplicate(1, "bs")],
        ),
        ("28", "[{resource: secrets, mode: Propagate}, {resource: as}]", vec![unknown(1, "as")]),
        ("a short name", "[{resource: cm}]", vec![unknown(0, "cm")]),
        (
            "a prefix",
            "[{group: rbac, resource: Roles}]",
            vec![invalid(0, &format!("Roles.rbac: {ENFORCED}"))],
        ),
        ("no resource", "[{}]", vec![invalid(0, ": a resource must be present: /, Resource=")]),
    ] {
        let review = Review::update(mode("secrets", "Remove"), config(resources));
        let causes: Vec<Value> = causes
            .iter()
            .map(|(index, reason, message)| json!({"reason": reason, "field": format!("spec.resources[{index}]"), "message": message}))
            .collect();
        let line =
            |cause: &Value| ["field", "message"].map(|key| cause[key].as_str().unwrap()).join(": ");
        let listed = causes.iter().map(line).collect::<Vec<_>>().join(", ");
        let listed = if causes.len() > 1 { format!("[{listed}]") } else { listed };
        let expected = json!({
            "status": "Failure",
            "message": format!("{INVALID}{listed}"),
            "reason": "Invalid",
            "code": 422,
            "details": {"group": "hnc.x-k8s.io", "kind": "HNCConfiguration", "name": "config", "causes": causes},
        });
        assert_eq!(ask(&usher, &review).await.0["status"], expected, "{case}");
    }

    let flood = config(&format!("[{}]", "{resource: pods},".repeat(2000)));
    let answer = ask(&usher, &Review::create(flood)).await;
    assert!(answer.message().ends_with("Duplicate value: pods]\nand 1899 more"), "{answer:?}");
}

#[tokio::test]
async fn an_object_is_decoded_first() {
    let usher = serving(&[], &[]).await;
    let mut empty = config("[]");
    empty["spec"] = json!({});
    assert_eq!(verdict(&ask(&usher, &Review::create(empty)).await), (200, ""), "4");

    let answer = ask(&usher, &Review::create(config("[{resource: 1}]"))).await;
    let message = "cannot decode the HNCConfiguration: spec.resources[0].resource: expected a string, found a number";
    assert_eq!(
        answer.0["status"],
        json!({"status": "Failure", "message": message, "reason": "BadRequest", "code": 400})
    );

    let stray = Review::create(namespace("a"));
    assert_eq!(verdict(&Answer::read(&stray, &usher.post(CONFIG_PATH, &stray).await)).0, 400);
    assert!(usher.validate(&stray).await.allowed());

    let slip = ask(&usher, &Review::create(mode("secrets", "Propogate"))).await;
    assert!(
        slip.allowed() && slip.warnings()[0].starts_with("\"Propogate\" is no mode"),
        "{slip:?}"
    );
}

#[tokio::test]
async fn a_server_without_the_namespace_leaves_hnc_alone() {
    let (usher, delete) =
        (Usher::launch().policies("").start().await, Review::delete(config("[]")));
    assert!(usher.validate(&delete).await.allowed());
    assert_eq!(usher.post(CONFIG_PATH, &delete).await.status, 404);
}
