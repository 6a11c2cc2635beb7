//! Makes programs of the documents.

use std::sync::Arc;

use usher_core::dialect::{Linking, Mode};
use usher_core::outcome::Action;
use usher_core::policy::{Policy, PolicyId};
use usher_core::program::{
    Broken, Evaluate, FailurePolicy, Guard, HookClass, Phase, Program, Reinvocation, Target,
};
use usher_core::request::{Operation, Operations};
use usher_core::spec::{Diagnostics, breakage};

use crate::Gatekeeper;
use crate::advice::{code_of, mistakes_among, template_of};
use crate::config::{Config, Process};
use crate::constraint::{Constraint, EnforcementPoint};
use crate::exemptions::{Exemptions, label_check, without_label};
use crate::expansion::{Expander, Expansion, ExpansionRunner};
use crate::host::Sources;
use crate::inventory::Inventory;
use crate::mutation::{MutationRunner, Mutator, Mutators};
use crate::provider::{Provider, Providers};
use crate::run::Runner;
use crate::template::Template;

/// Documents of one type, each with its identity.
type Bodies<T> = Vec<(Arc<PolicyId>, Arc<T>)>;

/// Links all documents of the dialect once.
pub struct Linker<'l> {
    settings: &'l Gatekeeper,
    linking: &'l Linking<'l>,
    all: Vec<&'l Policy>,
    point: EnforcementPoint,
    /// Those that constraints see.
    operations: Operations,
    failure_policy: FailurePolicy,
    /// See [`HookClass::is_selective`].
    is_selective: bool,
    /// The Config that counts, and the SyncSets.
    configs: Bodies<Config>,
    sources: Arc<Sources>,
    mutation_guard: Arc<dyn Guard>,
    validation_guard: Arc<dyn Guard>,
}

fn excluded_from(configs: &Bodies<Config>, process: Process) -> Vec<Box<str>> {
    configs.iter().flat_map(|(_, it)| it.excluded_from(process)).collect()
}

fn inventory(settings: &Gatekeeper, all: &[&Policy], configs: &Bodies<Config>) -> Inventory {
    let Some(mut given) = settings.inventory.clone() else {
        let types = configs.iter().flat_map(|(_, it)| it.synced.clone()).collect();
        return Inventory::Synced { types, excluded: excluded_from(configs, Process::Sync) };
    };
    for template in all.iter().filter_map(|it| it.body::<Template>()) {
        template.rego().inspect(|code| given.add_indexes(code));
    }
    Inventory::Given(given)
}

impl<'l> Linker<'l> {
    pub fn new(
        settings: &'l Gatekeeper,
        policies: &'l [Arc<Policy>],
        linking: &'l Linking<'l>,
    ) -> Self {
        let all = Vec::from_iter(policies.iter().map(|it| &**it));
        let is_sent = |it: Operation| {
            Operations::WRITES.contains(it) || settings.further_operations.contains(it)
        };
        let (point, operations, process) = match linking.mode {
            Mode::Serve => {
                (EnforcementPoint::Webhook, Operations::ALL.filter(is_sent), Process::Webhook)
            }
            Mode::Scan => (EnforcementPoint::Audit, Operations::WRITES, Process::Audit),
            Mode::Offline | Mode::Test => {
                (EnforcementPoint::Gator, Operations::ALL, Process::Webhook)
            }
        };
        let configs = Vec::from_iter(
            all.iter()
                .filter_map(|it| Some((Arc::clone(&it.id), Config::of(it, &settings.namespace)?))),
        );
        let is_selective = settings.fails_closed && point == EnforcementPoint::Webhook;
        let guard = |process| {
            let gatekeeper =
                format!("system:serviceaccount:{}:gatekeeper-admin", settings.namespace);
            let engines = [gatekeeper, settings.own_user.clone()]
                .into_iter()
                .filter(|it| !it.is_empty())
                .collect();
            let heeds_label = point == EnforcementPoint::Webhook;
            Arc::new(Exemptions {
                namespaces: excluded_from(&configs, process),
                heeds_label,
                engines,
                narrowing: is_selective.then(without_label),
            })
        };
        // A command has no outage, and must not pass over an error.
        let fails_closed = settings.fails_closed || point == EnforcementPoint::Gator;
        Self {
            failure_policy: if fails_closed { FailurePolicy::Fail } else { FailurePolicy::Ignore },
            sources: Arc::new(Sources {
                inventory: inventory(settings, &all, &configs),
                providers: Providers::among(&all),
            }),
            mutation_guard: guard(Process::MutationWebhook),
            validation_guard: guard(process),
            settings,
            linking,
            all,
            point,
            operations,
            is_selective,
            configs,
        }
    }

    pub fn programs(&self) -> Vec<Program> {
        let mut programs = Vec::new();
        let mut mutators = self.sound(Phase::Mutate, |it: &Mutator| it.targets(), &mut programs);
        // The break-glass switch acts on whole programs.
        for alone in mutators.extract_if(.., |(id, _)| (self.linking.is_audit_only)(id)) {
            programs.extend(self.of_mutators(&self.mutators(vec![alone])));
        }
        let mutators = self.mutators(mutators);
        programs.extend(self.of_mutators(&mutators));
        let targets = |it: &Expansion| it.apply_to.targets(self.operations);
        let mut templates = self.sound(Phase::Validate, targets, &mut programs);
        templates.retain(|(id, _)| !(self.linking.is_audit_only)(id));
        let expander = Arc::new(Expander { templates, mutators });
        programs.extend(self.all.iter().filter_map(|policy| self.of_constraint(policy, &expander)));
        if let Some((first, _)) =
            expander.templates.first().filter(|_| self.settings.shows_expansions)
        {
            let targets = expander.templates.iter().flat_map(|(_, it)| targets(it)).collect();
            let runner = Box::new(ExpansionRunner(Arc::clone(&expander)));
            programs.push(Program {
                guard: None,
                ..self.program(first, Phase::Background, Action::Deny, targets, runner)
            });
        }
        if self.point == EnforcementPoint::Webhook {
            programs.push(label_check(&self.settings.exempt_namespaces));
        }
        programs.retain(|program| self.linking.includes(program.class.phase, false));
        programs
    }

    /// The documents of one type that can run. Each other one gets a program that says why it cannot.
    fn sound<T: Send + Sync + 'static>(
        &self,
        phase: Phase,
        targets: impl Fn(&T) -> Vec<Target>,
        programs: &mut Vec<Program>,
    ) -> Bodies<T> {
        let mut sound = Vec::new();
        for (policy, body) in self.all.iter().filter_map(|it| Some((it, it.body::<T>()?))) {
            match policy.breakage().or_else(|| breakage(&mistakes_among(policy, &self.all, false)))
            {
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

    /// Its companions are the Config and the SyncSets.
    fn program(
        &self,
        id: &Arc<PolicyId>,
        phase: Phase,
        action: Action,
        targets: Vec<Target>,
        evaluator: Box<dyn Evaluate>,
    ) -> Program {
        let class = HookClass::new(phase, self.failure_policy.unless_audited(action));
        let class = HookClass { is_selective: self.is_selective, ..class };
        let (class, guard) = match phase {
            Phase::Mutate => {
                (HookClass { reinvocation: Reinvocation::Never, ..class }, &self.mutation_guard)
            }
            _ => (class, &self.validation_guard),
        };
        Program {
            policy: Arc::clone(id),
            companions: self.configs.iter().map(|(id, _)| Arc::clone(id)).collect(),
            class,
            namespace: None,
            targets: targets.into(),
            guard: Some(Arc::clone(guard)),
            timeout_seconds: None,
            action,
            evaluator,
        }
    }

    fn mutators(&self, all: Bodies<Mutator>) -> Arc<Mutators> {
        Arc::new(Mutators::new(all, self.sources.providers.clone()))
    }

    fn of_mutators(&self, mutators: &Arc<Mutators>) -> Option<Program> {
        let ids = mutators.ids();
        let (first, others) = ids.split_first()?;
        let runner = Box::new(MutationRunner(Arc::clone(mutators)));
        Some(with_companions(
            self.program(first, Phase::Mutate, Action::Deny, mutators.targets(), runner),
            others,
        ))
    }

    fn of_constraint(&self, policy: &Policy, expander: &Arc<Expander>) -> Option<Program> {
        let constraint = policy.body::<Constraint>()?;
        let action = constraint.action_at(self.point)?;
        let template = template_of(policy, &self.all);
        let operations = match &template {
            Some((_, template)) if self.point == EnforcementPoint::Webhook => {
                self.operations.filter(|it| template.operations.contains(it))
            }
            _ => self.operations,
        };
        let mut targets = constraint.matching.targets(operations);
        let mut companions = Vec::from_iter(template.iter().map(|(it, _)| &it.id));
        let diagnostics = Diagnostics::default();
        let code = code_of(policy, &self.all, self.settings.prefers_rego, &diagnostics);
        let cause = policy.breakage().or_else(|| breakage(&diagnostics.into_vec()));
        let Some((code, parameters)) = code.filter(|_| cause.is_none()) else {
            let broken =
                Broken { policy: Arc::clone(&policy.id), action, cause: cause.unwrap_or_default() };
            return Some(with_companions(
                self.program(&policy.id, Phase::Validate, action, targets, Box::new(broken)),
                companions,
            ));
        };
        let expansions = expander.leading_to(&constraint.matching);
        targets.extend(expansions.iter().flat_map(|(_, it)| it.apply_to.targets(operations)));
        companions.extend(expansions.iter().map(|(id, _)| id));
        if template.as_ref().and_then(|(_, it)| it.rego()).is_some_and(|it| it.asks_providers) {
            companions.extend(
                self.all.iter().filter(|it| it.body::<Provider>().is_some()).map(|it| &it.id),
            );
        }
        let strongest = expansions.iter().filter_map(|(_, it)| it.action).fold(action, Action::max);
        let templates = expansions.into_iter().cloned().collect();
        let runner = Runner {
            id: Arc::clone(&policy.id),
            constraint,
            code,
            parameters,
            sources: Arc::clone(&self.sources),
            expander: Expander { templates, mutators: Arc::clone(&expander.mutators) },
            action,
            failure_policy: self.failure_policy,
            reviews_objects: self.settings.reviews_objects || self.linking.mode == Mode::Scan,
            has_namespaces: self.linking.mode != Mode::Test,
        };
        Some(with_companions(
            self.program(&policy.id, Phase::Validate, strongest, targets, Box::new(runner)),
            companions,
        ))
    }
}

fn with_companions<'c>(
    program: Program,
    more: impl IntoIterator<Item = &'c Arc<PolicyId>>,
) -> Program {
    Program { companions: more.into_iter().cloned().chain(program.companions).collect(), ..program }
}
