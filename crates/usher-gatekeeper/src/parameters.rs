//! The schema that a template has for the parameters of its constraints.

use serde_json::{Map, Value, json};
use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::spec::{Field, nearest};
use usher_expr::regex::Regex;
use usher_expr::schema::Shape;

use crate::template::known;

const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];
/// The keywords for the least and the most of a number, a text, a list and a map.
const BOUNDS: [[&str; 2]; 4] = [
    ["minimum", "maximum"],
    ["minLength", "maxLength"],
    ["minItems", "maxItems"],
    ["minProperties", "maxProperties"],
];

const PRESERVES: &str = "x-kubernetes-preserve-unknown-fields";
/// The keywords that an API server knows and that hold no schema, besides [`BOUNDS`] and its extensions.
const OTHER_KEYWORDS: [&str; 15] = [
    "default",
    "description",
    "enum",
    "example",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "externalDocs",
    "format",
    "multipleOf",
    "nullable",
    "pattern",
    "required",
    "title",
    "type",
    "uniqueItems",
];

/// `openAPIV3Schema`, and how it is read.
pub struct Schema {
    root: OwnedJson,
    /// Whether a node may lack a type, and each object keeps the fields that it does not name.
    is_legacy: bool,
}

fn is_set(schema: Json<'_>, flag: &str) -> bool {
    schema.at(flag) == Json::Bool(true)
}

fn size(value: Json<'_>) -> Option<f64> {
    match value {
        Json::Int(value) => Some(value as f64),
        Json::Float(value) => Some(value),
        _ => None,
    }
}

impl Schema {
    /// `is_legacy` is the default of `legacySchema`.
    pub fn read(validation: &Field<'_>, is_legacy: bool) -> Self {
        known(validation, &["legacySchema", "openAPIV3Schema"]);
        let root = validation.get("openAPIV3Schema");
        let is_legacy = validation.get("legacySchema").boolean().unwrap_or(is_legacy);
        if root.is_set() {
            check(&root, is_legacy);
        }
        Self { root: OwnedJson::new(root.json), is_legacy }
    }

    /// That of the parameters.
    pub fn shape(&self) -> Shape<'_> {
        if self.is_legacy {
            Shape::Unknown
        } else {
            Shape::of_schema("input.parameters", self.root.get())
        }
    }

    /// As a CustomResourceDefinition has it. Nothing if the constraints have no parameters.
    pub fn structural(&self) -> Option<Value> {
        let root = self.root.get();
        (self.is_legacy || !root.is_null()).then(|| structural(root, self.is_legacy))
    }

    /// The parameters at `field` with their defaults. Their mistakes are recorded there. An unknown field is
    /// left out, so that a constraint goes on running when its template drops a parameter.
    pub fn completed(&self, field: &Field<'_>) -> OwnedJson {
        let root = self.root.get();
        if field.is_set() && root.is_null() && !self.is_legacy {
            field.refuse("unknown field; the template has no schema for parameters");
            return OwnedJson::new(Json::Null);
        }
        let arena = Arena::new();
        let given = Some(field.json).filter(|it| !it.is_null()).or(root.get("default"));
        OwnedJson::new(
            given
                .map(|given| self.complete(&arena, root, &field.holding(given)))
                .unwrap_or_default(),
        )
    }

    fn complete<'a>(&self, arena: &'a Arena, schema: Json<'a>, field: &Field<'a>) -> Json<'a> {
        if !matches!(schema, Json::Object(_)) {
            return field.json;
        }
        mistake(schema, field.json).into_iter().for_each(|message| field.fail(message));
        match field.json {
            Json::Array(_) => {
                let items = field
                    .items()
                    .into_iter()
                    .map(|item| self.complete(arena, schema.at("items"), &item));
                Json::array(arena, &Vec::from_iter(items))
            }
            Json::Object(_) => self.complete_map(arena, schema, field),
            other => other,
        }
    }

    fn complete_map<'a>(&self, arena: &'a Arena, schema: Json<'a>, field: &Field<'a>) -> Json<'a> {
        let named = schema.at("properties");
        let of_others = schema.get("additionalProperties").filter(|it| *it != Json::Bool(false));
        let keeps_others = self.is_legacy || is_set(schema, PRESERVES);
        let mut members = Vec::new();
        for (key, member) in field.members() {
            match named.get(key).or(of_others) {
                // An API server drops such a null.
                Some(own) if member.json.is_null() && !is_set(own, "nullable") => {}
                Some(own) => members.push((key, self.complete(arena, own, &member))),
                None if keeps_others => members.push((key, member.json)),
                None => match nearest(key, named.members().iter().map(|(name, _)| *name)) {
                    Some(name) => member.refuse(format!("unknown field; did you mean {name}?")),
                    None => member.refuse("unknown field"),
                },
            }
        }
        for (key, own) in named.members() {
            if let Some(default) =
                own.get("default").filter(|_| members.iter().all(|(given, _)| given != key))
            {
                members.push((key, self.complete(arena, *own, &field.get(key).holding(default))));
            }
        }
        let whole = Json::object(arena, &members);
        for key in
            schema.at("required").items().iter().filter(|key| whole.get(key.text()).is_none())
        {
            field.get(key.text()).fail("a value is required");
        }
        whole
    }
}

/// Without the keywords that an API server would drop. A legacy schema keeps the fields that it does not name.
fn structural(schema: Json<'_>, is_legacy: bool) -> Value {
    let below = |schema| structural(schema, is_legacy);
    let condition = |schema| structural(schema, false);
    let mut kept = Map::from_iter(schema.members().iter().filter_map(|&(key, value)| {
        let value = match (key, value) {
            (_, Json::Null) => return None,
            ("properties", _) => {
                value.members().iter().map(|(name, own)| (*name, below(*own))).collect()
            }
            ("items" | "additionalProperties", Json::Object(_)) => below(value),
            ("allOf" | "anyOf" | "oneOf", _) => {
                value.items().iter().copied().map(condition).collect()
            }
            ("not", _) => condition(value),
            ("additionalProperties", Json::Bool(_)) => json!(value),
            _ if OTHER_KEYWORDS.contains(&key)
                || BOUNDS.as_flattened().contains(&key)
                || key.starts_with("x-kubernetes-") =>
            {
                json!(value)
            }
            _ => return None,
        };
        Some((key.to_owned(), value))
    }));
    match schema.at("type").text() {
        "" | "object" if is_legacy && !is_set(schema, "x-kubernetes-int-or-string") => {
            drop(kept.insert(PRESERVES.to_owned(), true.into()))
        }
        "array" if is_legacy => drop(kept.entry("items").or_insert(json!({PRESERVES: true}))),
        _ => {}
    }
    kept.into()
}

/// Records what keeps an API server from taking the schema.
fn check(schema: &Field<'_>, is_legacy: bool) {
    let of_type = schema.get("type").one_of(&TYPES.map(|name| (name, name)));
    let is_open =
        [PRESERVES, "x-kubernetes-int-or-string"].iter().any(|flag| is_set(schema.json, flag));
    if !is_legacy && !is_open && !schema.get("type").is_set() {
        schema.get("type").fail("a value is required, unless legacySchema is true");
    }
    if !is_legacy && of_type == Some("array") && !schema.get("items").is_set() {
        schema.get("items").fail("a value is required, unless legacySchema is true");
    }
    if let Some(Ok(Err(error))) =
        schema.get("pattern").string().map(|it| Regex::new(it, &|_| Ok(())))
    {
        schema.get("pattern").fail(error.to_string());
    }
    if let Some(message) =
        schema.json.get("default").and_then(|it| mistake(schema.json, it).filter(|_| !it.is_null()))
    {
        schema.get("default").fail(message);
    }
    let has_both = !schema.json.at("properties").members().is_empty()
        && !matches!(schema.json.at("additionalProperties"), Json::Null | Json::Bool(true));
    if has_both {
        schema.get("additionalProperties").refuse("an API server takes it only without properties");
    }
    if is_set(schema.json, "uniqueItems") {
        schema
            .get("uniqueItems")
            .refuse("an API server does not take it; write x-kubernetes-list-type: set");
    }
    let below = ["items", "additionalProperties"].map(|key| schema.get(key)).into_iter();
    let named = schema.get("properties").members().into_iter().map(|(_, it)| it);
    below
        .chain(named)
        .filter(|it| matches!(it.json, Json::Object(_)))
        .for_each(|it| check(&it, is_legacy));
}

/// What is wrong with `value` itself, whatever is below it.
fn mistake(schema: Json<'_>, value: Json<'_>) -> Option<String> {
    let (types, measured): (&[&str], _) = match value {
        Json::Null if is_set(schema, "nullable") => return None,
        Json::Null => (&[], None),
        Json::Bool(_) => (&["boolean"], None),
        Json::Float(number) if number.fract() != 0.0 => (&["number"], Some((0, number))),
        Json::Int(_) | Json::Float(_) => {
            (&["integer", "number"], size(value).map(|number| (0, number)))
        }
        Json::String(text) => (&["string"], Some((1, text.chars().count() as f64))),
        Json::Array(items) => (&["array"], Some((2, items.len() as f64))),
        Json::Object(members) => (&["object"], Some((3, members.len() as f64))),
    };
    if let Some(wanted) = schema.at("type").as_str().filter(|wanted| !types.contains(wanted)) {
        return Some(format!("expected the type {wanted}, found {}", value.type_name()));
    }
    if let Some(choices) = schema.get("enum").filter(|choices| !choices.items().contains(&value)) {
        return Some(format!("expected one of {choices}, found {value}"));
    }
    if let Some((pattern, text)) = schema.at("pattern").as_str().zip(value.as_str())
        && let Ok(Ok(regex)) = Regex::new(pattern, &|_| Ok(()))
        && regex.is_match(text, &usher_core::budget::Budget::offline()) == Ok(false)
    {
        return Some(format!("{value} does not match {pattern}"));
    }
    let (position, measure) = measured?;
    let [least, most] = BOUNDS.get(position)?;
    let is_past = |keyword: &str, exclusive: &str, sign: f64| {
        let excess = size(schema.at(keyword)).map(|bound| (measure - bound) * sign);
        excess.is_some_and(|excess| {
            excess > 0.0 || excess == 0.0 && position == 0 && is_set(schema, exclusive)
        })
    };
    let broken = [(least, "exclusiveMinimum", -1.0), (most, "exclusiveMaximum", 1.0)];
    let (keyword, ..) =
        broken.into_iter().find(|(keyword, exclusive, sign)| is_past(keyword, exclusive, *sign))?;
    Some(format!("the value does not meet {keyword}: {}", schema.at(keyword)))
}
