//! Follows every object of one kind for as long as the process lives, through restarts of the API
//! server and through the kind's definition coming and going.
//!
//! A kind counts as empty only when discovery says that it is not served. Any other failure
//! reports nothing, so the reader keeps what it last knew.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use serde_json::{Value, json};
use usher_core::kinds::ApiKind;
use usher_engine::reflector::{Store, Update};

use super::backoff::Backoff;
use super::list_watch::ListWatch;
use super::{ApiError, Change, Cluster, Definitions, Resource, Selection};
use crate::fair::lock;

/// Short, since policies that changed meanwhile are not in force until the watch is back.
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// How often to ask discovery about an absent kind, besides watching for its definition.
const REDISCOVER: Duration = Duration::from_secs(60);

/// Follows one kind, and sends [`Change::Healthy`] only when that changes.
struct Watch<'w, F> {
    cluster: &'w Cluster,
    group: &'w str,
    kind: &'w str,
    report: F,
    health: Mutex<Health>,
}

struct Health {
    /// The failure that was last logged, while it lasts.
    failure: Option<String>,
    backoff: Backoff,
}

impl Cluster {
    /// Reports the changes to a custom kind, in the first of its versions that is served. It never
    /// returns.
    pub async fn watch<F: Future<Output = ()>>(
        &self,
        api_kind: ApiKind<'_>,
        mut definitions: Definitions,
        report: impl Fn(Change) -> F,
    ) {
        let ApiKind { group, versions, kind, .. } = api_kind;
        let watch = Watch::new(self, group, kind, LONGEST_RETRY, report);
        let definition = api_kind.qualified_resource();
        let mut absent = false;
        let mut establishing = Backoff::up_to(REDISCOVER);
        loop {
            let seen = definitions.version_of(&definition);
            match watch.discover(versions, absent && seen.is_none()).await {
                Ok(Some(resource)) => {
                    absent = false;
                    establishing.reset();
                    watch.follow(&Selection::all(resource, kind)).await;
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
                Err(error) => watch.failed(&api_error(error)).await,
            }
        }
    }

    /// Reports the changes to objects of a built-in kind, which need not exist. It never returns.
    pub async fn watch_selection<F: Future<Output = ()>>(
        &self,
        selection: &Selection,
        report: impl Fn(Change) -> F,
    ) {
        self.watch_for_ever(selection, LONGEST_RETRY, report).await;
    }

    /// Gives `publish` all selected objects by name, after each list and each change. It never returns.
    pub async fn reflect(&self, selection: &Selection, publish: impl Fn(&BTreeMap<String, Value>)) {
        let store = Mutex::new(Store::default());
        let report = |change| {
            let mut store = lock(&store);
            if store.apply_by_name(&change, |object| json!(object)) != Update::None {
                store.current().into_iter().for_each(&publish);
            }
            async {}
        };
        self.watch_selection(selection, report).await;
    }

    /// As [`Self::watch_selection`] with only the metadata of each object, of those that have the
    /// `labels`.
    pub async fn watch_metadata<F: Future<Output = ()>>(
        &self,
        of: Resource,
        kind: &str,
        labels: &str,
        report: impl Fn(Change) -> F,
    ) {
        let selection = Selection::all(of, kind).with_labels(labels).metadata_only();
        self.watch_for_ever(&selection, REDISCOVER, report).await;
    }

    /// As [`Self::watch_selection`], for objects that no request depends on. A failure is tried again rarely.
    pub async fn watch_all<F: Future<Output = ()>>(
        &self,
        of: Resource,
        kind: &str,
        report: impl Fn(Change) -> F,
    ) {
        self.watch_for_ever(&Selection::all(of, kind), REDISCOVER, report).await;
    }

    async fn watch_for_ever<F: Future<Output = ()>>(
        &self,
        selection: &Selection,
        longest_retry: Duration,
        report: impl Fn(Change) -> F,
    ) {
        let Selection { resource, kind, .. } = selection;
        let watch = Watch::new(self, &resource.group, kind, longest_retry, report);
        loop {
            watch.follow(selection).await;
        }
    }
}

impl<'w, F: Fn(Change) -> R, R: Future<Output = ()>> Watch<'w, F> {
    fn new(
        cluster: &'w Cluster,
        group: &'w str,
        kind: &'w str,
        longest_retry: Duration,
        report: F,
    ) -> Self {
        let health = Health { failure: None, backoff: Backoff::up_to(longest_retry) };
        Self { cluster, group, kind, report, health: Mutex::new(health) }
    }

    fn health(&self) -> MutexGuard<'_, Health> {
        lock(&self.health)
    }

    async fn discover(
        &self,
        versions: &[&str],
        known_absent: bool,
    ) -> Result<Option<Resource>, kube::Error> {
        let groups = self.cluster.client.list_api_groups().await?.groups;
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

    async fn first_served(&self, versions: &[String]) -> Result<Option<Resource>, kube::Error> {
        for version in versions {
            let resources = match self
                .cluster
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
                return Ok(Some(Resource::new(self.group, version, &found.name, "")));
            }
        }
        Ok(None)
    }

    /// Returns a moment after the resource is found to be no longer served.
    async fn follow(&self, selection: &Selection) {
        let report = |change| async move {
            match change {
                Change::Healthy(_) => self.recovered().await,
                change => (self.report)(change).await,
            }
        };
        let mut objects = ListWatch::new(self.cluster, selection);
        loop {
            let error = objects.follow(&report).await;
            if error.code == Some(404) {
                return self.pause(error.code).await;
            }
            self.failed(&error).await;
        }
    }

    /// Reports a failure, and waits before the next attempt.
    async fn failed(&self, error: &ApiError) {
        let cause = &error.message;
        let earlier = self.health().failure.replace(cause.clone());
        if earlier.as_ref() != Some(cause) {
            let group = self.group;
            let kind = self.kind;
            tracing::warn!(group, kind, cause, "cannot watch; what was last seen stays in force");
            (self.report)(Change::Healthy(false)).await;
        }
        self.pause(error.code).await;
    }

    async fn pause(&self, status: Option<u16>) {
        let pause = self.health().backoff.pause_after(status);
        tokio::time::sleep(pause).await;
    }

    async fn recovered(&self) {
        self.health().backoff.reset();
        let failure = self.health().failure.take();
        if failure.is_some() {
            tracing::info!(group = self.group, kind = self.kind, "watching again");
            (self.report)(Change::Healthy(true)).await;
        }
    }
}

fn api_error(error: kube::Error) -> ApiError {
    let code = if let kube::Error::Api(status) = &error { Some(status.code) } else { None };
    ApiError { code, message: error.to_string() }
}
