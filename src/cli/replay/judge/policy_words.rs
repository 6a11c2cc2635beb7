//! Which policies may read a part of a request that a log does not have. An evaluation cannot tell,
//! so this goes by the words in a policy, and errs towards "may".

use foldhash::HashMap;
use usher_core::json::{Arena, Json};
use usher_core::manifest::LAST_APPLIED;
use usher_core::program::Program;
use usher_core::request::Request;
use usher_core::text::REDACTED;

use crate::cli::simulation::Source;

/// What can stand before and after an object that an expression takes as a whole.
const AROUND: [(&str, &str); 4] = [("(", ")"), ("{{", "}}"), ("", "|"), ("", ".*")];
const OBJECTS: [&str; 4] = ["request", "request.object", "request.object.spec", "object"];
/// Policies need not name the keys of these maps.
const OPEN_MAPS: [&str; 4] = ["annotations", "labels", "data", "values"];

/// A part of a request that its record lacks.
#[derive(Clone, Copy)]
pub enum BlindSpot<'a> {
    SecretData,
    /// The data of a Secret, and annotations that may repeat it.
    SecretAnnotations,
    OldObject,
    /// The names of the fields that hold a mark.
    Redacted(&'a [&'a str]),
}

impl<'a> BlindSpot<'a> {
    /// Of a request from which something may have been redacted.
    pub fn in_redacted(arena: &'a Arena, request: &Request<'a>) -> Option<Self> {
        if request.is_about_a_secret() {
            let has_marks = |secret: &Json<'_>| {
                let mut annotations = secret.at_path(&["metadata", "annotations"]).members().iter();
                annotations.any(|(key, value)| *key != LAST_APPLIED && value.text() == REDACTED)
            };
            let lacks_annotations = [request.object, request.old_object].iter().any(has_marks);
            return Some(if lacks_annotations {
                Self::SecretAnnotations
            } else {
                Self::SecretData
            });
        }
        let mut fields = Vec::new();
        [request.object, request.old_object].iter().for_each(|it| marked(*it, "", &mut fields));
        (!fields.is_empty()).then(|| Self::Redacted(arena.alloc_slice_copy(&fields)))
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::SecretData => "the data of the Secret, which is redacted",
            Self::SecretAnnotations => {
                "the data or the annotations of the Secret, which are redacted"
            }
            Self::OldObject => "the old object, which the log has not shown",
            Self::Redacted(_) => "a field of the object that is redacted",
        }
    }
}

fn marked<'a>(json: Json<'a>, field: &'a str, found: &mut Vec<&'a str>) {
    if super::patches::has_mark(json.text()) && !found.contains(&field) {
        found.push(field);
    }
    json.items().iter().for_each(|item| marked(*item, field, found));
    for (key, value) in json.members().iter().filter(|(key, _)| *key != LAST_APPLIED) {
        let is_telling = !OPEN_MAPS.contains(&field) && *key != "value";
        marked(*value, if is_telling { key } else { field }, found);
    }
}

struct Words {
    /// In lower case, a line for each key and each string.
    text: String,
    reads_data: bool,
    reads_old: bool,
    reads_whole: bool,
    /// Whether it has more than patterns and mutations, which pass over a deletion.
    may_deny_deletions: bool,
}

/// By the address of a policy's id.
pub struct PolicyWords(HashMap<usize, Words>);

impl Words {
    fn new(policy: Json<'_>) -> Self {
        let mut text = String::new();
        // Fleet's policies have no `spec`.
        let rules = policy.members().iter().filter(|it| !matches!(it.0, "metadata" | "status"));
        rules.for_each(|(key, value)| gather(key, *value, &mut text));
        let text = text.to_lowercase();
        let has = |word| text.split(|c: char| !c.is_alphanumeric()).any(|it| it == word);
        let reads_data = has("data") || has("stringdata");
        let reads_old = has("oldobject");
        let may_deny_deletions = ["deny", "cel", "validations"].into_iter().any(has);
        let dense = text.replace(' ', "").replace("oldobject", "object");
        let is_whole =
            |object| AROUND.iter().any(|(a, b)| dense.contains(&[*a, object, b].concat()));
        Self {
            reads_whole: OBJECTS.into_iter().any(is_whole),
            reads_data,
            reads_old,
            may_deny_deletions,
            text,
        }
    }
}

fn gather(key: &str, json: Json<'_>, text: &mut String) {
    // The prose of a message reads nothing.
    if key != "message" || json.as_str().is_none() {
        text.extend([key, "\n", json.text(), "\n"]);
    }
    json.items().iter().for_each(|item| gather("", *item, text));
    json.members().iter().for_each(|(key, value)| gather(key, *value, text));
}

impl PolicyWords {
    pub fn new(sources: &[Source<'_>]) -> Self {
        Self(sources.iter().map(|it| (it.policy.id.address(), Words::new(it.json))).collect())
    }

    pub fn may_deny_deletions(&self, program: &Program) -> bool {
        self.0.get(&program.policy.address()).is_none_or(|words| words.may_deny_deletions)
    }

    pub fn may_read(&self, program: &Program, spot: BlindSpot<'_>) -> bool {
        program.documents().filter_map(|id| self.0.get(&id.address())).any(|words| match spot {
            BlindSpot::OldObject => words.reads_old,
            _ if words.reads_whole => true,
            BlindSpot::SecretData => words.reads_data,
            BlindSpot::SecretAnnotations => words.reads_data || words.text.contains("annotations"),
            BlindSpot::Redacted(fields) => {
                fields.iter().any(|field| words.text.contains(&field.to_lowercase()))
            }
        })
    }
}
