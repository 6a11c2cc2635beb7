//! Fleet's Policy and GitRepoRestriction: defaults for and checks of GitRepos, HelmOps and Bundles.
//!
//! Each document compiles to [`rules::Rules`]. Those of one namespace merge into
//! [`merged::Merged`], which one mutating and one validating program share.

mod advice;
mod checks;
mod defaults;
mod merged;
mod rules;
mod subject;

use std::sync::Arc;

use self::rules::{Rule, Rules};
use crate::model::access::{Access, ObjectAccess, Reach, Usage};
use crate::model::dialect::{Dialect, Settings};
use crate::model::kinds::Scope;
use crate::model::library::Library;
use crate::model::outcome::{Action, describe, list_violations};
use crate::model::policy::{Body, Policy, PolicyId, PolicyKind, Presentation, Voice};
use crate::model::program::{Evaluate, FailurePolicy, HookClass, Phase, Program, Target};
use crate::model::request::Operations;
use crate::model::spec::{Diagnostic, Field};

pub struct Fleet;

const GROUP: &str = "fleet.cattle.io";

static VOICE: Voice = Voice {
    name: "fleet",
    code: 403,
    reason: "Forbidden",
    denial: list_violations,
    warning: describe,
};

static KINDS: &[PolicyKind] = &[
    PolicyKind { group: GROUP, versions: &["v1alpha1"], kind: "Policy", scope: Scope::Namespaced },
    PolicyKind {
        group: GROUP,
        versions: &["v1alpha1"],
        kind: "GitRepoRestriction",
        scope: Scope::Namespaced,
    },
];

impl Dialect for Fleet {
    fn voice(&self) -> &'static Voice {
        &VOICE
    }

    fn kinds(&self) -> &'static [PolicyKind] {
        KINDS
    }

    fn presentation(&self, _: &PolicyKind) -> Option<Presentation> {
        Some(Presentation { category: "fleet", short_name: "", readiness: None })
    }

    fn reads_cluster(&self, settings: &Settings) -> bool {
        !settings.without_fleet
    }

    fn merges_by_namespace(&self) -> bool {
        true
    }

    fn compile(&self, id: &Arc<PolicyId>, document: &Field<'_>) -> Body {
        Arc::new(Rules::compile(id, document))
    }

    fn link(&self, policies: &[Arc<Policy>], _: &Library, settings: &Settings) -> Vec<Program> {
        let targets: Arc<[Target]> =
            ["GitRepo", "HelmOp", "Bundle"].map(|kind| Target::writes(GROUP, kind)).into();
        let exempt_users: Arc<[String]> = settings.fleet_exempt_users.as_slice().into();
        let mut programs = Vec::new();
        for members in policies.chunk_by(|a, b| a.id.namespace == b.id.namespace) {
            let Some(first) = members.first() else { continue };
            let merged = Arc::new(merged::Merged::new(members.iter().map(|m| &**m), &exempt_users));
            let program = |phase, evaluator: Box<dyn Evaluate>| Program {
                policy: Arc::clone(&first.id),
                class: HookClass::new(phase, FailurePolicy::Fail),
                namespace: Some(Arc::clone(&first.id.namespace)),
                targets: Arc::clone(&targets),
                guard: None,
                companions: members.iter().skip(1).map(|it| Arc::clone(&it.id)).collect(),
                action: Action::Deny,
                evaluator,
            };
            if merged.has_defaults() {
                programs.push(program(
                    Phase::Mutate,
                    Box::new(defaults::Defaults(Arc::clone(&merged))),
                ));
            }
            programs.push(program(Phase::Validate, Box::new(checks::Checks(merged))));
        }
        programs
    }

    /// A default changes the writes of others.
    fn reach(&self, policy: &Policy, _: &[Arc<Policy>]) -> Reach {
        let entries = policy.body.downcast_ref::<Rules>().into_iter().flat_map(|it| &it.entries);
        let accesses = entries.filter_map(|entry| {
            let resource = match entry.rule {
                Rule::GitDefaultAccount | Rule::GitDefaultSecret => "gitrepos",
                Rule::HelmDefaultAccount | Rule::HelmDefaultSecret => "helmops",
                _ => return None,
            };
            let objects =
                ObjectAccess::of_resource(Usage::Mutate(Operations::WRITES), GROUP, resource);
            Some(Access::from(objects).at(entry.field))
        });
        Reach { accesses: accesses.collect(), is_confined: true }
    }

    fn advise(&self, candidate: &Policy, peers: &[&Policy]) -> Vec<Diagnostic> {
        advice::defaults_outside_lists(candidate, peers)
    }
}
