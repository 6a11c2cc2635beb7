//! One watch on CustomResourceDefinitions, which tells others when to ask discovery again.
//!
//! It is only a hint. Without it, a new kind is found by the next periodic discovery.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, PartialObjectMeta, ResourceExt};
use kube::runtime::watcher::{self, Event};
use tokio::sync::watch;

use super::Cluster;
use super::backoff::Backoff;
use super::watch::{config, status_code};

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
        (Definitions(receiver), follow(self.client.clone(), sender))
    }
}

async fn follow(client: kube::Client, versions: watch::Sender<Versions>) {
    let api = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(client);
    let mut events = pin!(watcher::watcher(api, config()));
    let (mut backoff, mut warned) = (Backoff::up_to(Duration::from_secs(60)), false);
    let mut listed = Versions::new();
    let entry = |definition: PartialObjectMeta<CustomResourceDefinition>| {
        let (version, uid) = (definition.resource_version(), definition.uid());
        [(definition.name_any(), (version.unwrap_or_default(), uid.unwrap_or_default()))]
    };
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(definition)) => listed.extend(entry(definition)),
            Ok(Event::InitDone) => drop(versions.send_replace(std::mem::take(&mut listed))),
            Ok(Event::Apply(definition)) => {
                backoff.reset();
                versions.send_modify(|versions| versions.extend(entry(definition)));
            }
            Ok(Event::Delete(definition)) => {
                versions.send_modify(|versions| drop(versions.remove(&definition.name_any())));
            }
            Err(error) => {
                let status = status_code(&error);
                if status == Some(403) && !std::mem::replace(&mut warned, true) {
                    tracing::warn!(
                        cause = error.to_string(),
                        "cannot watch definitions; a new policy kind may take a minute to be seen"
                    );
                }
                // A server that is starting or has lost its history is soon of use again.
                backoff.after(status.filter(|status| !matches!(status, 410 | 503))).await;
            }
        }
    }
}
