//! Stores the triggers that this replica admits, before the webhook answers.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{OnceCell, mpsc};
use tokio::task::JoinSet;
use usher_core::lookup::LookupQuery;
use usher_core::policy::PolicyId;
use usher_core::reference::Reference;
use usher_core::request::{Operation, Request};
use usher_kyverno::background::BackgroundRule;

use super::limits::TriggerLimits;
use crate::cluster::{ApiError, Resource, text_at};
use crate::controllers::kyverno::api::attachments;
use crate::controllers::kyverno::api::attachments::MAX_INLINE_BYTES;
use crate::controllers::kyverno::api::client::Client;
use crate::controllers::kyverno::decide::objects::GeneratedBy;
use crate::controllers::kyverno::decide::write_outcome;
use crate::controllers::kyverno::record::generate_request::{
    APPLIER, NO_VERSION, Record, RecordedRequest, User, VARIANT_SEPARATOR,
};
use crate::controllers::kyverno::record::review::{Keep, review};
use crate::controllers::{FailureLog, Loaded, digest, latest};
use crate::triggers::{Admitted, Recorder, Triggered};

const ROLES_TIME: Duration = Duration::from_secs(2);
/// The updates of one version of a trigger that a record can tell apart. The API server admits
/// several at once, and stores one.
const VARIANTS: u64 = 256;
/// The same where each may hold the old object.
const LARGE_VARIANTS: u64 = 32;

/// The rules of one policy that a request triggers.
struct Work<'w> {
    policy: &'w PolicyId,
    rules: Vec<&'w BackgroundRule>,
    /// See [`Triggered::is_excluded`].
    is_excluded: bool,
}

/// Stores each trigger in a GenerateRequest before the webhook answers.
struct TriggerRecorder {
    client: Arc<Client>,
    /// To this replica's own jobs, where the cluster stores no records.
    outbox: mpsc::Sender<Record>,
    /// The user that usher is to the API server.
    username: OnceCell<String>,
    limits: Arc<TriggerLimits>,
    failure_log: std::sync::Mutex<FailureLog>,
}

pub fn start(
    client: Arc<Client>,
    outbox: mpsc::Sender<Record>,
    tasks: &mut JoinSet<()>,
) -> Arc<dyn Recorder> {
    let limits = Arc::new(TriggerLimits::default());
    let install = Arc::clone(&client.install);
    let followed = Arc::clone(&limits);
    crate::controllers::spawn_on_own_thread(tasks, async move || followed.follow(&install).await);
    let failure_log = FailureLog::new("record a trigger").into();
    Arc::new(TriggerRecorder { client, outbox, username: OnceCell::new(), limits, failure_log })
}

impl Recorder for TriggerRecorder {
    fn record(
        &self,
        admitted: Admitted,
    ) -> Pin<Box<dyn Future<Output = Result<(), String>> + Send + '_>> {
        Box::pin(async move {
            let recorded = self.record_all(&admitted).await.map_err(|error| error.message);
            self.failure_log
                .lock()
                .ok()
                .and_then(|mut failure_log| failure_log.check(recorded.as_ref()).copied());
            recorded
        })
    }
}

impl TriggerRecorder {
    async fn record_all(&self, admitted: &Admitted) -> Result<(), ApiError> {
        let request = Request::read(admitted.request.get()).map_err(|error| error.to_string())?;
        let loaded =
            latest(&self.client.loaded).ok_or_else(|| "no policies are loaded".to_owned())?;
        let is_own = self.is_own(&request).await?;
        let mut by_policy = BTreeMap::new();
        for Triggered { policy, rule, is_excluded } in &admitted.rules {
            let rules =
                usher_kyverno::background::rules_of(policy).iter().filter(|it| *it.name == **rule);
            for rule in rules.filter(|rule| !(is_own && rule.skips_own)) {
                let work =
                    Work { policy: &policy.id, rules: Vec::new(), is_excluded: *is_excluded };
                by_policy.entry(policy.id.key()).or_insert(work).rules.push(rule);
            }
        }
        // No sweep could take such a request for a missed trigger.
        by_policy.retain(|_, work| {
            !(work.is_excluded && (is_once(&request) || request.changes_nothing()))
        });
        if by_policy.is_empty() {
            return Ok(());
        }
        let user = self.user(&request, &loaded).await;
        let records = by_policy.values().map(|work| self.record_one(&request, work, &user, is_own));
        try_join_all(records).await.map(drop)
    }

    async fn record_one(
        &self,
        request: &Request<'_>,
        work: &Work<'_>,
        user: &User,
        is_own: bool,
    ) -> Result<(), ApiError> {
        let mut record = empty_record(request, work.policy);
        record.spec.context.user_info = user.clone();
        if self.client.store().is_some() {
            self.limits.admit(&record).await?;
        }
        let mut recorded = RecordedRequest {
            own: is_own,
            excluded: work.is_excluded,
            rules: work.rules.iter().map(|rule| rule.name.to_string()).collect(),
            user: user.clone(),
            ..RecordedRequest::new(request.operation)
        };
        let replaced = request.old_object.at_path(&["metadata", "resourceVersion"]).as_str();
        let replaced = replaced.filter(|_| !request.changes_nothing());
        let mut key = replaced.unwrap_or(NO_VERSION).to_owned();
        let is_update = request.operation == Operation::Update;
        let counts_each = |rule: &&BackgroundRule| rule.reads.request || !rule.is_synchronized();
        if is_update
            && replaced.is_some()
            && (record.spec.once || work.rules.iter().any(counts_each))
        {
            recorded.changes = write_outcome::evidence_of(request);
            // A leader of the release without keyed paths takes the whole key for the version.
            if !self.client.install.replica_state.callers.load().anyone {
                let is_large = work.rules.iter().any(|rule| rule.reads.old_object);
                let variants = if is_large { LARGE_VARIANTS } else { VARIANTS };
                let variant = digest(json!(recorded.changes).to_string().as_bytes()) % variants;
                key = format!("{key}{VARIANT_SEPARATOR}{variant}");
            }
        }
        self.add_review(&mut recorded, request, work, (&record.metadata.name, &key)).await?;
        record.spec.requests.insert(key, recorded);
        let may_exist = is_update && !record.spec.once;
        self.store(record, may_exist).await
    }

    /// `location` is the name of the record, and the key of the request in it.
    async fn add_review(
        &self,
        recorded: &mut RecordedRequest,
        request: &Request<'_>,
        work: &Work<'_>,
        location: (&str, &str),
    ) -> Result<(), ApiError> {
        let review = |keep| review(request, &work.rules, is_once(request), keep);
        let keeps_data = !request.is_about_a_secret() || work.rules.iter().any(|it| it.reads.data);
        recorded.review = review(if keeps_data { Keep::All } else { Keep::Annotations });
        let mut redacted = Keep::Labels;
        if let Some(store) =
            self.client.store().filter(|_| recorded.review.len() > MAX_INLINE_BYTES)
        {
            redacted = Keep::Identity;
            let whole = std::mem::replace(&mut recorded.review, review(redacted));
            attachments::attach(recorded, whole, location, &store, &self.client).await?;
        }
        if request.is_about_a_secret() {
            recorded.encrypt(review(redacted), &self.client.key).await?;
        }
        Ok(())
    }

    async fn store(&self, record: Record, may_exist: bool) -> Result<(), ApiError> {
        let Some(store) = self.client.store() else {
            return Ok(self
                .outbox
                .try_send(record)
                .map_err(|_| "past the limit of 1000 waiting triggers".to_owned())?);
        };
        // A merge would mix a request with an earlier one of its key.
        let set = |path: &str, value| json!({"op": "add", "path": path, "value": value});
        let requests = record.spec.requests.iter();
        let requests = requests.map(|(key, it)| set(&format!("/spec/requests/{key}"), json!(it)));
        let others = [
            set("/spec/context", json!(record.spec.context)),
            set("/status/state", json!("Pending")),
        ];
        let cluster = &self.client.install.cluster;
        let patch = requests.chain(others).collect();
        // The leader may create or delete it between any two calls.
        for exists in [may_exist, !may_exist].into_iter().cycle().take(4) {
            let written = if exists {
                cluster.json_patch(&store, &record.metadata.name, &patch).await.map(drop)
            } else {
                self.client.create(&store, &record).await.map(drop)
            };
            match written {
                Err(_) if self.client.store().is_none() => {
                    return Box::pin(self.store(record, false)).await;
                }
                Err(error) if error.is_outdated() => {}
                written => return written,
            }
        }
        Err("its GenerateRequest keeps changing".to_owned().into())
    }

    /// On a laptop usher may share a user with its operator, whose writes are triggers.
    async fn is_own(&self, request: &Request<'_>) -> Result<bool, ApiError> {
        let ask = async || {
            let reviews = Resource::new("authentication.k8s.io", "v1", "selfsubjectreviews", "");
            let review = self
                .client
                .install
                .cluster
                .create(&reviews, &json!(SelfSubjectReview::default()))
                .await?;
            Ok::<_, ApiError>(text_at(&review, "/status/userInfo/username").to_owned())
        };
        let username = self.username.get_or_try_init(ask).await?;
        let manager = request.json.at_path(&["options", "fieldManager"]).text();
        Ok(request.username() == username
            && (username.starts_with("system:serviceaccount:")
                || ["usher", APPLIER].contains(&manager)))
    }

    /// Without roles if they cannot be had. A rule that asks for them has just had them.
    async fn user(&self, request: &Request<'_>, loaded: &Loaded) -> User {
        let groups: Vec<_> = request.groups().collect();
        let query = LookupQuery::Roles {
            username: request.username(),
            groups: &groups,
            namespace: request.namespace,
        };
        let lookups = &self.client.install.lookups;
        let roles =
            lookups.resolve(&loaded.snapshot.local_objects, ROLES_TIME, |_, _, lookup, _| {
                Ok(User::deserialize(json!(lookup.get(&query)?.unwrap_or_default()))
                    .unwrap_or_default())
            });
        let user_info = json!(request.user_info).as_object().cloned().unwrap_or_default();
        User { user_info, ..roles.await.unwrap_or_default() }
    }
}

/// Whether the request leaves no object that could stand for it.
fn is_once(request: &Request<'_>) -> bool {
    !request.subresource.is_empty()
        || !matches!(request.operation, Operation::Create | Operation::Update)
}

fn empty_record(request: &Request<'_>, policy: &PolicyId) -> Record {
    let mut trigger = Reference::of(request.subject());
    if !request.subresource.is_empty() {
        trigger.namespace = request.namespace.into();
        trigger.name = request.name.into();
    }
    let key = match request.subresource {
        // An eviction is asked for again and again until it is allowed, and happens once.
        "eviction" => format!("eviction of {}/{}", request.namespace, request.name),
        _ if is_once(request) => request.uid.to_owned(),
        _ => trigger.uid.clone(),
    };
    let mut record = Record::new(policy, trigger, &key);
    let generated_by = GeneratedBy::of(&json!({"metadata": request.subject().at("metadata")}), "");
    record.spec.parent = generated_by.map(|it| it.record()).unwrap_or_default();
    record.spec.once = is_once(request);
    record
}
