//! Kyverno's values: variables for all policies, for one rule or for one resource, the labels of
//! namespaces, and which kinds are the body of a subresource.

use super::input::with_keys;
use crate::model::json::{Arena, Json};
use crate::model::manifest::Document;
use crate::model::request::Operation;
use crate::model::spec::Field;

#[derive(Default)]
pub struct Values<'a> {
    global: Json<'a>,
    /// From the command line, which beats the file.
    assigned: Json<'a>,
    by_resource: Vec<Named<'a>>,
    by_rule: Vec<Named<'a>>,
    pub namespaces: Vec<Json<'a>>,
    subresources: Vec<Subresource<'a>>,
}

/// The variables of one rule or resource under one policy.
struct Named<'a> {
    policy: &'a str,
    name: &'a str,
    variables: Json<'a>,
}

struct Subresource<'a> {
    /// The group, version and kind of its body.
    body: [&'a str; 3],
    name: &'a str,
    /// As `resource` of a request.
    parent: Json<'a>,
}

/// Splits `name=value`.
pub fn parse_assignment(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(name, _)| !name.trim().is_empty());
    let (name, value) = parts.ok_or("expected name=value")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

/// Sets the variable `name`, whose dots make maps unless they stand in double quotes.
fn set<'a>(arena: &'a Arena, variables: Json<'a>, name: &'a str, value: Json<'a>) -> Json<'a> {
    let mut quoted = false;
    let separates = |character| {
        quoted ^= character == '"';
        character == '.' && !quoted
    };
    let keys: Vec<_> = name.split(separates).map(|key| key.trim_matches('"')).collect();
    variables.overlaid(arena, Json::Null.with_path(arena, &keys, value))
}

fn read_variables<'a>(arena: &'a Arena, field: &Field<'a>) -> Json<'a> {
    let add = |all, (name, value): &(&'a str, Field<'a>)| set(arena, all, name, value.json);
    field.members().iter().fold(Json::Null, add)
}

fn merge<'a>(arena: &'a Arena, layers: impl IntoIterator<Item = Json<'a>>) -> Json<'a> {
    let layers = layers.into_iter().filter(|layer| !layer.is_null());
    layers.fold(Json::Null, |all, layer| all.overlaid(arena, layer))
}

impl<'a> Values<'a> {
    pub fn read(arena: &'a Arena, field: &Field<'a>) -> Self {
        const KEYS: [&str; 8] = [
            "apiVersion",
            "kind",
            "metadata",
            "globalValues",
            "policies",
            "namespaceSelector",
            "namespaces",
            "subresources",
        ];
        let root = with_keys(arena, field, &KEYS);
        let global = root.get("globalValues");
        global.get("request.operation").one_of(&Operation::ALL.map(|known| (known.as_str(), ())));
        let mut values = Self { global: read_variables(arena, &global), ..Self::default() };
        for item in root.get("policies").items() {
            values.read_policy(arena, &with_keys(arena, &item, &["name", "rules", "resources"]));
        }
        let namespace = |json| {
            Json::Object(&[("apiVersion", Json::String("v1")), ("kind", Json::String("Namespace"))])
                .overlaid(arena, json)
        };
        for item in root.get("namespaceSelector").items() {
            let metadata = with_keys(arena, &item, &["name", "labels"]);
            metadata.get("name").required_string();
            metadata.get("labels").members().iter().for_each(|(_, label)| _ = label.string());
            values.namespaces.push(namespace(Json::object(arena, &[("metadata", metadata.json)])));
        }
        for item in root.get("namespaces").items() {
            item.get("metadata").get("name").required_string();
            values.namespaces.push(namespace(item.json));
        }
        for item in root.get("subresources").items() {
            values.subresources.push(Subresource::read(arena, &item));
        }
        values
    }

    fn read_policy(&mut self, arena: &'a Arena, field: &Field<'a>) {
        let policy = field.get("name").required_string();
        let named = |item: &Field<'a>, keys: &[&'a str]| {
            let item = with_keys(arena, item, keys);
            let mut variables = read_variables(arena, &item.get("values"));
            // Kyverno gives every element the first of these.
            for (name, list) in item.get("foreachValues").members() {
                let first = list.items().first().map(|first| first.json);
                variables = set(arena, variables, name, first.unwrap_or_default());
            }
            Named { policy, name: item.get("name").required_string(), variables }
        };
        for item in field.get("resources").items() {
            self.by_resource.push(named(&item, &["name", "values"]));
        }
        for item in field.get("rules").items() {
            self.by_rule.push(named(&item, &["name", "values", "foreachValues"]));
        }
    }

    pub fn assign(&mut self, arena: &'a Arena, name: &'a str, value: &'a str) {
        self.assigned = set(arena, self.assigned, name, Json::String(value));
    }

    /// The variables for a resource under one policy, or under all.
    pub fn for_resource(&self, arena: &'a Arena, policy: Option<&str>, resource: &str) -> Json<'a> {
        let own = self.by_resource.iter().filter(|named| {
            named.name == resource && policy.is_none_or(|policy| policy == named.policy)
        });
        let own = own.map(|named| named.variables);
        merge(arena, [self.global].into_iter().chain(own).chain([self.assigned]))
    }

    /// Whether any policy has variables of its own for this resource.
    pub fn single_out(&self, resource: &str) -> bool {
        self.by_resource.iter().any(|named| named.name == resource)
    }

    /// The variables of one rule, less those that have gone into the request itself. A generated
    /// rule without any has those of its original.
    pub fn for_rule(&self, arena: &'a Arena, policy: &str, rule: &str, resource: &str) -> Json<'a> {
        let mut general = self.for_resource(arena, Some(policy), resource);
        if let Some(Json::Object(members)) = general.get("request") {
            let is_sent = |key: &str, value: Json<'_>| match key {
                "operation" => Operation::parse(value.text()).is_some(),
                _ => matches!(key, "object" | "oldObject"),
            };
            let rest: Vec<_> =
                members.iter().copied().filter(|(key, value)| !is_sent(key, *value)).collect();
            general = general.with(arena, "request", Json::object(arena, &rest));
        }
        let own = ["", "autogen-", "autogen-cronjob-"].iter().find_map(|prefix| {
            let rule = rule.strip_prefix(prefix)?;
            self.by_rule.iter().find(|named| (named.policy, named.name) == (policy, rule))
        });
        merge(arena, [general].into_iter().chain(own.map(|named| named.variables)))
    }

    /// The resource and the subresource that a manifest is the body of, if it is one.
    pub fn parent_of(&self, manifest: &Document<'_>) -> Option<(Json<'a>, &'a str)> {
        let (group, version) = manifest.group_and_version();
        let body = [group, version, manifest.kind()];
        let found = self.subresources.iter().rfind(|subresource| subresource.body == body)?;
        Some((found.parent, found.name))
    }
}

impl<'a> Subresource<'a> {
    fn read(arena: &'a Arena, field: &Field<'a>) -> Self {
        let field = with_keys(arena, field, &["subresource", "parentResource"]);
        let (own, parent) = (field.get("subresource"), field.get("parentResource"));
        let text = |field: &Field<'a>, key| field.get(key).string().unwrap_or_default();
        let (resource, name) = text(&own, "name").split_once('/').unwrap_or_else(|| {
            own.get("name").fail("expected a resource and its subresource, such as pods/exec");
            Default::default()
        });
        let parts = [
            ("group", text(&parent, "group")),
            ("version", text(&parent, "version")),
            ("resource", resource),
        ];
        Self {
            body: ["group", "version", "kind"].map(|key| text(&own, key)),
            name,
            parent: Json::object(arena, &parts.map(|(key, text)| (key, Json::String(text)))),
        }
    }
}
