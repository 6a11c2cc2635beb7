//! What each replica has in force, told to the leader through a Lease of its own.
//!
//! A replica counts for as long as that Lease exists. It deletes it when it stops, and the leader
//! deletes one that is no longer renewed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::certificates::{Pair, fingerprint};
use super::election::{self, Observed};
use super::install::{Install, Objects, overlay};
use super::{Latest, Loaded, Trouble, latest};
use crate::cluster::{ApiError, Selection, text_at};
use crate::model::policy::PolicyKind;

const LABEL: &str = "usher/replica-of";
const ANNOTATION: &str = "usher/in-force";
const RENEW: Duration = Duration::from_secs(5);
const PACE: Duration = Duration::from_millis(250);

/// This replica's state.
#[derive(Clone)]
pub struct Own {
    pub loaded: Latest<Loaded>,
    /// The pair that it is to serve, and the one that it does.
    pub pairs: [Latest<Pair>; 2],
}

/// Replicas of two releases read each other's, so a field may be added and none may change.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The highest resource version among the policies of each kind.
    policies: BTreeMap<String, u64>,
    /// The fingerprints of the CAs that it serves from or is about to.
    pub authorities: BTreeSet<String>,
}

/// The reports of the other replicas.
pub type Peers = Vec<Report>;

fn key(kind: &PolicyKind) -> String {
    format!("{}.{}", kind.kind, kind.group)
}

impl Report {
    pub fn has_loaded(&self, kind: &PolicyKind, resource_version: u64) -> bool {
        self.policies.get(&key(kind)).is_some_and(|newest| *newest >= resource_version)
    }
}

impl Own {
    pub fn pairs(&self) -> impl Iterator<Item = Arc<Pair>> {
        self.pairs.iter().filter_map(latest)
    }

    fn report(&self) -> Option<Report> {
        let (loaded, mut report) = (latest(&self.loaded)?, Report::default());
        for (kind, stored) in &loaded.stored {
            let newest = stored.iter().map(|stored| stored.resource_version).max();
            report.policies.extend(newest.map(|newest| (key(kind), newest)));
        }
        for pair in self.pairs() {
            report.authorities.extend(pair.authorities.iter().map(fingerprint));
        }
        Some(report)
    }
}

fn lease_name(install: &Install) -> String {
    let unique = install.identity.rsplit('_').next().unwrap_or_default();
    format!("{}-replica-{unique}", install.options.name)
}

pub fn start(install: &Arc<Install>, own: Own, tasks: &mut JoinSet<()>) -> Latest<Peers> {
    let label = format!("{LABEL}={}", install.options.name);
    let leases = install.follow(Selection::labelled(install.leases(), "Lease", label), tasks);
    let (sender, peers) = watch::channel(None);
    let (renewing, since) = watch::channel(None);
    tasks.spawn(report(Arc::clone(install), own, renewing));
    tasks.spawn(observe(Arc::clone(install), leases, since, sender));
    peers
}

/// `renewing` is since when every renewal has succeeded.
async fn report(install: Arc<Install>, own: Own, renewing: watch::Sender<Option<Instant>>) {
    let (mut trouble, mut lease) = (Trouble::new("renew the Lease of this replica"), None);
    let mut last: Option<(Report, Instant)> = None;
    loop {
        let is_due = |report: &Report| {
            last.as_ref().is_none_or(|(last, at)| last != report || at.elapsed() >= RENEW)
        };
        if let Some(report) = own.report().filter(is_due) {
            let started = Instant::now();
            lease = trouble.note(renew(&install, lease.take(), &report).await);
            let is_prompt = lease.is_some() && started.elapsed() < RENEW;
            renewing.send_modify(|since| *since = since.or(Some(started)).filter(|_| is_prompt));
            last = lease.is_some().then_some((report, started));
            if lease.is_none() {
                sleep(RENEW / 4).await;
            }
        }
        sleep(PACE).await;
    }
}

async fn renew(
    install: &Install,
    known: Option<Value>,
    report: &Report,
) -> Result<Value, ApiError> {
    let (cluster, leases, name) = (&install.cluster, install.leases(), lease_name(install));
    let annotations = json!({ANNOTATION: json!(report).to_string()});
    let metadata = json!({"labels": {LABEL: install.options.name}, "annotations": annotations});
    let renewal = json!({"metadata": metadata, "spec": election::held(install)});
    let known = if known.is_some() { known } else { cluster.get(&leases, &name).await? };
    if let Some(mut lease) = known {
        overlay(&mut lease, renewal);
        return cluster.update(&leases, &lease).await;
    }
    let mut lease = json!({"metadata": install.metadata(&name).await?});
    overlay(&mut lease, renewal);
    cluster.create(&leases, &lease).await
}

async fn observe(
    install: Arc<Install>,
    mut leases: Latest<Objects>,
    renewing: watch::Receiver<Option<Instant>>,
    peers: watch::Sender<Option<Arc<Peers>>>,
) {
    let (own, mut observed) = (lease_name(&install), BTreeMap::<String, Observed>::new());
    let pointer = format!("/metadata/annotations/{}", ANNOTATION.replace('/', "~1"));
    loop {
        drop(tokio::time::timeout(Duration::from_secs(1), leases.changed()).await);
        let Some(leases) = latest(&leases) else { continue };
        let others = || leases.iter().filter(|(name, _)| **name != own);
        let read = |(_, lease)| serde_json::from_str(text_at(lease, &pointer)).unwrap_or_default();
        peers.send_replace(Some(Arc::new(others().map(read).collect())));

        // While the API server was away, the others could not renew either.
        let can_judge = renewing.borrow().is_some_and(|since| since.elapsed() > election::DURATION);
        observed.retain(|name, _| leases.contains_key(name));
        for (name, lease) in others() {
            let has_ended = observed.entry(name.clone()).or_default().has_ended(lease);
            if has_ended && can_judge && install.leads() {
                drop(install.cluster.delete(&install.leases(), lease).await);
            }
        }
    }
}

pub async fn leave(install: &Install) {
    if let Ok(Some(lease)) = install.cluster.get(&install.leases(), &lease_name(install)).await {
        drop(install.cluster.delete(&install.leases(), &lease).await);
    }
}
