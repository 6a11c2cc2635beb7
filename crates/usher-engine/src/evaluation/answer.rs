//! The one place that turns outcomes, actions and failure policies into allow, deny or patch.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;
use usher_core::json::{Json, PatchOperation, diff};
use usher_core::outcome::{Action, Details, Outcome, Reason, Status};
use usher_core::request::Request;
use usher_core::text::{one_line, shorten};

use super::{Evaluation, immutable};

/// A denial lists this many violations, and counts the rest.
const MAX_VIOLATIONS: usize = 100;
pub const MAX_MESSAGE_BYTES: usize = 64 << 10;
const MAX_WARNINGS: usize = 50;
const MAX_KEY_BYTES: usize = 63;
const MAX_ANNOTATION_BYTES: usize = 10 << 10;
/// The API server shows no more than this of a warning or of a cause.
const MAX_LINE_BYTES: usize = 4096;

/// What a client is told: a denial, or a patch and warnings.
pub struct Answer<'a> {
    /// Absent if the request is allowed.
    pub denial: Option<Denial<'a>>,
    /// What a built-in validator says of a request that it allows.
    pub approval: Option<&'a str>,
    /// The object as the patch leaves it.
    pub object: Json<'a>,
    /// Empty when the request is denied.
    pub patch: Vec<PatchOperation<'a>>,
    /// Distinct and without control characters, or the API server would drop them.
    pub warnings: Vec<String>,
    /// For the API server's audit log.
    pub unenforced: Vec<Unenforced<'a>>,
    /// For the same, by key: what policies ask to have recorded.
    pub annotations: BTreeMap<String, String>,
}

/// Why a request is refused, as the `status` of the response says it.
pub struct Denial<'a> {
    /// The HTTP status code.
    pub code: u16,
    /// The `reason`, such as `Forbidden`, or empty.
    pub reason: &'static str,
    /// Every violation, in the words of its dialect.
    pub message: String,
    /// The kind and the name that the details give. Absent where there are no details.
    pub subject: Option<(&'a str, &'a str)>,
    /// The violations one by one.
    pub causes: Vec<Cause<'a>>,
}

/// One violation, as the details of a denial list it.
#[derive(Serialize)]
pub struct Cause<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    reason: &'static str,
    field: &'a str,
    message: String,
}

/// A failure or an error that did not deny the request.
#[derive(Serialize)]
pub struct Unenforced<'a> {
    policy: String,
    rule: &'a str,
    result: &'static str,
    message: Cow<'a, str>,
}

impl Evaluation<'_> {
    /// The action of the outcome at `position`, once its failure policy is applied.
    pub fn action_of(&self, position: usize, outcome: &Outcome<'_>) -> Action {
        match self.ignored.binary_search(&position) {
            Ok(_) => outcome.action.min(Action::Warn),
            Err(_) => outcome.action,
        }
    }
}

impl<'a> Answer<'a> {
    /// It says nothing else.
    pub fn allowing(request: &Request<'a>) -> Self {
        let (denial, approval, patch, warnings, unenforced, annotations) = Default::default();
        Self { denial, approval, object: request.object, patch, warnings, unenforced, annotations }
    }

    /// Applies the failure actions and the failure policies to the outcomes.
    pub fn new(evaluation: &Evaluation<'a>) -> Self {
        let mut denying = Vec::new();
        let mut warnings = Vec::new();
        let mut unenforced = Vec::new();
        for (position, outcome) in evaluation.outcomes.iter().enumerate() {
            if let Some(message) = outcome.remarks.map(|it| it.warning).filter(|it| !it.is_empty())
            {
                warn(&mut warnings, &Outcome { message, ..*outcome });
            }
            let action = match outcome.status {
                // A policy may ask that the client is told of each mutation.
                Status::Pass if outcome.mutated.is_some() && outcome.action == Action::Warn => {
                    Action::Warn
                }
                Status::Pass | Status::Skip => continue,
                Status::Fail | Status::Error => evaluation.action_of(position, outcome),
            };
            if action == Action::Deny {
                denying.push(outcome);
                continue;
            }
            if action == Action::Warn {
                warn(&mut warnings, outcome);
            }
            // The check of a policy that is being applied is no finding of an audit.
            if outcome.status != Status::Pass
                && outcome.policy.dialect.name != "usher"
                && unenforced.len() < MAX_WARNINGS
            {
                let policy = outcome.policy.to_string();
                let message = shorten(outcome.message, MAX_LINE_BYTES);
                unenforced.push(Unenforced {
                    policy,
                    rule: outcome.rule,
                    result: outcome.status.as_str(),
                    message,
                });
            }
        }
        let request = evaluation.request;
        let denial = Denial::new(evaluation, denying);
        let object = match denial {
            Some(_) => request.object,
            None => immutable::protect(evaluation.arena, request, evaluation.object),
        };
        let approves = |outcome: &&Outcome<'_>| {
            outcome.reason.is_some_and(|reason| reason.code == Reason::OK.code)
        };
        Self {
            denial,
            approval: evaluation.outcomes.iter().find(approves).map(|outcome| outcome.message),
            object,
            patch: diff(request.object, object),
            warnings,
            unenforced,
            annotations: annotations(&evaluation.outcomes),
        }
    }
}

fn warn(warnings: &mut Vec<String>, outcome: &Outcome<'_>) {
    if warnings.len() < MAX_WARNINGS {
        let warning = (outcome.policy.dialect.warning)(outcome);
        let warning = shorten(&one_line(&warning), MAX_LINE_BYTES).into_owned();
        warnings.extend((!warnings.contains(&warning)).then_some(warning));
    }
}

/// The API server drops a key that is no valid name. Distinct values of one key are joined.
fn annotations(outcomes: &[Outcome<'_>]) -> BTreeMap<String, String> {
    let mut all = BTreeMap::<String, String>::new();
    for outcome in outcomes {
        for (key, value) in outcome.annotations {
            // Only here, since a Secret's value that was cut could not have been redacted.
            let value = &value.split_at(value.floor_char_boundary(MAX_ANNOTATION_BYTES)).0;
            let room = MAX_KEY_BYTES.saturating_sub(key.len() + 1);
            let policy = &outcome.policy.name;
            let key = format!("{}_{key}", policy.split_at(policy.floor_char_boundary(room)).0);
            if all.len() == MAX_WARNINGS && !all.contains_key(&key) {
                continue;
            }
            let known = all.entry(key).or_default();
            if known.len() < MAX_MESSAGE_BYTES
                && !known.split(", ").any(|part| part == *value)
                && known != value
            {
                known.extend([if known.is_empty() { "" } else { ", " }, value]);
            }
        }
    }
    all
}

impl<'a> Denial<'a> {
    /// Each dialect words its own part. The first gives the code.
    fn new(evaluation: &Evaluation<'a>, mut denying: Vec<&Outcome<'a>>) -> Option<Self> {
        denying.sort_by_key(|outcome| outcome.policy.dialect.name);
        let dialect = denying.first()?.policy.dialect;
        let reason =
            denying.first()?.reason.unwrap_or(Reason { code: dialect.code, name: dialect.reason });
        let unlisted = denying.len().saturating_sub(MAX_VIOLATIONS);
        denying.truncate(MAX_VIOLATIONS);
        let parts: Vec<String> = denying
            .chunk_by(|a, b| a.policy.dialect.name == b.policy.dialect.name)
            .filter_map(|part| {
                Some((part.first()?.policy.dialect.denial)(
                    evaluation.phase,
                    evaluation.request,
                    part,
                ))
            })
            .collect();
        let mut message = shorten(&parts.join("\n"), MAX_MESSAGE_BYTES).into_owned();
        if unlisted > 0 {
            message += &format!("\nand {unlisted} more");
        }
        let subject = match denying.first()?.details {
            Details::OfRequest => {
                Some((evaluation.request.kind.name, evaluation.request.object_name()))
            }
            Details::Of(subject) => Some(*subject),
            Details::None => None,
        };
        denying
            .retain(|outcome| outcome.details == Details::OfRequest || !outcome.cause.is_empty());
        let cause = |outcome: &&Outcome<'a>| Cause {
            reason: outcome.cause,
            field: outcome.path,
            message: shorten(outcome.message, MAX_LINE_BYTES).into_owned(),
        };
        let causes = denying.iter().map(cause).collect();
        Some(Self { code: reason.code, reason: reason.name, message, subject, causes })
    }
}
