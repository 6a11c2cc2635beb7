//! Runs a policy of `policies.kyverno.io` on one request. It has one result.

use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::outcome::{Action, Outcome, Status};
use usher_core::policy::PolicyId;
use usher_core::program::{Context, Evaluate, FailurePolicy, Phase};
use usher_core::request::{Operation, PAYLOAD_KIND, Request};
use usher_core::trace::{Kind, Step};
use usher_expr::cel::{Error, Value};
use usher_expr::cel_policy::{Annotation, Expression, Frame, Inputs, Validation};
use usher_expr::pod_controller::as_named_pod;

use super::images::ImageFunctions;
use super::{CelException, CelPolicy};
use crate::config::Config;
use crate::context::Globals;
use crate::fault::{Explain, Fault, Result};
use crate::judged::Judged;
use crate::run::{NOT_IN_ITSELF, Stage};
use crate::variables::{Scope, Subject};

/// The variable `exceptions` where none applies.
pub const NO_ALLOWANCES: Json<'static> =
    Json::Object(&[("allowedImages", Json::Array(&[])), ("allowedValues", Json::Array(&[]))]);

/// Runs one policy with its exceptions.
#[derive(Clone)]
pub struct Runner {
    pub id: Arc<PolicyId>,
    pub policy: Arc<CelPolicy>,
    /// The policy's own, unless the operator has overridden it.
    pub failure_policy: FailurePolicy,
    pub broken: Option<String>,
    pub exceptions: Vec<Arc<CelException>>,
    pub config: Arc<Config>,
    pub globals: Arc<Globals>,
}

impl Evaluate for Runner {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let Some(judged) = Judged::or_error(cx, self.judge(cx))? else { return Ok(()) };
        let outcome = judged.outcome(&self.id, "", self.policy.action);
        outcomes.push(if self.policy.action == Action::Warn {
            cx.withhold(outcome)?
        } else {
            outcome
        });
        Ok(())
    }
}

impl Runner {
    /// Whether a trigger that cannot be put on record fails its request.
    pub fn trigger_action(&self, stage: Stage) -> Action {
        let fails = stage == Stage::Trigger && self.failure_policy == FailurePolicy::Fail;
        if fails { Action::Deny } else { Action::Audit }
    }

    /// A Namespace is not inside itself.
    pub fn governs(&self, request: &Request<'_>) -> bool {
        self.id.namespace.is_empty() || !request.is_about_a_namespace()
    }

    /// The keys of the Pod template in the variant that matches, if one does.
    pub fn select(&self, cx: &Context<'_>) -> Result<Option<&'static [&'static str]>> {
        let request = cx.request;
        if request.kind.name == PAYLOAD_KIND {
            return Ok(self.policy.variants.is_empty().then_some(&[]));
        }
        let is_deleted =
            self.policy.phase == Phase::Mutate && request.operation == Operation::Delete;
        if is_deleted || !self.governs(request) {
            let text = if is_deleted { "a deletion is not mutated" } else { NOT_IN_ITSELF };
            cx.trace.record(|| Step::new(Kind::Exclude, text).holds(true));
            return Ok(None);
        }
        for (matching, template) in &self.policy.variants {
            let mark = cx.trace.mark();
            if matching
                .matches(cx)?
                .map_err(str::to_owned)
                .during(format_args!("failed to execute matching"))?
            {
                return Ok(Some(template));
            }
            // Only the variant for the kind of the request has anything to tell.
            if cx.trace.is_on()
                && self.policy.variants.len() > 1
                && !matching.targets().iter().any(|target| target.admits(request))
            {
                cx.trace.retract(mark);
            }
        }
        Ok(None)
    }

    pub fn judge<'a>(&'a self, cx: &Context<'a>) -> Result<Option<Judged<'a>>> {
        let apply = |template| self.apply(cx, template, &self.policy.body.conditions);
        self.select(cx)?.map(apply).transpose()
    }

    pub fn subject<'a>(&'a self, cx: &Context<'a>) -> Subject<'a> {
        Subject::new(cx, &self.config, &self.globals, self.confined_to())
    }

    pub fn confined_to(&self) -> Option<&str> {
        Some(&*self.id.namespace).filter(|namespace| !namespace.is_empty())
    }

    pub fn with_inputs<'a, T>(
        &'a self,
        cx: &Context<'a>,
        run: impl FnOnce(Inputs<'_, 'a>) -> T,
    ) -> T {
        self.with_images(cx, &ImageFunctions::new(cx, self.confined_to(), None), run)
    }

    fn with_images<'a, T>(
        &'a self,
        cx: &Context<'a>,
        images: &ImageFunctions<'a>,
        run: impl FnOnce(Inputs<'_, 'a>) -> T,
    ) -> T {
        let globals = |name: &str, projection: &str| {
            if !self.globals.has(name) && self.config.mocked_entry(cx, name).is_none() {
                return Ok(Value::Null);
            }
            match self.globals.project(&Scope::new(&self.subject(cx)), name, projection) {
                Ok(found) => Ok(found.into()),
                Err(Fault::Error(cause)) => Err(Error::Failed(cx.arena.alloc_str(&cause))),
                Err(Fault::Halt(halt)) => Err(Error::Halt(halt)),
            }
        };
        run(Inputs {
            own_namespace: cx.request.old_object,
            confined_to: self.confined_to(),
            images: Some(images),
            globals: Some(&globals),
            has_mocked_services: self
                .config
                .test_values
                .as_ref()
                .is_some_and(|it| it.mocks_services),
            ..Inputs::of(cx)
        })
    }

    /// The result for an object that is selected.
    pub fn apply<'a>(
        &'a self,
        cx: &Context<'a>,
        template: &'static [&'static str],
        conditions: &'a [Expression],
    ) -> Result<Judged<'a>> {
        let images = ImageFunctions::new(cx, self.confined_to(), None);
        self.within(cx, template, conditions, &images, &|frame, inputs| {
            self.conclude(frame, inputs)
        })
    }

    /// The result of `body`, unless an exception, a mistake in the policy or `conditions` give one first.
    #[inline]
    pub fn within<'a>(
        &'a self,
        cx: &Context<'a>,
        template: &'static [&'static str],
        conditions: &'a [Expression],
        images: &ImageFunctions<'a>,
        body: &impl Fn(&Frame<'_, 'a>, Inputs<'_, 'a>) -> Result<Judged<'a>>,
    ) -> Result<Judged<'a>> {
        self.with_images(cx, images, |inputs| {
            let mut partial = Vec::new();
            let exceptions = match self.excepted(cx, inputs, &mut partial)? {
                Ok(allowances) => allowances,
                Err(excepted) => return Ok(excepted),
            };
            let mut judged =
                self.decide(cx, Inputs { exceptions, template, ..inputs }, conditions, body)?;
            for exception in &self.exceptions {
                if judged.status == Status::Fail
                    && exception.has_lapsed_for(&self.frame_of_exceptions(cx, inputs))?
                {
                    judged = exception.expiry.noted_in(cx, &exception.id, judged)?;
                }
            }
            Ok(judged.eased_by(cx, &partial))
        })
    }

    #[inline]
    fn decide<'a>(
        &'a self,
        cx: &Context<'a>,
        inputs: Inputs<'_, 'a>,
        conditions: &'a [Expression],
        body: &impl Fn(&Frame<'_, 'a>, Inputs<'_, 'a>) -> Result<Judged<'a>>,
    ) -> Result<Judged<'a>> {
        if let Some(cause) = &self.broken {
            return Ok(Judged::new(Status::Error, cause));
        }
        let [object, old_object] =
            [cx.object, cx.request.old_object].map(|it| self.view(cx, inputs.template, it));
        let inputs = Inputs { object, old_object, ..inputs };
        let frame = Frame::new(cx, &self.policy.body.variables, inputs);
        match frame.meets(conditions)? {
            Ok(true) => body(&frame, inputs),
            Err(cause) if self.failure_policy == FailurePolicy::Fail => {
                Err(format!("failed to load context: {cause}").into())
            }
            Ok(false) | Err(_) => Ok(Judged::new(Status::Skip, "skip")),
        }
    }

    /// `object` as the expressions see it.
    #[inline]
    fn view<'a>(
        &self,
        cx: &Context<'a>,
        template: &'static [&'static str],
        object: Json<'a>,
    ) -> Json<'a> {
        let pod = as_named_pod(cx.arena, object, template, cx.request.namespace);
        if self.policy.phase != Phase::Mutate || pod.is(object) {
            return pod;
        }
        // A mutation sees the controller's metadata, with the template's labels and annotations.
        let take = |metadata: Json<'a>, key| match pod.at("metadata").get(key) {
            Some(value) => metadata.with(cx.arena, key, value),
            None => metadata.without(cx.arena, key),
        };
        let keys = ["labels", "annotations", "namespace"];
        pod.with(cx.arena, "metadata", keys.into_iter().fold(object.at("metadata"), take))
    }

    /// Runs the mutations, the validations and the audit annotations.
    pub fn conclude<'a>(
        &'a self,
        frame: &Frame<'_, 'a>,
        inputs: Inputs<'_, 'a>,
    ) -> Result<Judged<'a>> {
        let cx = frame.cx;
        let policy = &*self.policy;
        let template = inputs.template;
        let mut object = cx.object;
        for mutation in &policy.body.mutations {
            let frame = Frame::new(
                cx,
                &policy.body.variables,
                Inputs { object: self.view(cx, template, object), ..inputs },
            );
            object =
                mutation.apply(&frame, object, template, policy.atomics)?.map_err(str::to_owned)?;
        }
        let judged = self.validate(frame)?;
        let annotations = match Annotation::run_all(&policy.body.annotations, frame)? {
            // The error could be ignored, and the failure with it.
            Err(_) if judged.status == Status::Fail => &[],
            annotations => annotations.map_err(str::to_owned)?,
        };
        let mutated = Some(object).filter(|object| !object.is(cx.object) && *object != cx.object);
        if annotations.is_empty() && mutated.is_none() {
            return Ok(judged);
        }
        Ok(judged.with(cx, |it| (it.annotations, it.mutated) = (annotations, mutated)))
    }

    /// The message is that of the first validation that fails, and the others are findings.
    fn validate<'a>(&'a self, frame: &Frame<'_, 'a>) -> Result<Judged<'a>> {
        let mut failures = Validation::run_all(&self.policy.body.validations, frame)?;
        // An error that is ignored must not stand in for a validation that is false.
        if self.failure_policy == FailurePolicy::Ignore {
            failures.sort_by_key(|failure| failure.is_error);
        }
        let mut messages = Vec::new();
        for failure in &failures {
            let unworded = || {
                frame.cx.format(format_args!(
                    "CEL expression validation failed at index {}",
                    failure.index
                ))
            };
            let message = failure.message.map_or_else(unworded, Ok)?;
            // An earlier validation often guards a later one, whose error then tells nothing.
            messages.extend(
                (!messages.contains(&message) && (messages.is_empty() || !failure.is_error))
                    .then_some(message),
            );
            messages.extend(failure.finding(frame)?);
        }
        let (Some(first), [message, others @ ..]) = (failures.first(), messages.as_slice()) else {
            return Ok(Judged::new(Status::Pass, "success"));
        };
        let status = if first.is_error { Status::Error } else { Status::Fail };
        let findings = frame.cx.arena.alloc_slice_copy(others);
        Ok(Judged::new(status, message).with(frame.cx, |it| it.findings = findings))
    }

    fn frame_of_exceptions<'f, 'a>(
        &'a self,
        cx: &'f Context<'a>,
        inputs: Inputs<'f, 'a>,
    ) -> Frame<'f, 'a> {
        Frame::new(cx, &self.policy.body.variables, Inputs { exceptions: NO_ALLOWANCES, ..inputs })
    }

    /// What partial exceptions allow, or the result if one lifts the whole policy. An exception
    /// sees the object as it is, and one that cannot be evaluated excuses nothing.
    fn excepted<'a>(
        &'a self,
        cx: &Context<'a>,
        inputs: Inputs<'_, 'a>,
        partial: &mut Vec<&'a PolicyId>,
    ) -> Result<Result<Json<'a>, Judged<'a>>, Halt> {
        let mut allowances = NO_ALLOWANCES;
        for exception in &self.exceptions {
            if exception.applies(&self.frame_of_exceptions(cx, inputs))? != Ok(true) {
                continue;
            }
            if exception.images.is_empty() && exception.values.is_empty() {
                return Ok(Err(exception.lift(cx, exception.result)?));
            }
            partial.push(&exception.id);
            for (key, more) in
                [("allowedImages", &exception.images), ("allowedValues", &exception.values)]
            {
                let all: Vec<_> = allowances
                    .at(key)
                    .items()
                    .iter()
                    .copied()
                    .chain(more.iter().map(|text| Json::String(text)))
                    .collect();
                allowances = allowances.with(cx.arena, key, Json::array(cx.arena, &all));
            }
        }
        Ok(Ok(allowances))
    }
}
