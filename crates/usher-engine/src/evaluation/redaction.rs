//! Puts an evaluation under its redactor: shows it each Secret that comes in, and sends each text
//! of an outcome through it before any answer, report or log is made of that.

use std::borrow::Cow;

use usher_core::budget::{Halt, Lane};
use usher_core::lookup::{Found, Lookup, LookupQuery};
use usher_core::outcome::{Outcome, Remarks};
use usher_core::program::{Context, Phase};
use usher_core::redact::Redactor;
use usher_core::request::Request;

/// The same context, whose redactor knows the request and will see the answer of each lookup.
#[inline]
pub fn observed(cx: Context<'_>) -> Context<'_> {
    let Context { lookup, redactor, request, .. } = cx;
    redactor.start(cx.budget);
    redactor.learn_request(request);
    let lookup = cx.arena.alloc(Observed { lookup, redactor, request });
    lookup.add_names();
    Context { lookup, ..cx }
}

struct Observed<'a> {
    lookup: &'a dyn Lookup,
    redactor: &'a Redactor,
    request: &'a Request<'a>,
}

impl Observed<'_> {
    #[inline]
    fn add_names(&self) {
        if self.redactor.is_active() {
            let request = self.request;
            for name in [request.kind.name, request.namespace, request.object_name()] {
                self.redactor.add_public(name);
            }
        }
    }
}

impl Lookup for Observed<'_> {
    fn get<'a>(&'a self, query: &LookupQuery<'_>) -> Result<Found<'a>, Halt> {
        let found = self.lookup.get(query)?;
        self.redactor.learn_call(query);
        self.redactor.learn_answer(query, found.unwrap_or_default());
        self.add_names();
        Ok(found)
    }
}

/// Halts if the redactor needs more steps than this lane gives it.
#[inline]
pub fn redact<'a>(
    cx: &Context<'a>,
    phase: Phase,
    outcomes: &mut [Outcome<'a>],
) -> Result<(), Halt> {
    if phase == Phase::Background {
        let writes = outcomes.iter().flat_map(|outcome| outcome.writes);
        writes.for_each(|write| cx.redactor.learn_object(write.after));
    }
    if !cx.redactor.is_active() {
        return Ok(());
    }
    cx.redactor.learn_object(cx.object);
    outcomes.iter_mut().for_each(|outcome| redact_outcome(cx, outcome));
    if cx.redactor.is_exhausted() {
        cx.budget.require(Lane::Blocking)?;
    }
    Ok(())
}

#[cold]
fn redact_outcome<'a>(cx: &Context<'a>, outcome: &mut Outcome<'a>) {
    let Context { arena, redactor, .. } = *cx;
    let text = |text: &'a str| match redactor.text(text) {
        Cow::Borrowed(same) => same,
        Cow::Owned(redacted) => &*arena.alloc_str(&redacted),
    };
    let values = |pairs: &'a [(&'a str, &'a str)]| {
        &*arena.alloc_slice_copy(&Vec::from_iter(pairs.iter().map(|(key, it)| (*key, text(it)))))
    };
    redactor.add_public(&outcome.policy.name);
    redactor.add_public(outcome.rule);
    outcome.message = text(outcome.message);
    outcome.path = text(outcome.path);
    outcome.findings = arena.alloc_slice_fill_iter(outcome.findings.iter().map(|it| text(it)));
    outcome.annotations = values(outcome.annotations);
    if let Some(remarks) = outcome.remarks {
        let properties = values(remarks.properties);
        outcome.remarks = Some(arena.alloc(Remarks { properties, ..*remarks }));
    }
}
