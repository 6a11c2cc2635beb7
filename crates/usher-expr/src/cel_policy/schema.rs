//! Holds the expressions of a policy against the schemas of the resources that it matches.
//!
//! `object` gets the fields of all those resources together, so that an expression may branch on
//! `object.kind`. If one schema is not known, nothing is checked.

use std::cell::OnceCell;

use usher_core::budget::Halt;
use usher_core::json::{self, Arena, Json};
use usher_core::kinds::{plural, split_api_version};
use usher_core::lookup::{Call, Destination, Lookup, LookupQuery};
use usher_core::spec::{Diagnostics, Field, Severity};

use super::{Annotation, Matching, Mutation, Reader, Style, Validation};
use crate::cel::Type;

/// The names and types in the OpenAPI of Kubernetes 1.34. A test holds it against the API server.
const BUILT_IN: &str = include_str!("built_in.json");
const MAX_RESOURCES: usize = 32;
const MAX_DEPTH: usize = 14;
/// A recursive schema has no end, so past this many fields the rest is dynamic.
const MAX_FIELDS: usize = 20_000;

/// Finds the schemas of resources: from the cluster, or else among the built-in ones.
pub struct Schemas<'a> {
    arena: &'a Arena,
    lookup: &'a dyn Lookup,
    built_in: OnceCell<Json<'a>>,
}

/// A schema, and the named ones that it may refer to.
#[derive(Clone, Copy)]
struct Schema<'a> {
    json: Json<'a>,
    named: Json<'a>,
}

impl<'a> Schemas<'a> {
    /// Reads no schema until a check needs it.
    pub fn new(arena: &'a Arena, lookup: &'a dyn Lookup) -> Self {
        Self { arena, lookup, built_in: OnceCell::new() }
    }

    /// For the `spec` of a policy with `matchConstraints`.
    pub fn check_policy(&self, spec: &Field<'_>, style: Style) -> Result<(), Halt> {
        let matching = Matching::read(&spec.get("matchConstraints"));
        let Some(resources) = matching.whole_resources().filter(|all| !all.is_empty()) else {
            return Ok(());
        };
        self.check(spec, &spec.get("matchConditions"), style, &resources)
    }

    /// Each resource is a group, a version and a name. What does not fit is a warning on `block`'s document.
    pub fn check(
        &self,
        block: &Field<'_>,
        conditions: &Field<'_>,
        style: Style,
        resources: &[[&str; 3]],
    ) -> Result<(), Halt> {
        let (group, version) =
            split_api_version(block.json.at_path(&["paramKind", "apiVersion"]).text());
        let kind = block.json.at_path(&["paramKind", "kind"]).text();
        let params = match kind {
            "" => Type::Dyn,
            _ => {
                let resource =
                    self.lookup.get(&LookupQuery::ResourceOf { group, version, kind })?;
                self.type_of(&[[group, version, resource.unwrap_or_default().at("name").text()]])?
            }
        };
        let mut reader = Reader::new(style, block.get("mutations").is_set())
            .typed(self.type_of(resources)?, params);
        let found = Diagnostics::default();
        let [scratch, conditions] = [block, conditions].map(|field| field.reporting_to(&found));
        reader.variables(&scratch.get("variables"));
        reader.conditions(&conditions);
        for key in ["validations", "expressions"] {
            Validation::read_all(&reader, &scratch.get(key));
        }
        Annotation::read_all(&reader, &scratch.get("auditAnnotations"));
        Mutation::read_all(&reader, &scratch.get("mutations"));
        for mistake in found.take() {
            let causes = mistake.message.split("ERROR: ").skip(1);
            if let Some(cause) = causes.into_iter().find(|cause| fails_when_run(cause)) {
                block.report_at(
                    mistake.path,
                    Severity::Warning,
                    format!("does not fit the schema: ERROR: {}", cause.trim_end()),
                );
            }
        }
        Ok(())
    }

    fn type_of(&self, resources: &[[&str; 3]]) -> Result<Type, Halt> {
        let mut schemas = Vec::new();
        for resource in resources.iter().take(MAX_RESOURCES) {
            schemas.extend(self.find(*resource)?);
        }
        let complete = schemas.len() == resources.len();
        Ok(if complete { merged(&schemas, 0, &mut { MAX_FIELDS }) } else { Type::Dyn })
    }

    /// A `*` stands for any built-in group, or for any version.
    fn find(&self, [group, version, resource]: [&str; 3]) -> Result<Option<Schema<'a>>, Halt> {
        let is = |pattern: &str, name: Json<'_>| pattern == "*" || pattern == name.text();
        let among = |named: Json<'a>| {
            let is_wanted = |kind: &Json<'_>| {
                is(group, kind.at("group"))
                    && is(version, kind.at("version"))
                    && plural(kind.at("kind").text()) == resource
            };
            let mut roots = named.members().iter().map(|(_, json)| Schema { json: *json, named });
            roots.find(|root| {
                root.json.at("x-kubernetes-group-version-kind").items().iter().any(is_wanted)
            })
        };
        let built_in =
            *self.built_in.get_or_init(|| json::parse(self.arena, BUILT_IN).unwrap_or_default());
        if let Some(known) = among(built_in) {
            // The cluster may be of another release.
            let kind = known
                .json
                .at("x-kubernetes-group-version-kind")
                .items()
                .first()
                .copied()
                .unwrap_or_default();
            let path = match [kind.at("group").text(), kind.at("version").text()] {
                ["", version] => format!("/openapi/v3/api/{version}"),
                [group, version] => format!("/openapi/v3/apis/{group}/{version}"),
            };
            let served = self.lookup.get(&LookupQuery::Call(Call {
                destination: Destination::ApiServer(&path),
                body: None,
            }))?;
            return Ok(served
                .ok()
                .and_then(|served| among(served.at_path(&["components", "schemas"])))
                .or(Some(known)));
        }
        let name = &format!("{resource}.{group}");
        let versions = self
            .lookup
            .get(&LookupQuery::definition(name))?
            .unwrap_or_default()
            .at_path(&["spec", "versions"])
            .items();
        let schema = versions
            .iter()
            .find(|known| is(version, known.at("name")))
            .and_then(|known| known.at("schema").get("openAPIV3Schema"));
        Ok(schema.filter(|schema| schema.get("properties").is_some()).map(|mut json| {
            // A definition need not describe what every object has.
            let text = Json::Object(&[("type", Json::String("string"))]);
            let metadata = Json::Object(&[("$ref", Json::String("meta.v1.ObjectMeta"))]);
            for (key, schema) in [("apiVersion", text), ("kind", text), ("metadata", metadata)] {
                json = json.with_path(self.arena, &["properties", key], schema);
            }
            Schema { json, named: built_in }
        }))
    }
}

/// A struct is a map when an expression runs, and any list or map may be null. Policies rely on
/// that, so only a field that does not exist and a mix-up of plain types count.
fn fails_when_run(cause: &str) -> bool {
    let message = cause.lines().next().unwrap_or_default();
    let is_plain =
        !["object", "Object", "list(", "map(", "null"].iter().any(|part| message.contains(part));
    message.contains("undefined field") || is_plain
}

impl<'a> Schema<'a> {
    fn below(self, json: Json<'a>) -> Self {
        let inner = json.at("allOf").items().first().copied().unwrap_or(json);
        let target = inner.at("$ref").as_str().and_then(|reference| reference.rsplit('/').next());
        Self { json: target.map_or(json, |name| self.named.at(name)), ..self }
    }

    /// Objects that may have any field count as dynamic.
    fn kind(self) -> &'a str {
        let has = |key| !self.json.at(key).members().is_empty();
        match self.json.at("type").text() {
            _ if self.json.at("x-kubernetes-preserve-unknown-fields") == Json::Bool(true) => "",
            "object" if has("additionalProperties") => "map",
            "object" if !has("properties") => "",
            other => other,
        }
    }
}

/// The type that has all that any of `schemas` has.
fn merged(schemas: &[Schema<'_>], depth: usize, fields_left: &mut usize) -> Type {
    let kind = schemas.first().map_or("", |schema| schema.kind());
    if depth > MAX_DEPTH || *fields_left == 0 || schemas.iter().any(|schema| schema.kind() != kind)
    {
        return Type::Dyn;
    }
    let mut below = |path: &[&str]| {
        let inner = schemas
            .iter()
            .map(|schema| schema.below(schema.json.at_path(path)))
            .filter(|inner| !inner.json.is_null());
        *fields_left = fields_left.saturating_sub(1);
        merged(&inner.collect::<Vec<_>>(), depth + 1, fields_left)
    };
    match kind {
        "string" => Type::String,
        "integer" => Type::Int,
        "boolean" => Type::Bool,
        "array" => Type::list(below(&["items"])),
        "map" => Type::map(Type::String, below(&["additionalProperties"])),
        "object" => {
            let mut names: Vec<_> = schemas
                .iter()
                .flat_map(|schema| schema.json.at("properties").members())
                .map(|(name, _)| *name)
                .collect();
            names.sort_unstable();
            names.dedup();
            Type::record(
                "object",
                names.into_iter().map(|name| (name, below(&["properties", name]))),
            )
        }
        _ => Type::Dyn,
    }
}
