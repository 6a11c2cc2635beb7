//! The `generate` block of a rule.

use usher_core::json::Json;
use usher_core::spec::Field;

use super::Loop;
use crate::variables::{Template, Tree};

const PATTERN: [&str; 8] =
    ["apiVersion", "kind", "namespace", "name", "uid", "data", "clone", "cloneList"];

const SOURCES: [&str; 3] = ["data", "clone", "cloneList"];

const SWITCHES: [&str; 3] = ["synchronize", "generateExisting", "orphanDownstreamOnPolicyDelete"];

/// The `generate` block of a rule.
pub struct Generation {
    /// Each with its loop, if it has one.
    pub patterns: Vec<(Option<Loop>, GeneratePattern)>,
    pub synchronize: bool,
    /// `generateExisting`
    pub for_existing: Option<bool>,
    /// `orphanDownstreamOnPolicyDelete`
    pub orphans: bool,
}

/// The object, or the copies, that one part of `generate` asks for.
pub struct GeneratePattern {
    /// Where it stands in its policy.
    pub field: Box<str>,
    pub api_version: Template,
    pub kind: Template,
    pub namespace: Template,
    pub name: Template,
    pub source: GenerateSource,
}

/// What the content of a generated object comes from.
pub enum GenerateSource {
    Data(Tree),
    /// Its `namespace` and `name`.
    Clone(Tree),
    /// Its `namespace`, `kinds` and `selector`.
    CloneList(Tree),
}

fn is_given(field: &Field<'_>, key: &str) -> bool {
    !matches!(field.json.at(key), Json::Null | Json::Array([]) | Json::Object([]))
}

impl Generation {
    pub fn parse(field: &Field<'_>) -> Self {
        field.only(&[&PATTERN[..], &SWITCHES, &["foreach"]].concat());
        let [synchronize, for_existing, orphans] = SWITCHES.map(|key| field.get(key).boolean());
        let patterns = if is_given(field, "foreach") {
            if SOURCES.iter().any(|key| is_given(field, key)) {
                field.fail("only one of data, clone, cloneList and foreach can be specified");
            }
            let each = |item: &Field<'_>| {
                (Some(Loop::parse(item, &PATTERN, 0)), GeneratePattern::parse(item))
            };
            field.get("foreach").items().iter().map(each).collect()
        } else {
            vec![(None, GeneratePattern::parse(field))]
        };
        Self {
            patterns,
            synchronize: synchronize == Some(true),
            for_existing,
            orphans: orphans == Some(true),
        }
    }
}

impl GeneratePattern {
    fn parse(field: &Field<'_>) -> Self {
        if SOURCES.iter().filter(|key| is_given(field, key)).count() > 1 {
            field.fail("only one of data, clone, cloneList and foreach can be specified");
        }
        let source = if is_given(field, "cloneList") && !is_given(field, "clone") {
            let list = field.get("cloneList");
            if list.only(&["namespace", "kinds", "selector"]).get("kinds").strings().is_empty() {
                list.get("kinds").fail("a value is required");
            }
            GenerateSource::CloneList(Tree::compile(&list))
        } else {
            for key in ["kind", "name"] {
                field.get(key).required_string();
            }
            let clone = field.get("clone");
            if is_given(field, "clone") {
                clone.only(&["namespace", "name"]).get("name").required_string();
                GenerateSource::Clone(Tree::compile(&clone))
            } else {
                GenerateSource::Data(Tree::compile(&field.get("data")))
            }
        };
        let [api_version, kind, namespace, name] =
            ["apiVersion", "kind", "namespace", "name"].map(|key| Template::read(&field.get(key)));
        Self { field: field.path().into(), api_version, kind, namespace, name, source }
    }
}
