//! The life of one admission request: bound the body, take a permit, parse, evaluate, answer.
//!
//! An evaluation that needs the network gives its permit back, and starts again with the answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, Version, header};
use axum::response::{IntoResponse, Response};
use tokio::time::{Instant, timeout_at};

use super::Webhook;
use super::body::{Held, LARGE_BODY};
use super::decisions::{Decision, Line, Recording};
use super::metrics::Counted;
use super::refusal::Refusal;
use super::review::Review;
use super::triggers::Triggers;
use crate::cluster::Inquiry;
use crate::engine::{self, Answer, Hook};
use crate::fair::Flow;
use crate::model::budget::{Budget, Halt, Lane};
use crate::model::json::Arena;
use crate::model::lookup::{Lookup, ReadOnly};
use crate::model::moment::Moment;
use crate::model::moves::Moves;
use crate::model::program::Context;
use crate::model::snapshot::Snapshot;

pub async fn admit(webhook: Arc<Webhook>, hook: Hook, request: Request) -> Response {
    let (started, is_http1) = (Instant::now(), request.version() < Version::HTTP_2);
    let (_in_flight, _) = Counted::new(&webhook.metrics.in_flight);
    match answer(&webhook, hook, request, started).await {
        Ok(body) => {
            webhook.metrics.answered(hook.phase, started.elapsed());
            let mut response = Response::new(Body::from(body));
            response
                .headers_mut()
                .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            // The API server would keep using this connection until the moment that it is closed,
            // and does not repeat a call that fails. HTTP/2 has its own way to say so.
            if is_http1 && webhook.draining.load(Ordering::Relaxed) {
                response = closing(response);
            }
            response
        }
        Err(refusal) => {
            webhook.metrics.refused(&refusal);
            // The rest of the body stands between this request and the next.
            let is_last = is_http1 && refusal.leaves_body_unread();
            let response = refusal.into_response();
            if is_last { closing(response) } else { response }
        }
    }
}

fn closing(mut response: Response) -> Response {
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    response
}

async fn answer(
    webhook: &Arc<Webhook>,
    hook: Hook,
    request: Request,
    started: Instant,
) -> Result<Vec<u8>, Refusal> {
    let (head, body) = request.into_parts();
    webhook.admit_caller(head.uri.path()).await?;
    if !is_json(&head.headers) {
        return Err(Refusal::ContentType);
    }
    let patience = patience(head.uri.query());
    let moves = Moves::read(head.uri.path());
    // The connection reuses its buffer only once nothing refers to it.
    drop(head);
    let deadline = started + patience;
    let body = webhook.bodies.read(body, deadline).await?;
    let mut lane = if body.bytes.len() > LARGE_BODY { Lane::Blocking } else { Lane::Inline };
    let snapshot = webhook.snapshot.load_full().ok_or(Refusal::Unsynced)?;
    let mut call =
        Call { hook, moves, body, snapshot, moment: Moment::now(), inquiry: Inquiry::default() };
    let mut was_heavy = false;
    loop {
        let progress;
        if lane == Lane::Inline {
            let asked = Instant::now();
            let _permit = webhook.permits.general(deadline).await?;
            webhook.metrics.permit_wait.observe(asked.elapsed());
            progress = call.run(webhook, lane, None)?;
        } else {
            // Boxed, so that ordinary requests do not carry its state.
            (progress, call) =
                Box::pin(call.run_on_thread(webhook, lane, was_heavy, deadline)).await?;
        }
        match progress {
            Progress::Answered { body, triggers, line } => {
                if let Some(triggers) = triggers {
                    Box::pin(triggers.record(webhook, deadline)).await?;
                }
                if let (Some(log), Some(line)) = (&webhook.decisions, line) {
                    log.push(line);
                }
                return Ok(body);
            }
            Progress::Halted(Halt::Move(heavier)) => {
                was_heavy |= heavier == Lane::Heavy;
                lane = heavier;
            }
            Progress::Halted(Halt::Suspended) => {
                let flow = call.body.flow();
                // The last tenth is kept for the evaluation that turns a slow lookup into a verdict.
                let fetch = call.inquiry.fetch(&webhook.lookups, flow, deadline - patience / 10);
                // Boxed, so that requests without lookups do not carry its state.
                if !Box::pin(fetch).await {
                    return Err(Refusal::Internal);
                }
            }
            // It has made way for another namespace, and waits for its next turn.
            Progress::Halted(Halt::Abandoned) => {}
            Progress::Halted(Halt::Limit(_)) => return Err(Refusal::Deadline),
        }
    }
}

/// Tells work on another thread to stop once nobody waits for it.
#[derive(Default)]
pub struct Abandon(pub Arc<AtomicBool>);

impl Drop for Abandon {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// All that an evaluation needs, so that it can start again elsewhere with the same result.
struct Call {
    hook: Hook,
    moves: Moves,
    body: Held,
    snapshot: Arc<Snapshot>,
    moment: Moment,
    inquiry: Inquiry,
}

enum Progress {
    Answered { body: Vec<u8>, triggers: Option<Box<Triggers>>, line: Option<Line> },
    Halted(Halt),
}

impl Call {
    async fn run_on_thread(
        mut self,
        webhook: &Arc<Webhook>,
        lane: Lane,
        was_heavy: bool,
        deadline: Instant,
    ) -> Result<(Progress, Self), Refusal> {
        let flow = self.body.may_wait()?;
        let asked = Instant::now();
        let permit = webhook.permits.thread(lane, was_heavy, flow, deadline).await?;
        webhook.metrics.permit_wait.observe(asked.elapsed());
        let _abandon = Abandon(permit.interrupt());
        let webhook = Arc::clone(webhook);
        // The permit goes with the work, which may outlive a client that has left.
        let work = tokio::task::spawn_blocking(move || {
            let progress = self.run(&webhook, lane, Some(&permit.interrupt()))?;
            Ok((progress, self))
        });
        let joined = timeout_at(deadline, work).await.map_err(|_| Refusal::Deadline)?;
        joined.map_err(|_| Refusal::Internal)?
    }

    fn run(
        &self,
        webhook: &Webhook,
        lane: Lane,
        abandoned: Option<&AtomicBool>,
    ) -> Result<Progress, Refusal> {
        let arena = Arena::with_capacity(4 * self.body.bytes.len().min(LARGE_BODY));
        let Some(review) = Review::read(&arena, &self.body.bytes, lane)? else {
            return Ok(Progress::Halted(Halt::Move(Lane::Heavy)));
        };
        let is_overloaded =
            || lane == Lane::Inline && webhook.permits.is_overloaded(|| self.body.flow());
        let budget = &Budget::new(lane, abandoned).watching(&arena).hasty_if(&is_overloaded);
        let lookup = self.inquiry.lookup(&webhook.lookups, &self.snapshot.library, &arena);
        let read_only = ReadOnly(&lookup);
        let lookup: &dyn Lookup = if webhook.shadow.is_some() { &read_only } else { &lookup };
        let logged = webhook.decisions.as_ref().map(|log| (log, Recording::new(lookup)));
        let lookup = logged.as_ref().map_or(lookup, |(_, recording)| recording);
        let cx = Context::new(&arena, budget, &review.request, lookup, &self.moment);
        let evaluation = match engine::evaluate_registered(
            &self.snapshot,
            self.hook,
            &self.moves,
            &webhook.vitals.conversions.load(),
            cx,
        ) {
            Ok(evaluation) => evaluation,
            Err(halt) => return Ok(Progress::Halted(halt)),
        };
        let mut answer = Answer::new(&evaluation);
        let triggers = match Triggers::of(&self.snapshot, &evaluation, &answer, cx) {
            Ok(triggers) => triggers,
            Err(halt) => return Ok(Progress::Halted(halt)),
        };
        let line = logged.as_ref().map(|(log, lookups)| {
            log.line(&Decision {
                arena: &arena,
                snapshot: &self.snapshot,
                hook: self.hook,
                time: self.moment.now,
                is_shadow: webhook.shadow.is_some(),
                evaluation: &evaluation,
                answer: &answer,
                body: &self.body.bytes,
                review: review.json,
                lookups: &lookups.so_far(),
            })
        });
        if let Some(shadow) = &webhook.shadow {
            answer = shadow.withhold(&evaluation, &answer, &webhook.metrics);
        }
        webhook.metrics.decided(self.hook.phase, &evaluation, &answer);
        if let Some(denial) = &answer.denial {
            webhook.denials.record(&review.request, denial, &webhook.metrics);
        }
        if let Some(notes) = webhook.notes.get() {
            evaluation.count(answer.denial.is_some());
            if webhook.vitals.takes_notes.load(Ordering::Relaxed)
                && evaluation.is_noteworthy(&answer)
            {
                let flow = Flow::new(review.request.namespace, review.request.resource.name);
                if notes.send_with(flow, || evaluation.note(answer.denial.is_some())).is_err() {
                    webhook.vitals.dropped_notes.fetch_add(1, Ordering::Relaxed);
                }
            }
        }
        let body = review.respond(&answer).map_err(|_| Refusal::Internal)?;
        Ok(Progress::Answered { body, triggers, line })
    }
}

fn is_json(headers: &HeaderMap) -> bool {
    let value = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = value.and_then(|value| value.split(';').next());
    media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json"))
}

/// How long a request may take. The API server rounds its `?timeout=` up to whole seconds, so up to
/// one second of that may not exist.
pub fn patience(query: Option<&str>) -> Duration {
    let timeout = query.into_iter().flat_map(|query| query.split('&')).find_map(|pair| {
        let value = pair.strip_prefix("timeout=")?;
        match value.strip_suffix("ms") {
            Some(millis) => Some(Duration::from_millis(millis.parse().ok()?)),
            None => Duration::try_from_secs_f64(value.strip_suffix('s')?.parse().ok()?).ok(),
        }
    });
    let timeout = timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(Duration::from_secs(10));
    let timeout = timeout.min(Duration::from_secs(30));
    timeout - (timeout / 4).min(Duration::from_secs(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_gives_up_shortly_before_its_timeout() {
        for (query, millis) in [
            (None, 9000),
            (Some("timeout=1s"), 750),
            (Some("a=b&timeout=5s"), 4000),
            (Some("timeout=200ms"), 150),
            (Some("timeout=999s"), 29_000),
            (Some("timeout=-1s"), 9000),
            (Some("timeout=soon"), 9000),
        ] {
            assert_eq!(patience(query), Duration::from_millis(millis), "{query:?}");
        }
    }
}
