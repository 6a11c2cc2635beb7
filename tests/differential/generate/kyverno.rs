//! ClusterPolicies, Policies and their exceptions.

use serde_json::{Value, json};

use super::grammar::{Language, Scope};
use super::patterns::{self, conditions, variable};
use super::shape::Shape;
use super::{Random, patches, selection};
use crate::suite::{NAMESPACE, POLICY};
use crate::upstream::EXCEPTION_NAMESPACE;

pub fn documents(random: &mut Random, kind: &str) -> Vec<Value> {
    let is_cluster_wide = random.percent(15);
    let count = if random.percent(12) { 2 } else { 1 };
    let rules = (0..count).map(|index| rule(random, kind, index, is_cluster_wide));
    let mut policy = policy(rules.collect(), is_cluster_wide);
    if count > 1 && random.percent(25) {
        policy["spec"]["applyRules"] = "One".into();
    }
    if random.percent(15) {
        policy["spec"]["failurePolicy"] = "Ignore".into();
    }
    if random.percent(12) {
        set_failure_actions(random, &mut policy["spec"], is_cluster_wide);
    }
    if kind == "Pod" && random.percent(15) {
        let controllers = random.pick(&[
            "none",
            "",
            "Deployment",
            "CronJob",
            "Deployment,CronJob",
            "Job, Deployment",
            "Rollout",
            "Deployment,Rollout,CronJob",
        ]);
        policy["metadata"]["annotations"] =
            json!({"pod-policies.kyverno.io/autogen-controllers": controllers});
    }
    if !random.percent(12) {
        return vec![policy];
    }
    let mut matching = selection::excluding(random, kind, true);
    if matching.get("any").or(matching.get("all")).is_none() {
        matching = json!({"any": [matching]});
    }
    let rules = random.item(json!([["r0"], ["*"], ["r0", "autogen-r0"], ["*r0"], ["r1"], []]));
    let mut exception = exception(&policy, rules, matching);
    if random.percent(25) {
        exception["spec"]["conditions"] = conditions(random, &Scope::new(Language::JmesPath, kind));
    }
    vec![policy, exception]
}

/// Lets the policy, its rules or an override say `Audit`.
fn set_failure_actions(random: &mut Random, spec: &mut Value, is_cluster_wide: bool) {
    let action = |random: &mut Random| random.pick(&["Audit", "Enforce"]);
    let overrides = |random: &mut Random, action: &str| {
        let namespace = random.pick(&[NAMESPACE, "s*", "other"]);
        json!([{"action": action, "namespaces": [namespace]}])
    };
    spec["validationFailureAction"] = action(random).into();
    let rules_decide = random.percent(60);
    if is_cluster_wide && random.percent(50) {
        // Whether `Audit` overrides a rule's own `Enforce` depends on which of Kyverno's webhooks asks.
        let action = if rules_decide { "Enforce" } else { action(random) };
        spec["validationFailureActionOverrides"] = overrides(random, action);
    }
    let rules = spec["rules"].as_array_mut().unwrap().iter_mut().filter(|_| rules_decide);
    for validation in rules.filter_map(|rule| rule.get_mut("validate")) {
        validation["failureAction"] = action(random).into();
        if is_cluster_wide && random.percent(40) {
            let action = action(random);
            validation["failureActionOverrides"] = overrides(random, action);
        }
    }
}

/// Only one rule applies, and that is the second once the exception has lifted the first.
pub fn markers() -> Vec<Vec<Value>> {
    let matching = json!({"any": [{"resources": {"kinds": ["ConfigMap"]}}]});
    let rule = |name: &str, message: &str| json!({"name": name, "match": matching, "validate": {"message": message, "deny": {}}});
    let mut policy = policy(vec![rule("r0", "waiting"), rule("r1", "marker is loaded")], false);
    policy["spec"]["applyRules"] = "One".into();
    let exception = exception(&policy, json!(["r0"]), matching);
    vec![vec![policy, exception]]
}

fn policy(rules: Vec<Value>, is_cluster_wide: bool) -> Value {
    let mut policy = json!({
        "apiVersion": "kyverno.io/v1",
        "kind": "ClusterPolicy",
        "metadata": {"name": POLICY},
        "spec": {"validationFailureAction": "Enforce", "background": false, "rules": rules},
    });
    if !is_cluster_wide {
        policy["kind"] = "Policy".into();
        policy["metadata"]["namespace"] = NAMESPACE.into();
    }
    policy
}

fn exception(policy: &Value, rules: Value, matching: Value) -> Value {
    let prefix = if policy["kind"] == "Policy" { format!("{NAMESPACE}/") } else { String::new() };
    json!({
        "apiVersion": "kyverno.io/v2",
        "kind": "PolicyException",
        "metadata": {"name": POLICY, "namespace": EXCEPTION_NAMESPACE},
        "spec": {
            "background": false,
            "exceptions": [{"policyName": format!("{prefix}{POLICY}"), "ruleNames": rules}],
            "match": matching,
        },
    })
}

fn rule(random: &mut Random, kind: &str, index: usize, is_cluster_wide: bool) -> Value {
    let matching = selection::matching(random, kind, is_cluster_wide);
    let mut rule = json!({"name": format!("r{index}"), "match": matching});
    if random.percent(15) {
        rule["exclude"] = selection::excluding(random, kind, is_cluster_wide);
    }
    let mut scope = Scope::new(Language::JmesPath, kind);
    scope.is_mutation = random.percent(50);
    if random.percent(15) {
        rule["context"] = context(random, &mut scope);
    }
    if random.percent(12) {
        rule["preconditions"] = conditions(random, &scope);
    }
    match random.below(10) {
        _ if !scope.is_mutation => rule["validate"] = validation(random, &scope, kind),
        0..=6 => rule["mutate"] = mutation(random, &scope, 0),
        // The value of an expression shows more than whether a condition holds.
        _ => {
            let value = format!("{{{{ to_string([{}]) }}}}", scope.expand(random, "any", 2));
            let patch = json!({"metadata": {"annotations": {"result": value}}});
            rule["mutate"] = json!({"patchStrategicMerge": patch});
        }
    }
    rule
}

fn context(random: &mut Random, scope: &mut Scope) -> Value {
    let entry = |random: &mut Random| {
        let name = random.pick(&["first", "second"]);
        if random.percent(25) {
            let keys = ["text", "count", "empty", "list", "map", "flag", "absent"];
            scope.variables.push(format!("{name}.data.{}", random.pick(&keys)));
            return json!({"name": name, "configMap": {"name": "settings", "namespace": NAMESPACE}});
        }
        let mut spec = match random.below(5) {
            0 => json!({"value": random.any_value()}),
            1 => json!({"value": variable(random, scope, "any")}),
            2 => json!({"value": random.any_value(), "jmesPath": random.pick(&["a", "[0]", "@"])}),
            _ => json!({"jmesPath": scope.expression(random, "any")}),
        };
        if random.percent(if spec.get("jmesPath").is_some() { 50 } else { 3 }) {
            spec["default"] = random.any_value();
        }
        scope.variables.push(name.into());
        json!({"name": name, "variable": spec})
    };
    random.several(entry).into()
}

fn validation(random: &mut Random, scope: &Scope, kind: &str) -> Value {
    let mut validation = match random.below(30) {
        0 if kind == "Pod" => {
            let level = random.pick(&["baseline", "baseline", "restricted"]);
            json!({"podSecurity": {"level": level, "version": "latest"}})
        }
        1 | 2 if kind != "Widget" => {
            let expression = Scope::new(Language::Cel, kind).expression(random, "bool");
            json!({"cel": {"expressions": [{"expression": expression}]}})
        }
        _ => check(random, scope, scope.object(), 0),
    };
    if random.percent(10) {
        validation["message"] = format!("found {{{{ {} }}}}", scope.short(random, "text")).into();
    }
    if random.percent(10) {
        validation["allowExistingViolations"] = false.into();
    }
    validation
}

fn check(random: &mut Random, scope: &Scope, shape: &'static Shape, depth: usize) -> Value {
    match random.below(20) {
        0..=7 => json!({"pattern": patterns::map(random, scope, shape)}),
        8 | 9 => json!({"anyPattern": random.several(|it| patterns::map(it, scope, shape))}),
        10..=13 if depth < 2 => {
            let each = |random: &mut Random| {
                let (mut head, inner, element) = loop_head(random, scope);
                let mut shape = if element.can_be("map") { element } else { shape };
                if random.percent(10) {
                    let is_scoped = random.percent(50);
                    head["elementScope"] = is_scoped.into();
                    shape = if is_scoped { shape } else { scope.object() };
                }
                extended(head, check(random, &inner, shape, depth + 1))
            };
            json!({"foreach": loops(random, each)})
        }
        _ => json!({"deny": {"conditions": conditions(random, scope)}}),
    }
}

fn mutation(random: &mut Random, scope: &Scope, depth: usize) -> Value {
    match random.below(20) {
        0..=4 => json!({"patchesJson6902": patches::operations(random, scope)}),
        5..=8 if depth == 0 || depth == 1 && random.percent(40) => {
            let each = |random: &mut Random| {
                let (mut head, inner, _) = loop_head(random, scope);
                if random.percent(20) {
                    head["order"] = random.pick(&["Ascending", "Descending"]).into();
                }
                extended(head, mutation(random, &inner, depth + 1))
            };
            json!({"foreach": loops(random, each)})
        }
        _ => json!({"patchStrategicMerge": patches::merge(random, scope, scope.object())}),
    }
}

fn loops(random: &mut Random, mut each: impl FnMut(&mut Random) -> Value) -> Vec<Value> {
    (0..random.pick(&[1, 1, 1, 1, 2])).map(|_| each(random)).collect()
}

/// The `list`, context and preconditions of a `foreach`, the scope in it and the shape of its elements.
fn loop_head(random: &mut Random, scope: &Scope) -> (Value, Scope, &'static Shape) {
    let wanted = random.pick(&["maps", "maps", "maps", "maps", "list", "list", "any"]);
    let (mut list, shape) = scope.path(random, wanted);
    if random.percent(40) {
        list += " || `[]`";
    }
    let mut inner = scope.with_element(shape.item());
    let mut head = json!({"list": list});
    if random.percent(8) {
        head["context"] = context(random, &mut inner);
    }
    if random.percent(15) {
        head["preconditions"] = conditions(random, &inner);
    }
    (head, inner, shape.item())
}

fn extended(mut map: Value, mut more: Value) -> Value {
    map.as_object_mut().unwrap().append(more.as_object_mut().unwrap());
    map
}
