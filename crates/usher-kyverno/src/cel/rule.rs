//! `validate.cel` and `celPreconditions` in a rule of a ClusterPolicy or a Policy.

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::kinds::plural;
use usher_core::outcome::Status;
use usher_core::request::Request;
use usher_core::spec::Field;
use usher_core::trace::{Kind, Step};
use usher_expr::cel_policy::{
    Annotation, Expression, Frame, Inputs, Misconfigured, ParamKind, ParamRef, Reader, Style,
    Validation, Variables,
};
use usher_expr::pod_controller::as_named_pod;
use usher_expr::reads::Reads;
use usher_expr::schema::Schemas;

use crate::fault::Result;
use crate::judged::Judged;
use crate::rule::Variant;
use crate::variables::Scope;

/// The `validate.cel` of a rule, with its `celPreconditions`.
pub struct CelCheck {
    conditions: Vec<Expression>,
    variables: Variables,
    validations: Vec<Validation>,
    params: Option<(ParamKind, Option<ParamRef>)>,
    /// For a validation without a message of its own.
    message: Box<str>,
    /// Whether every expression compiles. If not, a failure says nothing about the object.
    pub compiles: bool,
}

impl CelCheck {
    pub fn compile(rule: &Field<'_>) -> Self {
        let cel = rule.get("validate").get("cel");
        cel.only(&[
            "expressions",
            "variables",
            "paramKind",
            "paramRef",
            "auditAnnotations",
            "generate",
        ]);
        if cel.get("generate").boolean() == Some(true) {
            cel.get("generate")
                .refuse("usher does not support generating a ValidatingAdmissionPolicy");
        }
        let params = ParamKind::read(&cel.get("paramKind"))
            .map(|kind| (kind, ParamRef::read(&cel.get("paramRef"))));
        if let Some((kind, reference)) = &params {
            cel.get("paramKind").record_lookup(kind.access(reference.as_ref()));
        }
        let mut reader = Reader::new(Style::KyvernoRule { has_params: params.is_some() }, false);
        let variables = reader.variables(&cel.get("variables"));
        // Kyverno compiles these and shows them nowhere.
        Annotation::read_all(&reader, &cel.get("auditAnnotations"));
        Self {
            conditions: reader.conditions(&rule.get("celPreconditions")),
            variables,
            validations: Validation::read_all(&reader, &cel.get("expressions")),
            params,
            message: rule.json.at_path(&["validate", "message"]).text().trim().into(),
            compiles: !reader.has_failed(),
        }
    }

    /// Whether a rule asks who sends the request or what it changes, or never looks at the object.
    /// If so, that the old object fails too shows no violation that existed before.
    pub fn judges_the_request(&self) -> bool {
        let validations = self.validations.iter().map(|validation| &validation.expression);
        let all = self.conditions.iter().chain(self.variables.expressions()).chain(validations);
        let reads: Reads = all.map(Expression::reads).collect();
        let of_request = [&["request", "userInfo"][..], &["authorizer"], &["oldObject"]];
        of_request.iter().any(|path| reads.includes(path)) || !reads.includes(&["object"])
    }

    pub fn check_types(rule: &Field<'_>, schemas: Schemas<'_>) -> Result<(), Halt> {
        let cel = rule.get("validate").get("cel");
        let selection = rule.json.at("match");
        if !cel.is_set() {
            return Ok(());
        }
        let filters = selection
            .at("any")
            .items()
            .iter()
            .chain(selection.at("all").items())
            .chain([&selection]);
        let kinds: Vec<_> = filters
            .flat_map(|filter| filter.at_path(&["resources", "kinds"]).items())
            .map(|kind| kind.text())
            .collect();
        let names: Vec<_> =
            kinds.iter().map(|kind| plural(kind.rsplit('/').next().unwrap_or(kind))).collect();
        let mut resources = Vec::new();
        for (kind, name) in kinds.iter().zip(&names) {
            resources.push(match kind.split('/').collect::<Vec<_>>()[..] {
                [group, version, _] => [group, version, name],
                [version, _] => ["*", version, name],
                _ => ["*", "*", name],
            });
        }
        let style = Style::KyvernoRule { has_params: cel.get("paramKind").is_set() };
        schemas.check_cel(&cel, &rule.get("celPreconditions"), style, &resources)
    }

    /// The message is that of the first validation that fails, and the others are findings.
    pub fn evaluate<'a>(
        &'a self,
        scope: &Scope<'_, 'a>,
        variant: &'a Variant,
    ) -> Result<Judged<'a>> {
        let subject = scope.subject;
        let mut cx = *scope.cx();
        let arena = cx.arena;
        let namespace = cx.request.namespace;
        if subject.operation != cx.request.operation {
            let json =
                cx.request.json.with(arena, "operation", Json::String(subject.operation.as_str()));
            cx.request = arena.alloc(Request { json, ..*cx.request });
        }
        let [object, old_object] = [subject.object.get(), subject.old_object]
            .map(|object| as_named_pod(arena, object, variant.template, namespace));
        let all_params = match &self.params {
            None => vec![Json::Null],
            Some((kind, reference)) => kind
                .collect(reference.as_ref(), &cx, subject.confined_to)?
                .map_err(|(Misconfigured::Policy(cause) | Misconfigured::Binding(cause))| {
                    format!("error in parameterized resource: {cause}")
                })?,
        };
        let mut unmet = 0;
        for &params in &all_params {
            if !params.is_null() {
                cx.trace.record(|| Step::new(Kind::Variable, "params").value(params));
            }
            let inputs = Inputs {
                object,
                old_object,
                params,
                confined_to: subject.confined_to,
                ..Inputs::default()
            };
            let frame = Frame::new(&cx, &self.variables, inputs);
            // Upstream counts an expression without a value as a failure, whatever the failure policy.
            match frame.meets(&self.conditions)? {
                Ok(true) => {}
                Ok(false) => {
                    unmet += 1;
                    continue;
                }
                Err(cause) => return Ok(Judged::new(Status::Fail, cause)),
            }
            let failures = Validation::run_all(&self.validations, &frame)?;
            let mut messages = Vec::new();
            for failure in &failures {
                messages.push(if failure.message.is_none() && !self.message.is_empty() {
                    &*self.message
                } else {
                    failure.text(&frame)?
                });
                messages.extend(failure.finding(&frame)?);
            }
            if let [message, others @ ..] = messages.as_slice() {
                let others: Vec<_> =
                    others.iter().copied().filter(|other| other != message).collect();
                let findings = arena.alloc_slice_copy(&others);
                let failed = Judged::new(Status::Fail, message);
                return Ok(failed.with(scope.cx(), |it| it.findings = findings));
            }
        }
        if unmet > 0 && unmet == all_params.len() {
            return Ok(Judged::new(Status::Skip, "cel preconditions not met"));
        }
        Ok(Judged::new(
            Status::Pass,
            cx.format(format_args!("Validation rule '{}' passed.", variant.name))?,
        ))
    }
}
