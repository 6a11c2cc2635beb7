//! Each kind of lookup, against one small set of documents.

use usher_core::lookup::{Call, Destination, Lookup, LookupQuery, Shared};
use usher_core::testing::yaml;

use super::*;

const DOCUMENTS: &str = "
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: a}}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: limits}, data: {max: '1'}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: limits}, data: {max: '2'}}
- {apiVersion: v1, kind: Pod, metadata: {name: a, namespace: shop, labels: {app: web}}}
- {apiVersion: v1, kind: Pod, metadata: {name: b, namespace: shop}, spec: {nodeName: one}}
- {apiVersion: v1, kind: Pod, metadata: {name: c, labels: {app: db}}}
- {apiVersion: a.test/v1, kind: Mouse, metadata: {name: m}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: mice.a.test}
  spec: {group: a.test, scope: Cluster, names: {kind: Mouse, plural: mice}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: a, namespace: shop}
  subjects: [{kind: ServiceAccount, name: bot}]
  roleRef: {kind: Role, name: deployer}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: b, namespace: shop}
  subjects: [{kind: Group, name: bots}]
  roleRef: {kind: ClusterRole, name: edit}
";

fn local_objects() -> LocalObjects {
    let arena = Arena::new();
    LocalObjects::new(
        yaml(&arena, DOCUMENTS).items().iter().map(|json| Arc::new(OwnedJson::new(*json))),
    )
}

fn get(path: &str) -> LookupQuery<'_> {
    LookupQuery::Call(Call { destination: Destination::ApiServer(path), body: None })
}

#[test]
fn a_list_follows_its_namespace_and_selectors() {
    let arena = Arena::new();
    let local_objects = local_objects();
    for (path, names) in [
        ("/api/v1/pods", "cab"),
        ("/api/v1/namespaces/shop/pods", "ab"),
        ("/api/v1/namespaces/other/pods", ""),
        ("/api/v1/pods?labelSelector=app%3Dweb", "a"),
        ("/api/v1/pods?labelSelector=app!=web", "cb"),
        ("/api/v1/pods?labelSelector=app%20in%20(web,db),app+notin+(db)", "a"),
        ("/api/v1/pods?labelSelector=!app", "b"),
        ("/api/v1/pods?fieldSelector=spec.nodeName=one", "b"),
        ("/api/v1/pods?limit=1", "c"),
        ("/apis/a.test/v1/mice", "m"),
    ] {
        let items = local_objects.answer(&arena, &get(path)).unwrap().at("items").items();
        assert_eq!(items.iter().map(|item| key(*item).2).collect::<String>(), names, "{path}");
    }
}

#[test]
fn the_documents_say_what_they_have() {
    let arena = Arena::new();
    let local_objects = local_objects();
    let username = "system:serviceaccount:shop:bot";
    let groups = &["bots"][..];
    for (query, field, expected) in [
        (LookupQuery::NamespaceLabels("shop"), "", "{team: a, kubernetes.io/metadata.name: shop}"),
        (
            LookupQuery::ConfigMap { namespace: "default", name: "limits", templated: false },
            "data",
            "{max: '2'}",
        ),
        (
            LookupQuery::Roles { username, groups, namespace: "shop" },
            "",
            "{roles: ['shop:deployer'], clusterRoles: [edit]}",
        ),
        (LookupQuery::Roles { username, groups, namespace: "other" }, "clusterRoles", "[]"),
        (LookupQuery::KindOf { group: "a.test", version: "v1", resource: "mice" }, "", "Mouse"),
        (get("/apis/a.test/v1/mice/m"), "metadata", "{name: m}"),
        (get("/api/v1/namespaces/shop/pods/b"), "spec", "{nodeName: one}"),
    ] {
        let found = local_objects.answer(&arena, &query).unwrap();
        assert_eq!(found.get(field).unwrap_or(found), yaml(&arena, expected), "{query:?}");
    }
}

#[test]
fn what_they_lack_is_empty_or_an_error_offline() {
    let arena = Arena::new();
    let local_objects = local_objects();
    let source =
        Shared::Objects { group: "apps", version: "v1", resource: "deployments", namespace: "" };
    for (query, expected) in [
        (LookupQuery::NamespaceLabels("new"), Ok("{kubernetes.io/metadata.name: new}")),
        (LookupQuery::Roles { username: "x", groups: &[], namespace: "" }, Ok("{}")),
        (LookupQuery::Shared { name: "all", source }, Ok("[]")),
        (get("/api/v1/services"), Ok("{apiVersion: v1, kind: List, metadata: {}, items: []}")),
        (get("/api/v1/namespaces/shop/pods/c"), Err("not found among the documents given")),
        (get("/api/v1/pods?labelSelector=a%20b"), Err("the selector is not valid")),
        (get("/version"), Err("without a cluster, only objects and lists can be read")),
    ] {
        assert_eq!(local_objects.answer(&arena, &query), None, "{query:?}");
        assert_eq!(
            local_objects.offline(&arena).get(&query).unwrap(),
            expected.map(|text| yaml(&arena, text))
        );
    }
}
