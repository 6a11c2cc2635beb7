//! The ConfigMaps that change what policies do: Kyverno's, and the break-glass switch.

use std::sync::Arc;

use usher_core::json::OwnedJson;
use usher_core::policy::Policy;
use usher_engine::reflector::Store;
use usher_engine::store;

use crate::cluster::Change;

/// One ConfigMap in the cluster.
#[derive(Default)]
pub struct Config {
    pub store: Store<Option<Arc<OwnedJson>>>,
}

impl Config {
    /// For a ConfigMap that is not watched.
    pub fn absent() -> Self {
        Self { store: Store::empty() }
    }

    pub fn current(&self) -> Option<&Arc<OwnedJson>> {
        self.store.current()?.as_ref()
    }

    /// Returns whether the ConfigMap has synced or changed.
    pub fn apply(&mut self, change: &Change) -> bool {
        let was_synced = self.store.current().is_some();
        let before = self.current().cloned();
        self.store.apply(change, |map, _| {
            *map = change.applied().map(|object| Arc::new(OwnedJson::new(object)));
            true
        });
        was_synced != self.store.current().is_some()
            || before.as_deref().map(OwnedJson::get) != self.current().map(|map| map.get())
    }
}

/// The break-glass switch: a ConfigMap that names the policies which only audit.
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
        let entries = self.map.current().map(|map| store::audit_only_entries(map.get()));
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
