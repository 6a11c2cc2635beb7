//! The route that warns of what a policy would do to the objects that exist.
//!
//! It has a webhook of its own that fails open, and it allows whatever it is sent, so it has no part
//! in any verdict. It reads the cluster for the user that a review names, and so must know that the
//! review comes from the API server: its path ends in a key that only the registration holds.

mod access;
mod authorized;
mod plan;
mod tally;
mod walk;

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};
use usher_core::budget::Lane;
use usher_core::json::Arena;
use usher_core::text::digest;

use self::plan::Candidate;
pub use self::plan::PreviewInputs;
use self::tally::Tally;
use self::walk::Walk;
use super::Webhook;
use super::call::CancelOnDrop;
use super::handler::time_limit;
use super::refusal::Refusal;
use super::review::Review;
use crate::cluster::Cluster;
use crate::fair::{Pool, lock};
use crate::replica_state::PREVIEW_PATH;

const AT_ONCE: usize = 2;

/// The values of the `result` label.
pub const RESULTS: [&str; 3] = ["whole", "partial", "busy"];

/// What all previews share: the cluster, the time limit, and the policies in force.
pub struct Previews {
    cluster: Cluster,
    time: Duration,
    /// Those whose objects no policy is asked about.
    ungoverned: Vec<String>,
    turns: Pool,
    /// Absent until every policy source has synced.
    pub inputs: ArcSwapOption<PreviewInputs>,
}

impl Previews {
    pub fn new(cluster: Cluster, time: Duration, ungoverned: Vec<String>) -> Arc<Self> {
        let turns = Pool::new(AT_ONCE);
        Arc::new(Self { cluster, time, ungoverned, turns, inputs: ArcSwapOption::empty() })
    }
}

pub async fn answer(webhook: Arc<Webhook>, request: Request) -> Response {
    let given = request.uri().path().strip_prefix(PREVIEW_PATH).unwrap_or_default();
    // Digests are compared, so that the time which that takes says nothing about the key.
    let key = webhook.replica_state.preview_key.load_full();
    let has_key = key.is_some_and(|key| digest(key.as_bytes()) == digest(given.as_bytes()));
    let Some(previews) = webhook.previews.get().filter(|_| has_key) else {
        return (StatusCode::NOT_FOUND, "there is no preview under this key\n").into_response();
    };
    let body = respond(&webhook, previews, request).await;
    body.map(|body| ([(header::CONTENT_TYPE, "application/json")], body)).into_response()
}

async fn respond(
    webhook: &Arc<Webhook>,
    previews: &Arc<Previews>,
    request: Request,
) -> Result<Vec<u8>, Refusal> {
    let started = Instant::now();
    let time_limit = time_limit(request.uri().query());
    let body = webhook.bodies.read(request.into_body(), started + time_limit).await?;
    let inputs = previews.inputs.load_full().ok_or(Refusal::Unsynced)?;
    let permit =
        webhook.permits.thread(Lane::Compile, false, body.flow(), started + time_limit).await?;
    let read = spawn_blocking(move || {
        let _permit = permit;
        let arena = Arena::new();
        let review = Review::read(&arena, &body.bytes, Lane::Heavy)?.ok_or(Refusal::Internal)?;
        Ok((review.reply_to(), Candidate::of(&review.request, inputs)))
    });
    let (reply, candidate) = read.await.map_err(|_| Refusal::Internal)??;
    let warnings = match candidate {
        Some(it) => preview(webhook, previews, it, started + previews.time.min(time_limit)).await,
        None => Vec::new(),
    };
    reply.allow(&warnings).map_err(|_| Refusal::Internal)
}

/// Returns at `end` with what has been seen by then, whatever the work is doing.
async fn preview(
    webhook: &Arc<Webhook>,
    previews: &Arc<Previews>,
    candidate: Candidate,
    end: Instant,
) -> Vec<String> {
    let [whole, partial, busy] = &webhook.metrics.previews;
    let subject = candidate.subject.clone();
    let now = Instant::now();
    let turn = previews.turns.acquire(candidate.flow);
    let Ok(turn) = timeout_at(now + end.saturating_duration_since(now) / 2, turn).await else {
        busy.fetch_add(1, Ordering::Relaxed);
        return vec![format!("{subject} was not previewed: usher is busy with other previews")];
    };
    let tally = Arc::<Mutex<Tally>>::default();
    let cancel_on_drop = CancelOnDrop::default();
    let work = spawn_blocking({
        let lookups = Arc::clone(&webhook.lookups);
        let previews = Arc::clone(previews);
        let tally = Arc::clone(&tally);
        let abandoned = Arc::clone(&cancel_on_drop.0);
        move || {
            // The turn goes with the work, which may outlive the request by a little.
            let _turn = turn;
            let Some(plan) = candidate.plan() else {
                return lock(&tally).end(None);
            };
            let walk = Walk::new(&previews, &lookups, &candidate, &plan, &tally, &abandoned);
            drop(Handle::current().block_on(timeout_at(end, walk.run())));
        }
    });
    drop(timeout_at(end, work).await);
    let tally = lock(&tally);
    if tally.is_whole() { whole } else { partial }.fetch_add(1, Ordering::Relaxed);
    tally.warnings(&subject)
}
