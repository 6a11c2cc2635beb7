//! What Kyverno's policies say of themselves: their part in reports, and in their status the count
//! of their rules and the rules for Pod controllers.
//!
//! The latter are text for people and tools. What runs is in [`super::autogen`].

use serde_json::{Map, Value, json};
use usher_core::json::Json;
use usher_core::kinds::plural;
use usher_core::policy::Policy;
use usher_core::profile::Reporting;
use usher_core::program::{Name, Phase};
use usher_expr::pod_controller::{POD_CONTROLLERS, PodController};

use super::cel::CelPolicy;
use super::policy::Compiled;

/// Generated rules that are longer are not shown, so that the policy still fits into etcd.
const MAX_AUTOGEN_BYTES: usize = 256 << 10;

pub fn reporting(kind: &str, spec: Json<'_>) -> Reporting {
    let is_on = |key| {
        let switches = [spec.at(key), spec.at_path(&["evaluation", key, "enabled"])];
        !switches.contains(&Json::Bool(false))
    };
    let (source, phase) = match kind.trim_start_matches("Namespaced") {
        "ValidatingPolicy" => ("KyvernoValidatingPolicy", Phase::Validate),
        "ImageValidatingPolicy" => ("KyvernoImageValidatingPolicy", Phase::Validate),
        "MutatingPolicy" => ("KyvernoMutatingPolicy", Phase::Mutate),
        "GeneratingPolicy" => ("KyvernoGeneratingPolicy", Phase::Background),
        "DeletingPolicy" | "CleanupPolicy" | "ClusterCleanupPolicy" => ("kyverno", Phase::Cleanup),
        _ => ("kyverno", Phase::Validate),
    };
    Reporting {
        source,
        scanned: (is_on("background") && phase.is_of_admission()).then_some(phase),
        admits: is_on("admission") && phase != Phase::Cleanup,
        is_its_own_rule: phase == Phase::Background || kind.ends_with("ImageValidatingPolicy"),
    }
}

/// The fields of the status that follow from the policy alone.
pub fn status(policy: &Policy, document: Json<'_>) -> Option<Value> {
    let spec = document.at("spec");
    let wrapped = |key: &str, generated: Value| match generated.to_string().len() {
        3..=MAX_AUTOGEN_BYTES => json!({key: generated}),
        _ => json!({}),
    };
    if let Some(compiled) = policy.body::<CelPolicy>() {
        let summary = || json!({"autogen": wrapped("configs", configs(&compiled, spec))});
        return compiled.phase.is_of_admission().then(summary);
    }
    let rules = rules(&*policy.body::<Compiled>()?, spec);
    let count = |effect| {
        let has_it = |rule: &&Json<'_>| {
            !rule.at("name").text().starts_with("autogen-")
                && !matches!(rule.at(effect), Json::Null | Json::Array([]) | Json::Object([]))
        };
        spec.at("rules").items().iter().filter(has_it).count()
    };
    let counts = ["validate", "generate", "mutate", "verifyImages"];
    let counts = Value::from_iter(counts.map(|effect| (effect.to_lowercase(), count(effect))));
    Some(json!({"autogen": wrapped("rules", rules), "rulecount": counts}))
}

fn rules(compiled: &Compiled, spec: Json<'_>) -> Value {
    let written = spec.at("rules").items().iter().map(|rule| (rule.at("name").text(), *rule));
    let written: foldhash::HashMap<_, _> = written.collect();
    let mut generated = Vec::new();
    for rule in &compiled.rules {
        let Some((original, variants)) = rule.variants.split_first() else { continue };
        let Some(written) = written.get(&*original.name) else { continue };
        for variant in variants {
            let mut kinds = Vec::from_iter(variant.matching.kinds());
            kinds.sort_by_key(|selector| &selector.kind);
            kinds.dedup();
            let kinds = kinds.iter().map(|it| it.to_string().trim_start_matches('/').to_owned());
            generated.push(for_controllers(
                *written,
                &variant.name,
                kinds.collect(),
                variant.template,
            ));
        }
    }
    generated.into()
}

/// The value at `pointer`, or its items if it is a list.
fn each<'v>(value: &'v mut Value, pointer: &str) -> &'v mut [Value] {
    match value.pointer_mut(pointer) {
        Some(Value::Array(items)) => items,
        Some(one) => std::slice::from_mut(one),
        None => &mut [],
    }
}

fn for_controllers(written: Json<'_>, name: &str, kinds: Value, template: &[&str]) -> Value {
    let mut rule = json!(written);
    let is_cel = !written.at_path(&["validate", "cel"]).is_null();
    repoint(&mut rule, if is_cel { "" } else { "request." }, template);
    let retarget = |filter: &mut Value| {
        let is_pod =
            |kind: &Value| kind.as_str().is_some_and(|it| it.rsplit('/').next() == Some("Pod"));
        if each(filter, "/resources/kinds").iter().any(is_pod)
            && let Some(listed) = filter.pointer_mut("/resources/kinds")
        {
            listed.clone_from(&kinds);
        }
    };
    for filters in
        ["/match", "/match/any", "/match/all", "/exclude", "/exclude/any", "/exclude/all"]
    {
        each(&mut rule, filters).iter_mut().for_each(retarget);
    }
    let nest = |pattern: &mut Value| {
        *pattern = template.iter().rev().fold(pattern.take(), |inner, key| json!({*key: inner}));
    };
    for patterns in ["/validate/pattern", "/validate/anyPattern", "/mutate/patchStrategicMerge"] {
        each(&mut rule, patterns).iter_mut().for_each(nest);
    }
    for step in each(&mut rule, "/mutate/foreach") {
        each(step, "/patchStrategicMerge").iter_mut().for_each(nest);
    }
    each(&mut rule, "/name").fill(name.into());
    // Upstream's types and definitions fill these in.
    for (parent, key, usual) in [
        ("", "skipBackgroundRequests", json!(true)),
        ("/match", "resources", json!({})),
        ("/validate", "allowExistingViolations", json!(true)),
    ] {
        if let Some(Value::Object(parent)) = rule.pointer_mut(parent) {
            parent.entry(key).or_insert(usual);
        }
    }
    rule
}

/// Makes each mention of the Pod's `spec` or `metadata`, but for its namespace, lead to the template.
fn repoint(value: &mut Value, prefix: &str, template: &[&str]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| repoint(item, prefix, template)),
        Value::Object(map) => map.values_mut().for_each(|item| repoint(item, prefix, template)),
        Value::String(text) => {
            for root in ["object.", "oldObject."].map(|root| format!("{prefix}{root}")) {
                let mut parts = text.split(&root);
                let mut moved = parts.next().unwrap_or_default().to_owned();
                for rest in parts {
                    let is_pods = rest.starts_with("spec")
                        || rest.starts_with("metadata") && !rest.starts_with("metadata.namespace");
                    moved.push_str(&root);
                    moved.extend(template.iter().filter(|_| is_pods).flat_map(|key| [key, "."]));
                    moved.push_str(rest);
                }
                *text = moved;
            }
        }
        _ => {}
    }
}

/// The same for a policy in CEL, as a whole `spec` for each place of a template.
fn configs(compiled: &CelPolicy, written: Json<'_>) -> Value {
    let constraints = written.at("matchConstraints");
    let operations = constraints.at("resourceRules").items().first().map(|it| it.at("operations"));
    let mut configs = Map::new();
    for (matching, template) in compiled.variants.iter().skip(1) {
        let targets = matching.targets();
        let is_named = |it: &&PodController| {
            targets.iter().any(|target| target.resource == Name::new(&plural(it.kind)))
        };
        let controllers = Vec::from_iter(POD_CONTROLLERS.iter().filter(is_named));
        let rules = controllers.chunk_by(|a, b| a.group == b.group).map(|group| {
            json!({
                "apiGroups": [group.first().map(|it| it.group)],
                "apiVersions": ["v1"],
                "operations": operations,
                "resources": Vec::from_iter(group.iter().map(|it| plural(it.kind))),
            })
        });
        let mut spec = json!(written);
        repoint(&mut spec, "", template);
        // Upstream's definition fills these in.
        if let (Some(images), Some(spec)) = (&compiled.images, spec.as_object_mut()) {
            let settings = json!({"mutateDigest": images.mutates_digest, "required": images.is_required, "verifyDigest": images.verifies_digest});
            spec.insert("validationConfigurations".to_owned(), settings);
        }
        if let Some(listed) = spec.pointer_mut("/matchConstraints/resourceRules") {
            *listed = rules.collect();
        }
        let targets = controllers.iter().map(|it| {
            json!({"group": it.group, "version": "v1", "resource": plural(it.kind), "kind": it.kind})
        });
        let name =
            if controllers.iter().any(|it| it.kind == "CronJob") { "cronjobs" } else { "defaults" };
        configs.insert(name.to_owned(), json!({"spec": spec, "targets": Vec::from_iter(targets)}));
    }
    configs.into()
}

#[cfg(test)]
mod tests {
    use usher_core::dialect::Dialect;
    use usher_core::json::Arena;
    use usher_core::policy::PolicyId;
    use usher_core::spec::{Diagnostics, Field};
    use usher_core::testing::yaml;

    use super::*;
    use crate::{INFO, Kyverno};

    fn summed_up(kind: &str, text: &str) -> Value {
        let arena = Arena::new();
        let diagnostics = Diagnostics::default();
        let document = yaml(&arena, text);
        let id = PolicyId::new(&INFO, kind, "", "p");
        let body = Kyverno::default().compile(&id, &Field::root(document, &diagnostics));
        let policy = Policy {
            id,
            kind: Kyverno::default().kinds().remove(0).into(),
            rule_names: Vec::new(),
            origin: None,
            diagnostics: Vec::new(),
            lookups: Vec::new(),
            body,
            expires: None,
            bytes: 0,
            past_limit: None,
            last_good: None,
        };
        status(&policy, document).unwrap()
    }

    #[test]
    fn a_rule_for_controllers_is_shown_with_its_kinds_and_paths() {
        let status = summed_up(
            "ClusterPolicy",
            "{metadata: {annotations: {pod-policies.kyverno.io/autogen-controllers: 'Job,Deployment'}},
              spec: {rules: [{name: r, match: {any: [{resources: {kinds: [Pod]}}]}, validate: {anyPattern: [{a: b}],
                message: '{{request.object.spec.x}} {{request.object.metadata.namespace}}'}}]}}",
        );
        assert_eq!(
            status["rulecount"],
            json!({"validate": 1, "generate": 0, "mutate": 0, "verifyimages": 0})
        );
        let [rule] = &status["autogen"]["rules"].as_array().unwrap()[..] else {
            panic!("{status}")
        };
        assert_eq!(rule["name"], "autogen-r");
        assert_eq!(
            rule["match"]["any"][0]["resources"]["kinds"],
            json!(["apps/v1/Deployment", "batch/v1/Job"])
        );
        assert_eq!(rule["validate"]["anyPattern"], json!([{"spec": {"template": {"a": "b"}}}]));
        let message =
            "{{request.object.spec.template.spec.x}} {{request.object.metadata.namespace}}";
        assert_eq!(rule["validate"]["message"], message);
    }

    #[test]
    fn a_policy_in_cel_is_shown_once_for_each_place_of_a_template() {
        let policy = |resource| {
            let text = format!(
                "spec: {{validations: [{{expression: has(object.spec.x)}}], matchConstraints: {{resourceRules:
                  [{{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [{resource}]}}]}}}}"
            );
            summed_up("ValidatingPolicy", &text)["autogen"].take()
        };
        assert_eq!(policy("secrets"), json!({}));
        let configs = &policy("pods")["configs"];
        assert_eq!(configs["defaults"]["targets"].as_array().unwrap().len(), 5);
        let spec = &configs["cronjobs"]["spec"];
        assert_eq!(spec["matchConstraints"]["resourceRules"][0]["resources"], json!(["cronjobs"]));
        let expression = "has(object.spec.jobTemplate.spec.template.spec.x)";
        assert_eq!(spec["validations"][0]["expression"], expression);
    }
}
