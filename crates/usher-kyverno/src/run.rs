//! Runs the rules of one policy on one request: selection, preconditions, exceptions, the effect.

use std::sync::{Arc, OnceLock};

use usher_core::budget::Halt;
use usher_core::dialect::Mode;
use usher_core::json::Json;
use usher_core::outcome::{Action, Outcome, Status};
use usher_core::policy::PolicyId;
use usher_core::program::{Context, Evaluate, FailurePolicy, HookClass, Phase, Target};
use usher_core::request::{Operation, Request};
use usher_core::trace::{Kind, Step};
use usher_expr::cel_policy::{Frame, Inputs, NO_VARIABLES};
use usher_expr::pod_security::Exclusion;

use super::config::Config;
use super::context::Globals;
use super::exception::Exception;
use super::fault::{Explain, Result};
use super::images::ImageRule;
use super::judged::Judged;
use super::policy::{Compiled, RuleSet};
use super::rule::{Effect, Rule, Variant};
use super::selection::{Candidate, User};
use super::validate::Validation;
use super::variables::{Scope, Subject};
use crate::background::{BackgroundRule, NOT_RUN};
use crate::spec::VerifyImages;

pub const NOT_IN_ITSELF: &str = "a Namespace is not inside itself";

/// Runs the rules of one phase of a ClusterPolicy or a Policy.
pub struct Runner {
    pub id: Arc<PolicyId>,
    pub policy: Arc<Compiled>,
    pub set: RuleSet,
    /// That of the set.
    pub phase: Phase,
    pub mode: Mode,
    pub class: HookClass,
    /// The policy's own, unless the operator has overridden it.
    pub failure_policy: FailurePolicy,
    /// The last class in which any policy mutates.
    pub last_mutation: Arc<OnceLock<Option<HookClass>>>,
    pub config: Arc<Config>,
    pub globals: Arc<Globals>,
    /// Those that name this policy, and the name that they know it by.
    pub exceptions: Vec<Arc<Exception>>,
    pub key: String,
    /// The requests that the policy's other program answers.
    pub leaves: Arc<[Target]>,
    pub stage: Stage,
    /// Whether it sees the requests of senders whom the ConfigMap excludes. It defers the rules that
    /// [may be excluded](BackgroundRule::may_be_excluded) as skipped, and runs nothing else.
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

/// Whether an exception has expired.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Validity {
    InForce,
    Lapsed,
}

/// For `applyRules: One`: whether a rule of each action has applied.
#[derive(Default)]
struct Applied {
    enforcing: bool,
    auditing: bool,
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
            || !self.config.excludes_sender(cx, self.policy.settings.conditions.is_empty())?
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
        self.phase != Phase::Background && self.failure_policy == FailurePolicy::Fail
    }

    fn runs_last(&self) -> bool {
        self.set == RuleSet::ImagePins
    }

    fn finds_triggers(&self) -> bool {
        self.stage == Stage::Trigger
    }

    fn targets_by_rule<'r>(&'r self) -> Vec<(&'r str, Vec<Target>)> {
        let of_rule =
            |rule: &'r Rule| Some((&*rule.variants.first()?.name, rule.targets().collect()));
        self.policy.rules_of(self.set).filter_map(of_rule).collect()
    }
}

impl Runner {
    fn run_rules<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        if !self.governs(cx) {
            return Ok(());
        }
        match self.meets_conditions(cx)? {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(cause) => {
                let may_deny = self.policy.may_enforce(self.set);
                let action = if may_deny { Action::Deny } else { self.policy.audit_action() };
                outcomes.push(Judged::new(Status::Error, cause).outcome(&self.id, "", action));
                return Ok(());
            }
        }
        let mut cx = *cx;
        let mut applied = Applied::default();
        for (rule, variant) in self.variants_for(cx.request) {
            if let Some((judged, denies)) = self.run_rule(&cx, rule, variant, &mut applied)? {
                outcomes.push(self.outcome(&cx, variant, judged, denies)?);
                cx.object = judged.mutated.unwrap_or(cx.object);
            }
        }
        Ok(())
    }

    /// Whether this program answers for the request, and the policy may see it.
    fn governs(&self, cx: &Context<'_>) -> bool {
        if self.leaves.iter().any(|target| target.admits(cx.request)) {
            return false;
        }
        let is_namespace = (cx.request.kind.group, cx.request.kind.name) == ("", "Namespace");
        if is_namespace && !self.id.namespace.is_empty() {
            cx.trace.record(|| Step::new(Kind::Exclude, NOT_IN_ITSELF).holds(true));
            return false;
        }
        true
    }

    /// The inner error is that of a `matchCondition`.
    fn meets_conditions<'a>(&'a self, cx: &Context<'a>) -> Result<Result<bool, &'a str>, Halt> {
        let conditions = &self.policy.settings.conditions;
        if conditions.is_empty() {
            return Ok(Ok(true));
        }
        let inputs = Inputs { hides_namespace: true, ..Inputs::of(cx) };
        Frame::new(cx, &NO_VARIABLES, inputs).meets(conditions)
    }

    /// The rules as they are written, and then those that are generated for Pod controllers.
    fn variants_for(
        &self,
        request: &Request<'_>,
    ) -> impl Iterator<Item = (&Rule, &Variant)> + use<'_> {
        let rules = || self.policy.rules_of(self.set);
        let written = rules().filter_map(|rule| Some((rule, rule.variants.first()?)));
        // The commonest request of all need not try the rules for controllers.
        let generated = (request.kind.name != "Pod").then(rules).into_iter().flatten();
        written.chain(
            generated.flat_map(|rule| rule.variants.iter().skip(1).map(move |it| (rule, it))),
        )
    }

    /// The result of one rule, and whether a failure of it denies. Nothing if it has no result.
    #[inline]
    fn run_rule<'a>(
        &'a self,
        cx: &Context<'a>,
        rule: &'a Rule,
        variant: &'a Variant,
        applied: &mut Applied,
    ) -> Result<Option<(Judged<'a>, bool)>, Halt> {
        let candidate = Candidate {
            cx,
            object: if cx.object.is_null() { cx.request.old_object } else { cx.object },
            operation: cx.request.operation,
            user: User::OfRequest,
        };
        let selected = self.selects(variant, &candidate).caught()?;
        if selected == Ok(false) {
            return Ok(None);
        }
        let enforces = rule.action.enforces_for(cx).caught()?;
        let denies = *enforces.as_ref().unwrap_or(&rule.action.may_enforce());
        let is_enforced = denies && self.phase != Phase::Background;
        let has_applied = if is_enforced { &mut applied.enforcing } else { &mut applied.auditing };
        if *has_applied && self.policy.settings.stops_at_first {
            let text = "applyRules is One, and an earlier rule has applied";
            cx.trace.record(|| Step::new(Kind::Exclude, text).holds(true));
            return Ok(None);
        }

        let only_finds_triggers = self.stage.under(cx) == Stage::Trigger;
        let statistics = &self.id.profile.statistics;
        let started = (!only_finds_triggers).then(|| statistics.start(self.phase)).flatten();
        let result =
            selected.map_err(Into::into).and_then(|_| self.judge(rule, variant, &candidate));
        let Some(mut judged) = Judged::or_error(cx, result)? else { return Ok(None) };
        statistics.stop(started, self.phase, &variant.name);

        // A lookup may work later, and a mistake then shows in the record of the work.
        if judged.status == Status::Error
            && only_finds_triggers
            && !matches!(rule.effect, Effect::Broken(_))
        {
            judged = Judged::deferred();
        }
        if let (Err(cause), Status::Fail) = (enforces, judged.status) {
            let message = cx.format(format_args!("{cause}: {}", judged.message))?;
            judged = Judged::new(Status::Error, message);
        }
        *has_applied |= matches!(judged.status, Status::Pass | Status::Fail);
        Ok(Some((judged, denies)))
    }

    /// Whether `variant` is for the request. It starts the rule's part of a trace.
    #[inline]
    fn selects(&self, variant: &Variant, candidate: &Candidate<'_, '_>) -> Result<bool> {
        let cx = candidate.cx;
        if cx.focus.and_then(|focus| focus.rule).is_some_and(|only| *only != *variant.name) {
            return Ok(false);
        }
        cx.trace.begin(&self.id, &variant.name);
        let mark = cx.trace.mark();
        // A deletion is a trigger only for a rule that names it.
        if self.phase == Phase::Background
            && !variant.matching.triggers().iter().any(|it| it.admits(cx.request))
        {
            return Ok(false);
        }
        let is_selected = variant.selects(candidate)?;
        // Nobody asks why a rule that was generated for other kinds did not match.
        if !is_selected
            && cx.trace.is_on()
            && !variant.template.is_empty()
            && variant.matching.kinds().all(|it| *it.kind != *cx.request.kind.name)
        {
            cx.trace.retract(mark);
        }
        Ok(is_selected)
    }

    fn outcome<'a>(
        &'a self,
        cx: &Context<'a>,
        variant: &'a Variant,
        judged: Judged<'a>,
        denies: bool,
    ) -> Result<Outcome<'a>, Halt> {
        let fails_open = judged.deferred && self.failure_policy == FailurePolicy::Ignore
            || self.stage == Stage::Idle;
        let action = if denies && !fails_open { Action::Deny } else { self.policy.audit_action() };
        let outcome = judged.outcome(&self.id, &variant.name, action);
        Ok(match judged.mutated {
            _ if self.phase != Phase::Mutate => outcome,
            _ if self.set == RuleSet::ImagePins => {
                Outcome { is_provisional: !self.is_final(&outcome), ..outcome }
            }
            _ if self.policy.settings.audits_mutations => cx.withhold(outcome)?,
            Some(_) if self.policy.settings.emits_warnings => {
                Outcome { action: Action::Warn, ..outcome }
            }
            _ => outcome,
        })
    }

    /// Whether a result for images stands as it is while mutating. The others come again while
    /// validating. That includes a denial if a later webhook may still change the image.
    fn is_final(&self, outcome: &Outcome<'_>) -> bool {
        let denies = outcome.action == Action::Deny
            && self.mode == Mode::Serve
            && self.last_mutation.get().copied().flatten().is_none_or(|last| last <= self.class);
        match outcome.status {
            Status::Pass => !outcome.is_provisional,
            Status::Skip => false,
            Status::Fail => denies,
            Status::Error => denies && self.failure_policy == FailurePolicy::Fail,
        }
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
        let needs_object = matches!(rule.effect, Effect::Mutate(_) | Effect::VerifyImages(_));
        if needs_object && cx.request.operation == Operation::Delete {
            return Ok(None);
        }
        let mut subject =
            self.subject(cx, variant, cx.request.operation, [cx.object, cx.request.old_object]);
        if let Effect::VerifyImages(images) = &rule.effect {
            subject.extractors = Some(&images.extractors);
        }
        Scope::new(&subject).enter(None, &rule.context, |scope| {
            let mut judged = self.judge_in_scope(rule, variant, candidate, scope)?;
            if let Some(failure) = judged.as_mut().filter(|it| it.status == Status::Fail) {
                let lapsed = self.exceptions_for(rule, variant, candidate, Validity::Lapsed);
                for exception in lapsed.caught()?.unwrap_or_default() {
                    *failure = exception.expiry.noted_in(cx, &exception.id, *failure)?;
                }
            }
            judged.iter_mut().try_for_each(|judged| rule.properties.add(scope, judged))?;
            scope.record_unread();
            Ok(judged)
        })
    }

    /// The preconditions, then the exceptions, then the effect.
    #[inline]
    fn judge_in_scope<'a>(
        &'a self,
        rule: &'a Rule,
        variant: &'a Variant,
        candidate: &Candidate<'_, 'a>,
        scope: &Scope<'_, 'a>,
    ) -> Result<Option<Judged<'a>>> {
        let cx = candidate.cx;
        if let Effect::VerifyImages(images) = &rule.effect {
            return self.verify_images(rule, images, variant, candidate, scope);
        }
        if !matches!(rule.effect, Effect::Broken(_))
            && let Some(skipped) = unmet_preconditions(rule, scope)?
        {
            // To the leader, a skip is an exception, which leaves generated objects alone.
            return Ok(Some(skipped).filter(|_| cx.focus.is_none()));
        }
        let exceptions = self.exceptions_for(rule, variant, candidate, Validity::InForce)?;
        let judged = match &rule.effect {
            Effect::Validate(validation) => {
                return self.validate(rule, validation, variant, scope, &exceptions);
            }
            _ if !exceptions.is_empty() => excepted(cx, &exceptions)?,
            Effect::Mutate(mutation) => {
                let judged = mutation.evaluate(scope)?;
                if !mutation.is_loop() {
                    render_unused(rule, scope)?;
                }
                judged
            }
            Effect::Generate(_) | Effect::MutateTargets(_)
                if self.stage.under(cx) != Stage::Work =>
            {
                if self.stage == Stage::Idle {
                    return Err(NOT_RUN.to_owned().into());
                }
                Judged::deferred()
            }
            Effect::Generate(generation) => generation.evaluate(scope, &self.id, &variant.name)?,
            Effect::MutateTargets(targeted) => targeted.evaluate(scope)?,
            Effect::Broken(cause) => Judged::new(Status::Error, cause),
            Effect::VerifyImages(_) => return Ok(None),
        };
        Ok(Some(judged))
    }

    /// An object without an image that the rule is for has no result, whatever its preconditions say.
    #[inline(never)]
    fn verify_images<'a>(
        &'a self,
        rule: &'a Rule,
        images: &'a VerifyImages,
        variant: &'a Variant,
        candidate: &Candidate<'_, 'a>,
        scope: &Scope<'_, 'a>,
    ) -> Result<Option<Judged<'a>>> {
        let images =
            ImageRule::new(scope, images, (&self.id, &variant.name), self.phase, self.mode)?;
        let Some(mut images) = images else { return Ok(None) };
        if let Some(skipped) = unmet_preconditions(rule, scope)? {
            return Ok(Some(skipped));
        }
        images.was_subject = self.was_subject(rule, variant, candidate)?;
        match self.exceptions_for(rule, variant, candidate, Validity::InForce)?.as_slice() {
            [] => images.evaluate().map(Some),
            exceptions => excepted(candidate.cx, exceptions).map(Some),
        }
    }

    /// Whether the request is an update, and the rule is for the stored object too.
    fn was_subject<'a>(
        &'a self,
        rule: &'a Rule,
        variant: &'a Variant,
        candidate: &Candidate<'_, 'a>,
    ) -> Result<bool, Halt> {
        let cx = candidate.cx;
        let old = cx.request.old_object;
        if cx.request.operation != Operation::Update || old.is_null() {
            return Ok(false);
        }
        let subject = self.subject(cx, variant, Operation::Update, [old, old]);
        let mark = cx.trace.mark();
        let applied = Scope::new(&subject).enter(None, &rule.context, |scope| {
            Result::<_>::Ok(
                variant.selects(&Candidate { object: old, ..*candidate })?
                    && unmet_preconditions(rule, scope)?.is_none(),
            )
        });
        cx.trace.retract(mark);
        Ok(applied.caught()? == Ok(true))
    }

    /// Exceptions that each name controls of a Pod Security Standard excuse only those.
    #[inline]
    fn validate<'a>(
        &'a self,
        rule: &'a Rule,
        validation: &'a Validation,
        variant: &'a Variant,
        scope: &Scope<'_, 'a>,
        exceptions: &[&'a Exception],
    ) -> Result<Option<Judged<'a>>> {
        let cx = scope.cx();
        let is_partial =
            |it: &&Exception| validation.is_pod_security() && !it.pod_security.is_empty();
        if !exceptions.iter().all(is_partial) {
            return excepted(cx, exceptions).map(Some);
        }
        let mut judged = validation.evaluate(scope, variant, &[])?;
        if judged.is_some_and(|judged| judged.status == Status::Fail) {
            let excused = Vec::from_iter(exceptions.iter().flat_map(|it| &it.pod_security));
            if !excused.is_empty() {
                judged = validation.evaluate(scope, variant, &excused)?;
            }
            if judged.is_some_and(|judged| judged.status == Status::Pass) {
                return excepted(cx, exceptions).map(Some);
            }
            if validation.allows_existing
                && rule.action.enforces
                && self.failed_before(rule, validation, variant, cx, &excused)?
            {
                let message = crate::EXISTING_VIOLATION;
                return Ok(Some(Judged::new(Status::Skip, message)));
            }
        }
        let partial = Vec::from_iter(exceptions.iter().map(|exception| &*exception.id));
        Ok(judged.map(|judged| judged.eased_by(cx, &partial)))
    }

    /// Conditions of an exception see the object as it is, also under a generated rule.
    #[inline]
    fn exceptions_for<'a>(
        &'a self,
        rule: &'a Rule,
        variant: &Variant,
        candidate: &Candidate<'_, 'a>,
        validity: Validity,
    ) -> Result<Vec<&'a Exception>> {
        let cx = candidate.cx;
        let mut found = Vec::new();
        let named = self.exceptions.iter().filter(|it| it.names(&self.key, &variant.name));
        for exception in
            named.filter(|it| it.expiry.has_passed(cx) == (validity == Validity::Lapsed))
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
        cx.trace.record_parent(mark, || {
            Step::new(Kind::Note, "the old object fails too").holds(failed)
        });
        Ok(failed)
    }
}

/// The skip of a rule that `exceptions` lift.
fn excepted<'a>(cx: &Context<'a>, exceptions: &[&'a Exception]) -> Result<Judged<'a>> {
    let ids = || exceptions.iter().map(|exception| &*exception.id);
    let names = Vec::from_iter(ids().map(|id| format!("{}/{}", id.namespace, id.name))).join(", ");
    let message = cx.format(format_args!("rule is skipped due to policy exceptions {names}"))?;
    Ok(Judged::new(Status::Skip, message).lifted_by(cx, ids()))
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
