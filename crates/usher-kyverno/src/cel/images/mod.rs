//! Runs an ImageValidatingPolicy. While mutating it only pins digests. While validating it demands
//! them, evaluates as a ValidatingPolicy does, and then demands that each image has been verified.

mod functions;
pub mod spec;

use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::dialect::Mode;
use usher_core::json::Json;
use usher_core::lookup::Reuse;
use usher_core::outcome::{Outcome, Status};
use usher_core::program::{Context, Evaluate};
use usher_core::request::Operation;
use usher_core::trace::Tracer;
use usher_expr::cel_policy::{Frame, Inputs};
use usher_expr::pod_controller::pod_path;
use usher_expr::wildcard;

pub use self::functions::ImageFunctions;
use self::spec::ImagePolicy;
use super::run::Runner;
use crate::fault::{Explain, Result};
use crate::images::{self, Unmet, gather, with_second_look};
use crate::judged::Judged;
use crate::variables::Scope;

const MAX_FINDINGS: usize = 10;

/// Pins the images of containers, after all other mutations. It denies nothing: what it cannot pin
/// has no digest when it is validated.
pub struct DigestPinner(pub Runner);

impl Evaluate for DigestPinner {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let cx = &Context { trace: Tracer::default(), ..*cx };
        if let Ok(Some(object)) = self.pin(cx).caught()? {
            let outcome = Outcome::new(&self.0.id, "", Status::Pass);
            outcomes.push(Outcome {
                mutated: Some(object),
                is_provisional: true,
                action: self.0.policy.action,
                ..outcome
            });
        }
        Ok(())
    }

    fn runs_last(&self) -> bool {
        true
    }
}

impl DigestPinner {
    fn pin<'a>(&'a self, cx: &Context<'a>) -> Result<Option<Json<'a>>> {
        let runner = &self.0;
        let Some(template) = runner.select(cx)? else { return Ok(None) };
        let functions =
            ImageFunctions::new(cx, runner.confined_to(), runner.policy.images.as_ref());
        let object = std::cell::Cell::new(cx.object);
        runner.within(cx, template, &runner.policy.body.conditions, &functions, &|_, inputs| {
            let mut wanted = Vec::new();
            for found in images::find_valid(&Scope::new(&runner.subject(cx)), cx.object)?.0 {
                // It is written back as upstream spells it, which the policy must still match.
                let reference = cx.arena.alloc_str(&found.image.reference);
                if found.image.digest.is_empty()
                    && !is_excepted(&inputs, found.written)
                    && functions.matches(reference)? == Ok(true)
                {
                    wanted.push(found);
                }
            }
            let registry = functions.registry();
            let digests = gather(
                wanted.iter().map(|found| registry.digest(&found.image.reference, Reuse::Never)),
            )?;
            for (found, digest) in wanted.iter().zip(digests) {
                digest.iter().for_each(|digest| {
                    object.set(found.replace(cx.arena, object.get(), &found.pinned(digest)))
                });
            }
            Ok(Judged::new(Status::Pass, ""))
        })?;
        Ok(Some(object.get()).filter(|object| !object.is(cx.object)))
    }
}

/// Whether a partial exception names the image.
fn is_excepted(inputs: &Inputs<'_, '_>, image: &str) -> bool {
    inputs
        .exceptions
        .at("allowedImages")
        .items()
        .iter()
        .any(|pattern| wildcard::matches(pattern.text(), image))
}

/// Gives the result of an ImageValidatingPolicy.
pub struct ImageValidator {
    pub runner: Runner,
    pub mode: Mode,
    /// All policies of images that run, any of which may verify an image for this one.
    pub all: Arc<[Runner]>,
}

impl Evaluate for ImageValidator {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let status = |judged: &Option<Judged<'_>>| judged.map_or(Status::Skip, |it| it.status);
        let judged =
            with_second_look(cx, status, |reuse| Judged::or_error(cx, self.judge(cx, reuse)))?;
        outcomes.extend(
            judged.map(|judged| judged.outcome(&self.runner.id, "", self.runner.policy.action)),
        );
        Ok(())
    }
}

/// How the answers about images are taken in one evaluation.
#[derive(Clone, Copy)]
struct Reading {
    reuse: Reuse,
    /// See [`ImageFunctions::passes_errors`].
    passes_errors: bool,
}

impl ImageValidator {
    /// An error may be ignored, so it must not hide a failure. And it must not cause one. So if an image
    /// could not be checked, the policy fails only if it also would had that image passed.
    fn judge<'a>(&'a self, cx: &Context<'a>, reuse: Reuse) -> Result<Option<Judged<'a>>> {
        let (judged, outage) = match self.conclude(cx, Reading { reuse, passes_errors: false })? {
            Some((judged, Some(outage))) if judged.status != Status::Pass => (judged, outage),
            other => return Ok(other.map(|(judged, _)| judged)),
        };
        let quiet = &Context { trace: Tracer::default(), ..*cx };
        Ok(Some(match self.conclude(quiet, Reading { reuse, passes_errors: true }).caught()? {
            Ok(Some((regardless, _))) if regardless.status == Status::Fail => regardless,
            _ if judged.status == Status::Error => judged,
            _ => Judged::new(
                Status::Error,
                cx.format(format_args!("failed to evaluate policy: {outage}"))?,
            ),
        }))
    }

    /// The result, and the first cause for which an image could not be checked.
    fn conclude<'a>(
        &'a self,
        cx: &Context<'a>,
        reading: Reading,
    ) -> Result<Option<(Judged<'a>, Option<String>)>> {
        let Some((judged, functions)) = self.validate(&self.runner, cx, reading)? else {
            return Ok(None);
        };
        let is_required =
            self.runner.policy.images.as_ref().is_some_and(|policy| policy.is_required);
        let attempts = functions.attempts.borrow();
        let mut judged = match judged.status {
            Status::Pass if is_required => {
                let unmet = self.unverified(cx, &functions, reading)?;
                unmet.map_or(Ok(judged), |unmet| {
                    cx.format(format_args!("{unmet}"))
                        .map(|message| Judged::new(unmet.status(), message))
                })?
            }
            Status::Error if self.runner.broken.is_none() => Judged::new(
                Status::Error,
                cx.format(format_args!("failed to evaluate policy: {}", judged.message))?,
            ),
            _ => judged,
        };
        if judged.status == Status::Fail {
            let mut findings = judged.findings.to_vec();
            for unmet in attempts.iter().flat_map(|attempt| &attempt.unmet).take(MAX_FINDINGS) {
                let finding = cx.format(format_args!("{unmet}"))?;
                findings.extend((!findings.contains(&finding)).then_some(finding));
            }
            judged = judged.with(cx, |it| it.findings = cx.arena.alloc_slice_copy(&findings));
        }
        Ok(Some((judged, functions.outage.get().cloned())))
    }

    /// The result of a policy before `required` is applied, and what it has verified.
    fn validate<'a>(
        &self,
        runner: &'a Runner,
        cx: &Context<'a>,
        reading: Reading,
    ) -> Result<Option<(Judged<'a>, ImageFunctions<'a>)>> {
        let (Some(template), Some(policy)) = (runner.select(cx)?, &runner.policy.images) else {
            return Ok(None);
        };
        let mut functions = ImageFunctions::new(cx, runner.confined_to(), Some(policy));
        functions.reuse = reading.reuse;
        functions.passes_errors = reading.passes_errors;
        functions.tag_reuse = if self.mode == Mode::Scan { Reuse::Recent } else { Reuse::Never };
        let judged = runner.within(
            cx,
            template,
            &runner.policy.body.conditions,
            &functions,
            &|frame, inputs| {
                let images = extract(policy, &functions, frame, &inputs)
                    .during(format_args!("failed to evaluate policy"))?;
                functions.images.get_or_init(|| images);
                let Some(unmet) = self.lacks_digest(policy, &functions)? else {
                    return runner.conclude(frame, inputs);
                };
                let unpinned = Judged::new(unmet.status(), cx.format(format_args!("{unmet}"))?);
                // What was stored before the policy has no digest. A failed validation says more.
                let validated = (self.mode == Mode::Scan)
                    .then(|| runner.conclude(frame, inputs))
                    .transpose()?;
                Ok(validated.filter(|it| it.status == Status::Fail).unwrap_or(unpinned))
            },
        )?;
        Ok(Some((judged, functions)))
    }

    /// An image that could not be pinned because its registry is down is an error.
    fn lacks_digest(
        &self,
        policy: &ImagePolicy,
        functions: &ImageFunctions<'_>,
    ) -> Result<Option<Unmet>, Halt> {
        let unpinned =
            functions.matched().filter(|image| policy.verifies_digest && !image.contains('@'));
        let unmet = gather(unpinned.map(|image| {
            let message = format!("image {image} does not have a digest");
            let was_tried = policy.mutates_digest && self.mode != Mode::Scan;
            Ok(
                match was_tried
                    .then(|| functions.registry().digest(image, Reuse::Recent))
                    .transpose()?
                {
                    Some(Err(unmet)) => unmet
                        .worded(|cause| format!("{message}: failed to resolve digest: {cause}")),
                    _ => Unmet::Failure(message),
                },
            )
        }))?;
        let unmet = Unmet::worst(unmet);
        let Some(Unmet::Error(cause)) = &unmet else { return Ok(unmet) };
        functions.outage.get_or_init(|| cause.clone());
        Ok(unmet.filter(|_| !functions.passes_errors))
    }

    /// The first image that neither this policy nor another has verified. A namespace's own policies
    /// do not count for one of the whole cluster.
    fn unverified<'a>(
        &'a self,
        cx: &Context<'a>,
        own: &ImageFunctions<'a>,
        reading: Reading,
    ) -> Result<Option<Unmet>> {
        let is_verified = |functions: &ImageFunctions<'_>, image: &str| {
            functions.attempts.borrow().iter().any(|it| it.image == image && it.verified.is_some())
        };
        let unverified = Vec::from_iter(own.matched().filter(|image| !is_verified(own, image)));
        if unverified.is_empty() {
            return Ok(None);
        }
        let id = &self.runner.id;
        let counts = |other: &&Runner| {
            !Arc::ptr_eq(&other.id, id)
                && (other.id.namespace.is_empty() || other.id.namespace == id.namespace)
        };
        let quiet = &Context { trace: Tracer::default(), ..*cx };
        let others = gather(
            self.all
                .iter()
                .filter(counts)
                .map(|other| self.validate(other, quiet, reading).caught()),
        )?;
        let others =
            Vec::from_iter(others.into_iter().flatten().flatten().map(|(_, functions)| functions));
        let unmet = unverified.into_iter().filter(|image| !others.iter().any(|it| is_verified(it, image))).map(|image| {
            let all = Vec::from_iter([own].into_iter().chain(&others).map(|it| it.attempts.borrow()));
            let attempts = Vec::from_iter(all.iter().flat_map(|it| it.iter()).filter(|it| it.image == image));
            match attempts.iter().flat_map(|it| &it.unmet).find(|it| matches!(it, Unmet::Error(_))) {
                Some(error) => error.clone(),
                None if attempts.is_empty() => Unmet::Failure(format!("image {image} is not verified: no policy performed a signature or attestation check on it")),
                None => Unmet::Failure(format!("image {image} failed signature or attestation verification")),
            }
        });
        Ok(Unmet::worst(unmet))
    }
}

/// The variable `images`: those that the policy is for, by list of containers or by extractor.
fn extract<'a>(
    policy: &'a ImagePolicy,
    functions: &ImageFunctions<'a>,
    frame: &Frame<'_, 'a>,
    inputs: &Inputs<'_, 'a>,
) -> Result<Json<'a>> {
    let cx = frame.cx;
    let spec = pod_path(cx.request.kind.name)
        .map(|template| cx.object.at_path(template).at("spec"))
        .unwrap_or_default();
    let mut lists =
        Vec::from_iter(["containers", "initContainers", "ephemeralContainers"].map(|list| {
            (
                list,
                Vec::from_iter(
                    spec.at(list)
                        .items()
                        .iter()
                        .filter_map(|container| container.at("image").as_str()),
                ),
            )
        }));
    for (name, expression) in
        policy.extractors.iter().filter(|_| cx.request.operation != Operation::Delete)
    {
        let value = frame.json(expression)?.map_err(str::to_owned)?;
        let images = value.items().iter().map(|image| image.as_str()).collect::<Option<Vec<_>>>();
        let images = images
            .filter(|_| matches!(value, Json::Array(_)))
            .ok_or_else(|| format!("the images {name} are no list of strings"))?;
        lists.retain(|(known, _)| *known != &**name);
        lists.push((name, images));
    }
    let mut members = Vec::new();
    for (name, images) in lists {
        let mut matched = Vec::new();
        for image in images.into_iter().filter(|image| !is_excepted(inputs, image)) {
            matched.extend(
                functions.matches(image)?.map_err(str::to_owned)?.then_some(Json::String(image)),
            );
        }
        members.push((name, Json::array(cx.arena, &matched)));
    }
    Ok(Json::object(cx.arena, &members))
}
