//! Gatekeeper's ConstraintTemplates and constraints, from files.
//!
//! A template and a constraint are each compiled alone. Linking gives each constraint its template's code,
//! and its parameters as the template's schema completes them.

mod cel;
mod constraint;
mod inventory;
mod matching;
mod parameters;
mod rego;
mod review;
mod run;
mod template;

use std::sync::Arc;

use usher_core::dialect::{Dialect, Linking, Mode};
use usher_core::json::OwnedJson;
use usher_core::kinds::Scope;
use usher_core::outcome::{Action, Outcome};
use usher_core::policy::{Body, DialectInfo, Policy, PolicyId};
use usher_core::policy_kind::{ANY_KIND, Enforcer, KindRole, PolicyKind};
use usher_core::program::{Broken, Evaluate, FailurePolicy, HookClass, Phase, Program};
use usher_core::request::Operations;
use usher_core::spec::{Diagnostic, Diagnostics, Field, UNSUPPORTED, breakage};

use self::constraint::{Constraint, EnforcementPoint};
pub use self::inventory::inventory;
use self::run::Runner;
use self::template::{Code, Template};

/// Gatekeeper's templates and constraints.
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

fn template_of<'p>(
    constraint: &Policy,
    mut policies: impl Iterator<Item = &'p Policy>,
) -> Option<(&'p Policy, Arc<Template>)> {
    policies.find_map(|it| {
        Some((it, it.body::<Template>().filter(|template| *template.kind == *constraint.id.kind)?))
    })
}

impl Constraint {
    /// Its parameters with their defaults, and their mistakes.
    fn completed(&self, template: &Template) -> (OwnedJson, Vec<Diagnostic>) {
        let diagnostics = Diagnostics::default();
        let field = Field::root(self.document.get(), &diagnostics).get("spec").get("parameters");
        (template.schema.completed(&field), diagnostics.into_vec())
    }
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
        vec![
            from_files(
                "templates.gatekeeper.sh",
                &["v1", "v1beta1", "v1alpha1"],
                template::KIND,
                KindRole::Template,
            ),
            from_files(
                "constraints.gatekeeper.sh",
                &["v1beta1", "v1alpha1"],
                ANY_KIND,
                KindRole::Policy,
            ),
        ]
    }

    fn compile(&self, id: &Arc<PolicyId>, document: &Field<'_>) -> Body {
        if &*id.kind == template::KIND {
            Arc::new(Template::compile(&id.name, document))
        } else {
            Arc::new(Constraint::compile(&id.name, document))
        }
    }

    fn advise(&self, candidate: &Policy, peers: &[&Policy]) -> Vec<Diagnostic> {
        let Some(constraint) = candidate.body::<Constraint>() else { return Vec::new() };
        if let Some((_, template)) = template_of(candidate, peers.iter().copied()) {
            return constraint.completed(&template).1;
        }
        let diagnostics = Diagnostics::default();
        Field::root(constraint.document.get(), &diagnostics)
            .get("kind")
            .fail(no_template(candidate));
        diagnostics.into_vec()
    }

    fn link(&self, policies: &[Arc<Policy>], linking: &Linking<'_>) -> Vec<Program> {
        let point = match linking.mode {
            Mode::Serve => EnforcementPoint::Webhook,
            Mode::Scan => EnforcementPoint::Audit,
            Mode::Offline | Mode::Test => EnforcementPoint::Gator,
        };
        let program = |policy: &Arc<Policy>| {
            let constraint = policy.body::<Constraint>()?;
            let action = constraint.action_at(point)?;
            let template = template_of(policy, policies.iter().map(|it| &**it));
            let operations = match (point, &template) {
                (EnforcementPoint::Gator, _) => Operations::ALL,
                (EnforcementPoint::Webhook, Some((_, template))) => {
                    Operations::WRITES.filter(|it| template.operations.contains(it))
                }
                _ => Operations::WRITES,
            };
            let evaluator = self.evaluator((policy, &constraint), template, action, linking.mode);
            let broken = |cause| -> Box<dyn Evaluate> {
                Box::new(Broken { policy: Arc::clone(&policy.id), action, cause })
            };
            // Upstream's webhook fails open. A command has no outage, and must not pass over an error.
            let failure_policy = if point == EnforcementPoint::Gator {
                FailurePolicy::Fail
            } else {
                FailurePolicy::Ignore
            };
            Some(Program {
                policy: Arc::clone(&policy.id),
                companions: Box::default(),
                class: HookClass::new(Phase::Validate, failure_policy.unless_audited(action)),
                namespace: None,
                targets: constraint.matching.targets(operations).into(),
                guard: None,
                timeout_seconds: None,
                action,
                evaluator: evaluator.unwrap_or_else(broken),
            })
        };
        policies
            .iter()
            .filter(|_| linking.includes(Phase::Validate, false))
            .filter_map(program)
            .collect()
    }
}

fn no_template(constraint: &Policy) -> String {
    format!("no ConstraintTemplate defines the kind {}", constraint.id.kind)
}

impl Gatekeeper {
    /// The error is why the constraint cannot run.
    fn evaluator(
        &self,
        (policy, constraint): (&Policy, &Arc<Constraint>),
        template: Option<(&Policy, Arc<Template>)>,
        action: Action,
        mode: Mode,
    ) -> Result<Box<dyn Evaluate>, String> {
        let (of_template, template) = template.ok_or_else(|| no_template(policy))?;
        let (parameters, mistakes) = constraint.completed(&template);
        let in_template = |cause| format!("{}: {cause}", of_template.id);
        policy
            .breakage()
            .or(of_template.breakage().map(in_template))
            .or(breakage(&mistakes))
            .map_or(Ok(()), Err)?;
        let code = template.code(self.prefers_rego).map_err(in_template)?;
        if self.inventory.is_none() && matches!(&code, Code::Rego(rego) if rego.reads_inventory) {
            return Err(format!("{UNSUPPORTED}data.inventory outside apply, explain and test"));
        }
        Ok(Box::new(Runner {
            id: Arc::clone(&policy.id),
            constraint: Arc::clone(constraint),
            code,
            parameters,
            inventory: self.inventory.clone(),
            action,
            reviews_objects: self.reviews_objects || mode == Mode::Scan,
            has_namespaces: mode != Mode::Test,
        }))
    }
}
