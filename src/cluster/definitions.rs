//! One watch on CustomResourceDefinitions, which tells others when to ask discovery again.
//!
//! It is only a hint. Without it, a new kind is found by the next periodic discovery.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use usher_core::json::OwnedJson;

use super::backoff::Backoff;
use super::list_watch::ListWatch;
use super::{Change, Cluster, Resource, Selection};

/// The resource version and the uid of each definition, by name.
type Versions = BTreeMap<String, (String, String)>;

#[derive(Clone)]
pub struct Definitions(watch::Receiver<Versions>);

impl Definitions {
    pub(super) fn version_of(&self, name: &str) -> Option<String> {
        Some(self.0.borrow().get(name)?.0.clone())
    }

    pub fn uid_of(&self, name: &str) -> Option<String> {
        Some(self.0.borrow().get(name)?.1.clone())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.borrow().contains_key(name)
    }

    pub async fn any_change(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Returns once the definition is no longer at `seen`.
    pub(super) async fn change(&mut self, name: &str, seen: Option<&String>) {
        if self
            .0
            .wait_for(|versions| versions.get(name).map(|(version, _)| version) != seen)
            .await
            .is_err()
        {
            std::future::pending().await
        }
    }
}

impl Cluster {
    /// The definitions, and the task that follows them, which never ends.
    pub fn definitions(&self) -> (Definitions, impl Future<Output = ()> + use<>) {
        let (sender, receiver) = watch::channel(Versions::new());
        (Definitions(receiver), follow(self.clone(), sender))
    }
}

fn entry(definition: &OwnedJson) -> (String, (String, String)) {
    let field = |key| definition.get().at_path(&["metadata", key]).text().to_owned();
    (field("name"), (field("resourceVersion"), field("uid")))
}

/// `listed` holds what a list in progress has given.
fn apply(change: Change, listed: &mut Option<Versions>, versions: &watch::Sender<Versions>) {
    match (change, listed.as_mut()) {
        (Change::RelistStarted, _) => *listed = Some(Versions::new()),
        (Change::Applied(definition), Some(listed)) => listed.extend([entry(&definition)]),
        (Change::RelistEnded, _) => drop(versions.send_replace(listed.take().unwrap_or_default())),
        (Change::Applied(definition), None) => {
            versions.send_modify(|versions| versions.extend([entry(&definition)]));
        }
        (Change::Deleted(definition), _) => {
            versions.send_modify(|versions| drop(versions.remove(&entry(&definition).0)));
        }
        (Change::Healthy(_), _) => {}
    }
}

async fn follow(cluster: Cluster, versions: watch::Sender<Versions>) {
    let resource = Resource::new("apiextensions.k8s.io", "v1", "customresourcedefinitions", "");
    let selection = Selection::all(resource, "CustomResourceDefinition").metadata_only();
    let listed = Mutex::new(None);
    let has_watched = AtomicBool::new(false);
    let report = |change| {
        has_watched.fetch_or(matches!(change, Change::Healthy(true)), Ordering::Relaxed);
        apply(change, &mut listed.lock().unwrap_or_else(PoisonError::into_inner), &versions);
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
