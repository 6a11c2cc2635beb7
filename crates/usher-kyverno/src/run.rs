//! Runs the rules of one policy on one request: selection, preconditions, exceptions, the effect.

use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::outcome::{Action, Outcome, Status};
use usher_core::policy::PolicyId;
use usher_core::program::{Context, Evaluate, FailurePolicy, Phase, Target};
use usher_core::request::{Operation, Request};
use usher_core::trace::{Kind, Step};
use usher_expr::cel_policy::{Frame, Inputs, NO_VARIABLES};
use usher_expr::pod_security::Exclusion;

use super::config::Config;
use super::context::Globals;
use super::exception::Exception;
use super::fault::{Explain, Result};
use super::judged::Judged;
use super::policy::Compiled;
use super::rule::{Effect, Rule, Variant};
use super::selection::{Candidate, User};
use super::validate::Validation;
use super::variables::{Scope, Subject};
use crate::background::{BackgroundRule, NOT_RUN};

pub const NOT_IN_ITSELF: &str = "a Namespace is not inside itself";

pub struct Runner {
    pub id: Arc<PolicyId>,
    pub policy: Arc<Compiled>,
    pub phase: Phase,
    pub config: Arc<Config>,
    pub globals: Arc<Globals>,
    /// Those that name this policy, and the name that they know it by.
    pub exceptions: Vec<Arc<Exception>>,
    pub key: String,
    /// The requests that the policy's other program answers.
    pub leaves: Arc<[Target]>,
    pub stage: Stage,
    /// Whether it sees the requests of senders whom the ConfigMap excludes. It defers the rules that
    /// [may be excluded](Duty::may_be_excluded) as skipped, and runs nothing else.
    pub records_excluded: bool,
}

/// What a program does with rules of the background phase.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It gives their writes.
    Work,
    /// It tells which of them a request triggers.
    Trigger,
    /// Nothing would make their writes, so each trigger gets an error.
    Idle,
}

impl Stage {
    pub fn under(self, cx: &Context<'_>) -> Self {
        if cx.focus.is_some_and(|focus| focus.rule.is_none()) { Self::Trigger } else { self }
    }
}

impl Evaluate for Runner {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        if !self.records_excluded
            || !self.config.excludes_sender(cx, self.policy.conditions.is_empty())?
        {
            return self.run_rules(cx, outcomes);
        }
        let mut found = Vec::new();
        self.run_rules(cx, &mut found)?;
        let is_recorded = |outcome: &Outcome<'_>| {
            let is_its = |background_rule: &BackgroundRule| {
                *background_rule.name == *outcome.rule && background_rule.may_be_excluded()
            };
            outcome.deferred && self.policy.background_rules.iter().any(is_its)
        };
        let skipped = |outcome| Outcome { status: Status::Skip, action: Action::Audit, ..outcome };
        outcomes.extend(found.into_iter().filter(is_recorded).map(skipped));
        Ok(())
    }

    /// A rule that cannot act on an operation can still err on it, in the class that fails open.
    fn applies_failure_policy(&self) -> bool {
        self.phase != Phase::Background && self.policy.failure_policy == FailurePolicy::Fail
    }

    fn finds_triggers(&self) -> bool {
        self.stage == Stage::Trigger
    }

    fn aims<'r>(&'r self) -> Vec<(&'r str, Vec<Target>)> {
        let aim = |rule: &'r Rule| Some((&*rule.variants.first()?.name, rule.targets().collect()));
        self.policy.rules_of(self.phase).filter_map(aim).collect()
    }
}

impl Runner {
    fn run_rules<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        if self.leaves.iter().any(|target| target.admits(cx.request)) {
            return Ok(());
        }
        if !self.id.namespace.is_empty()
            && (cx.request.kind.group, cx.request.kind.name) == ("", "Namespace")
        {
            cx.trace.tell(|| Step::new(Kind::Exclude, NOT_IN_ITSELF).holds(true));
            return Ok(());
        }
        if !self.policy.conditions.is_empty() {
            let inputs = Inputs { hides_namespace: true, ..Inputs::of(cx) };
            match Frame::new(cx, &NO_VARIABLES, inputs).meets(&self.policy.conditions)? {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(cause) => {
                    let action = if self.policy.may_enforce(self.phase) {
                        Action::Deny
                    } else {
                        self.policy.audit_action()
                    };
                    outcomes.push(Judged::new(Status::Error, cause).outcome(&self.id, "", action));
                    return Ok(());
                }
            }
        }
        let (mut cx, is_pod) = (*cx, cx.request.kind.name == "Pod");
        // Under `applyRules: One`, whether a rule that audits and one that enforces have applied.
        let mut audited = false;
        let mut enforced = false;
        let rules = || self.policy.rules_of(self.phase);
        let written = rules().filter_map(|rule| Some((rule, rule.variants.first()?)));
        // The commonest request of all need not try the rules for controllers.
        let generated = (!is_pod).then(rules).into_iter().flatten();
        let generated =
            generated.flat_map(|rule| rule.variants.iter().skip(1).map(move |it| (rule, it)));
        for (rule, variant) in written.chain(generated) {
            let object = if cx.object.is_null() { cx.request.old_object } else { cx.object };
            let candidate = Candidate {
                cx: &cx,
                object,
                operation: cx.request.operation,
                user: User::OfRequest,
            };
            if cx.focus.and_then(|focus| focus.rule).is_some_and(|only| *only != *variant.name) {
                continue;
            }
            cx.trace.begin(&self.id, &variant.name);
            let mark = cx.trace.mark();
            // A deletion is a trigger only for a rule that names it.
            if self.phase == Phase::Background
                && !variant.matching.triggers().iter().any(|it| it.admits(cx.request))
            {
                continue;
            }
            let selected = variant.selects(&candidate).caught()?;
            if selected == Ok(false) {
                // Nobody asks why a rule that was generated for other kinds did not match.
                if cx.trace.is_on()
                    && !variant.template.is_empty()
                    && variant.matching.kinds().all(|it| *it.kind != *cx.request.kind.name)
                {
                    cx.trace.retract(mark);
                }
                continue;
            }
            let enforces = rule.action.enforces_for(&cx).caught()?;
            let denies = *enforces.as_ref().unwrap_or(&rule.action.may_enforce());
            let applied = if denies && self.phase != Phase::Background {
                &mut enforced
            } else {
                &mut audited
            };
            if *applied && self.policy.stops_at_first {
                let text = "applyRules is One, and an earlier rule has applied";
                cx.trace.tell(|| Step::new(Kind::Exclude, text).holds(true));
                continue;
            }
            let started = (self.stage.under(&cx) != Stage::Trigger)
                .then(|| self.id.profile.statistics.start(self.phase))
                .flatten();
            let result =
                selected.map_err(Into::into).and_then(|_| self.judge(rule, variant, &candidate));
            let Some(mut judged) = Judged::or_error(&cx, result)? else { continue };
            self.id.profile.statistics.stop(started, self.phase, &variant.name);
            // A lookup may work later, and a mistake then shows in the record of the work.
            if judged.status == Status::Error
                && self.stage.under(&cx) == Stage::Trigger
                && !matches!(rule.effect, Effect::Broken(_))
            {
                judged = Judged::deferred();
            }
            if let (Err(cause), Status::Fail) = (enforces, judged.status) {
                judged = Judged::new(
                    Status::Error,
                    cx.format(format_args!("{cause}: {}", judged.message))?,
                );
            }
            *applied |= matches!(judged.status, Status::Pass | Status::Fail);
            outcomes.push(self.outcome(&cx, variant, judged, denies)?);
            cx.object = judged.mutated.unwrap_or(cx.object);
        }
        Ok(())
    }

    fn outcome<'a>(
        &'a self,
        cx: &Context<'a>,
        variant: &'a Variant,
        judged: Judged<'a>,
        denies: bool,
    ) -> Result<Outcome<'a>, Halt> {
        let fails_open = judged.deferred && self.policy.failure_policy == FailurePolicy::Ignore
            || self.stage == Stage::Idle;
        let action = if denies && !fails_open { Action::Deny } else { self.policy.audit_action() };
        let outcome = judged.outcome(&self.id, &variant.name, action);
        Ok(match judged.mutated {
            _ if self.phase != Phase::Mutate => outcome,
            _ if self.policy.audits_mutations => cx.withhold(outcome)?,
            Some(_) if self.policy.emits_warnings => Outcome { action: Action::Warn, ..outcome },
            _ => outcome,
        })
    }

    fn subject<'a>(
        &'a self,
        cx: &Context<'a>,
        variant: &Variant,
        operation: Operation,
        [object, old_object]: [Json<'a>; 2],
    ) -> Subject<'a> {
        let confined_to = Some(&*self.id.namespace).filter(|namespace| !namespace.is_empty());
        Subject {
            template: variant.template,
            operation,
            object: object.into(),
            old_object,
            presets: self
                .config
                .test_values
                .as_ref()
                .map_or(Json::Null, |values| values.for_rule(cx, &self.id.name, &variant.name)),
            ..Subject::new(cx, &self.config, &self.globals, confined_to)
        }
    }

    fn judge<'a>(
        &'a self,
        rule: &'a Rule,
        variant: &'a Variant,
        candidate: &Candidate<'_, 'a>,
    ) -> Result<Option<Judged<'a>>> {
        let cx = candidate.cx;
        // Upstream's webhook lets a deletion pass before it evaluates anything of a mutating rule.
        if matches!(rule.effect, Effect::Mutate(_)) && cx.request.operation == Operation::Delete {
            return Ok(None);
        }
        let subject =
            self.subject(cx, variant, cx.request.operation, [cx.object, cx.request.old_object]);
        let judge = |scope: &Scope<'_, 'a>| -> Result<Option<Judged<'a>>> {
            if !matches!(rule.effect, Effect::Broken(_))
                && let Some(skipped) = unmet_preconditions(rule, scope)?
            {
                // To the leader, a skip is an exception, which leaves generated objects alone.
                return Ok(Some(skipped).filter(|_| cx.focus.is_none()));
            }
            let exceptions = self.exceptions_for(rule, variant, candidate)?;
            let partial = |validation: &Validation| {
                validation.is_pod_security()
                    && exceptions.iter().all(|exception| !exception.pod_security.is_empty())
            };
            let excepted = || {
                let names: Vec<_> = exceptions
                    .iter()
                    .map(|exception| format!("{}/{}", exception.id.namespace, exception.id.name))
                    .collect();
                Ok(Some(
                    Judged::new(
                        Status::Skip,
                        cx.format(format_args!(
                            "rule is skipped due to policy exceptions {}",
                            names.join(", ")
                        ))?,
                    )
                    .lifted_by(cx, exceptions.iter().map(|exception| &*exception.id)),
                ))
            };
            match &rule.effect {
                Effect::Validate(validation) if exceptions.is_empty() || partial(validation) => {
                    let judged = validation.evaluate(scope, variant, &[])?;
                    let partial = Vec::from_iter(exceptions.iter().map(|exception| &*exception.id));
                    let eased = |judged: Judged<'a>| judged.eased_by(cx, &partial);
                    if judged.is_none_or(|judged| judged.status != Status::Fail) {
                        return Ok(judged.map(eased));
                    }
                    let excused: Vec<_> =
                        exceptions.iter().flat_map(|exception| &exception.pod_security).collect();
                    let judged = if excused.is_empty() {
                        judged
                    } else {
                        validation.evaluate(scope, variant, &excused)?
                    };
                    if judged.is_some_and(|judged| judged.status == Status::Pass) {
                        return excepted();
                    }
                    if validation.allows_existing
                        && rule.action.enforces
                        && self.failed_before(rule, validation, variant, cx, &excused)?
                    {
                        return Ok(Some(Judged::new(
                            Status::Skip,
                            "skipping the rule evaluation as pre-existing violations are allowed",
                        )));
                    }
                    Ok(judged.map(eased))
                }
                Effect::Mutate(mutation) if exceptions.is_empty() => {
                    let judged = mutation.evaluate(scope)?;
                    if !mutation.is_loop() {
                        render_unused(rule, scope)?;
                    }
                    Ok(Some(judged))
                }
                Effect::Generate(_) | Effect::MutateTargets(_)
                    if exceptions.is_empty() && self.stage.under(cx) != Stage::Work =>
                {
                    match self.stage {
                        Stage::Idle => Err(NOT_RUN.to_owned().into()),
                        _ => Ok(Some(Judged::deferred())),
                    }
                }
                Effect::Generate(generation) if exceptions.is_empty() => {
                    generation.evaluate(scope, &self.id, &variant.name).map(Some)
                }
                Effect::MutateTargets(targeted) if exceptions.is_empty() => {
                    targeted.evaluate(scope).map(Some)
                }
                Effect::Broken(cause) if exceptions.is_empty() => {
                    Ok(Some(Judged::new(Status::Error, cause)))
                }
                _ => excepted(),
            }
        };
        Scope::new(&subject).enter(None, &rule.context, |scope| {
            let mut judged = judge(scope)?;
            judged.iter_mut().try_for_each(|judged| rule.properties.add(scope, judged))?;
            scope.tell_unread();
            Ok(judged)
        })
    }

    /// Conditions of an exception see the object as it is, also under a generated rule.
    #[inline]
    fn exceptions_for<'a>(
        &'a self,
        rule: &'a Rule,
        variant: &Variant,
        candidate: &Candidate<'_, 'a>,
    ) -> Result<Vec<&'a Exception>> {
        let cx = candidate.cx;
        let mut found = Vec::new();
        for exception in
            self.exceptions.iter().filter(|exception| exception.names(&self.key, &variant.name))
        {
            let subject = Subject {
                template: &[],
                ..self.subject(
                    cx,
                    variant,
                    cx.request.operation,
                    [cx.object, cx.request.old_object],
                )
            };
            if Scope::new(&subject)
                .enter(None, &rule.context, |scope| exception.applies(candidate, scope))?
            {
                found.push(&**exception);
            }
        }
        Ok(found)
    }

    /// Whether the old object of an update would have failed this rule when it was created. It is
    /// judged with a context of its own, and an error in that is no failure.
    fn failed_before<'a>(
        &'a self,
        rule: &'a Rule,
        validation: &'a Validation,
        variant: &'a Variant,
        cx: &Context<'a>,
        excused: &[&Exclusion],
    ) -> Result<bool, Halt> {
        let old = cx.request.old_object;
        if cx.request.operation != Operation::Update || old.is_null() {
            return Ok(false);
        }
        // A subresource is never created, so a rule for one does not select the old object.
        let request = cx.arena.alloc(Request { subresource: "", ..*cx.request });
        let created = Context { request, ..*cx };
        let candidate = Candidate {
            cx: &created,
            object: old,
            operation: Operation::Create,
            user: User::Unknown,
        };
        let subject = self.subject(cx, variant, Operation::Create, [old, Json::Null]);
        let mark = cx.trace.mark();
        let judged = Scope::new(&subject).enter(None, &rule.context, |scope| {
            if !variant.selects(&candidate)? {
                return Ok(None);
            }
            validation.evaluate(scope, variant, excused)
        });
        let failed = matches!(judged.caught()?, Ok(Some(Judged { status: Status::Fail, .. })));
        cx.trace.sum_up(mark, || Step::new(Kind::Note, "the old object fails too").holds(failed));
        Ok(failed)
    }
}

/// Upstream fills in every variable of a rule that mutates without `foreach`, needed or not.
fn render_unused<'a>(rule: &'a Rule, scope: &Scope<'_, 'a>) -> Result<()> {
    let mark = scope.cx().trace.mark();
    let rendered = rule.preconditions.render_alternatives(scope);
    rendered
        .and_then(|()| scope.unread_entries().try_for_each(|entry| entry.render(scope)))
        .during(format_args!("variable substitution failed"))?;
    scope.cx().trace.retract(mark);
    Ok(())
}

/// The skip, if the preconditions of the rule do not hold.
fn unmet_preconditions<'a>(rule: &'a Rule, scope: &Scope<'_, 'a>) -> Result<Option<Judged<'a>>> {
    let (met, decisive) = rule
        .preconditions
        .evaluate(scope, Kind::Preconditions)
        .during(format_args!("failed to evaluate preconditions"))?;
    if met {
        return Ok(None);
    }
    let mut message = "preconditions not met";
    for (condition, _) in &decisive {
        if let Ok(text) = condition.message.text(scope).caught()?
            && !text.is_empty()
        {
            message = scope.cx().format(format_args!("{message}; {text}"))?;
        }
    }
    Ok(Some(Judged::new(Status::Skip, message)))
}
