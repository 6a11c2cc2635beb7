//! Puts on record, before a request is allowed, that it triggers rules for other objects.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use usher_core::budget::Halt;
use usher_core::json::{Json, OwnedJson};
use usher_core::outcome::{Action, Status};
use usher_core::program::{Context, Phase, Program};
use usher_engine::snapshot::Snapshot;
use usher_engine::{Answer, Evaluation};

use super::Webhook;
use super::refusal::Refusal;
use crate::triggers::{Admitted, Triggered};

/// How long a request waits for a record that it can do without.
const BRIEFLY: Duration = Duration::from_secs(2);

/// The rules that an allowed request triggers, which must be on record before it is answered.
pub struct Triggers {
    admitted: Admitted,
    /// Whether the request fails without the record.
    is_required: bool,
}

impl Triggers {
    /// `cx` is the context that `evaluation` was made in.
    pub fn of<'a>(
        snapshot: &'a Snapshot,
        evaluation: &Evaluation<'a>,
        answer: &Answer<'_>,
        cx: Context<'a>,
    ) -> Result<Option<Box<Self>>, Halt> {
        let deferred = &evaluation.deferred;
        let request = evaluation.request.json;
        if deferred.is_empty()
            || answer.denial.is_some()
            || request.at("dryRun") == Json::Bool(true)
            || is_denied_in_another_class(snapshot, evaluation, cx)?
        {
            return Ok(None);
        }
        let rules = deferred.iter().filter_map(|outcome| {
            let key = outcome.policy.key();
            let found = snapshot.policies.binary_search_by(|policy| policy.id.key().cmp(&key));
            Some(Triggered {
                policy: Arc::clone(snapshot.policies.get(found.ok()?)?),
                rule: outcome.rule.to_owned(),
                is_excluded: outcome.status == Status::Skip,
            })
        });
        Ok(Some(Box::new(Self {
            admitted: Admitted { request: OwnedJson::new(request), rules: rules.collect() },
            is_required: deferred.iter().any(|outcome| outcome.action == Action::Deny),
        })))
    }

    pub async fn record(self, webhook: &Webhook, deadline: Instant) -> Result<(), Refusal> {
        let Some(recorder) = webhook.recorder.get() else { return Ok(()) };
        let end = if self.is_required { deadline } else { deadline.min(Instant::now() + BRIEFLY) };
        let recorded = timeout_at(end, recorder.record(self.admitted)).await;
        let Err(cause) = recorded.unwrap_or_else(|_| Err("no answer in time".to_owned())) else {
            return Ok(());
        };
        webhook.replica_state.unrecorded_triggers.fetch_add(1, Ordering::Relaxed);
        if self.is_required { Err(Refusal::Unrecorded(cause)) } else { Ok(()) }
    }
}

/// The API server calls usher's validating webhooks side by side. Where the cluster may not show
/// later whether a request was carried out, the policies of the other webhooks are asked here.
fn is_denied_in_another_class<'a>(
    snapshot: &'a Snapshot,
    evaluation: &Evaluation<'a>,
    cx: Context<'a>,
) -> Result<bool, Halt> {
    let request = evaluation.request;
    if request.subresource.is_empty() && !request.changes_nothing() {
        return Ok(false);
    }
    let has_run =
        |program: &Program| evaluation.programs.iter().any(|it| std::ptr::eq(*it, program));
    let mut others = snapshot.select(Phase::Validate, request);
    others.retain(|it| it.action == Action::Deny && !it.evaluator.finds_triggers() && !has_run(it));
    let cx = Context { request, object: request.object, ..cx };
    Ok(Answer::new(&usher_engine::run(others, Phase::Validate, cx)?).denial.is_some())
}
