//! Kyverno's uses of CEL: the kinds of `policies.kyverno.io`, and `validate.cel` in a rule.

mod deleting;
mod exception;
mod existing;
mod generating;
mod images;
mod policy;
mod rule;
mod run;

use std::sync::Arc;

pub use exception::CelException;
pub use policy::{CelPolicy, style_of};
pub use rule::CelCheck;
use usher_core::outcome::Action;
use usher_core::policy::{Policy, PolicyId};
use usher_core::policy_kind::KindRole;
use usher_core::program::{Evaluate, HookClass, Phase, Program, Target};

use self::existing::ExistingRunner;
use self::generating::GeneratingRunner;
use self::images::{DigestPinner, ImageValidator};
use self::run::Runner;
use super::run::Stage;
use crate::cleanup::Deleter;
use crate::config::ConfigMapGuard;
use crate::link::Linker;

pub const GROUP: &str = "policies.kyverno.io";

pub fn link(linker: &Linker<'_>) -> Vec<Program> {
    let Linker { kyverno, policies, linking, config, globals, .. } = linker;
    let usable = policies.iter().filter(|policy| {
        policy.kind.role == KindRole::Exception && kyverno.trusts_exception(policy)
    });
    let exceptions: Vec<_> = usable.filter_map(|policy| policy.body::<CelException>()).collect();
    let runner = |policy: &Arc<Policy>| {
        let compiled = policy.body::<CelPolicy>()?;
        Some(Runner {
            id: Arc::clone(&policy.id),
            failure_policy: kyverno.failure_policy(compiled.failure_policy),
            policy: compiled,
            broken: policy.breakage(),
            exceptions: exceptions.iter().filter(|it| it.names(&policy.id)).cloned().collect(),
            config: Arc::clone(config),
            globals: Arc::clone(globals),
        })
    };
    let runners = Vec::from_iter(policies.iter().filter_map(|it| Some((it, runner(it)?))));
    let is_on = |policy: &CelPolicy| linking.mode.runs(policy.admission, policy.background);
    let of_images = runners.iter().map(|(_, runner)| runner);
    let of_images: Arc<[Runner]> =
        of_images.filter(|it| it.policy.images.is_some() && is_on(&it.policy)).cloned().collect();
    let mut programs = Vec::new();
    for (policy, runner) in runners {
        let compiled = &*runner.policy;
        let runs = is_on(compiled);
        let program = |phase, evaluator| {
            runner.program(linker, phase, compiled.action, compiled.targets(), evaluator)
        };
        programs.extend(runner.deleting_program(linker, policy));
        if linker.includes(Phase::Background) {
            programs.extend(runner.background_programs(linker, runs));
        }
        if runs && compiled.pins_images() && linker.includes(Phase::Mutate) {
            programs.push(program(Phase::Mutate, Box::new(DigestPinner(runner.clone()))));
        }
        let admits = compiled.phase.is_of_admission() && !compiled.has_targets();
        if runs && admits && linker.includes(compiled.phase) {
            let evaluator: Box<dyn Evaluate> = match compiled.images {
                Some(_) => Box::new(ImageValidator {
                    runner: runner.clone(),
                    mode: linking.mode,
                    all: Arc::clone(&of_images),
                }),
                None => Box::new(runner.clone()),
            };
            let mut own = program(compiled.phase, evaluator);
            own.class.reinvocation = compiled.reinvocation;
            programs.push(own);
        }
    }
    programs
}

impl Runner {
    fn companions(&self) -> Box<[Arc<PolicyId>]> {
        self.exceptions.iter().map(|it| Arc::clone(&it.id)).collect()
    }

    fn program(
        &self,
        linker: &Linker<'_>,
        phase: Phase,
        action: Action,
        targets: Vec<Target>,
        evaluator: Box<dyn Evaluate>,
    ) -> Program {
        let id = &self.id;
        let program = Program {
            policy: Arc::clone(id),
            companions: self.companions(),
            class: HookClass::of(id, phase, self.failure_policy.unless_audited(action)),
            namespace: (!id.namespace.is_empty()).then(|| Arc::clone(&id.namespace)),
            targets: targets.into_iter().filter_map(|it| it.in_phase(phase)).collect(),
            guard: Some(Arc::clone(&linker.guard)),
            action,
            timeout_seconds: self.policy.timeout_seconds,
            evaluator,
        };
        linker.guarding_ttl_label(program, self.policy.names_ttl_label)
    }

    /// The program that gives the writes to other objects, and the one that finds their triggers.
    fn background_programs(&self, linker: &Linker<'_>, runs: bool) -> Vec<Program> {
        let compiled = &*self.policy;
        let Some(first) = compiled.background_rules.first() else { return Vec::new() };
        // Otherwise admission changes the object itself, and leaves the leader nothing to do.
        let is_for_others = compiled.has_targets() || compiled.generating.is_some();
        let works = (is_for_others || linker.kyverno.runs_background).then_some(Stage::Work);
        let triggers = linker.stage_at_admission().filter(|_| runs && is_for_others);
        let program = |stage| {
            let (phase, rules) = match stage {
                Stage::Work => (Phase::Background, compiled.background_rules.as_slice()),
                _ => (Phase::Validate, std::slice::from_ref(first)),
            };
            let records_excluded = stage == Stage::Trigger && first.may_be_excluded();
            let runner = self.clone();
            let evaluator: Box<dyn Evaluate> = match compiled.generating {
                Some(_) => Box::new(GeneratingRunner { runner, stage, records_excluded }),
                None => Box::new(ExistingRunner { runner, stage }),
            };
            let targets = rules.iter().flat_map(|it| it.triggers.clone()).collect();
            let mut program =
                self.program(linker, phase, self.trigger_action(stage), targets, evaluator);
            if records_excluded {
                program.guard = Some(ConfigMapGuard::guard_of_objects(&linker.config, false));
            }
            program
        };
        works.into_iter().chain(triggers).map(program).collect()
    }

    /// An exception that does not compile may be meant to keep any object.
    fn deleting_program(&self, linker: &Linker<'_>, policy: &Policy) -> Option<Program> {
        let deletion = self.policy.deletion.as_ref().filter(|_| linker.includes(Phase::Cleanup))?;
        let obstacle = linker.policies.iter().find_map(|other| {
            let is_its = other.body.downcast_ref::<CelException>()?.names(&self.id);
            let cause = other
                .breakage()
                .filter(|_| is_its && linker.kyverno.counts_exceptions_of(other))?;
            Some(format!("{}: {cause}", other.id))
        });
        let program = Deleter::program(linker, (policy, deletion), self.clone(), obstacle);
        Some(Program { companions: self.companions(), ..program })
    }
}
