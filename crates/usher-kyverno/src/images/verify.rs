//! Runs a rule with `verifyImages`.
//!
//! It runs in both phases, and each verifies for itself. While mutating it resolves each tag once,
//! and pins the digest that it has verified. While validating it gives the rule's result.

use std::cell::OnceCell;

use usher_core::budget::Halt;
use usher_core::dialect::Mode;
use usher_core::json::pointer;
use usher_core::lookup::Reuse;
use usher_core::outcome::{Remarks, Status};
use usher_core::policy::PolicyId;
use usher_core::program::Phase;
use usher_core::trace::{Kind, Step};
use usher_expr::image::Image;
use usher_expr::wildcard;
use usher_images::question::SecretName;

use super::evidence::Inspection;
use super::marks::{self, Mark, Marks};
use super::{FoundImage, Registry, Unmet, Verdict, find_valid, gather, with_second_look};
use crate::fault::{Explain, Fault, Result};
use crate::judged::Judged;
use crate::spec::{ImageCheck, VerifyImages};
use crate::variables::{Scope, Tree};

/// The reason of a cause in the details of a denial by such a rule.
pub const DENIAL_CAUSE: &str = "FieldValueForbidden";
const MAX_FINDINGS: usize = 10;

/// One rule, for one request in one phase.
pub struct ImageRule<'r, 'a> {
    scope: &'r Scope<'r, 'a>,
    rule: &'a VerifyImages,
    policy: &'a PolicyId,
    name: &'a str,
    phase: Phase,
    mode: Mode,
    /// Each image that an entry is for, with those entries.
    images: Vec<(FoundImage<'a>, Vec<&'a ImageCheck>)>,
    /// Why the first image that is no valid reference is none.
    invalid: Option<&'a str>,
    /// For an update, whether the rule is for the stored object too.
    pub was_subject: bool,
    stored_marks: OnceCell<Marks>,
}

/// What the entries have made of one image.
struct Checked<'a> {
    /// Absent if no entry has attestors.
    verified: Option<Verdict<Passed>>,
    /// Absent if it was not needed.
    digest: Option<Verdict<&'a str>>,
}

#[derive(Clone)]
enum Passed {
    /// With the message.
    Verified(String),
    Skipped,
}

impl Checked<'_> {
    fn status(&self) -> Status {
        self.unmet().map_or(Status::Pass, |unmet| unmet.status())
    }

    fn unmet(&self) -> Option<Unmet> {
        let of_digest = || {
            Some(
                self.digest
                    .clone()?
                    .err()?
                    .worded(|cause| format!("failed to update digest: {cause}")),
            )
        };
        self.verified.clone().and_then(Result::err).or_else(of_digest)
    }
}

fn matches_any<'a>(scope: &Scope<'_, 'a>, patterns: &'a [Tree], reference: &str) -> Result<bool> {
    for tree in patterns {
        let value = tree.render(scope).during(format_args!("failed to substitute variables"))?;
        for pattern in
            value.as_str().into_iter().chain(value.items().iter().map(|item| item.text()))
        {
            scope.cx().budget.charge(wildcard::cost(pattern, reference))?;
            if wildcard::matches(pattern, reference) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Whether `check` is for an image, which may have been pinned since a pattern named its tag.
fn is_for<'a>(
    scope: &Scope<'_, 'a>,
    check: &'a ImageCheck,
    image: &Image,
    reference: &str,
) -> Result<bool> {
    let is_pinned_tag = !image.tag.is_empty() && reference != image.reference_with_tag;
    Ok(matches_any(scope, &check.references, reference)?
        || is_pinned_tag && matches_any(scope, &check.references, &image.reference_with_tag)?)
}

impl<'r, 'a> ImageRule<'r, 'a> {
    /// Nothing if the object has no image that the rule is for.
    pub fn new(
        scope: &'r Scope<'r, 'a>,
        rule: &'a VerifyImages,
        (policy, name): (&'a PolicyId, &'a str),
        phase: Phase,
        mode: Mode,
    ) -> Result<Option<Self>> {
        let mut images = Vec::new();
        let (valid, invalid) = find_valid(scope, scope.cx().object)
            .during(format_args!("failed to extract images"))?;
        for found in valid {
            let mut checks = Vec::new();
            for check in &rule.checks {
                checks.extend(
                    is_for(scope, check, &found.image, &found.image.reference)?.then_some(check),
                );
            }
            images.extend((!checks.is_empty()).then_some((found, checks)));
        }
        if images.is_empty() && invalid.is_none() {
            scope.cx().trace.record(|| {
                Step::new(Kind::Exclude, "no image matches imageReferences").holds(true)
            });
            return Ok(None);
        }
        Ok(Some(Self {
            scope,
            rule,
            policy,
            name,
            phase,
            mode,
            images,
            invalid,
            was_subject: false,
            stored_marks: OnceCell::new(),
        }))
    }

    pub fn evaluate(&self) -> Result<Judged<'a>> {
        let cx = self.scope.cx();
        let each = self.images.iter().map(|(found, checks)| {
            let mark = cx.trace.mark();
            let status = |checked: &Checked<'_>| checked.status();
            let checked =
                with_second_look(cx, status, |reuse| self.check(found, checks, reuse)).caught()?;
            cx.trace.record_parent(mark, || {
                let step =
                    Step::new(Kind::Element, format_args!("image {}", found.image.reference));
                step.answered(checked.as_ref().map(|checked| checked.status() == Status::Pass))
            });
            Ok(checked.unwrap_or_else(|cause| Checked {
                verified: Some(Err(Unmet::Error(cause))),
                digest: None,
            }))
        });
        let checked = gather(each)?;
        let judged =
            if self.phase == Phase::Mutate { self.pin(&checked) } else { self.conclude(&checked) }?;
        match self.invalid {
            // The error may be ignored, so it must not hide a failure.
            Some(cause) if judged.status != Status::Fail => {
                let message = cx.format(format_args!("failed to extract images: {cause}"))?;
                Ok(Judged::new(Status::Error, message).with(cx, |it| it.mutated = judged.mutated))
            }
            _ => Ok(judged),
        }
    }

    /// Upstream pins all images of a rule if one of its entries asks for that.
    fn pins(&self) -> bool {
        self.rule.checks.iter().any(|check| check.mutates_digest)
    }

    fn check(
        &self,
        found: &FoundImage<'a>,
        checks: &[&'a ImageCheck],
        reuse: Reuse,
    ) -> Result<Checked<'a>> {
        let is_unpinned = found.image.digest.is_empty();
        let lacks_digest = is_unpinned && self.demands_digest(checks) && !self.pins();
        if lacks_digest && self.phase == Phase::Validate {
            return Ok(Checked { verified: None, digest: None });
        }
        let is_pinning = self.pins()
            && self.mode != Mode::Scan
            && (self.phase == Phase::Mutate || self.demands_digest(checks));
        let mut verifying = Vec::new();
        let mut is_skipped = false;
        for &check in checks.iter().filter(|check| check.verifies) {
            let skips = matches_any(self.scope, &check.skipped_references, &found.image.reference)?;
            is_skipped |= skips;
            verifying.extend((!skips).then_some(check));
        }
        // One resolution serves all entries, with the credentials of the first.
        let first = verifying
            .first()
            .or(checks.first())
            .filter(|_| !verifying.is_empty() || is_pinning && is_unpinned);
        let digest = first
            .map(|check| {
                self.registry(check, found)?
                    .digest(&found.image.reference, self.tag_reuse())
                    .map_err(Fault::from)
            })
            .transpose()?;

        let verified = match (&digest, verifying.as_slice()) {
            (None, _) | (_, []) => is_skipped.then_some(Ok(Passed::Skipped)),
            (Some(Err(unmet)), _) => Some(Err(unmet.clone().worded(|cause| {
                format!("failed to verify image {}: {cause}", found.image.reference)
            }))),
            (Some(Ok(digest)), _) => {
                let verdicts = gather(
                    verifying
                        .iter()
                        .map(|check| self.inspect(check, found, digest, reuse).caught()),
                )?;
                let verdicts = Vec::from_iter(
                    verdicts
                        .into_iter()
                        .map(|it| it.unwrap_or_else(|cause| Err(Unmet::Error(cause)))),
                );
                let unmet = Unmet::worst(verdicts.iter().filter_map(|it| it.clone().err()));
                unmet
                    .map(Err)
                    .or(verdicts.into_iter().min_by_key(|it| matches!(it, Ok(Passed::Skipped))))
            }
        };
        let checked = Checked { verified, digest };
        // What is stored and unchanged does not have to wait for its registry to come back.
        let stored = (checked.status() == Status::Error).then(|| self.stored_mark(found)).flatten();
        Ok(stored.map_or(checked, |passed| Checked { verified: Some(Ok(passed)), digest: None }))
    }

    fn inspect(
        &self,
        check: &'a ImageCheck,
        found: &FoundImage<'a>,
        digest: &'a str,
        reuse: Reuse,
    ) -> Result<Verdict<Passed>> {
        let registry = &self.registry(check, found)?;
        let evidence = &*check.evidence.fill(self.scope)?;
        let reuse = if check.uses_cache { reuse } else { Reuse::Never };
        let verdict = Inspection {
            scope: self.scope,
            check,
            evidence,
            registry,
            found,
            digest,
            reuse,
            rule: self.name,
        }
        .run()?;
        // A pattern with a tag no longer matches an image that has been pinned. The requester can write
        // any tag before a digest, so the tag must name that digest.
        let tagged = &found.image.reference_with_tag;
        if verdict.is_err()
            && !found.image.tag.is_empty()
            && matches_any(self.scope, &check.skipped_references, tagged)?
            && registry.digest(tagged, Reuse::Never)?.is_ok_and(|named| named == digest)
        {
            return Ok(Ok(Passed::Skipped));
        }
        Ok(verdict.map(Passed::Verified))
    }

    /// With the object's own pull Secrets before those of the entry.
    fn registry(&self, check: &'a ImageCheck, found: &FoundImage<'a>) -> Result<Registry<'a>> {
        let cx = self.scope.cx();
        let mut registry = Registry::new(
            cx,
            self.scope.subject.confined_to,
            &check.evidence.fill(self.scope)?.credentials,
        );
        let namespace = cx.request.namespace;
        let names = found
            .pull_secrets
            .items()
            .iter()
            .filter_map(|it| it.at("name").as_str())
            .filter(|_| !namespace.is_empty());
        let own = names
            .take(16)
            .map(|name| SecretName { namespace: namespace.to_owned(), name: name.to_owned() });
        registry.credentials.secrets.splice(..0, own);
        Ok(registry)
    }

    /// A tag that is not pinned is resolved once for both webhooks of a write.
    fn tag_reuse(&self) -> Reuse {
        match (self.mode, self.phase) {
            (Mode::Scan, _) => Reuse::Recent,
            _ if self.pins() => Reuse::Never,
            (_, Phase::Mutate) => Reuse::Kept,
            _ => Reuse::Taken,
        }
    }

    /// A scan finds the objects as they were stored, and only verifies.
    fn demands_digest(&self, checks: &[&ImageCheck]) -> bool {
        self.mode != Mode::Scan && checks.iter().any(|check| check.verifies_digest)
    }

    /// What the stored object says of the image, if the update neither changes the image nor brings
    /// the object under the rule. Such an update gains nothing by a forged mark.
    fn stored_mark(&self, found: &FoundImage<'a>) -> Option<Passed> {
        let request = self.scope.cx().request;
        if !self.was_subject
            || pointer::resolve(request.old_object, &found.pointer()).text() != found.written
        {
            return None;
        }
        let marks = self
            .stored_marks
            .get_or_init(|| marks::read(request.old_object, self.policy, self.name));
        match marks.get(&found.image.reference)? {
            Mark::Pass => Some(Passed::Verified(format!("{} is unchanged", found.image.reference))),
            Mark::Skip => Some(Passed::Skipped),
            Mark::Fail => None,
        }
    }

    /// Pins and marks what has passed. The result is provisional unless an image has not.
    fn pin(&self, checked: &[Checked<'a>]) -> Result<Judged<'a>> {
        let cx = self.scope.cx();
        let mut object = cx.object;
        let mut marks = Marks::new();
        let mut is_seen_again = false;
        for ((found, checks), checked) in self.images.iter().zip(checked) {
            let mut reference = found.image.reference.clone();
            let is_pinned = self.pins()
                && found.is_plain
                && found.image.digest.is_empty()
                && checked.status() == Status::Pass;
            if let Some(Ok(digest)) = checked.digest.as_ref().filter(|_| is_pinned) {
                object = found.replace(cx.arena, object, &found.pinned(digest));
                reference = format!(
                    "{}@{digest}",
                    reference.rsplit_once(':').map_or(&*reference, |(name, _)| name)
                );
            }
            for check in checks {
                is_seen_again |= is_for(self.scope, check, &found.image, &reference)?;
            }
            marks.extend(checked.verified.as_ref().map(|verdict| match verdict {
                Ok(Passed::Verified(_)) => (reference, Mark::Pass),
                Ok(Passed::Skipped) => (reference, Mark::Skip),
                Err(_) => (reference, Mark::Fail),
            }));
        }
        if !marks.is_empty() {
            object = marks::write(cx.arena, object, self.policy, self.name, marks);
        }
        let judged = self.denial(checked.iter().map(Checked::unmet))?;
        let is_provisional = judged.is_none() && is_seen_again;
        let judged = judged.map_or_else(|| self.pass(checked), Ok)?;
        Ok(judged.with(cx, |it| {
            it.mutated = Some(object).filter(|object| *object != cx.object);
            it.is_provisional = is_provisional;
        }))
    }

    fn conclude(&self, checked: &[Checked<'a>]) -> Result<Judged<'a>> {
        let unmet = self.images.iter().zip(checked).map(|((found, checks), checked)| {
            let image = &found.image.reference;
            let missing_digest = (found.image.digest.is_empty() && self.demands_digest(checks))
                .then(|| Unmet::Failure(format!("missing digest for {image}")));
            let is_required =
                self.mode != Mode::Scan && checks.iter().any(|check| check.is_required);
            let unverified = (checked.verified.is_none() && is_required)
                .then(|| Unmet::Failure(format!("unverified image {image}")));
            // An image that could not be resolved could not be pinned, and the failure policy decides.
            let unmet = checked.unmet().map(|unmet| match unmet {
                Unmet::Failure(cause) if self.mode == Mode::Serve => {
                    let lead = format!("failed to verify image {image}: ");
                    let cause = cause.strip_prefix(&lead).unwrap_or(&cause);
                    Unmet::Failure(format!("unverified image {image}: {cause}"))
                }
                other => other,
            });
            unmet.or(missing_digest).or(unverified)
        });
        Ok(self.denial(unmet)?.map_or_else(|| self.pass(checked), Ok)?)
    }

    /// The first image that fails gives the message, and the others are findings.
    fn denial(
        &self,
        unmet: impl Iterator<Item = Option<Unmet>>,
    ) -> Result<Option<Judged<'a>>, Halt> {
        let cx = self.scope.cx();
        let mut all = Vec::from_iter(
            self.images.iter().zip(unmet).filter_map(|((found, _), unmet)| Some((found, unmet?))),
        );
        all.sort_by_key(|(_, unmet)| unmet.status() == Status::Error);
        let Some(((found, first), others)) = all.split_first() else { return Ok(None) };
        let findings = others
            .iter()
            .take(MAX_FINDINGS)
            .map(|(found, unmet)| cx.format(format_args!("{}: {unmet}", found.field())));
        let findings = cx.arena.alloc_slice_copy(&gather(findings)?);
        let path = cx.arena.alloc_str(&found.field());
        let judged = Judged::new(first.status(), cx.format(format_args!("{first}"))?);
        Ok(Some(
            judged.with(cx, |it| (it.path, it.findings, it.cause) = (path, findings, DENIAL_CAUSE)),
        ))
    }

    fn pass(&self, checked: &[Checked<'a>]) -> Result<Judged<'a>, Halt> {
        let cx = self.scope.cx();
        let mut messages = Vec::new();
        let mut skipped = Vec::new();
        for ((found, _), checked) in self.images.iter().zip(checked) {
            match &checked.verified {
                Some(Ok(Passed::Verified(message))) => messages.push(&**message),
                Some(Ok(Passed::Skipped)) => skipped.push(&*found.image.reference),
                _ => {}
            }
        }
        let Some(first) = skipped.first() else {
            let is_brief = self.mode == Mode::Serve || messages.is_empty();
            let message =
                if is_brief { "image verified" } else { cx.arena.alloc_str(&messages.join("; ")) };
            return Ok(Judged::new(Status::Pass, message));
        };
        let (status, word) = if messages.is_empty() {
            (Status::Skip, "skipped")
        } else {
            (Status::Pass, "verified")
        };
        let message =
            cx.format(format_args!("image {word}, skipped images: {}", skipped.join(" ")))?;
        let warning = cx.format(format_args!(
            "skipping image reference image {first}, policy {} ruleName {}",
            self.policy.name, self.name
        ))?;
        Ok(Judged::new(status, message).with(cx, |it| {
            it.remarks = Some(cx.arena.alloc(Remarks { warning, ..Remarks::default() }))
        }))
    }
}
