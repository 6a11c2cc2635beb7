//! What the expressions of one evaluation see. Variables and the Namespace are fetched when first read.

use std::cell::{Cell, OnceCell};

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::LookupQuery;
use usher_core::program::Context;
use usher_core::trace::{Kind, Step};

use super::reader::{Expression, Variables, slot};
use crate::cel::{
    AUTHORIZER, Activation, DecidingItem, Error, Evaluated, ImageCall, Program, RESOURCE_CHECK,
    Value, visit, with_result,
};
use crate::pod_controller::as_named_pod;

/// Gives a GlobalContextEntry by name and projection.
pub type Globals<'g, 'a> = &'g dyn Fn(&str, &str) -> Evaluated<'a>;

/// Takes a namespace, and the objects that are to be generated in it.
pub type Generator<'g, 'a> = &'g dyn Fn(&'a str, &'a [Json<'a>]) -> Result<(), Error<'a>>;

/// What a policy knows of images, which its dialect gives.
pub trait Images<'a> {
    /// The variable `images`, `attestors` or `attestations`.
    fn variable(&self, name: &str) -> Result<Json<'a>, Error<'a>>;

    /// The result of a function that reads a registry. It may evaluate expressions in `frame`.
    fn call(&self, frame: &Frame<'_, 'a>, call: ImageCall<'a>) -> Result<Json<'a>, Error<'a>>;
}

/// The values that the expressions of a policy start from.
#[derive(Clone, Copy, Default)]
pub struct Inputs<'i, 'a> {
    /// The variable `object`.
    pub object: Json<'a>,
    /// The variable `oldObject`.
    pub old_object: Json<'a>,
    /// The keys of the Pod template that the objects within `request` are seen through.
    pub template: &'static [&'static str],
    /// The variable `params`. Null if the policy has none.
    pub params: Json<'a>,
    /// What partial exceptions allow.
    pub exceptions: Json<'a>,
    /// Kubernetes hides the Namespace from match conditions.
    pub hides_namespace: bool,
    /// `namespaceObject` in a request about a Namespace. Kyverno gives the stored one.
    pub own_namespace: Json<'a>,
    /// For a namespaced policy, the only namespace that lookups may read.
    pub confined_to: Option<&'a str>,
    /// Answers `globalContext.Get`, in a policy that has it.
    pub globals: Option<Globals<'i, 'a>>,
    /// Present in Kyverno's kinds.
    pub images: Option<&'i dyn Images<'a>>,
    /// Answers `generator.Apply`, in a policy that has it.
    pub generator: Option<Generator<'i, 'a>>,
    /// The variable `ref`.
    pub image_reference: &'a str,
    /// Whether a test suite makes up the answers of services.
    pub has_mocked_services: bool,
}

impl<'a> Inputs<'_, 'a> {
    /// The object and the old object of `cx`, and nothing else.
    pub fn of(cx: &Context<'a>) -> Self {
        Self { object: cx.object, old_object: cx.request.old_object, ..Self::default() }
    }
}

/// Evaluates the expressions of one policy for one request, within one cost budget.
pub struct Frame<'f, 'a> {
    /// The evaluation that it is part of.
    pub cx: &'f Context<'a>,
    inputs: Inputs<'f, 'a>,
    variables: &'a Variables,
    values: &'a [Cell<Option<Evaluated<'a>>>],
    request: OnceCell<Json<'a>>,
    spent: Cell<u64>,
    deciding: Cell<Option<DecidingItem<'a>>>,
}

impl<'f, 'a> Frame<'f, 'a> {
    /// What the validations of one binding may cost together, and again its audit annotations.
    pub(crate) const BUDGET: u64 = 10_000_000;
    const CONDITION_BUDGET: u64 = 2_500_000;
    pub(crate) const EXHAUSTED: &'static str = "validation failed due to running out of cost budget, no further validation rules will be run";

    /// Evaluates nothing yet: each of `variables` is computed when it is first read.
    pub fn new(cx: &'f Context<'a>, variables: &'a Variables, inputs: Inputs<'f, 'a>) -> Self {
        let values = cx.arena.alloc_slice_fill_with(variables.0.len(), |_| Cell::new(None));
        Self {
            cx,
            inputs,
            variables,
            values,
            request: OnceCell::new(),
            spent: Cell::new(0),
            deciding: Cell::new(None),
        }
    }

    /// What has been spent since this was last asked.
    pub(super) fn take_spent(&self) -> u64 {
        self.spent.take()
    }

    /// Evaluates the program of `expression`, and tells it as `kind` under `text`.
    #[inline]
    fn run(
        &self,
        expression: &'a Expression,
        program: &'a Program,
        (kind, text): (Kind, &str),
    ) -> Evaluated<'a> {
        let mark = self.cx.trace.mark();
        let draws = self.cx.draws.get();
        let (value, cost) = program.evaluate(self.cx, self);
        self.spent.update(|spent| spent + cost);
        self.cx.redactor.add_public(&expression.source);
        self.cx.trace.record_parent(mark, || {
            let step = with_result(Step::new(kind, text.trim()), self.cx, value);
            // Of a condition, either answer can be the surprise.
            let is_plain = step.error.is_none()
                && step.holds.is_none_or(|holds| holds && kind == Kind::Validation);
            let marked = Some(expression).filter(|_| !is_plain);
            let deciding = self.deciding.get();
            let whole =
                marked.and_then(|it| it.marked(self.variables)?.explain(self.cx, draws, self));
            self.deciding.set(deciding);
            match whole {
                Some(whole) if whole.holds == step.holds => Step { kind, text: step.text, ..whole },
                _ => step,
            }
        });
        value
    }

    pub(super) fn forget_item(&self) {
        self.deciding.set(None);
    }

    /// The item that has just made `expression` false, if one has.
    pub(super) fn failing_item(&self, expression: &Expression) -> Option<Value<'a>> {
        let item = self.deciding.take()?;
        expression.program.as_ref().ok()?.is_false_for(item).then_some(item.value)
    }

    pub(super) fn record_unread(&self) {
        self.cx.trace.record_unread(self.variables.names());
    }

    /// The value, or the error in Kubernetes' words. An explanation shows it as `kind`.
    #[inline]
    pub(crate) fn evaluate(
        &self,
        expression: &'a Expression,
        kind: Kind,
    ) -> Result<Result<Value<'a>, &'a str>, Halt> {
        let program = match &expression.program {
            Ok(program) => program,
            Err(cause) => {
                return self.cx.format(format_args!("compilation error: {cause}")).map(Err);
            }
        };
        match self.run(expression, program, (kind, &expression.source)) {
            Ok(value) => Ok(Ok(value)),
            Err(Error::Halt(halt)) => Err(halt),
            Err(error) => self
                .cx
                .format(format_args!(
                    "expression '{}' resulted in error: {error}",
                    expression.source
                ))
                .map(Err),
        }
    }

    /// As [`Self::evaluate`], for a value that leaves the language.
    pub fn json(&self, expression: &'a Expression) -> Result<Result<Json<'a>, &'a str>, Halt> {
        self.evaluate(expression, Kind::Expression)?
            .map_or_else(|cause| Ok(Err(cause)), |value| self.export(value))
    }

    pub(super) fn export(&self, value: Value<'a>) -> Result<Result<Json<'a>, &'a str>, Halt> {
        match visit(self.cx, self, value).and_then(|()| value.to_json(self.cx.arena)) {
            Ok(json) => Ok(Ok(json)),
            Err(Error::Halt(halt)) => Err(halt),
            Err(error) => self.cx.format(format_args!("{error}")).map(Err),
        }
    }

    /// False if any condition is, even if another fails; otherwise the errors, if there are any.
    #[inline]
    pub fn meets(&self, conditions: &'a [Expression]) -> Result<Result<bool, &'a str>, Halt> {
        if conditions.is_empty() { Ok(Ok(true)) } else { self.meets_some(conditions) }
    }

    fn meets_some(&self, conditions: &'a [Expression]) -> Result<Result<bool, &'a str>, Halt> {
        let mut errors = Vec::new();
        let mut spent = 0;
        for (position, condition) in conditions.iter().enumerate() {
            match self.evaluate(condition, Kind::Condition)? {
                Ok(Value::Bool(false)) => {
                    for later in conditions.iter().skip(position + 1) {
                        let step = || Step::new(Kind::Condition, later.source.trim());
                        self.cx.trace.record(|| step().unevaluated());
                    }
                    return Ok(Ok(false));
                }
                Ok(_) => {}
                Err(cause) => errors.push(cause),
            }
            spent += self.take_spent();
            if spent > Self::CONDITION_BUDGET {
                return Ok(Err(Self::EXHAUSTED));
            }
        }
        Ok(match errors[..] {
            [] => Ok(true),
            [only] => Err(only),
            _ => Err(self.cx.format(format_args!("[{}]", errors.join(", ")))?),
        })
    }

    fn images(&self) -> Result<&'f dyn Images<'a>, Error<'a>> {
        self.inputs.images.ok_or(Error::Failed("there is no registry to ask here"))
    }

    #[inline(never)]
    fn request_for_template(&self) -> Json<'a> {
        let arena = self.cx.arena;
        let request = self.cx.request;
        [("object", request.object), ("oldObject", request.old_object)].into_iter().fold(
            request.json,
            |json, (key, object)| {
                json.with(
                    arena,
                    key,
                    as_named_pod(arena, object, self.inputs.template, request.namespace),
                )
            },
        )
    }

    #[inline(never)]
    fn namespace(&self) -> Evaluated<'a> {
        let cx = self.cx;
        let name = self.cx.request.namespace;
        if cx.request.is_about_a_namespace() {
            return Ok(self.inputs.own_namespace.into());
        }
        if self.inputs.hides_namespace || name.is_empty() {
            return Ok(Value::Null);
        }
        let query = LookupQuery::Object {
            group: "",
            version: "v1",
            resource: "namespaces",
            namespace: "",
            name,
        };
        match cx
            .lookup
            .get(&query)?
            .and_then(|found| if found.is_null() { Err("not found") } else { Ok(found) })
        {
            Ok(found) => Ok(found.into()),
            Err(cause) => Err(Error::Failed(
                cx.format(format_args!("failed to get the namespace {name}: {cause}"))?,
            )),
        }
    }

    #[inline(never)]
    fn own_variable(&self, index: usize) -> Evaluated<'a> {
        let ((name, expression), known) =
            self.variables.0.get(index).zip(self.values.get(index)).ok_or(Error::NoOverload)?;
        if let Some(value) = known.get() {
            return value;
        }
        let failed = |how: &str, cause: &dyn std::fmt::Display| {
            self.cx
                .format(format_args!("composited variable {name:?} fails to {how}: {cause}"))
                .map_or_else(Error::Halt, Error::Failed)
        };
        let value = expression.program.as_ref().map_err(|cause| failed("compile", cause)).and_then(
            |program| {
                self.run(expression, program, (Kind::Variable, name)).map_err(|error| {
                    if let Error::Halt(_) = error { error } else { failed("evaluate", &error) }
                })
            },
        );
        known.set(Some(value));
        value
    }
}

impl<'a> Activation<'a> for Frame<'_, 'a> {
    fn note(&self, item: DecidingItem<'a>) {
        self.deciding.set(Some(item));
    }

    fn variable(&self, position: usize) -> Evaluated<'a> {
        let arena = self.cx.arena;
        let request = self.cx.request;
        let inputs = &self.inputs;
        Ok(match position {
            slot::OBJECT => inputs.object.into(),
            slot::OLD_OBJECT => inputs.old_object.into(),
            slot::REQUEST if inputs.template.is_empty() => request.json.into(),
            slot::REQUEST => (*self.request.get_or_init(|| self.request_for_template())).into(),
            slot::PARAMS => inputs.params.into(),
            slot::EXCEPTIONS => inputs.exceptions.into(),
            slot::NAMESPACE => self.namespace()?,
            slot::IMAGES => self.images()?.variable("images")?.into(),
            slot::ATTESTORS => self.images()?.variable("attestors")?.into(),
            slot::ATTESTATIONS => self.images()?.variable("attestations")?.into(),
            slot::REFERENCE => Value::String(inputs.image_reference),
            slot::AUTHORIZER => Value::tagged(arena, AUTHORIZER, Value::JsonMap(&[])),
            slot::REQUEST_RESOURCE => {
                let attributes = [
                    ("group", request.resource.group),
                    ("resource", request.resource.name),
                    ("subresource", request.subresource),
                    ("namespace", request.namespace),
                    ("name", request.name),
                ];
                Value::tagged(
                    arena,
                    RESOURCE_CHECK,
                    Json::object(arena, &attributes.map(|(key, text)| (key, Json::String(text))))
                        .into(),
                )
            }
            _ => self.own_variable(position - slot::VARIABLES)?,
        })
    }

    fn global(&self, name: &str, projection: &str) -> Evaluated<'a> {
        self.inputs.globals.ok_or(Error::Failed("there is no global context here"))?(
            name, projection,
        )
    }

    fn image(&self, call: ImageCall<'a>) -> Result<Json<'a>, Error<'a>> {
        self.images()?.call(self, call)
    }

    fn generate(&self, namespace: &'a str, objects: &'a [Json<'a>]) -> Result<(), Error<'a>> {
        let generator = self.inputs.generator.ok_or(Error::Failed("nothing is generated here"))?;
        generator(namespace, objects)
    }

    fn confined_to(&self) -> Option<&'a str> {
        self.inputs.confined_to
    }

    fn has_mocked_services(&self) -> bool {
        self.inputs.has_mocked_services
    }
}
