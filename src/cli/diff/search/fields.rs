//! The places of a request that are worth changing: those whose names the policies have.

use serde_json::Value;

use super::vocabulary::{Key, Vocabulary, distinct};
use crate::cli::diff::kinds::{TriedKind, connection};
use crate::cli::diff::storable::{Rule, rules_of};
use crate::cli::simulation::template_path;
use usher_core::built_in_types as types;

/// These lead to the others, whether or not a policy names them.
const ALWAYS: [&str; 4] = ["jobTemplate", "metadata", "spec", "template"];
/// The shapes of fields without a schema that other fields lie in.
pub const EMPTY_LIST: &str = "empty-list";
pub const EMPTY_MAP: &str = "empty-map";
const MAX_DEPTH: usize = 16;

/// One place, and what it can hold.
pub struct Field {
    /// From the top of a [`Sketch`](super::sketch::Sketch).
    pub path: Vec<Key>,
    /// As the table of built-in types has it.
    pub shape: &'static str,
    pub rule: &'static Rule,
    /// The values that stand near its name, and that it can hold.
    pub values: Vec<Value>,
    /// Those for the [`Key::Entry`] of its path.
    pub keys: Vec<Value>,
}

struct Walk<'w> {
    vocabulary: &'w Vocabulary,
    found: Vec<Field>,
}

pub fn key(name: &str) -> Key {
    Key::Field(name.to_owned())
}

impl Walk<'_> {
    fn add(&mut self, path: Vec<Key>, shape: &'static str, [rule, of_keys]: [&'static Rule; 2]) {
        let name = path
            .iter()
            .rev()
            .find_map(|it| if let Key::Field(name) = it { Some(&**name) } else { None });
        let name = name.unwrap_or_default();
        let mut values = self.vocabulary.values_near(name);
        values.retain(|it| rule.admits_as(shape, it));
        let mut keys = Vec::new();
        if path.contains(&Key::Entry) {
            keys = if let Rule::OneOf(listed) = of_keys {
                listed.clone()
            } else {
                self.vocabulary.keys_near(name)
            };
            keys.extend(
                ["cpu", "memory", "ephemeral-storage"]
                    .into_iter()
                    .filter(|it| self.vocabulary.has(it))
                    .map(Value::from),
            );
            // A key may stand far from its map, in a variable or a parameter.
            keys.extend(
                self.vocabulary
                    .constants()
                    .into_iter()
                    .filter(|it| it.as_str().is_some_and(|it| it.contains('/'))),
            );
            keys.extend(
                ["a", "cpu"].map(Value::from).into_iter().filter(|it| of_keys.admits(it)).take(1),
            );
            keys.retain(|it| of_keys.admits(it));
        }
        self.found.push(Field { path, shape, rule, values, keys });
    }

    fn shape(&mut self, path: Vec<Key>, shape: &'static str, rules: [&'static Rule; 2]) {
        let below = |step| [&path[..], &[step]].concat();
        if let Some(item) = shape.strip_prefix('[') {
            self.shape(below(Key::Item), item, rules);
        } else if let Some(item) = shape.strip_prefix('{') {
            self.shape(below(Key::Entry), item, rules);
        } else if let Some(fields) = types::fields(shape) {
            for field in fields.iter().filter(|it| it.shape != "any" && path.len() < MAX_DEPTH) {
                let rules @ [rule, _] = rules_of(shape, field.name);
                let is_of_type = path.len() == 1 && ["apiVersion", "kind"].contains(&field.name);
                let is_named = ALWAYS.contains(&field.name) || self.vocabulary.has(field.name);
                if is_named && !is_of_type && !matches!(rule, Rule::Never) {
                    self.shape(below(key(field.name)), field.shape, rules);
                }
            }
            if ALWAYS.iter().all(|it| path.last() != Some(&key(it))) && path.len() > 1 {
                self.add(path, shape, rules);
            }
        } else {
            self.add(path, shape, rules);
        }
    }
}

/// Those of an object of `kind`, of its Namespace and of the user.
pub fn fields_of(kind: &TriedKind, vocabulary: &Vocabulary) -> Vec<Field> {
    let mut walk = Walk { vocabulary, found: Vec::new() };
    let usual = [&Rule::Usual; 2];
    match types::of_kind(&kind.api_version, &kind.kind) {
        Some(of_type) => walk.shape(vec![key("object")], of_type, usual),
        None if connection(&kind.kind).is_some() => {
            for name in ["name", "namespace"] {
                walk.add(
                    vec![key("object"), key("metadata"), key(name)],
                    "text",
                    rules_of("meta.v1.ObjectMeta", name),
                );
            }
            walk.add(
                vec![key("stored"), key("metadata"), key("labels"), Key::Entry],
                "text",
                rules_of("meta.v1.ObjectMeta", "labels"),
            );
            walk.add(
                vec![key("object"), key("container")],
                "text",
                rules_of("core.v1.Container", "name"),
            );
            walk.add(vec![key("object"), key("command"), Key::Item], "text", usual);
        }
        None => {
            walk.shape(vec![key("object"), key("metadata")], "meta.v1.ObjectMeta", usual);
            let is_free = |path: &&Vec<Key>| matches!(path.first(), Some(Key::Field(it)) if !["metadata", "kind", "apiVersion"].contains(&&**it));
            for path in distinct(vocabulary.paths.iter().filter(is_free)) {
                // A CRD would give a field the type that a longer path shows.
                let next =
                    vocabulary.paths.iter().find_map(|it| it.strip_prefix(&path[..])?.first());
                let shape =
                    next.map_or("any", |it| if *it == Key::Item { EMPTY_LIST } else { EMPTY_MAP });
                walk.add([&[key("object")], &path[..]].concat(), shape, usual);
            }
        }
    }
    // A template has no name and no namespace, and a controller's has no ephemeral containers.
    let is_controller = template_path(&kind.kind).is_some_and(|it| !it.is_empty());
    walk.found.retain(|Field { path, .. }| {
        let is_inner_name = matches!(&path[..], [_, _, .., parent, last] if *parent == key("metadata") && [key("name"), key("namespace")].contains(last));
        !(is_inner_name || is_controller && path.contains(&key("ephemeralContainers")))
    });
    if kind.is_namespaced {
        for (word, field) in [
            ("namespaceSelector", "labels"),
            ("namespaceObject", "labels"),
            ("namespaceObject", "annotations"),
            ("namespaces", "labels"),
            ("namespaces", "annotations"),
        ] {
            if vocabulary.has(word) || word == "namespaceSelector" && vocabulary.selects_namespaces
            {
                let rules = rules_of("meta.v1.ObjectMeta", field);
                walk.add(vec![key("namespace"), key(field), Key::Entry], "text", rules);
                walk.found.last_mut().into_iter().for_each(|it| {
                    it.keys.extend(
                        vocabulary
                            .keys_near("namespace")
                            .into_iter()
                            .filter(|it| rules[1].admits(it)),
                    )
                });
            }
        }
    }
    if vocabulary.has("userInfo") {
        for path in
            [vec![key("user"), key("username")], vec![key("user"), key("groups"), Key::Item]]
        {
            walk.add(path, "text", usual);
            walk.found.last_mut().into_iter().for_each(|it| {
                it.values.extend(
                    vocabulary.values_near("userInfo").into_iter().filter(Value::is_string),
                );
                it.values.push("system:serviceaccount:default:b".into());
            });
        }
        for name in ["roles", "clusterRoles"].into_iter().filter(|it| vocabulary.has(it)) {
            walk.add(vec![key(name)], "text", usual);
        }
    }
    walk.found
}
