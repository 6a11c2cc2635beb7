//! Finds and reads objects in the cluster, and creates GenerateRequests.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::watch;
use usher_core::discovery::Discovery;
use usher_core::kinds::{Scope, plural};
use usher_core::reference::Reference;
use usher_expr::api_path::is_name;

use crate::cluster::{ApiError, Definitions, Resource, Selection};
use crate::controllers::install::Install;
use crate::controllers::kyverno::decide::objects;
use crate::controllers::kyverno::record::generate_request::{KIND, NO_VERSION, Record};
use crate::controllers::kyverno::record::key::KeySource;
use crate::controllers::{Latest, Loaded, latest};

/// The controller's access to the cluster. The recorder and the thread that does the work share it.
pub struct Client {
    pub install: Arc<Install>,
    pub loaded: Latest<Loaded>,
    pub discovery: Latest<Discovery>,
    pub definitions: Definitions,
    pub key: KeySource,
    /// Whether the installed definition has dropped fields of a GenerateRequest.
    pub pruned: watch::Sender<bool>,
}

impl Client {
    /// Where GenerateRequests are stored. Absent if the cluster cannot store them.
    pub fn store(&self) -> Option<Resource> {
        let name = plural(KIND.kind);
        let is_served = latest(&self.discovery)?.resolve(KIND.group, &name).is_some();
        let resource = Resource::new(KIND.group, "v1", &name, &self.install.options.namespace);
        (is_served && !*self.pruned.borrow()).then_some(resource)
    }

    /// Creates the GenerateRequest from a record that is already encrypted, and gives its resource
    /// version.
    pub async fn create(&self, store: &Resource, record: &Record) -> Result<String, ApiError> {
        let document = record.document(&self.install.options.name);
        let stored = self.install.cluster.create(store, &document).await?;
        let kept = Record::read(&stored).filter(|kept| kept.is_alike(record));
        if kept.is_none() {
            self.pruned.send_replace(true);
            drop(self.install.cluster.delete(store, &stored).await);
        }
        let cause = "the installed definition of GenerateRequest prunes its fields";
        Ok(kept.ok_or_else(|| cause.to_owned())?.metadata.resource_version)
    }

    /// The resource of an object, unless its kind is not served. A namespaced policy, whose
    /// namespace `confined_to` is, reaches nothing outside it.
    pub fn locate(
        &self,
        object: &Reference,
        confined_to: &str,
    ) -> Result<Option<Resource>, ApiError> {
        let discovery = latest(&self.discovery).unwrap_or_default();
        let Some(served) = objects::served(&discovery, object) else { return Ok(None) };
        let resource = objects::resource(served, &object.namespace);
        let is_placed = served.scope == Scope::Cluster || is_name(&resource.namespace);
        if !is_placed || matches!(&*object.name, "" | "." | "..") {
            return Err(format!("{object} has no valid name and namespace").into());
        }
        if !confined_to.is_empty() && resource.namespace != confined_to {
            return Err(format!("{object} is outside the namespace of the policy").into());
        }
        Ok(Some(resource))
    }

    /// The versions that an object has had after the resource version `after`. One without a name
    /// stands for all. Absent if the server has no history, or usher may not watch.
    pub async fn versions(
        &self,
        resource: &Resource,
        object: &Reference,
        after: &str,
    ) -> Result<Option<Vec<Value>>, ApiError> {
        let after = if after == NO_VERSION { "1" } else { after };
        let selection = match &*object.name {
            "" => Selection::all(resource.clone(), &object.kind),
            name => Selection::named(resource.clone(), &object.kind, name),
        };
        match self.install.cluster.history(&selection, after).await {
            Ok(versions) => Ok(Some(versions.iter().map(|it| json!(it.get())).collect())),
            Err(ApiError { code: Some(400..=410), .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
