//! One watch on CustomResourceDefinitions, which tells others when to ask discovery again.
//!
//! It is only a hint. Without it, a new kind is found by the next periodic discovery.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use usher_core::json::Json;
use usher_engine::reflector::{Store, Update};

use super::backoff::Backoff;
use super::list_watch::ListWatch;
use super::{Change, Cluster, Resource, Selection};

/// The resource version and the uid of each definition, by name.
type Versions = BTreeMap<String, (String, String)>;

/// The CustomResourceDefinitions that the cluster has. It knows none until the first list has ended.
#[derive(Clone)]
pub struct Definitions(watch::Receiver<Store<Versions>>);

fn entry<'s>(store: &'s Store<Versions>, name: &str) -> Option<&'s (String, String)> {
    store.current()?.get(name)
}

impl Definitions {
    pub(super) fn version_of(&self, name: &str) -> Option<String> {
        Some(entry(&self.0.borrow(), name)?.0.clone())
    }

    pub fn uid_of(&self, name: &str) -> Option<String> {
        Some(entry(&self.0.borrow(), name)?.1.clone())
    }

    pub fn contains(&self, name: &str) -> bool {
        entry(&self.0.borrow(), name).is_some()
    }

    pub async fn any_change(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Returns once the definition is no longer at `seen`.
    pub(super) async fn change(&mut self, name: &str, seen: Option<&String>) {
        let differs = |store: &_| entry(store, name).map(|(version, _)| version) != seen;
        if self.0.wait_for(differs).await.is_err() {
            std::future::pending().await
        }
    }
}

impl Cluster {
    /// The definitions, and the task that follows them, which never ends.
    pub fn definitions(&self) -> (Definitions, impl Future<Output = ()> + use<>) {
        let (sender, receiver) = watch::channel(Store::default());
        (Definitions(receiver), follow(self.clone(), sender))
    }
}

fn version_and_uid(definition: Json<'_>) -> (String, String) {
    ["resourceVersion", "uid"].map(|key| definition.at("metadata").at(key).text().to_owned()).into()
}

async fn follow(cluster: Cluster, versions: watch::Sender<Store<Versions>>) {
    let resource = Resource::new("apiextensions.k8s.io", "v1", "customresourcedefinitions", "");
    let selection = Selection::all(resource, "CustomResourceDefinition").metadata_only();
    let has_watched = AtomicBool::new(false);
    let report = |change| {
        has_watched.fetch_or(matches!(change, Change::Healthy(true)), Ordering::Relaxed);
        versions.send_if_modified(|store| {
            store.apply_by_name(&change, version_and_uid) != Update::None
        });
        async {}
    };
    let mut definitions = ListWatch::new(&cluster, &selection);
    let mut backoff = Backoff::up_to(Duration::from_secs(60));
    let mut has_warned = false;
    loop {
        let error = definitions.follow(&report).await;
        if has_watched.swap(false, Ordering::Relaxed) {
            backoff.reset();
        }
        if error.code == Some(403) && !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(
                cause = error.message,
                "cannot watch definitions; a new policy kind may take a minute to be seen"
            );
        }
        // A server that is starting is soon of use again.
        tokio::time::sleep(backoff.pause_after(error.code.filter(|code| *code != 503))).await;
    }
}
