//! Kyverno's values: variables for all policies, for one rule or for one resource, the labels of
//! namespaces, and which kinds are the body of a subresource.

use usher_core::json::{Arena, Json};
use usher_core::manifest::Document;
use usher_core::request::Operation;
use usher_core::spec::Field;
use usher_kyverno::test_values::{TestValues, VariableScope};

use super::input::with_keys;

/// What a Values file and `--set` say.
#[derive(Default)]
pub struct Values<'a> {
    pub variables: TestValues,
    pub namespaces: Vec<Json<'a>>,
    subresources: Vec<Subresource<'a>>,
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
        let mut values = Self::default();
        values.variables.set_variables(VariableScope::Global, read_variables(arena, &global));
        for item in root.get("policies").items() {
            values.read_policy(arena, &with_keys(arena, &item, &["name", "rules", "resources"]));
        }
        // An entry is a Namespace whatever type it states.
        let namespace = |json: Json<'a>| {
            let type_meta =
                [("apiVersion", Json::String("v1")), ("kind", Json::String("Namespace"))];
            json.overlaid(arena, Json::object(arena, &type_meta))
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
            (item.get("name").required_string().to_owned(), variables)
        };
        for item in field.get("resources").items() {
            let (resource, variables) = named(&item, &["name", "values"]);
            let scope = VariableScope::Resource { policy: policy.to_owned(), resource };
            self.variables.set_variables(scope, variables);
        }
        for item in field.get("rules").items() {
            let (rule, variables) = named(&item, &["name", "values", "foreachValues"]);
            let scope = VariableScope::Rule { policy: policy.to_owned(), rule };
            self.variables.set_variables(scope, variables);
        }
    }

    pub fn assign(&mut self, arena: &'a Arena, name: &'a str, value: &'a str) {
        let variable = set(arena, Json::Null, name, Json::String(value));
        self.variables.set_variables(VariableScope::CommandLine, variable);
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
        let own = field.get("subresource");
        let parent = field.get("parentResource");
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
