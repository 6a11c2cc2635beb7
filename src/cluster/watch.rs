//! Follows every object of one kind for as long as the process lives, through restarts of the API
//! server and through the kind's definition coming and going.
//!
//! A kind counts as empty only when discovery says that it is not served. Any other failure
//! reports nothing, so the reader keeps what it last knew.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, PartialObjectMeta};
use kube::runtime::watcher::{self, Event};
use serde::de::DeserializeSeed;

use super::backoff::Backoff;
use super::{Cluster, Definitions, Resource};
use crate::model::json::{Arena, InArena, Json, OwnedJson};
use crate::model::kinds::plural;
use crate::model::policy::PolicyKind;

/// How long one watch request lasts.
pub const WATCH_SECONDS: u32 = 60;
/// Short, since policies that changed meanwhile are not in force until the watch is back.
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// How often to ask discovery about an absent kind, besides watching for its definition.
const REDISCOVER: Duration = Duration::from_secs(60);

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
    backoff: Backoff,
}

impl Cluster {
    /// Reports the changes to a custom kind, in the first of its versions that is served. It never
    /// returns.
    pub async fn watch<F: Future<Output = ()>>(
        &self,
        &PolicyKind { group, versions, kind, .. }: &PolicyKind,
        mut definitions: Definitions,
        report: impl Fn(Change) -> F,
    ) {
        let mut watch = Watch::new(&self.client, group, kind, report);
        let definition = format!("{}.{group}", plural(kind));
        let (mut absent, mut establishing) = (false, Backoff::up_to(REDISCOVER));
        loop {
            let seen = definitions.version_of(&definition);
            match watch.discover(versions, absent && seen.is_none()).await {
                Ok(Some(resource)) => {
                    absent = false;
                    establishing.reset();
                    let api = Api::<DynamicObject>::all_with(self.client.clone(), &resource);
                    watch.follow(api, config(), &resource).await;
                    watch.backoff.after(Some(404)).await;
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
                    // Discovery lags behind a new definition.
                    let pause = if seen.is_some() { establishing.next_pause() } else { REDISCOVER };
                    let change = definitions.change(&definition, seen.as_ref());
                    if tokio::time::timeout(pause, change).await.is_ok() {
                        establishing.reset();
                    }
                }
                Err(error) => {
                    watch.failed(&error).await;
                    watch.backoff.after(api_status(&error)).await;
                }
            }
        }
    }

    /// Reports the changes to objects of a built-in kind, which need not exist. It never returns.
    pub async fn watch_selection<F: Future<Output = ()>>(
        &self,
        Selection { resource: of, kind, config }: &Selection,
        report: impl Fn(Change) -> F,
    ) {
        let mut watch = Watch::new(&self.client, &of.group, kind, report);
        let (api, resource) = of.api(self.client.clone(), kind);
        loop {
            watch.follow(api.clone(), config.clone(), &resource).await;
            watch.backoff.after(Some(404)).await;
        }
    }

    /// The same with only the metadata of each object, of those that have the `labels`.
    pub async fn watch_metadata<F: Future<Output = ()>>(
        &self,
        of: Resource,
        kind: &str,
        labels: &str,
        report: impl Fn(Change) -> F,
    ) {
        let mut watch = Watch::new(&self.client, &of.group, kind, report);
        watch.backoff = Backoff::up_to(REDISCOVER);
        let (_, resource) = of.api(self.client.clone(), kind);
        let api = Api::<PartialObjectMeta<DynamicObject>>::all_with(self.client.clone(), &resource);
        loop {
            watch.follow(api.clone(), config().labels(labels), &resource).await;
            watch.backoff.after(Some(404)).await;
        }
    }
}

/// What a watch yields.
trait Watched:
    kube::Resource + Clone + std::fmt::Debug + serde::de::DeserializeOwned + Send + 'static
{
    fn into_object(self) -> DynamicObject;
}

impl Watched for DynamicObject {
    fn into_object(self) -> DynamicObject {
        self
    }
}

impl Watched for PartialObjectMeta<DynamicObject> {
    fn into_object(self) -> DynamicObject {
        DynamicObject { types: None, metadata: self.metadata, data: serde_json::json!({}) }
    }
}

/// Some of the objects of a resource.
pub struct Selection {
    resource: Resource,
    kind: String,
    config: watcher::Config,
}

impl Selection {
    pub fn named(resource: Resource, kind: &str, name: &str) -> Self {
        Self {
            resource,
            kind: kind.to_owned(),
            config: config().fields(&format!("metadata.name={name}")),
        }
    }

    pub fn labelled(resource: Resource, kind: &str, selector: String) -> Self {
        Self { resource, kind: kind.to_owned(), config: config().labels(&selector) }
    }
}

impl Resource {
    pub(super) fn api(
        &self,
        client: kube::Client,
        kind: &str,
    ) -> (Api<DynamicObject>, ApiResource) {
        let kind = GroupVersionKind::gvk(&self.group, &self.version, kind);
        let resource = ApiResource::from_gvk_with_plural(&kind, &self.plural);
        let api = match &*self.namespace {
            "" => Api::all_with(client, &resource),
            namespace => Api::namespaced_with(client, namespace, &resource),
        };
        (api, resource)
    }
}

pub fn config() -> watcher::Config {
    watcher::Config::default().timeout(WATCH_SECONDS).page_size(250)
}

impl<'w, F: Fn(Change) -> R, R: Future<Output = ()>> Watch<'w, F> {
    fn new(client: &'w kube::Client, group: &'w str, kind: &'w str, report: F) -> Self {
        Self { client, group, kind, report, failure: None, backoff: Backoff::up_to(LONGEST_RETRY) }
    }

    async fn discover(
        &self,
        versions: &[&str],
        known_absent: bool,
    ) -> Result<Option<ApiResource>, kube::Error> {
        let groups = self.client.list_api_groups().await?.groups;
        if known_absent && groups.iter().all(|group| group.name != self.group) {
            return Ok(None);
        }
        // A server that is starting leaves groups out of its list, but answers 503 for each of
        // their versions. So the known versions are asked for whether or not they are listed.
        let mut candidates: Vec<String> = versions.iter().map(ToString::to_string).collect();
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
        match self.first_served(&candidates).await? {
            // The kind may have been established after its preferred version was asked for.
            Some(found) if candidates.first() != Some(&found.version) => {
                self.first_served(&candidates).await
            }
            found => Ok(found),
        }
    }

    async fn first_served(&self, versions: &[String]) -> Result<Option<ApiResource>, kube::Error> {
        for version in versions {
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
                let kind = GroupVersionKind::gvk(self.group, version, self.kind);
                return Ok(Some(ApiResource::from_gvk_with_plural(&kind, &found.name)));
            }
        }
        Ok(None)
    }

    /// Returns when the resource is no longer served.
    async fn follow(
        &mut self,
        api: Api<impl Watched>,
        config: watcher::Config,
        resource: &ApiResource,
    ) {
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
                    Some(Change::Applied(to_json(object.into_object(), resource)))
                }
                Ok(Some(Ok(Event::Delete(object)))) => {
                    Some(Change::Deleted(to_json(object.into_object(), resource)))
                }
                Ok(Some(Err(error))) => {
                    match status_code(&error) {
                        Some(404) => return,
                        // The watcher relists by itself.
                        Some(410) => {}
                        status => {
                            self.failed(&error).await;
                            self.backoff.after(status).await;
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
        self.backoff.reset();
        if self.failure.take().is_some() {
            tracing::info!(group = self.group, kind = self.kind, "watching again");
            (self.report)(Change::Healthy(true)).await;
        }
    }
}

fn api_status(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

pub fn status_code(error: &watcher::Error) -> Option<u16> {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => api_status(error),
        watcher::Error::WatchError(status) => Some(status.code),
        _ => None,
    }
}

/// The object with its type, which the items of a list may lack, and without managed fields.
pub fn to_json(mut object: DynamicObject, resource: &ApiResource) -> OwnedJson {
    object.metadata.managed_fields = None;
    let arena = Arena::new();
    // Neither step can fail on what was itself read from JSON.
    let json = serde_json::to_value(&object).and_then(|value| InArena(&arena).deserialize(value));
    let json =
        json.unwrap_or_default().with(&arena, "apiVersion", Json::String(&resource.api_version));
    OwnedJson::new(json.with(&arena, "kind", Json::String(&resource.kind)))
}
