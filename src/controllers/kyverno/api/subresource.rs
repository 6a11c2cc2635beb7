//! Whether a request to a subresource was carried out. Only its parent can show that.

use jiff::Timestamp;
use serde_json::{Value, json};
use usher_core::reference::Reference;

use super::client::Client;
use crate::cluster::{ApiError, Resource, text_at};
use crate::controllers::kyverno::decide::write_outcome::{USUAL_WRITE_TIME, WriteOutcome};
use crate::controllers::kyverno::record::generate_request::{NO_VERSION, RecordedRequest};

/// How far the API server's clock may be behind usher's, in seconds.
const CLOCK_SKEW: i64 = 10;

/// A request counts as stored if it leaves no trace, as a connection, or if usher may not look.
pub async fn write_outcome(
    client: &Client,
    trigger: &Reference,
    replaced: &str,
    request: &RecordedRequest,
) -> Result<WriteOutcome, ApiError> {
    let review: Value = serde_json::from_str(&request.review).unwrap_or_default();
    let [group, version, plural] =
        ["group", "version", "resource"].map(|key| text_at(&review, &format!("/resource/{key}")));
    let parents = Resource::new(group, version, plural, &trigger.namespace);
    // A request about a Namespace has its name for a namespace.
    let is_namespace = (group, plural) == ("", "namespaces");
    let parents = if is_namespace { Resource::new(group, version, plural, "") } else { parents };
    let parent = Parent { client, resource: parents, trigger, request };
    let outcome = match (&*request.operation, (group, plural), text_at(&review, "/subResource")) {
        ("UPDATE", _, below) if replaced != NO_VERSION => parent.updated(below, replaced).await,
        ("CREATE", ("", "pods"), "eviction") => parent.evicted().await,
        ("CREATE", ("", "pods"), "binding") => {
            parent.bound(text_at(&review, "/object/target/name")).await
        }
        _ => Ok(WriteOutcome::Stored),
    };
    match outcome {
        Err(error) if error.code == Some(403) => Ok(WriteOutcome::Stored),
        outcome => outcome,
    }
}

/// The object that a request to a subresource is about.
struct Parent<'p> {
    client: &'p Client,
    resource: Resource,
    trigger: &'p Reference,
    request: &'p RecordedRequest,
}

impl Parent<'_> {
    async fn live(&self) -> Result<Option<Value>, ApiError> {
        self.client.install.cluster.find(&self.resource, &self.trigger.name).await
    }

    async fn updated(&self, subresource: &str, replaced: &str) -> Result<WriteOutcome, ApiError> {
        let cluster = &self.client.install.cluster;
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
        match live.as_ref().map(|live| (WriteOutcome::of(request, replaced, Some(live)), live)) {
            Some((WriteOutcome::Superseded, live)) if hides_replicas(live) => {
                Ok(WriteOutcome::Stored)
            }
            Some((outcome @ (WriteOutcome::Stored | WriteOutcome::Pending), _)) => Ok(outcome),
            Some((WriteOutcome::Superseded | WriteOutcome::Denied, _)) | None => {
                let versions = self.client.versions(&self.resource, self.trigger, replaced).await?;
                Ok(match versions.as_deref() {
                    Some([next, ..]) if request.shows_in(next) => WriteOutcome::Stored,
                    Some([_, ..]) => WriteOutcome::Denied,
                    None if live.is_none() => WriteOutcome::Stored,
                    Some([]) | None => WriteOutcome::Superseded,
                })
            }
        }
    }

    /// The API server gives a Pod a condition before it evicts it.
    async fn evicted(&self) -> Result<WriteOutcome, ApiError> {
        let admitted = i64::try_from(self.request.time / 1000).unwrap_or(0);
        let marked_at = |pod: &Value| {
            let conditions = pod.pointer("/status/conditions")?.as_array()?;
            let mark =
                conditions.iter().find(|it| text_at(it, "/reason") == "EvictionByEvictionAPI")?;
            text_at(mark, "/lastTransitionTime").parse().ok().map(Timestamp::as_second)
        };
        if self.live().await?.is_some_and(|pod| marked_at(&pod).is_some()) {
            return Ok(WriteOutcome::Stored);
        }
        if self.request.age() < USUAL_WRITE_TIME {
            return Ok(WriteOutcome::Pending);
        }
        let is_evicted =
            match self.client.versions(&self.resource, self.trigger, NO_VERSION).await? {
                Some(versions) => {
                    versions.iter().filter_map(marked_at).any(|at| at >= admitted - CLOCK_SKEW)
                }
                None => self.live().await?.is_none(),
            };
        Ok(if is_evicted { WriteOutcome::Stored } else { WriteOutcome::Pending })
    }

    async fn bound(&self, node: &str) -> Result<WriteOutcome, ApiError> {
        let is_bound = self.live().await?.is_none_or(|pod| text_at(&pod, "/spec/nodeName") == node);
        Ok(if is_bound { WriteOutcome::Stored } else { WriteOutcome::Pending })
    }
}
