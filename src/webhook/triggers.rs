//! Puts on record, before a request is allowed, that it triggers rules for other objects.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Webhook;
use super::refusal::Refusal;
use crate::engine::{Answer, Evaluation};
use crate::model::background::Admitted;
use crate::model::json::{Json, OwnedJson};
use crate::model::outcome::Action;
use crate::model::snapshot::Snapshot;

/// How long a request waits for a record that it can do without.
const BRIEFLY: Duration = Duration::from_secs(2);

pub struct Triggers {
    admitted: Admitted,
    /// Whether the request fails without the record.
    is_vital: bool,
}

impl Triggers {
    pub fn of(
        snapshot: &Snapshot,
        evaluation: &Evaluation<'_>,
        answer: &Answer<'_>,
    ) -> Option<Box<Self>> {
        let (deferred, request) = (&evaluation.deferred, evaluation.request.json);
        if deferred.is_empty()
            || answer.denial.is_some()
            || request.at("dryRun") == Json::Bool(true)
        {
            return None;
        }
        let rules = deferred.iter().filter_map(|outcome| {
            let key = outcome.policy.key();
            let found = snapshot.policies.binary_search_by(|policy| policy.id.key().cmp(&key));
            Some((Arc::clone(snapshot.policies.get(found.ok()?)?), outcome.rule.to_owned()))
        });
        Some(Box::new(Self {
            admitted: Admitted { request: OwnedJson::new(request), rules: rules.collect() },
            is_vital: deferred.iter().any(|outcome| outcome.action == Action::Deny),
        }))
    }

    pub async fn record(self, webhook: &Webhook, deadline: Instant) -> Result<(), Refusal> {
        let Some(recorder) = webhook.recorder.get() else { return Ok(()) };
        let end = if self.is_vital { deadline } else { deadline.min(Instant::now() + BRIEFLY) };
        let recorded = timeout_at(end, recorder.record(self.admitted)).await;
        let Err(cause) = recorded.unwrap_or_else(|_| Err("no answer in time".to_owned())) else {
            return Ok(());
        };
        webhook.vitals.unrecorded_triggers.fetch_add(1, Ordering::Relaxed);
        if self.is_vital { Err(Refusal::Unrecorded(cause)) } else { Ok(()) }
    }
}
