//! A GenerateRequest: the work for one policy and one trigger.
//!
//! Any replica adds to `spec.requests`. Only the leader removes from there and writes the status,
//! so patches never conflict. Releases read each other's, so a field may be added and none
//! may change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use usher_core::json::{Arena, Json};
use usher_core::kinds::{ApiKind, Scope};
use usher_core::policy::PolicyId;
use usher_core::reference::Reference;
use usher_core::request::Operation;
use usher_core::text::qualified;
use usher_core::time_and_seed::TimeAndSeed;
use usher_engine::changed_fields::ChangedFields;
use usher_expr::encoding::hex;
use usher_kyverno::background::BackgroundRule;

use super::key::RecordKey;
use crate::controllers::digest;
use crate::controllers::install::{INSTANCE, overlay};
use crate::controllers::kyverno::queue::Key;

pub const KIND: ApiKind<'static> = ApiKind {
    irregular_resource: None,
    group: "kyverno.io",
    versions: &["v1"],
    kind: "GenerateRequest",
    scope: Scope::Namespaced,
};
/// The name, the type and the path of each column that `kubectl get` shows.
pub const COLUMNS: &[[&str; 3]] = &[
    ["Policy", "string", ".spec.policy"],
    ["Trigger", "string", ".spec.resource.name"],
    ["State", "string", ".status.state"],
];
/// The field manager of server-side applies. It is Kyverno's, so that a field which Kyverno has
/// applied can be removed.
pub const APPLIER: &str = "kyverno-generate";
/// The label of those for a trigger that leaves no object.
pub const ONCE: &str = "usher/once";
/// What a request goes by that replaces no resource version.
pub const NO_VERSION: &str = "none";
/// In the key of a request, what stands after the version that it replaces, if anything does.
pub const VARIANT_SEPARATOR: char = '.';

/// One GenerateRequest, with the fields that usher reads and writes.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

/// The `metadata` of a GenerateRequest.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Metadata {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
}

/// Names the policy and the trigger, and holds the requests that wait for the leader.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    /// Its name, after its namespace and a slash if it has one.
    pub policy: String,
    pub policy_kind: String,
    pub resource: Reference,
    /// The sender of the last request.
    pub context: RequestContext,
    /// Whether the trigger is a request that leaves no object.
    pub once: bool,
    /// The record that the trigger was generated for, if it was.
    pub parent: String,
    /// Those that the leader has yet to process, by a key that starts with the resource version that
    /// each replaces.
    pub requests: BTreeMap<String, RecordedRequest>,
}

/// Who sent the last request, in the field where Kyverno has that.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RequestContext {
    pub user_info: User,
}

/// The sender of a request, with the roles that they had then.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct User {
    pub roles: Vec<String>,
    pub cluster_roles: Vec<String>,
    pub user_info: serde_json::Map<String, Value>,
}

/// As much of an admission request as it takes to evaluate a rule again with the same result.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RecordedRequest {
    pub operation: String,
    pub rules: Vec<String>,
    pub user: User,
    /// In milliseconds since 1970.
    pub time: u64,
    pub seed: String,
    /// Whether random values come from the seed and the [`RecordKey`] together. Those of a request
    /// without this come from the seed alone.
    pub keyed: bool,
    /// Further fields of the admission request, as JSON text, which no merge patch alters.
    pub review: String,
    /// What shows that an update has been stored. See `write_outcome::evidence_of`.
    #[serde(skip_serializing_if = "ChangedFields::is_empty")]
    pub changes: ChangedFields,
    /// Whether it is usher's own write.
    pub own: bool,
    /// For a request about a Secret, the whole `review` and the `changes`. See [`super::encryption`].
    #[serde(rename = "sealed")]
    pub encrypted: String,
    /// For a large request, the objects that hold the whole `review`. See `api::attachments`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<String>,
    /// Whether Kyverno's ConfigMap excludes its sender, so that its rules must not run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub excluded: bool,
}

/// The `status.state` of a GenerateRequest, in the order of `ReplicaState::STATES`.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Pending,
    Failed,
    Completed,
}

/// What the leader has done for a GenerateRequest, rule by rule.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    pub state: State,
    pub message: String,
    pub generated_resources: Vec<Reference>,
    /// Of the policy, and the uid of its definition. Empty for a policy from a file.
    pub policy_api_version: String,
    pub definition: String,
    pub rules: Vec<Entry>,
}

/// The state of one rule for one trigger.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Entry {
    pub name: String,
    /// Absent for adopted objects that no evaluation would give again.
    pub request: Option<RecordedRequest>,
    /// Whether the request has yet to be carried out.
    pub due: bool,
    /// Whether the rule has stopped applying for another reason than a change of the trigger.
    pub idle: bool,
    /// Whether its objects were found by their labels, and no request for it has been seen.
    pub adopted: bool,
    /// Whether it waits for another trigger to take its objects over.
    pub leaving: bool,
    pub generates: bool,
    pub synchronized: bool,
    #[serde(rename = "goesWithRule")]
    pub is_deleted_with_rule: bool,
    /// Whether the rule reads random values or the clock.
    pub is_random: bool,
    /// Whether its request and its fingerprints are stored in `encrypted`. See [`super::encryption`].
    pub is_confidential: bool,
    #[serde(rename = "sealed", skip_serializing_if = "String::is_empty")]
    pub encrypted: String,
    /// The version of the policy and the fingerprint of the trigger that were last evaluated.
    pub version: String,
    pub trigger: String,
    /// The same for the first few lookups: of each answer, by that of its question.
    pub lookups: BTreeMap<String, String>,
    pub objects: Vec<Object>,
    /// What it copies. One without a name is a list.
    pub sources: Vec<Reference>,
}

/// An object that a rule has generated or mutated, or is about to.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Object {
    /// It has no uid while it is only planned.
    #[serde(flatten)]
    pub reference: Reference,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Reference>,
    /// The fingerprints of what the rule asked for, and of what the server made of that.
    pub wanted: String,
    pub stored: String,
}

/// The one name for a policy, as it is displayed, and the uid of a trigger or of a request.
pub fn name(policy: &str, trigger: &str) -> String {
    let half = |salt| digest(format!("{salt} {policy} {trigger}").as_bytes());
    format!("gr-{:016x}{:016x}", half(0), half(1))
}

impl Record {
    pub fn new(policy: &PolicyId, trigger: Reference, key: &str) -> Self {
        let spec = Spec {
            policy: qualified(&policy.namespace, &policy.name).to_string(),
            policy_kind: policy.kind.to_string(),
            resource: trigger,
            ..Spec::default()
        };
        let metadata = Metadata { name: name(&policy.to_string(), key), ..Metadata::default() };
        Self { metadata, spec, status: Status::default() }
    }

    pub fn read(document: &Value) -> Option<Self> {
        Self::deserialize(document).ok().filter(|record| !record.spec.policy_kind.is_empty())
    }

    pub fn document(&self, instance: &str) -> Value {
        let mut document = json!({"apiVersion": "kyverno.io/v1", "kind": KIND.kind});
        overlay(&mut document, json!(self));
        let once = self.spec.once.then_some((ONCE, instance));
        let labels = Value::from_iter([(INSTANCE, instance)].into_iter().chain(once));
        overlay(&mut document, json!({"metadata": {"labels": labels}}));
        document
    }

    pub fn is_alike(&self, other: &Self) -> bool {
        self.spec == other.spec && self.status == other.status
    }

    /// Whether its work has failed because the API server refuses usher a permission.
    pub fn lacks_permission(&self) -> bool {
        let message = &self.status.message;
        message.contains("is forbidden: User ")
            || message.contains("attempting to grant RBAC permissions")
    }

    /// The kind and the name of the policy, such as `Policy namespace/name`.
    pub fn policy(&self) -> String {
        format!("{} {}", self.spec.policy_kind, self.spec.policy)
    }

    /// Its key in the queue of jobs.
    pub fn job(&self) -> Key {
        Key::for_trigger(&self.metadata.name, &self.policy(), &self.spec.resource)
    }

    /// The namespace and the name of the policy.
    pub fn policy_name(&self) -> (&str, &str) {
        self.spec.policy.split_once('/').unwrap_or(("", &self.spec.policy))
    }

    pub fn entry(&self, rule: &str) -> Option<&Entry> {
        self.status.rules.iter().find(|entry| entry.name == rule)
    }

    /// Whether the rule has yet to be run, or asked for, with this version of the policy.
    pub fn lacks(&self, rule: &str, version: &str) -> bool {
        let is_asked =
            self.spec.requests.values().any(|it| it.rules.iter().any(|name| name == rule));
        let is_old = |entry: &Entry| !entry.due && !entry.synchronized && entry.version != version;
        !is_asked && self.entry(rule).is_none_or(is_old)
    }

    /// The names of the objects that hold its large requests.
    pub fn attachments(&self) -> BTreeSet<String> {
        let accepted = self.status.rules.iter().filter_map(|entry| entry.request.as_ref());
        self.spec.requests.values().chain(accepted).flat_map(|it| it.attachments.clone()).collect()
    }

    /// Adds the requests and the rules of a record that has been staged for this one.
    pub fn merge(&mut self, staged: Self) {
        if !staged.spec.requests.is_empty() {
            self.spec.context = staged.spec.context;
        }
        self.spec.requests.extend(staged.spec.requests);
        for entry in staged.status.rules {
            if self.lacks(&entry.name, &entry.version) {
                self.status.rules.retain(|known| known.name != entry.name);
                self.status.rules.push(entry);
            }
        }
    }
}

impl Entry {
    /// Takes over the settings of the rule as it is now.
    pub fn follow(&mut self, rule: &BackgroundRule) {
        self.generates = rule.generate_options.is_some();
        self.is_random = rule.reads.chance;
        self.synchronized = rule.is_synchronized();
        self.is_deleted_with_rule =
            rule.generate_options.is_some_and(|options| options.is_deleted_with_rule);
    }
}

impl RecordedRequest {
    pub fn new(operation: Operation) -> Self {
        // The process's own seed would give away that of every other request.
        let seed = ring::digest::digest(&ring::digest::SHA256, &TimeAndSeed::now().seed);
        Self {
            operation: operation.as_str().to_owned(),
            time: jiff::Timestamp::now().as_millisecond().unsigned_abs(),
            seed: hex(seed.as_ref()),
            keyed: true,
            ..Self::default()
        }
    }

    /// Without the `key` that it needs, the random values are new ones.
    pub fn time_and_seed(&self, key: Option<&RecordKey>) -> TimeAndSeed {
        let seed = match key {
            _ if !self.keyed => {
                let digest = ring::digest::digest(&ring::digest::SHA256, self.seed.as_bytes());
                digest.as_ref().try_into().unwrap_or_default()
            }
            Some(key) => key.derive_seed(&self.seed),
            None => TimeAndSeed::now().seed,
        };
        TimeAndSeed { now: self.admitted(), seed }
    }

    pub fn is_deletion(&self) -> bool {
        self.operation == "DELETE"
    }

    /// Whether `object` has the values that this update sets.
    pub fn shows_in(&self, object: &Value) -> bool {
        self.changes.show_in(Json::view(&Arena::new(), object))
    }

    fn admitted(&self) -> SystemTime {
        let time = SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(self.time));
        time.unwrap_or(SystemTime::UNIX_EPOCH)
    }

    pub fn age(&self) -> Duration {
        self.admitted().elapsed().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_with_another_name_in_rust_keep_their_stored_names() {
        let request = json!({"sealed": "a", "changes": {"/spec": "b"}});
        let entry = json!({"sealed": "c", "goesWithRule": true, "request": request});
        let written = json!(Entry::deserialize(&entry).unwrap());
        for field in ["/sealed", "/goesWithRule", "/request/sealed", "/request/changes"] {
            assert_eq!(written.pointer(field), entry.pointer(field), "{field}");
        }
    }
}
