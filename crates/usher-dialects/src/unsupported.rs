//! Kinds of policy that usher knows of and does not run.
//!
//! Taking one for an ordinary document would let through all that it forbids. So each is a broken
//! policy, and the requests that it names follow its failure policy. One that acts after admission
//! only warns.

use std::sync::Arc;

use usher_core::dialect::{Dialect, Linking, Mode};
use usher_core::json::Json;
use usher_core::kinds::Scope::{Cluster, Namespaced};
use usher_core::outcome::{Action, describe, list_violations};
use usher_core::policy::{Body, DialectInfo, Policy, PolicyId};
use usher_core::policy_kind::{ANY_KIND, Enforcer, PolicyKind};
use usher_core::program::{Broken, FailurePolicy, HookClass, Name, Phase, Program, Target};
use usher_core::request::{Operation, Operations};
use usher_core::spec::Field;

/// The kinds of policy that usher knows of and does not run.
#[derive(Clone, Default)]
pub struct Unsupported {
    /// Whether a server reads those of Kyverno's that its cluster stores.
    pub watches_kyverno: bool,
    /// Whether Kyverno still validates, and so answers for them.
    pub leaves_validation: bool,
}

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
        let after_admission = |group, kind, scope| PolicyKind {
            enforcer: Enforcer::Nobody,
            is_watched: self.watches_kyverno,
            ..PolicyKind::new(group, &[], kind, scope)
        };
        vec![
            of_gatekeeper("constraints.gatekeeper.sh", ANY_KIND),
            of_gatekeeper("mutations.gatekeeper.sh", ANY_KIND),
            of_gatekeeper("templates.gatekeeper.sh", "ConstraintTemplate"),
            after_admission("kyverno.io", "CleanupPolicy", Namespaced),
            after_admission("kyverno.io", "ClusterCleanupPolicy", Cluster),
            after_admission("policies.kyverno.io", "DeletingPolicy", Cluster),
            after_admission("policies.kyverno.io", "GeneratingPolicy", Cluster),
            after_admission("policies.kyverno.io", "NamespacedDeletingPolicy", Namespaced),
            after_admission("policies.kyverno.io", "NamespacedGeneratingPolicy", Namespaced),
        ]
    }

    fn checks_applied_policies(&self) -> bool {
        !self.leaves_validation
    }

    fn compile(&self, id: &Arc<PolicyId>, document: &Field<'_>) -> Body {
        document.get("kind").fail(format!("usher does not support {}", id.kind));
        let spec = document.json.at("spec");
        let actions = spec.at("validationActions").items();
        let background = acts_after_admission(&id.kind);
        let audits = !actions.is_empty() && !actions.contains(&Json::String("Deny"))
            || matches!(spec.at("enforcementAction").text(), "dryrun" | "warn");
        Arc::new(Reach {
            targets: targets(spec).into(),
            action: if background || audits { Action::Warn } else { Action::Deny },
            failure_policy: FailurePolicy::read(&document.get("spec")),
        })
    }

    fn link(&self, policies: &[Arc<Policy>], linking: &Linking<'_>) -> Vec<Program> {
        let policies =
            if linking.includes(Phase::Validate, self.leaves_validation) { policies } else { &[] };
        let program = |policy: &Arc<Policy>| {
            let reach = policy.body::<Reach>()?;
            let id = &policy.id;
            // No write sets off a deletion, and a scan has no result for either kind.
            if linking.mode == Mode::Serve && deletes(&id.kind)
                || linking.mode == Mode::Scan && acts_after_admission(&id.kind)
            {
                return None;
            }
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
                companions: Box::default(),
                action: reach.action,
                evaluator: Box::new(broken),
            })
        };
        policies.iter().filter_map(program).collect()
    }
}

fn acts_after_admission(kind: &str) -> bool {
    deletes(kind) || kind.ends_with("GeneratingPolicy")
}

fn deletes(kind: &str) -> bool {
    kind.ends_with("CleanupPolicy") || kind.ends_with("DeletingPolicy")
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
