//! The check of an author, against a made-up cluster.

mod author;
mod cel;
mod rules;

use std::cell::RefCell;
use std::sync::Arc;

use serde_json::Value;
use usher_core::budget::Halt;
use usher_core::discovery::{Discovery, Served};
use usher_core::json::{Arena, Json};
use usher_core::kinds::{Scope, plural};
use usher_core::lookup::{Call, Found, Lookup, LookupQuery};
use usher_core::manifest::Document;
use usher_core::policy::Policy;
use usher_core::testing::yaml;

use super::{Requirement, requirements};
use crate::store::Registry;

/// The group and the kind of each, and its subresources.
const SERVED: [(&str, &str, &[&str]); 15] = [
    ("", "ConfigMap", &[]),
    ("", "Namespace", &["status"]),
    ("", "Node", &[]),
    ("", "Pod", &["exec", "log", "status"]),
    ("", "Secret", &[]),
    ("", "ServiceAccount", &["token"]),
    ("apps", "Deployment", &["scale", "status"]),
    ("networking.k8s.io", "NetworkPolicy", &[]),
    ("rbac.authorization.k8s.io", "Role", &[]),
    ("rbac.authorization.k8s.io", "RoleBinding", &[]),
    ("authorization.k8s.io", "SubjectAccessReview", &[]),
    ("batch", "Job", &[]),
    ("kyverno.io", "Policy", &[]),
    ("acme.test", "NetworkPolicy", &[]),
    ("metrics.k8s.io", "PodMetrics", &[]),
];

const ENTRIES: [(&str, &str); 2] = [
    ("secrets", "{kubernetesResource: {version: v1, resource: secrets, namespace: shop}}"),
    ("teams", "{apiCall: {service: {url: 'https://teams.test/all'}}}"),
];

struct Cluster {
    arena: Arena,
    discovery: Discovery,
    /// Of every review.
    answer: Result<Json<'static>, &'static str>,
    reviews: RefCell<Vec<Value>>,
}

impl Cluster {
    fn answering(answer: Result<Json<'static>, &'static str>) -> Self {
        let served = |(group, kind, subresources): (&str, &str, &[&str])| Served {
            is_watchable: true,
            group: group.to_owned(),
            version: "v1".to_owned(),
            plural: plural(kind.trim_end_matches("Metrics")),
            singular: String::new(),
            kind: kind.to_owned(),
            scope: match kind {
                "Namespace" | "Node" | "SubjectAccessReview" => Scope::Cluster,
                _ => Scope::Namespaced,
            },
            subresources: subresources.iter().map(|it| (it.to_string(), String::new())).collect(),
        };
        let discovery = Discovery { resources: SERVED.map(served).into(), ..Discovery::default() };
        Self { arena: Arena::new(), discovery, answer, reviews: RefCell::default() }
    }
}

impl Lookup for Cluster {
    fn get<'a>(&'a self, query: &LookupQuery<'_>) -> Result<Found<'a>, Halt> {
        Ok(match *query {
            LookupQuery::Served { group: "stale.test", .. } => Err("its server does not answer"),
            LookupQuery::Served { group, resource } => {
                let resolved = self.discovery.resolve(group, resource);
                Ok(resolved.map_or(Json::Null, |it| it.json(&self.arena)))
            }
            LookupQuery::Call(Call { body: Some(body), .. }) => {
                self.reviews.borrow_mut().push(serde_json::from_str(body).unwrap());
                self.answer
            }
            _ => panic!("{query}"),
        })
    }
}

fn compiled(text: &str) -> Policy {
    let policy =
        Registry::for_tests().compile(&Document::unplaced(yaml(&Arena::new(), text))).unwrap();
    assert_eq!(policy.breakage(), None, "{text}");
    policy
}

fn in_shop(api_version: &str, kind: &str, spec: &str) -> Policy {
    let metadata = "{namespace: shop, name: a}";
    compiled(&format!(
        "{{apiVersion: {api_version}, kind: {kind}, metadata: {metadata}, spec: {{{spec}}}}}"
    ))
}

/// A Policy with one rule, which matches `kinds`.
fn with_rule(kinds: &str, rule: &str) -> Policy {
    let rule = format!("{{name: r, match: {{resources: {{kinds: [{kinds}]}}}}, {rule}}}");
    in_shop("kyverno.io/v1", "Policy", &format!("background: false, rules: [{rule}]"))
}

fn with_entry(entry: &str) -> Policy {
    with_rule("ConfigMap", &format!("validate: {{deny: {{}}}}, context: [{{name: it, {entry}}}]"))
}

fn entries() -> Vec<Arc<Policy>> {
    let entry = |(name, spec)| {
        let head = "apiVersion: kyverno.io/v2, kind: GlobalContextEntry";
        Arc::new(compiled(&format!("{{{head}, metadata: {{name: {name}}}, spec: {spec}}}")))
    };
    ENTRIES.map(entry).into()
}

/// In short words: `@` stands for the policy's namespace, and RBAC's group is left out.
fn reach(policy: &Policy) -> String {
    let cluster = Cluster::answering(Err("no review is made"));
    let required =
        requirements(&Registry::for_tests(), policy, &entries(), &cluster).unwrap().unwrap();
    let actions = Vec::from_iter(Requirement::describe_all(&required).map(|(_, action)| action));
    let text = actions.join("; ").replace(" in the namespace shop", " @");
    text.replace(".rbac.authorization.k8s.io", "")
        .replace("use any right of usher's, since it", "anything:")
}

/// Shows every case that differs.
fn assert_reach(cases: &[(&str, &str)], policy: impl Fn(&str) -> Policy) {
    let found = cases.iter().map(|(text, expected)| (text, reach(&policy(text)), expected));
    let wrong = Vec::from_iter(found.filter(|(_, found, expected)| found != *expected));
    assert!(wrong.is_empty(), "{wrong:#?}");
}
