//! Finds out by SubjectAccessReviews what the author of a policy may read. All else is refused.

use std::cell::RefCell;

use foldhash::HashMap;
use serde_json::Value;
use usher_core::json::Json;
use usher_core::permission::Permission;

use crate::cluster::{ApiError, Cluster, Resource};

/// A right that a preview needs.
pub type Access = Permission;

/// Asks the API server what one user may read, and remembers the answers.
pub struct AccessReviewer<'r> {
    cluster: &'r Cluster,
    user: Json<'r>,
    known: RefCell<HashMap<Access, bool>>,
}

impl<'r> AccessReviewer<'r> {
    pub fn new(cluster: &'r Cluster, user: Json<'r>) -> Self {
        Self { cluster, user, known: RefCell::default() }
    }

    /// Nothing if that is yet to be asked.
    pub fn knows(&self, access: &Access) -> Option<bool> {
        let known = self.known.borrow();
        let mut answers =
            access.at_least_as_wide().into_iter().map(|step| known.get(&step).copied());
        answers.find(|answer| *answer != Some(false)).unwrap_or(Some(false))
    }

    pub async fn allow(&self, access: &Access) -> Result<bool, ApiError> {
        for step in access.at_least_as_wide() {
            let known = self.known.borrow().get(&step).copied();
            let is_allowed = match known {
                Some(is_allowed) => is_allowed,
                None => self.review(&step).await?,
            };
            self.known.borrow_mut().insert(step, is_allowed);
            if is_allowed {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn review(&self, access: &Access) -> Result<bool, ApiError> {
        let reviews = Resource::new("authorization.k8s.io", "v1", "subjectaccessreviews", "");
        let answer = self.cluster.create(&reviews, &access.review(self.user)).await?;
        Ok(answer.pointer("/status/allowed") == Some(&Value::Bool(true)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_needs_the_right_that_the_api_server_would_check() {
        for (address, expected) in [
            ("/api/v1/secrets?labelSelector=a", Some("list secrets in '' ''")),
            ("/api/v1/namespaces", Some("list namespaces in '' ''")),
            ("/api/v1/namespaces/a", Some("get namespaces in 'a' 'a'")),
            ("/api/v1/namespaces/a/status", Some("get namespaces/status in 'a' 'a'")),
            ("/api/v1/namespaces/a/%73ecrets/b", Some("get secrets in 'a' 'b'")),
            ("/api/v1/namespaces/a/pods/b/log", Some("get pods/log in 'a' 'b'")),
            ("/apis/apps/v1/namespaces/a/deployments", Some("list deployments.apps in 'a' ''")),
            ("/apis/apps/v1", Some("get /apis/apps/v1 in '' ''")),
            ("/metrics", Some("get /metrics in '' ''")),
            ("/api/v1/pods?%77atch=1", None),
            ("/api/v1/watch/pods", None),
            ("/api/v1/namespaces/a/../b/pods", None),
            ("/api/v1/nodes/a/proxy/logs", None),
        ] {
            let describe = |it: Access| format!("{it} in '{}' '{}'", it.namespace, it.name);
            assert_eq!(Access::of_address(address).map(describe).as_deref(), expected, "{address}");
        }
    }
}
