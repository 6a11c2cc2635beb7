//! A cache of what has been fetched, in which equal fetches that are under way are one.
//!
//! An error is kept for a few seconds and apart from the values, so that errors cannot push out what
//! is known, and a server that is down is not asked by every request.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::sync::OnceCell;

use crate::fair::lock;

/// How long an error is kept, and how old an answer may be to count as recent.
pub const FEW_SECONDS: Duration = Duration::from_secs(3);
const MAX_ERRORS: usize = 1024;
/// What an entry takes besides its value.
const OVERHEAD: usize = 256;

/// The SHA-256 of all that a value depends on. A requester can choose parts of that, so two keys must
/// not be equal by any choice.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key([u8; 32]);

impl Key {
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut context = ring::digest::Context::new(&ring::digest::SHA256);
        for part in parts {
            context.update(&part.len().to_le_bytes());
            context.update(part);
        }
        Self(context.finish().as_ref().try_into().unwrap_or_default())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// A value, and for how long it holds.
pub struct Fetched<V> {
    pub value: V,
    /// When its source was asked.
    pub at: Instant,
    pub expires: Instant,
    /// An estimate of its memory.
    pub bytes: usize,
}

impl<V> Fetched<V> {
    pub fn new(value: V, lifetime: Duration, bytes: usize) -> Self {
        let at = Instant::now();
        Self { value, at, expires: at + lifetime, bytes }
    }
}

/// A value that all who have asked for it share, or why there is none.
pub type Shared<V, E> = Result<Arc<Fetched<V>>, E>;

#[derive(Clone)]
struct ByBytes;

impl<V> Weighter<Key, Arc<Fetched<V>>> for ByBytes {
    fn weight(&self, _: &Key, fetched: &Arc<Fetched<V>>) -> u64 {
        (OVERHEAD + fetched.bytes) as u64
    }
}

type Flight<V, E> = Arc<OnceCell<Shared<V, E>>>;

/// Values by their keys, within a limit of memory.
pub struct Memo<V, E> {
    values: Cache<Key, Arc<Fetched<V>>, ByBytes>,
    errors: Cache<Key, (Instant, E)>,
    flights: Mutex<HashMap<Key, Flight<V, E>>>,
}

/// One caller's part in a fetch. The last to leave removes the fetch, also if it was cancelled.
struct Participant<'m, V, E> {
    memo: &'m Memo<V, E>,
    key: Key,
    flight: Option<Flight<V, E>>,
}

impl<V, E> Drop for Participant<'_, V, E> {
    fn drop(&mut self) {
        let mut flights = lock(&self.memo.flights);
        self.flight = None;
        if flights.get(&self.key).is_some_and(|flight| Arc::strong_count(flight) == 1) {
            flights.remove(&self.key);
        }
    }
}

impl<V, E: Clone> Memo<V, E> {
    pub fn new(bytes: usize) -> Self {
        // With one shard, a value may take nearly all of the room.
        let mut options = quick_cache::OptionsBuilder::new();
        options.shards(1).estimated_items_capacity(bytes >> 12).weight_capacity(bytes as u64);
        let values = match options.build() {
            Ok(options) => {
                Cache::with_options(options, ByBytes, Default::default(), Default::default())
            }
            Err(_) => Cache::with_weighter(1, bytes as u64, ByBytes),
        };
        Self { values, errors: Cache::new(MAX_ERRORS), flights: Mutex::default() }
    }

    /// The value, if it still holds and is younger than `max_age`.
    pub fn value(&self, key: Key, max_age: Duration) -> Option<Arc<Fetched<V>>> {
        let now = Instant::now();
        self.values.get(&key).filter(|it| now < it.expires && now - it.at < max_age)
    }

    /// The same, or else a recent error.
    pub fn get(&self, key: Key, max_age: Duration) -> Option<Shared<V, E>> {
        self.value(key, max_age).map(Ok).or_else(|| {
            let (at, error) = self.errors.get(&key)?;
            (at.elapsed() < max_age.min(FEW_SECONDS)).then_some(Err(error))
        })
    }

    /// The same, or else the result of `fetch` or of an equal fetch that is under way. If the caller
    /// that runs it is cancelled, the next runs its own.
    pub async fn get_or_fetch(
        &self,
        key: Key,
        max_age: Duration,
        fetch: impl Future<Output = Result<Fetched<V>, E>>,
    ) -> Shared<V, E> {
        let participant = {
            let mut flights = lock(&self.flights);
            if let Some(known) = self.get(key, max_age) {
                return known;
            }
            let flight = flights.entry(key).or_default();
            if flight.initialized() {
                *flight = Flight::default();
            }
            Participant { memo: self, key, flight: Some(Arc::clone(flight)) }
        };
        let flight = participant.flight.clone().unwrap_or_default();
        let run = || async {
            let result = fetch.await.map(Arc::new);
            match &result {
                Ok(fetched) if fetched.at < fetched.expires => {
                    self.values.insert(key, Arc::clone(fetched))
                }
                Ok(_) => drop(self.values.remove(&key)),
                Err(error) => self.errors.insert(key, (Instant::now(), error.clone())),
            }
            result
        };
        flight.get_or_init(run).await.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn equal_fetches_are_one_and_an_error_does_not_replace_a_value() {
        let memo = Memo::<usize, &str>::new(1 << 20);
        let key = Key::of(&[b"a"]);
        let fetches = AtomicUsize::new(0);
        let fetch = async || {
            tokio::task::yield_now().await;
            Ok(Fetched::new(fetches.fetch_add(1, Ordering::Relaxed), HOUR, 0))
        };
        let all = (0..100).map(|_| memo.get_or_fetch(key, Duration::ZERO, fetch()));
        let all = futures::future::join_all(all).await;
        assert!(all.iter().all(|it| it.as_ref().unwrap().value == 0));
        assert_eq!(memo.get_or_fetch(key, Duration::ZERO, fetch()).await.unwrap().value, 1);
        assert!(memo.get_or_fetch(key, Duration::ZERO, async { Err("down") }).await.is_err());
        assert_eq!(memo.get_or_fetch(key, HOUR, fetch()).await.unwrap().value, 1);
        assert!(lock(&memo.flights).is_empty());
    }

    #[tokio::test]
    async fn a_cancelled_fetch_leaves_nothing_behind() {
        let memo = Memo::<(), ()>::new(1 << 20);
        let never = memo.get_or_fetch(Key::of(&[]), HOUR, std::future::pending());
        assert!(futures::FutureExt::now_or_never(never).is_none());
        assert!(lock(&memo.flights).is_empty());
    }

    #[test]
    fn the_parts_of_a_key_stay_apart() {
        assert!(Key::of(&[b"ab", b"c"]) != Key::of(&[b"a", b"bc"]));
    }
}
