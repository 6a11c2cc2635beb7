//! The policies that have work for the leader.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use usher_core::policy::Policy;
use usher_core::reference::Reference;
use usher_engine::store::{self, StoredPolicy};
use usher_kyverno::background::BackgroundRule;

use super::sweep::Survey;
use super::swept::Swept;
use crate::controllers::Loaded;

/// One version of a policy.
pub struct Held {
    pub policy: Arc<Policy>,
    /// As the policy is displayed.
    pub key: String,
    /// Absent for one from a file.
    pub reference: Option<Reference>,
    pub version: String,
    /// Whether the break-glass switch names it.
    pub is_paused: bool,
    /// Absent until a sweep has made it.
    pub survey: RefCell<Option<Survey>>,
    /// As it is stored. Absent until a sweep has ended, and during the next.
    pub swept: tokio::sync::Mutex<Option<Swept>>,
}

/// A policy, and what it is in force with.
#[derive(Clone)]
pub struct InForce {
    pub loaded: Arc<Loaded>,
    pub held: Rc<Held>,
}

pub struct Policies {
    loaded: RefCell<Arc<Loaded>>,
    held: RefCell<HashMap<String, Rc<Held>>>,
}

pub fn version(stored: &StoredPolicy) -> String {
    format!("{}/{}", stored.uid, stored.generation)
}

impl Held {
    pub fn background_rules(&self) -> &[BackgroundRule] {
        usher_kyverno::background::rules_of(&self.policy)
    }

    pub fn background_rule(&self, rule: &str) -> Option<&BackgroundRule> {
        self.background_rules().iter().find(|background_rule| *background_rule.name == *rule)
    }
}

impl Policies {
    pub fn new(loaded: Arc<Loaded>) -> Self {
        Self { loaded: loaded.into(), held: RefCell::default() }
    }

    /// Gives those that have come, changed or gone.
    pub fn refresh(&self, loaded: Arc<Loaded>) -> BTreeSet<String> {
        let has_work = |policy: &Policy| !usher_kyverno::background::rules_of(policy).is_empty();
        let stored =
            loaded.stored.iter().flat_map(|(_, all)| all).filter(|it| has_work(&it.policy));
        let stored: HashMap<_, _> = stored.map(|it| (it.policy.id.address(), it)).collect();
        let mut before = self.held.take();
        let mut now = HashMap::default();
        let mut changed = BTreeSet::new();
        for policy in loaded.snapshot.policies.iter().filter(|policy| has_work(policy)) {
            let key = policy.id.to_string();
            let stored = stored.get(&policy.id.address());
            let version = stored.map(|it| version(it)).unwrap_or_default();
            let is_paused = store::is_audit_only(&policy.id, &loaded.audit_only);
            let same = before.remove(&key).filter(|held| {
                Arc::ptr_eq(&held.policy, policy)
                    && held.version == version
                    && held.is_paused == is_paused
            });
            let held = same.unwrap_or_else(|| {
                changed.insert(key.clone());
                let policy = Arc::clone(policy);
                let reference = stored.map(|it| it.reference());
                Rc::new(Held {
                    policy,
                    key: key.clone(),
                    reference,
                    version,
                    is_paused,
                    survey: None.into(),
                    swept: None.into(),
                })
            });
            now.insert(key, held);
        }
        changed.extend(before.into_keys());
        self.loaded.replace(loaded);
        self.held.replace(now);
        changed
    }

    pub fn loaded(&self) -> Arc<Loaded> {
        Arc::clone(&self.loaded.borrow())
    }

    pub fn get(&self, key: &str) -> Option<InForce> {
        Some(InForce { loaded: self.loaded(), held: Rc::clone(self.held.borrow().get(key)?) })
    }

    pub fn all(&self) -> Vec<InForce> {
        let held = |held: &Rc<Held>| InForce { loaded: self.loaded(), held: Rc::clone(held) };
        self.held.borrow().values().map(held).collect()
    }
}
