//! The lookups of one request, across the rounds of its evaluation.
//!
//! Each lookup is fetched once and keeps its answer. Every limit ends as the error of a lookup, not
//! of the request, so that the failure policy of the policy that asked decides.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, timeout};
use usher_core::budget::Halt;
use usher_core::json::{Arena, Json};
use usher_core::lookup::{Lookup, ProviderQuery, Reuse};
use usher_core::table::Columns;
use usher_engine::local_objects::LocalObjects;

use super::cache::Views;
use super::call::Outgoing;
use super::provider::{Answer, Pending, key_of};
use super::quota::Reservation;
use super::resolver::Resolver;
use super::source::{Source, View};
use super::{Lookups, pages, past_the_limit};
use crate::cluster::memo::Key;
use crate::fair::Flow;

const MAX_ROUNDS: usize = 64;
const MAX_CALLS: usize = 256;
/// With less time than this, a call is not begun.
const SHORTEST_ROUND: Duration = Duration::from_millis(5);

/// A call that a request waits for, and the cache that could answer it next time.
#[derive(PartialEq, Eq)]
pub struct Fetch {
    pub call: Outgoing,
    pub cache: Option<Source>,
    /// For a list that is read in pages, what to keep of each object.
    pub columns: Option<Columns>,
}

/// What providers have answered, as it first was, by question and whether it had to be recent.
type Answers = elsa::FrozenMap<(Key, bool), Box<Result<Answer, String>>>;

/// Collects the lookups that one request waits for, fetches them, and remembers their answers. It
/// allocates nothing until a policy makes a lookup.
#[derive(Default)]
pub struct RequestLookups {
    /// The caches as they first were, so that every round takes the same course.
    views: OnceCell<Arc<Views>>,
    bytes: OnceCell<Reservation>,
    /// Apart from the others, so that a long list cannot starve them.
    listed_bytes: OnceCell<Reservation>,
    pending: RefCell<Vec<Fetch>>,
    fetched: Vec<(Fetch, Result<Arc<View>, String>)>,
    questions: RefCell<Vec<Pending>>,
    answers: OnceCell<Answers>,
    /// How many questions have gone to providers.
    asked: usize,
    rounds: usize,
    /// Why nothing more is fetched.
    exhausted: Option<String>,
}

impl RequestLookups {
    /// The lookup for one round. What it computes lives in `arena`.
    pub fn lookup<'l>(
        &'l self,
        lookups: &'l Lookups,
        local_objects: &'l LocalObjects,
        arena: &'l Arena,
    ) -> impl Lookup {
        Resolver { request_lookups: self, lookups, local_objects, arena }
    }

    pub(super) fn cached(&self, lookups: &Lookups, source: &Source) -> Option<&View> {
        Some(self.views.get_or_init(|| lookups.caches.views()).get(source)?.read())
    }

    /// The answer if it has been fetched or never will be. Otherwise the fetch is queued.
    pub(super) fn fetched(
        &self,
        lookups: &Lookups,
        wanted: Fetch,
    ) -> Result<Result<&View, String>, Halt> {
        if let Some((_, answer)) = self.fetched.iter().find(|(known, _)| *known == wanted) {
            return Ok(answer.as_deref().map_err(String::clone));
        }
        let mut pending = self.pending.borrow_mut();
        if !pending.contains(&wanted) {
            let admit =
                || self.admit(lookups, wanted.call.size(), self.fetched.len() + pending.len());
            if let Err(cause) = lookups.caller.permits(&wanted.call).and_then(|()| admit()) {
                return Ok(Err(cause));
            }
            pending.push(wanted);
        }
        Err(Halt::Suspended)
    }

    /// The same for a question to a provider.
    pub(super) fn provided(
        &self,
        lookups: &Lookups,
        query: &ProviderQuery<'_>,
        local_objects: &LocalObjects,
    ) -> Result<Result<&Answer, String>, Halt> {
        let answers = self.answers.get_or_init(elsa::FrozenMap::new);
        let key = key_of(query);
        let is_recent = query.reuse == Reuse::Recent;
        let mut questions = self.questions.borrow_mut();
        if questions.iter().any(|it| (it.key, it.is_recent()) == (key, is_recent)) {
            return Err(Halt::Suspended);
        }
        let known = answers.get(&(key, is_recent)).or_else(|| {
            let known = lookups.providers.known(key, query.reuse)?;
            Some(answers.insert((key, is_recent), Box::new(known)))
        });
        if let Some(known) = known {
            return Ok(known.as_ref().map_err(String::clone));
        }
        let pending = Pending::new(query, local_objects);
        if let Err(cause) = self.admit(lookups, pending.size(), self.asked + questions.len()) {
            return Ok(Err(cause));
        }
        questions.push(pending);
        Err(Halt::Suspended)
    }

    /// Whether one more may be queued after `earlier` of its sort.
    fn admit(&self, lookups: &Lookups, bytes: usize, earlier: usize) -> Result<(), String> {
        self.exhausted.clone().map_or(Ok(()), Err)?;
        if earlier >= MAX_CALLS {
            return Err(past_the_limit(usher_core::lookup::CALL_LIMIT));
        }
        let reserve =
            || lookups.fetched_bytes.reserve(None).up_to(32 << 20, "32 MiB for one request");
        self.bytes.get_or_init(reserve).take(bytes)
    }

    /// Fetches all that is queued, at once, and returns before `end`. False if nothing is queued,
    /// so that another round would end as the last did.
    pub async fn fetch(&mut self, lookups: &Lookups, flow: Flow, end: Instant) -> bool {
        let pending = std::mem::take(self.pending.get_mut());
        let questions = std::mem::take(self.questions.get_mut());
        let is_queued = !pending.is_empty() || !questions.is_empty();
        let Some(bytes) = self.bytes.get_mut().filter(|_| is_queued) else { return false };
        // One call that hangs must leave time for those that other policies have yet to ask for.
        let time = end.saturating_duration_since(Instant::now()) * 2 / 3;
        let place = lookups.parked.reserve(Some(flow));
        let parked = if time < SHORTEST_ROUND {
            Err(past_the_limit("time under the timeout of the request"))
        } else {
            place.take(1).and_then(|()| bytes.assign(flow))
        };
        if let Err(cause) = parked {
            self.exhausted = Some(cause);
            return true;
        }
        let reserve = || {
            lookups
                .listed_bytes
                .reserve(Some(flow))
                .up_to(128 << 20, "128 MiB for the paged lists of one request")
        };
        let bytes = Reservations { fetched: bytes, listed: self.listed_bytes.get_or_init(reserve) };
        let calls =
            pending.iter().map(|wanted| within(time, fetch_one(lookups, wanted, bytes, time)));
        let asked = questions.iter().map(|it| within(time, lookups.providers.fetch(it, flow)));
        let (fetched, provided) = tokio::join!(join_all(calls), join_all(asked));
        self.fetched.extend(pending.into_iter().zip(fetched));
        self.asked += questions.len();
        for (question, answer) in questions.iter().zip(provided) {
            let answers = self.answers.get_or_init(elsa::FrozenMap::new);
            answers.insert((question.key, question.is_recent()), Box::new(answer));
        }
        self.rounds += 1;
        if self.rounds == MAX_ROUNDS {
            self.exhausted = Some(past_the_limit("64 rounds for one request"));
        }
        true
    }
}

async fn within<T>(
    time: Duration,
    fetch: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    timeout(time, fetch).await.unwrap_or_else(|_| {
        Err(past_the_limit(&format!("{} ms under the timeout of the request", time.as_millis())))
    })
}

#[derive(Clone, Copy)]
struct Reservations<'s> {
    fetched: &'s Reservation,
    listed: &'s Reservation,
}

/// A cache may take half of `time` to sync before the call is made in its place.
async fn fetch_one(
    lookups: &Lookups,
    Fetch { call, cache, columns }: &Fetch,
    bytes: Reservations<'_>,
    time: Duration,
) -> Result<Arc<View>, String> {
    let deadline = Instant::now() + time;
    if let Some(source) = cache
        && let Some(mut settled) = lookups.caches.start(source)
        && source.is_whole()
    {
        let wait = if matches!(source, Source::Synced { .. }) { time } else { time / 2 };
        drop(timeout(wait, settled.wait_for(|settled| *settled)).await);
        if let Some(published) = lookups.caches.views().get(source) {
            return Ok(Arc::clone(published.read()));
        }
    }
    let caller = &lookups.caller;
    Ok(Arc::new(match (cache, columns) {
        (Some(Source::Served), _) => View::Served(caller.discover(deadline).await?),
        (Some(Source::Synced { .. }), _) => return Err("the objects are not listed yet".to_owned()),
        (_, Some(columns)) => {
            let pages =
                pages::list(caller, call, columns, &lookups.listed_bytes, bytes.listed, deadline)
                    .await?;
            match cache {
                Some(_) => tokio::task::spawn_blocking(move || View::keyed(&pages))
                    .await
                    .map_err(|error| error.to_string())?,
                None => View::Pages(pages),
            }
        }
        _ => {
            let reader = cache.as_ref().map_or(View::of as fn(Json<'_>) -> View, Source::reader);
            caller.send(call, bytes.fetched, deadline, reader).await?
        }
    }))
}

#[cfg(test)]
mod tests {
    use usher_core::lookup::{Call, Destination};

    use super::*;
    use crate::cluster::http::{Http, HttpSettings};

    /// Nothing here reaches the network: each limit is met before a call is made.
    #[tokio::test]
    async fn a_limit_becomes_the_error_of_the_lookup() {
        let services = vec!["http://127.0.0.1:0".parse().unwrap()];
        let http = Http::new(HttpSettings { services, ..HttpSettings::default() });
        let lookups = Lookups::new(None, http.into(), Vec::new());
        let ask = |request_lookups: &RequestLookups, n: usize| {
            let url = &format!("http://127.0.0.1:0/{n}");
            let destination = Destination::Service { url, headers: &[], ca_bundle: "" };
            let call = Outgoing::new(&Call { destination, body: None });
            request_lookups
                .fetched(&lookups, Fetch { call, cache: None, columns: None })
                .map(Result::err)
        };
        let past = |limit| Ok(Some(past_the_limit(limit)));

        let mut request_lookups = RequestLookups::default();
        assert!((0..MAX_CALLS).all(|n| ask(&request_lookups, n) == Err(Halt::Suspended)));
        assert_eq!(ask(&request_lookups, MAX_CALLS), past("256 calls for one request"));
        assert!(request_lookups.fetch(&lookups, Flow::new("", ""), Instant::now()).await);
        assert_eq!(ask(&request_lookups, 0), past("time under the timeout of the request"));

        let mut request_lookups = RequestLookups::default();
        let others = lookups.parked.reserve(None);
        others.take(1024).unwrap();
        assert_eq!(ask(&request_lookups, 0), Err(Halt::Suspended));
        assert!(
            request_lookups
                .fetch(&lookups, Flow::new("", ""), Instant::now() + Duration::from_secs(9))
                .await
        );
        assert_eq!(ask(&request_lookups, 0), past("1,024 requests that wait for lookups"));
        assert_eq!(lookups.calls(), 0);
    }
}
