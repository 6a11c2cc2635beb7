//! Compares converted policies with their originals.

use serde_json::{Value, json};
use usher_core::built_in_types;
use usher_core::json::{Arena, Json};
use usher_core::manifest::Document;

use usher_core::request::Operation;
use usher_kyverno::convert::Note;

use super::stand_ins::stand_ins;
use crate::cli::Configuration;
use crate::cli::diff::{Difference, Side, Witness, compare, search};
use crate::cli::simulation::Policies;
use crate::cluster::text_at;

/// What the engine says of a reference that it cannot parse.
const INVALID_IMAGE: [&str; 2] = ["invalid image", "could not parse reference"];

/// Runs the search of `usher diff`.
pub struct Checker<'c> {
    pub context: &'c [Json<'c>],
    pub configuration: &'c Configuration,
    pub requests: usize,
}

/// What a comparison without a difference has covered.
#[derive(Default)]
pub struct Tried {
    /// The forced differences that it has met.
    pub notes: Vec<Note>,
    pub requests: usize,
    /// Those for which a policy needs a registry or a service.
    pub undecided: usize,
}

impl Tried {
    pub fn is_all_undecided(&self) -> bool {
        self.undecided > 0 && self.undecided == self.requests
    }
}

/// Why converted policies are not to be used.
#[derive(Default)]
pub struct Mismatch {
    pub reason: String,
    /// The request and both results.
    pub details: Vec<String>,
}

impl From<anyhow::Error> for Mismatch {
    fn from(error: anyhow::Error) -> Self {
        Self { reason: format!("the result cannot be checked: {error:#}"), details: Vec::new() }
    }
}

fn compiled<'a>(arena: &'a Arena, documents: &[&'a Value]) -> Policies<'a> {
    let mut policies = Policies::default();
    documents.iter().for_each(|it| policies.add(Document::unplaced(Json::view(arena, it))));
    policies
}

impl Checker<'_> {
    /// `manifests` are tried before those that the search makes.
    pub fn check(
        &self,
        old: &[&Value],
        new: &[&Value],
        manifests: &[Json<'_>],
    ) -> Result<Tried, Mismatch> {
        let arena = &Arena::new();
        let stand_ins = Vec::from_iter(old.iter().flat_map(|it| stand_ins(it)));
        let context = &Vec::from_iter(
            stand_ins.iter().map(|it| Json::view(arena, it)).chain(self.context.iter().copied()),
        );
        let [old, new] = [old, new].map(|it| compiled(arena, it));
        let sides @ [old, new] = &Side::both([&old, &new], context, self.configuration);
        for (mistakes, whose) in [
            (old.mistakes(|it| it.broken), "the original"),
            (new.mistakes(|it| !it.valid), "the result"),
        ] {
            if let Some(mistake) = mistakes.first() {
                let reason = match mistake
                    .split_once("undeclared reference to '")
                    .and_then(|(_, it)| it.split_once('\''))
                {
                    Some((name, _)) => format!(
                        "{whose} needs {name}, which CEL does not have in that kind of policy"
                    ),
                    None => format!(
                        "{whose} cannot run: {}",
                        mistake.trim_start_matches([':', '0', ' '])
                    ),
                };
                return Err(Mismatch { reason, details: Vec::new() });
            }
        }
        let mut notes = Vec::new();
        for manifest in manifests {
            let witness = Witness {
                user_info: Some(json!({"username": "a"})),
                ..Witness::created(json!(manifest))
            };
            // A suite may hold an object that no API server takes.
            if let Ok(comparison) = compare(sides, &witness, None) {
                notes.extend(self.require_same(&Difference { comparison, witness })?);
            }
        }
        let findings = search(sides, 0, self.requests)?;
        for (witness, comparison) in findings.differences {
            notes.extend(self.require_same(&Difference { comparison, witness })?);
        }
        Ok(Tried { notes, requests: findings.requests, undecided: findings.undecided })
    }

    /// A difference is allowed only if a note names it.
    fn require_same(&self, difference: &Difference) -> Result<Option<Note>, Mismatch> {
        let Difference { comparison, witness } = difference;
        let results = [&comparison.old, &comparison.new];
        let has_error = comparison.old.outcomes.iter().any(|[_, _, result]| result == "error");
        if comparison.change.is_none() || self.is_mistyped(difference) {
            return Ok(None);
        } else if results
            .iter()
            .any(|it| INVALID_IMAGE.iter().any(|words| it.message.contains(words)))
        {
            return Ok(Some(Note::InvalidImages));
        } else if witness.operation == Operation::Delete
            && has_error
            && comparison.new.outcomes.is_empty()
        {
            return Ok(Some(Note::Deletions));
        }
        Err(Mismatch {
            reason: format!("the result would differ from the original ({})", difference.title()),
            details: difference.lines(),
        })
    }

    /// Without a schema the search gives fields any type, where the CRD would allow one. A note says so.
    fn is_mistyped(&self, difference: &Difference) -> bool {
        let [api_version, kind] =
            ["/apiVersion", "/kind"].map(|it| text_at(&difference.witness.object, it));
        let is_defined =
            self.context.iter().any(|it| it.at_path(&["spec", "names", "kind"]).text() == kind);
        let has_error =
            difference.comparison.new.outcomes.iter().any(|[_, _, result]| result == "error");
        has_error && !is_defined && built_in_types::of_kind(api_version, kind).is_none()
    }
}
