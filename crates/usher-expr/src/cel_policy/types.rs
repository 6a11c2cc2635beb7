//! Holds the expressions of a policy against the schemas of the resources that it matches.
//!
//! `object` gets the fields of all those resources together, so that an expression may branch on
//! `object.kind`. If one schema is not known, nothing is checked.

use usher_core::budget::Halt;
use usher_core::kinds::split_api_version;
use usher_core::spec::{Diagnostics, Field, Severity};

use super::{Annotation, Matching, Mutation, Reader, Style, Validation};
use crate::cel::Type;
use crate::schema::{Named, Schema, Schemas, TypeName};

const MAX_RESOURCES: usize = 32;
const MAX_DEPTH: usize = 14;
/// A recursive schema has no end, so past this many fields the rest is dynamic.
const MAX_FIELDS: usize = 20_000;

impl Schemas<'_> {
    /// For the `spec` of a policy with `matchConstraints`.
    pub fn check_cel_policy(self, spec: &Field<'_>, style: Style) -> Result<(), Halt> {
        let constraints = spec.get("matchConstraints");
        self.check_resource_rules(&constraints)?;
        let targets = spec.get("targetMatchConstraints");
        self.check_resource_rules(&targets)?;
        let matchings = [constraints, targets].map(|field| Matching::read(&field));
        let resources: Option<Vec<_>> =
            matchings.iter().map(Matching::resources_of_objects).collect();
        let Some(resources) = resources.map(|all| all.concat()).filter(|all| !all.is_empty())
        else {
            return Ok(());
        };
        self.check_cel(spec, &spec.get("matchConditions"), style, &resources)
    }

    /// Warns of each resource in `matchConstraints` or `matchResources` that is in none of its rule's groups.
    pub fn check_resource_rules(self, matching: &Field<'_>) -> Result<(), Halt> {
        let mut types = Vec::new();
        for rule in ["resourceRules", "excludeResourceRules"]
            .iter()
            .flat_map(|key| matching.get(key).items())
        {
            for field in rule.get("resources").items() {
                let written = field.json.text();
                let (name, subresource) = written.split_once('/').unwrap_or((written, ""));
                let [groups, versions] =
                    ["apiGroups", "apiVersions"].map(|key| rule.get(key).strings());
                types.push((
                    TypeName { groups, versions, named: Named::ByResource, name, subresource },
                    field,
                ));
            }
        }
        self.check_exist(&types)
    }

    /// Each resource is a group, a version and a name. What does not fit is a warning on `block`'s document.
    pub fn check_cel(
        self,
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
            _ => self.type_of(&[[group, version, self.resource_of(group, version, kind)?]])?,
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

    fn type_of(self, resources: &[[&str; 3]]) -> Result<Type, Halt> {
        if resources.len() > MAX_RESOURCES {
            return Ok(Type::Dyn);
        }
        let mut schemas = Vec::new();
        for resource in resources {
            match self.find(*resource)? {
                found if found.is_empty() => return Ok(Type::Dyn),
                found => schemas.extend(found),
            }
        }
        Ok(merged(&schemas, 0, &mut { MAX_FIELDS }))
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

/// The type that has all that any of `schemas` has.
fn merged(schemas: &[Schema<'_>], depth: usize, fields_left: &mut usize) -> Type {
    let kind = schemas.first().map_or("", |schema| schema.kind());
    if depth > MAX_DEPTH || *fields_left == 0 || schemas.iter().any(|schema| schema.kind() != kind)
    {
        return Type::Dyn;
    }
    let mut below = |path: &[&str]| {
        let inner = schemas.iter().filter_map(|schema| schema.below(path));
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
            let mut names: Vec<_> =
                schemas.iter().flat_map(|schema| schema.field_names()).collect();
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
