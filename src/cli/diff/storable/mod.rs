//! Makes a sketch of an object into one that an API server would store, or refuses it. It adds the required fields,
//! and checks the values that `rules.txt` describes.

mod formats;
mod pod;
mod update;

use std::sync::LazyLock;

use foldhash::HashMap;
use serde_json::{Map, Value, json};

pub use self::update::earlier_version;
use usher_core::built_in_types::{self as types, Presence};

/// What a field may hold.
#[derive(Default)]
pub enum Rule {
    #[default]
    Usual,
    OneOf(Vec<Value>),
    Format(&'static str),
    Never,
}

impl Rule {
    pub fn admits(&self, value: &Value) -> bool {
        match self {
            Self::Usual => formats::has_format("", value),
            Self::OneOf(values) => values.contains(value),
            Self::Format(format) => formats::has_format(format, value),
            Self::Never => false,
        }
    }

    /// Whether a field of a scalar `shape` can hold `value`.
    pub fn admits_as(&self, shape: &str, value: &Value) -> bool {
        self.admits(value)
            && match shape {
                "text" | "bytes" => value.is_string(),
                "int" => value.is_i64(),
                "bool" => value.is_boolean(),
                "int-or-text" => {
                    value.is_i64() || value.is_string() && !matches!(self, Self::Usual)
                }
                "quantity" | "milli-quantity" => {
                    value.is_string() && formats::has_format("quantity", value)
                }
                _ => true,
            }
    }

    /// For a field that is required.
    fn simplest(&self, shape: &str) -> Option<Value> {
        let usual = [
            json!("a"),
            json!(1),
            json!("/a"),
            json!("192.0.2.1"),
            json!("0.0.0.0/0"),
            json!("@daily"),
        ];
        let listed = if let Self::OneOf(values) = self { &values[..] } else { &usual };
        listed.iter().find(|it| self.admits_as(shape, it)).cloned()
    }
}

#[derive(Default)]
struct Table {
    /// By type and field.
    fields: HashMap<(&'static str, &'static str), Rule>,
    keys: HashMap<(&'static str, &'static str), Rule>,
    required: HashMap<&'static str, Map<String, Value>>,
    alternatives: HashMap<&'static str, (Vec<&'static str>, Map<String, Value>)>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    let object = |text| serde_json::from_str(text).unwrap_or_default();
    for line in
        include_str!("rules.txt").lines().filter(|it| !it.is_empty() && !it.starts_with('#'))
    {
        let mut words = line.splitn(3, ' ');
        let [subject, sign, rest] = [(); 3].map(|()| words.next().unwrap_or_default());
        let rule = match sign {
            "=" => {
                table.required.insert(subject, object(rest));
                continue;
            }
            "^" => {
                let (names, otherwise) = rest.split_once(" = ").unwrap_or_default();
                table.alternatives.insert(subject, (names.split(' ').collect(), object(otherwise)));
                continue;
            }
            ":" => Rule::OneOf(
                rest.split(' ')
                    .map(|it| it.parse::<i64>().map_or(it.into(), Value::from))
                    .collect(),
            ),
            "~" => Rule::Format(rest),
            _ => Rule::Never,
        };
        let (owner, field) = subject.split_once('.').unwrap_or_default();
        match field.strip_suffix("{}") {
            Some(field) => table.keys.insert((owner, field), rule),
            None => table.fields.insert((owner, field), rule),
        };
    }
    table
});

fn short_name(of_type: &'static str) -> &'static str {
    let name = of_type.rsplit('.').next().unwrap_or_default();
    if name == "EphemeralContainer" { "Container" } else { name }
}

/// The rules for the values of a field, and for its keys if it is a map.
pub fn rules_of(of_type: &'static str, field: &'static str) -> [&'static Rule; 2] {
    let owner = short_name(of_type);
    [&TABLE.fields, &TABLE.keys].map(|rules| {
        rules.get(&(owner, field)).or(rules.get(&("*", field))).unwrap_or(&Rule::Usual)
    })
}

/// The member of a map, which is added as an empty map if it is absent.
pub fn member<'v>(value: &'v mut Value, key: &str) -> Option<&'v mut Value> {
    if value.is_null() {
        *value = json!({});
    }
    Some(value.as_object_mut()?.entry(key).or_insert(Value::Null))
}

/// Sets the member of a map.
pub fn set(value: &mut Value, key: &str, new: impl Into<Value>) -> Option<()> {
    member(value, key).map(|place| *place = new.into())
}

fn set_if_absent(value: &mut Value, key: &str, new: impl Into<Value>) -> Option<()> {
    if value.get(key).is_none() { set(value, key, new) } else { Some(()) }
}

fn at<'v>(value: &'v Value, pointer: &str) -> &'v Value {
    value.pointer(pointer).unwrap_or(&Value::Null)
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}

/// `sketch` has no `apiVersion` and no `kind` yet. Of a custom kind, only the metadata is checked.
pub fn completed(api_version: &str, kind: &str, mut sketch: Value) -> Option<Value> {
    let metadata = member(&mut sketch, "metadata")?;
    set_if_absent(metadata, "name", "a")?;
    let format = match kind {
        _ if api_version.starts_with("rbac.") => "name",
        "Namespace" | "Service" | "StatefulSet" => "label",
        _ => "subdomain",
    };
    require(formats::has_format(format, at(metadata, "/name")))?;
    match types::of_kind(api_version, kind) {
        Some(of_type) => {
            complete(of_type, &mut sketch)?;
            pod::complete_workload(kind, &mut sketch)?;
        }
        None => complete("meta.v1.ObjectMeta", metadata)?,
    }
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": null});
    object.as_object_mut()?.extend(std::mem::take(sketch.as_object_mut()?));
    Some(object)
}

fn complete(of_type: &'static str, value: &mut Value) -> Option<()> {
    let (name, members) = (short_name(of_type), value.as_object_mut()?);
    for (key, default) in TABLE.required.get(name).into_iter().flatten() {
        if members.get(key).is_none_or(|it| {
            it.as_array().is_some_and(Vec::is_empty) || it.as_object().is_some_and(Map::is_empty)
        }) {
            members.insert(key.clone(), default.clone());
        }
    }
    if let Some((names, otherwise)) = TABLE.alternatives.get(name) {
        match names.iter().filter(|it| members.contains_key(**it)).count() {
            0 => members.extend(otherwise.clone()),
            count => require(count == 1)?,
        }
    }
    pod::name_items(name, members);
    let fields = types::fields(of_type)?;
    require(members.keys().all(|key| fields.iter().any(|it| it.name == key)))?;
    for field in fields {
        let is_required =
            field.presence == Presence::Always && !["status", "targetPort"].contains(&field.name);
        if !is_required && !members.contains_key(field.name) {
            continue;
        }
        let rules @ [rule, _] = rules_of(of_type, field.name);
        match members.get_mut(field.name) {
            Some(_) if matches!(rule, Rule::Never) => {}
            Some(value) => complete_shape(field.shape, rules, value)?,
            None if types::fields(field.shape).is_some() => {
                let mut below = json!({});
                complete(field.shape, &mut below)?;
                members.extend((below != json!({})).then(|| (field.name.to_owned(), below)));
            }
            None if field.shape.starts_with(['[', '{']) || field.shape == "any" => {}
            None => {
                members.extend(rule.simplest(field.shape).map(|it| (field.name.to_owned(), it)))
            }
        }
    }
    pod::complete_type(name, value)
}

fn complete_shape(
    shape: &'static str,
    rules @ [of_values, of_keys]: [&Rule; 2],
    value: &mut Value,
) -> Option<()> {
    if let Some(item) = shape.strip_prefix('[') {
        value.as_array_mut()?.iter_mut().try_for_each(|it| complete_shape(item, rules, it))
    } else if let Some(item) = shape.strip_prefix('{') {
        value.as_object_mut()?.iter_mut().try_for_each(|(key, it)| {
            require(of_keys.admits(&key.as_str().into()))?;
            complete_shape(item, rules, it)
        })
    } else if types::fields(shape).is_some() {
        complete(shape, value)
    } else {
        require(of_values.admits_as(shape, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_of_the_table_names_a_field_of_a_type() {
        let has = |owner: &str, field: &str| {
            let mut owners = types::names().filter(|it| owner == "*" || short_name(it) == owner);
            owners.any(|it| types::fields(it).unwrap().iter().any(|it| it.name == field))
        };
        let named = TABLE.fields.keys().chain(TABLE.keys.keys()).copied();
        let required =
            TABLE.required.iter().flat_map(|(owner, all)| all.keys().map(|it| (*owner, &**it)));
        let wrong =
            Vec::from_iter(named.chain(required).filter(|(owner, field)| !has(owner, field)));
        assert_eq!(wrong, []);
        assert!(TABLE.required.values().all(|it| !it.is_empty()));
    }
}
