//! The `validate` block of a rule: `pattern`, `anyPattern`, `deny`, `foreach`, `podSecurity` and
//! `cel`, with upstream's messages.

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::outcome::Status;
use usher_core::request::Operation;
use usher_core::text::shorten;
use usher_core::trace::{Kind, Step};
use usher_expr::pod_controller::USUAL_TEMPLATE;
use usher_expr::pod_security::{Exclusion, Standard, Violation};

use super::cel::CelCheck;
use super::conditions::Decisive;
use super::fault::{Explain, Result};
use super::judged::Judged;
use super::pattern::{Mismatch, Pattern, Verdict};
use super::rule::Variant;
use super::variables::{Scope, Template};
use crate::spec::{CheckSpec, Conditions, Loop, Manifests, Templated, ValidateSpec};

const MAX_FINDINGS: usize = 10;
const MAX_FOUND_BYTES: usize = 200;

/// A `validate` block with its patterns compiled.
pub struct Validation {
    message: Template,
    check: Check,
    /// Whether an update may go on failing where the old object failed.
    pub allows_existing: bool,
}

enum Check {
    Pattern(Pattern),
    AnyPattern(Vec<Pattern>),
    Deny(Conditions),
    ForEach(Vec<(Loop, Check)>),
    PodSecurity(Box<Standard>),
    Cel(Box<CelCheck>),
    Manifests(Box<Templated<Manifests>>),
}

impl Validation {
    pub fn compile(spec: ValidateSpec, has_preconditions: bool) -> Self {
        let judges_the_object = match &spec.check {
            CheckSpec::Cel(cel) => cel.compiles && !cel.judges_the_request(),
            CheckSpec::Manifests(_) => false,
            _ => true,
        };
        Self {
            message: spec.message,
            // Upstream takes preconditions to be unmet for the old object, even empty ones.
            allows_existing: spec.allows_existing_violations
                && judges_the_object
                && !has_preconditions,
            check: Check::compile(spec.check),
        }
    }

    pub fn is_pod_security(&self) -> bool {
        matches!(self.check, Check::PodSecurity(_))
    }

    /// Whether any request with this operation can fail it.
    pub fn may_fail_for(&self, operation: Operation) -> bool {
        match &self.check {
            Check::Pattern(_)
            | Check::AnyPattern(_)
            | Check::PodSecurity(_)
            | Check::Manifests(_) => operation != Operation::Delete,
            check => check.may_fail_for(operation),
        }
    }

    /// Nothing if the rule has nothing to say, as for a `foreach` over no elements.
    pub fn evaluate<'a>(
        &'a self,
        scope: &Scope<'_, 'a>,
        variant: &'a Variant,
        excused: &[&Exclusion],
    ) -> Result<Option<Judged<'a>>> {
        Run { validation: self, variant, excused }.check(&self.check, scope, None)
    }
}

impl Check {
    fn compile(spec: CheckSpec) -> Self {
        match spec {
            CheckSpec::Pattern(tree) => Self::Pattern(Pattern::compile(tree)),
            CheckSpec::AnyPattern(trees) => {
                Self::AnyPattern(trees.into_iter().map(Pattern::compile).collect())
            }
            CheckSpec::Deny(conditions) => Self::Deny(conditions),
            CheckSpec::ForEach(loops) => Self::ForEach(
                loops.into_iter().map(|(each, check)| (each, Self::compile(check))).collect(),
            ),
            CheckSpec::PodSecurity(standard) => Self::PodSecurity(standard),
            CheckSpec::Cel(cel) => Self::Cel(cel),
            CheckSpec::Manifests(manifests) => Self::Manifests(manifests),
        }
    }

    /// A pattern inside a `foreach` is held against its elements in a deletion too.
    fn may_fail_for(&self, operation: Operation) -> bool {
        match self {
            Self::Deny(conditions) => conditions.may_hold_for(operation),
            Self::ForEach(loops) => loops
                .iter()
                .any(|(each, check)| each.may_run_for(operation) && check.may_fail_for(operation)),
            _ => true,
        }
    }

    fn patterns(&self) -> &[Pattern] {
        match self {
            Self::Pattern(pattern) => std::slice::from_ref(pattern),
            Self::AnyPattern(patterns) => patterns,
            _ => &[],
        }
    }
}

struct Run<'r, 'a> {
    validation: &'a Validation,
    variant: &'a Variant,
    excused: &'r [&'r Exclusion],
}

/// The element that patterns apply to, if they do not apply to the object.
type Scoped<'a> = Option<Json<'a>>;

impl<'a> Run<'_, 'a> {
    fn check(
        &self,
        check: &'a Check,
        scope: &Scope<'_, 'a>,
        element: Scoped<'a>,
    ) -> Result<Option<Judged<'a>>> {
        let deleting = scope.subject.operation == Operation::Delete;
        match check {
            Check::Deny(conditions) => self.deny(conditions, scope).map(Some),
            Check::ForEach(loops) => self.for_each(loops, scope, element),
            Check::Cel(cel) => cel.evaluate(scope, self.variant).map(Some),
            _ if deleting && element.is_none() => {
                // Upstream fills in the variables before it finds that out.
                let rendered = check.patterns().iter().try_for_each(|it| it.render(scope));
                rendered.during(format_args!("variable substitution failed"))?;
                let text = "a deletion has no object to compare";
                scope.cx().trace.record(|| Step::new(Kind::Exclude, text).holds(true));
                Ok(None)
            }
            Check::Pattern(pattern) => self.pattern(pattern, scope, element).map(Some),
            Check::AnyPattern(patterns) => self.any_pattern(patterns, scope, element).map(Some),
            Check::PodSecurity(standard) => self.pod_security(standard, scope).map(Some),
            Check::Manifests(manifests) => manifests.fill(scope)?.evaluate(scope).map(Some),
        }
    }

    fn passed(&self) -> Judged<'a> {
        Judged::new(Status::Pass, &self.variant.passed)
    }

    fn compare(
        &self,
        pattern: &'a Pattern,
        scope: &Scope<'_, 'a>,
        element: Scoped<'a>,
        alternative: Option<usize>,
    ) -> Result<Verdict<'a>> {
        // Upstream moves a rule's own pattern into the template, and none inside a `foreach`.
        let within = if matches!(self.validation.check, Check::ForEach(_)) {
            &[]
        } else {
            self.variant.template
        };
        let trace = scope.cx().trace;
        let mark = scope.cx().trace.mark();
        let verdict = pattern.check(scope, element.unwrap_or(scope.subject.object.get()), within);
        trace.record_parent(mark, || {
            let name = alternative.map(|index| format!("anyPattern[{index}]"));
            let step = Step::new(Kind::Pattern, name.unwrap_or_default());
            match &verdict {
                Ok(Verdict::Skip(_)) => step.unevaluated(),
                other => step.answered(other.as_ref().map(|it| matches!(it, Verdict::Match))),
            }
        });
        verdict.during(format_args!("variable substitution failed"))
    }

    /// The rule's message as a sentence and a space, or upstream's words for one that has no value.
    fn lead(&self, scope: &Scope<'_, 'a>) -> Result<Result<String, String>, Halt> {
        Ok(match self.validation.message.message(scope).caught()? {
            Ok("") => Ok("validation error: ".to_owned()),
            Ok(text) => Ok(format!(
                "validation error: {text}{} ",
                if text.ends_with('.') { "" } else { "." }
            )),
            Err(_) => Err(format!(
                "validation error: variables substitution error in rule {} execution error: ",
                self.variant.name
            )),
        })
    }

    fn pattern(
        &self,
        pattern: &'a Pattern,
        scope: &Scope<'_, 'a>,
        element: Scoped<'a>,
    ) -> Result<Judged<'a>> {
        let cx = scope.cx();
        let name = &self.variant.name;
        let mismatch = match self.compare(pattern, scope, element, None)? {
            Verdict::Match => return Ok(self.passed()),
            Verdict::Skip(cause) => {
                return Ok(Judged::new(Status::Skip, cx.arena.alloc_str(&cause)));
            }
            Verdict::Mismatch(mismatch) => mismatch,
        };
        let Mismatch { path, cause, .. } = &*mismatch;
        let message = match self.lead(scope)? {
            Ok(lead) if path.is_empty() => {
                cx.format(format_args!("{lead}rule {name} execution error: {cause}"))
            }
            Ok(lead) => cx.format(format_args!("{lead}rule {name} failed at path {path}")),
            Err(lead) => cx.format(format_args!("{lead}{cause}")),
        }?;
        let status = if path.is_empty() { Status::Error } else { Status::Fail };
        Ok(located(Judged::new(status, message), scope, element, &mismatch.places)?)
    }

    fn any_pattern(
        &self,
        patterns: &'a [Pattern],
        scope: &Scope<'_, 'a>,
        element: Scoped<'a>,
    ) -> Result<Judged<'a>> {
        let cx = scope.cx();
        let name = &self.variant.name;
        let mut skips = Vec::new();
        let mut mismatches = Vec::new();
        for (index, pattern) in patterns.iter().enumerate() {
            match self.compare(pattern, scope, element, Some(index))? {
                Verdict::Match => {
                    // Upstream fills in the variables of all patterns before it tries any.
                    patterns
                        .iter()
                        .skip(index + 1)
                        .try_for_each(|later| later.render(scope))
                        .during(format_args!("variable substitution failed"))?;
                    return Ok(Judged::new(
                        Status::Pass,
                        cx.format(format_args!(
                            "validation rule '{name}' anyPattern[{index}] passed."
                        ))?,
                    ));
                }
                Verdict::Skip(cause) => {
                    skips.push(format!("rule {name}[{index}] skipped: {cause}"))
                }
                Verdict::Mismatch(mismatch) => mismatches.push((index, mismatch)),
            }
        }
        if mismatches.is_empty() {
            let status = if skips.is_empty() { Status::Pass } else { Status::Skip };
            return Ok(Judged::new(status, cx.arena.alloc_str(&skips.join(" "))));
        }
        let failure = |(index, mismatch): &(usize, Box<Mismatch<'_>>)| match mismatch.path.as_str()
        {
            "" => format!("rule {name}[{index}] failed: {}", mismatch.cause),
            path => format!("rule {name}[{index}] failed at path {path}"),
        };
        let failures = mismatches.iter().map(failure).collect::<Vec<_>>().join(" ");
        let lead = self.lead(scope)?.unwrap_or_else(|lead| lead);
        let places: Vec<_> =
            mismatches.into_iter().flat_map(|(_, mismatch)| mismatch.places).collect();
        Ok(located(
            Judged::new(Status::Fail, cx.format(format_args!("{lead}{failures}"))?),
            scope,
            element,
            &places,
        )?)
    }

    fn deny(&self, conditions: &'a Conditions, scope: &Scope<'_, 'a>) -> Result<Judged<'a>> {
        let (denied, decisive) = conditions
            .evaluate(scope, Kind::Deny)
            .during(format_args!("failed to check deny conditions"))?;
        if !denied {
            return Ok(self.passed());
        }
        let mut parts = Vec::new();
        for message in [&self.validation.message]
            .into_iter()
            .chain(decisive.iter().map(|(condition, _)| &condition.message))
        {
            parts.extend(message.message(scope).caught()?.ok().filter(|text| !text.is_empty()));
        }
        let message = match parts[..] {
            [] => scope
                .cx()
                .format(format_args!("validation error: rule {} failed", self.variant.name))?,
            [only] => only,
            _ => scope.cx().format(format_args!("{}", parts.join("; ")))?,
        };
        let findings = keys_found(scope, &decisive)?;
        Ok(Judged::new(Status::Fail, message).with(scope.cx(), |it| it.findings = findings))
    }

    fn for_each(
        &self,
        loops: &'a [(Loop, Check)],
        scope: &Scope<'_, 'a>,
        outer: Scoped<'a>,
    ) -> Result<Option<Judged<'a>>> {
        let cx = scope.cx();
        let mut applied = false;
        let mut list_error = None;
        for (each, check) in loops {
            let elements = match each.elements(scope).caught()? {
                Ok(elements) => elements,
                Err(cause) if scope.subject.memo.lookup_failed.get() => {
                    return Err(format!("failed to evaluate list: {cause}").into());
                }
                Err(cause) => {
                    // Upstream tells a missing list by these words too, wherever they stand.
                    list_error =
                        list_error.or(Some(cause).filter(|cause| !cause.contains("Unknown key")));
                    continue;
                }
            };
            // The first element that fails gives the verdict, and later ones only add findings.
            let mut failed: Option<Judged<'a>> = None;
            for element in elements {
                let scoped = each
                    .scoped(element.value)
                    .during(format_args!("failed to process foreach"))?
                    .or(outer);
                let body = |scope: &Scope<'_, 'a>| {
                    match each.preconditions.evaluate(scope, Kind::Preconditions).caught()? {
                        Ok((true, _)) => self.check(check, scope, scoped),
                        Err(cause) if scope.subject.memo.lookup_failed.get() => {
                            Err(format!("failed to evaluate preconditions: {cause}").into())
                        }
                        // Upstream passes over an element whose preconditions cannot be evaluated.
                        Ok((false, _)) | Err(_) => Ok(None),
                    }
                };
                let judged = each.judge(scope, element, body, |judged| {
                    let status = judged.as_ref().ok()?.as_ref()?.status;
                    (status != Status::Skip).then_some(status == Status::Pass)
                });
                let Some(mut judged) = Judged::or_error(cx, judged)? else { continue };
                applied |= judged.status == Status::Pass;
                if matches!(judged.status, Status::Fail | Status::Error) {
                    let label = each.label(element);
                    let findings = judged
                        .findings
                        .iter()
                        .map(|finding| cx.format(format_args!("{label}: {finding}")));
                    let mut findings = findings.collect::<Result<Vec<_>, _>>()?;
                    judged.message =
                        cx.format(format_args!("validation failure: {}", judged.message))?;
                    findings.splice(0..0, failed.iter().flat_map(|first| first.findings).copied());
                    let all = cx.arena.alloc_slice_copy(&findings);
                    failed = Some(failed.unwrap_or(judged).with(cx, |it| it.findings = all));
                    if findings.is_empty()
                        || findings.len() >= MAX_FINDINGS
                        || scope.holds_lookups()
                        || each.has_lookups()
                    {
                        break;
                    }
                }
            }
            if failed.is_some() {
                return Ok(failed);
            }
        }
        match list_error {
            Some(cause) if !applied => Err(format!("failed to evaluate list: {cause}").into()),
            _ => Ok(applied.then(|| Judged::new(Status::Pass, "rule passed"))),
        }
    }

    fn pod_security(&self, standard: &Standard, scope: &Scope<'_, 'a>) -> Result<Judged<'a>> {
        let cx = scope.cx();
        let name = &self.variant.name;
        // A custom controller has its template where a Deployment has.
        let is_usual = self.variant.template == USUAL_TEMPLATE;
        let checked = standard.evaluate(
            if is_usual { "Deployment" } else { cx.request.kind.name },
            scope.subject.object.get(),
            self.excused,
            cx.budget,
        )?;
        let violations = checked.during(format_args!("Error while getting new resource"))?;
        violations.iter().for_each(|violation| violation.tell(cx.trace));
        if violations.is_empty() {
            return Ok(Judged::new(
                Status::Pass,
                cx.format(format_args!("Validation rule '{name}' passed."))?,
            ));
        }
        let path =
            cx.arena.alloc_str(violations.iter().find_map(Violation::path).unwrap_or_default());
        let remarks = Some(super::remarks::of_pod_security(scope, standard, &violations));
        let message = cx.format(format_args!("{}", standard.message(name, &violations)))?;
        Ok(Judged::new(Status::Fail, message)
            .with(cx, |it| (it.path, it.remarks) = (path, remarks)))
    }
}

/// `field is value`. Secret data is never shown.
fn finding<'a>(
    scope: &Scope<'_, 'a>,
    field: &str,
    found: Option<Json<'_>>,
) -> Result<&'a str, Halt> {
    let cx = scope.cx();
    match found {
        None => cx.format(format_args!("{field} is not set")),
        Some(value) if cx.redactor.is_secret(value) => cx.format(format_args!("{field} is set")),
        Some(value) => {
            scope.cx().budget.charge_for(value)?;
            cx.format(format_args!("{field} is {}", shorten(&value.to_string(), MAX_FOUND_BYTES)))
        }
    }
}

/// Adds where a pattern failed. What a lookup gave is not shown: the user may have no right to it.
fn located<'a>(
    judged: Judged<'a>,
    scope: &Scope<'_, 'a>,
    element: Scoped<'a>,
    places: &[(String, Option<Json<'a>>)],
) -> Result<Judged<'a>, Halt> {
    let Some((first, _)) = places.first().filter(|_| element.is_none() || !scope.holds_lookups())
    else {
        return Ok(judged);
    };
    let arena = scope.cx().arena;
    let mut findings = Vec::new();
    for (field, found) in places.iter().take(MAX_FINDINGS) {
        let finding = finding(scope, field, *found)?;
        findings.extend((!findings.contains(&finding)).then_some(finding));
    }
    let path = if element.is_none() { arena.alloc_str(first) } else { "" };
    let findings = arena.alloc_slice_copy(&findings);
    Ok(judged.with(scope.cx(), |it| (it.path, it.findings) = (path, findings)))
}

/// The value of each condition's key, where that comes from the request alone.
fn keys_found<'a>(scope: &Scope<'_, 'a>, decisive: &Decisive<'a>) -> Result<&'a [&'a str], Halt> {
    let mut findings = Vec::new();
    for (condition, key) in decisive {
        let shown = |names: Vec<&str>| {
            !scope.holds_lookups() || names.iter().all(|name| *name == "request")
        };
        let operand = [(&condition.key, Some(*key)), (&condition.value, None)]
            .into_iter()
            .find_map(|(tree, known)| Some((tree, tree.sole_query()?, known)));
        let Some((tree, query, known)) = operand.filter(|(_, query, _)| shown(query.root_names()))
        else {
            continue;
        };
        let value = match known {
            Some(value) => Some(value),
            None => {
                let trace = scope.cx().trace;
                let mark = scope.cx().trace.mark();
                let value = tree.render(scope).caught()?.ok();
                trace.retract(mark);
                value
            }
        };
        let finding = finding(scope, &query.source, value)?;
        findings.extend((!findings.contains(&finding)).then_some(finding));
    }
    Ok(scope.cx().arena.alloc_slice_copy(&findings))
}
