//! Gatekeeper's ConstraintTemplates, constraints, mutators and ExpansionTemplates, from files.
//!
//! Each document is compiled alone. Linking gives each constraint its template's code, and its parameters
//! as the template's schema completes them. All mutators are one program.

mod apply_to;
mod cel;
mod constraint;
mod expansion;
mod inventory;
mod link;
mod matching;
mod mutation;
mod parameters;
mod rego;
mod review;
mod run;
mod template;

use std::sync::Arc;

use usher_core::dialect::{Dialect, Linking};
use usher_core::json::OwnedJson;
use usher_core::kinds::{Scope, split_api_version};
use usher_core::outcome::Outcome;
use usher_core::policy::{Body, DialectInfo, Policy, PolicyId};
use usher_core::policy_kind::{ANY_KIND, Enforcer, KindRole, PolicyKind};
use usher_core::program::Program;
use usher_core::spec::{Diagnostic, Field};

use self::constraint::Constraint;
use self::expansion::Expansion;
pub use self::inventory::inventory;
use self::link::Linker;
use self::mutation::Mutator;
use self::template::Template;

const TEMPLATES: &str = "templates.gatekeeper.sh";
const MUTATIONS: &str = "mutations.gatekeeper.sh";
const EXPANSION: &str = "expansion.gatekeeper.sh";

/// Gatekeeper's policies.
#[derive(Clone, Default)]
pub struct Gatekeeper {
    /// Whether a template with both engines runs its Rego, and not its CEL.
    pub prefers_rego: bool,
    /// Whether Rego sees objects without a request, as it does in an audit and in most cases of a suite.
    pub reviews_objects: bool,
    /// What [`inventory`] has made, where a command has all objects at hand.
    pub inventory: Option<Arc<OwnedJson>>,
}

static INFO: DialectInfo = DialectInfo {
    name: "gatekeeper",
    code: 403,
    reason: "Forbidden",
    denial: |_, _, outcomes| {
        let mut sorted = outcomes.to_vec();
        sorted.sort_by_key(|outcome| outcome.message);
        Vec::from_iter(sorted.into_iter().map(with_constraint)).join("\n")
    },
    warning: with_constraint,
};

fn with_constraint(outcome: &Outcome<'_>) -> String {
    format!("[{}] {}", outcome.policy.name, outcome.message)
}

/// Whether a policy is of this dialect.
pub fn is_own(policy: &Policy) -> bool {
    policy.id.dialect.name == INFO.name
}

impl Dialect for Gatekeeper {
    fn info(&self) -> &'static DialectInfo {
        &INFO
    }

    fn kinds(&self) -> Vec<PolicyKind> {
        // In a cluster, Gatekeeper answers for them.
        let from_files = |group, versions, kind, role| PolicyKind {
            enforcer: Enforcer::Other,
            is_watched: false,
            role,
            ..PolicyKind::new(group, versions, kind, Scope::Cluster)
        };
        let all_versions: &[_] = &["v1", "v1beta1", "v1alpha1"];
        let [from_beta, only_alpha]: [&[_]; 2] = [&["v1beta1", "v1alpha1"], &["v1alpha1"]];
        vec![
            from_files(TEMPLATES, all_versions, "ConstraintTemplate", KindRole::Template),
            from_files("constraints.gatekeeper.sh", from_beta, ANY_KIND, KindRole::Policy),
            from_files(MUTATIONS, all_versions, "Assign", KindRole::Policy),
            from_files(MUTATIONS, only_alpha, "AssignImage", KindRole::Policy),
            from_files(MUTATIONS, all_versions, "AssignMetadata", KindRole::Policy),
            from_files(MUTATIONS, all_versions, "ModifySet", KindRole::Policy),
            from_files(EXPANSION, from_beta, "ExpansionTemplate", KindRole::Template),
        ]
    }

    fn compile(&self, id: &Arc<PolicyId>, document: &Field<'_>) -> Body {
        document.only(&["apiVersion", "kind", "metadata", "spec", "status"]);
        match split_api_version(document.json.at("apiVersion").text()).0 {
            TEMPLATES => Arc::new(Template::compile(&id.name, document)),
            MUTATIONS => Arc::new(Mutator::compile(&id.kind, &document.get("spec"))),
            EXPANSION => Arc::new(Expansion::compile(&document.get("spec"))),
            _ => Arc::new(Constraint::compile(&id.name, document)),
        }
    }

    fn advise(&self, candidate: &Policy, peers: &[&Policy]) -> Vec<Diagnostic> {
        link::mistakes_among(candidate, peers)
    }

    fn link(&self, policies: &[Arc<Policy>], linking: &Linking<'_>) -> Vec<Program> {
        Linker::new(self, policies, linking).programs()
    }
}
