//! One document of a `kyverno-test.yaml`: the files that it names, and what it expects.

use std::path::{Path, PathBuf};

use usher_core::json::{Arena, Json};
use usher_core::request::Operation;
use usher_core::spec::Field;
use usher_core::text::qualified;

use crate::cli::simulation::{Mocks, Values, with_keys};

/// What the file of a suite is usually called.
pub const FILE_NAME: &str = "kyverno-test.yaml";

/// One `kyverno-test.yaml`: its files and its expected results.
pub struct Suite<'a> {
    pub name: &'a str,
    /// Of policies and exceptions.
    pub policies: Vec<PathBuf>,
    pub resources: Vec<PathBuf>,
    /// Of plain JSON.
    pub payloads: Vec<PathBuf>,
    /// Of objects that only answer lookups.
    pub context: Vec<PathBuf>,
    pub user: Option<PathBuf>,
    pub values_file: Option<PathBuf>,
    /// Written in the suite, where they beat the file.
    pub values: Option<Values<'a>>,
    pub mocks: Mocks<'a>,
    pub expectations: Vec<Expectation<'a>>,
}

/// One entry of `results`.
pub struct Expectation<'a> {
    /// Its place in the document.
    pub path: String,
    /// `name` or `namespace/name`.
    pub policy: &'a str,
    /// Empty for every rule of the policy.
    pub rule: &'a str,
    /// Empty for every resource of the suite.
    pub resources: Vec<Reference<'a>>,
    /// Which of the policies that share a name is meant, by how its kind ends.
    pub policy_kind: &'a str,
    pub result: &'static str,
    pub operation: Option<Operation>,
    pub patched: Option<PathBuf>,
    pub generated: Vec<PathBuf>,
    /// Of objects that exist for this entry alone.
    pub clone_source: Option<PathBuf>,
}

/// How an entry names a resource. An empty part matches any.
#[derive(Clone, Copy, Default)]
pub struct Reference<'a> {
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

const SUITE_KEYS: [&str; 22] = [
    "apiVersion",
    "kind",
    "metadata",
    "name",
    "policies",
    "exceptions",
    "resources",
    "results",
    "variables",
    "values",
    "userinfo",
    "context",
    "clusterResources",
    "targetResources",
    "paramResources",
    "apiCallResponses",
    "globalContextEntries",
    "jsonPayload",
    "jsonPayloads",
    "httpPayloads",
    "envoyPayloads",
    "checks",
];

const RESULT_KEYS: [&str; 19] = [
    "policy",
    "rule",
    "kind",
    "resources",
    "resourceSpecs",
    "result",
    "operation",
    "patchedResources",
    "generatedResource",
    "generatedResources",
    "cloneSourceResource",
    "failOnMissingResources",
    "isDeletingPolicy",
    "isGeneratingPolicy",
    "isImageValidatingPolicy",
    "isMutatingAdmissionPolicy",
    "isMutatingPolicy",
    "isValidatingAdmissionPolicy",
    "isValidatingPolicy",
];

/// A URL stays one, so that the error can say so.
fn resolve(folder: &Path, file: &str) -> PathBuf {
    if file.contains("://") { file.into() } else { folder.join(file) }
}

fn file(folder: &Path, field: &Field<'_>) -> Option<PathBuf> {
    field.string().filter(|name| !name.is_empty()).map(|name| resolve(folder, name))
}

impl<'a> Suite<'a> {
    pub fn read(arena: &'a Arena, field: &Field<'a>, folder: &Path) -> Self {
        let root = with_keys(arena, field, &SUITE_KEYS);
        root.get("kind").one_of(&[("Test", ())]);
        root.get("checks").unsupported("checks");
        for required in ["policies", "results"].map(|key| root.get(key)) {
            if required.items().is_empty() {
                required.fail("a value is required");
            }
        }
        let files = |keys: &[&str]| -> Vec<PathBuf> {
            let names = keys.iter().flat_map(|key| root.get(key).items());
            names.map(|name| resolve(folder, name.required_string())).collect()
        };
        let mut context = files(&["clusterResources", "targetResources", "paramResources"]);
        context.extend(file(folder, &root.get("context")));
        let values = root.get("values");
        let results = root.get("results").items();
        Self {
            name: root
                .get("metadata")
                .get("name")
                .string()
                .or(root.get("name").string())
                .unwrap_or_default(),
            policies: files(&["policies", "exceptions"]),
            resources: files(&["resources"]),
            payloads: files(&["jsonPayloads"])
                .into_iter()
                .chain(file(folder, &root.get("jsonPayload")))
                .collect(),
            context,
            user: file(folder, &root.get("userinfo")),
            values_file: file(folder, &root.get("variables")),
            values: values.is_set().then(|| Values::read(arena, &values)),
            mocks: Mocks::read(arena, &root, folder),
            expectations: results
                .iter()
                .map(|item| Expectation::read(arena, item, folder))
                .collect(),
        }
    }
}

impl<'a> Expectation<'a> {
    fn read(arena: &'a Arena, field: &Field<'a>, folder: &Path) -> Self {
        let field = with_keys(arena, field, &RESULT_KEYS);
        let text = |field: &Field<'a>, key| field.get(key).string().unwrap_or_default();
        let mut resources = Vec::new();
        for item in field.get("resources").items() {
            let written = item.required_string();
            let (namespace, name) = written.split_once('/').unwrap_or(("", written));
            resources.push(Reference { kind: text(&field, "kind"), namespace, name });
        }
        for item in field.get("resourceSpecs").items() {
            let item = with_keys(
                arena,
                &item,
                &["group", "version", "kind", "namespace", "subresource", "name"],
            );
            let name = item.get("name").required_string();
            resources.push(Reference {
                kind: text(&item, "kind"),
                namespace: text(&item, "namespace"),
                name,
            });
        }
        field.get("result").required_string();
        let results = ["pass", "fail", "skip", "warn", "error"].map(|word| (word, word));
        Self {
            path: field.path().to_owned(),
            policy: field.get("policy").required_string(),
            rule: text(&field, "rule"),
            policy_kind: RESULT_KEYS
                .into_iter()
                .filter(|key| field.json.at(key) == Json::Bool(true))
                .find_map(|key| key.strip_prefix("is"))
                .unwrap_or_default(),
            resources,
            result: field.get("result").one_of(&results).unwrap_or_default(),
            operation: field
                .get("operation")
                .one_of(&Operation::ALL.map(|known| (known.as_str(), known))),
            patched: file(folder, &field.get("patchedResources")),
            generated: field
                .get("generatedResources")
                .items()
                .iter()
                .chain([&field.get("generatedResource")])
                .filter_map(|name| file(folder, name))
                .collect(),
            clone_source: file(folder, &field.get("cloneSourceResource")),
        }
    }
}

/// As a suite writes it.
impl std::fmt::Display for Reference<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", qualified(self.namespace, self.name))
    }
}
