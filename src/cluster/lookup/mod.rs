//! Answers what policies ask about the world, for the webhook.
//!
//! An [`RequestLookups`] belongs to one request. It answers from the documents given, then from the
//! caches, then from what was fetched for it. Anything else suspends the evaluation.

mod cache;
mod call;
mod headers;
mod pages;
pub mod provider;
mod quota;
mod refresh;
mod request;
mod resolver;
mod roles;
mod service;
mod source;
mod synced;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub use cache::Revisions;
pub use request::RequestLookups;
pub use service::Services;
pub use source::Resource;
use tokio::time::Instant;
use usher_core::budget::{Budget, Halt};
use usher_core::json::Arena;
use usher_core::lookup::Lookup;
use usher_core::time_and_seed::TimeAndSeed;
use usher_engine::local_objects::LocalObjects;
use usher_engine::snapshot::Snapshot;

use self::cache::Caches;
use self::call::LookupClient;
use self::provider::{Provider, Providers};
use self::quota::Quota;
use super::Cluster;
use super::http::Http;
use crate::fair::{Flow, Pool};

/// What the lookups of all requests share.
pub struct Lookups {
    caller: Arc<LookupClient>,
    caches: Arc<Caches>,
    pub providers: Providers,
    parked: Quota,
    fetched_bytes: Quota,
    listed_bytes: Quota,
}

impl Lookups {
    /// For the API server alone.
    pub fn of_cluster(cluster: &Cluster) -> Self {
        Self::new(Some(cluster), Arc::default(), Vec::new())
    }

    pub fn new(
        cluster: Option<&Cluster>,
        http: Arc<Http>,
        providers: Vec<Arc<dyn Provider>>,
    ) -> Self {
        let caller = Arc::new(LookupClient::new(cluster.map(|it| it.client.clone()), http));
        Self {
            caches: Arc::new(Caches::new(Arc::clone(&caller))),
            caller,
            providers: Providers::new(providers),
            parked: Quota::new(1024, "1,024 requests that wait for lookups"),
            fetched_bytes: Quota::new(128 << 20, "128 MiB for the lookups of all requests"),
            listed_bytes: Quota::new(256 << 20, "256 MiB for the paged lists of all requests"),
        }
    }

    /// Runs `round` until it no longer waits for a lookup, for work outside the webhook. `time` is
    /// for all the lookups together.
    pub async fn resolve<T>(
        &self,
        local_objects: &LocalObjects,
        time: Duration,
        mut round: impl FnMut(&Arena, &Budget<'_>, &dyn Lookup, &TimeAndSeed) -> Result<T, Halt>,
    ) -> Result<T, Halt> {
        let mut request_lookups = RequestLookups::default();
        let time_and_seed = TimeAndSeed::now();
        let end = Instant::now() + time;
        // No namespace has this name, so none competes with this work for its own share.
        let flow = Flow::new("usher/controllers", "");
        loop {
            let ended = self.round(&request_lookups, local_objects, |arena, budget, lookup| {
                round(arena, budget, lookup, &time_and_seed)
            });
            if !matches!(ended, Err(Halt::Suspended))
                || !request_lookups.fetch(self, flow, end).await
            {
                return ended;
            }
        }
    }

    /// As [`Self::resolve`], with each round on a thread of its own under a permit of `threads`.
    pub async fn resolve_on_thread<T: Send + 'static>(
        self: &Arc<Self>,
        snapshot: Arc<Snapshot>,
        (threads, flow): (&Pool, Flow),
        time: Duration,
        round: impl Fn(&Arena, &Budget<'_>, &dyn Lookup) -> Result<T, Halt> + Send + Sync + 'static,
    ) -> Result<T, Halt> {
        let mut request_lookups = RequestLookups::default();
        let round = Arc::new(round);
        let mut end = None;
        loop {
            let permit = threads.acquire(flow).await;
            let lookups = Arc::clone(self);
            let snapshot = Arc::clone(&snapshot);
            let round = Arc::clone(&round);
            let work = tokio::task::spawn_blocking(move || {
                let _permit = permit;
                (lookups.round(&request_lookups, &snapshot.local_objects, &*round), request_lookups)
            });
            let ended;
            (ended, request_lookups) = work.await.map_err(|_| Halt::Abandoned)?;
            let end = *end.get_or_insert_with(|| Instant::now() + time);
            if !matches!(ended, Err(Halt::Suspended))
                || !request_lookups.fetch(self, flow, end).await
            {
                return ended;
            }
        }
    }

    fn round<T>(
        &self,
        request_lookups: &RequestLookups,
        local_objects: &LocalObjects,
        run: impl FnOnce(&Arena, &Budget<'_>, &dyn Lookup) -> T,
    ) -> T {
        let arena = Arena::new();
        let budget = Budget::offline().watching(&arena);
        run(&arena, &budget, &request_lookups.lookup(self, local_objects, &arena))
    }

    pub fn revisions(&self) -> Revisions {
        self.caches.revisions()
    }

    /// The requests that wait for a lookup.
    pub fn parked(&self) -> usize {
        self.parked.used()
    }

    /// The caches that answer now.
    pub fn caches(&self) -> usize {
        self.caches.views().len()
    }

    /// The calls made so far, not counting watches.
    pub fn calls(&self) -> u64 {
        self.caller.calls.load(Ordering::Relaxed) + self.caller.http.sent.load(Ordering::Relaxed)
    }
}

fn past_the_limit(limit: &str) -> String {
    format!("the lookup is past the limit of {limit}")
}
