//! Holds the objects that a rule generates, or the targets that it changes, against a suite's.

use std::rc::Rc;

use usher_core::json::{Arena, Json};
use usher_core::manifest::Document;
use usher_core::redact::Redactor;

use super::judge::{Grade, Judgement};
use crate::cli::simulation::{Admission, diff_as_yaml, without_empty};

pub fn identity(json: Json<'_>) -> (&str, &str, &str) {
    let document = Document::unplaced(json);
    (document.kind(), document.namespace(), document.name())
}

/// Nothing if `expected` lacks the object. `what` is how the suite's file calls it.
pub fn compare<'a>(
    arena: &'a Arena,
    redactor: &Redactor,
    found: Json<'a>,
    expected: &[Json<'a>],
    what: &str,
) -> anyhow::Result<Option<Judgement>> {
    let Some(expected) = expected.iter().find(|json| identity(**json) == identity(found)) else {
        return Ok(None);
    };
    let versions @ [expected, found] = [*expected, found].map(|json| without_empty(arena, json));
    if expected == found {
        return Ok(Some(Judgement::new(Grade::Passed, "")));
    }
    let differs = Judgement::failed(format!("the {what} resource differs (- expected, + found)"));
    Ok(Some(Judgement { diff: diff_as_yaml(arena, redactor, versions)?, ..differs }))
}

/// Each of `found`, which comes with the admission that wrote it, must be among `expected`. That
/// may also hold the objects of other cases.
pub fn compare_all<'a>(
    arena: &'a Arena,
    found: &[(Json<'a>, Rc<Admission<'_>>)],
    expected: &[Json<'a>],
    what: &str,
) -> anyhow::Result<Judgement> {
    if found.is_empty() && !expected.is_empty() {
        return Ok(Judgement::failed(format!("no resource was {what}")));
    }
    for (object, admission) in found {
        let redactor = &admission.background.redactor;
        let judgement = compare(arena, redactor, *object, expected, what)?.unwrap_or_else(|| {
            let (kind, namespace, name) = identity(*object);
            Judgement::failed(format!(
                "{kind} {namespace}/{name} was {what}, and the suite does not expect it"
            ))
        });
        if judgement.grade != Grade::Passed {
            return Ok(judgement);
        }
    }
    Ok(Judgement::new(Grade::Passed, ""))
}

/// Without the labels that tie a generated object to its rule, which a suite need not repeat.
pub fn unlabelled<'a>(arena: &'a Arena, object: Json<'a>) -> Json<'a> {
    let labels = object.at_path(&["metadata", "labels"]).members().iter().copied();
    let is_own = |key: &str| {
        key.starts_with("generate.kyverno.io/") || key == "app.kubernetes.io/managed-by"
    };
    let labels: Vec<_> = labels.filter(|(key, _)| !is_own(key)).collect();
    object.with_path(arena, &["metadata", "labels"], Json::object(arena, &labels))
}
