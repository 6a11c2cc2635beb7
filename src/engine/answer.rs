//! The one place that turns outcomes, actions and failure policies into allow, deny or patch.

use super::Evaluation;
use crate::model::json::{PatchOperation, diff};
use crate::model::outcome::{Action, Outcome, Status};
use crate::model::text::{one_line, shorten};

/// A denial lists this many violations, and counts the rest.
const MAX_VIOLATIONS: usize = 100;
const MAX_MESSAGE_BYTES: usize = 64 << 10;
const MAX_WARNINGS: usize = 50;
/// The API server shows no more than this of a warning or of a cause.
const MAX_LINE_BYTES: usize = 4096;

pub struct Answer<'a> {
    pub denial: Option<Denial<'a>>,
    /// Empty when the request is denied.
    pub patch: Vec<PatchOperation<'a>>,
    /// Distinct and without control characters, or the API server would drop them.
    pub warnings: Vec<String>,
}

pub struct Denial<'a> {
    pub code: u16,
    pub reason: &'static str,
    pub message: String,
    /// The field and the message of each violation.
    pub causes: Vec<(&'a str, String)>,
}

impl<'a> Answer<'a> {
    pub fn new(evaluation: &Evaluation<'a>) -> Self {
        let (mut denying, mut warnings) = (Vec::new(), Vec::new());
        for (position, outcome) in evaluation.outcomes.iter().enumerate() {
            let action = match outcome.status {
                Status::Pass | Status::Skip => continue,
                Status::Error if evaluation.ignored.binary_search(&position).is_ok() => {
                    outcome.action.min(Action::Warn)
                }
                Status::Fail | Status::Error => outcome.action,
            };
            match action {
                Action::Deny => denying.push(outcome),
                Action::Warn if warnings.len() < MAX_WARNINGS => {
                    let warning = shorten(
                        &one_line(&(outcome.policy.voice.warning)(outcome)),
                        MAX_LINE_BYTES,
                    )
                    .into_owned();
                    if !warnings.contains(&warning) {
                        warnings.push(warning);
                    }
                }
                Action::Warn | Action::Audit => {}
            }
        }
        let denial = Denial::new(evaluation, denying);
        let patch = match denial {
            Some(_) => Vec::new(),
            None => diff(evaluation.request.object, evaluation.object),
        };
        Self { denial, patch, warnings }
    }
}

impl<'a> Denial<'a> {
    /// Each dialect words its own part. The first gives the code.
    fn new(evaluation: &Evaluation<'a>, mut denying: Vec<&Outcome<'a>>) -> Option<Self> {
        denying.sort_by_key(|outcome| outcome.policy.voice.name);
        let voice = denying.first()?.policy.voice;
        let unlisted = denying.len().saturating_sub(MAX_VIOLATIONS);
        denying.truncate(MAX_VIOLATIONS);
        let parts: Vec<String> = denying
            .chunk_by(|a, b| a.policy.voice.name == b.policy.voice.name)
            .filter_map(|part| Some((part.first()?.policy.voice.denial)(evaluation.request, part)))
            .collect();
        let mut message = shorten(&parts.join("\n"), MAX_MESSAGE_BYTES).into_owned();
        if unlisted > 0 {
            message += &format!("\nand {unlisted} more");
        }
        let cause = |outcome: &&Outcome<'a>| {
            (outcome.path, shorten(outcome.message, MAX_LINE_BYTES).into_owned())
        };
        let causes = denying.iter().map(cause).collect();
        Some(Self { code: voice.code, reason: voice.reason, message, causes })
    }
}
