//! Compiles the expressions of a policy, each in the environment that its place gives it.
//!
//! One that does not compile is refused when the policy is applied. If the policy is loaded anyway,
//! it is an error only where it is evaluated, as upstream has it.

use std::cell::Cell;
use std::sync::{Arc, LazyLock, OnceLock};

use usher_core::access::{ObjectAccess, Usage};
use usher_core::spec::Field;

use crate::cel::{
    AUTHORIZER, Environment, Flavor, Marked, OF_GENERATING_POLICIES, OF_IMAGE_POLICIES,
    ObjectTypes, Program, RESOURCE_CHECK, Record, Type,
};
use crate::reads::Reads;

/// A variable may read the one before it, so this also bounds the recursion.
const MAX_VARIABLES: usize = 100;

/// The positions of the fixed names. The policy's own variables follow them.
pub mod slot {
    pub const OBJECT: usize = 0;
    pub const OLD_OBJECT: usize = 1;
    pub const REQUEST: usize = 2;
    pub const PARAMS: usize = 3;
    pub const NAMESPACE: usize = 4;
    pub const AUTHORIZER: usize = 5;
    pub const REQUEST_RESOURCE: usize = 6;
    pub const EXCEPTIONS: usize = 7;
    pub const IMAGES: usize = 8;
    pub const ATTESTORS: usize = 9;
    pub const ATTESTATIONS: usize = 10;
    pub const REFERENCE: usize = 11;
    pub const VARIABLES: usize = 12;
}

/// Whose rules a policy follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// A ValidatingAdmissionPolicy or a MutatingAdmissionPolicy.
    Kubernetes {
        /// Whether it has a `paramKind`, and so the variable `params`.
        has_params: bool,
    },
    /// `validate.cel` in a rule.
    KyvernoRule {
        /// Whether it has a `paramKind`, and so the variable `params`.
        has_params: bool,
    },
    /// A policy of `policies.kyverno.io`.
    Kyverno,
    /// An ImageValidatingPolicy, which also has `images`, `attestors` and `attestations`.
    KyvernoImages,
    /// A GeneratingPolicy, which also has `generator`.
    KyvernoGenerating,
}

/// One expression of a policy, whether or not it compiles.
pub struct Expression {
    pub(crate) source: Box<str>,
    /// The compiled form, or why there is none.
    pub program: Result<Program, String>,
    flavor: Flavor,
    /// How many of the policy's variables it sees.
    variables: usize,
    marked: OnceLock<Option<Box<Marked>>>,
}

impl Expression {
    /// Whether it calls `generator.Apply` as only a namespaced policy may.
    pub fn generates_without_namespace(&self) -> bool {
        self.program.as_ref().is_ok_and(|it| it.calls_with_one_argument(&OF_GENERATING_POLICIES))
    }

    /// What it reads, less the policy's own variables. One that does not compile reads nothing.
    pub fn reads(&self) -> Reads {
        const NAMES: [&str; slot::VARIABLES] = [
            "object",
            "oldObject",
            "request",
            "params",
            "namespaceObject",
            "authorizer",
            "authorizer",
            "exceptions",
            "images",
            "attestors",
            "attestations",
            "ref",
        ];
        self.program.as_ref().map(|program| program.reads(&NAMES)).unwrap_or_default()
    }

    /// Whether it can ask the cluster, a service or a registry, be it through a variable.
    pub fn may_look_up(&self, variables: &Variables) -> bool {
        self.program.as_ref().is_ok_and(|program| {
            let mut own = (slot::VARIABLES..).take(variables.0.len());
            !program.accesses().is_empty()
                || program.reads_variable(slot::NAMESPACE)
                || own.any(|position| program.reads_variable(position))
        })
    }

    /// For an explanation. The types have been checked, so here every name is dynamic.
    pub(super) fn marked(&self, variables: &Variables) -> Option<&Marked> {
        let compile = || {
            let Reader { environment, .. } =
                Reader::new(Style::Kubernetes { has_params: true }, true);
            let fixed = environment.variables.into_iter().map(|(name, _)| name);
            let own = variables.names().map(|name| format!("variables.{name}").into());
            let names = fixed.chain(own.take(self.variables));
            let variables = names.map(|name| (name, Some(Type::Dyn))).collect();
            let environment =
                Environment { flavor: self.flavor, variables, homogeneous: false, ..environment };
            Marked::compile(&self.source, &environment).map(Box::new)
        };
        self.marked.get_or_init(compile).as_deref()
    }
}

/// A policy's `variables`. Each may read those before it.
#[derive(Default)]
pub struct Variables(pub(super) Vec<(Box<str>, Expression)>);

impl Variables {
    /// These, and then those that the same reader has read next.
    pub fn followed_by(mut self, later: Self) -> Self {
        self.0.extend(later.0);
        self
    }

    /// The expression of each, in order.
    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.0.iter().map(|(_, expression)| expression)
    }

    /// The types of the objects that these variables and `expressions` can hand to `generator.Apply`.
    pub fn generated_types<'e>(
        &self,
        expressions: impl Iterator<Item = &'e Expression>,
    ) -> ObjectTypes {
        let mut values = Vec::<ObjectTypes>::new();
        let mut walk = |expression: &Expression| {
            let variable = |position: usize| {
                let own = position.checked_sub(slot::VARIABLES).and_then(|it| values.get(it));
                own.cloned().unwrap_or(ObjectTypes::ANY)
            };
            let [value, generated] = expression
                .program
                .as_ref()
                .map_or([ObjectTypes::NONE; 2], |program| program.object_types(&variable));
            values.push(value);
            generated
        };
        let of_variables: ObjectTypes = self.expressions().map(&mut walk).collect();
        expressions.map(walk).chain([of_variables]).collect()
    }

    /// In the order of their declaration.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| &**name)
    }
}

/// For expressions that see no `variables`.
pub static NO_VARIABLES: Variables = Variables(Vec::new());

/// Compiles the expressions of one policy or rule.
pub struct Reader {
    environment: Environment,
    generates: bool,
    has_failed: Cell<bool>,
}

static REQUEST: LazyLock<Type> = LazyLock::new(|| request_type(&[]));
static KYVERNO_REQUEST: LazyLock<Type> = LazyLock::new(|| request_type(&["object", "oldObject"]));

fn request_type(objects: &[&'static str]) -> Type {
    let named = |name, last| {
        Type::record(name, ["group", "version", last].map(|field| (field, Type::String)))
    };
    let kind = named("kubernetes.GroupVersionKind", "kind");
    let resource = named("kubernetes.GroupVersionResource", "resource");
    let texts = Type::list(Type::String);
    let user = [
        ("username", Type::String),
        ("uid", Type::String),
        ("groups", texts.clone()),
        ("extra", Type::map(Type::String, texts)),
    ];
    let texts = ["subResource", "requestSubResource", "name", "namespace", "operation"]
        .map(|field| (field, Type::String));
    let others = [
        ("kind", kind.clone()),
        ("requestKind", kind),
        ("resource", resource.clone()),
        ("requestResource", resource),
        ("userInfo", Type::record("kubernetes.UserInfo", user)),
        ("dryRun", Type::Bool),
        ("options", Type::Dyn),
    ];
    Type::record(
        "kubernetes.AdmissionRequest",
        texts.into_iter().chain(others).chain(objects.iter().map(|field| (*field, Type::Dyn))),
    )
}

static NAMESPACE: LazyLock<Type> = LazyLock::new(|| {
    let all = |names: &'static [&str], of: Type| names.iter().map(move |name| (*name, of.clone()));
    let texts = Type::list(Type::String);
    let metadata =
        all(&["name", "generateName", "namespace", "UID", "resourceVersion"], Type::String)
            .chain(all(&["labels", "annotations"], Type::map(Type::String, Type::String)))
            .chain(all(&["creationTimestamp", "deletionTimestamp"], Type::Timestamp))
            .chain(all(&["deletionGracePeriodSeconds", "generation"], Type::Int))
            .chain([("finalizers", texts.clone())]);
    let condition = all(&["status", "type", "message", "reason"], Type::String)
        .chain([("lastTransitionTime", Type::Timestamp)]);
    let status = [
        ("conditions", Type::list(Type::record("kubernetes.NamespaceCondition", condition))),
        ("phase", Type::String),
    ];
    Type::record(
        "kubernetes.Namespace",
        [
            ("metadata", Type::record("kubernetes.NamespaceMetadata", metadata)),
            ("spec", Type::record("kubernetes.NamespaceSpec", [("finalizers", texts)])),
            ("status", Type::record("kubernetes.NamespaceStatus", status)),
        ],
    )
});

/// The type of `Object{}`.
pub fn object_type() -> Type {
    Type::Record(Arc::new(Record { name: "Object".to_owned(), fields: Vec::new(), open: true }))
}

impl Reader {
    /// With `mutation`, expressions may build `Object{}` and `JSONPatch{}`.
    pub fn new(style: Style, mutation: bool) -> Self {
        let has_images = style == Style::KyvernoImages;
        let generates = style == Style::KyvernoGenerating;
        let is_kyverno = style == Style::Kyverno || has_images || generates;
        let by_name = |value| has_images.then(|| Type::map(Type::String, value));
        let opaque = |name: &str| (!is_kyverno).then(|| Type::Opaque(name.into()));
        let exceptions =
            ["allowedImages", "allowedValues"].map(|field| (field, Type::list(Type::String)));
        let variables = [
            ("object", Some(Type::Dyn)),
            ("oldObject", Some(Type::Dyn)),
            ("request", Some(if is_kyverno { KYVERNO_REQUEST.clone() } else { REQUEST.clone() })),
            (
                "params",
                matches!(
                    style,
                    Style::Kubernetes { has_params: true }
                        | Style::KyvernoRule { has_params: true }
                )
                .then_some(Type::Dyn),
            ),
            ("namespaceObject", Some(NAMESPACE.clone())),
            ("authorizer", opaque(AUTHORIZER)),
            ("authorizer.requestResource", opaque(RESOURCE_CHECK)),
            ("exceptions", is_kyverno.then(|| Type::record("libs.Exception", exceptions))),
            ("images", by_name(Type::list(Type::String))),
            ("attestors", by_name(Type::Dyn)),
            ("attestations", by_name(Type::String)),
            ("ref", None),
        ];
        let flavor = if is_kyverno { Flavor::Kyverno } else { Flavor::Kubernetes };
        let variables =
            variables.into_iter().map(|(name, declared)| (name.into(), declared)).collect();
        Self {
            environment: Environment {
                flavor,
                variables,
                mutation,
                homogeneous: !(is_kyverno && mutation || generates),
            },
            generates,
            has_failed: Cell::new(false),
        }
    }

    /// For `matchImageReferences`, whose expressions see `ref` and nothing else.
    pub fn of_image_references() -> Self {
        let mut reader = Self::new(Style::Kyverno, false);
        for (position, (_, declared)) in reader.environment.variables.iter_mut().enumerate() {
            *declared = (position == slot::REFERENCE).then_some(Type::String);
        }
        reader
    }

    /// Whether any expression that was read so far does not compile.
    pub fn has_failed(&self) -> bool {
        self.has_failed.get()
    }

    fn compile(
        &self,
        environment: &Environment,
        field: &Field<'_>,
        results: &[Type],
    ) -> Expression {
        let expression = compile(environment, self.generates, field, results);
        self.has_failed.update(|failed| failed || expression.program.is_err());
        expression
    }

    /// What an audit annotation may give. That of a GeneratingPolicy is checked when it has its value.
    pub(super) fn annotation_types(&self) -> &'static [Type] {
        if self.generates { &[] } else { &[Type::String, Type::Null] }
    }

    pub(super) fn is_kyverno(&self) -> bool {
        self.environment.flavor == Flavor::Kyverno
    }

    /// With the types that schemas give.
    pub(super) fn typed(mut self, object: Type, params: Type) -> Self {
        for (position, known) in
            [(slot::OBJECT, object.clone()), (slot::OLD_OBJECT, object), (slot::PARAMS, params)]
        {
            if let Some((_, Some(declared))) = self.environment.variables.get_mut(position) {
                *declared = known;
            }
        }
        self
    }

    /// The expression at `field`, whose type must be one of `results` if any are given.
    pub fn expression(&self, field: &Field<'_>, results: &[Type]) -> Expression {
        self.compile(&self.environment, field, results)
    }

    /// Kyverno checks the type of a mutation only when it has the value.
    pub(super) fn result(&self, field: &Field<'_>, result: Type) -> Expression {
        let checked = (!self.is_kyverno()).then_some(result);
        self.expression(field, checked.as_slice())
    }

    /// As [`Self::expression`], where the text that comes out must not depend on what the user may do.
    pub(super) fn without_authorizer(&self, field: &Field<'_>, results: &[Type]) -> Expression {
        let mut environment = self.environment.clone();
        environment
            .variables
            .iter_mut()
            .filter(|(name, _)| name.starts_with("authorizer"))
            .for_each(|(_, declared)| *declared = None);
        self.compile(&environment, field, results)
    }

    /// Expressions that are read after this see the variables, and each of those the ones before it.
    pub fn variables(&mut self, field: &Field<'_>) -> Variables {
        if field.json.items().len() > MAX_VARIABLES {
            field.fail(format!("the policy is past the limit of {MAX_VARIABLES} variables"));
        }
        let mut variables = Variables::default();
        for item in field.items().iter().take(MAX_VARIABLES) {
            let name = item.only(&["name", "expression"]).get("name").required_string();
            if name.starts_with(|c: char| c.is_ascii_digit())
                || name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            {
                item.get("name").refuse("name is not a valid CEL identifier");
            }
            let expression = self.expression(&item.get("expression"), &[]);
            let found = expression
                .program
                .as_ref()
                .map_or(Type::Dyn, |program| declared(&program.result, self.environment.flavor));
            self.environment.variables.push((format!("variables.{name}").into(), Some(found)));
            variables.0.push((name.into(), expression));
        }
        variables
    }

    /// Compiles a list of `matchConditions`, each of which must give a boolean.
    pub fn conditions(&self, field: &Field<'_>) -> Vec<Expression> {
        let condition = |item: &Field<'_>| {
            item.only(&["name", "expression"]).get("name").string();
            self.expression(&item.get("expression"), &[Type::Bool])
        };
        field.items().iter().map(condition).collect()
    }
}

/// The type that a variable is known by. Kubernetes forgets any that a schema could not describe.
fn declared(found: &Type, flavor: Flavor) -> Type {
    match found {
        Type::Open => Type::Dyn,
        Type::List(item) => Type::list(declared(item, flavor)),
        Type::Map(key, value) => Type::map(declared(key, flavor), declared(value, flavor)),
        Type::Record(record) if record.name == "object" => found.clone(),
        Type::Optional(_) | Type::Opaque(_) | Type::Record(_) | Type::Kind
            if flavor == Flavor::Kubernetes =>
        {
            Type::Dyn
        }
        other => other.clone(),
    }
}

fn record_lookups(program: &Program, field: &Field<'_>) {
    program.accesses().into_iter().for_each(|access| field.record_lookup(access));
    if program.reads_variable(slot::NAMESPACE) {
        field.record_lookup(ObjectAccess::of_resource(Usage::Get, "", "namespaces"));
    }
}

fn compile(
    environment: &Environment,
    generates: bool,
    field: &Field<'_>,
    results: &[Type],
) -> Expression {
    let source = field.required_string();
    let compiled = Program::compile(source, environment);
    let has_images = matches!(environment.variables.get(slot::IMAGES), Some((_, Some(_))));
    let program =
        compiled.map_err(|error| format!("compilation failed: {error}")).and_then(|program| {
            if let Some(name) = program.calls_any(&OF_IMAGE_POLICIES).filter(|_| !has_images) {
                return Err(format!(
                    "compilation failed: only an ImageValidatingPolicy has {name}"
                ));
            }
            if let Some(name) = program.calls_any(&OF_GENERATING_POLICIES).filter(|_| !generates) {
                return Err(format!("compilation failed: only a GeneratingPolicy has {name}"));
            }
            let found = &program.result;
            match results {
                _ if results.iter().any(|wanted| *found != Type::Open && wanted.is_same(found)) => {
                    Ok(program)
                }
                [] => Ok(program),
                [only] => Err(format!("must evaluate to {only} but got {found}")),
                _ => {
                    let names: Vec<_> = results.iter().map(ToString::to_string).collect();
                    Err(format!("must evaluate to one of [{}] but got {found}", names.join(" ")))
                }
            }
        });
    match &program {
        Err(message) if !source.is_empty() => field.refuse(message),
        Err(_) => {}
        Ok(program) => record_lookups(program, field),
    }
    let flavor = environment.flavor;
    let variables = environment.variables.len() - slot::VARIABLES;
    Expression { source: source.into(), program, flavor, variables, marked: OnceLock::new() }
}
