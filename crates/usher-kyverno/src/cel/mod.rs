//! Kyverno's uses of CEL: the kinds of `policies.kyverno.io`, and `validate.cel` in a rule.

mod exception;
mod existing;
mod images;
mod policy;
mod rule;
mod run;

use std::sync::Arc;

pub use exception::CelException;
pub use policy::{CelPolicy, style_of};
pub use rule::CelCheck;
use usher_core::policy::Policy;
use usher_core::policy_kind::KindRole;
use usher_core::program::{Evaluate, HookClass, Phase, Program, Target};

use self::existing::ExistingRunner;
use self::images::{DigestPinner, ImageValidator};
use self::run::Runner;
use super::run::Stage;
use crate::link::Linker;

pub const GROUP: &str = "policies.kyverno.io";

pub fn link(linker: &Linker<'_>) -> Vec<Program> {
    let Linker { kyverno, policies, linking, config, globals, guard, .. } = linker;
    let usable = policies.iter().filter(|policy| {
        policy.kind.role == KindRole::Exception && kyverno.trusts_exception(policy)
    });
    let exceptions: Vec<_> = usable.filter_map(|policy| policy.body::<CelException>()).collect();
    let runner = |policy: &Arc<Policy>| {
        Some(Runner {
            id: Arc::clone(&policy.id),
            policy: policy.body::<CelPolicy>()?,
            broken: policy.breakage(),
            exceptions: exceptions.iter().filter(|it| it.names(&policy.id)).cloned().collect(),
            config: Arc::clone(config),
            globals: Arc::clone(globals),
        })
    };
    let runners = Vec::from_iter(policies.iter().filter_map(runner));
    let is_on = |policy: &CelPolicy| linking.mode.runs(policy.admission, policy.background);
    let of_images = runners.iter().filter(|it| it.policy.images.is_some() && is_on(&it.policy));
    let of_images: Arc<[Runner]> = of_images.cloned().collect();
    let mut programs = Vec::new();
    for runner in runners {
        let compiled = Arc::clone(&runner.policy);
        let id = &Arc::clone(&runner.id);
        let companions: Box<[_]> = runner.exceptions.iter().map(|it| Arc::clone(&it.id)).collect();
        let program = |phase, action, targets: Vec<_>, evaluator: Box<dyn Evaluate>| Program {
            policy: Arc::clone(id),
            companions: companions.clone(),
            class: HookClass::of(id, phase, compiled.failure_policy.unless_audited(action)),
            namespace: (!id.namespace.is_empty()).then(|| Arc::clone(&id.namespace)),
            targets: targets.into_iter().filter_map(|it: Target| it.in_phase(phase)).collect(),
            guard: Some(Arc::clone(guard)),
            action,
            evaluator,
        };
        let runs = is_on(&compiled);
        // Without targets, admission changes the object itself, and leaves the leader nothing to do.
        let triggers = linker.stage_at_admission().filter(|_| runs && compiled.has_targets());
        let works = (compiled.has_targets() || kyverno.runs_background).then_some(Stage::Work);
        for stage in works
            .into_iter()
            .chain(triggers)
            .filter(|_| !compiled.background_rules.is_empty() && linker.includes(Phase::Background))
        {
            let (phase, background_rules) = match stage {
                Stage::Work => (Phase::Background, compiled.background_rules.len()),
                _ => (Phase::Validate, 1),
            };
            let targets = compiled
                .background_rules
                .iter()
                .take(background_rules)
                .flat_map(|it| it.triggers.clone());
            let evaluator = Box::new(ExistingRunner { runner: runner.clone(), stage });
            programs.push(program(
                phase,
                compiled.trigger_action(stage),
                targets.collect(),
                evaluator,
            ));
        }
        if runs && compiled.pins_images() && linker.includes(Phase::Mutate) {
            let pinner = Box::new(DigestPinner(runner.clone()));
            programs.push(program(Phase::Mutate, compiled.action, compiled.targets(), pinner));
        }
        if runs && !compiled.has_targets() && linker.includes(compiled.phase) {
            let evaluator: Box<dyn Evaluate> = match compiled.images {
                Some(_) => Box::new(ImageValidator {
                    runner,
                    mode: linking.mode,
                    all: Arc::clone(&of_images),
                }),
                None => Box::new(runner),
            };
            let mut own = program(compiled.phase, compiled.action, compiled.targets(), evaluator);
            own.class.reinvocation = compiled.reinvocation;
            programs.push(own);
        }
    }
    programs
}
