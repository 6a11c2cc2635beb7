//! The `context` of a rule, of a `foreach` or of a target.

use usher_core::access::{Access, ObjectAccess, Usage};
use usher_core::program::Name;
use usher_core::spec::{Field, Severity};
use usher_images::question::Credentials;

use super::{Templated, attestors};
use crate::address;
use crate::objects::literal_name;
use crate::variables::{Query, Template, Tree};

/// Each entry may read the one before it, so this also bounds the recursion.
const MAX_ENTRIES: usize = 100;

/// One entry of a `context`.
pub struct Entry {
    pub name: Box<str>,
    pub source: EntrySource,
    /// Applied to what the source gives.
    pub path: Option<EntryPath>,
    pub default: Option<Tree>,
}

/// Where the value of an entry comes from.
pub enum EntrySource {
    /// Without a value, the path reads the rule's variables.
    Variable(Option<Tree>),
    ConfigMap {
        namespace: Template,
        name: Template,
    },
    Call(CallSpec),
    Global(Template),
    /// `imageRegistry`, with its reference.
    Registry(Template, Templated<Credentials>),
}

/// A `jmesPath`, which may hold variables itself.
pub enum EntryPath {
    Fixed(Query),
    /// With the text as it was written.
    Templated(Template, Box<str>),
}

/// An `apiCall`.
pub struct CallSpec {
    /// The path, or the URL of the service.
    pub address: Template,
    pub service: Option<Service>,
    /// The members of the body of a POST.
    pub data: Option<Vec<(Template, Tree)>>,
}

/// What a call to a service has besides its URL.
pub struct Service {
    pub headers: Vec<(Template, Template)>,
    pub ca_bundle: Template,
}

impl EntrySource {
    /// A call and a registry record their own.
    fn access(&self) -> Option<Access> {
        match self {
            Self::Variable(_) | Self::Call(_) | Self::Registry(..) => None,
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

impl EntryPath {
    fn parse(field: &Field<'_>) -> Option<Self> {
        let template = Template::read(field);
        match template.literal() {
            Some("") => None,
            Some(source) => Some(Self::Fixed(Query::compile(source, field))),
            None => Some(Self::Templated(template, field.json.text().into())),
        }
    }
}

impl Entry {
    /// A `variable` without a value is reported with `severity`.
    pub fn parse_all(field: &Field<'_>, severity: Severity) -> Vec<Self> {
        if field.json.items().len() > MAX_ENTRIES {
            field.fail(format!("the context is past the limit of {MAX_ENTRIES} entries"));
        }
        field
            .items()
            .iter()
            .take(MAX_ENTRIES)
            .filter_map(|item| Self::parse(item, severity))
            .collect()
    }

    fn parse(field: &Field<'_>, severity: Severity) -> Option<Self> {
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
                EntrySource::Variable(tree("value"))
            }
            "configMap" => EntrySource::ConfigMap {
                namespace: Template::read(&spec.only(&["name", "namespace"]).get("namespace")),
                name: named(),
            },
            "apiCall" => EntrySource::Call(CallSpec::parse(&spec, &["jmesPath", "default"])),
            "globalReference" => {
                spec.only(&["name", "jmesPath"]);
                EntrySource::Global(named())
            }
            _ => {
                let reference = spec
                    .only(&["imageRegistryCredentials", "jmesPath", "reference"])
                    .get("reference");
                reference.required_string();
                let credentials =
                    Templated::parse(&spec.get("imageRegistryCredentials"), attestors::credentials);
                EntrySource::Registry(Template::read(&reference), credentials)
            }
        };
        if let Some(access) = source.access() {
            spec.record_lookup(access);
        }
        // Any path with `request.namespace` in it could then lead anywhere.
        if name == "request" {
            field.record_lookup(Access::Anything("redefines the variable request"));
        }
        Some(Self {
            name: name.into(),
            source,
            path: EntryPath::parse(&spec.get("jmesPath")),
            default: tree("default"),
        })
    }
}

impl CallSpec {
    /// `extra` are the fields that the caller reads itself.
    pub fn parse(field: &Field<'_>, extra: &[&str]) -> Self {
        field.only(&[&["urlPath", "service", "method", "data"], extra].concat());
        let path = field.get("urlPath");
        let service = field.get("service");
        if path.string().is_some_and(|path| !path.is_empty())
            == service.only(&["url", "caBundle", "headers"]).is_set()
        {
            field.fail("exactly one of urlPath and service is required");
        }
        let pairs = |field: Field<'_>| -> Vec<(Template, Tree)> {
            let pair = |item: &Field<'_>| {
                (
                    Template::read(&item.only(&["key", "value"]).get("key")),
                    Tree::compile(&item.get("value")),
                )
            };
            field.items().iter().map(pair).collect()
        };
        let header = |item: &Field<'_>| {
            (
                Template::read(&item.only(&["key", "value"]).get("key")),
                Template::read(&item.get("value")),
            )
        };
        let posts = field.get("method").one_of(&[("GET", false), ("POST", true)]) == Some(true);
        let address = Template::read(&if service.is_set() { service.get("url") } else { path });
        if service.is_set() {
            field.record_lookup(address::of_service(&address));
        } else {
            address::of_path(&address, posts).into_iter().for_each(|it| field.record_lookup(it));
        }
        Self {
            address,
            service: service.is_set().then(|| Service {
                headers: service.get("headers").items().iter().map(header).collect(),
                ca_bundle: Template::read(&service.get("caBundle")),
            }),
            data: Some(pairs(field.get("data"))).filter(|_| posts),
        }
    }
}
