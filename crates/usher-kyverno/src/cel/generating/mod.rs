//! GeneratingPolicy and its namespaced kind. It gives the objects that should exist for a trigger, as a
//! `generate` rule does, and the same controller writes them.

mod objects;
mod template;

use std::cell::RefCell;

use usher_core::access::{Access, Usage};
use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::outcome::{Action, Outcome, Status};
use usher_core::program::{Context, Evaluate, Phase};
use usher_core::request::Operation;
use usher_core::spec::Field;
use usher_expr::cel::{Error, ObjectTypes};
use usher_expr::cel_policy::{
    Annotation, Body, Expression, Frame, Inputs, Matching, Reader, Style,
};

use self::objects::Generated;
use self::template::Template;
use super::CelPolicy;
use super::images::ImageFunctions;
use super::policy::{is_enabled, read_timeout};
use super::run::Runner;
use crate::background::{BackgroundRule, GenerateOptions, NOT_RUN, Reads, shows_in_stored_object};
use crate::fault::{Explain, Fault, Result};
use crate::judged::Judged;
use crate::run::Stage;
use crate::variables::Scope;

/// The `generate` of a GeneratingPolicy.
pub struct Generating {
    steps: Vec<GenerateStep>,
    /// Of all that it can generate.
    types: ObjectTypes,
}

enum GenerateStep {
    Expression(Expression),
    Template(Template),
}

impl GenerateStep {
    fn compile(field: &Field<'_>, reader: &Reader) -> Self {
        let [expression, template] =
            ["expression", "template"].map(|key| field.only(&["expression", "template"]).get(key));
        if expression.is_set() == template.is_set() {
            field.fail("exactly one of expression and template is required");
        }
        if template.is_set() {
            Self::Template(Template::compile(&template, reader))
        } else {
            Self::Expression(reader.expression(&expression, &[]))
        }
    }

    fn expressions(&self) -> Vec<&Expression> {
        match self {
            Self::Expression(expression) => vec![expression],
            Self::Template(template) => template.expressions(),
        }
    }
}

impl CelPolicy {
    pub(super) fn compile_generating(spec: &Field<'_>, is_namespaced: bool) -> Self {
        spec.only(&[
            "auditAnnotations",
            "evaluation",
            "generate",
            "matchConditions",
            "matchConstraints",
            "useServerSideApply",
            "variables",
            "webhookConfiguration",
        ]);
        let evaluation = spec.get("evaluation");
        evaluation.only(&[
            "admission",
            "generateExisting",
            "orphanDownstreamOnPolicyDelete",
            "skipBackgroundRequests",
            "synchronize",
        ]);
        let is_on = |key| is_enabled(&evaluation, key) == Some(true);
        let matching = Matching::read_constraints(&spec.get("matchConstraints"));
        let mut reader = Reader::new(Style::KyvernoGenerating, false);
        let body = Body::read(&mut reader, spec);
        let field = spec.get("generate");
        let steps =
            Vec::from_iter(field.items().iter().map(|it| GenerateStep::compile(it, &reader)));
        if steps.is_empty() {
            field.fail("Required value");
        }
        let of_steps = || steps.iter().flat_map(GenerateStep::expressions);
        if !is_namespaced
            && body
                .variables
                .expressions()
                .chain(of_steps())
                .any(Expression::generates_without_namespace)
        {
            field.fail("generator.Apply takes a namespace and a list of objects");
        }
        let of_templates = steps.iter().filter_map(|step| match step {
            GenerateStep::Template(template) => Some(template.types.clone()),
            GenerateStep::Expression(_) => None,
        });
        let types: ObjectTypes =
            of_templates.chain([body.variables.generated_types(of_steps())]).collect();

        let admission = is_enabled(&evaluation, "admission") != Some(false);
        let triggers = matching.targets();
        let expressions = body.variables.expressions().chain(&body.conditions).chain(of_steps());
        let mut reads = Reads::of(&expressions.map(Expression::reads).collect());
        reads.request |= !admission || !triggers.iter().all(shows_in_stored_object);
        let synchronized = is_on("synchronize");
        let rewritten = triggers.iter().any(|it| it.operations.contains(Operation::Update));
        let accesses = types.accesses(Usage::Generate { synchronized, rewritten }).into_iter();
        let rule = BackgroundRule {
            name: Box::default(),
            generate_options: Some(GenerateOptions {
                synchronized,
                is_deleted_with_rule: synchronized && !is_on("orphanDownstreamOnPolicyDelete"),
                server_side: spec.get("useServerSideApply").boolean() == Some(true),
                is_computed: true,
            }),
            triggers,
            for_existing: is_on("generateExisting"),
            skips_own: evaluation.get("skipBackgroundRequests").boolean() != Some(false),
            reads,
            accesses: accesses.map(|it| Access::from(it).at(field.path())).collect(),
        };
        Self {
            admission,
            timeout_seconds: read_timeout(spec),
            generating: Some(Generating { steps, types }),
            background_rules: vec![rule],
            ..Self::after_admission(Phase::Background, vec![(matching, &[])], body)
        }
    }
}

/// Runs a GeneratingPolicy for a trigger, or tells whether a request is one.
pub struct GeneratingRunner {
    pub runner: Runner,
    pub stage: Stage,
    /// Whether it sees the requests of senders whom the ConfigMap excludes, and defers them as skipped.
    pub records_excluded: bool,
}

impl Evaluate for GeneratingRunner {
    fn finds_triggers(&self) -> bool {
        self.stage == Stage::Trigger
    }

    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let Some(mut judged) = Judged::or_error(cx, self.judge(cx))? else { return Ok(()) };
        // A lookup may work later, and a mistake then shows in the record of the work.
        if judged.status == Status::Error
            && self.stage.under(cx) == Stage::Trigger
            && self.runner.broken.is_none()
        {
            judged = Judged::deferred();
        }
        if self.records_excluded && self.runner.config.excludes_sender(cx, false)? {
            if !judged.deferred {
                return Ok(());
            }
            judged.status = Status::Skip;
        }
        outcomes.push(judged.outcome(&self.runner.id, "", Action::Audit));
        Ok(())
    }
}

impl GeneratingRunner {
    /// To the leader, no result deletes what is synchronized, and a skip leaves it alone.
    fn judge<'a>(&'a self, cx: &Context<'a>) -> Result<Option<Judged<'a>>> {
        let runner = &self.runner;
        let (Some(generating), Some(_)) = (&runner.policy.generating, runner.select(cx)?) else {
            return Ok(None);
        };
        let body = &runner.policy.body;
        let stage = self.stage.under(cx);
        let is_unmatched = std::cell::Cell::new(false);
        let images = ImageFunctions::new(cx, runner.confined_to(), None);
        let mut judged = runner.within(cx, &[], &[], &images, &|frame, inputs| {
            let may_look_up = || body.conditions.iter().any(|it| it.may_look_up(&body.variables));
            match (frame.meets(&body.conditions)?, stage) {
                (Ok(true), Stage::Work) => self.generate(generating, cx, inputs),
                (Ok(true), Stage::Trigger) => Ok(Judged::deferred()),
                (Ok(true), Stage::Idle) => Err(NOT_RUN.to_owned().into()),
                (Err(cause), _) if may_look_up() => Err(cause.to_owned().into()),
                // Upstream has the API server evaluate them, for a webhook that fails open.
                (unmet, _) => {
                    is_unmatched.set(unmet.is_ok() || stage != Stage::Work);
                    Ok(Judged::new(Status::Skip, unmet.err().unwrap_or("skip")))
                }
            }
        })?;
        let is_lifted = judged.remarks.is_some_and(|it| !it.exceptions.is_empty());
        if is_lifted && cx.focus.is_some() {
            judged.status = Status::Skip;
        }
        let is_offline = stage == Stage::Work && cx.focus.is_none();
        Ok(Some(judged).filter(|_| is_offline || !is_unmatched.get()))
    }

    fn generate<'a>(
        &'a self,
        generating: &'a Generating,
        cx: &Context<'a>,
        inputs: Inputs<'_, 'a>,
    ) -> Result<Judged<'a>> {
        let runner = &self.runner;
        let subject = runner.subject(cx);
        let scope = Scope::new(&subject);
        let made = RefCell::new(Generated::default());
        let add = |namespace, object| {
            made.borrow_mut().add(&scope, (&runner.id, &generating.types), namespace, object)
        };
        let generator = |namespace: &'a str, objects: &'a [Json<'a>]| {
            objects.iter().try_for_each(|object| add(namespace, *object)).map_err(|fault| {
                match fault {
                    Fault::Error(cause) => Error::Failed(
                        cx.arena.alloc_str(&format!("failed to generate resources: {cause}")),
                    ),
                    Fault::Halt(halt) => Error::Halt(halt),
                }
            })
        };
        let body = &runner.policy.body;
        let frame =
            Frame::new(cx, &body.variables, Inputs { generator: Some(&generator), ..inputs });
        for step in &generating.steps {
            match step {
                GenerateStep::Expression(expression) => {
                    frame.json(expression)?.map_err(str::to_owned)?;
                }
                GenerateStep::Template(template) => {
                    let objects = template.render(&frame);
                    for object in
                        objects.during(format_args!("failed to render generation template"))?
                    {
                        let named = object
                            .at_path(&["metadata", "namespace"])
                            .as_str()
                            .filter(|it| !it.is_empty());
                        add(named.or(runner.confined_to()).unwrap_or_default(), object)?;
                    }
                }
            }
        }
        let annotations = Annotation::run_all(&body.annotations, &frame)?.map_err(str::to_owned)?;
        Ok(made.take().into_result(&scope, &runner.id).with(cx, |it| it.annotations = annotations))
    }
}
