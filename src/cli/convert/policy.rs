//! Converts one policy or exception, and keeps only what agrees with the original.

use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};
use usher_core::json::Json;
use usher_core::manifest::Document;
use usher_core::text::qualified;
use usher_kyverno::convert::{
    Conversion, Converted, ConvertedRule, CornerCase, Destination, EXCUSES_NOTHING, Note, Options,
    Refusal, as_one_policy, convert_cleanup, convert_exception, convert_rule, names_policy,
    names_rule,
};

use super::checker::{Checker, Mismatch, Tried};
use super::real_path;
use crate::cluster::text_at;

const KEEP: &str =
    "Keep it as it is, or write it in CEL yourself and compare the two with usher diff.";

/// What a document of `kyverno.io` is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Rules,
    Cleanup,
    Exception,
}

/// A document to convert.
pub struct Original<'a> {
    pub json: Json<'a>,
    pub role: Role,
    pub file: PathBuf,
    /// Each rule, or else the whole document.
    pub units: Vec<Unit>,
}

/// What is converted or left as a whole.
pub struct Unit {
    /// Empty for a whole document.
    pub rule: String,
    /// `FILE:LINE: KIND NAME, rule RULE`
    pub title: String,
}

/// What has come of each unit of a document.
pub struct Results<'r> {
    pub original: &'r Original<'r>,
    pub units: Vec<Result<Accepted, Left>>,
}

/// The documents that a unit has become.
#[derive(Default)]
pub struct Accepted {
    pub documents: Vec<Value>,
    /// What they were compared with.
    pub compared: Value,
    pub notes: Vec<Note>,
    pub tried: Tried,
}

/// Why a unit is not converted.
#[derive(Clone)]
pub struct Left {
    pub refusal: Refusal,
    pub details: Vec<String>,
}

impl From<Refusal> for Left {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, details: Vec::new() }
    }
}

impl From<Mismatch> for Left {
    fn from(Mismatch { reason, details }: Mismatch) -> Self {
        Self { refusal: Refusal { reason, advice: KEEP }, details }
    }
}

impl<'a> Original<'a> {
    pub fn all(documents: &[Document<'a>]) -> Vec<Self> {
        documents
            .iter()
            .filter(|it| it.group_and_version().0 == "kyverno.io")
            .filter_map(Self::new)
            .collect()
    }

    fn new(document: &Document<'a>) -> Option<Self> {
        let role = match document.kind() {
            "ClusterPolicy" | "Policy" => Role::Rules,
            "ClusterCleanupPolicy" | "CleanupPolicy" => Role::Cleanup,
            "PolicyException" => Role::Exception,
            _ => return None,
        };
        let place = document.place.as_ref()?;
        let title = |path: &str| {
            format!(
                "{}:{}: {} {}",
                place.file,
                place.line_of(path),
                document.kind(),
                qualified(document.namespace(), document.name())
            )
        };
        let rules = document
            .json
            .at_path(&["spec", "rules"])
            .items()
            .iter()
            .map(|it| it.at("name").text())
            .enumerate();
        let mut units = Vec::from_iter(rules.map(|(position, rule)| Unit {
            rule: rule.to_owned(),
            title: format!("{}, rule {rule}", title(&format!("spec.rules[{position}]"))),
        }));
        units.extend(units.is_empty().then(|| Unit { rule: String::new(), title: title("") }));
        Some(Self { json: document.json, role, file: real_path(Path::new(place.file)), units })
    }
}

impl Results<'_> {
    pub fn documents(&self) -> impl Iterator<Item = &Value> {
        self.units.iter().flatten().flat_map(|it| &it.documents)
    }

    /// Leaves the unit that `document` has come of.
    pub fn withdraw(&mut self, document: &Value, reason: &str) {
        for unit in self
            .units
            .iter_mut()
            .filter(|it| it.as_ref().is_ok_and(|it| it.documents.contains(document)))
        {
            *unit = Err(Refusal { reason: reason.to_owned(), advice: KEEP }.into());
        }
    }

    /// Leaves the rules that would lose `exception`, if that is left. Tells whether there were any.
    pub fn withdraw_for(&mut self, exception: &Results<'_>) -> bool {
        let Some(Err(left)) = exception.units.first() else { return false };
        let name = Document::unplaced(exception.original.json).name();
        let mut has_any = false;
        for (unit, result) in self
            .original
            .units
            .iter()
            .zip(&mut self.units)
            .filter(|(_, it)| it.is_ok() && left.refusal.reason != EXCUSES_NOTHING)
        {
            if names_rule(exception.original.json, self.original.json, &unit.rule) {
                let reason = format!("it would lose its exception {name}: {}", left.refusal.reason);
                *result = Err(Left {
                    refusal: Refusal { reason, ..left.refusal },
                    details: left.details.clone(),
                });
                has_any = true;
            }
        }
        has_any
    }

    /// The converted rules in one policy, as they were compared.
    fn compared(&self) -> Value {
        as_one_policy(&Vec::from_iter(self.units.iter().flatten().map(|it| &it.compared)))
    }
}

/// One of two policies with one name would replace the other. Originals with one name are meant for different clusters.
pub fn refuse_namesakes(all: &mut [Results<'_>]) {
    let mut owners = HashMap::default();
    for Results { original, units } in all {
        let document = Document::unplaced(original.json);
        let owner = (document.kind(), document.namespace(), document.name());
        let mut own = HashSet::default();
        for result in units {
            let mut names = result.iter().flat_map(|it| &it.documents).map(|it| {
                ["/kind", "/metadata/namespace", "/metadata/name"]
                    .map(|key| text_at(it, key).to_owned())
            });
            if let Some([kind, _, name]) = names.find(|it| {
                *owners.entry(it.clone()).or_insert(owner) != owner || !own.insert(it.clone())
            }) {
                *result = Err(Refusal {
                    reason: format!("another rule also becomes the {kind} {name}"),
                    advice: "Rename one of the two.",
                }
                .into());
            }
        }
    }
}

/// Converts and checks.
pub struct Converter<'c> {
    pub options: Options<'c>,
    pub checker: Checker<'c>,
}

impl Converter<'_> {
    /// The shortest conversion that `check` accepts.
    fn first_accepted(
        &self,
        convert: impl Fn(&Options<'_>) -> Converted<Conversion>,
        check: impl Fn(&Conversion) -> Result<Tried, Mismatch>,
    ) -> Result<Accepted, Left> {
        let mut rejected = Vec::<(Vec<Value>, Mismatch)>::new();
        for corner_cases in CornerCase::SETS {
            let conversion = convert(&Options { corner_cases, ..self.options })?;
            if rejected.iter().all(|(documents, _)| *documents != conversion.documents) {
                match check(&conversion) {
                    Ok(tried) => {
                        return Ok(Accepted {
                            documents: conversion.documents,
                            compared: conversion.original,
                            notes: [conversion.notes, tried.notes.clone()].concat(),
                            tried,
                        });
                    }
                    Err(mismatch) => rejected.push((conversion.documents, mismatch)),
                }
            }
        }
        Err(rejected.pop().map(|(_, it)| it).unwrap_or_default().into())
    }

    /// Those that the converted policies have among their conditions.
    fn inlined_exceptions(&self, policy: Json<'_>) -> Vec<Value> {
        let all = self
            .options
            .exceptions
            .iter()
            .filter(|_| self.options.destination == Destination::Kubernetes);
        all.filter(|it| names_policy(**it, policy)).map(|it| json!(it)).collect()
    }

    pub fn policy<'r>(&self, original: &'r Original<'r>, manifests: &[Json<'_>]) -> Results<'r> {
        let exceptions = self.inlined_exceptions(original.json);
        let check = |old: &Value, new: &[&Value]| {
            self.checker.check(&Vec::from_iter(exceptions.iter().chain([old])), new, manifests)
        };
        let unit = |position| {
            let convert = |options: &Options<'_>| match original.role {
                Role::Cleanup => convert_cleanup(original.json, options),
                _ => convert_rule(original.json, position, options),
            };
            self.first_accepted(convert, |it| check(&it.original, &Vec::from_iter(&it.documents)))
        };
        let mut results =
            Results { original, units: (0..original.units.len()).map(unit).collect() };
        // A rule sees what the mutations before it have made.
        let is_mutating =
            |it: &Accepted| it.documents.iter().any(|it| text_at(it, "/kind").contains("Mutating"));
        if results.units.iter().flatten().count() > 1
            && results.units.iter().flatten().any(is_mutating)
            && let Err(mismatch) = check(&results.compared(), &Vec::from_iter(results.documents()))
        {
            let left = Left::from(Mismatch {
                reason: format!("with the policy's other rules, {}", mismatch.reason),
                ..mismatch
            });
            results
                .units
                .iter_mut()
                .filter(|it| it.as_ref().is_ok_and(is_mutating))
                .for_each(|it| *it = Err(left.clone()));
        }
        results
    }

    pub fn exception<'r>(
        &self,
        original: &'r Original<'r>,
        policies: &[Results<'_>],
    ) -> Results<'r> {
        let named = Vec::from_iter(policies.iter().filter(|it| {
            names_policy(original.json, it.original.json) && it.documents().next().is_some()
        }));
        if self.options.destination == Destination::Kubernetes && !named.is_empty() {
            return Results { original, units: vec![Ok(Accepted::default())] };
        }
        let rules = Vec::from_iter(named.iter().flat_map(|results| {
            let accepted = results
                .units
                .iter()
                .enumerate()
                .filter_map(|(position, it)| Some((position, it.as_ref().ok()?)));
            accepted.map(|(position, it)| ConvertedRule {
                policy: results.original.json,
                position,
                documents: &it.documents,
            })
        }));
        let convert = |options: &Options<'_>| {
            Ok(Conversion {
                documents: convert_exception(original.json, &rules, options)?,
                original: json!(original.json),
                notes: Vec::new(),
            })
        };
        let check = |it: &Conversion| {
            named.iter().try_fold(Tried::default(), |_, results| {
                self.checker.check(
                    &[&results.compared(), &it.original],
                    &Vec::from_iter(results.documents().chain(&it.documents)),
                    &[],
                )
            })
        };
        Results { original, units: vec![self.first_accepted(convert, check)] }
    }
}
