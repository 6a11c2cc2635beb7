//! One installation of usher: the names of its objects, and this replica's part in it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use usher_engine::AdmissionRecord;
use usher_engine::store::{LeftPolicies, Registry, StoredPolicy};
use usher_kyverno::cleanup::Deletable;
use usher_kyverno::takeover::Takeover;

use super::definitions::Installed;
use super::events::Events;
use super::{Inputs, Latest};
use crate::cluster::{ApiError, Cluster, Lookups, Resource, Selection, text_at};
use crate::fair::channel::Channel;
use crate::replica_state::ReplicaState;

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const INSTANCE: &str = "usher/instance";

/// The flags of `--register`: what this installation is called, and how the API server reaches it.
pub struct Options {
    /// The name of the Service, the ClusterRole and the registration. Other names start with it.
    pub name: String,
    pub namespace: String,
    /// The name of this replica's Pod, or empty.
    pub pod: String,
    /// The host, and the whole without a slash at its end. Absent for the Service.
    pub url: Option<(String, String)>,
    pub service_port: u16,
    /// The namespaces that no policy governs, besides usher's own.
    pub excluded_namespaces: Vec<String>,
    pub timeout_seconds: u8,
    pub annotations: BTreeMap<String, String>,
    pub certificate_lifetime: Duration,
    /// The groups whose missing CustomResourceDefinitions are installed.
    pub defined_groups: Vec<String>,
    /// How many objects rules may write in a second.
    pub background_rate: u32,
    /// What policies and the TTL label may delete, and how many objects in a second.
    pub deletable: Deletable,
    pub cleanup_rate: u32,
    /// Whether there is a webhook for previews.
    pub previews: bool,
    pub reports: super::reports::Options,
}

/// What all controllers of one replica share: the options, the clients, and whether it leads.
pub struct Install {
    pub options: Options,
    /// Whether every verdict is only logged and counted.
    pub is_shadow: bool,
    pub takeover: Takeover,
    pub dialects: Registry,
    pub left_policies: LeftPolicies,
    pub cluster: Cluster,
    /// Shared with the webhook.
    pub lookups: Arc<Lookups>,
    pub events: Events,
    /// Results to be reported. Nothing takes them if reports and Events are off.
    pub admission_records: Arc<Channel<AdmissionRecord>>,
    pub replica_state: Arc<ReplicaState>,
    /// This process's name in Leases and Events.
    pub identity: String,
    pub started: jiff::Timestamp,
    /// The same for replicas that agree on the way to usher and on where certificates come from.
    pub settings: String,
    /// Until when this replica may write, unless it renews its Lease.
    pub leads_until: watch::Sender<Option<tokio::time::Instant>>,
    /// Wakes the controllers when [`Self::leads`] changes.
    pub is_leader: watch::Sender<bool>,
    /// When the leader before this one was last known to lead. Absent once a sweep has taken it.
    pub last_led: watch::Sender<Option<jiff::Timestamp>>,
    pub resigned: watch::Sender<bool>,
    /// The permissions that usher lacks, by the kind and name of each policy.
    pub rights: watch::Sender<BTreeMap<String, MissingPermissions>>,
    /// On the leader, the kinds of templates whose definitions are served or refused.
    pub installed: watch::Sender<Vec<Installed>>,
}

/// Tells one version of a stored policy from all others.
pub fn policy_version(stored: &StoredPolicy) -> String {
    format!("{}/{}", stored.uid, stored.generation)
}

/// The permissions that usher lacks to generate, mutate or delete objects for one version of a policy.
#[derive(Clone, PartialEq)]
pub struct MissingPermissions {
    pub version: String,
    /// How many of the gaps are for what the policy spells out.
    pub named: usize,
    /// What a rule cannot work without.
    pub required: Vec<String>,
    pub other: Vec<String>,
}

impl MissingPermissions {
    pub fn is_of(&self, stored: &StoredPolicy) -> bool {
        self.version == policy_version(stored)
    }
}

/// Objects by name.
pub type Objects = BTreeMap<String, Value>;

impl Options {
    /// The name that the API server expects in the certificate.
    pub fn host(&self) -> String {
        self.url.as_ref().map_or_else(|| self.service_host(), |(host, _)| host.clone())
    }

    pub fn service_host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }
}

impl Install {
    pub fn new(
        options: Options,
        inputs: &Inputs,
        events: Events,
        admission_records: Arc<Channel<AdmissionRecord>>,
    ) -> Self {
        let settings =
            json!([inputs.files.is_some(), options.url, options.service_port]).to_string();
        let host = if options.pod.is_empty() { "usher" } else { &options.pod };
        let random = getrandom::u32().unwrap_or_else(|_| std::process::id());
        let identity = format!("{host}_{random:08x}");
        let (leads_until, is_leader, last_led, resigned, rights, installed) = Default::default();
        Self {
            options,
            is_shadow: inputs.is_shadow,
            takeover: inputs.takeover.clone(),
            dialects: inputs.settings.dialects.clone(),
            left_policies: inputs.settings.left_policies.clone(),
            cluster: inputs.cluster.clone(),
            lookups: Arc::clone(&inputs.lookups),
            events,
            admission_records,
            replica_state: Arc::clone(&inputs.replica_state),
            identity,
            started: jiff::Timestamp::now(),
            settings,
            leads_until,
            is_leader,
            last_led,
            resigned,
            rights,
            installed,
        }
    }

    pub fn leads(&self) -> bool {
        self.leads_until.borrow().is_some_and(|until| tokio::time::Instant::now() < until)
    }

    /// While Kyverno has any part in a policy, its status is Kyverno's.
    pub fn writes_status(&self) -> bool {
        !self.is_shadow && self.takeover.is_complete()
    }

    /// Whether [`Self::writes_status`] can ever be true. On standby it turns true some seconds after
    /// Kyverno's webhook has gone, and no channel reports that.
    pub fn may_write_status(&self) -> bool {
        !self.is_shadow && self.takeover.left_phases.is_empty()
    }

    pub fn leases(&self) -> Resource {
        Resource::new("coordination.k8s.io", "v1", "leases", &self.options.namespace)
    }

    /// The metadata of an object that goes when usher is uninstalled: its owner is usher's
    /// ClusterRole, if there is one.
    pub async fn metadata(&self, name: &str) -> Result<ObjectMeta, ApiError> {
        let roles = Resource::new("rbac.authorization.k8s.io", "v1", "clusterroles", "");
        let role = match self.cluster.get(&roles, &self.options.name).await {
            Err(error) if error.code == Some(403) => None,
            answer => answer?,
        };
        let owner = role.map(|role| OwnerReference {
            api_version: "rbac.authorization.k8s.io/v1".to_owned(),
            kind: "ClusterRole".to_owned(),
            name: self.options.name.clone(),
            uid: text_at(&role, "/metadata/uid").to_owned(),
            ..OwnerReference::default()
        });
        Ok(ObjectMeta {
            name: Some(name.to_owned()),
            labels: Some([(INSTANCE.to_owned(), self.options.name.clone())].into()),
            owner_references: Some(Vec::from_iter(owner)),
            ..ObjectMeta::default()
        })
    }

    /// The selected objects as they last were seen.
    pub fn follow(&self, selection: Selection, tasks: &mut JoinSet<()>) -> Latest<Objects> {
        let cluster = self.cluster.clone();
        let (sender, receiver) = watch::channel(None);
        tasks.spawn(async move {
            let publish =
                |objects: &Objects| _ = sender.send_replace(Some(Arc::new(objects.clone())));
            cluster.reflect(&selection, publish).await;
        });
        receiver
    }
}

/// Lays `patch` over `object`: maps are merged, and anything else is replaced.
pub fn overlay(object: &mut Value, patch: Value) {
    match (object, patch) {
        (Value::Object(object), Value::Object(patch)) => {
            for (key, value) in patch {
                overlay(object.entry(key).or_insert(Value::Null), value);
            }
        }
        (object, patch) => *object = patch,
    }
}
