//! CEL policies: Kubernetes' own kinds, and those of `policies.kyverno.io`.

use serde_json::{Value, json};

use super::grammar::{Language, Scope};
use super::shape::Shape;
use super::{Random, api_version, patches, patterns, selection};
use crate::suite::{NAMESPACE, POLICY};
use crate::upstream::EXCEPTION_NAMESPACE;

pub fn kyverno_documents(random: &mut Random, kind: &str) -> Vec<Value> {
    let mut spec = spec(random, kind);
    if kind == "Pod" && random.percent(15) {
        let controllers = random.items(json!(["deployments", "cronjobs", "jobs"]));
        spec["autogen"] = json!({"podControllers": {"controllers": controllers}});
    }
    let mut policy = kyverno_policy(spec, random.percent(70));
    vary_actions(random, &mut policy["spec"]);
    if !random.percent(10) {
        return vec![policy];
    }
    let conditions = match_conditions(random, &Scope::new(Language::Cel, kind));
    let exception = kyverno_exception(&policy, json!({"matchConditions": conditions}));
    vec![policy, exception]
}

pub fn native_documents(random: &mut Random, kind: &str) -> Vec<Value> {
    let mut documents = native_policy(spec(random, kind));
    vary_actions(random, &mut documents[1]["spec"]);
    if random.percent(10) {
        documents[1]["spec"]["matchResources"] =
            json!({"objectSelector": selection::selector(random, false)});
    }
    documents
}

/// Now and then, replaces `Deny` in a spec that has it.
fn vary_actions(random: &mut Random, spec: &mut Value) {
    if let Some(actions) = spec.get_mut("validationActions").filter(|_| random.percent(12)) {
        *actions = random.item(json!([["Audit"], ["Warn"], ["Audit", "Warn"], ["Audit", "Deny"]]));
    }
}

pub fn kyverno_markers() -> Vec<Vec<Value>> {
    let mut markers = Vec::new();
    for is_namespaced in [false, true] {
        let [validating, mutating] = marker_specs("!('loaded' in exceptions.allowedValues)");
        let policy = kyverno_policy(validating, is_namespaced);
        let exception = kyverno_exception(&policy, json!({"allowedValues": ["loaded"]}));
        markers.extend([vec![policy, exception], vec![kyverno_policy(mutating, is_namespaced)]]);
    }
    markers
}

pub fn native_markers() -> Vec<Vec<Value>> {
    marker_specs("false").map(native_policy).into()
}

fn marker_specs(validation: &str) -> [Value; 2] {
    let matching = json!({"resourceRules": [resource_rule("ConfigMap")]});
    let patch = "[JSONPatch{op: 'add', path: '/data', value: {'marker': 'loaded'}}]";
    let validation = json!({"expression": validation, "message": "marker is loaded"});
    let mutation = json!({"patchType": "JSONPatch", "jsonPatch": {"expression": patch}});
    [
        json!({"matchConstraints": matching, "validations": [validation]}),
        json!({"matchConstraints": matching, "mutations": [mutation]}),
    ]
}

fn phase(spec: &Value) -> &'static str {
    if spec.get("mutations").is_some() { "Mutating" } else { "Validating" }
}

fn kyverno_policy(mut spec: Value, is_namespaced: bool) -> Value {
    let mut kind = format!("{}Policy", phase(&spec));
    if phase(&spec) == "Validating" {
        spec["validationActions"] = json!(["Deny"]);
    }
    let mut metadata = json!({"name": POLICY});
    if is_namespaced {
        kind.insert_str(0, "Namespaced");
        metadata["namespace"] = NAMESPACE.into();
    }
    json!({"apiVersion": "policies.kyverno.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

fn kyverno_exception(policy: &Value, mut spec: Value) -> Value {
    spec["policyRefs"] = json!([{"name": POLICY, "kind": policy["kind"]}]);
    json!({
        "apiVersion": "policies.kyverno.io/v1",
        "kind": "PolicyException",
        "metadata": {"name": POLICY, "namespace": EXCEPTION_NAMESPACE},
        "spec": spec,
    })
}

/// A policy and its binding. The selector spares the API server an evaluation for each other suite.
fn native_policy(mut spec: Value) -> Vec<Value> {
    let kind = format!("{}AdmissionPolicy", phase(&spec));
    spec["matchConstraints"]["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"] =
        NAMESPACE.into();
    let mut binding = json!({"policyName": POLICY});
    let mut version = "admissionregistration.k8s.io/v1".to_owned();
    if phase(&spec) == "Mutating" {
        spec["reinvocationPolicy"] = "Never".into();
        version += "beta1";
    } else {
        binding["validationActions"] = json!(["Deny"]);
    }
    let document = |kind: &str, spec: Value| json!({"apiVersion": version, "kind": kind, "metadata": {"name": POLICY}, "spec": spec});
    vec![document(&kind, spec), document(&format!("{kind}Binding"), binding)]
}

fn resource_rule(kind: &str) -> Value {
    let group = api_version(kind).split_once('/').map_or("", |(group, _)| group);
    json!({
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": [format!("{}s", kind.to_lowercase())],
    })
}

fn constraints(random: &mut Random, kind: &str) -> Value {
    let mut constraints = json!({"resourceRules": [resource_rule(kind)]});
    let rule = &mut constraints["resourceRules"][0];
    match random.below(25) {
        0 => rule["operations"] = random.item(json!([["*"], ["CREATE"], ["UPDATE", "DELETE"]])),
        1 => rule["resourceNames"] = random.items(json!(["web", "db"])),
        2 => rule[random.pick(&["apiGroups", "apiVersions"])] = json!(["*"]),
        3 => rule["scope"] = random.item(json!(["*", "Namespaced", "Cluster"])),
        4 => constraints["objectSelector"] = selection::selector(random, false),
        5 => constraints["namespaceSelector"] = selection::selector(random, false),
        6 => {
            let mut excluded = resource_rule(kind);
            excluded["resourceNames"] = random.items(json!(["web", "db"]));
            constraints["excludeResourceRules"] = json!([excluded]);
        }
        _ => {}
    }
    constraints
}

fn match_conditions(random: &mut Random, scope: &Scope) -> Value {
    let expressions = random.several(|random| scope.expression(random, "bool")).into_iter();
    let condition = |(index, it)| json!({"name": format!("c{index}"), "expression": it});
    expressions.enumerate().map(condition).collect()
}

fn spec(random: &mut Random, kind: &str) -> Value {
    let mut scope = Scope::new(Language::Cel, kind);
    let mut spec = json!({"matchConstraints": constraints(random, kind)});
    if random.percent(15) {
        spec["failurePolicy"] = "Ignore".into();
    }
    if random.percent(15) {
        spec["matchConditions"] = match_conditions(random, &scope);
    }
    if random.percent(15) {
        let expression = format!("dyn({})", scope.expression(random, "text"));
        spec["variables"] = json!([{"name": "first", "expression": expression}]);
        scope.variables.push("variables.first".into());
    }
    let count = random.pick(&[1, 1, 1, 2]);
    if random.percent(45) {
        let validation =
            |_| json!({"expression": format!("({}) == true", scope.expand(random, "bool", 2))});
        spec["validations"] = (0..count).map(validation).collect();
    } else {
        spec["mutations"] = (0..count).map(|_| mutation(random, &scope)).collect();
    }
    spec
}

fn mutation(random: &mut Random, scope: &Scope) -> Value {
    let expression = match random.below(10) {
        0..=3 => {
            let operations = random.several(|random| operation(random, scope));
            let expression = format!("[{}]", operations.join(", "));
            return json!({"patchType": "JSONPatch", "jsonPatch": {"expression": expression}});
        }
        4 | 5 => {
            let value = scope.expand(random, "text", 2);
            format!("Object{{metadata: Object.metadata{{annotations: {{'result': {value}}}}}}}")
        }
        _ => configuration(random, scope, scope.object(), "Object"),
    };
    json!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}})
}

fn operation(random: &mut Random, scope: &Scope) -> String {
    let op = patches::operation_name(random);
    let (path, shape) = patches::pointer(random, scope.object(), "0");
    let rest = match op {
        "remove" => String::new(),
        "copy" | "move" => format!(", from: '{}'", patches::pointer(random, scope.object(), "0").0),
        _ if random.percent(5) => format!(", value: {}", literal(&random.any_value())),
        _ if shape.can_be("text") && random.percent(30) => {
            format!(", value: {}", scope.expression(random, "text"))
        }
        _ => format!(", value: {}", literal(&patterns::constant(random, shape))),
    };
    format!("JSONPatch{{op: '{op}', path: '{path}'{rest}}}")
}

/// Kubernetes wants the values of one list or map to have one type.
fn literal(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            let items = items.iter().map(|item| format!("dyn({})", literal(item)));
            format!("[{}]", Vec::from_iter(items).join(", "))
        }
        Value::Object(members) => {
            let members = members.iter().map(|(key, it)| format!("'{key}': dyn({})", literal(it)));
            format!("{{{}}}", Vec::from_iter(members).join(", "))
        }
        plain => plain.to_string(),
    }
}

/// A part of an apply configuration, whose type has the name `path`.
fn configuration(random: &mut Random, scope: &Scope, shape: &Shape, path: &str) -> String {
    let fields = match shape {
        Shape::Values(_) if shape.can_be("text") && random.percent(15) => {
            return format!("string({})", scope.expression(random, "text"));
        }
        Shape::Values(_) => return literal(&patterns::constant(random, shape)),
        Shape::List(item) => {
            let items = random.several(|random| configuration(random, scope, item, path));
            return format!("[{}]", items.join(", "));
        }
        Shape::Map(fields) => fields,
    };
    let last = path.rsplit('.').next().unwrap();
    if ["labels", "annotations", "data", "nodeSelector", "limits"].contains(&last) {
        return literal(&patterns::constant(random, shape));
    }
    let mut chosen = shape.some_fields(random);
    let is_item = ["containers", "env", "ports", "volumes", "tolerations"].contains(&last);
    if is_item && random.percent(95) {
        chosen.push(&fields[0]);
    }
    chosen.sort_by_key(|field| &field.name);
    chosen.dedup_by_key(|field| &field.name);
    let members = chosen.into_iter().map(|field| {
        let value = configuration(random, scope, &field.shape, &format!("{path}.{}", field.name));
        format!("{}: {value}", field.name)
    });
    format!("{path}{{{}}}", Vec::from_iter(members).join(", "))
}
