//! CleanupPolicy and ClusterCleanupPolicy.

use std::sync::Arc;

use usher_core::json::Json;
use usher_core::program::Context;
use usher_core::request::Operations;
use usher_core::spec::{Field, Severity};
use usher_core::trace::Kind;
use usher_expr::wildcard::has_wildcard;

use super::{Deletion, Judge, Syntax, Verdict, WILDCARD};
use crate::config::Config;
use crate::context::Globals;
use crate::fault::{Explain, Result};
use crate::selection::{Candidate, User};
use crate::spec::{Conditions, Entry, Role, Selection};
use crate::variables::{Scope, Subject};

/// A CleanupPolicy or a ClusterCleanupPolicy, compiled.
pub struct CleanupPolicy {
    pub deletion: Deletion,
    matching: Selection,
    excluding: Selection,
    excludes_all: bool,
    context: Vec<Entry>,
    conditions: Conditions,
}

/// A stored object has no operation and no user.
fn selection(field: &Field<'_>, role: Role) -> Selection {
    field.visit("", &mut |key, it| {
        if let ("subjects" | "roles" | "clusterRoles", Json::Array([_, ..])) = (key, it.json) {
            it.refuse("cleanup policies do not support user information");
        }
    });
    let mut selection = Selection::parse(field, role);
    selection
        .filters
        .iter_mut()
        .for_each(|filter| filter.operations = filter.operations.map(|_| Operations::ALL));
    selection
}

impl CleanupPolicy {
    pub fn compile(document: &Field<'_>) -> Self {
        let spec = document.only(&["apiVersion", "kind", "metadata", "spec", "status"]).get("spec");
        spec.only(&[
            "conditions",
            "context",
            "deletionPropagationPolicy",
            "exclude",
            "match",
            "schedule",
        ]);
        for entry in spec.get("context").items() {
            for (key, name) in [("configMap", "ConfigMap"), ("imageRegistry", "ImageRegistry")] {
                if entry.get(key).is_set() {
                    entry.get(key).refuse(format!("{name} is not allowed in CleanUp Policy"));
                }
            }
        }
        let matching = selection(&spec.get("match"), Role::Match);
        let matched = matching.targets(Operations::WRITES);
        let named = matching.kinds().filter(|it| !has_wildcard(&it.kind));
        let named = Vec::from_iter(named.flat_map(|it| it.targets(Operations::WRITES)));
        if matching.kinds().any(|it| has_wildcard(&it.kind)) {
            spec.get("match").report(Severity::Warning, WILDCARD);
        }
        let exclude = spec.get("exclude");
        let is_empty =
            |(_, value): &(&str, Json<'_>)| matches!(value, Json::Null | Json::Array([]));
        let excludes_all = exclude.is_set() && exclude.json.members().iter().all(is_empty);
        if excludes_all {
            exclude
                .report(Severity::Warning, "as in Kyverno, an empty exclude spares every object");
        }
        Self {
            deletion: Deletion::parse(document, Syntax::Standard, matched, named),
            excludes_all,
            matching,
            excluding: selection(&exclude, Role::Exclude),
            context: Entry::parse_all(&spec.get("context"), Severity::Refused),
            conditions: Conditions::parse(&spec.get("conditions")).without_empty_any(),
        }
    }
}

/// Runs one cleanup policy.
pub struct CleanupRunner {
    pub policy: Arc<CleanupPolicy>,
    /// Empty for a cluster-wide one.
    pub namespace: Arc<str>,
    pub config: Arc<Config>,
    pub globals: Arc<Globals>,
}

impl Judge for CleanupRunner {
    fn deletion(&self) -> Option<&Deletion> {
        Some(&self.policy.deletion)
    }

    fn verdict<'a>(&'a self, cx: &Context<'a>) -> Result<Verdict<'a>> {
        let policy = &*self.policy;
        let confined_to = Some(&*self.namespace).filter(|it| !it.is_empty());
        let is_namespace = cx.request.is_about_a_namespace();
        let candidate = Candidate {
            cx,
            object: cx.object,
            operation: cx.request.operation,
            user: User::Unknown,
        };
        // A `namespaceSelector` says nothing of a Namespace. It then selects none, and excludes any.
        let excluding = if is_namespace { Role::Exception } else { Role::Exclude };
        if is_namespace && confined_to.is_some()
            || policy.excludes_all
            || !policy.matching.matches(&candidate, Role::Match)?
            || policy.excluding.matches(&candidate, excluding)?
        {
            return Ok(Verdict::Unselected);
        }
        let subject = Subject {
            has_request: false,
            ..Subject::new(cx, &self.config, &self.globals, confined_to)
        };
        subject.target.set(cx.object);
        let evaluated = Scope::new(&subject).enter(None, &policy.context, |scope| {
            policy.conditions.evaluate(scope, Kind::Preconditions).map(|(holds, _)| holds)
        });
        evaluated.during(format_args!("failed to check condition")).map(Verdict::ConditionsHold)
    }
}
