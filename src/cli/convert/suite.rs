//! Points a `kyverno-test.yaml` at the new policies, and runs it on them.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::{Value, json};
use usher_core::json::{Arena, Json};
use usher_core::manifest::Document;
use usher_engine::input::Input;
use walkdir::WalkDir;

use super::files::Files;
use super::policy::{Results, Role};
use super::{real_path, yaml};
use crate::cli::Configuration;
use crate::cli::simulation::{read_fields, read_manifests};
use crate::cli::test::{CaseReport, FILE_NAME, Grade, Suite, cases_of};
use crate::cluster::text_at;

/// The keys of a suite's values that set variables.
const MOCKS: [&str; 2] = ["globalValues", "policies"];
/// Kyverno's CLI shows a GeneratingPolicy only the sources that the context of its suite has.
const CONTEXT_FILE: &str = "clone-sources.yaml";

/// One document of a file of suites.
pub struct OriginalSuite<'a> {
    json: Json<'a>,
    file: PathBuf,
    /// The files of policies and exceptions.
    policies: Vec<PathBuf>,
    /// All other files that it names.
    inputs: Vec<PathBuf>,
    pub manifests: Vec<Json<'a>>,
    /// From the suite or from its file of values.
    values: Value,
    clone_sources: Vec<Value>,
}

/// A suite for the new policies.
#[derive(Default)]
pub struct ConvertedSuite {
    /// Absent if it has no case.
    document: Option<Value>,
    /// The content of [`CONTEXT_FILE`].
    context: Option<Value>,
    file: PathBuf,
    /// The path as the user gave it.
    pub shown: String,
    inputs: Vec<PathBuf>,
    pub passed: usize,
    /// Why cases are not carried over.
    pub left: Vec<String>,
    pub failures: Vec<Failure>,
}

/// A case that the original passes and a new policy fails.
pub struct Failure {
    pub policy: Value,
    pub reason: String,
}

fn is_suite_file(path: &Path) -> bool {
    path.file_name().is_some_and(|it| it == FILE_NAME)
}

fn add_named_files(json: Json<'_>, folder: &Path, found: &mut Vec<PathBuf>) {
    json.items()
        .iter()
        .chain(json.members().iter().map(|(_, it)| it))
        .for_each(|it| add_named_files(*it, folder, found));
    found.extend(
        json.as_str()
            .filter(|it| !it.is_empty() && !it.starts_with('/'))
            .map(|it| folder.join(it))
            .filter(|it| it.exists()),
    );
}

/// The entry once for each resource that it names.
fn for_each_resource(entry: &Value) -> Vec<Value> {
    let resources = entry
        .get("resources")
        .and_then(Value::as_array)
        .filter(|it| !it.is_empty() && entry.get("resourceSpecs").is_none());
    resources.map_or(vec![entry.clone()], |all| {
        all.iter().map(|it| with(entry, "resources", json!([it]))).collect()
    })
}

/// Null removes the member.
fn with(map: &Value, key: &str, value: Value) -> Value {
    let mut members = map.as_object().cloned().unwrap_or_default();
    members.insert(key.to_owned(), value);
    members.retain(|_, it| !it.is_null() && *it != json!([]));
    members.into()
}

/// Entries that differ only in their resources become one.
fn grouped(entries: Vec<Value>) -> Vec<Value> {
    let mut groups = Vec::<Value>::new();
    for entry in entries {
        let rest = with(&entry, "resources", Value::Null);
        let alike = groups.iter_mut().find(|it| with(it, "resources", Value::Null) == rest);
        match (
            alike.and_then(|it| it.get_mut("resources")?.as_array_mut()),
            entry.pointer("/resources/0"),
        ) {
            (Some(known), Some(resource)) => {
                known.extend((!known.contains(resource)).then(|| resource.clone()))
            }
            _ => groups.push(entry),
        }
    }
    groups
}

impl<'a> OriginalSuite<'a> {
    /// The suites at `paths`, and the paths of all policies to convert, which include those of the suites.
    pub fn find(arena: &'a Arena, paths: &[PathBuf]) -> anyhow::Result<(Vec<Self>, Vec<PathBuf>)> {
        let mut suites = Vec::<Self>::new();
        let mut policies = Vec::from_iter(paths.iter().filter(|it| !is_suite_file(it)).cloned());
        for path in paths.iter().filter(|it| it.is_dir() || is_suite_file(it)) {
            for entry in WalkDir::new(path)
                .sort_by_file_name()
                .into_iter()
                .filter_entry(|it| it.file_name() != ".git")
            {
                let file = entry?.into_path();
                if is_suite_file(&file)
                    && suites.iter().all(|it| real_path(&it.file) != real_path(&file))
                {
                    for document in Input::named(&file).read_any(arena)? {
                        match Self::read(arena, &document, &file) {
                            Ok(suite) => suites.push(suite),
                            Err(error) => crate::cli::warn(format_args!(
                                "{error:#}; the suite is passed over"
                            )),
                        }
                    }
                }
            }
            if is_suite_file(path) {
                policies.extend(
                    suites.iter().filter(|it| it.file == *path).flat_map(|it| it.policies.clone()),
                );
            }
        }
        Ok((suites, policies))
    }

    fn read(arena: &'a Arena, document: &Document<'a>, file: &Path) -> anyhow::Result<Self> {
        let folder = file.parent().unwrap_or(file);
        let suite = read_fields(arena, document, |root| Suite::read(arena, root, folder))?;
        let mut inputs = Vec::new();
        add_named_files(
            document
                .json
                .without(arena, "policies")
                .without(arena, "exceptions")
                .without(arena, "metadata"),
            folder,
            &mut inputs,
        );
        let values = match &suite.values_file {
            Some(file) => {
                Input::named(file).read_any(arena)?.first().map(|it| it.json).unwrap_or_default()
            }
            None => document.json.at("values"),
        };
        let sources =
            Vec::from_iter(suite.expectations.iter().filter_map(|it| it.clone_source.clone()));
        Ok(Self {
            values: json!(values),
            clone_sources: read_manifests(arena, &sources)?
                .iter()
                .map(|it| json!(it.json))
                .collect(),
            json: document.json,
            file: file.to_owned(),
            inputs,
            manifests: read_manifests(arena, &suite.resources)?.iter().map(|it| it.json).collect(),
            policies: suite.policies,
        })
    }

    fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }

    /// Whether it takes policies from `file`, which is a real path.
    pub fn reads(&self, file: &Path) -> bool {
        self.policies.iter().any(|it| it.exists() && file.starts_with(real_path(it)))
    }

    /// Whether it gives variables values that no request has. CEL has nothing to take them.
    fn mocks_variables(&self) -> bool {
        MOCKS.iter().any(|it| self.values.get(it).is_some())
    }

    /// The suite without those values.
    fn without_mocks(&self) -> Value {
        let suite = json!(self.json);
        if !self.mocks_variables() {
            return suite;
        }
        let values = MOCKS
            .iter()
            .chain(&["apiVersion", "kind", "metadata"])
            .fold(self.values.clone(), |values, key| with(&values, key, Value::Null));
        with(
            &with(&suite, "variables", Value::Null),
            "values",
            if values == json!({}) { Value::Null } else { values },
        )
    }

    /// An entry can name the operation that the values give its resource.
    fn with_operation(&self, entry: &Value) -> Value {
        let named = |parent: &Value, key: &str, name: &str| {
            parent
                .get(key)?
                .as_array()?
                .iter()
                .find(|it| text_at(it, "/name") == name.rsplit('/').next().unwrap_or(name))
                .cloned()
        };
        let own = named(&self.values, "policies", text_at(entry, "/policy"))
            .and_then(|it| named(&it, "resources", text_at(entry, "/resources/0")));
        let operation = own
            .as_ref()
            .and_then(|it| it.pointer("/values/request.operation"))
            .or(self.values.pointer("/globalValues/request.operation"));
        with(
            entry,
            "operation",
            entry
                .get("operation")
                .or(operation
                    .filter(|it| ["UPDATE", "DELETE", "CONNECT"].iter().any(|known| it == known)))
                .cloned()
                .unwrap_or_default(),
        )
    }

    pub fn convert(
        &self,
        all: &[&Results<'_>],
        configuration: &Configuration,
    ) -> anyhow::Result<ConvertedSuite> {
        let own = Vec::from_iter(all.iter().copied().filter(|it| self.reads(&it.original.file)));
        let mut converted = ConvertedSuite {
            file: real_path(&self.file),
            shown: self.file.display().to_string(),
            inputs: self.inputs.clone(),
            ..ConvertedSuite::default()
        };
        let mut policies =
            tempfile::NamedTempFile::with_suffix(".yaml").context("a temporary file")?;
        policies.write_all(yaml::stream(own.iter().flat_map(|it| it.documents()))?.as_bytes())?;
        let old = json!(self.json);
        let new = with(
            &with(&self.without_mocks(), "policies", json!([policies.path()])),
            "exceptions",
            Value::Null,
        );
        let trial = Trial { folder: self.folder(), configuration, new: &new };
        let mut entries = Vec::new();
        for entry in
            self.json.at("results").items().iter().flat_map(|it| for_each_resource(&json!(it)))
        {
            let (rules, has_several_mutations) = policies_for(&entry, &own);
            let holds = || {
                cases_of(&with(&old, "results", json!([entry])), self.folder(), configuration)
                    .is_ok_and(|it| it.iter().all(|case| case.status == Grade::Passed))
            };
            for policies in rules {
                let pointed = Vec::from_iter(
                    policies.iter().map(|it| pointed_at(&self.with_operation(&entry), it)),
                );
                let tried = Vec::from_iter(
                    pointed.iter().map(|it| trial.adapted(it, has_several_mutations)),
                );
                match (tried.iter().any(Result::is_ok), tried.first(), policies.first()) {
                    (false, Some(Err(reason)), Some(policy)) if holds() => {
                        let case = format!(
                            "the case of {} for {}",
                            text_at(&entry, "/policy"),
                            text_at(&entry, "/resources/0")
                        );
                        if self.mocks_variables() {
                            converted.left.push(format!("{case} sets variables, which CEL cannot take; give the objects behind them as clusterResources"));
                        } else {
                            converted.failures.push(Failure {
                                policy: Value::clone(policy),
                                reason: format!(
                                    "the result fails {case} in {}: {reason}",
                                    converted.shown
                                ),
                            });
                        }
                    }
                    (false, ..) => entries.extend(pointed),
                    (true, ..) => {
                        converted.passed += 1;
                        entries.extend(tried.into_iter().flatten());
                    }
                }
            }
        }
        let with_files = |suite: Value, (key, are_exceptions): (&str, bool)| {
            let written = own.iter().filter(|it| {
                (it.original.role == Role::Exception) == are_exceptions
                    && it.documents().next().is_some()
            });
            let has_output = |name: &&Json<'_>| {
                written.clone().any(|it| {
                    it.original.file.starts_with(real_path(&self.folder().join(name.text())))
                })
            };
            with(
                &suite,
                key,
                self.json.at(key).items().iter().filter(has_output).map(|it| json!(it)).collect(),
            )
        };
        let suite = [("policies", false), ("exceptions", true)]
            .into_iter()
            .fold(self.without_mocks(), with_files);
        let needs_context = !self.clone_sources.is_empty() && suite.get("context").is_none();
        converted.context = needs_context.then(|| json!({"apiVersion": "cli.kyverno.io/v1alpha1", "kind": "Context", "metadata": {"name": "clone-sources"}, "spec": {"resources": self.clone_sources}}));
        let suite =
            if needs_context { with(&suite, "context", CONTEXT_FILE.into()) } else { suite };
        converted.document =
            (!entries.is_empty()).then(|| with(&suite, "results", grouped(entries).into()));
        Ok(converted)
    }
}

/// The new policies of each rule that `entry` is about, and whether its policy has several mutations.
fn policies_for<'r>(entry: &Value, all: &[&'r Results<'_>]) -> (Vec<Vec<&'r Value>>, bool) {
    let name = text_at(entry, "/policy").rsplit('/').next().unwrap_or_default();
    let Some(results) = all.iter().find(|it| {
        it.original.role != Role::Exception && Document::unplaced(it.original.json).name() == name
    }) else {
        return (Vec::new(), false);
    };
    let wanted = text_at(entry, "/rule");
    let is_wanted = |rule: &str| {
        wanted.is_empty()
            || rule.is_empty()
            || ["", "autogen-", "autogen-cronjob-"]
                .iter()
                .any(|it| wanted.strip_prefix(it) == Some(rule))
    };
    let accepted = results
        .original
        .units
        .iter()
        .zip(&results.units)
        .filter(|(unit, _)| is_wanted(&unit.rule))
        .flat_map(|(_, it)| it);
    let policies = accepted.map(|it| {
        it.documents.iter().filter(|it| !text_at(it, "/kind").ends_with("Binding")).collect()
    });
    (
        policies.collect(),
        results
            .original
            .json
            .at_path(&["spec", "rules"])
            .items()
            .iter()
            .filter(|it| it.get("mutate").is_some())
            .count()
            > 1,
    )
}

fn pointed_at(entry: &Value, policy: &Value) -> Value {
    let flag = format!("is{}", text_at(policy, "/kind").trim_start_matches("Namespaced"));
    let entry =
        with(&with(entry, "rule", Value::Null), "policy", text_at(policy, "/metadata/name").into());
    with(&entry, &flag, true.into())
}

/// Runs single entries on the new policies.
struct Trial<'t> {
    folder: &'t Path,
    configuration: &'t Configuration,
    new: &'t Value,
}

impl Trial<'_> {
    fn run(&self, entry: &Value) -> Result<Vec<CaseReport>, String> {
        let cases =
            cases_of(&with(self.new, "results", json!([entry])), self.folder, self.configuration)
                .map_err(|it| format!("{it:#}"))?;
        cases
            .iter()
            .find(|it| it.status != Grade::Passed)
            .map(|it| it.reason.clone())
            .map_or(Ok(cases), Err)
    }

    /// The entry with the nearest expectation that holds. `pass` and `skip` both let a request through.
    fn adapted(&self, entry: &Value, has_several_mutations: bool) -> Result<Value, String> {
        let other = [
            ["pass", "skip"],
            ["skip", "pass"],
            ["error", "fail"],
            ["fail", "error"],
            ["warn", "fail"],
        ]
        .into_iter()
        .find(|[own, _]| *own == text_at(entry, "/result"));
        let mut candidates = vec![entry.clone()];
        candidates.extend(other.map(|[_, it]| with(entry, "result", it.into())));
        // The file shows the object after all rules, and a policy now has one.
        if has_several_mutations {
            candidates.extend(Vec::from_iter(
                candidates.iter().map(|it| with(it, "patchedResources", Value::Null)),
            ));
        }
        match candidates.into_iter().find(|it| self.run(it).is_ok()) {
            Some(holding) => Ok(holding),
            None => self.run(entry).map(|_| entry.clone()),
        }
    }
}

impl ConvertedSuite {
    pub fn add_to(&self, files: &mut Files) -> anyhow::Result<()> {
        files.add_documents(&self.file, self.document.iter())?;
        files.add_documents(
            &self.file.with_file_name(CONTEXT_FILE),
            self.context.iter().filter(|_| self.document.is_some()),
        )?;
        self.inputs.iter().filter(|_| self.document.is_some()).try_for_each(|it| files.add_copy(it))
    }
}
