//! Keeps the published snapshot equal to the policy sources.
//!
//! One thread owns all compiled policies. It compiles what changes, off the async workers, and
//! publishes only once every source has synced.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::cluster::{Change, Cluster};
use crate::model::dialect::Settings;
use crate::model::json::OwnedJson;
use crate::model::library::Library;
use crate::model::policy::Policy;
use crate::model::spec::Severity;
use crate::store::{self, FileSource, Mirror};
use crate::webhook::Webhook;

const POLL_FILES: Duration = Duration::from_millis(250);
/// Events that may wait, and that one snapshot may take in.
const BATCH: usize = 256;

enum Event {
    PollFiles,
    /// A change to the watched kind at this position.
    Cluster(usize, Change),
    /// A change to Kyverno's ConfigMap.
    Config(Change),
}

struct Watched {
    mirror: Mirror,
    healthy: bool,
}

/// Kyverno's ConfigMap in the cluster.
#[derive(Default)]
struct Config {
    current: Option<Arc<OwnedJson>>,
    /// What a relist in progress has found.
    relist: Option<Option<Arc<OwnedJson>>>,
    synced: bool,
    failing: bool,
}

struct Sources {
    files: FileSource,
    /// The documents of the files that are no policy.
    library: Library,
    config: Config,
    watched: Vec<Watched>,
    settings: Settings,
    webhook: Arc<Webhook>,
    /// Whether the published snapshot is out of date.
    changed: bool,
    /// Policies whose diagnostics are not yet logged.
    compiled: Vec<Arc<Policy>>,
}

/// With files alone, the first snapshot is published before this returns.
pub fn start(
    files: FileSource,
    cluster: Option<Cluster>,
    settings: Settings,
    webhook: &Arc<Webhook>,
    tasks: &mut JoinSet<()>,
) {
    let (sender, mut events) = mpsc::channel(BATCH);
    let mut watched = Vec::new();
    if let Some(cluster) = &cluster {
        let groups = store::watched_kinds(&settings).map(|kind| kind.group).collect();
        let (definitions, follow_definitions) = cluster.definitions(groups);
        tasks.spawn(follow_definitions);
        for (position, kind) in store::watched_kinds(&settings).enumerate() {
            watched.push(Watched { mirror: Mirror::default(), healthy: true });
            let (cluster, definitions, sender) =
                (cluster.clone(), definitions.clone(), sender.clone());
            tasks.spawn(async move {
                let report =
                    |change| async { drop(sender.send(Event::Cluster(position, change)).await) };
                cluster.watch(kind, definitions, report).await;
            });
        }
        let (cluster, sender) = (cluster.clone(), sender.clone());
        let (namespace, name) = settings.kyverno_config.clone();
        tasks.spawn(async move {
            let report = |change| async { drop(sender.send(Event::Config(change)).await) };
            cluster.watch_config_map(&namespace, &name, report).await;
        });
    }
    tasks.spawn(async move {
        while sender.send(Event::PollFiles).await.is_ok() {
            tokio::time::sleep(POLL_FILES).await;
        }
    });

    let compiled = files.policies().cloned().collect();
    let mut sources = Sources {
        library: Library::new(files.others().cloned()),
        files,
        config: Config { synced: cluster.is_none(), ..Config::default() },
        watched,
        settings,
        webhook: Arc::clone(webhook),
        changed: true,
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
                    Event::Cluster(position, change) => sources.apply(position, change),
                    Event::Config(change) => sources.changed |= sources.config.apply(change),
                }
            }
            sources.publish();
        }
    });
}

impl Config {
    /// Whether the change is in force.
    fn apply(&mut self, change: Change) -> bool {
        let before = (self.synced, self.current.clone());
        match change {
            Change::Healthy(healthy) => self.failing = !healthy,
            Change::RelistStarted => self.relist = Some(None),
            Change::Applied(map) => {
                *self.relist.as_mut().unwrap_or(&mut self.current) = Some(Arc::new(map));
            }
            Change::RelistEnded => {
                (self.current, self.synced) = (self.relist.take().flatten(), true)
            }
            Change::Deleted(_) => self.current = None,
        }
        before.0 != self.synced
            || before.1.as_deref().map(OwnedJson::get)
                != self.current.as_deref().map(OwnedJson::get)
    }
}

impl Sources {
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

    fn apply(&mut self, position: usize, change: Change) {
        let Some(Watched { mirror, healthy }) = self.watched.get_mut(position) else { return };
        match change {
            Change::Healthy(now) => *healthy = now,
            Change::RelistStarted => mirror.start_relist(),
            Change::Applied(object) => {
                let compiled = mirror.apply(object.get());
                self.changed |= compiled.is_some() && !mirror.is_relisting();
                self.compiled.extend(compiled);
            }
            Change::RelistEnded => {
                mirror.end_relist();
                self.changed = true;
            }
            Change::Deleted(object) => {
                mirror.delete(object.get());
                self.changed = true;
            }
        }
    }

    fn publish(&mut self) {
        let failing = self.watched.iter().filter(|watched| !watched.healthy).count()
            + usize::from(self.config.failing);
        self.webhook
            .metrics
            .stale_sources
            .store(failing + self.files.unreadable(), Ordering::Relaxed);
        let synced: Option<Vec<_>> =
            self.watched.iter().map(|watched| watched.mirror.policies()).collect();
        let (true, Some(synced)) = (self.changed && self.config.synced, synced) else { return };
        let policies = self.files.policies().chain(synced.into_iter().flatten()).cloned().collect();
        let configured = match &self.config.current {
            // Of two with one name the last stays, so a file wins over the cluster.
            Some(map) => Library::new([map].into_iter().chain(self.files.others()).cloned()),
            None => self.library.clone(),
        };
        let mut snapshot = store::link(policies, configured, &self.settings);
        // Among the lookups, that one ConfigMap would pass for the list of all ConfigMaps.
        snapshot.library = self.library.clone();
        let snapshot = Arc::new(snapshot);
        self.webhook.snapshot.store(Some(Arc::clone(&snapshot)));
        self.changed = false;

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
