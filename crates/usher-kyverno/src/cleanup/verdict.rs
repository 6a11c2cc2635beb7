//! Decides whether one policy deletes one object. Any doubt keeps the object.

use std::cell::OnceCell;
use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::dialect::Mode;
use usher_core::lookup::{Found, Lookup, LookupQuery};
use usher_core::outcome::{Action, Outcome, Status};
use usher_core::policy::{Policy, PolicyId};
use usher_core::program::{Context, Evaluate, FailurePolicy, HookClass, Phase, Program};
use usher_core::spec::Severity;
use usher_core::trace::{Kind, Step};

use super::Deletion;
use crate::config::Config;
use crate::fault::Result;
use crate::judged::Judged;
use crate::link::Linker;

/// What the selection, the exceptions and the conditions of a policy make of an object.
pub enum Verdict<'a> {
    Unselected,
    /// With the result that names the exception.
    Excepted(Judged<'a>),
    ConditionsHold(bool),
}

/// The part of a policy that is particular to its kind.
pub trait Judge: Send + Sync + 'static {
    fn deletion(&self) -> Option<&Deletion>;
    fn verdict<'a>(&'a self, cx: &Context<'a>) -> Result<Verdict<'a>>;
}

/// Runs a policy that deletes.
pub struct Deleter<J> {
    id: Arc<PolicyId>,
    judge: J,
    /// Why it deletes nothing.
    mistake: Option<String>,
    config: Arc<Config>,
    mode: Mode,
}

/// Remembers the first lookup that fails, since a default or `||` in a policy can absorb the error.
struct WatchedLookup<'l> {
    source: &'l dyn Lookup,
    failure: OnceCell<&'l str>,
}

impl Lookup for WatchedLookup<'_> {
    fn get<'a>(&'a self, query: &LookupQuery<'_>) -> Result<Found<'a>, Halt> {
        let found = self.source.get(query)?;
        // That one object does not exist is an answer.
        let is_absent = |cause: &str| {
            cause.ends_with("\" not found") || cause == "not found among the documents given"
        };
        if let Some(cause) = found.err().filter(|cause| !is_absent(cause)) {
            self.failure.get_or_init(|| cause);
        }
        Ok(found)
    }
}

impl<J: Judge> Deleter<J> {
    /// `obstacle` keeps the policy from deleting, as any mistake of its own does.
    pub fn program(
        linker: &Linker<'_>,
        (policy, deletion): (&Policy, &Deletion),
        judge: J,
        obstacle: Option<String>,
    ) -> Program {
        let id = &policy.id;
        let refused = policy.diagnostics.iter().find(|it| it.severity != Severity::Warning);
        let deleter = Self {
            id: Arc::clone(id),
            judge,
            mistake: refused.map(|it| format!("the policy has a mistake: {it}")).or(obstacle),
            config: Arc::clone(&linker.config),
            mode: linker.linking.mode,
        };
        let targets =
            if deleter.mode == Mode::Test { &deletion.matched } else { &deletion.targets };
        Program {
            policy: Arc::clone(id),
            companions: Box::default(),
            class: HookClass::of(id, Phase::Cleanup, FailurePolicy::Ignore),
            namespace: (!id.namespace.is_empty()).then(|| Arc::clone(&id.namespace)),
            targets: targets.as_slice().into(),
            guard: None,
            action: Action::Audit,
            timeout_seconds: None,
            evaluator: Box::new(deleter),
        }
    }

    fn is_listed(&self, cx: &Context<'_>) -> Result<bool> {
        let (kind, resource) = (cx.request.kind, cx.request.resource.name);
        let first = cx.lookup.get(&LookupQuery::Served { group: "", resource: kind.name })?;
        let first =
            first.map_err(|cause| format!("failed to find the kind {}: {cause}", kind.name))?;
        let first_group = if first.at("kind").text() == kind.name {
            first.at("group").text()
        } else {
            kind.group
        };
        let names = [kind.group, kind.version, kind.name, resource];
        Ok(self.judge.deletion().is_some_and(|it| it.lists(names, first_group)))
    }

    fn judge<'a>(&'a self, cx: &Context<'a>) -> Result<Option<Judged<'a>>> {
        if let Some(cause) = &self.mistake {
            return Ok(Some(Judged::new(Status::Error, cause)));
        }
        if self.mode != Mode::Test && !self.is_listed(cx)? {
            return Ok(None);
        }
        let lookup =
            &*cx.arena.alloc(WatchedLookup { source: cx.lookup, failure: OnceCell::new() });
        let cx = &Context { lookup, ..*cx };
        if self.config.filters_object(cx)? {
            let step = || Step::new(Kind::Exclude, "resourceFilters of Kyverno's ConfigMap");
            cx.trace.record(|| step().holds(true));
            return Ok(None);
        }
        Ok(Some(match (self.judge.verdict(cx)?, lookup.failure.get()) {
            (Verdict::Unselected, _) => return Ok(None),
            (Verdict::Excepted(judged), _) => judged,
            (Verdict::ConditionsHold(true), None) => Judged::new(Status::Pass, "resource matched"),
            (Verdict::ConditionsHold(true), Some(cause)) => {
                return Err(format!("a lookup has failed: {cause}").into());
            }
            // A suite says `fail` of an object that stays, which is no finding anywhere else.
            (Verdict::ConditionsHold(false), _) => {
                let status = if self.mode == Mode::Test { Status::Fail } else { Status::Skip };
                Judged::new(status, "resource did not match")
            }
        }))
    }
}

impl<J: Judge> Evaluate for Deleter<J> {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let judged = Judged::or_error(cx, self.judge(cx))?;
        outcomes.extend(judged.map(|judged| judged.outcome(&self.id, "", Action::Audit)));
        Ok(())
    }
}
