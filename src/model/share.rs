//! Which of a cluster's admission work is usher's, while it takes over from Kyverno.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::json::Json;
use super::library::Requirement;
use super::program::Phase;

/// The name of the configuration by which Kyverno mutates.
pub const KYVERNO_MUTATING: &str = "kyverno-resource-mutating-webhook-cfg";
/// How long API servers may differ over that, and requests be on their way from its webhook.
const CHANGING: Duration = Duration::from_secs(3);

/// By default, all of it.
#[derive(Clone, Debug, Default)]
pub struct Share {
    /// Whether every verdict is only logged and counted.
    pub shadow: bool,
    /// The phases of Kyverno's policies that are left to it.
    pub left_phases: Vec<Phase>,
    /// Present if their mutations are made only while Kyverno is not asked for them.
    pub standby: Option<Arc<Baton>>,
    /// Selects the stored policies that are another engine's. Empty selects none.
    pub left_policies: Vec<Requirement>,
}

impl Share {
    pub fn has(&self, phase: Phase) -> bool {
        !self.left_phases.contains(&phase)
    }

    pub fn leaves(&self, policy: Json<'_>) -> bool {
        let labels = policy.at_path(&["metadata", "labels"]);
        let is_met = |it: &Requirement| it.admits(labels.at(&it.key).as_str());
        !self.left_policies.is_empty() && self.left_policies.iter().all(is_met)
    }

    /// While Kyverno has any part in a policy, its status is Kyverno's.
    pub fn writes_status(&self) -> bool {
        let is_alone = |baton: &Arc<Baton>| baton.holder() == Holder::Usher;
        !self.shadow && self.left_phases.is_empty() && self.standby.as_ref().is_none_or(is_alone)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Kyverno,
    Usher,
    /// Kyverno may or may not have seen a request.
    Changing,
}

/// Whether Kyverno's mutating webhook was last seen registered, and since when.
#[derive(Debug, Default)]
pub struct Baton(Mutex<Option<(bool, Instant)>>);

impl Baton {
    /// `configuration` is null if there is none.
    pub fn observe(&self, configuration: Json<'_>) {
        let is_registered = !configuration.at("webhooks").items().is_empty();
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if seen.is_none_or(|(was, _)| was != is_registered) {
            *seen = Some((is_registered, Instant::now()));
        }
    }

    pub fn holder(&self) -> Holder {
        match *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some((true, since)) if since.elapsed() > CHANGING => Holder::Kyverno,
            Some((false, since)) if since.elapsed() > CHANGING => Holder::Usher,
            _ => Holder::Changing,
        }
    }
}

/// Fields of a webhook that keep from it only what a guard would not admit.
#[derive(Clone, Debug, PartialEq)]
pub struct Narrowing {
    /// Each is null if it selects everything.
    pub namespace_selector: Value,
    pub object_selector: Value,
    pub conditions: Vec<String>,
}

impl Narrowing {
    /// What keeps away only what both do.
    pub fn shared(mut self, other: &Self) -> Option<Self> {
        self.conditions.retain(|condition| other.conditions.contains(condition));
        let is_alike = self.namespace_selector == other.namespace_selector
            && self.object_selector == other.object_selector;
        is_alike.then_some(self)
    }
}
