//! Follows every object of one kind for as long as the process lives, through restarts of the API
//! server and through the kind's definition coming and going.
//!
//! A kind counts as empty only when discovery says that it is not served. Any other failure
//! reports nothing, so the reader keeps what it last knew.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, PartialObjectMeta};
use kube::runtime::watcher::{self, Event};
use serde::de::DeserializeSeed;

use super::Cluster;
use crate::model::json::{Arena, InArena, Json, OwnedJson};
use crate::model::kinds::plural;

/// How long one watch request lasts.
pub const WATCH_SECONDS: u32 = 60;
/// Short, since policies that changed meanwhile are not in force until the watch is back.
const RETRY: Duration = Duration::from_millis(500);
/// How often to ask discovery about an absent kind, besides watching for its definition.
const REDISCOVER: Duration = Duration::from_secs(30);

pub enum Change {
    RelistStarted,
    /// An object as it now is, in a relist or after one.
    Applied(OwnedJson),
    RelistEnded,
    Deleted(OwnedJson),
    /// Whether the API server can be followed. Sent when that changes.
    Healthy(bool),
}

struct Watch<'w, F> {
    client: &'w kube::Client,
    group: &'w str,
    kind: &'w str,
    report: F,
    /// The failure that was last logged, while it lasts.
    failure: Option<String>,
}

impl Cluster {
    /// Reports the changes to a custom kind, in the first of `versions` that is served. It never
    /// returns.
    pub async fn watch<F: Future<Output = ()>>(
        &self,
        group: &str,
        versions: &[&str],
        kind: &str,
        report: impl Fn(Change) -> F,
    ) {
        let mut watch = Watch { client: &self.client, group, kind, report, failure: None };
        let mut absent = false;
        loop {
            match watch.discover(versions).await {
                Ok(Some(resource)) => {
                    absent = false;
                    watch.follow(&resource).await;
                }
                Ok(None) => {
                    watch.recovered().await;
                    if !std::mem::replace(&mut absent, true) {
                        tracing::info!(
                            group,
                            kind,
                            "the cluster does not serve this kind; waiting for it"
                        );
                        (watch.report)(Change::RelistStarted).await;
                        (watch.report)(Change::RelistEnded).await;
                    }
                    let _ = tokio::time::timeout(REDISCOVER, watch.definition_appears()).await;
                }
                Err(error) => watch.failed(&error).await,
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}

impl<F: Fn(Change) -> R, R: Future<Output = ()>> Watch<'_, F> {
    async fn discover(&self, versions: &[&str]) -> Result<Option<ApiResource>, kube::Error> {
        // A server that is starting leaves groups out of its list, but answers 503 for each of
        // their versions. So the known versions are asked for whether or not they are listed.
        let mut candidates: Vec<String> = versions.iter().map(ToString::to_string).collect();
        let groups = self.client.list_api_groups().await?.groups;
        let listed = groups
            .into_iter()
            .filter(|group| group.name == self.group)
            .flat_map(|group| group.versions);
        // An unknown version comes last: its objects are then broken policies, not missing ones.
        candidates.extend(
            listed
                .map(|served| served.version)
                .filter(|version| !versions.contains(&version.as_str())),
        );
        for version in candidates {
            let resources = match self
                .client
                .list_api_group_resources(&format!("{}/{version}", self.group))
                .await
            {
                Err(kube::Error::Api(status)) if status.code == 404 => continue,
                answer => answer?.resources,
            };
            if let Some(found) =
                resources.iter().find(|r| r.kind == self.kind && !r.name.contains('/'))
            {
                let kind = GroupVersionKind::gvk(self.group, &version, self.kind);
                return Ok(Some(ApiResource::from_gvk_with_plural(&kind, &found.name)));
            }
        }
        Ok(None)
    }

    /// Returns once the definition exists, or at once if usher may not watch for it.
    async fn definition_appears(&self) {
        let api = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(self.client.clone());
        let name = format!("metadata.name={}.{}", plural(self.kind), self.group);
        let mut events = pin!(watcher::watcher(api, watcher::Config::default().fields(&name)));
        while let Some(Ok(Event::Init | Event::InitDone | Event::Delete(_))) = events.next().await {
        }
    }

    /// Returns when the resource is no longer served.
    async fn follow(&mut self, resource: &ApiResource) {
        let api = Api::<DynamicObject>::all_with(self.client.clone(), resource);
        let config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(250);
        let mut events = pin!(watcher::watcher(api, config));
        loop {
            // The watcher resumes without a word, so silence after a failure is recovery.
            let event = match self.failure {
                Some(_) => tokio::time::timeout(Duration::from_secs(10), events.next()).await,
                None => Ok(events.next().await),
            };
            let change = match event {
                Err(_) => None,
                Ok(None) => return,
                Ok(Some(Ok(Event::Init))) => {
                    (self.report)(Change::RelistStarted).await;
                    continue;
                }
                Ok(Some(Ok(Event::InitDone))) => Some(Change::RelistEnded),
                Ok(Some(Ok(Event::InitApply(object) | Event::Apply(object)))) => {
                    Some(Change::Applied(to_json(object, resource)))
                }
                Ok(Some(Ok(Event::Delete(object)))) => {
                    Some(Change::Deleted(to_json(object, resource)))
                }
                Ok(Some(Err(error))) => {
                    match status_code(&error) {
                        Some(404) => return,
                        // The watcher relists by itself.
                        Some(410) => {}
                        _ => {
                            self.failed(&error).await;
                            tokio::time::sleep(RETRY).await;
                        }
                    }
                    continue;
                }
            };
            self.recovered().await;
            if let Some(change) = change {
                (self.report)(change).await;
            }
        }
    }

    async fn failed(&mut self, error: &(dyn std::error::Error + Sync)) {
        let cause = error.to_string();
        if self.failure.as_ref() != Some(&cause) {
            let (group, kind) = (self.group, self.kind);
            tracing::warn!(group, kind, cause, "cannot watch; what was last seen stays in force");
            self.failure = Some(cause);
            (self.report)(Change::Healthy(false)).await;
        }
    }

    async fn recovered(&mut self) {
        if self.failure.take().is_some() {
            tracing::info!(group = self.group, kind = self.kind, "watching again");
            (self.report)(Change::Healthy(true)).await;
        }
    }
}

fn status_code(error: &watcher::Error) -> Option<u16> {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
        | watcher::Error::WatchFailed(kube::Error::Api(status))
        | watcher::Error::WatchError(status) => Some(status.code),
        _ => None,
    }
}

/// The object with its type, which the items of a list may lack, and without managed fields.
fn to_json(mut object: DynamicObject, resource: &ApiResource) -> OwnedJson {
    object.metadata.managed_fields = None;
    let arena = Arena::new();
    // Neither step can fail on what was itself read from JSON.
    let json = serde_json::to_value(&object).and_then(|value| InArena(&arena).deserialize(value));
    let json =
        json.unwrap_or_default().with(&arena, "apiVersion", Json::String(&resource.api_version));
    OwnedJson::new(json.with(&arena, "kind", Json::String(&resource.kind)))
}
