//! Whether a request to a subresource was carried out. Only its parent can show that.

use jiff::Timestamp;
use serde_json::{Value, json};
use usher_core::reference::Reference;

use super::Term;
use super::landing::{Landing, SETTLED};
use super::record::{NO_VERSION, Request};
use crate::cluster::{ApiError, Resource, text_at};

/// How far the API server's clock may be behind usher's, in seconds.
const CLOCK_SKEW: i64 = 10;

impl Term<'_> {
    /// A request counts as stored if it leaves no trace, as a connection, or if usher may not look.
    pub async fn landing_in_parent(
        &self,
        trigger: &Reference,
        replaced: &str,
        request: &Request,
    ) -> Result<Landing, ApiError> {
        let review: Value = serde_json::from_str(&request.review).unwrap_or_default();
        let [group, version, plural] = ["group", "version", "resource"]
            .map(|key| text_at(&review, &format!("/resource/{key}")));
        let parents = Resource::new(group, version, plural, &trigger.namespace);
        // A request about a Namespace has its name for a namespace.
        let is_namespace = (group, plural) == ("", "namespaces");
        let parents =
            if is_namespace { Resource::new(group, version, plural, "") } else { parents };
        let parent = Parent { term: self, resource: parents, trigger, request };
        let landing = match (&*request.operation, (group, plural), text_at(&review, "/subResource"))
        {
            ("UPDATE", _, below) if replaced != NO_VERSION => parent.updated(below, replaced).await,
            ("CREATE", ("", "pods"), "eviction") => parent.evicted().await,
            ("CREATE", ("", "pods"), "binding") => {
                parent.bound(text_at(&review, "/object/target/name")).await
            }
            _ => Ok(Landing::Stored),
        };
        match landing {
            Err(error) if error.code == Some(403) => Ok(Landing::Stored),
            landing => landing,
        }
    }
}

/// The object that a request to a subresource is about.
struct Parent<'p> {
    term: &'p Term<'p>,
    resource: Resource,
    trigger: &'p Reference,
    request: &'p Request,
}

impl Parent<'_> {
    async fn live(&self) -> Result<Option<Value>, ApiError> {
        self.term.install.cluster.find(&self.resource, &self.trigger.name).await
    }

    async fn updated(&self, subresource: &str, replaced: &str) -> Result<Landing, ApiError> {
        let cluster = &self.term.install.cluster;
        let request = self.request;
        // A custom kind may keep its replicas in any field.
        let is_custom_scale = subresource == "scale" && self.resource.group.contains('.');
        let live = if is_custom_scale {
            match cluster.find_part(&self.resource, &self.trigger.name, subresource).await {
            Err(error) if error.code == Some(403) => self.live().await?,
            scale => scale?.map(|scale| {
                json!({"metadata": scale.get("metadata"), "spec": {"replicas": scale.pointer("/spec/replicas").unwrap_or(&json!(0))}})
            }),
        }
        } else {
            self.live().await?
        };
        let hides_replicas =
            |live: &Value| is_custom_scale && live.pointer("/spec/replicas").is_none();
        match live.as_ref().map(|live| (request.landing(replaced, Some(live)), live)) {
            Some((Landing::Overtaken, live)) if hides_replicas(live) => Ok(Landing::Stored),
            Some((landing @ (Landing::Stored | Landing::Awaited), _)) => Ok(landing),
            Some((Landing::Overtaken | Landing::Denied, _)) | None => {
                let versions = self.term.versions(&self.resource, self.trigger, replaced).await?;
                Ok(match versions.as_deref() {
                    Some([next, ..]) if request.shows_in(next) => Landing::Stored,
                    Some([_, ..]) => Landing::Denied,
                    None if live.is_none() => Landing::Stored,
                    Some([]) | None => Landing::Overtaken,
                })
            }
        }
    }

    /// The API server gives a Pod a condition before it evicts it.
    async fn evicted(&self) -> Result<Landing, ApiError> {
        let admitted = i64::try_from(self.request.time / 1000).unwrap_or(0);
        let marked_at = |pod: &Value| {
            let conditions = pod.pointer("/status/conditions")?.as_array()?;
            let mark =
                conditions.iter().find(|it| text_at(it, "/reason") == "EvictionByEvictionAPI")?;
            text_at(mark, "/lastTransitionTime").parse().ok().map(Timestamp::as_second)
        };
        if self.live().await?.is_some_and(|pod| marked_at(&pod).is_some()) {
            return Ok(Landing::Stored);
        }
        if self.request.age() < SETTLED {
            return Ok(Landing::Awaited);
        }
        let is_evicted = match self.term.versions(&self.resource, self.trigger, NO_VERSION).await? {
            Some(versions) => {
                versions.iter().filter_map(marked_at).any(|at| at >= admitted - CLOCK_SKEW)
            }
            None => self.live().await?.is_none(),
        };
        Ok(if is_evicted { Landing::Stored } else { Landing::Awaited })
    }

    async fn bound(&self, node: &str) -> Result<Landing, ApiError> {
        let is_bound = self.live().await?.is_none_or(|pod| text_at(&pod, "/spec/nodeName") == node);
        Ok(if is_bound { Landing::Stored } else { Landing::Awaited })
    }
}
