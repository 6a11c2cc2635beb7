//! Keeps all objects of one kind, and indexes them in each way that a policy has searched them.
//!
//! No call stands in for this cache, since the objects may be very many. So the last view stays for a
//! minute after a failure, and only then does the failure take its place.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep};
use usher_core::json::Json;
use usher_core::kinds::split_api_version;
use usher_core::synced::{Index, SyncedObjects, SyncedQuery};
use usher_engine::reflector::{Store, Update};

use super::cache::CacheHandle;
use super::call::{LookupClient, NO_CLUSTER};
use super::quota::{Quota, Reservation};
use super::refresh::{BATCH, MIN_INTERVAL, size};
use super::source::{Resource, View};
use crate::cluster::backoff::Backoff;
use crate::cluster::list_watch::ListWatch;
use crate::cluster::{Change, Cluster, Selection};
use crate::fair::lock;

const LONGEST_STALENESS: Duration = Duration::from_secs(60);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// How often discovery is asked about a kind that is not served.
const REDISCOVER: Duration = Duration::from_secs(10);

/// The indexes that requests have asked for.
#[derive(Default)]
struct WantedIndexes {
    all: Mutex<Vec<Weak<Index>>>,
    added: Notify,
}

/// The objects at one moment.
pub struct SyncedView {
    objects: SyncedObjects,
    wanted: Arc<WantedIndexes>,
}

impl SyncedView {
    /// A search by an index that is not built yet gives all objects, and has the index built.
    pub fn select(&self, query: &SyncedQuery<'_>) -> Vec<Json<'_>> {
        if let Some((index, _)) = query.search.filter(|(index, _)| !self.objects.has_index(index)) {
            let mut all = lock(&self.wanted.all);
            all.retain(|it| it.strong_count() > 0 && it.as_ptr() != Arc::as_ptr(index));
            all.push(Arc::downgrade(index));
            self.wanted.added.notify_one();
        }
        self.objects.select(query)
    }
}

/// The task of one such cache.
pub struct Syncer<'s> {
    handle: &'s CacheHandle,
    caller: &'s LookupClient,
    quota: &'s Quota,
    wanted: Arc<WantedIndexes>,
    /// Whether the attempt under way has published a view.
    has_published: Mutex<bool>,
}

impl<'s> Syncer<'s> {
    pub fn new(handle: &'s CacheHandle, caller: &'s LookupClient, quota: &'s Quota) -> Self {
        Self { handle, caller, quota, wanted: Arc::default(), has_published: Mutex::default() }
    }

    pub async fn run(&self, api_version: &str, kind: &str) -> Infallible {
        let mut backoff = Backoff::up_to(LONGEST_RETRY);
        let mut last_current = None;
        let mut logged = String::new();
        loop {
            let Err(cause) = self.follow(api_version, kind).await;
            if std::mem::take(&mut *lock(&self.has_published)) {
                last_current = Some(Instant::now());
                backoff.reset();
            }
            if last_current.is_none_or(|at| at.elapsed() > LONGEST_STALENESS) {
                self.handle.publish(Some(View::Failed(cause.clone())));
            }
            if cause != logged {
                tracing::warn!(api_version, kind, cause, "cannot sync a kind");
                logged = cause;
            }
            sleep(backoff.next_pause()).await;
        }
    }

    fn publish(&self, objects: SyncedObjects) {
        *lock(&self.has_published) = true;
        let wanted = Arc::clone(&self.wanted);
        self.handle.publish(Some(View::Synced(SyncedView { objects, wanted })));
    }

    async fn follow(&self, api_version: &str, kind: &str) -> Result<Infallible, String> {
        let cluster = Cluster { client: self.caller.cluster.clone().ok_or(NO_CLUSTER)? };
        let (group, version) = split_api_version(api_version);
        let resource = loop {
            let listed = match group {
                "" => cluster.client.list_core_api_resources(version).await,
                _ => cluster.client.list_api_group_resources(api_version).await,
            };
            let served = match listed {
                Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
                listed => listed.map_err(|error| error.to_string())?.resources,
            };
            if let Some(found) = served.iter().find(|it| it.kind == kind && !it.name.contains('/'))
            {
                break Resource::new(group, version, &found.name, "");
            }
            if !*lock(&self.has_published) {
                self.publish(SyncedObjects::default());
            }
            sleep(REDISCOVER).await;
        };
        let selection = Selection::all(resource, kind);
        let (sender, changes) = mpsc::channel(BATCH);
        let report = |change| async { drop(sender.send(change).await) };
        let mut objects = ListWatch::new(&cluster, &selection);
        tokio::select! {
            error = objects.follow(&report) => Err(error.message),
            ended = self.publish_changes(changes) => ended,
        }
    }

    async fn publish_changes(
        &self,
        mut changes: mpsc::Receiver<Change>,
    ) -> Result<Infallible, String> {
        let mut reflector = Reflector { quota: self.quota.clone(), store: Store::default() };
        loop {
            let mut batch = Vec::new();
            tokio::select! {
                _ = changes.recv_many(&mut batch, BATCH) => {}
                () = self.wanted.added.notified() => {}
            }
            let indexes = Vec::from_iter(lock(&self.wanted.all).iter().filter_map(Weak::upgrade));
            let work =
                tokio::task::spawn_blocking(move || (reflector.apply(&batch, &indexes), reflector));
            let objects;
            (objects, reflector) = work.await.map_err(|error| error.to_string())?;
            if let Some(objects) = objects? {
                self.publish(objects);
                sleep(MIN_INTERVAL).await;
            }
        }
    }
}

/// Turns the changes of the watch into views.
struct Reflector {
    quota: Quota,
    /// The objects, and the memory that they take.
    store: Store<(SyncedObjects, Option<Reservation>)>,
}

impl Reflector {
    /// The objects for a new view, if they or their indexes have changed.
    fn apply(
        &mut self,
        batch: &[Change],
        indexes: &[Arc<Index>],
    ) -> Result<Option<SyncedObjects>, String> {
        let mut has_changed = false;
        for change in batch {
            let mut reserved = Ok(());
            let update = self.store.apply(change, |(objects, bytes), object| {
                let reserve =
                    || self.quota.reserve(None).up_to(192 << 20, "192 MiB for one synced kind");
                let bytes = bytes.get_or_insert_with(reserve);
                let is_applied = change.applied().is_some();
                let old = if is_applied { objects.insert(object) } else { objects.remove(object) };
                old.inspect(|old| bytes.give_back(size(old.get())));
                reserved = bytes.take(change.applied().map_or(0, size));
                true
            });
            reserved?;
            has_changed |= update != Update::None;
            // The published view keeps the old objects, and the new list needs their quota.
            if self.store.is_relisting() {
                self.store.take();
            }
        }
        let is_listed = self.store.current().is_some();
        let Some((objects, _)) = self.store.iter_mut().next().filter(|_| is_listed) else {
            return Ok(None);
        };
        indexes.iter().for_each(|index| has_changed |= objects.add_index(index));
        Ok(has_changed.then(|| objects.clone()))
    }
}
