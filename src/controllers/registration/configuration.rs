//! One of the two webhook configurations: what is stored, and writing what should be.

use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::Instant;
use usher_core::program::Phase;
use usher_core::reference::Reference;

use super::metadata::{self, Entry};
use crate::cluster::{ApiError, Resource, Selection, text_at};
use crate::controllers::install::{INSTANCE, Install, Objects, overlay};
use crate::controllers::{Latest, latest};

const GROUP: &str = "admissionregistration.k8s.io";
/// The least time between two writes of the same, against a controller that undoes each.
const REWRITE: Duration = Duration::from_secs(1);
/// An uninstall deletes the configuration just before the rights to make it again.
const RECREATE: Duration = Duration::from_secs(2);

/// A conflict that lasts longer shows that the watch is not reporting what is stored.
const WATCH_LAG: Duration = Duration::from_secs(5);

/// What usher writes of a configuration.
#[derive(Clone, PartialEq)]
pub struct Content {
    /// As JSON, since stored webhooks may have fields that k8s-openapi does not know.
    pub webhooks: Vec<Value>,
    pub metadata: Vec<Entry>,
}

/// The mutating or the validating configuration of this installation.
#[derive(Clone)]
pub struct Configuration {
    pub phase: Phase,
    pub stored: Latest<Objects>,
    resource: Resource,
    name: String,
    kind: &'static str,
    last_seen: Option<Instant>,
    last_write: Option<Write>,
    /// Since when every write has found another version than the watch has reported.
    outdated_since: Option<Instant>,
}

#[derive(Clone)]
struct Write {
    at: Instant,
    sent: Content,
    /// What the API server made of that, with any defaults of a later version of it.
    accepted: Result<Vec<Value>, ApiError>,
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
            Phase::Validate | Phase::Background | Phase::Cleanup => {
                "ValidatingWebhookConfiguration"
            }
        };
        let resource = Resource::new(GROUP, "v1", &format!("{}s", kind.to_lowercase()), "");
        let name = name(install, install.is_shadow && phase == Phase::Mutate);
        let stored = install.follow(Selection::named(resource.clone(), kind, &name), tasks);
        Self {
            phase,
            stored,
            resource,
            name,
            kind,
            last_seen: None,
            last_write: None,
            outdated_since: None,
        }
    }

    /// Empties the mutating configuration of the other mode, if this installation has been in that.
    pub async fn empty_other(&self, install: &Install) -> Result<(), ApiError> {
        let found = install.cluster.get(&self.resource, &name(install, !install.is_shadow)).await;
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
        let Some(mut object) = self.object() else { return Ok(()) };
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
    pub async fn reconcile(&mut self, install: &Install, wanted: Content) -> Result<(), ApiError> {
        let stored = self.object();
        let last = self.last_write.as_ref().filter(|last| last.sent == wanted);
        let accepted = last.and_then(|last| last.accepted.as_ref().ok());
        if let Some(stored) = &stored {
            self.last_seen = Some(Instant::now());
            if webhooks_of(stored) == accepted.unwrap_or(&wanted.webhooks)
                && has_metadata(stored, &wanted.metadata)
            {
                self.outdated_since = None;
                return Ok(());
            }
        } else if self.last_seen.is_some_and(|seen| seen.elapsed() < RECREATE) {
            return Ok(());
        }
        if let Some(last) = last.filter(|last| last.at.elapsed() < REWRITE) {
            return last.accepted.clone().map(drop);
        }
        let written = self.write(install, stored, &wanted).await;
        let is_outdated = written.as_ref().is_err_and(ApiError::is_outdated);
        self.outdated_since = is_outdated.then(|| self.outdated_since.unwrap_or_else(Instant::now));
        let accepted = match written {
            // The watch is about to report what is stored now.
            Err(_) if self.outdated_since.is_some_and(|since| since.elapsed() < WATCH_LAG) => {
                Ok(wanted.webhooks.clone())
            }
            Err(error) => Err(error),
            Ok(written) => {
                tracing::info!(kind = self.kind, webhooks = wanted.webhooks.len(), "registered");
                Ok(webhooks_of(&written).to_vec())
            }
        };
        let result = accepted.clone().map(drop);
        self.last_write = Some(Write { at: Instant::now(), sent: wanted, accepted });
        result
    }

    /// Whether the API server would store `content`.
    pub async fn dry_run(&self, install: &Install, content: Content) -> Result<(), ApiError> {
        let stored = self.object();
        let exists = stored.is_some();
        let object = self.with_content(install, stored, &content).await?;
        install.cluster.dry_run_write(&self.resource, &object, exists).await.map(drop)
    }

    /// What an Event about it regards.
    pub fn reference(&self) -> Reference {
        let uid = self.object().map(|object| text_at(&object, "/metadata/uid").to_owned());
        Reference {
            api_version: format!("{GROUP}/v1"),
            kind: self.kind.to_owned(),
            namespace: String::new(),
            name: self.name.clone(),
            uid: uid.unwrap_or_default(),
        }
    }

    fn object(&self) -> Option<Value> {
        latest(&self.stored)?.values().next().cloned()
    }

    async fn write(
        &self,
        install: &Install,
        stored: Option<Value>,
        content: &Content,
    ) -> Result<Value, ApiError> {
        let exists = stored.is_some();
        let object = self.with_content(install, stored, content).await?;
        if exists {
            install.cluster.update(&self.resource, &object).await
        } else {
            install.cluster.apply(&self.resource, &object).await
        }
    }

    /// Only a new object gets an owner. Under OwnerReferencesPermissionEnforcement, changing the
    /// owners of a stored one takes the right to delete it.
    async fn with_content(
        &self,
        install: &Install,
        stored: Option<Value>,
        content: &Content,
    ) -> Result<Value, ApiError> {
        let mut object = match stored {
            Some(stored) => stored,
            None => {
                let metadata = install.metadata(&self.name).await?;
                match self.phase {
                    Phase::Mutate => {
                        json!(MutatingWebhookConfiguration { metadata, webhooks: None })
                    }
                    _ => json!(ValidatingWebhookConfiguration { metadata, webhooks: None }),
                }
            }
        };
        let labels = json!({INSTANCE: install.options.name});
        overlay(&mut object, json!({"metadata": {"labels": labels}, "webhooks": content.webhooks}));
        metadata::apply(&content.metadata, &mut object);
        Ok(object)
    }
}

fn has_metadata(stored: &Value, entries: &[Entry]) -> bool {
    let mut applied = json!({"metadata": stored.get("metadata")});
    metadata::apply(entries, &mut applied);
    let map = |object: &Value, pointer| {
        object.pointer(pointer).and_then(Value::as_object).cloned().unwrap_or_default()
    };
    ["/metadata/annotations", "/metadata/labels"]
        .iter()
        .all(|it| map(stored, it) == map(&applied, it))
}
