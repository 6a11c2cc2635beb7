//! Watches the kinds of triggers, generated objects and sources, and queues a job for each record
//! that a change affects. It keeps no object.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures::StreamExt;
use futures::future::{AbortHandle, abortable};
use futures::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use usher_core::discovery::Served;
use usher_core::reference::Reference;
use usher_engine::reflector::{Store, Update};
use usher_kyverno::background::BackgroundRule;

use super::missed;
use crate::cluster::{ApiError, Change, KeyedBackoff, Resource, Selection};
use crate::controllers::kyverno::api::evaluate::Trigger;
use crate::controllers::kyverno::context::Context;
use crate::controllers::kyverno::decide::objects;
use crate::controllers::kyverno::decide::objects::POLICY_LABEL;
use crate::controllers::kyverno::queue;
use crate::controllers::kyverno::record::generate_request::Record;
use crate::controllers::latest;

/// With more, one watch covers all namespaces.
const MAX_NAMESPACES: usize = 8;
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// Where a watch fails, lists stand in for this long, and take at most a twentieth of the time.
const POLLING: Duration = Duration::from_secs(300);
const SHORTEST_POLL: Duration = Duration::from_secs(1);

/// What the watched objects are to a rule.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Trigger,
    Generated,
    Source,
}

/// A role, an `apiVersion` and a kind.
type WatchedKind = (Role, String, String);

/// Watches one kind in one namespace or in all, and queues the records that a change affects.
struct ResourceWatch<'f> {
    cx: &'f Context<'f>,
    role: Role,
    served: Served,
    /// The kind and the namespace, which is empty for all.
    kind: Reference,
    /// The fingerprints of sources, by key.
    sources: RefCell<HashMap<String, String>>,
    /// The keys that the running list has given so far, of the objects that matter to a record.
    listed: RefCell<Store<HashSet<String>>>,
    /// For the generated objects that someone keeps changing.
    conflict_backoff: KeyedBackoff,
}

/// Keeps one watch running for each kind that a record or a policy depends on. It never returns.
pub async fn run(cx: &Context<'_>) {
    let mut watches = FuturesUnordered::new();
    let mut running = BTreeMap::<_, AbortHandle>::new();
    let mut discovery = cx.client.discovery.clone();
    loop {
        let started = Instant::now();
        let wanted = wanted(cx);
        running.extract_if(.., |key, _| !wanted.contains(key)).for_each(|(_, watch)| watch.abort());
        let served = discovery.borrow_and_update().clone().unwrap_or_default();
        for key in wanted {
            let ((role, api_version, kind), namespace) = key.clone();
            let kind = Reference { api_version, kind, namespace, ..Reference::default() };
            if let Some(served) =
                objects::served(&served, &kind).filter(|_| !running.contains_key(&key))
            {
                let (sources, listed) = Default::default();
                let conflict_backoff = queue::loop_backoff();
                let watch = ResourceWatch {
                    cx,
                    role,
                    served: served.clone(),
                    kind,
                    sources,
                    listed,
                    conflict_backoff,
                };
                let (watch, handle) = abortable(watch.run());
                watches.push(watch);
                running.insert(key, handle);
            }
        }
        let pause = MIN_INTERVAL.max(started.elapsed() * 20);
        let changed = async {
            sleep(pause).await;
            tokio::select! {
                () = cx.record_store.changed.notified() => {}
                Ok(()) = discovery.changed() => {}
            }
        };
        let followed = async {
            while watches.next().await.is_some() {}
            std::future::pending().await
        };
        tokio::select! {
            () = changed => {}
            () = followed => {}
        }
    }
}

fn wanted(cx: &Context<'_>) -> BTreeSet<(WatchedKind, String)> {
    let mut all = BTreeMap::<WatchedKind, BTreeSet<String>>::new();
    let mut add = |role, object: &Reference| {
        let namespaces =
            all.entry((role, object.api_version.clone(), object.kind.clone())).or_default();
        if namespaces.len() <= MAX_NAMESPACES {
            namespaces.insert(object.namespace.clone());
        }
    };
    let discovery = latest(&cx.client.discovery).unwrap_or_default();
    for tracked in cx.policies.all().into_iter().map(|policy| policy.tracked) {
        for served in missed::trigger_resources(&discovery, &tracked, BackgroundRule::catches_up) {
            add(Role::Trigger, &objects::kind_of(served, &tracked.policy.id.namespace));
        }
    }
    cx.record_store.each(|record| {
        for entry in record.status.rules.iter().filter(|it| it.generates && !record.spec.once) {
            add(Role::Trigger, &record.spec.resource);
            if entry.synchronized {
                entry.objects.iter().for_each(|object| add(Role::Generated, &object.reference));
            }
            if entry.synchronized || entry.due {
                entry.sources.iter().for_each(|source| add(Role::Source, source));
            }
        }
    });
    let watches = all.into_iter().flat_map(|(kind, mut namespaces)| {
        if namespaces.len() > MAX_NAMESPACES || namespaces.contains("") {
            namespaces = BTreeSet::from([String::new()]);
        }
        namespaces.into_iter().map(move |namespace| (kind.clone(), namespace))
    });
    watches.collect()
}

impl ResourceWatch<'_> {
    async fn run(self) {
        let resource = objects::resource(&self.served, &self.kind.namespace);
        let selector = if self.role == Role::Generated { POLICY_LABEL } else { "" };
        let selection = Selection::all(resource.clone(), &self.served.kind).with_labels(selector);
        loop {
            let failed = Notify::new();
            let report = async |change| match change {
                Change::Healthy(false) => failed.notify_one(),
                change => self.apply(change).await,
            };
            tokio::select! {
                () = self.cx.install.cluster.watch_selection(&selection, &report) => {}
                () = failed.notified() => {}
            }
            let polling = Instant::now();
            while polling.elapsed() < POLLING {
                let started = Instant::now();
                let listed = self.poll(&resource, selector).await;
                let pause = listed.map(|()| (started.elapsed() * 20).max(SHORTEST_POLL));
                sleep(pause.unwrap_or(SHORTEST_POLL * 5)).await;
            }
        }
    }

    /// Lists the objects once, in the place of a watch that fails.
    async fn poll(&self, resource: &Resource, selector: &str) -> Result<(), ApiError> {
        self.apply(Change::RelistStarted).await;
        let cluster = &self.cx.install.cluster;
        let mut objects = cluster.list(resource.clone(), &self.served.kind).labelled(selector);
        while let Some(object) = objects.next_if_listable().await? {
            self.apply(Change::Applied(object)).await;
        }
        self.apply(Change::RelistEnded).await;
        Ok(())
    }

    async fn apply(&self, change: Change) {
        let object = change.applied().map(|object| json!(object));
        let matters = object.as_ref().is_some_and(|object| {
            self.changed(&objects::reference(object), Some(&|| objects::fingerprint(object)))
        });
        let update = self.listed.borrow_mut().apply(&change, |keys, object| {
            matters && keys.insert(objects::key(&Reference::of(object)))
        });
        if let Some(object) = &object {
            self.look_for_missed_work(object).await;
        } else if let Change::Deleted(object) = change {
            self.lost(&Reference::of(object.get()));
        } else if update == Update::Relist {
            self.lose_unlisted();
        }
    }

    /// An object that matters to a record and was not listed is gone.
    fn lose_unlisted(&self) {
        let listed = self.listed.borrow_mut().take();
        let slash = if self.kind.namespace.is_empty() { "" } else { "/" };
        let start = format!("{}{}{slash}", objects::kind_key(&self.kind), self.kind.namespace);
        let known = Vec::from_iter(self.sources.borrow().keys().cloned());
        for key in self
            .cx
            .record_store
            .keys(&start)
            .into_iter()
            .chain(known)
            .filter(|it| !listed.contains(it))
        {
            let mut names = key.splitn(4, '/').skip(2).map(str::to_owned);
            let (namespace, name) = names.next().zip(names.next()).unwrap_or_default();
            self.lost(&Reference { namespace, name, ..self.kind.clone() });
        }
    }

    async fn look_for_missed_work(&self, object: &Value) {
        let reference = objects::reference(object);
        for policy in self.cx.policies.all().iter().filter(|_| self.role == Role::Trigger) {
            if ["", &reference.namespace].contains(&&*policy.tracked.policy.id.namespace) {
                let trigger = Trigger { object, resource: &self.served.plural };
                missed::stage(self.cx, policy, trigger, &self.served, None).await;
            }
        }
    }

    fn lost(&self, object: &Reference) {
        self.changed(object, None);
    }

    /// `fingerprint` is absent for an object that is gone. Returns whether it matters to any record.
    fn changed(&self, object: &Reference, fingerprint: Option<&dyn Fn() -> String>) -> bool {
        let key = objects::key(object);
        let record_store = &self.cx.record_store;
        let mut records = record_store.interested_in(&key);
        let is_named = !records.is_empty();
        if self.role == Role::Source {
            records.extend(record_store.interested_in(&objects::key(&Reference {
                name: String::new(),
                ..object.clone()
            })));
        }
        if records.is_empty() {
            self.sources.borrow_mut().remove(&key);
            return false;
        }
        let fingerprint = fingerprint.map(|fingerprint| fingerprint()).unwrap_or_default();
        let is_it = |other: &Reference| objects::key(other) == key;
        let is_known = self.role == Role::Source && {
            let mut sources = self.sources.borrow_mut();
            let known = if is_named || !fingerprint.is_empty() {
                sources.insert(key.clone(), fingerprint.clone())
            } else {
                sources.remove(&key)
            };
            known.is_some_and(|known| known == fingerprint)
        };
        let is_outdated = |record: &Record| {
            let mut kept = record.status.rules.iter().filter(|entry| entry.synchronized);
            match self.role {
                Role::Source => !is_known,
                Role::Trigger if !is_it(&record.spec.resource) => false,
                Role::Trigger if fingerprint.is_empty() => !record.status.rules.is_empty(),
                Role::Trigger => {
                    record.spec.resource.uid != object.uid
                        || kept.any(|entry| entry.request.is_some() && entry.trigger != fingerprint)
                }
                Role::Generated => kept.flat_map(|entry| &entry.objects).any(|known| {
                    is_it(&known.reference)
                        && !known.wanted.is_empty()
                        && known.stored != fingerprint
                }),
            }
        };
        let outdated: Vec<_> = records.iter().filter(|record| is_outdated(record)).collect();
        let mut pause = Duration::ZERO;
        if !outdated.is_empty() && self.role == Role::Generated {
            pause = self.conflict_backoff.next_pause(&key);
        }
        outdated.iter().for_each(|record| self.cx.jobs.add(record.job(), pause));
        // A running job has yet to store what it has seen, which may be older than this.
        let running =
            records.iter().filter(|it| !is_known && self.cx.jobs.is_running(&it.metadata.name));
        running.for_each(|record| self.cx.jobs.add(record.job(), MIN_INTERVAL));
        true
    }
}
