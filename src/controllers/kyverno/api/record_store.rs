//! Stores the records, and indexes them by the objects of the cluster that they depend on.
//!
//! What is kept here may lag, and only says when to look. A job reads its record afresh.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use usher_engine::reflector::{Store, Update};

use super::client::Client;
use crate::cluster::{ApiError, Change, Resource, Selection, text_at};
use crate::controllers::install::INSTANCE;
use crate::controllers::kyverno::decide::objects;
use crate::controllers::kyverno::queue::Queue;
use crate::controllers::kyverno::record::generate_request::{KIND, Record};

/// Reads and writes GenerateRequests, and indexes them by the objects that they depend on. Where
/// the cluster cannot store them, they live only here.
pub struct RecordStore<'l> {
    client: &'l Client,
    /// Absent where the records live only here.
    store: Option<Resource>,
    records: RefCell<HashMap<String, Rc<Record>>>,
    /// What is to be added to each record when it is next read.
    all_staged: RefCell<HashMap<String, Record>>,
    /// The names of records, by [`objects::key`].
    interests: RefCell<BTreeMap<String, BTreeSet<String>>>,
    is_listed: watch::Sender<bool>,
    /// Notified when the set of objects that the records depend on may have changed.
    pub changed: Notify,
}

fn interests(record: &Record) -> impl Iterator<Item = String> {
    let kept = record.status.rules.iter().filter(|entry| entry.synchronized || entry.due);
    let others = kept.flat_map(|it| it.objects.iter().map(|it| &it.reference).chain(&it.sources));
    others.chain([&record.spec.resource]).map(objects::key)
}

impl<'l> RecordStore<'l> {
    pub fn new(client: &'l Client, store: Option<Resource>) -> Self {
        let (records, all_staged, interests, changed) = Default::default();
        let is_listed = watch::Sender::new(store.is_none());
        Self { client, store, records, all_staged, interests, is_listed, changed }
    }

    pub fn is_stored(&self) -> bool {
        self.store.is_some()
    }

    /// Returns once the stored records have been listed.
    pub async fn listed(&self) {
        drop(self.is_listed.subscribe().wait_for(|listed| *listed).await);
    }

    pub fn get(&self, name: &str) -> Option<Rc<Record>> {
        self.records.borrow().get(name).cloned()
    }

    pub fn each(&self, visit: impl FnMut(&Record)) {
        self.records.borrow().values().map(|record| &**record).for_each(visit);
    }

    /// The records that depend on the object with this key.
    pub fn interested_in(&self, key: &str) -> Vec<Rc<Record>> {
        let interests = self.interests.borrow();
        interests.get(key).into_iter().flatten().filter_map(|name| self.get(name)).collect()
    }

    /// The keys that matter among those with this start.
    pub fn keys(&self, start: &str) -> Vec<String> {
        let interests = self.interests.borrow();
        let later = interests.range(start.to_owned()..).map(|(key, _)| key);
        later.take_while(|key| key.starts_with(start)).cloned().collect()
    }

    /// Keeps work for a record in memory, until a job next reads that record.
    pub fn stage(&self, staged: Record) {
        let mut all_staged = self.all_staged.borrow_mut();
        match all_staged.get_mut(&staged.metadata.name) {
            Some(earlier) => earlier.merge(staged),
            None => drop(all_staged.insert(staged.metadata.name.clone(), staged)),
        }
    }

    pub fn has_staged(&self, name: &str) -> bool {
        self.all_staged.borrow().contains_key(name)
    }

    /// The record as it is stored, and what has been staged for it.
    pub async fn read(&self, name: &str) -> Result<[Option<Record>; 2], ApiError> {
        let stored = match &self.store {
            Some(store) => {
                let found = self.client.install.cluster.find(store, name).await?;
                let stored = match found.as_ref().and_then(Record::read) {
                    Some(record) => Some(record.decrypted(&self.client.key).await?),
                    None => None,
                };
                self.set(name, stored.clone());
                stored
            }
            None => self.get(name).as_deref().cloned(),
        };
        Ok([stored, self.all_staged.borrow_mut().remove(name)])
    }

    /// Makes the record that was read as `stored` into `record`.
    pub async fn write(
        &self,
        stored: Option<&Record>,
        record: &mut Record,
    ) -> Result<(), ApiError> {
        let name = record.metadata.name.clone();
        match (&self.store, stored) {
            (_, Some(stored)) if stored.is_alike(record) => return Ok(()),
            (None, _) => {}
            (Some(store), None) => {
                let encrypted = record.encrypted(&self.client.key).await?;
                record.metadata.resource_version = self.client.create(store, &encrypted).await?
            }
            (Some(store), Some(stored)) => {
                let keys = stored.spec.requests.keys().chain(record.spec.requests.keys());
                let changed = keys
                    .filter(|it| stored.spec.requests.get(*it) != record.spec.requests.get(*it));
                let requests =
                    Value::from_iter(changed.map(|it| (it, json!(record.spec.requests.get(it)))));
                let status = record.encrypted(&self.client.key).await?.status;
                let patch = json!({"metadata": {"name": name}, "spec": {"requests": requests}, "status": status});
                let patched = self.client.install.cluster.patch(store, &patch).await?;
                // With a request that came meanwhile, it must not be deleted as it is known here.
                if Record::read(&patched).is_some_and(|it| it.spec.requests == record.spec.requests)
                {
                    record.metadata.resource_version =
                        text_at(&patched, "/metadata/resourceVersion").to_owned();
                }
            }
        }
        self.set(&name, Some(record.clone()));
        Ok(())
    }

    /// Fails if a request has been added since it was read.
    pub async fn remove(&self, record: &Record) -> Result<(), ApiError> {
        if let Some(store) = &self.store {
            let metadata = json!({"metadata": record.metadata});
            match self.client.install.cluster.delete(store, &metadata).await {
                Err(error) if error.code != Some(404) => return Err(error),
                _ => {}
            }
        }
        self.set(&record.metadata.name, None);
        Ok(())
    }

    fn set(&self, name: &str, record: Option<Record>) {
        let mut records = self.records.borrow_mut();
        let mut index = self.interests.borrow_mut();
        let gauges = &self.client.install.replica_state.generate_requests;
        if let Some(old) = records.remove(name) {
            gauges.get(old.status.state as usize).map(|it| it.fetch_sub(1, Ordering::Relaxed));
            for key in interests(&old) {
                if index.get_mut(&key).is_some_and(|names| names.remove(name) && names.is_empty()) {
                    index.remove(&key);
                }
            }
        }
        if let Some(record) = record {
            gauges.get(record.status.state as usize).map(|it| it.fetch_add(1, Ordering::Relaxed));
            for key in interests(&record) {
                index.entry(key).or_default().insert(name.to_owned());
            }
            records.insert(name.to_owned(), Rc::new(record));
        }
        self.changed.notify_one();
    }

    /// Has a job look at each record that has a request, or that someone else has written.
    pub async fn follow(&self, jobs: &Queue) {
        let Some(store) = self.store.clone() else { return };
        let install = &self.client.install;
        let label = format!("{INSTANCE}={}", install.options.name);
        let listed = RefCell::new(Store::<HashSet<String>>::default());
        let report = async |change: Change| {
            let record = change.applied().and_then(|object| Record::read(&json!(object)));
            let update = listed.borrow_mut().apply(&change, |names, _| {
                record.as_ref().is_some_and(|record| names.insert(record.metadata.name.clone()))
            });
            if update == Update::Relist {
                let names = listed.borrow_mut().take();
                let records = self.records.borrow();
                let missing = records.values().filter(|it| !names.contains(&it.metadata.name));
                missing.for_each(|record| jobs.add_urgent(record.job()));
                self.is_listed.send_replace(true);
            } else if listed.borrow().is_relisting() {
                self.is_listed.send_if_modified(std::mem::take);
            }
            if let Some(record) = record {
                // Without the key, its job finds that it cannot read it.
                let decrypted = record.clone().decrypted(&self.client.key).await;
                self.observe(decrypted.unwrap_or(record), jobs);
            } else if let Change::Deleted(object) = change {
                let name = object.get().at_path(&["metadata", "name"]).text();
                self.get(name).inspect(|record| jobs.add(record.job(), Duration::ZERO));
            }
        };
        install
            .cluster
            .watch_selection(&Selection::all(store, KIND.kind).with_labels(&label), &report)
            .await;
    }

    fn observe(&self, record: Record, jobs: &Queue) {
        let name = record.metadata.name.clone();
        let known = self.get(&name);
        let is_new = |(key, request)| {
            known.as_ref().and_then(|it| it.spec.requests.get(key)) != Some(request)
        };
        if record.spec.requests.iter().any(is_new) {
            jobs.add_urgent(record.job());
        } else if known.is_none() {
            jobs.add(record.job(), Default::default());
        }
        // Later, an event may be about one that a job has already removed.
        if known.is_none() && !*self.is_listed.borrow() {
            self.set(&name, Some(record));
        }
    }
}

impl Drop for RecordStore<'_> {
    fn drop(&mut self) {
        let gauges = &self.client.install.replica_state.generate_requests;
        gauges.iter().for_each(|gauge| gauge.store(0, Ordering::Relaxed));
    }
}
