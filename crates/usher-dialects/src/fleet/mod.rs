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

use usher_core::access::{Access, ObjectAccess, Reach, Usage};
use usher_core::dialect::{Dialect, Linking};
use usher_core::kinds::Scope;
use usher_core::outcome::{Action, describe, list_violations};
use usher_core::policy::{Body, DialectInfo, Policy, PolicyId};
use usher_core::policy_kind::{PolicyKind, Presentation};
use usher_core::program::{Evaluate, FailurePolicy, HookClass, Phase, Program, Target};
use usher_core::request::Operations;
use usher_core::spec::{Diagnostic, Field};

use self::rules::{Rule, Rules};

/// Fleet's Policy and GitRepoRestriction.
#[derive(Clone, Default)]
pub struct Fleet {
    /// Whether a server reads those that its cluster stores.
    pub is_watched: bool,
    /// The users whose writes are neither defaulted nor checked.
    pub exempt_users: Vec<String>,
}

const GROUP: &str = "fleet.cattle.io";

static INFO: DialectInfo = DialectInfo {
    name: "fleet",
    code: 403,
    reason: "Forbidden",
    denial: list_violations,
    warning: describe,
};

impl Dialect for Fleet {
    fn info(&self) -> &'static DialectInfo {
        &INFO
    }

    fn kinds(&self) -> Vec<PolicyKind> {
        let declare = |kind| PolicyKind {
            is_watched: self.is_watched,
            presentation: Some(Presentation { category: "fleet", short_name: "", readiness: None }),
            ..PolicyKind::new(GROUP, &["v1alpha1"], kind, Scope::Namespaced)
        };
        vec![declare("Policy"), declare("GitRepoRestriction")]
    }

    fn merges_by_namespace(&self) -> bool {
        true
    }

    fn compile(&self, id: &Arc<PolicyId>, document: &Field<'_>) -> Body {
        Arc::new(Rules::compile(id, document))
    }

    fn link(&self, policies: &[Arc<Policy>], _: &Linking<'_>) -> Vec<Program> {
        let targets: Arc<[Target]> =
            ["GitRepo", "HelmOp", "Bundle"].map(|kind| Target::writes(GROUP, kind)).into();
        let exempt_users: Arc<[String]> = self.exempt_users.as_slice().into();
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
                timeout_seconds: None,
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
