//! Aperture's Policy: a document that usher validates and never runs.
//!
//! A request passes the checks of upstream's webhook here, and its spec then those of [`stages`].
//! A Policy in a file gets the same stages, so that `usher check` can point at lines.

mod decode;
mod scalar;
mod schema;
mod stages;

use std::sync::{Arc, LazyLock};

use crate::model::budget::{Budget, Halt, Lane};
use crate::model::dialect::{Dialect, Mode, Settings};
use crate::model::json::{Arena, Json};
use crate::model::kinds::Scope;
use crate::model::library::Library;
use crate::model::outcome::{Action, Outcome, Status};
use crate::model::policy::{Body, Policy, PolicyId, PolicyKind, Voice};
use crate::model::program::{Context, Evaluate, OwnHook, Phase, Program, Target};
use crate::model::request::{Request, TypeName};
use crate::model::spec::{Field, Severity};
use crate::model::text::one_line;
use crate::model::trace::Tracer;

pub struct Aperture;

const POLICY: TypeName<'_> =
    TypeName { group: "fluxninja.com", version: "v1alpha1", name: "Policy" };
/// The rule of the outcomes that are about the spec.
const SPEC: &str = "spec";

static VOICE: Voice = Voice { name: "aperture", code: 400, reason: "BadRequest", denial, warning };
static ID: LazyLock<Arc<PolicyId>> =
    LazyLock::new(|| PolicyId::new(&VOICE, "Aperture", "", "policy-validator"));

static KIND: PolicyKind = PolicyKind {
    group: POLICY.group,
    versions: &[POLICY.version],
    kind: POLICY.name,
    scope: Scope::Namespaced,
};

static HOOK: OwnHook = OwnHook {
    name: "aperture",
    path: "/validate/policy",
    object_label: Some(("fluxninja.com/validate", "true")),
    timeout_seconds: None,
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

fn is_on(settings: &Settings) -> bool {
    settings.mode != Mode::Serve || settings.aperture_namespace.is_some()
}

impl Dialect for Aperture {
    fn voice(&self) -> &'static Voice {
        &VOICE
    }

    fn kinds(&self) -> &'static [PolicyKind] {
        std::slice::from_ref(&KIND)
    }

    fn reads_cluster(&self, _: &Settings) -> bool {
        false
    }

    fn own_hooks(&self, settings: &Settings) -> &'static [OwnHook] {
        if is_on(settings) { std::slice::from_ref(&HOOK) } else { &[] }
    }

    fn compile(&self, id: &Arc<PolicyId>, document: &Field<'_>) -> Body {
        let (arena, budget) = (Arena::new(), Budget::offline());
        match stages::validate(&arena, &budget, &id.name, document.json, Tracer::default()) {
            Ok(found) => found
                .into_iter()
                .for_each(|one| document.report_at(one.path, one.severity, one.message)),
            Err(halt) => document.fail(halt.to_string()),
        }
        Arc::new(())
    }

    fn link(&self, _: &[Arc<Policy>], _: &Library, settings: &Settings) -> Vec<Program> {
        let program = || Program {
            policy: Arc::clone(&ID),
            class: HOOK.class(),
            namespace: None,
            targets: [Target::writes(POLICY.group, POLICY.name)].into(),
            guard: None,
            companions: Box::default(),
            action: Action::Deny,
            evaluator: Box::new(Validator { namespace: settings.aperture_namespace.clone() }),
        };
        is_on(settings).then(program).into_iter().collect()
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
