//! Policies that take all the time or memory that they can get, and reviews that are huge.

use bytes::Bytes;
use serde_json::{Value, json};

use super::kyverno::{cluster_policy, pod, yaml};
use super::review::Review;

/// The policies of one case select only the Pod with its name.
pub struct Greedy {
    pub name: &'static str,
    pub path: &'static str,
    pub policies: Vec<Value>,
}

/// 6,000 times 6,000 bytes.
const SQUARE: &str = "replace_all(request.object.spec.text, 'x', request.object.spec.text)";
const ITEMS: &str = "request.object.spec.items";

pub fn all() -> Vec<Greedy> {
    let denying = |key: String| json!({"validate": {"deny": is(&format!("{{{{ {key} }}}}"), "-")}});
    let merging = |patch: Value| json!({"mutate": {"patchStrategicMerge": patch}});
    let doubled = (1..40).map(|n| {
        let value = format!("{{{{ v{0} }}}}{{{{ v{0} }}}}", n - 1);
        json!({"name": format!("v{n}"), "variable": {"value": value}})
    });
    let mut doubling = denying("v39".into());
    doubling["context"] =
        [yaml("{name: v0, variable: {value: x}}")].into_iter().chain(doubled).collect();
    let copies =
        (0..40).map(|n| json!({"op": "copy", "from": "/spec", "path": format!("/spec/c{n}")}));
    let cel = |expression: &str| json!({"validate": {"cel": {"expressions": [{"expression": expression}]}}});
    let cubed = "object.spec.text.replace('x', object.spec.text).replace('x', object.spec.text)";
    let inner = json!({"list": ITEMS, "deny": is("{{ element }}", "-")});
    let annotation = yaml("metadata: {annotations: {'a{{ element0 }}-{{ element1 }}': b}}");
    let annotating = json!({"list": ITEMS, "patchStrategicMerge": annotation});
    let square = format!("{{{{ {SQUARE} }}}}");

    let validations = [
        ("jmespath-string", 1, denying(format!("length(replace_all({SQUARE}, 'x', 'xx'))"))),
        ("jmespath-list", 1, denying(format!("length({ITEMS}{})", " | [@, @][]".repeat(30)))),
        ("variables", 1, doubling),
        ("foreach", 1, json!({"validate": {"foreach": [{"list": ITEMS, "foreach": [inner]}]}})),
        ("cel-string", 1, cel(&format!("{cubed} != ''"))),
        (
            "cel-list",
            1,
            cel("object.spec.items.map(a, object.spec.items + object.spec.items) != []"),
        ),
        (
            "message",
            1,
            json!({"validate": {"message": square.replacen("'x'", "'xxxx'", 1), "deny": is("-", "-")}}),
        ),
        (
            "twenty-policies",
            20,
            denying(format!("length({})", SQUARE.replacen("'x'", "'xxxx'", 1))),
        ),
    ];
    let mutations = [
        ("merge-string", 1, merging(json!({"spec": {"text": square.replacen("'x'", "'xx'", 1)}}))),
        (
            "merge-foreach",
            1,
            json!({"mutate": {"foreach": [{"list": ITEMS, "foreach": [annotating]}]}}),
        ),
        (
            "patch-copies",
            1,
            json!({"mutate": {"patchesJson6902": Value::from_iter(copies).to_string()}}),
        ),
    ];
    let case = |path| {
        move |(name, count, rule): (&'static str, usize, Value)| {
            let policy = |n| cluster_policy(&format!("{name}-{n}"), selecting(name, rule.clone()));
            Greedy { name, path, policies: (0..count).map(policy).collect() }
        }
    };
    let validations = validations.into_iter().map(case("/validate"));
    validations.chain(mutations.into_iter().map(case("/mutate"))).collect()
}

/// Passes the Pod named `name`, after a test of each pair of its items.
pub fn quadratic(name: &str) -> Value {
    let inner = json!({"list": ITEMS, "deny": is("{{ element }}", "-")});
    let rule = json!({"validate": {"foreach": [{"list": ITEMS, "foreach": [inner]}]}});
    cluster_policy(name, selecting(name, rule))
}

/// Denies every Pod that uses the host's network.
pub fn ordinary_policy() -> Value {
    let rule = yaml("validate: {pattern: {spec: {=(hostNetwork): false}}}");
    cluster_policy("ordinary", selecting("*", rule))
}

fn is(key: &str, value: &str) -> Value {
    json!({"conditions": {"all": [{"key": key, "operator": "Equals", "value": value}]}})
}

fn selecting(name: &str, mut rule: Value) -> Value {
    rule["match"] = json!({"any": [{"resources": {"kinds": ["Pod"], "names": [name]}}]});
    rule
}

/// The creation of a Pod with a text of 6,000 bytes and a list of `items` numbers.
pub fn review(name: &str, items: usize) -> Review {
    let mut pod = pod("shop", name);
    pod["spec"]["text"] = "x".repeat(6000).into();
    pod["spec"]["items"] = (0..items).collect();
    Review::create(pod)
}

/// A review of about `size` bytes, most of which are a list of `item`, over and over.
pub fn padded(item: &str, size: usize) -> Bytes {
    let list = format!("[{}0]", format!("{item},").repeat(size / (item.len() + 1)));
    let mut pod = pod("shop", "large");
    pod["spec"]["padding"] = "here".into();
    Review::create(pod).0.to_string().replace("\"here\"", &list).into()
}
