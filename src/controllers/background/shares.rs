//! How many triggers may be put on record. The Policies of one namespace have a share of their
//! own, so that they cannot make usher refuse a request elsewhere.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use serde_json::json;
use tokio::sync::Notify;

use super::record::{KIND, ONCE, Record};
use crate::cluster::{Change, Resource, Selection};
use crate::controllers::install::Install;
use crate::controllers::pace::Pace;

/// Records for triggers that leave no object, and records a second: the first of one cluster-wide
/// policy and the second of all of them.
const CLUSTER: (usize, u32) = (1000, 200);
/// The same for the policies of one namespace.
const NAMESPACE: (usize, u32) = (200, 50);
const BURST: u32 = 200;
const MAX_PACES: usize = 1000;

#[derive(Default)]
pub struct Shares {
    /// Records for triggers that leave no object are followed from the first one on.
    needed: Notify,
    once: Mutex<Waiting>,
    /// By the namespace of the policy.
    paces: Mutex<HashMap<String, Arc<Pace>>>,
}

#[derive(Default)]
struct Waiting {
    /// By the name of the record.
    owners: HashMap<String, String>,
    counts: HashMap<String, usize>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn owner(record: &Record) -> String {
    match record.policy_name().0 {
        "" => record.policy(),
        namespace => namespace.to_owned(),
    }
}

impl Shares {
    /// Waits for the record's turn.
    pub async fn admit(&self, record: &Record) -> Result<(), String> {
        let namespace = record.policy_name().0;
        let (most, rate) = if namespace.is_empty() { CLUSTER } else { NAMESPACE };
        if record.spec.once {
            self.needed.notify_one();
            if lock(&self.once).counts.get(&owner(record)).is_some_and(|count| *count >= most) {
                return Err(format!("past the limit of {most} waiting triggers"));
            }
        }
        let pace = {
            let mut paces = lock(&self.paces);
            if paces.len() > MAX_PACES {
                paces.retain(|_, pace| Arc::strong_count(pace) > 1);
            }
            let new = || Arc::new(Pace::new(rate, BURST));
            Arc::clone(paces.entry(namespace.to_owned()).or_insert_with(new))
        };
        let has_turn = pace.wait_up_to(Duration::from_secs(1)).await;
        has_turn.then_some(()).ok_or_else(|| format!("past the limit of {rate} triggers a second"))
    }

    pub async fn follow(&self, install: &Install) {
        self.needed.notified().await;
        let store = Resource::new(KIND.group, "v1", "generaterequests", &install.options.namespace);
        let selection =
            Selection::labelled(store, KIND.kind, format!("{ONCE}={}", install.options.name));
        let report = |change| {
            match change {
                Change::RelistStarted => *lock(&self.once) = Waiting::default(),
                Change::Applied(object) => self.note(Record::read(&json!(object.get())), true),
                Change::Deleted(object) => self.note(Record::read(&json!(object.get())), false),
                Change::RelistEnded | Change::Healthy(_) => {}
            }
            async {}
        };
        install.cluster.watch_selection(&selection, report).await;
    }

    fn note(&self, record: Option<Record>, exists: bool) {
        let Some(record) = record else { return };
        let Waiting { owners, counts } = &mut *lock(&self.once);
        if let Some(owner) = owners.remove(&record.metadata.name)
            && let Some(count @ 2..) = counts.remove(&owner)
        {
            counts.insert(owner, count - 1);
        }
        if exists {
            *counts.entry(owner(&record)).or_default() += 1;
            owners.insert(record.metadata.name.clone(), owner(&record));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(policy: &str, index: usize) -> Record {
        let mut record = Record::default();
        (record.metadata.name, record.spec.policy) = (format!("{policy} {index}"), policy.into());
        record.spec.once = true;
        record
    }

    #[tokio::test(start_paused = true)]
    async fn a_namespace_uses_up_its_own_share_alone() {
        let shares = Shares::default();
        for index in 0..200 {
            shares.note(Some(record(["a/one", "a/two"][index % 2], index)), true);
        }
        let refusal = shares.admit(&record("a/three", 0)).await;
        assert_eq!(refusal.unwrap_err(), "past the limit of 200 waiting triggers");
        shares.note(Some(record("a/one", 0)), false);

        let flood = record("a/three", 0);
        let turns = futures::future::join_all((0..300).map(|_| shares.admit(&flood)));
        let (here, there) = (record("b/one", 0), record("everywhere", 0));
        let (turns, here, there) =
            tokio::join!(biased; turns, shares.admit(&here), shares.admit(&there));
        assert_eq!(turns.iter().filter(|turn| turn.is_ok()).count(), 250);
        assert_eq!((here, there), (Ok(()), Ok(())));
    }
}
