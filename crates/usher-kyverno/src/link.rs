//! Makes programs of compiled policies. Each gets the ConfigMap, the exceptions that name its policy
//! and the global context entries.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use usher_core::dialect::{Linking, Mode};
use usher_core::outcome::Action;
use usher_core::policy::{Policy, PolicyId};
use usher_core::program::{Guard, HookClass, Phase, Program};

use crate::background::BackgroundRule;
use crate::cleanup::{self, CleanupPolicy, CleanupRunner, Deleter, TtlLabelGuard};
use crate::config::{Config, ConfigMapGuard};
use crate::context::Globals;
use crate::exception::Exception;
use crate::policy::{Compiled, RuleSet, Targets};
use crate::run::{Runner, Stage};
use crate::standby::Standby;
use crate::{Kyverno, cel};

/// What the programs of all policies share.
pub struct Linker<'l> {
    pub kyverno: &'l Kyverno,
    pub policies: &'l [Arc<Policy>],
    pub linking: &'l Linking<'l>,
    pub config: Arc<Config>,
    pub globals: Arc<Globals>,
    /// The ConfigMap with its `matchConditions`.
    guard_with_conditions: Arc<dyn Guard>,
    /// The ConfigMap without them, for a policy that has its own.
    pub guard: Arc<dyn Guard>,
    /// The last class in which a policy mutates. It is known once all are linked.
    last_mutation: Arc<OnceLock<Option<HookClass>>>,
}

impl<'l> Linker<'l> {
    pub fn new(
        kyverno: &'l Kyverno,
        policies: &'l [Arc<Policy>],
        linking: &'l Linking<'l>,
    ) -> Self {
        let config = Arc::new(Config::find(kyverno, linking));
        Self {
            kyverno,
            policies,
            linking,
            globals: Arc::new(Globals::new(policies)),
            guard_with_conditions: ConfigMapGuard::guard(&config, true),
            guard: ConfigMapGuard::guard(&config, false),
            config,
            last_mutation: Arc::default(),
        }
    }

    pub fn link(&self) -> Vec<Program> {
        let exceptions = self.exceptions_by_policy();
        let mut programs = cel::link(self);
        for policy in self.policies {
            programs.extend(self.cleanup_program(policy));
            let Some(compiled) = policy.body::<Compiled>() else { continue };
            if !self.linking.mode.runs(compiled.settings.admission, compiled.settings.background) {
                continue;
            }
            let exceptions =
                exceptions.get(&policy.id.profile.key()).map_or(&[][..], Vec::as_slice);
            let triggers =
                self.stage_at_admission().map(|stage| (RuleSet::Of(Phase::Background), stage));
            let stages = RuleSet::ALL.map(|set| (set, Stage::Work)).into_iter().chain(triggers);
            for (set, stage) in stages.filter(|(set, _)| self.includes(set.phase())) {
                programs.extend(self.programs(&policy.id, &compiled, exceptions, set, stage));
            }
        }
        let mutations = programs
            .iter()
            .filter(|it| it.class.phase == Phase::Mutate && !it.evaluator.runs_last());
        self.last_mutation.get_or_init(|| mutations.map(|program| program.class).max());
        let programs = programs.into_iter().map(|program| self.on_standby(program));
        programs.chain(self.label_programs()).collect()
    }

    fn cleanup_program(&self, policy: &Policy) -> Option<Program> {
        let compiled = policy.body::<CleanupPolicy>().filter(|_| self.includes(Phase::Cleanup))?;
        let runner = CleanupRunner {
            policy: Arc::clone(&compiled),
            namespace: Arc::clone(&policy.id.namespace),
            config: Arc::clone(&self.config),
            globals: Arc::clone(&self.globals),
        };
        Some(Deleter::program(self, (policy, &compiled.deletion), runner, None))
    }

    /// While Kyverno has a part in the policies, it may well act on the label itself.
    fn label_programs(&self) -> Vec<Program> {
        let Kyverno { is_watched, runs_background, deletable, takeover, .. } = self.kyverno;
        let is_served = self.linking.mode == Mode::Serve && self.linking.phases.is_none();
        let is_ushers = deletable.is_on() || takeover.left_phases.is_empty();
        if is_served && *is_watched && *runs_background && is_ushers {
            cleanup::label_programs(deletable)
        } else {
            Vec::new()
        }
    }

    /// Keeps a namespaced policy from setting the TTL label with rights that its author lacks.
    pub fn guarding_ttl_label(&self, program: Program, names_label: bool) -> Program {
        let writes = program.class.namespaced && program.class.phase != Phase::Validate;
        if writes && !names_label && self.kyverno.deletable.is_on() {
            Program { evaluator: Box::new(TtlLabelGuard(program.evaluator)), ..program }
        } else {
            program
        }
    }

    pub fn includes(&self, phase: Phase) -> bool {
        self.linking.includes(phase, self.kyverno.takeover.leaves(phase))
    }

    /// What a server does at admission with the rules of the background phase. Other modes do nothing.
    pub fn stage_at_admission(&self) -> Option<Stage> {
        let stage = if self.kyverno.runs_background { Stage::Trigger } else { Stage::Idle };
        (self.linking.mode == Mode::Serve).then_some(stage)
    }

    /// One program for the requests that a rule can deny, and one for the others, which fails open.
    /// Each runs the whole policy.
    fn programs(
        &self,
        id: &Arc<PolicyId>,
        compiled: &Arc<Compiled>,
        exceptions: &[Arc<Exception>],
        set: RuleSet,
        stage: Stage,
    ) -> impl Iterator<Item = Program> {
        let phase = set.phase();
        let hook = if stage == Stage::Work { phase } else { Phase::Validate };
        let records_excluded = stage == Stage::Trigger
            && compiled.background_rules.iter().any(BackgroundRule::may_be_excluded);
        let Targets { enforced, audited } = compiled.targets(set);
        let parts = [
            (enforced, Arc::default(), Action::Deny),
            (audited, Arc::clone(enforced), compiled.audit_action()),
        ];
        let parts = parts.into_iter().filter(|(targets, ..)| !targets.is_empty());
        parts.map(move |(targets, leaves, action)| {
            let action = if stage == Stage::Idle { compiled.audit_action() } else { action };
            let failure_policy = self.kyverno.failure_policy(compiled.settings.failure_policy);
            let class = HookClass::of(id, hook, failure_policy.unless_audited(action));
            let program = Program {
                policy: Arc::clone(id),
                companions: exceptions.iter().map(|it| Arc::clone(&it.id)).collect(),
                class,
                namespace: (!id.namespace.is_empty()).then(|| Arc::clone(&id.namespace)),
                targets: Arc::clone(targets),
                guard: Some(self.guard_of(compiled, records_excluded, action)),
                action,
                timeout_seconds: compiled.settings.timeout_seconds,
                evaluator: Box::new(Runner {
                    id: Arc::clone(id),
                    policy: Arc::clone(compiled),
                    set,
                    phase,
                    mode: self.linking.mode,
                    class,
                    failure_policy,
                    last_mutation: Arc::clone(&self.last_mutation),
                    config: Arc::clone(&self.config),
                    globals: Arc::clone(&self.globals),
                    exceptions: exceptions.to_vec(),
                    key: id.profile.key(),
                    leaves,
                    stage,
                    records_excluded,
                }),
            };
            self.guarding_ttl_label(program, compiled.settings.names_ttl_label)
        })
    }

    fn guard_of(
        &self,
        policy: &Compiled,
        records_excluded: bool,
        action: Action,
    ) -> Arc<dyn Guard> {
        let takes_conditions = policy.settings.conditions.is_empty();
        if records_excluded {
            // Conditions still keep writes from a webhook that may fail closed.
            ConfigMapGuard::guard_of_objects(
                &self.config,
                takes_conditions && action == Action::Deny,
            )
        } else if takes_conditions {
            Arc::clone(&self.guard_with_conditions)
        } else {
            Arc::clone(&self.guard)
        }
    }

    /// Makes a mutation of a server wait for Kyverno's webhook to go, if the operator has asked for that.
    fn on_standby(&self, program: Program) -> Program {
        let is_served = self.linking.mode == Mode::Serve && self.linking.phases.is_none();
        match &self.kyverno.takeover.standby {
            Some(webhook) if is_served && program.class.phase == Phase::Mutate => {
                let standby =
                    Standby { kyverno_webhook: Arc::clone(webhook), mutations: program.evaluator };
                Program { evaluator: Box::new(standby), ..program }
            }
            _ => program,
        }
    }

    fn exceptions_by_policy(&self) -> HashMap<String, Vec<Arc<Exception>>> {
        let mut by_policy = HashMap::<_, Vec<Arc<Exception>>>::default();
        for policy in self.policies {
            let exception = policy.body::<Exception>();
            let Some(exception) = exception.filter(|_| self.kyverno.trusts_exception(policy))
            else {
                continue;
            };
            for (name, _) in &exception.rules {
                let list = by_policy.entry(name.to_string()).or_default();
                if list.last().is_none_or(|last| !Arc::ptr_eq(last, &exception)) {
                    list.push(Arc::clone(&exception));
                }
            }
        }
        by_policy
    }
}
