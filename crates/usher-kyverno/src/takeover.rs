//! Which of a cluster's admission work is usher's, while it takes over from Kyverno.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use usher_core::json::Json;
use usher_core::program::Phase;

/// The name of the configuration by which Kyverno mutates.
pub const KYVERNO_MUTATING: &str = "kyverno-resource-mutating-webhook-cfg";
/// How long API servers may differ over that, and requests be on their way from its webhook.
const CHANGING: Duration = Duration::from_secs(3);

/// What usher leaves to a Kyverno that still runs. By default, nothing.
#[derive(Clone, Debug, Default)]
pub struct Takeover {
    /// The phases of Kyverno's policies that usher does not run.
    pub left_phases: Vec<Phase>,
    /// Present if their mutations are made only while Kyverno's webhook is not registered.
    pub standby: Option<Arc<KyvernoWebhook>>,
}

impl Takeover {
    /// Whether Kyverno runs this phase.
    pub fn leaves(&self, phase: Phase) -> bool {
        self.left_phases.contains(&phase)
    }

    /// Whether Kyverno has no part in a policy any more.
    pub fn is_complete(&self) -> bool {
        let is_gone = |webhook: &Arc<KyvernoWebhook>| webhook.mutator() == Mutator::Usher;
        self.left_phases.is_empty() && self.standby.as_ref().is_none_or(is_gone)
    }
}

/// Who makes the mutations of Kyverno's policies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mutator {
    Kyverno,
    Usher,
    /// Kyverno may or may not have seen a request.
    Changing,
}

/// Whether Kyverno's mutating webhook was last seen registered, and since when.
#[derive(Debug, Default)]
pub struct KyvernoWebhook(Mutex<Option<(bool, Instant)>>);

impl KyvernoWebhook {
    /// `configuration` is null if there is none.
    pub fn observe(&self, configuration: Json<'_>) {
        let is_registered = !configuration.at("webhooks").items().is_empty();
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if seen.is_none_or(|(was, _)| was != is_registered) {
            *seen = Some((is_registered, Instant::now()));
        }
    }

    pub(crate) fn mutator(&self) -> Mutator {
        match *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some((true, since)) if since.elapsed() > CHANGING => Mutator::Kyverno,
            Some((false, since)) if since.elapsed() > CHANGING => Mutator::Usher,
            _ => Mutator::Changing,
        }
    }
}
