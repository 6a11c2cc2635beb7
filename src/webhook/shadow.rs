//! In place of acting on a verdict, logs and counts it.

use std::sync::atomic::{AtomicU64, Ordering};

use usher_core::outcome::Outcome;
use usher_core::text::shorten;
use usher_engine::{Answer, Evaluation};

use super::denials::{DenialLog, MAX_FIELD_BYTES};
use super::metrics::Metrics;

pub const WITHHELD: [&str; 3] = ["deny", "patch", "generate"];

/// Each of [`WITHHELD`] has a count, and a log that the others cannot fill.
#[derive(Default)]
pub struct Shadow(pub [(AtomicU64, DenialLog); WITHHELD.len()]);

impl Shadow {
    /// Gives the answer that is sent instead.
    pub fn withhold<'a>(
        &self,
        evaluation: &Evaluation<'a>,
        answer: &Answer<'a>,
        metrics: &Metrics,
    ) -> Answer<'a> {
        let request = evaluation.request;
        let mutations = evaluation.outcomes.iter().filter(|it| it.mutated.is_some());
        let is_triggered = answer.denial.is_none() && !evaluation.deferred.is_empty();
        let details = [
            answer.denial.as_ref().map(|denial| denial.message.clone()),
            (!answer.patch.is_empty()).then(|| rules(mutations)),
            is_triggered.then(|| rules(evaluation.deferred.iter())),
        ];
        for ((action, (count, log)), detail) in WITHHELD.into_iter().zip(&self.0).zip(details) {
            let Some(detail) = detail else { continue };
            count.fetch_add(1, Ordering::Relaxed);
            if let Some(suppressed) = log.turn(metrics) {
                tracing::info!(
                    user = &*shorten(request.username(), MAX_FIELD_BYTES),
                    operation = request.operation.as_str(),
                    object = &*shorten(&request.to_string(), MAX_FIELD_BYTES),
                    by = &*shorten(&detail, MAX_FIELD_BYTES),
                    suppressed = Some(suppressed).filter(|count| *count > 0),
                    "would {action}"
                );
            }
        }
        Answer::allowing(request)
    }
}

fn rules<'o>(outcomes: impl Iterator<Item = &'o Outcome<'o>>) -> String {
    let named = outcomes.map(|it| format!("{} {}", it.policy, it.rule).trim_end().to_owned());
    Vec::from_iter(named).join(", ")
}
