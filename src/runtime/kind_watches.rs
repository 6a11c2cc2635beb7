//! One watch for each kind of policy that a server reads from its cluster. A template can define a
//! kind, so watches start and stop while usher runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use usher_core::policy_kind::PolicyKind;
use usher_engine::store::{PolicyCache, Registry};

use super::sources::Event;
use crate::cluster::{Change, Cluster, Definitions};

/// The bytes of the objects in the events that wait to be applied.
const WAITING_BYTES: u32 = 16 << 20;
/// The least time between two lists that are made because a namespace has room again.
const RELIST_PAUSE: Duration = Duration::from_secs(10);

/// Identifies a watch, so that the events of an earlier watch of the same kind are ignored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatchId(u64);

/// A change to a watched kind.
pub struct KindEvent {
    pub watch: WatchId,
    pub change: Change,
    /// Its part of [`WAITING_BYTES`].
    _bytes: Option<OwnedSemaphorePermit>,
}

/// The policies of one kind. Dropping it ends the watch.
pub struct KindWatch {
    pub kind: Arc<PolicyKind>,
    pub cache: PolicyCache,
    /// Makes the watch list again.
    pub relist: Arc<Notify>,
    _stop: oneshot::Sender<()>,
}

/// The watches that run. Without a cluster there are none.
pub struct KindWatches {
    cluster: Option<(Cluster, Definitions)>,
    dialects: Registry,
    /// Weak, so that the receiver ends with the other senders.
    events: mpsc::WeakSender<Event>,
    waiting_bytes: Arc<Semaphore>,
    spawn: mpsc::UnboundedSender<BoxFuture<'static, ()>>,
    next_id: u64,
    running: BTreeMap<WatchId, KindWatch>,
}

impl KindWatches {
    /// The watches run under one of `tasks`, which ends if any of them panics.
    pub fn new(
        cluster: Option<(Cluster, Definitions)>,
        dialects: Registry,
        events: &mpsc::Sender<Event>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let (spawn, mut spawned) = mpsc::unbounded_channel();
        tasks.spawn(async move {
            let mut watches = JoinSet::new();
            loop {
                tokio::select! {
                    Some(watch) = spawned.recv() => drop(watches.spawn(watch)),
                    Some(ended) = watches.join_next() => if ended.is_err() { return },
                    else => return,
                }
            }
        });
        Self {
            cluster,
            dialects,
            events: events.downgrade(),
            waiting_bytes: Arc::new(Semaphore::new(WAITING_BYTES as usize)),
            spawn,
            next_id: 0,
            running: BTreeMap::new(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &KindWatch> {
        self.running.values()
    }

    /// Absent for a watch that has been stopped.
    pub fn get_mut(&mut self, id: WatchId) -> Option<&mut KindWatch> {
        self.running.get_mut(&id)
    }

    /// Watches the dialects' own kinds and the `defined` ones, and no others.
    pub fn follow(&mut self, defined: &[Arc<PolicyKind>]) {
        let wanted = self.dialects.kinds().chain(defined).filter(|kind| kind.is_watched);
        let wanted = Vec::from_iter(wanted.cloned());
        let ended = self.running.extract_if(.., |_, watch| !wanted.contains(&watch.kind));
        let mut ended = Vec::from_iter(ended.map(|(_, watch)| watch));
        for kind in wanted {
            if self.iter().any(|watch| watch.kind == kind) {
                continue;
            }
            // If a template changes its kind, the policies stay in force until they are listed again.
            let is_same =
                |old: &mut KindWatch| (old.kind.group, &old.kind.kind) == (kind.group, &kind.kind);
            let earlier = ended.extract_if(.., is_same).next().map(|old| old.cache);
            let cache = earlier.unwrap_or_else(|| PolicyCache::new(self.dialects.clone()));
            self.start(kind, cache);
        }
    }

    fn start(&mut self, kind: Arc<PolicyKind>, cache: PolicyCache) {
        let (Some((cluster, definitions)), Some(events)) =
            (self.cluster.clone(), self.events.upgrade())
        else {
            return;
        };
        let id = WatchId(self.next_id);
        self.next_id += 1;
        let relist = Arc::new(Notify::new());
        let (stop, stopped) = oneshot::channel();
        let watch =
            KindWatch { kind: Arc::clone(&kind), cache, relist: Arc::clone(&relist), _stop: stop };
        self.running.insert(id, watch);

        let waiting_bytes = Arc::clone(&self.waiting_bytes);
        let task = async move {
            let report = |change| async {
                let bytes = Arc::clone(&waiting_bytes).acquire_many_owned(bytes_of(&change)).await;
                let event = KindEvent { watch: id, change, _bytes: bytes.ok() };
                drop(events.send(Event::Kind(event)).await);
            };
            let mut stopped = std::pin::pin!(stopped);
            loop {
                let relist = async {
                    tokio::time::sleep(RELIST_PAUSE).await;
                    relist.notified().await;
                };
                tokio::select! {
                    () = cluster.watch(kind.api(), definitions.clone(), report) => {}
                    () = relist => report(Change::Healthy(true)).await,
                    _ = &mut stopped => return,
                }
            }
        };
        drop(self.spawn.send(Box::pin(task)));
    }
}

fn bytes_of(change: &Change) -> u32 {
    let (Change::Applied(object) | Change::Deleted(object)) = change else { return 0 };
    u32::try_from(object.bytes()).unwrap_or(u32::MAX).min(WAITING_BYTES)
}
