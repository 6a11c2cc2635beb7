//! The `context` of a rule: named values that are computed or looked up when first read.

mod address;
mod call;
mod global;

pub use global::{Global, Globals};
use usher_core::access::{Access, ObjectAccess, Usage};
use usher_core::json::Json;
use usher_core::lookup::LookupQuery;
use usher_core::program::Name;
use usher_core::spec::{Field, Severity};
use usher_expr::api_path;

use self::call::CallSpec;
use super::fault::{Explain, Result};
use super::objects::literal_name;
use super::variables::{Query, Scope, Template, Tree};

/// Each entry may read the one before it, so this also bounds the recursion.
const MAX_ENTRIES: usize = 100;

pub struct Entry {
    pub name: Box<str>,
    source: Source,
    /// Applied to what the source gives.
    path: Option<Path>,
    default: Option<Tree>,
}

enum Source {
    /// Without a value, the path reads the rule's variables.
    Variable(Option<Tree>),
    ConfigMap {
        namespace: Template,
        name: Template,
    },
    Call(CallSpec),
    Global(Template),
}

impl Source {
    /// A call notes its own.
    fn access(&self) -> Option<Access> {
        match self {
            Self::Variable(_) | Self::Call(_) => None,
            Self::ConfigMap { namespace, name } => Some(Access::Objects(ObjectAccess {
                namespace: literal_name(namespace.literal()),
                name: literal_name(name.literal()),
                ..ObjectAccess::of_resource(Usage::Get, "", "configmaps")
            })),
            Self::Global(reference) => {
                let name = reference.literal().and_then(|reference| reference.split('.').next());
                Some(Access::GlobalEntry(name.map_or(Name::Any, Name::new)))
            }
        }
    }
}

/// A `jmesPath`, which may hold variables itself.
enum Path {
    Fixed(Query),
    /// With the text as it was written.
    Templated(Template, Box<str>),
}

impl Path {
    fn compile(field: &Field<'_>) -> Option<Self> {
        let template = Template::read(field);
        match template.literal() {
            Some("") => None,
            Some(source) => Some(Self::Fixed(Query::compile(source, field))),
            None => Some(Self::Templated(template, field.json.text().into())),
        }
    }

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
    /// A `variable` without a value is reported with `severity`.
    pub fn compile_all(field: &Field<'_>, severity: Severity) -> Vec<Self> {
        if field.json.items().len() > MAX_ENTRIES {
            field.fail(format!("the context is past the limit of {MAX_ENTRIES} entries"));
        }
        field
            .items()
            .iter()
            .take(MAX_ENTRIES)
            .filter_map(|item| Self::compile(item, severity))
            .collect()
    }

    fn compile(field: &Field<'_>, severity: Severity) -> Option<Self> {
        const SOURCES: [&str; 5] =
            ["variable", "configMap", "apiCall", "globalReference", "imageRegistry"];
        let name = field.only(&[&SOURCES[..], &["name"]].concat()).get("name").required_string();
        let given: Vec<_> =
            SOURCES.into_iter().filter(|source| field.get(source).is_set()).collect();
        let [kind] = given[..] else {
            field.fail(format!("exactly one of {} is required", SOURCES.join(", ")));
            return None;
        };
        let spec = field.get(kind);
        let tree = |key| spec.get(key).is_set().then(|| Tree::compile(&spec.get(key)));
        let named = || {
            spec.get("name").required_string();
            Template::read(&spec.get("name"))
        };
        let source = match kind {
            "variable" => {
                if !spec.only(&["value", "jmesPath", "default"]).get("value").is_set()
                    && !spec.get("jmesPath").is_set()
                {
                    spec.report(
                        severity,
                        "a variable must define a value or a jmesPath expression",
                    );
                }
                Source::Variable(tree("value"))
            }
            "configMap" => Source::ConfigMap {
                namespace: Template::read(&spec.only(&["name", "namespace"]).get("namespace")),
                name: named(),
            },
            "apiCall" => Source::Call(CallSpec::compile(&spec, &["jmesPath", "default"])),
            "globalReference" => {
                spec.only(&["name", "jmesPath"]);
                Source::Global(named())
            }
            _ => {
                spec.fail("usher does not support imageRegistry");
                return None;
            }
        };
        if let Some(access) = source.access() {
            spec.note_lookup(access);
        }
        // Any path with `request.namespace` in it could then lead anywhere.
        if name == "request" {
            field.note_lookup(Access::Anything("redefines the variable request"));
        }
        Some(Self {
            name: name.into(),
            source,
            path: Path::compile(&spec.get("jmesPath")),
            default: tree("default"),
        })
    }

    pub fn is_lookup(&self) -> bool {
        !matches!(self.source, Source::Variable(_))
    }

    /// Whether no request has a say in the value.
    pub fn is_authored(&self) -> bool {
        match &self.source {
            Source::Variable(value) => {
                value.as_ref().is_some_and(|value| value.constant().is_some())
                    && self.path.is_none()
            }
            Source::ConfigMap { namespace, name } => {
                namespace.literal().is_some() && name.literal().is_some()
            }
            Source::Call(_) | Source::Global(_) => false,
        }
    }

    /// Fails if a `{{ }}` in the value or the default of a variable cannot be resolved.
    pub fn render<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<()> {
        let Source::Variable(value) = &self.source else { return Ok(()) };
        value.iter().chain(&self.default).try_for_each(|tree| tree.render(scope).map(drop))
    }

    pub fn load<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<Json<'a>> {
        let name = &self.name;
        let found = match &self.source {
            Source::Variable(value) => return self.variable(scope, value.as_ref()),
            Source::ConfigMap { namespace, name: map } => config_map(scope, namespace, map)
                .during(format_args!("failed to retrieve config map for context entry {name}"))?,
            Source::Call(call) => match (
                call.send(scope).during(format_args!("failed to fetch data for APICall {name}"))?,
                &self.default,
            ) {
                (Err(_), Some(default)) => return default.render(scope),
                (found, _) => {
                    found.map_err(|cause| format!("failed to fetch data for APICall: {cause}"))
                }
            },
            Source::Global(entry) => scope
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
