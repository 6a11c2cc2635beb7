//! How the webhook hands the rules that a request triggers to the controller that runs them.

use std::pin::Pin;
use std::sync::Arc;

use usher_core::json::OwnedJson;
use usher_core::policy::Policy;

/// A request that is about to be allowed, and that triggers rules.
pub struct Admitted {
    pub request: OwnedJson,
    pub rules: Vec<Triggered>,
}

/// A rule that a request triggers.
pub struct Triggered {
    pub policy: Arc<Policy>,
    pub rule: String,
    /// Whether the sender is excluded from the policy, so that the rule must not run.
    pub is_excluded: bool,
}

/// Makes sure that the work which follows from a request is done.
pub trait Recorder: Send + Sync {
    fn record(
        &self,
        admitted: Admitted,
    ) -> Pin<Box<dyn Future<Output = Result<(), String>> + Send + '_>>;
}
