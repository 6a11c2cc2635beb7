//! What the author of a policy may read, as SubjectAccessReviews tell. What they do not tell is
//! refused.

use std::cell::RefCell;

use foldhash::HashMap;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::cluster::{ApiError, Cluster, Resource};
use crate::model::json::Json;
use crate::model::permission::Permission;

/// A right that a preview needs.
pub type Access = Permission;

impl Access {
    /// What the API server would check for a GET of a path and query. Nothing for a watch, or for a
    /// path that it might read in another way.
    pub fn of_address(address: &str) -> Option<Self> {
        let (path, query) = address.split_once('?').unwrap_or((address, ""));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy();
        let segments = Vec::from_iter(path.strip_prefix('/')?.split('/').map(decode));
        let segments = Vec::from_iter(segments.iter().map(|segment| &**segment));
        let is_odd = |it: &&str| matches!(*it, "" | "." | "..") || it.contains(['/', '%']);
        if segments.iter().any(is_odd) || query.split('&').any(|it| decode(it).starts_with("watch"))
        {
            return None;
        }
        let (group, rest) = match segments[..] {
            ["api", _, ref rest @ ..] if !rest.is_empty() => ("", rest),
            ["apis", group, _, ref rest @ ..] if !rest.is_empty() => (group, rest),
            _ => {
                let resource = format!("/{}", segments.join("/"));
                return Some(Self { verb: "get", resource, ..Self::default() });
            }
        };
        let (namespace, rest) = match rest {
            ["watch" | "proxy", ..] => return None,
            ["namespaces", name] | ["namespaces", name, "status" | "finalize", ..] => (*name, rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        match *rest {
            [resource] => Some(Self::list(group, resource, namespace)),
            [resource, name] => Some(Self::get(group, resource, namespace, name)),
            [resource, name, part] => Some(Self {
                subresource: part.to_owned(),
                ..Self::get(group, resource, namespace, name)
            }),
            _ => None,
        }
    }

    /// The rights that each show at least as much, the widest first. One review can so answer many.
    fn ladder(&self) -> Vec<Self> {
        let is_listed = self.verb != "create" && self.subresource.is_empty() && !self.is_path();
        let lists = ["", &self.namespace].map(|it| Self::list(&self.group, &self.resource, it));
        let mut ladder = Vec::from_iter(lists.into_iter().filter(|_| is_listed));
        ladder.push(self.clone());
        ladder.dedup();
        ladder
    }
}

pub struct Rights<'r> {
    cluster: &'r Cluster,
    user: Json<'r>,
    known: RefCell<HashMap<Access, bool>>,
}

impl<'r> Rights<'r> {
    pub fn new(cluster: &'r Cluster, user: Json<'r>) -> Self {
        Self { cluster, user, known: RefCell::default() }
    }

    /// Nothing if that is yet to be asked.
    pub fn knows(&self, access: &Access) -> Option<bool> {
        let known = self.known.borrow();
        let mut answers = access.ladder().into_iter().map(|step| known.get(&step).copied());
        answers.find(|answer| *answer != Some(false)).unwrap_or(Some(false))
    }

    pub async fn allow(&self, access: &Access) -> Result<bool, ApiError> {
        for step in access.ladder() {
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
            let told = |it: Access| format!("{it} in '{}' '{}'", it.namespace, it.name);
            assert_eq!(Access::of_address(address).map(told).as_deref(), expected, "{address}");
        }
    }
}
