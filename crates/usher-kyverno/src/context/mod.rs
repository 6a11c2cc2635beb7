//! The `context` of a rule: named values that are computed or looked up when first read.

mod call;
mod global;

pub use global::{Global, Globals};
use usher_core::json::Json;
use usher_core::lookup::LookupQuery;
use usher_expr::api_path;

use super::fault::{Explain, Result};
use super::variables::{Query, Scope, Template, Tree};
use crate::images::Registry;
use crate::spec::{Entry, EntryPath, EntrySource};

impl EntryPath {
    /// On `data`, or else on the variables. The inner error is that of the finished expression.
    fn apply<'a>(
        &'a self,
        scope: &Scope<'_, 'a>,
        entry: &str,
        data: Option<Json<'a>>,
    ) -> Result<Result<Json<'a>, String>> {
        let built;
        let query = match self {
            Self::Fixed(query) => query,
            Self::Templated(template, written) => {
                let source = template.value(scope);
                let source =
                    source.during(format_args!("failed to substitute variables in jmesPath"))?;
                let source = source.as_str().ok_or_else(|| {
                    format!("jmespath value must be a string {entry} {written}: <nil>")
                })?;
                built = Query::build(source, scope)?;
                &built
            }
        };
        let result = data.map_or_else(|| query.evaluate(scope), |data| query.search(scope, data));
        Ok(result.during(format_args!("failed to apply jmespath {}", query.source)).caught()?)
    }
}

impl Entry {
    pub fn is_lookup(&self) -> bool {
        !matches!(self.source, EntrySource::Variable(_))
    }

    /// Whether no request has a say in the value.
    pub fn is_authored(&self) -> bool {
        match &self.source {
            EntrySource::Variable(value) => {
                value.as_ref().is_some_and(|value| value.constant().is_some())
                    && self.path.is_none()
            }
            EntrySource::ConfigMap { namespace, name } => {
                namespace.literal().is_some() && name.literal().is_some()
            }
            EntrySource::Call(_) | EntrySource::Global(_) | EntrySource::Registry(..) => false,
        }
    }

    /// Fails if a `{{ }}` in the value or the default of a variable cannot be resolved.
    pub fn render<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<()> {
        let EntrySource::Variable(value) = &self.source else { return Ok(()) };
        value.iter().chain(&self.default).try_for_each(|tree| tree.render(scope).map(drop))
    }

    pub fn load<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<Json<'a>> {
        let name = &self.name;
        let found = match &self.source {
            EntrySource::Variable(value) => return self.variable(scope, value.as_ref()),
            EntrySource::ConfigMap { namespace, name: map } => config_map(scope, namespace, map)
                .during(format_args!("failed to retrieve config map for context entry {name}"))?,
            EntrySource::Call(call) => match (
                call.send(scope).during(format_args!("failed to fetch data for APICall {name}"))?,
                &self.default,
            ) {
                (Err(_), Some(default)) => return default.render(scope),
                (found, _) => {
                    found.map_err(|cause| format!("failed to fetch data for APICall: {cause}"))
                }
            },
            EntrySource::Registry(reference, credentials) => {
                let image = reference.text(scope).during(format_args!(
                    "failed to substitute variables in context entry {name}"
                ))?;
                let registry = Registry::new(
                    scope.cx(),
                    scope.subject.confined_to,
                    &*credentials.fill(scope)?,
                );
                let metadata = registry.metadata(image)?;
                let data = metadata.map(|metadata| metadata.for_rules(scope.cx()));
                data.map_err(|cause| {
                    format!("failed to fetch image descriptor: {image}, error: {cause}")
                })
            }
            EntrySource::Global(entry) => scope
                .subject
                .globals
                .get(scope, entry.text(scope)?)
                .during(format_args!("failed to marshal APICall data for context entry {name}"))
                .caught()?,
        };
        let data = found.inspect_err(|_| scope.subject.memo.lookup_failed.set(true))?;
        match &self.path {
            Some(path) => path
                .apply(scope, name, Some(data))?
                .during(format_args!("failed to store data for context entry {name}")),
            None => Ok(data),
        }
    }

    fn variable<'a>(&'a self, scope: &Scope<'_, 'a>, value: Option<&'a Tree>) -> Result<Json<'a>> {
        let name = &self.name;
        let render = |tree: Option<&'a Tree>| {
            let rendered = tree.map(|tree| tree.render(scope)).transpose();
            rendered.during(format_args!("failed to substitute variables in context entry {name}"))
        };
        let default = render(self.default.as_ref())?.unwrap_or_default();
        let value = render(value)?;
        let output =
            match self.path.as_ref().map(|path| path.apply(scope, name, value)).transpose()? {
                None => value.unwrap_or(default),
                Some(Err(cause)) if default.is_null() => return Err(cause.into()),
                Some(Err(_)) => default,
                Some(Ok(Json::Null)) if value.is_none() => default,
                Some(Ok(found)) => found,
            };
        if output.is_null() {
            return Err(format!(
                "failed to add context entry for variable {name} since it evaluated to nil"
            )
            .into());
        }
        Ok(output)
    }
}

/// The outer error is the policy's or the request's, and the inner one the lookup's.
fn config_map<'a>(
    scope: &Scope<'_, 'a>,
    namespace: &'a Template,
    name: &'a Template,
) -> Result<Result<Json<'a>, String>> {
    let cx = scope.cx();
    let confined_to = scope.subject.confined_to;
    let templated = namespace.literal().is_none() || name.literal().is_none();
    let text = |template: &'a Template| match template.value(scope)? {
        Json::String(text) => {
            cx.redactor.expect_copies(Json::String(text));
            Result::<_>::Ok(text)
        }
        other => Err(format!("expected string, got {}", other.type_name()).into()),
    };
    let name = text(name)?;
    let namespace = Some(text(namespace)?)
        .filter(|namespace| !namespace.is_empty())
        .or(confined_to)
        .unwrap_or("default");
    let found = match confined_to {
        Some(own) if own != namespace => Err(format!(
            "configMap namespace {namespace:?} is different from policy namespace {own:?}"
        )),
        _ if !api_path::is_name(namespace) || !api_path::is_name(name) => {
            Err("that is no valid name".to_owned())
        }
        _ => cx
            .lookup
            .get(&LookupQuery::ConfigMap { namespace, name, templated })?
            .map_err(str::to_owned),
    };
    Ok(match found {
        Ok(map) => Ok(Json::object(
            cx.arena,
            &[("data", map.at("data")), ("metadata", map.at("metadata"))],
        )),
        Err(cause) => Err(format!("failed to get configmap {namespace}/{name} : {cause}")),
    })
}
