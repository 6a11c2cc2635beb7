//! Each replica publishes what it has loaded in a Lease of its own, which the leader reads.
//!
//! A replica counts for as long as that Lease exists. It deletes it when it stops, and the leader
//! deletes one that is no longer renewed, unless its Pod is still ready and so still gets requests.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use usher_core::policy_kind::PolicyKind;
use usher_expr::api_path::is_name;

use super::certificates::{Pair, fingerprint};
use super::election::{self, LeaseObserver};
use super::install::{Install, Objects};
use super::{FailureLog, Latest, Loaded, latest};
use crate::cluster::{ApiError, Resource, Selection, text_at};
use crate::controllers::lease;
use crate::controllers::wakeup::Wakeup;

const LABEL: &str = "usher/replica-of";
const ANNOTATION: &str = "usher/in-force";
const RENEW: Duration = Duration::from_secs(5);
const MIN_INTERVAL: Duration = Duration::from_millis(250);

/// The watch channels from which this replica builds its own [`ReplicaStatus`].
#[derive(Clone)]
pub struct LocalReplica {
    pub loaded: Latest<Loaded>,
    /// The pair that it is to serve, and the one that it does.
    pub pairs: [Latest<Pair>; 2],
}

/// What a replica writes into its Lease. Replicas of two releases read each other's, so a field may
/// be added and none may change.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplicaStatus {
    /// The highest resource version among the policies of each kind.
    policies: BTreeMap<String, u64>,
    /// The fingerprints of the CAs that it serves from or is about to.
    pub authorities: BTreeSet<String>,
    /// Empty outside a Pod.
    pub pod: String,
    /// In milliseconds since 1970.
    started: i64,
    /// Whether it has no certificate to serve yet.
    pub waiting: bool,
    /// Whether it serves paths that end in the key of the registration.
    pub serves_keyed_paths: bool,
    /// See [`Install::settings`].
    settings: String,
}

/// Another replica, as its Lease describes it.
#[derive(PartialEq)]
pub struct Peer {
    pub report: ReplicaStatus,
    /// Whether it has stopped renewing its Lease.
    pub is_silent: bool,
}

/// The other replicas.
pub type Peers = Vec<Peer>;

fn key(kind: &PolicyKind) -> String {
    format!("{}.{}", kind.kind, kind.group)
}

impl ReplicaStatus {
    /// In a rollout the new replica must lead, or it could wait for ever to be registered while the
    /// old leader waits for it to be ready.
    pub fn yields_to(&self, peers: &Peers) -> bool {
        let others = peers.iter().filter(|peer| !peer.is_silent).map(|peer| &peer.report);
        let first = others.chain([self]).max_by_key(|it| (it.waiting, it.started, &it.settings));
        first.is_some_and(|first| first.settings != self.settings)
    }

    pub fn has_loaded(&self, kind: &PolicyKind, resource_version: u64) -> bool {
        self.policies.get(&key(kind)).is_some_and(|newest| *newest >= resource_version)
    }
}

impl LocalReplica {
    pub fn pairs(&self) -> impl Iterator<Item = Arc<Pair>> {
        self.pairs.iter().filter_map(latest)
    }

    pub fn report(&self, install: &Install) -> Option<ReplicaStatus> {
        let loaded = latest(&self.loaded)?;
        let [_, serving] = &self.pairs;
        let mut report = ReplicaStatus {
            pod: install.options.pod.clone(),
            started: install.started.as_millisecond(),
            waiting: serving.borrow().is_none(),
            serves_keyed_paths: true,
            settings: install.settings.clone(),
            ..ReplicaStatus::default()
        };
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

pub fn start(install: &Arc<Install>, own: LocalReplica, tasks: &mut JoinSet<()>) -> Latest<Peers> {
    let label = format!("{LABEL}={}", install.options.name);
    let leases =
        install.follow(Selection::all(install.leases(), "Lease").with_labels(&label), tasks);
    let (sender, peers) = watch::channel(None);
    let (renewing, since) = watch::channel(None);
    tasks.spawn(report(Arc::clone(install), own, renewing));
    tasks.spawn(observe(Arc::clone(install), leases, since, sender));
    peers
}

/// `renewing` is since when every renewal has succeeded.
async fn report(
    install: Arc<Install>,
    own: LocalReplica,
    renewing: watch::Sender<Option<Instant>>,
) {
    let mut failure_log = FailureLog::new("renew the Lease of this replica");
    let mut lease = None;
    let mut last: Option<(ReplicaStatus, Instant)> = None;
    let [offered, serving] = &own.pairs;
    let mut wakeup = Wakeup::new(MIN_INTERVAL).on(&own.loaded).on(offered).on(serving);
    let mut due = None;
    loop {
        wakeup.wait(due).await;
        let is_due = |report: &ReplicaStatus| {
            last.as_ref().is_none_or(|(last, at)| last != report || at.elapsed() >= RENEW)
        };
        if let Some(report) = own.report(&install).filter(is_due) {
            let started = Instant::now();
            lease = failure_log.check(renew(&install, lease.take(), &report).await);
            let is_prompt = lease.is_some() && started.elapsed() < RENEW;
            renewing.send_modify(|since| *since = since.or(Some(started)).filter(|_| is_prompt));
            last = lease.is_some().then_some((report, started));
            due = Some(if lease.is_some() { started + RENEW } else { started });
            if lease.is_none() {
                sleep(RENEW / 4).await;
            }
        }
    }
}

async fn renew(
    install: &Install,
    known: Option<Lease>,
    report: &ReplicaStatus,
) -> Result<Lease, ApiError> {
    let name = lease_name(install);
    let known = if known.is_some() { known } else { lease::get(install, &name).await? };
    let mut lease = match known {
        Some(lease) => lease,
        None => lease::new(install, &name).await?,
    };
    let ObjectMeta { labels, annotations, .. } = &mut lease.metadata;
    labels.get_or_insert_default().insert(LABEL.to_owned(), install.options.name.clone());
    annotations.get_or_insert_default().insert(ANNOTATION.to_owned(), json!(report).to_string());
    election::set_holder(&mut lease, &install.identity);
    lease::write(install, &lease).await
}

async fn observe(
    install: Arc<Install>,
    mut leases: Latest<Objects>,
    renewing: watch::Receiver<Option<Instant>>,
    peers: watch::Sender<Option<Arc<Peers>>>,
) {
    let own = lease_name(&install);
    let mut observed = BTreeMap::<String, LeaseObserver>::new();
    let pointer = format!("/metadata/annotations/{}", ANNOTATION.replace('/', "~1"));
    loop {
        // A Lease ends when nothing happens to it, which only a timer can show.
        drop(tokio::time::timeout(Duration::from_secs(1), leases.changed()).await);
        let Some(leases) = latest(&leases) else { continue };
        observed.retain(|name, _| leases.contains_key(name));
        let read = |(name, lease): (&String, &Value)| Peer {
            report: serde_json::from_str(text_at(lease, &pointer)).unwrap_or_default(),
            is_silent: observed
                .entry(name.clone())
                .or_default()
                .has_ended(text_at(lease, "/metadata/resourceVersion")),
        };
        let others = || leases.iter().filter(|(name, _)| **name != own);
        let known = Arc::new(Peers::from_iter(others().map(read)));
        peers.send_if_modified(|old| old.replace(Arc::clone(&known)).as_ref() != Some(&known));

        // While the API server was away, the others could not renew either.
        let can_judge = renewing.borrow().is_some_and(|since| since.elapsed() > election::DURATION);
        for ((_, lease), peer) in others().zip(known.iter()).filter(|(_, peer)| peer.is_silent) {
            if can_judge && install.leads() && !may_serve(&install, &peer.report, &known).await {
                drop(install.cluster.delete(&install.leases(), lease).await);
            }
        }
    }
}

/// Whether a silent replica may only have lost the API server, and still be behind the Service.
async fn may_serve(install: &Install, silent: &ReplicaStatus, peers: &Peers) -> bool {
    let is_successor =
        |peer: &Peer| peer.report.pod == silent.pod && peer.report.started > silent.started;
    if !is_name(&silent.pod) || silent.pod == install.options.pod || peers.iter().any(is_successor)
    {
        return false;
    }
    let pods = Resource::new("", "v1", "pods", &install.options.namespace);
    let is_ready = |condition: &Value| {
        [text_at(condition, "/type"), text_at(condition, "/status")] == ["Ready", "True"]
    };
    match install.cluster.get(&pods, &silent.pod).await {
        Ok(pod) => {
            let conditions =
                pod.as_ref().and_then(|pod| pod.pointer("/status/conditions")?.as_array());
            conditions.is_some_and(|conditions| conditions.iter().any(is_ready))
        }
        Err(error) => error.code != Some(403),
    }
}

pub async fn leave(install: &Install) {
    if let Ok(Some(lease)) = install.cluster.get(&install.leases(), &lease_name(install)).await {
        drop(install.cluster.delete(&install.leases(), &lease).await);
    }
}
