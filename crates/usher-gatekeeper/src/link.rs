//! Makes programs of the documents, and finds the mistakes that lie between them.

use std::sync::Arc;

use usher_core::dialect::{Linking, Mode};
use usher_core::json::{Json, OwnedJson};
use usher_core::outcome::Action;
use usher_core::policy::{Policy, PolicyId};
use usher_core::program::{Broken, Evaluate, FailurePolicy, HookClass, Phase, Program, Target};
use usher_core::request::Operations;
use usher_core::spec::{Diagnostic, Diagnostics, Field, UNSUPPORTED, breakage};

use crate::Gatekeeper;
use crate::constraint::{Constraint, EnforcementPoint};
use crate::expansion::{Expander, Expansion};
use crate::mutation::{MutationRunner, Mutator, Mutators};
use crate::run::Runner;
use crate::template::{Code, Template};

/// The mistakes of `policy` that depend on the other documents.
pub fn mistakes_among(policy: &Policy, others: &[&Policy]) -> Vec<Diagnostic> {
    let diagnostics = Diagnostics::default();
    let root = Field::root(Json::Null, &diagnostics);
    let sound = || others.iter().filter(|it| it.breakage().is_none());
    if let Some(constraint) = policy.body::<Constraint>() {
        match template_of(policy, others) {
            Some((_, template)) => return completed(&constraint, &template).1,
            None => root.get("kind").fail(no_template(policy)),
        }
    } else if let Some(mutator) = policy.body::<Mutator>() {
        let conflicts = |it: &&&Policy| {
            it.body::<Mutator>().is_some_and(|other| mutator.conflicts_with(&other))
        };
        if let Some(other) = sound().find(conflicts) {
            let message =
                format!("{} takes a part of this path for another type, so neither runs", other.id);
            root.get("spec").get("location").fail(message);
        }
    } else if let Some(expansion) = policy.body::<Expansion>() {
        let all = Vec::from_iter(sound().filter_map(|it| it.body::<Expansion>()));
        if expansion.leads_back(&all) {
            root.get("spec")
                .get("generatedGVK")
                .fail("this kind is expanded to one that the template applies to");
        }
    }
    diagnostics.into_vec()
}

fn template_of<'p>(constraint: &Policy, all: &[&'p Policy]) -> Option<(&'p Policy, Arc<Template>)> {
    all.iter().find_map(|it| {
        Some((*it, it.body::<Template>().filter(|template| *template.kind == *constraint.id.kind)?))
    })
}

fn no_template(constraint: &Policy) -> String {
    format!("no ConstraintTemplate defines the kind {}", constraint.id.kind)
}

/// The parameters of a constraint with their defaults, and their mistakes.
fn completed(constraint: &Constraint, template: &Template) -> (OwnedJson, Vec<Diagnostic>) {
    let diagnostics = Diagnostics::default();
    let field = Field::root(constraint.document.get(), &diagnostics).get("spec").get("parameters");
    (template.schema.completed(&field), diagnostics.into_vec())
}

/// Links all documents of the dialect once.
pub struct Linker<'l> {
    settings: &'l Gatekeeper,
    linking: &'l Linking<'l>,
    all: Vec<&'l Policy>,
    point: EnforcementPoint,
}

impl<'l> Linker<'l> {
    pub fn new(
        settings: &'l Gatekeeper,
        policies: &'l [Arc<Policy>],
        linking: &'l Linking<'l>,
    ) -> Self {
        let point = match linking.mode {
            Mode::Serve => EnforcementPoint::Webhook,
            Mode::Scan => EnforcementPoint::Audit,
            Mode::Offline | Mode::Test => EnforcementPoint::Gator,
        };
        Self { settings, linking, all: policies.iter().map(|it| &**it).collect(), point }
    }

    pub fn programs(&self) -> Vec<Program> {
        let mut programs = Vec::new();
        let mutators = self.sound(Phase::Mutate, |it: &Mutator| it.targets(), &mut programs);
        let mutators = Arc::new(Mutators::new(mutators));
        if let Some((first, others)) = mutators.ids().split_first() {
            let program = self.program(
                first,
                Phase::Mutate,
                Action::Deny,
                mutators.targets(),
                Box::new(MutationRunner(Arc::clone(&mutators))),
            );
            programs.push(Program { companions: others.into(), ..program });
        }
        let operations = if self.point == EnforcementPoint::Gator {
            Operations::ALL
        } else {
            Operations::WRITES
        };
        let templates = self.sound(
            Phase::Validate,
            |it: &Expansion| it.apply_to.targets(operations),
            &mut programs,
        );
        let expander = Arc::new(Expander { templates, mutators });
        programs.extend(
            self.all.iter().filter_map(|policy| self.of_constraint(policy, operations, &expander)),
        );
        programs.retain(|program| self.linking.includes(program.class.phase, false));
        programs
    }

    /// The documents of one type that can run. Each other one gets a program that says why it cannot.
    fn sound<T: Send + Sync + 'static>(
        &self,
        phase: Phase,
        targets: impl Fn(&T) -> Vec<Target>,
        programs: &mut Vec<Program>,
    ) -> Vec<(Arc<PolicyId>, Arc<T>)> {
        let mut sound = Vec::new();
        for (policy, body) in self.all.iter().filter_map(|it| Some((it, it.body::<T>()?))) {
            match policy.breakage().or_else(|| breakage(&mistakes_among(policy, &self.all))) {
                None => sound.push((Arc::clone(&policy.id), body)),
                Some(cause) => {
                    let broken =
                        Broken { policy: Arc::clone(&policy.id), action: Action::Deny, cause };
                    programs.push(self.program(
                        &policy.id,
                        phase,
                        Action::Deny,
                        targets(&body),
                        Box::new(broken),
                    ));
                }
            }
        }
        sound
    }

    fn program(
        &self,
        id: &Arc<PolicyId>,
        phase: Phase,
        action: Action,
        targets: Vec<Target>,
        evaluator: Box<dyn Evaluate>,
    ) -> Program {
        // Upstream's webhooks fail open. A command has no outage, and must not pass over an error.
        let is_command = self.point == EnforcementPoint::Gator;
        let failure_policy = if is_command { FailurePolicy::Fail } else { FailurePolicy::Ignore };
        Program {
            policy: Arc::clone(id),
            companions: Box::default(),
            class: HookClass::new(phase, failure_policy.unless_audited(action)),
            namespace: None,
            targets: targets.into(),
            guard: None,
            timeout_seconds: None,
            action,
            evaluator,
        }
    }

    fn of_constraint(
        &self,
        policy: &Policy,
        mut operations: Operations,
        expander: &Arc<Expander>,
    ) -> Option<Program> {
        let constraint = policy.body::<Constraint>()?;
        let action = constraint.action_at(self.point)?;
        let template = template_of(policy, &self.all);
        if let (EnforcementPoint::Webhook, Some((_, template))) = (self.point, &template) {
            operations = operations.filter(|it| template.operations.contains(it));
        }
        let mut targets = constraint.matching.targets(operations);
        let (evaluator, action): (Box<dyn Evaluate>, _) =
            match self.code(policy, &constraint, template) {
                Err(cause) => {
                    (Box::new(Broken { policy: Arc::clone(&policy.id), action, cause }), action)
                }
                Ok((code, parameters)) => {
                    let expansions = expander.templates.iter().map(|(_, it)| it);
                    targets
                        .extend(expansions.clone().flat_map(|it| it.apply_to.targets(operations)));
                    let runner = Runner {
                        id: Arc::clone(&policy.id),
                        constraint,
                        code,
                        parameters,
                        inventory: self.settings.inventory.clone(),
                        expander: Arc::clone(expander),
                        action,
                        reviews_objects: self.settings.reviews_objects
                            || self.linking.mode == Mode::Scan,
                        has_namespaces: self.linking.mode != Mode::Test,
                    };
                    (
                        Box::new(runner),
                        expansions.filter_map(|it| it.action).fold(action, Action::max),
                    )
                }
            };
        Some(self.program(&policy.id, Phase::Validate, action, targets, evaluator))
    }

    /// What a constraint runs, and with which parameters. The error is why it cannot run.
    fn code(
        &self,
        policy: &Policy,
        constraint: &Constraint,
        template: Option<(&Policy, Arc<Template>)>,
    ) -> Result<(Code, OwnedJson), String> {
        let (of_template, template) = template.ok_or_else(|| no_template(policy))?;
        let (parameters, mistakes) = completed(constraint, &template);
        let in_template = |cause| format!("{}: {cause}", of_template.id);
        if let Some(cause) =
            policy.breakage().or(of_template.breakage().map(in_template)).or(breakage(&mistakes))
        {
            return Err(cause);
        }
        let code = template.code(self.settings.prefers_rego).map_err(in_template)?;
        if self.settings.inventory.is_none()
            && matches!(&code, Code::Rego(rego) if rego.reads_inventory)
        {
            return Err(format!("{UNSUPPORTED}data.inventory outside apply, explain and test"));
        }
        Ok((code, parameters))
    }
}
