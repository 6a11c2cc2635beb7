//! What the operator has set that holds for all dialects.

use std::sync::Arc;

use usher_core::dialect::Mode;
use usher_core::json::Json;
use usher_core::lookup::AllowList;
use usher_core::program::Phase;
use usher_expr::selector::Requirement;

use super::Registry;

/// All that linking depends on besides the documents.
#[derive(Clone, Default)]
pub struct Settings {
    /// The dialects, each with its own settings.
    pub dialects: Registry,
    /// What the policies are linked for.
    pub mode: Mode,
    /// See [`Linking::phases`](usher_core::dialect::Linking::phases).
    pub phases: Option<&'static [Phase]>,
    /// The policies, as `name`, `namespace/name` or `*`, that the break-glass switch makes audit-only.
    pub audit_only: Vec<String>,
    /// The memory that the stored policies of one namespace may take together. Absent for no limit.
    pub namespace_policy_bytes: Option<usize>,
    /// Whether a namespaced policy is held against the rights of the user who writes it.
    pub checks_authors: bool,
    /// The services that such a policy may be written to call.
    pub namespaced_services: Option<Arc<dyn AllowList>>,
    /// The stored policies that usher does not load.
    pub left_policies: LeftPolicies,
}

/// Selects by their labels the stored policies that are another engine's. By default, none.
#[derive(Clone, Default)]
pub struct LeftPolicies(pub Vec<Requirement>);

impl LeftPolicies {
    /// Whether `policy` is one of them.
    pub fn contains(&self, policy: Json<'_>) -> bool {
        let labels = policy.at_path(&["metadata", "labels"]);
        let is_met = |it: &Requirement| it.admits(labels.at(&it.key).as_str());
        !self.0.is_empty() && self.0.iter().all(is_met)
    }
}
