//! The chain of spec validators. Each reports all that it finds, and the first that refuses the
//! spec ends the chain.

mod circuit;
mod classifiers;
mod extractors;
mod field_rules;
mod resources;
mod signals;

use usher_core::budget::{Budget, Halt};
use usher_core::json::{Arena, Json};
use usher_core::spec::{Diagnostic, Diagnostics, Field};
use usher_core::trace::{Kind, Step, Tracer};

use super::decode::Decoder;
use super::schema;

/// A spec that has been decoded.
struct Spec<'a> {
    /// Of the Policy.
    name: &'a str,
    root: Field<'a>,
    budget: &'a Budget<'a>,
}

impl Spec<'_> {
    /// Records a reason to deny the Policy.
    fn refuse(&self, field: &Field<'_>, reason: impl Into<String>) -> Result<(), Halt> {
        let reason = reason.into();
        self.budget.charge(500 + reason.len() + field.path().len())?;
        field.fail(reason);
        Ok(())
    }
}

trait SpecValidator: Sync {
    fn validate(&self, spec: &Spec<'_>) -> Result<(), Halt>;
}

static CHAIN: [(&str, &dyn SpecValidator); 5] = [
    ("field rules", &field_rules::FieldRules),
    ("resources", &resources::Resources),
    ("components", &circuit::Components),
    ("signals", &signals::Signals),
    ("classifiers", &classifiers::Classifiers),
];

/// The mistakes and the warnings of a whole Policy object.
pub fn validate(
    arena: &Arena,
    budget: &Budget<'_>,
    name: &str,
    policy: Json<'_>,
    trace: Tracer<'_>,
) -> Result<Vec<Diagnostic>, Halt> {
    let diagnostics = Diagnostics::default();
    let document = Field::root(policy, &diagnostics);
    let written = document.get("spec");
    if !written.is_set() {
        document.fail("empty policy");
        return Ok(diagnostics.take());
    }
    let (decoded, mut refusal) =
        written.watch(|| Decoder { arena, budget }.message(&written, schema::ROOT));
    let spec = Spec { name, root: written.holding(decoded?), budget };
    trace.record(|| Step::new(Kind::Validation, "decoding").holds(refusal.is_none()));
    for (stage, validator) in CHAIN {
        let step = || Step::new(Kind::Validation, stage);
        if refusal.is_some() {
            trace.record(|| step().unevaluated());
            continue;
        }
        let finished;
        (finished, refusal) = written.watch(|| validator.validate(&spec));
        finished?;
        trace.record(|| step().holds(refusal.is_none()));
    }
    Ok(diagnostics.take())
}
