//! Kinds of policy that usher knows of and does not run.
//!
//! Taking one for an ordinary document would let through all that it forbids. So each is a broken
//! policy, and the requests that it names follow its failure policy.

use std::sync::Arc;

use usher_core::dialect::{Dialect, Linking};
use usher_core::json::Json;
use usher_core::kinds::Scope::Cluster;
use usher_core::outcome::{Action, describe, list_violations};
use usher_core::policy::{Body, DialectInfo, Policy, PolicyId};
use usher_core::policy_kind::{ANY_KIND, Enforcer, PolicyKind};
use usher_core::program::{Broken, FailurePolicy, HookClass, Name, Phase, Program, Target};
use usher_core::request::{Operation, Operations};
use usher_core::spec::Field;

/// The kinds of policy that usher knows of and does not run.
#[derive(Clone, Default)]
pub struct Unsupported;

static INFO: DialectInfo = DialectInfo {
    name: "unsupported",
    code: 403,
    reason: "Forbidden",
    denial: list_violations,
    warning: describe,
};

/// As much as can be told about a policy without running it.
struct Reach {
    targets: Arc<[Target]>,
    action: Action,
    failure_policy: FailurePolicy,
}

impl Dialect for Unsupported {
    fn info(&self) -> &'static DialectInfo {
        &INFO
    }

    fn kinds(&self) -> Vec<PolicyKind> {
        // Their own engine answers for them in a cluster.
        let of_gatekeeper = |group, kind| PolicyKind {
            enforcer: Enforcer::Other,
            is_watched: false,
            ..PolicyKind::new(group, &[], kind, Cluster)
        };
        vec![of_gatekeeper("config.gatekeeper.sh", ANY_KIND)]
    }

    fn compile(&self, id: &Arc<PolicyId>, document: &Field<'_>) -> Body {
        document.get("kind").fail(format!("usher does not support {}", id.kind));
        let spec = document.json.at("spec");
        let actions = spec.at("validationActions").items();
        let audits = !actions.is_empty() && !actions.contains(&Json::String("Deny"))
            || matches!(spec.at("enforcementAction").text(), "dryrun" | "warn");
        Arc::new(Reach {
            targets: targets(spec).into(),
            action: if audits { Action::Warn } else { Action::Deny },
            failure_policy: FailurePolicy::read(&document.get("spec")),
        })
    }

    fn link(&self, policies: &[Arc<Policy>], linking: &Linking<'_>) -> Vec<Program> {
        let policies = if linking.includes(Phase::Validate, false) { policies } else { &[] };
        let program = |policy: &Arc<Policy>| {
            let reach = policy.body::<Reach>()?;
            let id = &policy.id;
            let broken =
                Broken { policy: Arc::clone(id), action: reach.action, cause: policy.breakage()? };
            Some(Program {
                policy: Arc::clone(id),
                class: HookClass::of(
                    id,
                    Phase::Validate,
                    reach.failure_policy.unless_audited(reach.action),
                ),
                namespace: (!id.namespace.is_empty()).then(|| Arc::clone(&id.namespace)),
                targets: Arc::clone(&reach.targets),
                guard: None,
                timeout_seconds: None,
                companions: Box::default(),
                action: reach.action,
                evaluator: Box::new(broken),
            })
        };
        policies.iter().filter_map(program).collect()
    }
}

/// What a policy names in Kubernetes' `matchConstraints`, or in the `match` of the other engines.
fn targets(spec: Json<'_>) -> Vec<Target> {
    let mut targets = Vec::new();
    for rule in spec.at_path(&["matchConstraints", "resourceRules"]).items() {
        let words = rule.at("operations").items();
        let operations = if words.contains(&Json::String("*")) {
            Operations::ALL
        } else {
            words.iter().filter_map(|word| Operation::parse(word.text())).collect()
        };
        for group in rule.at("apiGroups").items() {
            for name in rule.at("resources").items() {
                let (resource, subresource) =
                    name.text().split_once('/').unwrap_or((name.text(), ""));
                let resource = Name::new(resource);
                let subresource = Name::new(subresource);
                targets.push(Target {
                    resource,
                    subresource,
                    operations,
                    ..Target::writes(group.text(), "*")
                });
            }
        }
    }
    let rules = spec.at("rules").items().iter().chain([&spec]);
    rules.for_each(|rule| collect_kinds(rule.at("match"), &mut targets));
    targets
}

fn collect_kinds(selection: Json<'_>, targets: &mut Vec<Target>) {
    let names = selection.at("kinds").items().iter().filter_map(|kind| kind.as_str());
    for name in names {
        let is_kind = |part: &&str| part.starts_with(char::is_uppercase);
        targets.push(Target::writes("*", name.split('/').find(is_kind).unwrap_or("*")));
    }
    let children = selection.members().iter().map(|(_, value)| value).chain(selection.items());
    children.for_each(|child| collect_kinds(*child, targets));
}
