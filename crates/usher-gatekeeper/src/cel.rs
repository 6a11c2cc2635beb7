//! The CEL of a template, whose engine is `K8sNativeValidation`.

use usher_core::budget::Halt;
use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::program::{Context, FailurePolicy};
use usher_core::spec::{Field, Severity};
use usher_expr::cel_policy::{Expression, Frame, Inputs, Reader, Style, Validation, Variables};
use usher_expr::schema::Schemas;

use crate::run::Verdict;
use crate::template::known;

/// The variables that each template has before its own.
const RESERVED: Json<'static> = Json::Array(&[
    Json::Object(&[
        ("name", Json::String("anyObject")),
        ("expression", Json::String("object == null ? oldObject : object")),
    ]),
    Json::Object(&[
        ("name", Json::String("params")),
        ("expression", Json::String("params.spec.parameters")),
    ]),
]);

/// The expressions, compiled.
pub struct CelCode {
    variables: Variables,
    conditions: Vec<Expression>,
    validations: Vec<Validation>,
    /// With `Fail`, an error is a violation.
    failure_policy: FailurePolicy,
    pub reads_namespace: bool,
    source: OwnedJson,
}

impl CelCode {
    pub fn compile(source: &Field<'_>) -> Self {
        known(
            source,
            &[
                "failurePolicy",
                "generateVAP",
                "matchCondition",
                "matchConditions",
                "validations",
                "variables",
            ],
        );
        if source.get("matchConditions").is_set() {
            source
                .get("matchConditions")
                .report(Severity::Warning, "Gatekeeper ignores this field; write matchCondition");
        }
        let own = source.get("variables");
        for name in own.items().iter().map(|variable| variable.get("name")) {
            if RESERVED.items().iter().any(|it| it.at("name") == name.json) {
                name.fail("the name is reserved");
            }
        }
        let mut reader = Reader::new(Style::Kubernetes { has_params: true }, false);
        Self {
            variables: reader.variables(&own.holding(RESERVED)).followed_by(reader.variables(&own)),
            conditions: reader.conditions(&source.get("matchCondition")),
            validations: Validation::read_all(&reader, &source.get("validations")),
            failure_policy: FailurePolicy::read(source),
            reads_namespace: source.json.to_string().contains("namespaceObject"),
            source: OwnedJson::new(source.json),
        }
    }

    /// Whether it may do one thing for one kind of object, and another for another.
    pub fn tells_kinds_apart(&self) -> bool {
        self.source.get().to_string().contains(".kind")
    }

    /// Warns at `root` of what does not fit the schemas of `resources`.
    pub fn check_types(
        &self,
        root: &Field<'_>,
        resources: &[[&str; 3]],
        schemas: Schemas<'_>,
    ) -> Result<(), Halt> {
        let arena = &Arena::new();
        let source = self.source.get();
        let variables =
            Json::array(arena, &[RESERVED.items(), source.at("variables").items()].concat());
        let block = root.holding(source.with(arena, "variables", variables));
        schemas.check_cel(
            &block,
            &block.get("matchCondition"),
            Style::Kubernetes { has_params: true },
            resources,
        )
    }

    /// `constraint` has `spec.parameters`, if only as null.
    pub fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        constraint: Json<'a>,
    ) -> Result<Verdict<'a>, Halt> {
        let frame =
            Frame::new(cx, &self.variables, Inputs { params: constraint, ..Inputs::of(cx) });
        let counts_errors = self.failure_policy == FailurePolicy::Fail;
        match frame.meets(&self.conditions)? {
            Ok(true) => {}
            Err(cause) if counts_errors => return Ok(Err(cause)),
            Ok(false) | Err(_) => return Ok(Ok(Vec::new())),
        }
        let failures = Validation::run_all(&self.validations, &frame)?;
        let counted = failures.iter().filter(|failure| counts_errors || !failure.is_error);
        counted.map(|failure| failure.text(&frame)).collect::<Result<_, _>>().map(Ok)
    }
}
