//! Kyverno's uses of CEL: the kinds of `policies.kyverno.io`, and `validate.cel` in a rule.

mod exception;
mod existing;
mod policy;
mod rule;
mod run;

use std::sync::Arc;

pub use exception::CelException;
pub use policy::CelPolicy;
pub use rule::CelCheck;

use self::existing::ExistingRunner;
use self::run::Runner;
use super::config::Config;
use super::context::Globals;
use super::run::Stage;
use crate::model::dialect::Settings;
use crate::model::policy::Policy;
use crate::model::program::{Evaluate, Guard, HookClass, Phase, Program, Target};

pub const GROUP: &str = "policies.kyverno.io";

pub fn link(
    policies: &[Arc<Policy>],
    config: &Arc<Config>,
    guard: &Arc<dyn Guard>,
    globals: &Arc<Globals>,
    settings: &Settings,
) -> Vec<Program> {
    let usable = policies.iter().filter(|policy| {
        &*policy.id.kind == "PolicyException" && super::is_trusted_exception(policy, settings)
    });
    let exceptions: Vec<_> = usable.filter_map(|policy| policy.body::<CelException>()).collect();
    let mut programs = Vec::new();
    for policy in policies {
        let (Some(compiled), id) = (policy.body::<CelPolicy>(), &policy.id) else { continue };
        let runner = Runner {
            id: Arc::clone(id),
            policy: Arc::clone(&compiled),
            broken: policy.breakage(),
            exceptions: exceptions.iter().filter(|it| it.names(id)).cloned().collect(),
            config: Arc::clone(config),
            globals: Arc::clone(globals),
        };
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
        let runs = settings.mode.runs(compiled.admission, compiled.background);
        // Without targets, admission changes the object itself, and leaves the leader nothing to do.
        let triggers = Stage::at_admission(settings).filter(|_| runs && compiled.has_targets());
        let works = (compiled.has_targets() || settings.runs_background).then_some(Stage::Work);
        for stage in works
            .into_iter()
            .chain(triggers)
            .filter(|_| !compiled.duties.is_empty() && settings.has_phase(Phase::Background))
        {
            let (phase, duties) = match stage {
                Stage::Work => (Phase::Background, compiled.duties.len()),
                _ => (Phase::Validate, 1),
            };
            let targets = compiled.duties.iter().take(duties).flat_map(|it| it.triggers.clone());
            let evaluator = Box::new(ExistingRunner { runner: runner.clone(), stage });
            programs.push(program(
                phase,
                compiled.trigger_action(stage),
                targets.collect(),
                evaluator,
            ));
        }
        if runs && !compiled.has_targets() && settings.has_phase(compiled.phase) {
            let mut own =
                program(compiled.phase, compiled.action, compiled.targets(), Box::new(runner));
            own.class.reinvocation = compiled.reinvocation;
            programs.push(own);
        }
    }
    programs
}
