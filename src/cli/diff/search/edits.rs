//! Changes a sketch at random.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fastrand::Rng;
use serde_json::{Value, json};
use usher_core::request::Operation;

use super::fields::{EMPTY_LIST, EMPTY_MAP, Field, fields_of, key};
use super::sketch::Sketch;
use super::vocabulary::{Key, Vocabulary};
use crate::cli::diff::kinds::TriedKind;
use crate::cli::diff::storable::{Rule, member};
use usher_core::built_in_types as types;

const MAX_ITEMS: usize = 3;
/// Of a list, a map or a text that is made to have the size that a policy names.
const MAX_SIZE: usize = 300;
/// What is put before and after a constant.
const AFFIXES: [(&str, &str); 8] = [
    ("", "a"),
    ("a", ""),
    ("", "/a"),
    ("", "/a:1"),
    ("", "a:1"),
    ("a:", ""),
    ("a/", ""),
    ("", ":1"),
];

/// Knows what is worth trying.
pub struct Editor<'e> {
    pub random: Rng,
    kinds: &'e [TriedKind],
    vocabulary: &'e Vocabulary,
    /// For each kind.
    fields: Vec<Vec<Field>>,
    constants: Vec<Value>,
    /// Those that only one side has.
    changed: Vec<Value>,
    usual: Vec<Value>,
    /// `NAMESPACE/NAME` of the ConfigMaps that policies have looked for.
    pub config_maps: Vec<String>,
}

/// Repeats the first item, value or letter.
fn resize(value: &mut Value, size: usize) -> Option<()> {
    match value {
        Value::String(text) => {
            *text = text.chars().chain(std::iter::repeat('a')).take(size).collect()
        }
        Value::Array(items) => {
            let mut copy = items.first()?.clone();
            // The names and ports of items must differ, and are added later.
            copy.as_object_mut()
                .into_iter()
                .for_each(|it| it.retain(|key, _| key != "name" && key != "port"));
            items.resize(size, copy);
        }
        Value::Object(members) => {
            let first = members.values().next().filter(|it| it.is_string())?.clone();
            members
                .extend((members.len()..size).map(|number| (format!("a{number}"), first.clone())));
        }
        _ => return None,
    }
    Some(())
}

impl<'e> Editor<'e> {
    pub fn new(
        seed: u64,
        kinds: &'e [TriedKind],
        vocabulary: &'e Vocabulary,
        changed: Vec<Value>,
    ) -> Self {
        let digest = format!("a@sha256:{}", "0".repeat(64));
        let usual = json!([
            "",
            "a",
            "b",
            "true",
            "false",
            "a:1",
            "a:latest",
            "example.com:5000/a",
            digest,
            "/",
            "/a",
            "192.0.2.1",
            "1",
            0,
            1,
            2,
            1000,
            65535,
            true,
            false
        ]);
        Self {
            random: Rng::with_seed(seed),
            fields: kinds.iter().map(|kind| fields_of(kind, vocabulary)).collect(),
            constants: vocabulary.constants(),
            usual: usual.as_array().cloned().unwrap_or_default(),
            config_maps: Vec::new(),
            kinds,
            vocabulary,
            changed,
        }
    }

    /// One edit. Nothing if that which was drawn does not apply.
    pub fn edited(&mut self, sketch: &Sketch) -> Option<Sketch> {
        let mut random = self.random.fork();
        let mut edited = sketch.clone();
        let lists_objects = ["items", "inventory"].iter().any(|it| self.vocabulary.has(it));
        match random.u8(..100) {
            0..6 => return sketch.moved_to(random.usize(..self.kinds.len()), self.kinds),
            6..10 => {
                edited.operation = *random.choice(&self.kinds.get(sketch.kind)?.operations)?;
                if let Some(object) = sketch
                    .parts
                    .get("object")
                    .filter(|_| edited.operation == Operation::Update && random.bool())
                {
                    *member(&mut edited.parts, "old")? = object.clone();
                }
            }
            10..18 => return sketch.without(&random.choice(sketch.pointers())?),
            18..22 => {
                let pointer = random.choice(
                    sketch
                        .pointers()
                        .into_iter()
                        .filter(|it| it.ends_with("/0"))
                        .collect::<Vec<_>>(),
                )?;
                self.copy_item(&mut edited, &pointer, &mut random)?;
            }
            22..32 if !self.config_maps.is_empty() => {
                let data = member(
                    member(&mut edited.parts, "configMaps")?,
                    random.choice(&self.config_maps)?,
                )?;
                let name = random.choice(self.vocabulary.keys_near("data")).unwrap_or(json!("a"));
                let value = random.choice(
                    self.constants
                        .iter()
                        .chain(&self.usual)
                        .filter(|it| it.is_string())
                        .collect::<Vec<_>>(),
                )?;
                *member(data, name.as_str()?)? = value.clone();
            }
            32..36 if lists_objects => {
                *member(&mut edited.parts, "stored")? = sketch.parts.get("object")?.clone()
            }
            // A rule may select by several of these at once.
            36..39 => {
                let selecting = self
                    .fields
                    .get(sketch.kind)?
                    .iter()
                    .filter(|it| !it.path.contains(&key("spec")));
                for field in selecting.filter(|it| !it.values.is_empty()) {
                    self.set(&mut edited.parts, &field.path, field, &mut random)?;
                }
            }
            39..45 if ["size", "length", "count"].iter().any(|it| self.vocabulary.has(it)) => {
                let sizes =
                    self.constants.iter().filter_map(|it| usize::try_from(it.as_u64()?).ok());
                let size = random
                    .choice(Vec::from_iter(sizes.filter(|it| (2..=MAX_SIZE).contains(it))))?;
                resize(edited.parts.pointer_mut(&random.choice(sketch.pointers())?)?, size)?;
            }
            // Few random Pods would be one step from the restricted level.
            45..48
                if self.vocabulary.has("allowPrivilegeEscalation")
                    && self.kinds.get(sketch.kind)?.kind == "Pod" =>
            {
                let context = json!({"allowPrivilegeEscalation": false, "runAsNonRoot": true, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}});
                *member(member(member(&mut edited.parts, "object")?, "spec")?, "containers")? =
                    json!([{"securityContext": context}]);
            }
            _ => {
                let field = random.choice(self.fields.get(sketch.kind)?)?;
                let mut path = field.path.clone();
                let part = match random.u8(..4) {
                    0 if sketch.operation == Operation::Update => "old",
                    1 if lists_objects => "stored",
                    _ => "object",
                };
                path.first_mut()
                    .filter(|it| **it == key("object"))
                    .into_iter()
                    .for_each(|it| *it = key(part));
                self.set(&mut edited.parts, &path, field, &mut random)?;
            }
        }
        Some(edited)
    }

    /// Adds a copy of a first item to its own list, or of a container to another list of containers.
    fn copy_item(&self, sketch: &mut Sketch, pointer: &str, random: &mut Rng) -> Option<()> {
        let item = sketch.parts.pointer(pointer)?.clone();
        let (parent, name) = pointer.strip_suffix("/0")?.rsplit_once('/')?;
        let lists = ["containers", "initContainers", "ephemeralContainers"];
        let name = if lists.contains(&name) { random.choice(lists)? } else { name };
        let list = member(sketch.parts.pointer_mut(parent)?, name)?;
        if list.is_null() {
            *list = json!([]);
        }
        list.as_array_mut().filter(|it| it.len() < MAX_ITEMS)?.push(item);
        Some(())
    }

    fn set(
        &self,
        mut place: &mut Value,
        path: &[Key],
        field: &Field,
        random: &mut Rng,
    ) -> Option<()> {
        let mut entry = None;
        for step in path {
            place = match step {
                Key::Field(name) => member(place, name)?,
                Key::Entry => {
                    let present = place
                        .as_object()
                        .and_then(|it| random.choice(it.keys()).cloned())
                        .filter(|_| random.u8(..4) == 0);
                    let name = present
                        .or_else(|| Some(random.choice(&field.keys)?.as_str()?.to_owned()))?;
                    member(place, entry.insert(name))?
                }
                Key::Item => {
                    if !place.is_array() {
                        *place = json!([]);
                    }
                    let items = place.as_array_mut()?;
                    if items.is_empty() || items.len() < MAX_ITEMS && random.u8(..5) == 0 {
                        items.push(Value::Null);
                    }
                    let index = if items.last()?.is_null() {
                        items.len() - 1
                    } else {
                        random.usize(..items.len())
                    };
                    items.get_mut(index)?
                }
            };
        }
        *place = (0..12).find_map(|_| self.value(field, entry.as_deref(), random))?;
        Some(())
    }

    /// `entry` is the key of the map that the value is for.
    fn value(&self, field: &Field, entry: Option<&str>, random: &mut Rng) -> Option<Value> {
        if types::fields(field.shape).is_some() || field.shape == EMPTY_MAP {
            return Some(json!({}));
        } else if field.shape == EMPTY_LIST {
            return Some(json!([]));
        } else if field.shape == "bool" {
            return Some(random.bool().into());
        } else if let Rule::OneOf(values) = field.rule {
            return random.choice(values).cloned();
        }
        let number = random.choice(&self.constants).and_then(Value::as_u64).unwrap_or(1);
        let of_format = match field.rule {
            Rule::Format("cidr") => {
                vec![json!(format!("0.0.0.0/{number}")), json!(format!("10.0.0.0/{number}"))]
            }
            Rule::Format("node-port") => vec![json!(30000), json!(32767)],
            Rule::Format("percent") => {
                vec![json!(format!("{number}%")), json!("0%"), json!("100%")]
            }
            Rule::Format("schedule") => vec![
                json!("* * * * *"),
                json!(format!("*/{number} * * * *")),
                json!("0 * * * *"),
                json!("0 0 * * *"),
            ],
            _ => Vec::new(),
        };
        if let Some(value) =
            random.choice(of_format).filter(|it| field.rule.admits(it) && random.bool())
        {
            return Some(value);
        }
        let drawn = match (random.u8(..100), entry) {
            (0..40, Some(key)) => random.choice(self.vocabulary.values_near(key))?,
            (0..50, _) => random.choice(&field.values)?.clone(),
            (50..62, _) => random.choice(&self.changed)?.clone(),
            (62..76, _) => random.choice(&self.constants)?.clone(),
            _ => random.choice(&self.usual)?.clone(),
        };
        let value = match (drawn.as_str(), random.u8(..20)) {
            (Some(text), 0..4) => random
                .choice(AFFIXES)
                .map(|(before, after)| json!(format!("{before}{text}{after}")))?,
            (Some(text), 4) => json!(text.to_uppercase()),
            (Some(text), 5) => json!(text.get(..text.len().checked_sub(1)?)?),
            _ => drawn,
        };
        let value = field.rule.admits_as(field.shape, &value).then_some(value)?;
        Some(if field.shape == "bytes" {
            BASE64_STANDARD.encode(value.as_str()?).into()
        } else {
            value
        })
    }
}
