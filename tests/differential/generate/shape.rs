//! The fields that generated objects can have, as `shapes.yaml` describes them.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde_json::{Map, Value};

use super::Random;

static SHAPES: LazyLock<HashMap<String, Shape>> = LazyLock::new(|| {
    let all = crate::support::kyverno::yaml(include_str!("shapes.yaml"));
    let named = all.as_object().unwrap().iter();
    named.map(|(name, written)| (name.clone(), Shape::read(written, &all))).collect()
});

/// What can stand at one place in an object.
pub enum Shape {
    /// One of these.
    Values(Vec<Value>),
    List(Box<Shape>),
    Map(Vec<Field>),
}

/// A key of a map.
pub struct Field {
    pub name: String,
    is_required: bool,
    pub shape: Shape,
}

/// A step from a value to one of its parts.
#[derive(Clone, Copy)]
pub enum Step {
    Key(&'static str),
    Item,
}

/// The way to a part of a shape, and the shape there.
pub type Path = (Vec<Step>, &'static Shape);

impl Shape {
    pub fn of(name: &str) -> &'static Self {
        &SHAPES[name]
    }

    pub fn has(name: &str) -> bool {
        SHAPES.contains_key(name)
    }

    pub fn any_values() -> &'static [Value] {
        let Self::Values(values) = Self::of("Any") else { panic!("Any is no list of values") };
        values
    }

    fn read(written: &Value, all: &Value) -> Self {
        let field = |(key, value): (&String, &Value)| Field {
            name: key.trim_end_matches('!').to_owned(),
            is_required: key.ends_with('!'),
            shape: Self::read(value, all),
        };
        match written {
            Value::String(name) => Self::read(&all[name], all),
            Value::Array(values) => Self::Values(values.clone()),
            _ => match written.get("[]") {
                Some(item) => Self::List(Box::new(Self::read(item, all))),
                None => Self::Map(written.as_object().unwrap().iter().map(field).collect()),
            },
        }
    }

    /// A value of this shape. Like the API server, it leaves out an optional map that is empty.
    pub fn instance(&self, random: &mut Random) -> Value {
        match self {
            Self::Values(values) => random.pick(values),
            Self::List(item) => {
                let mut items: Vec<Value> = Vec::new();
                for _ in 0..random.pick(&[1, 1, 2, 2, 3]) {
                    let new = item.instance(random);
                    let key = |it: &Value| it.as_object()?.values().next().cloned();
                    let repeats =
                        key(&new).is_some() && items.iter().any(|it| key(it) == key(&new));
                    if !repeats || random.percent(5) {
                        items.push(new);
                    }
                }
                items.into()
            }
            Self::Map(fields) => {
                let chance = if fields.len() > 6 { 40 } else { 65 };
                let mut members = Map::new();
                for field in fields {
                    if !field.is_required && !random.percent(chance) {
                        continue;
                    }
                    let value = field.shape.instance(random);
                    let is_empty = matches!(field.shape, Self::Map(_))
                        && value.as_object().is_some_and(Map::is_empty);
                    if field.is_required || !is_empty {
                        members.insert(field.name.clone(), value);
                    }
                }
                members.into()
            }
        }
    }

    /// Every path below this shape, parents first.
    pub fn paths(&'static self) -> Vec<Path> {
        let children: Vec<_> = match self {
            Self::Values(_) => Vec::new(),
            Self::List(item) => vec![(Step::Item, &**item)],
            Self::Map(fields) => fields.iter().map(|it| (Step::Key(&it.name), &it.shape)).collect(),
        };
        let mut paths = Vec::new();
        for (step, child) in children {
            paths.push((vec![step], child));
            let below = child.paths().into_iter();
            paths.extend(below.map(|(steps, shape)| ([vec![step], steps].concat(), shape)));
        }
        paths
    }

    /// A path to a shape that is `wanted`, if there is one. Shorter ones are likelier.
    pub fn path(
        &'static self,
        random: &mut Random,
        wanted: impl Fn(&Self) -> bool,
    ) -> Option<Path> {
        let paths = Vec::from_iter(self.paths().into_iter().filter(|(_, shape)| wanted(shape)));
        if paths.is_empty() {
            return None;
        }
        [random.pick(&paths), random.pick(&paths)].into_iter().min_by_key(|(steps, _)| steps.len())
    }

    /// Whether a value of this shape can be of a type that the grammars name.
    pub fn can_be(&self, name: &str) -> bool {
        match (self, name) {
            (Self::Values(values), "text") => values.iter().any(Value::is_string),
            (Self::Values(values), "number") => values.iter().any(Value::is_number),
            (Self::Values(values), "bool") => values.iter().any(Value::is_boolean),
            (Self::Values(_), "value") | (Self::List(_), "list") | (Self::Map(_), "map") => true,
            (Self::List(item), "texts") => item.can_be("text"),
            (Self::List(item), "maps") => item.can_be("map"),
            (Self::Map(fields), "labels") => fields.iter().all(|it| it.shape.can_be("text")),
            _ => name == "any",
        }
    }

    /// The shape of the items of a list, or else itself.
    pub fn item(&self) -> &Self {
        if let Self::List(item) = self { item } else { self }
    }

    /// One or two fields of a map, and rarely none.
    pub fn some_fields(&self, random: &mut Random) -> Vec<&Field> {
        let Self::Map(fields) = self else { return Vec::new() };
        let count = if random.percent(2) { 0 } else { random.pick(&[1, 1, 1, 2]) };
        (0..count).map(|_| &fields[random.below(fields.len())]).collect()
    }
}
