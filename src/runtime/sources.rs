//! Keeps the published snapshot equal to the policy sources.
//!
//! One thread owns all compiled policies. It compiles what changes, off the async workers, and
//! publishes only once every source has synced.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::task::JoinSet;

use super::config_maps::{Config, Switch};
use crate::cluster::{Change, Cluster, Definitions, Resource, Selection};
use crate::controllers::Loaded;
use crate::model::background::Outliving;
use crate::model::dialect::Settings;
use crate::model::library::Library;
use crate::model::manifest::Document;
use crate::model::policy::{Policy, PolicyKind};
use crate::model::spec::Severity;
use crate::store::{self, FileSource, Mirror, Room};
use crate::webhook::{Basis, Webhook};

const POLL_FILES: Duration = Duration::from_millis(250);
/// Events that may wait, and that one snapshot may take in.
const BATCH: usize = 256;
/// The bytes of the objects in those events.
const WAITING_BYTES: u32 = 16 << 20;
/// The least time between two lists that are made because a namespace has room again.
const RELIST_PAUSE: Duration = Duration::from_secs(10);

enum Event {
    PollFiles,
    /// A change to the watched kind at this position, and its part of [`WAITING_BYTES`].
    Cluster(usize, Change, Option<OwnedSemaphorePermit>),
    /// A change to Kyverno's ConfigMap.
    Config(Change),
    Switch(Change),
}

pub struct Origins {
    pub files: FileSource,
    pub cluster: Option<(Cluster, Definitions)>,
    /// The namespace and name of the break-glass switch.
    pub switch: Option<(String, String)>,
}

/// Where the controllers, if they run, learn what is in force.
type Publish = Option<watch::Sender<Option<Arc<Loaded>>>>;

struct Watched {
    kind: &'static PolicyKind,
    mirror: Mirror,
    healthy: bool,
    /// Whether usher serves without these policies if it cannot read them.
    is_optional: bool,
    /// Makes the watch list again.
    relist: Arc<Notify>,
}

struct Sources {
    files: FileSource,
    /// The documents of the files that are no policy.
    library: Library,
    config: Config,
    switch: Switch,
    outliving: Arc<Outliving>,
    watched: Vec<Watched>,
    settings: Settings,
    webhook: Arc<Webhook>,
    /// Whether the published snapshot is out of date.
    changed: bool,
    /// Whether a stored policy has changed, be it only in its status.
    touched: bool,
    publish: Publish,
    /// Policies whose diagnostics are not yet logged.
    compiled: Vec<Arc<Policy>>,
}

/// With files alone, the first snapshot is published before this returns.
pub fn start(
    Origins { files, cluster, switch }: Origins,
    settings: Settings,
    webhook: &Arc<Webhook>,
    publish: Publish,
    tasks: &mut JoinSet<()>,
) {
    let (sender, mut events) = mpsc::channel(BATCH);
    let mut watched = Vec::new();
    if let Some((cluster, definitions)) = &cluster {
        let waiting = Arc::new(Semaphore::new(WAITING_BYTES as usize));
        let needed = store::watched_kinds(&settings).map(|kind| (kind, false));
        let optional = store::unrun_kinds(&settings).map(|kind| (kind, true));
        for (position, (kind, is_optional)) in needed.chain(optional).enumerate() {
            let relist = Arc::new(Notify::new());
            watched.push(Watched {
                kind,
                mirror: Mirror::default(),
                healthy: true,
                is_optional,
                relist: Arc::clone(&relist),
            });
            let (cluster, definitions) = (cluster.clone(), definitions.clone());
            let (sender, waiting) = (sender.clone(), Arc::clone(&waiting));
            tasks.spawn(async move {
                let report = |change| async {
                    let bytes = Arc::clone(&waiting).acquire_many_owned(bytes_of(&change)).await;
                    drop(sender.send(Event::Cluster(position, change, bytes.ok())).await);
                };
                loop {
                    let relist = async {
                        tokio::time::sleep(RELIST_PAUSE).await;
                        relist.notified().await;
                    };
                    tokio::select! {
                        () = cluster.watch(kind, definitions.clone(), report) => {}
                        () = relist => report(Change::Healthy(true)).await,
                    }
                }
            });
        }
    }
    let mut follow = |place: Option<(String, String)>, event: fn(Change) -> Event| {
        let Some(((namespace, name), (cluster, _))) = place.zip(cluster.clone()) else {
            return Config::absent();
        };
        let maps = Resource::new("", "v1", "configmaps", &namespace);
        let (selection, sender) = (Selection::named(maps, "ConfigMap", &name), sender.clone());
        tasks.spawn(async move {
            let report = |change| async { drop(sender.send(event(change)).await) };
            cluster.watch_selection(&selection, report).await;
        });
        Config::default()
    };
    let config = (!settings.without_kyverno).then(|| settings.kyverno_config.clone());
    let (config, switch) = (follow(config, Event::Config), follow(switch, Event::Switch));
    tasks.spawn(async move {
        while sender.send(Event::PollFiles).await.is_ok() {
            tokio::time::sleep(POLL_FILES).await;
        }
    });

    let compiled = files.policies().cloned().collect();
    let mut sources = Sources {
        library: Library::new(files.others().cloned()),
        files,
        config,
        switch: Switch::new(switch),
        outliving: Arc::default(),
        watched,
        settings,
        webhook: Arc::clone(webhook),
        changed: true,
        touched: false,
        publish,
        compiled,
    };
    sources.publish();
    tasks.spawn_blocking(move || {
        let mut batch = Vec::new();
        while events.blocking_recv_many(&mut batch, BATCH) > 0 {
            // Two polls in a row would take a half-written file for a settled one.
            let mut polled = false;
            for event in batch.drain(..) {
                match event {
                    Event::PollFiles if std::mem::replace(&mut polled, true) => {}
                    Event::PollFiles => sources.poll_files(),
                    Event::Cluster(position, change, _bytes) => sources.apply(position, change),
                    Event::Config(change) => sources.changed |= sources.config.apply(change),
                    Event::Switch(change) => sources.changed |= sources.switch.map.apply(change),
                }
            }
            sources.publish();
        }
    });
}

fn bytes_of(change: &Change) -> u32 {
    let (Change::Applied(object) | Change::Deleted(object)) = change else { return 0 };
    u32::try_from(object.bytes()).unwrap_or(u32::MAX).min(WAITING_BYTES)
}

impl Sources {
    fn bytes_in(&self, namespace: &str) -> usize {
        self.watched.iter().map(|watched| watched.mirror.bytes_in(namespace)).sum()
    }

    /// Applies a change. If that frees memory in a namespace, the policies there that had no room
    /// are listed again, since their documents are not kept.
    fn apply(&mut self, position: usize, change: Change) {
        let (Change::Applied(object) | Change::Deleted(object)) = &change else {
            return self.apply_in(position, change, Room::OfPolicy);
        };
        let document = Document::unplaced(object.get());
        let namespace = document.namespace().to_owned();
        let before = self.bytes_in(&namespace);
        let own = self.watched.get(position).map_or(0, |it| it.mirror.bytes_of(document.json));
        let room = Room::of(&document, &self.settings, || before.saturating_sub(own));
        self.apply_in(position, change, room);
        if namespace.is_empty() || self.bytes_in(&namespace) >= before {
            return;
        }
        for Watched { mirror, relist, .. } in &self.watched {
            let mut stored = mirror.stored().into_iter().flatten();
            if stored.any(|it| it.lacks_room() && *it.policy.id.namespace == *namespace) {
                relist.notify_one();
            }
        }
    }

    fn poll_files(&mut self) {
        let reload = self.files.poll();
        for error in reload.errors {
            tracing::error!(
                cause = error.to_string(),
                "cannot reload; the last good version stays in force"
            );
        }
        if reload.changed {
            self.library = Library::new(self.files.others().cloned());
            self.changed = true;
        }
        self.compiled.extend(reload.compiled);
    }

    fn apply_in(&mut self, position: usize, change: Change, room: Room) {
        let Some(Watched { mirror, healthy, .. }) = self.watched.get_mut(position) else { return };
        self.touched |= !mirror.is_relisting();
        match change {
            Change::Healthy(now) => *healthy = now,
            Change::RelistStarted => mirror.start_relist(),
            Change::Applied(object) if self.settings.share.leaves(object.get()) => {
                self.changed |= mirror.delete(object.get());
            }
            Change::Applied(object) => {
                let compiled = mirror.apply(object.get(), room);
                self.changed |= compiled.is_some() && !mirror.is_relisting();
                // Versions that come in one batch never show in a snapshot.
                for policy in compiled.iter().filter(|policy| !store::duties(policy).is_empty()) {
                    Arc::make_mut(&mut self.outliving).note(&policy.id, store::duties(policy));
                }
                self.compiled.extend(compiled);
            }
            Change::RelistEnded => {
                mirror.end_relist();
                self.changed = true;
            }
            Change::Deleted(object) => self.changed |= mirror.delete(object.get()),
        }
    }

    fn publish(&mut self) {
        let maps = [&self.config, &self.switch.map];
        let failing = self.watched.iter().filter(|it| !it.healthy && !it.is_optional).count()
            + maps.iter().filter(|map| map.failing).count();
        self.webhook
            .metrics
            .stale_sources
            .store(failing + self.files.unreadable(), Ordering::Relaxed);
        let is_due = self.changed || self.touched && self.publish.is_some();
        if !is_due || maps.iter().any(|map| !map.synced) {
            return;
        }
        let of_kind = |it: &Watched| {
            let stored = it.mirror.stored().map(|stored| Vec::from_iter(stored.cloned()));
            Some((it.kind, stored.or_else(|| it.is_optional.then(Vec::new))?))
        };
        let Some(stored) = self.watched.iter().map(of_kind).collect::<Option<Vec<_>>>() else {
            return;
        };
        if std::mem::take(&mut self.changed) {
            self.link(stored.iter().flat_map(|(_, stored)| stored).map(|stored| &stored.policy));
        }
        self.touched = false;
        if let (Some(publish), Some(snapshot)) = (&self.publish, self.webhook.snapshot.load_full())
        {
            let audit_only = self.settings.audit_only.clone();
            let kyverno_config = self.config.current.clone();
            if self.outliving.is_full() {
                Arc::make_mut(&mut self.outliving).keep(snapshot.policies.iter().map(|it| &*it.id));
            }
            let outliving = Arc::clone(&self.outliving);
            let loaded = Loaded { snapshot, audit_only, outliving, kyverno_config, stored };
            publish.send_replace(Some(Arc::new(loaded)));
        }
    }

    fn link<'s>(&mut self, stored: impl Iterator<Item = &'s Arc<Policy>>) {
        let mut policies: Vec<_> = self.files.policies().cloned().collect();
        policies.extend(stored.cloned());
        self.settings.audit_only = self.switch.read(&policies);
        self.webhook.vitals.broken_glass.store(self.settings.audit_only.len(), Ordering::Relaxed);
        let configured = match &self.config.current {
            // Of two with one name the last stays, so a file wins over the cluster.
            Some(map) => Library::new([map].into_iter().chain(self.files.others()).cloned()),
            None => self.library.clone(),
        };
        let mut snapshot = store::link(policies, configured.clone(), &self.settings);
        // Among the lookups, that one ConfigMap would pass for the list of all ConfigMaps.
        snapshot.library = self.library.clone();
        match (&self.publish, self.webhook.snapshot.load_full()) {
            (Some(_), Some(earlier)) => snapshot.follow(&earlier),
            (Some(_), None) => snapshot.start_all_transits(),
            (None, _) => {}
        }
        let snapshot = Arc::new(snapshot);
        if let Some(previews) = self.webhook.previews.get() {
            let (snapshot, settings) = (Arc::clone(&snapshot), self.settings.clone());
            previews.basis.store(Some(Arc::new(Basis { snapshot, configured, settings })));
        }
        self.webhook.snapshot.store(Some(Arc::clone(&snapshot)));

        for policy in std::mem::take(&mut self.compiled) {
            for diagnostic in store::diagnose(&policy, &snapshot.policies) {
                let (file, cause) = (policy.place_of(&diagnostic), diagnostic.to_string());
                let policy = policy.id.to_string();
                match diagnostic.severity {
                    Severity::Warning => {
                        tracing::warn!(policy, file, cause, "policy has a warning")
                    }
                    _ => tracing::error!(policy, file, cause, "policy has a mistake"),
                }
            }
        }
        tracing::info!(policies = snapshot.policies.len(), "policies in force");
    }
}
