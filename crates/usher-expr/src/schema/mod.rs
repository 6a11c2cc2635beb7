//! The kinds that a policy is for, and their fields: from the cluster, from the given
//! CustomResourceDefinitions, or built in. Dialects use them to warn of a policy that can never work.

mod served;
mod shape;

use std::sync::LazyLock;

use usher_core::budget::Halt;
use usher_core::json::{self, Arena, Json, OwnedJson};
use usher_core::kinds::plural;
use usher_core::lookup::{Call, Destination, Lookup, LookupQuery};
use usher_core::spec::{Diagnostics, Field};

pub use self::served::{Named, TypeName};
pub use self::shape::{Shape, UnknownField};

/// The names and types in the OpenAPI of Kubernetes 1.34. A test holds it against the API server.
static BUILT_IN: LazyLock<OwnedJson> = LazyLock::new(|| {
    OwnedJson::new(json::parse(&Arena::new(), include_str!("built_in.json")).unwrap_or_default())
});

const KINDS: &str = "x-kubernetes-group-version-kind";

/// Finds the schemas of resources.
#[derive(Clone, Copy)]
pub struct Schemas<'a> {
    arena: &'a Arena,
    lookup: &'a dyn Lookup,
    /// Whether the cluster is asked for what usher has built in, and for its newest discovery.
    asks_cluster: bool,
}

/// A schema, and the named ones that it may refer to.
#[derive(Clone, Copy)]
pub struct Schema<'a> {
    pub(crate) json: Json<'a>,
    named: Json<'a>,
}

impl<'a> Schemas<'a> {
    /// Runs `check`, which reports to the field that it is given. A cluster may be of another release,
    /// and its schemas are large, so it is asked for them only to confirm a mistake.
    pub fn check(
        document: &Field<'_>,
        arena: &'a Arena,
        lookup: &'a dyn Lookup,
        check: impl Fn(Self, &Field<'_>) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        let schemas = Self { arena, lookup, asks_cluster: false };
        let suspected = Diagnostics::default();
        check(schemas, &document.reporting_to(&suspected))?;
        if suspected.take().is_empty() {
            return Ok(());
        }
        check(Self { asks_cluster: true, ..schemas }, document)
    }

    /// The name of the resource that holds a kind.
    pub(crate) fn resource_of(
        self,
        group: &str,
        version: &str,
        kind: &str,
    ) -> Result<&'a str, Halt> {
        let resource = self.lookup.get(&LookupQuery::ResourceOf { group, version, kind })?;
        Ok(resource.unwrap_or_default().at("name").text())
    }

    /// A `*` stands for any built-in group, or for any version.
    pub(crate) fn find(
        self,
        [group, version, resource]: [&str; 3],
    ) -> Result<Vec<Schema<'a>>, Halt> {
        let is = |pattern: &str, name: Json<'_>| pattern == "*" || pattern == name.text();
        let among = |named: Json<'a>| {
            let is_wanted = |(_, kind): &(Schema<'_>, Json<'_>)| {
                is(group, kind.at("group"))
                    && is(version, kind.at("version"))
                    && plural(kind.at("kind").text()) == resource
            };
            Vec::from_iter(roots(named).filter(is_wanted))
        };
        let mut found = Vec::new();
        for (known, kind) in among(BUILT_IN.get()) {
            let served = among(self.served_schemas(kind)?);
            found.push(served.first().map_or(known, |(schema, _)| *schema));
        }
        if !found.is_empty() {
            return Ok(found);
        }
        let definition =
            self.lookup.get(&LookupQuery::definition(&format!("{resource}.{group}")))?;
        let versions = definition.unwrap_or_default().at_path(&["spec", "versions"]).items();
        let versions = versions.iter().filter(|known| is(version, known.at("name")));
        let schemas =
            versions.map(|it| self.of_definition(it.at_path(&["schema", "openAPIV3Schema"])));
        Ok(schemas.collect::<Option<_>>().unwrap_or_default())
    }

    /// The cluster's named schemas for the group and version of a built-in kind.
    fn served_schemas(self, kind: Json<'_>) -> Result<Json<'a>, Halt> {
        if !self.asks_cluster {
            return Ok(Json::Null);
        }
        let path = match [kind.at("group").text(), kind.at("version").text()] {
            ["", version] => format!("/openapi/v3/api/{version}"),
            [group, version] => format!("/openapi/v3/apis/{group}/{version}"),
        };
        let call = Call { destination: Destination::ApiServer(&path), body: None };
        let served = self.lookup.get(&LookupQuery::Call(call))?;
        Ok(served.unwrap_or_default().at_path(&["components", "schemas"]))
    }

    /// A definition need not describe what every object has.
    fn of_definition(self, mut json: Json<'a>) -> Option<Schema<'a>> {
        json.get("properties")?;
        let text = Json::Object(&[("type", Json::String("string"))]);
        let metadata = Json::Object(&[("$ref", Json::String("meta.v1.ObjectMeta"))]);
        for (key, schema) in [("apiVersion", text), ("kind", text), ("metadata", metadata)] {
            json = json.with_path(self.arena, &["properties", key], schema);
        }
        Some(Schema { json, named: BUILT_IN.get() })
    }
}

/// The schemas of whole objects, each with its `{group, version, kind}`.
fn roots(named: Json<'_>) -> impl Iterator<Item = (Schema<'_>, Json<'_>)> {
    named.members().iter().flat_map(move |&(_, json)| {
        json.at(KINDS).items().iter().map(move |kind| (Schema { json, named }, *kind))
    })
}

impl<'a> Schema<'a> {
    /// The schema under `keys`, such as `["items"]`, if there is one.
    pub(crate) fn below(self, keys: &[&str]) -> Option<Self> {
        let json = Some(self.json.at_path(keys)).filter(|json| !json.is_null())?;
        let inner = json.at("allOf").items().first().copied().unwrap_or(json);
        let target = inner.at("$ref").as_str().and_then(|reference| reference.rsplit('/').next());
        Some(Self { json: target.map_or(json, |name| self.named.at(name)), ..self })
    }

    /// Its `type`, or `map`. It is empty for a value that may have any field.
    pub(crate) fn kind(self) -> &'a str {
        let has = |key| !self.json.at(key).members().is_empty();
        let is_set = |key| self.json.at(key) == Json::Bool(true);
        match self.json.at("type").text() {
            _ if is_set("x-kubernetes-preserve-unknown-fields") => "",
            _ if is_set("x-kubernetes-embedded-resource") || is_set("additionalProperties") => "",
            "object" if has("additionalProperties") => "map",
            "object" if !has("properties") => "",
            other => other,
        }
    }

    pub(crate) fn field_names(self) -> impl Iterator<Item = &'a str> {
        self.json.at("properties").members().iter().map(|(name, _)| *name)
    }
}
