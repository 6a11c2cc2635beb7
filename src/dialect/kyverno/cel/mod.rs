//! Kyverno's uses of CEL: the kinds of `policies.kyverno.io`, and `validate.cel` in a rule.

mod exception;
mod policy;
mod rule;
mod run;

use std::sync::Arc;

pub use exception::CelException;
pub use policy::CelPolicy;
pub use rule::CelCheck;

use self::run::Runner;
use super::config::Config;
use super::context::Globals;
use crate::model::dialect::Settings;
use crate::model::policy::Policy;
use crate::model::program::{Guard, HookClass, Program};

pub const GROUP: &str = "policies.kyverno.io";

pub fn link(
    policies: &[Arc<Policy>],
    config: &Arc<Config>,
    globals: &Arc<Globals>,
    settings: &Settings,
) -> Vec<Program> {
    let usable = policies.iter().filter(|policy| {
        &*policy.id.kind == "PolicyException" && super::is_trusted_exception(policy, settings)
    });
    let exceptions: Vec<_> = usable.filter_map(|policy| policy.body::<CelException>()).collect();
    let program = |policy: &Arc<Policy>| {
        let (compiled, id) = (
            policy
                .body::<CelPolicy>()
                .filter(|compiled| settings.mode.runs(compiled.admission, compiled.background))?,
            &policy.id,
        );
        let class = HookClass::of(
            id,
            compiled.phase,
            compiled.failure_policy.unless_audited(compiled.action),
        );
        Some(Program {
            policy: Arc::clone(id),
            class: HookClass { reinvocation: compiled.reinvocation, ..class },
            namespace: (!id.namespace.is_empty()).then(|| Arc::clone(&id.namespace)),
            targets: compiled.targets().into(),
            guard: Some(Arc::clone(config) as Arc<dyn Guard>),
            action: compiled.action,
            evaluator: Box::new(Runner {
                id: Arc::clone(id),
                policy: compiled,
                broken: policy.breakage(),
                exceptions: exceptions
                    .iter()
                    .filter(|exception| exception.names(id))
                    .cloned()
                    .collect(),
                config: Arc::clone(config),
                globals: Arc::clone(globals),
            }),
        })
    };
    policies.iter().filter_map(program).collect()
}
