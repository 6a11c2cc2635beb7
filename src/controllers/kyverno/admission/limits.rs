//! Limits the triggers that are recorded. The Policies of one namespace have a limit of their own.
//! The limit of a cluster-wide policy is shared fairly between the namespaces of its triggers. So
//! no namespace can make usher refuse a request in another.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use serde_json::json;
use tokio::sync::Notify;
use usher_engine::reflector::Store;

use crate::cluster::{Resource, Selection};
use crate::controllers::install::Install;
use crate::controllers::kyverno::record::generate_request::{KIND, ONCE, Record};
use crate::controllers::rate_limiter::FairRateLimiter;
use crate::fair::{Allowance, Flow, lock};

/// Records for triggers that leave no object, and records a second: the first of one cluster-wide
/// policy and the second of all of them.
const CLUSTER: (usize, u32) = (1000, 200);
/// The same for the policies of one namespace.
const NAMESPACE: (usize, u32) = (200, 50);
const BURST: u32 = 200;
const MAX_LIMITERS: usize = 1000;

/// Limits how many triggers may wait, and how fast they are recorded.
#[derive(Default)]
pub struct TriggerLimits {
    /// Records for triggers that leave no object are followed from the first one on.
    needed: Notify,
    once: Mutex<Store<Waiting>>,
    /// By the namespace of the policy.
    limiters: Mutex<HashMap<String, Arc<FairRateLimiter>>>,
}

#[derive(Default)]
struct Waiting {
    /// By the name of the record.
    counted: HashMap<String, [String; 2]>,
    /// By each of [`counters`].
    counts: HashMap<String, usize>,
}

/// The two counts that a record is in: that of its share, and of its trigger's namespace in that.
fn counters(record: &Record) -> [String; 2] {
    let share = match record.policy_name().0 {
        "" => record.policy(),
        namespace => namespace.to_owned(),
    };
    let of_namespace = format!("{share} in {}", record.spec.resource.namespace);
    [share, of_namespace]
}

impl TriggerLimits {
    /// Waits for the record's turn.
    pub async fn admit(&self, record: &Record) -> Result<(), String> {
        let namespace = record.policy_name().0;
        let (most, rate) = if namespace.is_empty() { CLUSTER } else { NAMESPACE };
        if record.spec.once {
            self.needed.notify_one();
            let count = |key| {
                lock(&self.once).current().and_then(|it| it.counts.get(&key).copied()).unwrap_or(0)
            };
            let [all, own] = counters(record).map(count);
            if all >= most
                || namespace.is_empty() && !Allowance::is_within_share(own + 1, all + 1, most)
            {
                return Err(format!("past the limit of {most} waiting triggers"));
            }
        }
        let limiter = {
            let mut limiters = lock(&self.limiters);
            if limiters.len() > MAX_LIMITERS {
                limiters.retain(|_, limiter| Arc::strong_count(limiter) > 1);
            }
            let new = || Arc::new(FairRateLimiter::new(rate, BURST));
            Arc::clone(limiters.entry(namespace.to_owned()).or_insert_with(new))
        };
        let flow = Flow::new(&record.spec.resource.namespace, &record.spec.policy);
        let turn = tokio::time::timeout(Duration::from_secs(1), limiter.wait(flow)).await;
        turn.map_err(|_| format!("past the limit of {rate} triggers a second"))
    }

    pub async fn follow(&self, install: &Install) {
        self.needed.notified().await;
        let store = Resource::new(KIND.group, "v1", "generaterequests", &install.options.namespace);
        let selection = Selection::all(store, KIND.kind)
            .with_labels(&format!("{ONCE}={}", install.options.name));
        let report = |change| {
            lock(&self.once).apply(&change, |waiting, object| {
                let record = Record::read(&json!(object));
                record.map(|record| waiting.count(&record, change.applied().is_some())).is_some()
            });
            async {}
        };
        install.cluster.watch_selection(&selection, report).await;
    }
}

impl Waiting {
    fn count(&mut self, record: &Record, exists: bool) {
        let Self { counted, counts } = self;
        for key in counted.remove(&record.metadata.name).into_iter().flatten() {
            if let Some(count @ 2..) = counts.remove(&key) {
                counts.insert(key, count - 1);
            }
        }
        if exists {
            counters(record).into_iter().for_each(|key| *counts.entry(key).or_default() += 1);
            counted.insert(record.metadata.name.clone(), counters(record));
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

    fn count(limits: &TriggerLimits, record: &Record, exists: bool) {
        lock(&limits.once).iter_mut().for_each(|waiting| waiting.count(record, exists));
    }

    #[tokio::test(start_paused = true)]
    async fn a_namespace_uses_up_its_own_share_alone() {
        let limits = TriggerLimits { once: Store::empty().into(), ..TriggerLimits::default() };
        for index in 0..200 {
            count(&limits, &record(["a/one", "a/two"][index % 2], index), true);
        }
        let refusal = limits.admit(&record("a/three", 0)).await;
        assert_eq!(refusal.unwrap_err(), "past the limit of 200 waiting triggers");
        count(&limits, &record("a/one", 0), false);

        let flood = record("a/three", 0);
        let turns = futures::future::join_all((0..300).map(|_| limits.admit(&flood)));
        let here = record("b/one", 0);
        let there = record("everywhere", 0);
        let (turns, here, there) =
            tokio::join!(biased; turns, limits.admit(&here), limits.admit(&there));
        assert_eq!(turns.iter().filter(|turn| turn.is_ok()).count(), 250);
        assert_eq!((here, there), (Ok(()), Ok(())));
    }

    #[tokio::test(start_paused = true)]
    async fn the_triggers_of_one_namespace_leave_a_cluster_wide_policy_to_the_others() {
        let limits = TriggerLimits { once: Store::empty().into(), ..TriggerLimits::default() };
        let from = |namespace: &str, index| {
            let mut record = record("everywhere", index);
            record.spec.resource.namespace = namespace.to_owned();
            record
        };
        let flood = from("shop", 0);
        let bystander = from("bank", 0);
        let turns = futures::future::join_all((0..1000).map(|_| limits.admit(&flood)));
        let (turns, other) = tokio::join!(biased; turns, limits.admit(&bystander));
        assert!(turns.iter().any(Result::is_err) && other.is_ok());

        (0..800).for_each(|index| count(&limits, &from("shop", index), true));
        assert_eq!(
            limits.admit(&flood).await.unwrap_err(),
            "past the limit of 1000 waiting triggers"
        );
        assert_eq!(limits.admit(&bystander).await, Ok(()));
    }
}
