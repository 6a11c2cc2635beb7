//! Tracks the policies that generate objects or mutate existing ones, and finds those that have
//! changed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use usher_core::policy::Policy;
use usher_core::reference::Reference;
use usher_engine::store::{self};
use usher_kyverno::background::BackgroundRule;

use super::checkpoint::Checkpoint;
use crate::controllers::Loaded;
use crate::controllers::install::policy_version;
use crate::controllers::kyverno::record::generate_request::Object;

/// One version of a policy, with the state of its sweeps.
pub struct TrackedPolicy {
    pub policy: Arc<Policy>,
    /// The kind and the name of the policy, such as `Policy namespace/name`.
    pub key: String,
    /// Absent for one from a file.
    pub reference: Option<Reference>,
    pub version: String,
    /// Whether the break-glass switch names it.
    pub is_paused: bool,
    /// Absent until a sweep has made it.
    pub sweep_inputs: RefCell<Option<SweepInputs>>,
    /// As it is stored. Absent until a sweep has ended, and during the next.
    pub checkpoint: tokio::sync::Mutex<Option<Checkpoint>>,
}

/// What a sweep finds out about a policy before it lists the triggers.
pub struct SweepInputs {
    /// An object that was written later has been a trigger.
    pub since: Timestamp,
    /// Generated objects that are on no record, by the uid of their trigger and by rule.
    pub adoptable: HashMap<[String; 2], Vec<Object>>,
}

/// A policy, and the snapshot that it is part of.
#[derive(Clone)]
pub struct ActivePolicy {
    pub loaded: Arc<Loaded>,
    pub tracked: Rc<TrackedPolicy>,
}

/// The loaded policies that generate objects or mutate existing ones.
pub struct Policies {
    loaded: RefCell<Arc<Loaded>>,
    tracked: RefCell<HashMap<String, Rc<TrackedPolicy>>>,
}

impl TrackedPolicy {
    pub fn rules(&self) -> &[BackgroundRule] {
        usher_kyverno::background::rules_of(&self.policy)
    }

    /// Whether a rule mutates objects when the policy itself is applied.
    pub fn mutates_for_existing(&self) -> bool {
        self.rules().iter().any(BackgroundRule::mutates_for_existing)
    }

    pub fn rule(&self, rule: &str) -> Option<&BackgroundRule> {
        self.rules().iter().find(|background_rule| *background_rule.name == *rule)
    }
}

impl Policies {
    pub fn new(loaded: Arc<Loaded>) -> Self {
        Self { loaded: loaded.into(), tracked: RefCell::default() }
    }

    /// Takes in a new snapshot, and returns the policies that have come, changed or gone.
    pub fn refresh(&self, loaded: Arc<Loaded>) -> BTreeSet<String> {
        let has_work = |policy: &Policy| !usher_kyverno::background::rules_of(policy).is_empty();
        let stored =
            loaded.stored.iter().flat_map(|(_, all)| all).filter(|it| has_work(&it.policy));
        let stored: HashMap<_, _> = stored.map(|it| (it.policy.id.address(), it)).collect();
        let mut before = self.tracked.take();
        let mut now = HashMap::default();
        let mut changed = BTreeSet::new();
        for policy in loaded.snapshot.policies.iter().filter(|policy| has_work(policy)) {
            let key = policy.id.to_string();
            let stored = stored.get(&policy.id.address());
            let version = stored.map(|it| policy_version(it)).unwrap_or_default();
            let is_paused = store::is_audit_only(&policy.id, &loaded.audit_only);
            let same = before.remove(&key).filter(|tracked| {
                Arc::ptr_eq(&tracked.policy, policy)
                    && tracked.version == version
                    && tracked.is_paused == is_paused
            });
            let tracked = same.unwrap_or_else(|| {
                changed.insert(key.clone());
                let policy = Arc::clone(policy);
                let reference = stored.map(|it| it.reference());
                Rc::new(TrackedPolicy {
                    policy,
                    key: key.clone(),
                    reference,
                    version,
                    is_paused,
                    sweep_inputs: None.into(),
                    checkpoint: None.into(),
                })
            });
            now.insert(key, tracked);
        }
        changed.extend(before.into_keys());
        self.loaded.replace(loaded);
        self.tracked.replace(now);
        changed
    }

    pub fn loaded(&self) -> Arc<Loaded> {
        Arc::clone(&self.loaded.borrow())
    }

    pub fn get(&self, key: &str) -> Option<ActivePolicy> {
        Some(ActivePolicy {
            loaded: self.loaded(),
            tracked: Rc::clone(self.tracked.borrow().get(key)?),
        })
    }

    pub fn all(&self) -> Vec<ActivePolicy> {
        let tracked = |tracked: &Rc<TrackedPolicy>| ActivePolicy {
            loaded: self.loaded(),
            tracked: Rc::clone(tracked),
        };
        self.tracked.borrow().values().map(tracked).collect()
    }
}
