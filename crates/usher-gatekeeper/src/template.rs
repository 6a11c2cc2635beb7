//! ConstraintTemplate.

use std::sync::Arc;

use usher_core::policy_kind::TemplateDefinition;
use usher_core::request::{Operation, Operations};
use usher_core::spec::{Diagnostics, Field, Severity, breakage};

use usher_expr::names;

use crate::cel::CelCode;
use crate::kinds;
use crate::parameters::Schema;
use crate::rego::RegoCode;

const TARGET: &str = "admission.k8s.gatekeeper.sh";

/// A template, compiled.
pub struct Template {
    /// That of its constraints.
    pub kind: Box<str>,
    pub schema: Schema,
    /// Absent if the kind does not go with the name.
    pub definition: Option<Arc<TemplateDefinition>>,
    /// Those that the webhook asks it about.
    pub operations: Operations,
    /// The error is why it does not compile.
    rego: Option<Result<Arc<RegoCode>, String>>,
    /// Where the Rego stands in the document.
    rego_field: Box<str>,
    cel: Option<Arc<CelCode>>,
}

/// What finds the violations.
pub enum Code {
    Rego(Arc<RegoCode>),
    Cel(Arc<CelCode>),
}

impl Template {
    pub fn compile(name: &str, document: &Field<'_>) -> Self {
        let spec = document.get("spec");
        let definition =
            known(&known(&spec, &["crd", "targets"]).get("crd"), &["spec"]).get("spec");
        let names = known(&definition, &["names", "validation"]).get("names");
        let kind = names.get("kind").required_string();
        let has_sound_names = name == kind.to_lowercase() && names::label(name).is_empty();
        if name == kind.to_lowercase() && !has_sound_names {
            names.get("kind").fail("a kind has at most 63 letters, digits and inner hyphens");
        } else if !has_sound_names {
            document
                .get("metadata")
                .get("name")
                .fail(format!("the name must be the lowercase of the kind {kind}"));
        }
        let is_legacy = !document.json.at("apiVersion").text().ends_with("/v1");
        let schema = Schema::read(&definition.get("validation"), is_legacy);
        let definition = has_sound_names.then(|| kinds::definition(document.json, &schema).into());
        let mut template = Self {
            kind: kind.into(),
            schema,
            definition,
            operations: Operations::ALL,
            rego: None,
            rego_field: Box::default(),
            cel: None,
        };
        match spec.get("targets").items().as_slice() {
            [target] => template.read_target(target),
            _ => spec.get("targets").fail("exactly one target is required"),
        }
        template
    }

    fn read_target(&mut self, target: &Field<'_>) {
        known(target, &["code", "libs", "operations", "rego", "target"])
            .get("target")
            .required_string();
        target.get("target").one_of(&[(TARGET, ())]);
        let operations = target.get("operations");
        if !operations.strings().iter().all(|it| *it == "*") {
            let words = Operation::ALL.map(|it| (it.as_str(), it));
            self.operations =
                operations.items().iter().filter_map(|it| it.one_of(&words)).collect();
        }
        let entries = target.get("code").items();
        let source_of = |engine| {
            let entry = entries.iter().find(|it| {
                it.only(&["engine", "source"]).get("engine").required_string() == engine
            });
            entry.map(|it| it.get("source"))
        };
        self.cel =
            source_of("K8sNativeValidation").map(|source| Arc::new(CelCode::compile(&source)));
        let of_target = Some(target.clone())
            .filter(|it| it.get("rego").string().is_some_and(|text| !text.is_empty()));
        if let Some(source) = of_target.or_else(|| source_of("Rego")) {
            self.rego = Some(self.read_rego(&source));
            self.rego_field = source.path().into();
        }
        if self.rego.is_none() && self.cel.is_none() {
            target.fail("the target has no code for Rego or K8sNativeValidation");
        }
    }

    /// Beside CEL, Rego runs only if it is asked for, so its mistakes are warnings.
    fn read_rego(&self, source: &Field<'_>) -> Result<Arc<RegoCode>, String> {
        let own = Diagnostics::default();
        let code = RegoCode::compile(&source.reporting_to(&own));
        let mistakes = own.into_vec();
        for mistake in &mistakes {
            let severity = if self.cel.is_some() { Severity::Warning } else { mistake.severity };
            source.report_at(mistake.path.clone(), severity, &mistake.message);
        }
        match (code, breakage(&mistakes)) {
            (Some(code), None) => Ok(Arc::new(code)),
            (_, cause) => Err(cause.unwrap_or_default()),
        }
    }

    /// Also where CEL wins.
    pub fn rego(&self) -> Option<&RegoCode> {
        self.rego.as_ref()?.as_deref().ok()
    }

    pub fn cel(&self) -> Option<&CelCode> {
        self.cel.as_deref()
    }

    /// The path in the document of the module at this position.
    pub fn field_of_module(&self, module: usize) -> String {
        let key =
            module.checked_sub(1).map_or("rego".to_owned(), |library| format!("libs[{library}]"));
        format!("{}.{key}", self.rego_field)
    }

    /// As upstream, CEL wins where it has both.
    pub fn code(&self, prefers_rego: bool) -> Result<Code, String> {
        match (&self.rego, &self.cel) {
            (Some(rego), cel) if prefers_rego || cel.is_none() => rego.clone().map(Code::Rego),
            (_, cel) => cel.clone().map(Code::Cel).ok_or_else(|| "it has no code".to_owned()),
        }
    }
}

/// Warns of the keys that are not among `names`. An API server drops them, and templates in use have many.
pub fn known<'f, 'a>(field: &'f Field<'a>, names: &[&str]) -> &'f Field<'a> {
    for (_, member) in field.members().iter().filter(|(key, _)| !names.contains(key)) {
        member.report(Severity::Warning, "unknown field");
    }
    field
}
