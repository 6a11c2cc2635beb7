//! Follows the keys that a policy reads through the schemas of the objects that it matches.

use std::fmt;
use std::rc::Rc;

use usher_core::json::Json;
use usher_core::spec::nearest;

use super::Schema;

const MAX_CHOICES: usize = 64;
const MAX_NESTING: usize = 16;
/// How many schemas are searched for a field that stands at the wrong level.
const MAX_SEARCHED: usize = 300;

/// What is known of the fields of a value, before there is a request.
#[derive(Clone, Default)]
pub enum Shape<'a> {
    /// It may have any field.
    #[default]
    Unknown,
    /// A part of an object.
    Described(Rc<Described<'a>>),
    /// A list or a set that an expression has built, with the shape of its items.
    List(Rc<Self>),
    /// A map that the engine builds.
    Record(Rc<Record<'a>>),
    /// Any of these. With none, nothing is known to be read from it.
    OneOf(Rc<[Self]>),
}

/// A place in objects that have one of several schemas.
pub struct Described<'a> {
    /// Such as `Pod or Service`.
    owner: Rc<str>,
    /// Such as `spec.containers[]`.
    path: String,
    schemas: Vec<Schema<'a>>,
}

/// Named values, such as those of a request.
pub struct Record<'a> {
    /// What messages call it. One without a name may have other fields too.
    name: Option<&'static str>,
    fields: Vec<(&'a str, Shape<'a>)>,
}

/// A key that the value which it is read from can never have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownField {
    owner: Rc<str>,
    /// From the top of the object.
    pub path: String,
    hint: Option<Hint>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hint {
    Spelling(String),
    /// The path of a field that has this name.
    Level(String),
    /// The parent's path, and its type.
    Parent(String, String),
}

impl UnknownField {
    /// Whether a field with almost this name exists.
    pub fn is_misspelt(&self) -> bool {
        matches!(self.hint, Some(Hint::Spelling(_)))
    }
}

impl fmt::Display for UnknownField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} has no field {}", self.owner, self.path)?;
        match &self.hint {
            Some(Hint::Spelling(name) | Hint::Level(name)) => write!(f, "; did you mean {name}?"),
            Some(Hint::Parent(path, kind)) => write!(f, "; {path} is of type {kind}"),
            None => Ok(()),
        }
    }
}

impl<'a> Shape<'a> {
    pub(super) fn of_schemas(owner: &str, schemas: Vec<Schema<'a>>) -> Self {
        Self::Described(Rc::new(Described { owner: owner.into(), path: String::new(), schemas }))
    }

    /// That of values with the OpenAPI `schema`. Messages call them `owner`.
    pub fn of_schema(owner: &str, schema: Json<'a>) -> Self {
        Self::of_schemas(owner, vec![Schema { json: schema, named: Json::Null }])
    }

    /// That of a literal without fields.
    pub fn of_scalar() -> Self {
        Self::OneOf(Rc::new([]))
    }

    /// That of a literal. The fields of a map are not followed.
    pub fn of_literal(json: Json<'_>) -> Self {
        if json.members().is_empty() && json.items().is_empty() {
            Self::of_scalar()
        } else {
            Self::Unknown
        }
    }

    /// That of a map with at least these fields.
    pub fn of_variables(fields: Vec<(&'a str, Self)>) -> Self {
        Self::Record(Rc::new(Record { name: None, fields }))
    }

    /// That of a map with these fields and no others.
    pub fn of_record(name: &'static str, fields: Vec<(&'a str, Self)>) -> Self {
        Self::Record(Rc::new(Record { name: Some(name), fields }))
    }

    /// That of an AdmissionRequest for objects of this shape, to which an engine has added `others`.
    pub fn in_request(&self, name: &'static str, others: &[&'static str]) -> Self {
        #[rustfmt::skip]
        const PLAIN: [&str; 12] = [
            "dryRun", "kind", "name", "namespace", "operation", "options", "requestKind", "requestResource",
            "requestSubResource", "resource", "subResource", "uid",
        ];
        let plain = PLAIN.iter().chain(others).map(|key| (*key, Self::Unknown));
        let objects = ["object", "oldObject"].map(|key| (key, self.clone()));
        let user = Self::of_record(
            "userInfo",
            ["extra", "groups", "uid", "username"].map(|key| (key, Self::Unknown)).into(),
        );
        Self::of_record(name, plain.chain(objects).chain([("userInfo", user)]).collect())
    }

    /// That of a list of such values.
    pub fn in_list(self) -> Self {
        if self.nesting() < MAX_NESTING { Self::List(Rc::new(self)) } else { Self::Unknown }
    }

    fn nesting(&self) -> usize {
        match self {
            Self::List(item) => 1 + item.nesting(),
            Self::OneOf(choices) => choices.iter().map(Self::nesting).sum(),
            _ => 0,
        }
    }

    /// That of a value which is one of `shapes`.
    pub fn one_of(shapes: impl IntoIterator<Item = Self>) -> Self {
        let mut choices = Vec::new();
        for shape in shapes {
            match shape {
                Self::OneOf(inner) => choices.extend(inner.iter().cloned()),
                other => choices.push(other),
            }
        }
        let is_unknown =
            choices.len() > MAX_CHOICES || choices.iter().any(|it| matches!(it, Self::Unknown));
        if is_unknown { Self::Unknown } else { Self::OneOf(choices.into()) }
    }

    /// Whether it is not known to be a map or a list.
    pub fn may_be_scalar(&self) -> bool {
        match self {
            Self::Unknown => true,
            Self::List(_) | Self::Record(_) => false,
            Self::Described(place) => {
                place.schemas.iter().any(|it| !["object", "map", "array"].contains(&it.kind()))
            }
            Self::OneOf(choices) => choices.iter().any(Self::may_be_scalar),
        }
    }

    /// That of the value under `key`.
    pub fn field(&self, key: &str) -> Result<Self, UnknownField> {
        match self {
            Self::Unknown | Self::List(_) => Ok(Self::Unknown),
            Self::Described(place) => place.field(key),
            Self::Record(record) => record.field(key),
            Self::OneOf(choices) => {
                let results = Vec::from_iter(choices.iter().map(|choice| choice.field(key)));
                match results.first() {
                    Some(Err(first)) if results.iter().all(Result::is_err) => Err(first.clone()),
                    _ => Ok(Self::one_of(results.into_iter().flatten())),
                }
            }
        }
    }

    /// That of an item of a list, or of a value of a map.
    pub fn item(&self) -> Self {
        match self {
            Self::Unknown | Self::Record(_) => Self::Unknown,
            Self::List(item) => Self::clone(item),
            Self::OneOf(choices) => Self::one_of(choices.iter().map(Self::item)),
            Self::Described(place) => {
                let item =
                    |it: &Schema<'a>| it.below(&["items"]).or(it.below(&["additionalProperties"]));
                let items: Option<_> = place.schemas.iter().map(item).collect();
                items.map_or(Self::Unknown, |items| place.at(format!("{}[]", place.path), items))
            }
        }
    }

    /// That of its items if it is a list, and otherwise its own.
    pub fn flattened(&self) -> Self {
        match self {
            Self::OneOf(choices) => Self::one_of(choices.iter().map(Self::flattened)),
            Self::Described(place) if place.schemas.iter().all(|it| it.kind() != "array") => {
                self.clone()
            }
            _ => self.item(),
        }
    }
}

impl<'a> Record<'a> {
    fn field(&self, key: &str) -> Result<Shape<'a>, UnknownField> {
        match (self.fields.iter().rfind(|(name, _)| *name == key), self.name) {
            (Some((_, shape)), _) => Ok(shape.clone()),
            (None, None) => Ok(Shape::Unknown),
            (None, Some(owner)) => {
                let meant = nearest(key, self.fields.iter().map(|(name, _)| *name));
                let hint = meant.map(|name| Hint::Spelling(name.to_owned()));
                Err(UnknownField { owner: owner.into(), path: key.to_owned(), hint })
            }
        }
    }
}

fn joined(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

impl<'a> Described<'a> {
    fn at(&self, path: String, schemas: Vec<Schema<'a>>) -> Shape<'a> {
        Shape::Described(Rc::new(Self { owner: Rc::clone(&self.owner), path, schemas }))
    }

    fn field(&self, key: &str) -> Result<Shape<'a>, UnknownField> {
        let path = joined(&self.path, key);
        let mut found = Vec::new();
        for schema in &self.schemas {
            let below =
                schema.below(&["properties", key]).or(schema.below(&["additionalProperties"]));
            if below.is_none() && schema.kind().is_empty() {
                return Ok(Shape::Unknown);
            }
            found.extend(below);
        }
        if found.is_empty() {
            return Err(UnknownField { owner: Rc::clone(&self.owner), path, hint: self.hint(key) });
        }
        Ok(self.at(path, found))
    }

    fn hint(&self, key: &str) -> Option<Hint> {
        let names = self.schemas.iter().flat_map(|schema| schema.field_names());
        if let Some(meant) = nearest(key, names) {
            return Some(Hint::Spelling(meant.to_owned()));
        }
        let kind = self.schemas.first()?.kind();
        if kind != "object" {
            return Some(Hint::Parent(self.path.clone(), kind.to_owned()));
        }
        self.path_below(key).map(Hint::Level)
    }

    /// The shortest path from here to a field named `key`.
    fn path_below(&self, key: &str) -> Option<String> {
        let mut queue = std::collections::VecDeque::from_iter(
            self.schemas.iter().map(|it| (self.path.clone(), *it)),
        );
        for _ in 0..MAX_SEARCHED {
            let (path, schema) = queue.pop_front()?;
            if schema.field_names().any(|name| name == key) {
                return Some(joined(&path, key));
            }
            for name in schema.field_names() {
                let below = schema.below(&["properties", name])?;
                let path = joined(&path, name);
                let (path, below) = below
                    .below(&["items"])
                    .map_or((path.clone(), below), |item| (path + "[]", item));
                queue.extend((below.kind() == "object").then_some((path, below)));
            }
        }
        None
    }
}
