//! Follows the kinds that triggers, generated objects and sources are of, and has a job look at
//! each record that a change matters to. No object is kept.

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

use super::evaluate::Trigger;
use super::place::{self, POLICY_LABEL};
use super::record::Record;
use super::{Term, queue, sweep};
use crate::cluster::{ApiError, Change, KeyedBackoff, Resource, Selection};
use crate::controllers::latest;

/// With more, one feed follows all namespaces.
const MAX_NAMESPACES: usize = 8;
const PACE: Duration = Duration::from_millis(100);
/// Where a watch fails, lists stand in for this long, and take at most a twentieth of the time.
const POLLING: Duration = Duration::from_secs(300);
const SHORTEST_POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Trigger,
    Generated,
    Source,
}

/// With the `apiVersion` and the kind.
type Subject = (Role, String, String);

struct Feed<'f> {
    term: &'f Term<'f>,
    role: Role,
    served: Served,
    /// The kind and the namespace, which is empty for all.
    kind: Reference,
    /// The fingerprints of sources, by key.
    sources: RefCell<HashMap<String, String>>,
    /// The keys that the running list has given so far, of the objects that matter to a record.
    listed: RefCell<Store<HashSet<String>>>,
    /// For the generated objects that someone keeps changing.
    disputes: KeyedBackoff,
}

pub async fn run(term: &Term<'_>) {
    let (mut feeds, mut running) = (FuturesUnordered::new(), BTreeMap::<_, AbortHandle>::new());
    let mut discovery = term.shared.discovery.clone();
    loop {
        let started = Instant::now();
        let wanted = wanted(term);
        running.extract_if(.., |key, _| !wanted.contains(key)).for_each(|(_, feed)| feed.abort());
        let served = discovery.borrow_and_update().clone().unwrap_or_default();
        for key in wanted {
            let ((role, api_version, kind), namespace) = key.clone();
            let kind = Reference { api_version, kind, namespace, ..Reference::default() };
            if let Some(served) =
                place::served(&served, &kind).filter(|_| !running.contains_key(&key))
            {
                let (sources, listed) = Default::default();
                let disputes = queue::loop_backoff();
                let feed =
                    Feed { term, role, served: served.clone(), kind, sources, listed, disputes };
                let (feed, handle) = abortable(feed.run());
                feeds.push(feed);
                running.insert(key, handle);
            }
        }
        let pause = PACE.max(started.elapsed() * 20);
        let changed = async {
            sleep(pause).await;
            tokio::select! {
                () = term.ledger.changed.notified() => {}
                Ok(()) = discovery.changed() => {}
            }
        };
        let followed = async {
            while feeds.next().await.is_some() {}
            std::future::pending().await
        };
        tokio::select! {
            () = changed => {}
            () = followed => {}
        }
    }
}

fn wanted(term: &Term<'_>) -> BTreeSet<(Subject, String)> {
    let mut all = BTreeMap::<Subject, BTreeSet<String>>::new();
    let mut add = |role, object: &Reference| {
        let namespaces =
            all.entry((role, object.api_version.clone(), object.kind.clone())).or_default();
        if namespaces.len() <= MAX_NAMESPACES {
            namespaces.insert(object.namespace.clone());
        }
    };
    let discovery = latest(&term.shared.discovery).unwrap_or_default();
    for held in term.policies.all().into_iter().map(|policy| policy.held) {
        for served in sweep::trigger_resources(&discovery, &held, BackgroundRule::catches_up) {
            add(Role::Trigger, &place::kind_of(served, &held.policy.id.namespace));
        }
    }
    term.ledger.each(|record| {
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
    let feeds = all.into_iter().flat_map(|(subject, mut namespaces)| {
        if namespaces.len() > MAX_NAMESPACES || namespaces.contains("") {
            namespaces = BTreeSet::from([String::new()]);
        }
        namespaces.into_iter().map(move |namespace| (subject.clone(), namespace))
    });
    feeds.collect()
}

impl Feed<'_> {
    async fn run(self) {
        let resource = place::resource(&self.served, &self.kind.namespace);
        let selector = if self.role == Role::Generated { POLICY_LABEL } else { "" };
        let selection = Selection::all(resource.clone(), &self.served.kind).with_labels(selector);
        loop {
            let failed = Notify::new();
            let report = async |change| match change {
                Change::Healthy(false) => failed.notify_one(),
                change => self.apply(change).await,
            };
            tokio::select! {
                () = self.term.install.cluster.watch_selection(&selection, &report) => {}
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
        let cluster = &self.term.install.cluster;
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
            self.changed(&place::reference(object), Some(&|| place::fingerprint(object)))
        });
        let update = self.listed.borrow_mut().apply(&change, |keys, object| {
            matters && keys.insert(place::key(&Reference::of(object)))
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
        let start = format!("{}{}{slash}", place::kind_key(&self.kind), self.kind.namespace);
        let known = Vec::from_iter(self.sources.borrow().keys().cloned());
        for key in
            self.term.ledger.keys(&start).into_iter().chain(known).filter(|it| !listed.contains(it))
        {
            let mut names = key.splitn(4, '/').skip(2).map(str::to_owned);
            let (namespace, name) = names.next().zip(names.next()).unwrap_or_default();
            self.lost(&Reference { namespace, name, ..self.kind.clone() });
        }
    }

    async fn look_for_missed_work(&self, object: &Value) {
        let reference = place::reference(object);
        for policy in self.term.policies.all().iter().filter(|_| self.role == Role::Trigger) {
            if ["", &reference.namespace].contains(&&*policy.held.policy.id.namespace) {
                let trigger = Trigger { object, resource: &self.served.plural };
                self.term.consider(policy, trigger, &self.served, None).await;
            }
        }
    }

    fn lost(&self, object: &Reference) {
        self.changed(object, None);
    }

    /// `print` is absent for an object that is gone. Gives whether it matters to any record.
    fn changed(&self, object: &Reference, print: Option<&dyn Fn() -> String>) -> bool {
        let key = place::key(object);
        let ledger = &self.term.ledger;
        let mut records = ledger.interested_in(&key);
        let is_named = !records.is_empty();
        if self.role == Role::Source {
            records.extend(
                ledger.interested_in(&place::key(&Reference {
                    name: String::new(),
                    ..object.clone()
                })),
            );
        }
        if records.is_empty() {
            self.sources.borrow_mut().remove(&key);
            return false;
        }
        let print = print.map(|print| print()).unwrap_or_default();
        let is_it = |other: &Reference| place::key(other) == key;
        let is_known = self.role == Role::Source && {
            let mut sources = self.sources.borrow_mut();
            let known = if is_named || !print.is_empty() {
                sources.insert(key.clone(), print.clone())
            } else {
                sources.remove(&key)
            };
            known.is_some_and(|known| known == print)
        };
        let is_outdated = |record: &Record| {
            let mut kept = record.status.rules.iter().filter(|entry| entry.synchronized);
            match self.role {
                Role::Source => !is_known,
                Role::Trigger if !is_it(&record.spec.resource) => false,
                Role::Trigger if print.is_empty() => !record.status.rules.is_empty(),
                Role::Trigger => {
                    record.spec.resource.uid != object.uid
                        || kept.any(|entry| entry.request.is_some() && entry.trigger != print)
                }
                Role::Generated => kept.flat_map(|entry| &entry.objects).any(|known| {
                    is_it(&known.reference) && !known.wanted.is_empty() && known.stored != print
                }),
            }
        };
        let outdated: Vec<_> = records.iter().filter(|record| is_outdated(record)).collect();
        let mut pause = Duration::ZERO;
        if !outdated.is_empty() && self.role == Role::Generated {
            pause = self.disputes.next_pause(&key);
        }
        outdated.iter().for_each(|record| self.term.jobs.add(record.job(), pause));
        // A running job has yet to note what it has seen, which may be older than this.
        let running =
            records.iter().filter(|it| !is_known && self.term.jobs.is_running(&it.metadata.name));
        running.for_each(|record| self.term.jobs.add(record.job(), PACE));
        true
    }
}
