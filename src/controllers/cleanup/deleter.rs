//! The one place that deletes: it waits for a turn, sends the deletion, and records it.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use usher_core::discovery::{Discovery, Served};
use usher_core::json::Json;
use usher_core::permission::Permission;
use usher_core::reference::Reference;

use super::Dismissal;
use crate::cluster::{ApiError, Resource};
use crate::controllers::events::{CLEANUP, Event, Reason};
use crate::controllers::install::Install;
use crate::controllers::rate_limiter::{FairRateLimiter, RateLimiter};
use crate::controllers::{Latest, Loaded, latest};
use crate::fair::{Flow, Pool};

const LISTS_AT_ONCE: usize = 2;
const REVIEWS_PER_SECOND: u32 = 50;
/// How often a task that is held up looks whether it may go on.
const HELD_UP: Duration = Duration::from_millis(500);

/// What the tasks of the controller share. It lives on one thread.
pub struct Deleter {
    pub install: Arc<Install>,
    pub loaded: Latest<Loaded>,
    pub discovery: Latest<Discovery>,
    /// For the lists of policies.
    pub lists: Pool,
    /// By a policy's key and uid. Its status may lag, or be somebody else's to write.
    pub last_runs: RefCell<HashMap<String, Timestamp>>,
    deletions: FairRateLimiter,
    reviews: RateLimiter,
}

/// Why an object is deleted.
#[derive(Clone, Copy)]
pub enum Cause<'c> {
    Policy(&'c Reference),
    Label,
}

/// What became of an object, in the order of `ReplicaState::CLEANUP_RESULTS`.
#[derive(Clone, Copy)]
enum Counted {
    Deleted,
    Failed,
    Withheld,
}

/// One version of a stored object that is to be deleted.
#[derive(Clone)]
pub struct Judged {
    pub object: Reference,
    pub resource_version: String,
    pub propagation: Option<&'static str>,
}

impl Judged {
    pub fn new(object: Json<'_>, propagation: Option<&'static str>) -> Self {
        let resource_version = object.at_path(&["metadata", "resourceVersion"]).text().to_owned();
        Self { object: Reference::of(object), resource_version, propagation }
    }
}

pub fn resource(served: &Served, namespace: &str) -> Resource {
    Resource::new(&served.group, &served.version, &served.plural, namespace)
}

impl Deleter {
    pub fn new(
        install: Arc<Install>,
        loaded: Latest<Loaded>,
        discovery: Latest<Discovery>,
    ) -> Self {
        let rate = install.options.cleanup_rate;
        Self {
            install,
            loaded,
            discovery,
            lists: Pool::new(LISTS_AT_ONCE),
            last_runs: RefCell::default(),
            deletions: FairRateLimiter::new(rate, rate),
            reviews: RateLimiter::new(REVIEWS_PER_SECOND, REVIEWS_PER_SECOND),
        }
    }

    /// Whether `object` can be deleted exactly, is not being deleted, and is where policies govern.
    pub fn may_touch(&self, object: Json<'_>) -> bool {
        let options = &self.install.options;
        let text = |key| object.at("metadata").at(key).text();
        let is_namespace =
            [object.at("apiVersion").text(), object.at("kind").text()] == ["v1", "Namespace"];
        let home = text(if is_namespace { "name" } else { "namespace" });
        ["uid", "resourceVersion"].iter().all(|key| !text(key).is_empty())
            && text("deletionTimestamp").is_empty()
            && options.excluded_namespaces.iter().chain([&options.namespace]).all(|it| it != home)
    }

    /// What usher may not do of `verbs`, in words. A shadow need not be able to delete.
    pub async fn missing_right(
        &self,
        verbs: &[&'static str],
        served: &Served,
        namespace: &str,
    ) -> Result<Option<String>, ApiError> {
        let reviews = Resource::new("authorization.k8s.io", "v1", "selfsubjectaccessreviews", "");
        for verb in verbs.iter().filter(|verb| **verb != "delete" || !self.install.is_shadow) {
            let permission = Permission::new(verb, &served.group, &served.plural, namespace);
            self.reviews.wait().await;
            let answer =
                self.install.cluster.create(&reviews, &permission.review(Json::Null)).await?;
            if answer.pointer("/status/allowed") != Some(&true.into()) {
                return Ok(Some(format!("usher may not {verb} {}", permission.objects())));
            }
        }
        Ok(None)
    }

    /// Whether nothing may be deleted for the policy or label with this key: the break-glass switch
    /// names it, or usher may have missed a change to that switch, a policy or an exception.
    pub fn is_held_up(&self, key: &str) -> bool {
        let is_named =
            |it: Arc<Loaded>| it.audit_only.iter().any(|entry| entry == "*" || entry == key);
        latest(&self.loaded).is_none_or(is_named)
            || self.install.replica_state.stale_sources.load(Ordering::Relaxed) > 0
            || !self.install.leads()
    }

    /// Waits until the task is not held up. False if it has been dismissed.
    pub async fn may_go_on(&self, key: &str, dismissal: &Dismissal) -> bool {
        while self.is_held_up(key) && dismissal.pause(HELD_UP).await {}
        !dismissal.has_come()
    }

    /// The same, and then for a turn to delete.
    pub async fn turn(&self, key: &str, flow: Flow, dismissal: &Dismissal) -> bool {
        while self.may_go_on(key, dismissal).await {
            self.deletions.wait(flow).await;
            if !self.is_held_up(key) {
                break;
            }
        }
        !dismissal.has_come()
    }

    /// Deletes that version of the object and no other. The error is 404 or 409 if it is gone or has
    /// changed.
    pub async fn delete(
        &self,
        cause: Cause<'_>,
        served: &Served,
        judged: &Judged,
    ) -> Result<(), ApiError> {
        let Judged { object, resource_version, propagation } = judged;
        let Reference { kind, namespace, name, uid, .. } = object;
        let by = cause.to_string();
        if self.install.is_shadow {
            self.count(cause, Counted::Withheld);
            tracing::info!(object = object.to_string(), uid, by, "would delete an object");
            return Ok(());
        }
        let resource = resource(served, namespace);
        let deleted = self
            .install
            .cluster
            .delete_exactly(&resource, object, resource_version, *propagation)
            .await;
        match &deleted {
            Ok(()) => {
                self.count(cause, Counted::Deleted);
                tracing::info!(object = object.to_string(), uid, by, "deleted an object");
                let message = format!(
                    "successfully cleaned up the target resource {kind}/{namespace}/{name}"
                );
                self.send_event(cause, object, Reason::Deleted, message);
            }
            Err(error) if error.is_outdated() => {}
            Err(error) => self.fail(cause, object, &error.message),
        }
        deleted
    }

    /// Records that an object stays because of an error.
    pub fn fail(&self, cause: Cause<'_>, object: &Reference, error: &str) {
        let Reference { kind, namespace, name, .. } = object;
        self.count(cause, Counted::Failed);
        tracing::warn!(
            object = object.to_string(),
            by = cause.to_string(),
            cause = error,
            "cannot delete an object"
        );
        let message =
            format!("failed to clean up the target resource {kind}/{namespace}/{name}: {error}");
        self.send_event(cause, object, Reason::Error, message);
    }

    /// The same for objects that get no log line and no Event of their own.
    pub fn count_failure(&self, cause: Cause<'_>) {
        self.count(cause, Counted::Failed);
    }

    fn count(&self, cause: Cause<'_>, result: Counted) {
        let [of_policies, of_label] = &self.install.replica_state.cleanup_objects;
        let counters = if let Cause::Label = cause { of_label } else { of_policies };
        counters.get(result as usize).map(|counter| counter.fetch_add(1, Ordering::Relaxed));
    }

    fn send_event(&self, cause: Cause<'_>, object: &Reference, reason: Reason, message: String) {
        let (regarding, related) = match cause {
            Cause::Policy(policy) => (policy.clone(), Some(object.clone())),
            Cause::Label => (object.clone(), None),
        };
        let action = if reason == Reason::Deleted { "Resource Cleaned Up" } else { "None" };
        if !self.install.is_shadow && !regarding.uid.is_empty() {
            self.install.events.send(Event {
                regarding,
                related,
                reason,
                action,
                source: CLEANUP,
                message,
            });
        }
    }
}

impl std::fmt::Display for Cause<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Policy(policy) => policy.fmt(f),
            Self::Label => f.write_str(usher_core::profile::TTL_LABEL),
        }
    }
}
