//! usher with one more dialect, in which a template defines a kind while the server runs. It uses
//! only what a dialect's crate can.
//!
//! A LabelTemplate with `spec: {kind: TeamLabel, label: team}` defines the kind TeamLabel. A
//! TeamLabel with `spec: {kind: ConfigMap}` then denies each ConfigMap that lacks that label.

use std::process::ExitCode;
use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::dialect::{Dialect, Linking};
use usher_core::kinds::Scope;
use usher_core::outcome::{Action, Outcome, Status, describe, list_violations};
use usher_core::policy::{Body, DialectInfo, Policy, PolicyId};
use usher_core::policy_kind::{ANY_KIND, KindRole, PolicyKind, Presentation, Readiness};
use usher_core::program::{Context, Evaluate, FailurePolicy, HookClass, Phase, Program, Target};
use usher_core::spec::Field;

const TEMPLATES: &str = "templates.usher.test";
const CONSTRAINTS: &str = "constraints.usher.test";

static INFO: DialectInfo = DialectInfo {
    name: "labels",
    code: 403,
    reason: "Forbidden",
    denial: list_violations,
    warning: describe,
};

struct Labels;

struct Template {
    defined_kind: String,
    label: String,
    writes_status: bool,
}

struct Constraint {
    governed_kind: String,
}

struct RequireLabel {
    id: Arc<PolicyId>,
    template: Arc<Template>,
}

impl Dialect for Labels {
    fn info(&self) -> &'static DialectInfo {
        &INFO
    }

    fn kinds(&self) -> Vec<PolicyKind> {
        let template = PolicyKind::new(TEMPLATES, &["v1"], "LabelTemplate", Scope::Cluster);
        let constraints = PolicyKind::new(CONSTRAINTS, &["v1"], ANY_KIND, Scope::Cluster);
        vec![PolicyKind { role: KindRole::Template, ..template }, constraints]
    }

    fn kinds_defined_by(&self, template: &Policy) -> Vec<PolicyKind> {
        let define = |template: Arc<Template>| PolicyKind {
            presentation: Some(Presentation {
                category: "labels",
                short_name: "",
                readiness: template.writes_status.then_some(Readiness::Condition),
            }),
            ..PolicyKind::new(CONSTRAINTS, &["v1"], template.defined_kind.clone(), Scope::Cluster)
        };
        Vec::from_iter(template.body().map(define))
    }

    fn compile(&self, id: &Arc<PolicyId>, document: &Field<'_>) -> Body {
        let text = |key| document.get("spec").get(key).required_string().to_owned();
        if &*id.kind == "LabelTemplate" {
            let writes_status = document.get("spec").get("writeStatus").boolean().unwrap_or(true);
            Arc::new(Template { defined_kind: text("kind"), label: text("label"), writes_status })
        } else {
            Arc::new(Constraint { governed_kind: text("kind") })
        }
    }

    fn link(&self, policies: &[Arc<Policy>], _: &Linking<'_>) -> Vec<Program> {
        let program = |policy: &Arc<Policy>| {
            let constraint = policy.body::<Constraint>()?;
            let mut templates = policies.iter().filter_map(|it| it.body::<Template>());
            let template = templates.find(|it| *it.defined_kind == *policy.id.kind)?;
            Some(Program {
                policy: Arc::clone(&policy.id),
                companions: Box::default(),
                class: HookClass::new(Phase::Validate, FailurePolicy::Fail),
                namespace: None,
                targets: [Target::writes("", &constraint.governed_kind)].into(),
                guard: None,
                timeout_seconds: None,
                action: Action::Deny,
                evaluator: Box::new(RequireLabel { id: Arc::clone(&policy.id), template }),
            })
        };
        policies.iter().filter_map(program).collect()
    }
}

impl Evaluate for RequireLabel {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let label = &self.template.label;
        if cx.object.at_path(&["metadata", "labels", label]).is_null() {
            let message = cx.format(format_args!("the label {label} is missing"))?;
            outcomes.push(Outcome { message, ..Outcome::new(&self.id, "", Status::Fail) });
        }
        Ok(())
    }
}

fn main() -> ExitCode {
    kube_usher::main(vec![Arc::new(Labels)])
}
