//! Aperture's Policy: a document that usher validates and never runs.
//!
//! A request passes the checks of upstream's webhook here, and its spec then those of [`stages`].
//! A Policy in a file gets the same stages, so that `usher check` can point at lines.

mod decode;
mod scalar;
mod schema;
mod stages;

use std::sync::{Arc, LazyLock};

use usher_core::budget::{Budget, Halt, Lane};
use usher_core::dialect::{Dialect, Linking};
use usher_core::json::{Arena, Json};
use usher_core::kinds::Scope;
use usher_core::outcome::{Action, Outcome, Status};
use usher_core::policy::{Body, DialectInfo, Policy, PolicyId};
use usher_core::policy_kind::{Enforcer, PolicyKind};
use usher_core::program::{Context, Evaluate, OwnHook, Phase, Program, Target};
use usher_core::request::{Request, TypeName};
use usher_core::spec::{Field, Severity};
use usher_core::text::one_line;
use usher_core::trace::Tracer;

/// Aperture's validator of its Policy.
#[derive(Clone, Default)]
pub struct Aperture {
    /// Whether requests are validated. A Policy in a file always is.
    pub validates_requests: bool,
    /// The namespace of Aperture's controller. Without one, a Policy may be in any.
    pub namespace: Option<String>,
}

const POLICY: TypeName<'_> =
    TypeName { group: "fluxninja.com", version: "v1alpha1", name: "Policy" };
/// The rule of the outcomes that are about the spec.
const SPEC: &str = "spec";

static INFO: DialectInfo =
    DialectInfo { name: "aperture", code: 400, reason: "BadRequest", denial, warning };
static ID: LazyLock<Arc<PolicyId>> =
    LazyLock::new(|| PolicyId::new(&INFO, "Aperture", "", "policy-validator"));

static HOOK: OwnHook = OwnHook {
    object_label: Some(("fluxninja.com/validate", "true")),
    ..OwnHook::new("aperture", "/validate/policy")
};

fn denial(_: Phase, request: &Request<'_>, outcomes: &[&Outcome<'_>]) -> String {
    let line = |outcome: &&Outcome<'_>| match outcome.path {
        "" => one_line(outcome.message).into_owned(),
        path => one_line(&format!("{} (field {path})", outcome.message)).into_owned(),
    };
    let reason = outcomes.iter().map(line).collect::<Vec<_>>().join("\n");
    match outcomes.first() {
        Some(first) if first.rule == SPEC => {
            format!("{}: {reason}", one_line(request.object_name()))
        }
        _ => reason,
    }
}

fn warning(outcome: &Outcome<'_>) -> String {
    format!("{}: {}", outcome.path, outcome.message)
}

impl Dialect for Aperture {
    fn info(&self) -> &'static DialectInfo {
        &INFO
    }

    fn kinds(&self) -> Vec<PolicyKind> {
        let kind = PolicyKind::new(POLICY.group, &[POLICY.version], POLICY.name, Scope::Namespaced);
        vec![PolicyKind { enforcer: Enforcer::Other, is_watched: false, ..kind }]
    }

    fn own_hooks(&self) -> &'static [OwnHook] {
        if self.validates_requests { std::slice::from_ref(&HOOK) } else { &[] }
    }

    fn compile(&self, id: &Arc<PolicyId>, document: &Field<'_>) -> Body {
        let arena = Arena::new();
        let budget = Budget::offline();
        match stages::validate(&arena, &budget, &id.name, document.json, Tracer::default()) {
            Ok(found) => found
                .into_iter()
                .for_each(|one| document.report_at(one.path, one.severity, one.message)),
            Err(halt) => document.fail(halt.to_string()),
        }
        Arc::new(())
    }

    fn link(&self, _: &[Arc<Policy>], _: &Linking<'_>) -> Vec<Program> {
        let program = || Program {
            policy: Arc::clone(&ID),
            class: HOOK.class(),
            namespace: None,
            targets: [Target::writes(POLICY.group, POLICY.name)].into(),
            guard: None,
            timeout_seconds: None,
            companions: Box::default(),
            action: Action::Deny,
            evaluator: Box::new(Validator { namespace: self.namespace.clone() }),
        };
        self.validates_requests.then(program).into_iter().collect()
    }
}

struct Validator {
    /// The controller's. Only a command on files can be without one, and it then accepts any.
    namespace: Option<String>,
}

impl Validator {
    /// What is wrong with a request before its spec is looked at.
    fn objection(&self, cx: &Context<'_>) -> Option<Outcome<'static>> {
        let name = cx.object.at_path(&["metadata", "name"]);
        let (rule, status, message) = if cx.request.kind != POLICY {
            ("kind", Status::Fail, "object is not a Policy")
        } else if self.namespace.as_deref().is_some_and(|only| only != cx.request.namespace) {
            let message = "Policy should be created in the same namespace as Aperture Controller";
            ("namespace", Status::Fail, message)
        } else if cx.object.is_null() || !matches!(name, Json::Null | Json::String(_)) {
            ("object", Status::Error, "Not a valid Policy Object")
        } else {
            return None;
        };
        Some(Outcome { message, ..Outcome::new(&ID, rule, status) })
    }
}

impl Evaluate for Validator {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        cx.budget.require(Lane::Token)?;
        if let Some(objection) = self.objection(cx) {
            outcomes.push(objection);
            return Ok(());
        }
        cx.trace.begin(&ID, SPEC);
        let name = cx.request.object_name();
        let found = stages::validate(cx.arena, cx.budget, name, cx.object, cx.trace)?;
        if found.iter().all(|one| one.severity == Severity::Warning) {
            outcomes.push(Outcome::new(&ID, SPEC, Status::Pass));
        }
        outcomes.extend(found.iter().map(|one| Outcome {
            action: if one.severity == Severity::Warning { Action::Warn } else { Action::Deny },
            message: cx.arena.alloc_str(&one.message),
            path: cx.arena.alloc_str(&one.path),
            ..Outcome::new(&ID, SPEC, Status::Fail)
        }));
        Ok(())
    }
}
