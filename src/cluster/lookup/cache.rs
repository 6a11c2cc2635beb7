//! The caches: each starts when a request first misses it, and stops when long unused.
//!
//! A request reads one immutable table of views, without a lock. A cache is in that table only
//! while it is known to be current, so its absence always means "ask the server".

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use tokio::sync::watch;

use super::call::LookupClient;
use super::quota::Quota;
use super::refresh;
use super::source::{Source, View};
use crate::fair::lock;

/// Each watch holds a connection to the API server.
const MAX_CACHES: usize = 128;
/// A cache stops at the end of the first such period in which nothing has read it.
const IDLE: Duration = Duration::from_secs(30 * 60);

/// The caches that are current, by what each holds.
pub type Views = HashMap<Source, Published>;

/// The current view of one cache. Reading it keeps the cache running.
#[derive(Clone)]
pub struct Published {
    view: Arc<View>,
    used: Arc<AtomicBool>,
}

impl Published {
    pub fn read(&self) -> &Arc<View> {
        // Cores that only read the flag do not contend for it.
        if !self.used.load(Ordering::Relaxed) {
            self.used.store(true, Ordering::Relaxed);
        }
        &self.view
    }
}

/// Numbers that grow with each new view of the whole Namespaces, and of any synced kind.
#[derive(Clone, Copy, Default)]
pub struct Revisions {
    pub namespaces: u64,
    pub synced: u64,
}

struct Running {
    used: Arc<AtomicBool>,
    settled: watch::Receiver<bool>,
}

/// Starts and stops the lookup caches, and publishes their views to requests.
pub struct Caches {
    caller: Arc<LookupClient>,
    bytes: Quota,
    places: Quota,
    views: ArcSwap<Views>,
    running: Mutex<HashMap<Source, Running>>,
    revisions: Mutex<Revisions>,
}

impl Caches {
    pub fn new(caller: Arc<LookupClient>) -> Self {
        let bytes = Quota::new(256 << 20, "256 MiB for all caches");
        let places = Quota::new(MAX_CACHES, "128 caches");
        let (views, running, revisions) = Default::default();
        Self { caller, bytes, places, views, running, revisions }
    }

    pub fn revisions(&self) -> Revisions {
        *lock(&self.revisions)
    }

    pub fn views(&self) -> Arc<Views> {
        self.views.load_full()
    }

    /// Starts the cache unless it runs or there are too many. The value turns true when it has
    /// first synced or failed.
    pub fn start(self: &Arc<Self>, source: &Source) -> Option<watch::Receiver<bool>> {
        let mut running = self.running();
        if let Some(cache) = running.get(source) {
            cache.used.store(true, Ordering::Relaxed);
            return Some(cache.settled.clone());
        }
        let place = self.places.reserve(source.flow());
        place.take(usize::from(source.is_one_of_many())).ok()?;
        let used = Arc::new(AtomicBool::new(false));
        let (sender, settled) = watch::channel(false);
        running
            .insert(source.clone(), Running { used: Arc::clone(&used), settled: settled.clone() });
        // A runtime that is shutting down drops the slot at once, which takes the lock.
        drop(running);
        let handle =
            CacheHandle { caches: Arc::clone(self), source: source.clone(), used, settled: sender };
        tokio::spawn(async move {
            let _place = place;
            tokio::select! {
                () = refresh::run(&handle, &handle.caches.caller, &handle.caches.bytes) => {}
                () = handle.until_idle() => {}
            }
        });
        Some(settled)
    }

    fn running(&self) -> MutexGuard<'_, HashMap<Source, Running>> {
        lock(&self.running)
    }
}

/// Lets the task of one cache publish its views. Dropping it withdraws the view.
pub struct CacheHandle {
    caches: Arc<Caches>,
    pub source: Source,
    used: Arc<AtomicBool>,
    settled: watch::Sender<bool>,
}

impl CacheHandle {
    pub fn publish(&self, view: Option<View>) {
        let published = view.map(|view| Published { view: view.into(), used: self.used.clone() });
        self.caches.views.rcu(|views| {
            let mut views = Views::clone(views);
            match &published {
                Some(published) => views.insert(self.source.clone(), published.clone()),
                None => views.remove(&self.source),
            };
            views
        });
        match &self.source {
            Source::Synced { .. } => lock(&self.caches.revisions).synced += 1,
            Source::Objects(it) if it.plural == "namespaces" => {
                lock(&self.caches.revisions).namespaces += 1
            }
            _ => {}
        }
        self.settled.send_replace(true);
    }

    async fn until_idle(&self) {
        loop {
            tokio::time::sleep(IDLE).await;
            if !self.used.swap(false, Ordering::Relaxed) {
                return;
            }
        }
    }
}

impl Drop for CacheHandle {
    fn drop(&mut self) {
        self.publish(None);
        self.caches.running().remove(&self.source);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn caches_are_bounded_and_stop_when_unused() {
        let caches = Arc::new(Caches::new(Arc::new(LookupClient::new(None, Arc::default()))));
        let map = |n: usize| Source::ConfigMap { namespace: "a".into(), name: n.to_string() };
        assert_eq!((0..MAX_CACHES).filter_map(|n| caches.start(&map(n))).count(), 97);
        let elsewhere = |n: usize| Source::ConfigMap { namespace: n.to_string(), name: "a".into() };
        assert_eq!((0..MAX_CACHES).filter_map(|n| caches.start(&elsewhere(n))).count(), 30);
        assert!(caches.start(&Source::Namespaces).is_some());

        caches.start(&map(0));
        tokio::time::sleep(IDLE + IDLE / 2).await;
        assert_eq!(caches.running().len(), 1);
        tokio::time::sleep(IDLE).await;
        assert_eq!(caches.running().len(), 0);
    }
}
