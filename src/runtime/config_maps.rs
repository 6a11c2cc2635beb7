//! The ConfigMaps that change what policies do: Kyverno's, and the break-glass switch.

use std::sync::Arc;

use usher_core::json::OwnedJson;
use usher_core::policy::Policy;
use usher_engine::store;

use crate::cluster::Change;

/// One ConfigMap in the cluster.
#[derive(Default)]
pub struct Config {
    pub current: Option<Arc<OwnedJson>>,
    /// What a relist in progress has found.
    relist: Option<Option<Arc<OwnedJson>>>,
    pub synced: bool,
    pub failing: bool,
}

impl Config {
    /// For one that is not followed.
    pub fn absent() -> Self {
        Self { synced: true, ..Self::default() }
    }

    /// Whether the change is in force.
    pub fn apply(&mut self, change: Change) -> bool {
        let before = (self.synced, self.current.clone());
        match change {
            Change::Healthy(healthy) => self.failing = !healthy,
            Change::RelistStarted => self.relist = Some(None),
            Change::Applied(map) => {
                *self.relist.as_mut().unwrap_or(&mut self.current) = Some(Arc::new(map));
            }
            Change::RelistEnded => {
                (self.current, self.synced) = (self.relist.take().flatten(), true)
            }
            Change::Deleted(_) => self.current = None,
        }
        before.0 != self.synced
            || before.1.as_deref().map(OwnedJson::get)
                != self.current.as_deref().map(OwnedJson::get)
    }
}

pub struct Switch {
    pub map: Config,
    /// Those that were last read; absent while there is no ConfigMap.
    entries: Option<Vec<String>>,
}

impl Switch {
    pub fn new(map: Config) -> Self {
        Self { map, entries: None }
    }

    /// The entries. What they do to `policies` is logged whenever they change.
    pub fn read(&mut self, policies: &[Arc<Policy>]) -> Vec<String> {
        let entries = self.map.current.as_ref().map(|map| store::audit_only_entries(map.get()));
        match entries.as_deref() {
            _ if entries == self.entries => {}
            None => tracing::info!("the break-glass switch is off"),
            Some([]) => {
                tracing::warn!("the break-glass switch names nothing in its key `policies`")
            }
            Some(entries) => entries.chunks(1).for_each(|entry| {
                let named =
                    policies.iter().filter(|policy| store::is_audit_only(&policy.id, entry));
                let entry = entry.concat();
                let policies = named.count();
                tracing::warn!(entry, policies, "glass is broken: these policies only audit");
            }),
        }
        self.entries = entries;
        self.entries.clone().unwrap_or_default()
    }
}
