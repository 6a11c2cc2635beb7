//! One of the two webhook configurations: what is stored, and writing what should be.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::cluster::{ApiError, Resource, Selection};
use crate::controllers::install::{Install, Objects, overlay};
use crate::controllers::{Latest, latest};
use crate::model::program::Phase;

const GROUP: &str = "admissionregistration.k8s.io";
/// The least time between two writes of the same, against a controller that undoes each.
const REWRITE: Duration = Duration::from_secs(1);
/// An uninstall deletes the configuration just before the rights to make it again.
const RECREATE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Configuration {
    pub phase: Phase,
    pub stored: Latest<Objects>,
    resource: Resource,
    name: String,
    kind: &'static str,
    last_seen: Option<Instant>,
    last_write: Option<Write>,
}

#[derive(Clone)]
struct Write {
    at: Instant,
    sent: Vec<Value>,
    /// What the API server made of that, with any defaults of a later version of it.
    accepted: Result<Vec<Value>, String>,
}

/// Mutating configurations are called in the order of their names, and a shadow's must come first.
fn name(install: &Install, is_first: bool) -> String {
    format!("{}{}", if is_first { "0-" } else { "" }, install.options.name)
}

fn webhooks_of(object: &Value) -> &[Value] {
    object.get("webhooks").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

impl Configuration {
    pub fn follow(install: &Install, phase: Phase, tasks: &mut JoinSet<()>) -> Self {
        let kind = match phase {
            Phase::Mutate => "MutatingWebhookConfiguration",
            Phase::Validate | Phase::Background => "ValidatingWebhookConfiguration",
        };
        let resource = Resource::new(GROUP, "v1", &format!("{}s", kind.to_lowercase()), "");
        let name = name(install, install.share.shadow && phase == Phase::Mutate);
        let stored = install.follow(Selection::named(resource.clone(), kind, &name), tasks);
        Self { phase, stored, resource, name, kind, last_seen: None, last_write: None }
    }

    /// Empties the mutating configuration of the other mode, if this installation has been in that.
    pub async fn retire_other(&self, install: &Install) -> Result<(), ApiError> {
        let found =
            install.cluster.get(&self.resource, &name(install, !install.share.shadow)).await;
        match found {
            Ok(Some(mut other)) if !webhooks_of(&other).is_empty() => {
                overlay(&mut other, json!({"webhooks": []}));
                install.cluster.update(&self.resource, &other).await.map(drop)
            }
            Err(error) if error.code != Some(403) => Err(error),
            _ => Ok(()),
        }
    }

    /// Absent until it is known whether there is a configuration.
    pub fn webhooks(&self) -> Option<Vec<Value>> {
        Some(latest(&self.stored)?.values().flat_map(webhooks_of).cloned().collect())
    }

    /// Makes `change` to each stored webhook, and writes them if that has changed any.
    pub async fn edit(&self, install: &Install, change: fn(&mut Value)) -> Result<(), ApiError> {
        let stored = latest(&self.stored).and_then(|stored| stored.values().next().cloned());
        let Some(mut object) = stored else { return Ok(()) };
        let mut webhooks = webhooks_of(&object).to_vec();
        webhooks.iter_mut().for_each(change);
        if webhooks == webhooks_of(&object) {
            return Ok(());
        }
        overlay(&mut object, json!({"webhooks": webhooks}));
        match install.cluster.update(&self.resource, &object).await {
            Err(error) if !error.is_outdated() => Err(error),
            _ => Ok(()),
        }
    }

    /// Writes `wanted` unless it is stored, or was written a moment ago.
    pub async fn reconcile(&mut self, install: &Install, wanted: Vec<Value>) -> Result<(), String> {
        let stored = latest(&self.stored).and_then(|stored| stored.values().next().cloned());
        let last = self.last_write.as_ref().filter(|last| last.sent == wanted);
        let accepted = last.and_then(|last| last.accepted.as_ref().ok()).unwrap_or(&wanted);
        let annotations = json!({"metadata": {"annotations": install.options.annotations}});
        if let Some(stored) = &stored {
            self.last_seen = Some(Instant::now());
            let annotation = |key| stored.pointer("/metadata/annotations")?.get(key)?.as_str();
            let mut annotations = install.options.annotations.iter();
            if webhooks_of(stored) == accepted
                && annotations.all(|(key, value)| annotation(key) == Some(value))
            {
                return Ok(());
            }
        } else if self.last_seen.is_some_and(|seen| seen.elapsed() < RECREATE) {
            return Ok(());
        }
        if let Some(last) = last.filter(|last| last.at.elapsed() < REWRITE) {
            return last.accepted.clone().map(drop);
        }
        let mut changes = json!({"webhooks": wanted});
        overlay(&mut changes, annotations);
        let accepted = match self.write(install, stored, changes).await {
            // The watch is about to tell what is stored now.
            Err(error) if error.is_outdated() => Ok(wanted.clone()),
            Err(error) => Err(error.to_string()),
            Ok(written) => {
                tracing::info!(kind = self.kind, webhooks = wanted.len(), "registered");
                Ok(webhooks_of(&written).to_vec())
            }
        };
        let result = accepted.clone().map(drop);
        self.last_write = Some(Write { at: Instant::now(), sent: wanted, accepted });
        result
    }

    async fn write(
        &self,
        install: &Install,
        stored: Option<Value>,
        changes: Value,
    ) -> Result<Value, ApiError> {
        let exists = stored.is_some();
        let typed = || json!({"apiVersion": format!("{GROUP}/v1"), "kind": self.kind});
        let mut object = stored.unwrap_or_else(typed);
        overlay(&mut object, json!({"metadata": install.metadata(&self.name).await?}));
        overlay(&mut object, changes);
        match exists {
            true => install.cluster.update(&self.resource, &object).await,
            false => install.cluster.apply(&self.resource, &object).await,
        }
    }
}
