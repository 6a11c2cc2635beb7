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
}

struct Watched {
    mirror: Mirror,
    healthy: bool,
}

struct Sources {
    files: FileSource,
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
    for (cluster, kind) in cluster
        .iter()
        .flat_map(|cluster| store::watched_kinds().map(move |kind| (cluster.clone(), kind)))
    {
        let (sender, position) = (sender.clone(), watched.len());
        watched.push(Watched { mirror: Mirror::default(), healthy: true });
        tasks.spawn(async move {
            let report =
                |change| async { drop(sender.send(Event::Cluster(position, change)).await) };
            cluster.watch(kind.group, kind.versions, kind.kind, report).await;
        });
    }
    tasks.spawn(async move {
        while sender.send(Event::PollFiles).await.is_ok() {
            tokio::time::sleep(POLL_FILES).await;
        }
    });

    let compiled = files.policies().cloned().collect();
    let mut sources =
        Sources { files, watched, settings, webhook: Arc::clone(webhook), changed: true, compiled };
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
                }
            }
            sources.publish();
        }
    });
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
        self.changed |= reload.changed;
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
        let failing = self.watched.iter().filter(|watched| !watched.healthy).count();
        self.webhook
            .metrics
            .stale_sources
            .store(failing + self.files.unreadable(), Ordering::Relaxed);
        let synced: Option<Vec<_>> =
            self.watched.iter().map(|watched| watched.mirror.policies()).collect();
        let (true, Some(synced)) = (self.changed, synced) else { return };
        let policies = self.files.policies().chain(synced.into_iter().flatten()).cloned().collect();
        let snapshot = Arc::new(store::link(policies, Default::default(), &self.settings));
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
