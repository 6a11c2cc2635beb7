//! Whether a failed validation is enforced or audited, per policy, rule and namespace.

use usher_core::program::Context;

use super::fault::Result;
use super::selection::{any_matches, namespace_labels, selects};
use crate::spec::FailureAction;

impl FailureAction {
    /// The first override that applies decides.
    #[inline]
    pub fn enforces_for(&self, cx: &Context<'_>) -> Result<bool> {
        for entry in &self.overrides {
            if !entry.namespaces.is_empty() && !any_matches(&entry.namespaces, cx.request.namespace)
            {
                continue;
            }
            if entry.selector.as_ref().map_or(Ok(true), |selector| {
                namespace_labels(cx).map(|labels| selects(selector, labels))
            })? {
                return Ok(entry.enforces);
            }
        }
        Ok(self.enforces)
    }
}
