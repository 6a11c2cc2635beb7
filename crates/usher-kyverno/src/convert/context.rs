//! Context entries as variables, and the elements of a `foreach`.

use super::cel::{self, Cel, EMPTY_LIST, NULL, call, choose, concatenation, literal, name};
use super::kinds::type_of_resource;
use super::query::Nested;
use super::scope::{OF_LIST, Scope, map_of, split};
use super::types::{Type, Wildcards};
use super::value::{Total, Value};
use super::{BY_HAND, Converted, Note, refuse};
use crate::spec::{CallSpec, Entry, EntryPath, EntrySource, Loop, Templated};
use crate::variables::{Template, Tree};

/// One `foreach`, with the scope of its body.
pub struct Elements<'s> {
    /// It is empty where the original has no list.
    pub list: Cel,
    pub source: Value,
    pub element: Value,
    pub index: Cel,
    pub scope: Scope<'s>,
}

impl<'s> Scope<'s> {
    pub fn with_entries(&self, entries: &[Entry]) -> Self {
        entries
            .iter()
            .fold(self.clone(), |scope, entry| scope.with(&entry.name, scope.entry(entry)))
    }

    /// Within a `foreach`, where no variable of a policy can stand for it, it stays an expression.
    fn named(&self, wanted: &str, value: Value) -> Value {
        let is_whole = value.present.is(true)
            && value.otherwise.is_none()
            && !matches!(value.of_type, Type::Record(..));
        let is_short = matches!(value.get, Cel::Field(..) | Cel::Name(_))
            && value.get.to_string().len() < 30
            || value.known().is_some();
        if !is_whole || is_short || value.get.is_in_loop() {
            return value;
        }
        Value { get: self.shared.variable(wanted, value.get.clone()), ..value }
    }

    fn entry(&self, entry: &Entry) -> Converted<Value> {
        let default = entry.default.as_ref().map(|it| self.tree(it)).transpose()?;
        let data = match &entry.source {
            EntrySource::Variable(value) => value.as_ref().map(|it| self.tree(it)).transpose()?,
            EntrySource::ConfigMap { namespace, name } => {
                Some(self.config_map(&entry.name, namespace, name)?)
            }
            EntrySource::Call(spec) => Some(self.call(spec)?),
            EntrySource::Global(reference) => {
                let reference = reference.literal().map_or_else(
                    || refuse("a variable names a global context entry", BY_HAND),
                    Ok,
                )?;
                let (entry, projection) = reference.split_once('.').unwrap_or((reference, ""));
                Some(Value::new(
                    call("globalContext.Get", [literal(entry), literal(projection)]),
                    Type::Unknown,
                ))
            }
            EntrySource::Registry(reference, Templated::Fixed(credentials))
                if credentials.secrets.is_empty() =>
            {
                Some(self.image_data(reference)?)
            }
            EntrySource::Registry(..) => {
                return refuse(
                    "image.GetMetadata takes no credentials",
                    "Give the engine the Secret with --image-pull-secret, and remove it here.",
                );
            }
        };
        // It is read twice, and a POST must be sent once.
        let data = data.map(|it| {
            if default.is_some() && matches!(entry.source, EntrySource::Call(_)) {
                self.named("response", it)
            } else {
                it
            }
        });
        let value = match &entry.path {
            Some(EntryPath::Fixed(query)) => {
                self.query(query, &Nested::default(), data.as_ref())?
            }
            Some(EntryPath::Templated(text, _)) => self.built_query(text, data.as_ref())?,
            None => data.clone().unwrap_or_else(Value::null),
        };
        let value = match (&entry.source, default) {
            (EntrySource::Variable(_), Some(default)) => {
                let default = if value.of_type.is_like(&default.of_type) {
                    default
                } else {
                    Value { get: default.get.dynamic(), ..default }
                };
                let is_set = value.defined.clone() & value.present.clone();
                let get = match (&value.total, value.defined.is(true)) {
                    (Total::Optional(_), true) if value.otherwise.is_none() => {
                        value.or(default.get)
                    }
                    _ if value.otherwise.is_some() => {
                        choose(value.defined.clone(), value.whole(), default.get)
                    }
                    _ => choose(is_set, value.get, default.get),
                };
                Value::new(
                    get,
                    if value.of_type.is_unknown() { default.of_type } else { plain(value.of_type) },
                )
            }
            (EntrySource::Variable(_), None) => value.required(),
            (_, Some(default)) => {
                self.shared.note(Note::CallDefault);
                let is_absent = data.map_or(NULL, |it| it.get).equals(NULL);
                Value::new(
                    choose(is_absent, default.get.dynamic(), value.whole().dynamic()),
                    Type::Unknown,
                )
            }
            (_, None) => value,
        };
        Ok(self.named(&entry.name, value))
    }

    /// The arguments that name a collection. A namespaced policy can name no namespace.
    pub fn collection(&self, api_version: Cel, resource: Cel, namespace: Cel) -> Vec<Cel> {
        [api_version, resource]
            .into_iter()
            .chain(self.shared.namespace.is_none().then_some(namespace))
            .collect()
    }

    fn config_map(&self, entry: &str, namespace: &Template, name: &Template) -> Converted<Value> {
        let namespace = if namespace.literal() == Some("") {
            literal("default")
        } else {
            self.text(namespace)?.get
        };
        let get = lookup(
            "resource.Get",
            [
                self.collection(literal("v1"), literal("configmaps"), namespace),
                vec![self.text(name)?.get],
            ]
            .concat(),
        );
        let whole = self.named(entry, Value::new(get, type_of_resource("v1", "configmaps")));
        // A ConfigMap that does not exist must be an error, and CEL has null for it.
        let data = Value::new(
            whole.get.clone().field("data"),
            Type::map_of(Type::Text(Wildcards::Configured)),
        );
        Ok(whole.with_members([(
            "data",
            Value { present: literal("data").among(whole.get.clone()), ..data },
        )]))
    }

    fn image_data(&self, reference: &Template) -> Converted<Value> {
        let data = self.named(
            "imageData",
            Value::new(lookup("image.GetMetadata", [self.text(reference)?.get]), Type::Unknown),
        );
        let part = |key| data.get.clone().field(key);
        let resolved = concatenation([
            part("registry"),
            literal("/"),
            part("repository"),
            literal("@"),
            part("digest"),
        ]);
        let texts = ["image", "registry", "repository", "identifier"]
            .map(|key| (key, Value::text(part(key))));
        let renamed =
            [("configData", "config"), ("manifest", "manifest"), ("manifestList", "imageIndex")];
        let renamed = renamed.map(|(old, new)| (old, Value::new(part(new), Type::Unknown)));
        Ok(data.with_members(
            texts.into_iter().chain(renamed).chain([("resolvedImage", Value::text(resolved))]),
        ))
    }

    fn call(&self, spec: &CallSpec) -> Converted<Value> {
        let address = self.text(&spec.address)?;
        let member = |(key, value): &(Template, Tree)| Ok((self.text(key)?, self.tree(value)?));
        let body = spec
            .data
            .as_ref()
            .map(|it| it.iter().map(member).collect::<Converted<_>>().map(map_of))
            .transpose()?;
        let body = body.map(|it| it.get);
        let Some(service) = &spec.service else {
            return Ok(self.api_call(address.get, body)?.defined_if(address.defined));
        };
        let headers = service
            .headers
            .iter()
            .map(|(key, value)| Ok((self.text(key)?.get, self.text(value)?.get)))
            .collect::<Converted<Vec<_>>>()?;
        let is_post = body.is_some();
        let arguments = [address.get]
            .into_iter()
            .chain(body)
            .chain((!headers.is_empty()).then_some(Cel::Map("", headers)));
        let get = match self.text(&service.ca_bundle)?.get {
            none if none.text() == Some("") => {
                lookup(if is_post { "http.Post" } else { "http.Get" }, arguments)
            }
            bundle => call("http.Client", [bundle])
                .method(if is_post { "Post" } else { "Get" }, arguments)
                .dynamic(),
        };
        Ok(Value::new(get, Type::Unknown).defined_if(address.defined))
    }

    fn api_call(&self, address: Cel, body: Option<Cel>) -> Converted<Value> {
        let unknown =
            || refuse(format!("the path {address} names no resource that CEL can read"), BY_HAND);
        let mut parts = split(address.clone(), '?').into_iter();
        let mut segments = split(parts.next().unwrap_or(NULL), '/');
        segments.retain(|it| it.text() != Some(""));
        let Some(labels) = parts.next().map_or(Some(Vec::new()), label_selector) else {
            return unknown();
        };
        let (api_version, rest) = match &segments[..] {
            [root, version, rest @ ..] if root.text() == Some("api") => (version.clone(), rest),
            [root, group, version, rest @ ..] if root.text() == Some("apis") => {
                (concatenation([group.clone(), literal("/"), version.clone()]), rest)
            }
            _ => return unknown(),
        };
        let (namespace, rest) = match rest {
            [word, namespace, rest @ ..]
                if word.text() == Some("namespaces") && !rest.is_empty() =>
            {
                (namespace.clone(), rest)
            }
            _ => (literal(""), rest),
        };
        let Some(resource) = rest.first() else { return unknown() };
        let of_type = type_of_resource(
            api_version.text().unwrap_or_default(),
            resource.text().unwrap_or_default(),
        );
        let collection = self.collection(api_version, resource.clone(), namespace);
        let is_own =
            |it: &Cel| [name("request.namespace"), name("object.metadata.namespace")].contains(it);
        Ok(match (rest, body) {
            ([_], Some(body)) => Value::new(
                lookup("resource.Post", [collection, vec![body]].concat()),
                Type::Unknown,
            ),
            ([_], None) => {
                let selector = (!labels.is_empty()).then_some(Cel::Map("", labels));
                let list = Value::new(
                    lookup("resource.List", collection.into_iter().chain(selector)),
                    Type::Unknown,
                );
                let items = Value::new(list.get.clone().field("items"), Type::list_of(of_type));
                list.with_members([(
                    "items",
                    self.named(resource.text().unwrap_or("items"), items),
                )])
            }
            ([_, object], None) if resource.text() == Some("namespaces") && is_own(object) => {
                Value::new(name("namespaceObject"), of_type)
            }
            ([_, object], None) => {
                let whole = Value::new(
                    lookup("resource.Get", [collection, vec![object.clone()]].concat()),
                    of_type,
                );
                let whole = self
                    .named(resource.text().map_or("found", |it| it.trim_end_matches('s')), whole);
                whole.with_members([("metadata", whole.field("metadata").assumed())])
            }
            _ => return unknown(),
        })
    }

    pub fn elements(&self, each: &Loop) -> Converted<Elements<'s>> {
        let source = self.with("request", self.get(OF_LIST)).lenient_query(&each.list)?;
        let as_list = |it: &Value| {
            Ok(match &it.of_type {
                _ if it.present.is(false) => Value::constant(&serde_json::json!([])),
                Type::List(_) | Type::Unknown => it.clone(),
                other => Value::new(cel::list([it.get.clone()]), Type::list_of(other.clone())),
            })
        };
        let list = if source.otherwise.is_none()
            && (source.of_type.is_list() || source.of_type.is_unknown())
        {
            Value::new(source.or(EMPTY_LIST), source.of_type.clone())
        } else {
            source.cases(&as_list)?
        };
        let element = Value::new(Cel::item(), list.of_type.item());
        let index = Cel::item();
        let mut scope = self.clone();
        for suffix in [String::new(), each.depth.to_string()] {
            scope = scope
                .with(&format!("element{suffix}"), Ok(element.clone()))
                .with(&format!("elementIndex{suffix}"), Ok(Value::new(index.clone(), Type::Int)));
        }
        Ok(Elements {
            list: list.get,
            source,
            element,
            index,
            scope: scope.with_entries(&each.context),
        })
    }
}

impl Elements<'_> {
    /// Whether `body` holds for each element.
    pub fn all(&self, body: Cel) -> Cel {
        if body.mentions(&self.index) {
            return self
                .list
                .clone()
                .bound("transformList", &[&self.index, &self.element.get], vec![body])
                .each("all", |it| it);
        }
        self.list.clone().over("all", &self.element.get, body)
    }
}

/// The members of a record are spelt from the expression that it was made of.
fn plain(of_type: Type) -> Type {
    if matches!(of_type, Type::Record(..)) { Type::map_of(Type::Unknown) } else { of_type }
}

/// The labels of a query that has only `labelSelector=a=b,c=d`.
fn label_selector(query: Cel) -> Option<Vec<(Cel, Cel)>> {
    let decoded = |piece: Cel| {
        piece.text().map_or(piece.clone(), |it| {
            literal(percent_encoding::percent_decode_str(it).decode_utf8_lossy())
        })
    };
    let mut pieces = Vec::from_iter(query.operands("+").into_iter().map(decoded));
    let start = literal(pieces.first()?.text()?.strip_prefix("labelSelector=")?);
    pieces.splice(..1, [start]);
    if pieces.iter().filter_map(Cel::text).any(|it| it.contains(['&', '!', '(', ' '])) {
        return None;
    }
    let pair = |term: Cel| <[Cel; 2]>::try_from(split(term, '=')).ok().map(Into::into);
    split(concatenation(pieces), ',').into_iter().map(pair).collect()
}

/// The members of what Kyverno looks up have a type that no loop takes.
fn lookup(function: &'static str, arguments: impl IntoIterator<Item = Cel>) -> Cel {
    call(function, arguments).dynamic()
}
