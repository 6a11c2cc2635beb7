//! What the engine adds to a trace: lookups, and the policies that a request does not select.

use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::{Found, Lookup, LookupQuery};
use usher_core::program::{Context, Phase, Program, Target};
use usher_core::redact::Redactor;
use usher_core::request::Request;
use usher_core::trace::{Kind, Section, Step, Trace, Tracer};

use crate::snapshot::Snapshot;

/// How the rules of one evaluation came to their results. Empty unless it was [`explained`].
#[derive(Default)]
pub struct RuleTraces {
    /// One for each rule that has run.
    pub sections: Vec<Section>,
}

/// The same context, in which an evaluation also gives an [`RuleTraces`].
pub fn explained(cx: Context<'_>) -> Context<'_> {
    let trace = &*cx.arena.alloc(Trace::default());
    let lookup = cx.arena.alloc(TracedLookup { lookup: cx.lookup, trace });
    Context { trace: Tracer(Some(trace)), lookup, ..cx }
}

impl RuleTraces {
    pub(super) fn take(tracer: Tracer<'_>, redactor: &Redactor) -> Self {
        let Some(trace) = tracer.0 else { return Self::default() };
        let mut sections = trace.take();
        for section in &mut sections {
            section.steps = Step::abridged(std::mem::take(&mut section.steps));
            section.steps.iter_mut().for_each(|step| redactor.step(step));
        }
        Self { sections }
    }
}

/// Why each rule of the policies that `request` does not select in `phase` is not for it.
pub fn unselected(snapshot: &Snapshot, phase: Phase, request: &Request<'_>) -> Vec<Section> {
    let selected = snapshot.select(phase, request).into_iter().map(|it| it.policy.address());
    let mut untold: foldhash::HashSet<_> =
        snapshot.policies.iter().map(|policy| policy.id.address()).collect();
    selected.for_each(|policy| _ = untold.remove(&policy));
    let mut sections = Vec::new();
    for program in snapshot.programs().iter().filter(|program| program.class.phase == phase) {
        if untold.remove(&program.policy.address()) {
            let mut rules = program.evaluator.targets_by_rule();
            rules.extend(rules.is_empty().then(|| ("", program.targets.to_vec())));
            sections.extend(rules.into_iter().map(|(rule, targets)| Section {
                policy: Arc::clone(&program.policy),
                rule: rule.to_owned(),
                steps: vec![miss(program, &targets, request)],
            }));
        }
    }
    sections
}

fn miss(program: &Program, targets: &[Target], request: &Request<'_>) -> Step {
    let step = |text| Step::new(Kind::Match, text).holds(false);
    if let Some(only) = program.namespace.as_ref().filter(|only| ***only != *request.namespace) {
        return step("namespace").compared(only, Json::String(request.namespace));
    }
    let parts = targets.chunk_by(|a, b| a.operations == b.operations).filter_map(|part| {
        let mut names = Vec::<String>::new();
        for name in part.iter().map(ToString::to_string) {
            names.extend((!names.contains(&name)).then_some(name));
        }
        Some(format!("{} of {}", part.first()?.operations, names.join(", ")))
    });
    let found = format!("{} of {}", request.operation.as_str(), request.sort());
    step("request").compared(Vec::from_iter(parts).join("; "), Json::String(&found))
}

/// Tells each answer.
struct TracedLookup<'t> {
    lookup: &'t dyn Lookup,
    trace: &'t Trace,
}

impl Lookup for TracedLookup<'_> {
    fn get<'a>(&'a self, query: &LookupQuery<'_>) -> Result<Found<'a>, Halt> {
        let found = self.lookup.get(query)?;
        Tracer(Some(self.trace)).record(|| Step::new(Kind::Lookup, query).valued(found));
        Ok(found)
    }
}
