//! Kinds of policy that usher knows of and does not run.
//!
//! Taking one for an ordinary document would let through all that it forbids. So each is a broken
//! policy, and the requests that it names follow its failure policy. One that acts after admission
//! only warns.

use std::sync::Arc;

use crate::model::dialect::{Dialect, Mode, Settings};
use crate::model::json::Json;
use crate::model::kinds::Scope::{self, Cluster, Namespaced};
use crate::model::library::Library;
use crate::model::outcome::{Action, describe, list_violations};
use crate::model::policy::{Body, Policy, PolicyId, PolicyKind, Voice};
use crate::model::program::{Broken, FailurePolicy, HookClass, Name, Phase, Program, Target};
use crate::model::request::{Operation, Operations};
use crate::model::spec::Field;

pub struct Unsupported;

static VOICE: Voice = Voice {
    name: "unsupported",
    code: 403,
    reason: "Forbidden",
    denial: list_violations,
    warning: describe,
};

/// In any version. In a cluster its own engine answers for it, or it takes no part in admission.
const fn kind(group: &'static str, kind: &'static str, scope: Scope) -> PolicyKind {
    PolicyKind { group, versions: &[], kind, scope }
}

/// One that Kyverno enforces at admission. Where usher takes Kyverno's place, nothing else would.
const fn watched(kind: &'static str, scope: Scope) -> PolicyKind {
    PolicyKind {
        group: "policies.kyverno.io",
        versions: &["v1", "v1beta1", "v1alpha1"],
        kind,
        scope,
    }
}

static KINDS: &[PolicyKind] = &[
    kind("constraints.gatekeeper.sh", "*", Cluster),
    kind("mutations.gatekeeper.sh", "*", Cluster),
    kind("templates.gatekeeper.sh", "ConstraintTemplate", Cluster),
    kind("kyverno.io", "CleanupPolicy", Namespaced),
    kind("kyverno.io", "ClusterCleanupPolicy", Cluster),
    kind("policies.kyverno.io", "DeletingPolicy", Cluster),
    kind("policies.kyverno.io", "GeneratingPolicy", Cluster),
    watched("ImageValidatingPolicy", Cluster),
    kind("policies.kyverno.io", "NamespacedDeletingPolicy", Namespaced),
    kind("policies.kyverno.io", "NamespacedGeneratingPolicy", Namespaced),
    watched("NamespacedImageValidatingPolicy", Namespaced),
];

/// As much as can be told about a policy without running it.
struct Reach {
    targets: Arc<[Target]>,
    action: Action,
    failure_policy: FailurePolicy,
}

impl Dialect for Unsupported {
    fn voice(&self) -> &'static Voice {
        &VOICE
    }

    fn kinds(&self) -> &'static [PolicyKind] {
        KINDS
    }

    fn reads_cluster(&self, settings: &Settings) -> bool {
        !settings.without_kyverno
    }

    fn only_warns_of(&self, kind: &str) -> bool {
        deletes(kind) || kind.ends_with("GeneratingPolicy")
    }

    fn compile(&self, id: &Arc<PolicyId>, document: &Field<'_>) -> Body {
        document.get("kind").fail(format!("usher does not support {}", id.kind));
        let spec = document.json.at("spec");
        let actions = spec.at("validationActions").items();
        let background = self.only_warns_of(&id.kind);
        let audits = !actions.is_empty() && !actions.contains(&Json::String("Deny"))
            || matches!(spec.at("enforcementAction").text(), "dryrun" | "warn");
        Arc::new(Reach {
            targets: targets(spec).into(),
            action: if background || audits { Action::Warn } else { Action::Deny },
            failure_policy: FailurePolicy::read(&document.get("spec")),
        })
    }

    fn link(&self, policies: &[Arc<Policy>], _: &Library, settings: &Settings) -> Vec<Program> {
        let policies = if settings.has_phase(Phase::Validate) { policies } else { &[] };
        let program = |policy: &Arc<Policy>| {
            let (reach, id) = (policy.body::<Reach>()?, &policy.id);
            // No write sets off a deletion, and a scan has no result for either kind.
            if settings.mode == Mode::Serve && deletes(&id.kind)
                || settings.mode == Mode::Scan && self.only_warns_of(&id.kind)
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

fn deletes(kind: &str) -> bool {
    kind.ends_with("CleanupPolicy") || kind.ends_with("DeletingPolicy")
}

/// What a policy names in Kubernetes' `matchConstraints`, or in the `match` of the other engines.
fn targets(spec: Json<'_>) -> Vec<Target> {
    let mut targets = Vec::new();
    for rule in spec.at_path(&["matchConstraints", "resourceRules"]).items() {
        let words = rule.at("operations").items();
        let operations = match words.contains(&Json::String("*")) {
            true => Operations::ALL,
            false => words.iter().filter_map(|word| Operation::parse(word.text())).collect(),
        };
        for group in rule.at("apiGroups").items() {
            for name in rule.at("resources").items() {
                let (resource, subresource) =
                    name.text().split_once('/').unwrap_or((name.text(), ""));
                let (resource, subresource) = (Name::new(resource), Name::new(subresource));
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
