//! The parent that a HierarchyConfiguration may name.

use serde_json::json;

use super::{ask, marked, serving, tree_with, verdict};
use crate::support::hnc::{hierarchy, namespace};
use crate::support::review::Review;

#[tokio::test]
async fn a_parent_exists_and_is_not_below_its_child() {
    let documents = tree_with([
        marked(namespace("sub"), "annotations", "hnc.x-k8s.io/subnamespace-of", "team"),
        marked(namespace("ext"), "annotations", "hnc.x-k8s.io/managed-by", "acme"),
        hierarchy("orphan", "gone"),
        hierarchy("yin", "yang"),
        hierarchy("yang", "yin"),
    ]);
    let usher = serving(&documents, &[]).await;
    let forbidden = |cause: &str| {
        (403, format!("hierarchyconfigurations.hnc.x-k8s.io \"hierarchy\" is forbidden: {cause}"))
    };
    let illegal = |cause: &str| {
        let frame = "Operation cannot be fulfilled on hierarchyconfigurations.hnc.x-k8s.io";
        (409, format!("{frame} \"hierarchy\": illegal parent: {cause}"))
    };
    let unmanaged = |role: &str| {
        forbidden(&format!(
            "namespace \"kube-system\" is not managed by HNC (excluded by the HNC administrator) \
             and cannot be set as {role} of another namespace"
        ))
    };
    let allowed = || (200, String::new());
    for (name, old, new, (code, message)) in [
        ("dev", "team", "ops", allowed()),
        ("dev", "team", "", allowed()),
        ("org", "", "ext", allowed()),
        ("orphan", "gone", "gone", allowed()),
        ("orphan", "gone", "org", allowed()),
        ("yin", "yang", "", allowed()),
        ("org", "", "yin", allowed()),
        ("sub", "", "team", allowed()),
        ("dev", "team", "gone", forbidden("requested parent \"gone\" does not exist")),
        ("dev", "team", "a,b=/", forbidden("requested parent \"a,b=/\" does not exist")),
        ("dev", "team", "kube-system", unmanaged("the parent")),
        ("kube-system", "", "org", unmanaged("a child")),
        (
            "ext",
            "",
            "org",
            forbidden(
                "namespace \"ext\" is managed by \"acme\", not HNC, so it cannot have a parent in HNC",
            ),
        ),
        ("org", "", "org", illegal("\"org\" cannot be set as its own parent")),
        (
            "org",
            "",
            "dev",
            illegal(
                "cycle when making \"dev\" the parent of \"org\": current ancestry is dev -> team -> org",
            ),
        ),
        (
            "team",
            "org",
            "sub",
            illegal(
                "cycle when making \"sub\" the parent of \"team\": current ancestry is sub -> team",
            ),
        ),
        (
            "sub",
            "team",
            "ops",
            illegal(
                "Cannot set the parent of \"sub\" to \"ops\" because it's a subnamespace of \"team\"",
            ),
        ),
    ] {
        let review = Review::update(hierarchy(name, old), hierarchy(name, new));
        assert_eq!(verdict(&ask(&usher, &review).await), (code, &*message), "{name} to {new}");
    }

    let manager = json!({"groups": ["system:serviceaccounts:hnc-system"]});
    let status = Review::create(hierarchy("org", "dev")).with("userInfo", manager);
    assert_eq!(verdict(&ask(&usher, &status).await), (200, "HNC SA"));
    let mut malformed = hierarchy("org", "");
    malformed["spec"]["parent"] = json!(["dev"]);
    assert_eq!(verdict(&ask(&usher, &Review::create(malformed)).await).0, 400);
}
