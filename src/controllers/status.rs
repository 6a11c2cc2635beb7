//! Says in a policy's status that it is in force, or why it is not.
//!
//! In force means that every replica has loaded it and the API server sends what it must see. A
//! policy that is merely on its way there is left as it is.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;
use usher_core::json::Json;
use usher_core::kinds::split_api_version;
use usher_core::policy_kind::{PolicyKind, Readiness};
use usher_core::spec::breakage;
use usher_core::text::shorten;
use usher_engine::store::{self, StoredPolicy};

use super::gatekeeper::by_pod::ByPod;
use super::install::{Install, MissingPermissions, overlay};
use super::rate_limiter::RateLimiter;
use super::registration::Registered;
use super::replicas::{Peer, Peers};
use super::reports::permissions::Permissions;
use super::{FailureLog, Latest, latest};
use crate::cluster::{ApiError, Resource};
use crate::controllers::wakeup::Wakeup;
use crate::fair::{self, Flow};

const MIN_INTERVAL: Duration = Duration::from_millis(250);
const WRITES_PER_SECOND: u32 = 50;
/// After this many writes, a pass starts again from what is true then.
const BATCH: usize = 50;
/// How long a status that did not stay is left alone: a CRD may prune it, or another engine may
/// write its own.
const REWRITE: Duration = Duration::from_secs(30);
/// The same after a failure that may pass, so that it does not hold up the other policies.
const RETRY: Duration = Duration::from_secs(3);
const MAX_MESSAGE_BYTES: usize = 4096;
const PERMITTED: &str = "RBACPermissionsGranted";

/// What the conditions of a policy should say.
#[derive(Clone, PartialEq)]
struct DesiredStatus {
    ready: bool,
    message: String,
    generation: i64,
    /// Whether the policy runs at admission.
    admits: bool,
    /// Whether usher may read what the policy is scanned on, and the message, once that is known.
    permissions: Option<(bool, String)>,
    /// Present for [`Readiness::ByPod`].
    by_pod: Option<ByPod>,
}

/// A policy whose status is to be written.
struct StatusUpdate<'d> {
    kind: &'d PolicyKind,
    readiness: Readiness,
    stored: &'d StoredPolicy,
    desired: DesiredStatus,
}

pub async fn run(
    install: Arc<Install>,
    registered: Latest<Registered>,
    peers: Latest<Peers>,
    permissions: Latest<Permissions>,
) {
    let mut failure_log = FailureLog::new("write the status of a policy");
    let limiter = RateLimiter::new(WRITES_PER_SECOND, 1);
    // By uid, so that a policy which is deleted and made again counts as new.
    let mut paused = HashMap::<Box<str>, (DesiredStatus, Instant)>::default();
    let mut wakeup = Wakeup::new(MIN_INTERVAL)
        .on(&registered)
        .on(&peers)
        .on(&permissions)
        .on(&install.rights.subscribe())
        .on(&install.installed.subscribe())
        .on(&install.is_leader.subscribe());
    // When a status may come true without a change of any input.
    let mut recheck = None;
    loop {
        let pause_ends = paused.values().map(|(_, until)| *until);
        let deadline = pause_ends.chain(recheck.take()).min();
        wakeup.wait(deadline).await;
        paused.retain(|_, (_, until)| Instant::now() < *until);
        recheck = (install.may_write_status() && !install.writes_status()).then(Instant::now);
        let known = latest(&registered).zip(latest(&peers));
        let Some((registered, peers)) = known.filter(|_| install.leads() && !install.is_shadow)
        else {
            continue;
        };
        recheck = recheck.or(registered.next_settled());
        let is_unpaused = |due: &StatusUpdate<'_>| {
            paused.get(&due.stored.uid).is_none_or(|(last, _)| *last != due.desired)
        };
        let permissions = latest(&permissions);
        let mut all_due = fair::Queue::default();
        for due in outdated(&install, &registered, &peers, permissions.as_deref()) {
            if is_unpaused(&due) && due.is_true(&registered, &peers) {
                all_due.push(Flow::new(&due.stored.policy.id.namespace, ""), due);
            }
        }
        let batch = Vec::from_iter(std::iter::from_fn(|| all_due.pop()).take(BATCH));
        if batch.len() == BATCH {
            recheck = Some(Instant::now());
        }
        for due in batch.into_iter().take_while(|_| install.leads()) {
            limiter.wait().await;
            let result = due.write(&install).await;
            let rest = match result.as_ref().map_err(|error| error.code) {
                Err(Some(409)) => Duration::ZERO,
                Err(None | Some(429..)) => RETRY,
                _ => REWRITE,
            };
            paused.insert(due.stored.uid.clone(), (due.desired, Instant::now() + rest));
            // A policy that has changed, is gone or has no status is not worth a warning.
            if !result.as_ref().is_err_and(ApiError::is_outdated) {
                failure_log.check(result);
            }
        }
    }
}

impl StatusUpdate<'_> {
    /// Whether the status is true already.
    fn is_true(&self, registered: &Registered, peers: &Peers) -> bool {
        let has_it = |peer: &Peer| peer.report.has_loaded(self.kind, self.stored.resource_version);
        let id = &self.stored.policy.id;
        // One of Gatekeeper's policies may be a part of programs that others lead.
        let programs = registered
            .loaded
            .snapshot
            .programs()
            .iter()
            .take_while(|_| self.readiness == Readiness::ByPod);
        let shaped = programs.filter(|it| it.companions.iter().any(|other| Arc::ptr_eq(other, id)));
        let mut leaders = shaped.map(|it| &it.policy).chain([id]);
        !self.desired.ready || leaders.all(|it| registered.sends(it)) && peers.iter().all(has_it)
    }

    async fn write(&self, install: &Install) -> Result<Value, ApiError> {
        let StoredPolicy { policy, api_version, resource_version, .. } = self.stored;
        let (group, version) = split_api_version(api_version);
        let resource =
            Resource::new(group, version, &self.kind.api().resource(), &policy.id.namespace);
        let patch = json!({
            "metadata": {"name": policy.id.name, "resourceVersion": resource_version.to_string()},
            "status": self.desired.status(self.stored, self.readiness),
        });
        install.cluster.patch_status(&resource, &patch).await
    }
}

fn outdated<'d>(
    install: &'d Install,
    registered: &'d Registered,
    peers: &'d Peers,
    permissions: Option<&'d Permissions>,
) -> impl Iterator<Item = StatusUpdate<'d>> {
    let kinds = registered
        .loaded
        .stored
        .iter()
        .filter_map(|(kind, stored)| Some((&**kind, kind.presentation?.readiness?, stored)))
        .filter(|(_, readiness, _)| *readiness == Readiness::ByPod || install.writes_status());
    let all = kinds.flat_map(move |(kind, readiness, policies)| {
        let is_checked = |it: &&Arc<StoredPolicy>| {
            usher_kyverno::background::rules_of(&it.policy).is_empty()
                && usher_kyverno::cleanup::deletion_of(&it.policy).is_none()
                || rights(install, it).is_some()
        };
        let is_decided = move |it: &&Arc<StoredPolicy>| {
            readiness != Readiness::ByPod || definition_of(install, it).is_some()
        };
        policies.iter().filter(is_checked).filter(is_decided).map(move |stored| StatusUpdate {
            kind,
            readiness,
            stored,
            desired: DesiredStatus {
                permissions: permissions
                    .filter(|_| readiness == Readiness::ConditionStatus)
                    .and_then(|known| known.of(&stored.policy.id)),
                by_pod: (readiness == Readiness::ByPod).then(|| ByPod::new(install, peers)),
                ..DesiredStatus::new(
                    not_ready_reason(install, registered, peers, kind, stored),
                    install,
                    registered,
                    stored,
                    readiness,
                )
            },
        })
    });
    all.filter(|due| !due.desired.is_in(due.stored, due.readiness))
}

/// What usher may not do for a policy that generates, changes or deletes objects, once that is known.
fn rights(install: &Install, stored: &StoredPolicy) -> Option<MissingPermissions> {
    let all = install.rights.borrow();
    all.get(&stored.policy.id.to_string()).filter(|rights| rights.is_of(stored)).cloned()
}

/// Whether the API server serves the kinds that a policy defines, once that is known. The error is why not.
fn definition_of(install: &Install, stored: &StoredPolicy) -> Option<Result<(), String>> {
    let installed = install.installed.borrow();
    let outcome = |kind: &Arc<PolicyKind>| {
        Some(installed.iter().find(|it| it.kind == *kind)?.refusal.clone().map_or(Ok(()), Err))
    };
    install.dialects.kinds_defined_by([&stored.policy]).iter().map(outcome).collect()
}

/// Why a policy will not be in force, unless something is done.
fn not_ready_reason(
    install: &Install,
    registered: &Registered,
    peers: &Peers,
    kind: &PolicyKind,
    stored: &StoredPolicy,
) -> Option<String> {
    let id = &stored.policy.id;
    let options = &install.options;
    let mut excluded = options.excluded_namespaces.iter().chain([&options.namespace]);
    // A write of the status makes the object newer than any replica that is cut off can know.
    let is_settled = || {
        kind.presentation.and_then(|it| it.readiness).is_some_and(|readiness| {
            DesiredStatus::new(None, install, registered, stored, readiness)
                .is_in(stored, readiness)
        })
    };
    let cut_off = peers.iter().find(|peer| {
        peer.is_silent
            && !peer.report.pod.is_empty()
            && !peer.report.has_loaded(kind, stored.resource_version)
    });
    let is_by_pod = kind.presentation.and_then(|it| it.readiness) == Some(Readiness::ByPod);
    let among_others = || {
        breakage(&install.dialects.diagnose(&stored.policy, &registered.loaded.snapshot.policies))
    };
    if let Some(cause) = stored.policy.why_not_running().or_else(|| is_by_pod.then(among_others)?) {
        Some(cause)
    } else if let Some(Err(cause)) = is_by_pod.then(|| definition_of(install, stored)).flatten() {
        Some(format!("the API server refuses its CustomResourceDefinition: {cause}"))
    } else if store::is_audit_only(id, &registered.loaded.audit_only) {
        Some("the break-glass switch has made the policy audit-only".to_owned())
    } else if !is_by_pod && excluded.any(|namespace| **namespace == *id.namespace) {
        Some(format!("no policy governs the namespace {}", id.namespace))
    } else if let Some(rights) = rights(install, stored).filter(|it| !it.required.is_empty()) {
        Some(rights.required.join("; "))
    } else if registered.required.of(id).is_none_or(|needed| needed.rules().next().is_none())
        && !usher_kyverno::background::rules_of(&stored.policy)
            .iter()
            .any(|background_rule| background_rule.for_existing)
        && id.profile.reporting.admits
        && !is_by_pod
    {
        Some("the policy matches no write that is sent to usher".to_owned())
    } else if let Some(cause) = registered.refusal_of(id).or_else(|| registered.failure_of(id)) {
        Some(cause)
    } else {
        let pod = &cut_off.filter(|_| !is_settled())?.report.pod;
        Some(format!(
            "the replica {pod} has lost the API server, and may answer without the policy"
        ))
    }
}

/// The stored conditions, and the type of the one that is usher's.
fn conditions(stored: &StoredPolicy, readiness: Readiness) -> (&[Json<'_>], &'static str) {
    let status = stored.status.as_ref().map_or(Json::Null, |status| status.get());
    match readiness {
        Readiness::Condition | Readiness::ByPod => (status.at("conditions").items(), "Ready"),
        Readiness::ConditionStatus => {
            (status.at_path(&["conditionStatus", "conditions"]).items(), "WebhookConfigured")
        }
        Readiness::ConditionStatusWithoutWebhook => {
            (status.at_path(&["conditionStatus", "conditions"]).items(), "Ready")
        }
    }
}

impl DesiredStatus {
    /// What the status is to say once the policy has reached every replica and the API server.
    fn new(
        not_ready_reason: Option<String>,
        install: &Install,
        registered: &Registered,
        stored: &StoredPolicy,
        readiness: Readiness,
    ) -> Self {
        let ready = not_ready_reason.is_none();
        let message = not_ready_reason.unwrap_or_else(|| {
            let words = if readiness == Readiness::ConditionStatus {
                "Webhook configured."
            } else {
                "Ready"
            };
            let unserved =
                registered.required.of(&stored.policy.id).map(|needed| needed.unserved());
            let unserved = Vec::from_iter(unserved.unwrap_or_default()).join(", ");
            let separator = if unserved.is_empty() { "" } else { "; the cluster does not serve " };
            let missing = rights(install, stored).into_iter().flat_map(|rights| rights.other);
            let stuck = registered.failures.lasting();
            let missing = missing
                .chain(stuck.map(|cause| format!("usher cannot update its registration: {cause}")));
            missing.fold(format!("{words}{separator}{unserved}"), |all, right| {
                format!("{all}; {right}")
            })
        });
        let message = shorten(&message, MAX_MESSAGE_BYTES).into_owned();
        let admits = stored.policy.id.profile.reporting.admits;
        Self {
            ready,
            message,
            generation: stored.generation,
            admits,
            permissions: None,
            by_pod: None,
        }
    }

    fn error(&self) -> Option<&str> {
        (!self.ready).then_some(&self.message)
    }

    /// A policy in CEL that needs no webhook says nothing of one.
    fn needs_own(&self) -> bool {
        self.admits || !self.ready || self.permissions.is_none()
    }

    /// The type, the status and the message of each of usher's conditions.
    fn conditions(&self, own: &'static str) -> impl Iterator<Item = [&str; 3]> {
        let permissions =
            self.permissions.iter().map(|(granted, message)| (PERMITTED, *granted, message));
        self.needs_own()
            .then_some((own, self.ready, &self.message))
            .into_iter()
            .chain(permissions)
            .map(|(name, holds, message)| [name, if holds { "True" } else { "False" }, message])
    }

    fn is_in(&self, stored: &StoredPolicy, readiness: Readiness) -> bool {
        let (conditions, own) = conditions(stored, readiness);
        if let Some(by_pod) = &self.by_pod {
            // Gatekeeper's own definitions drop the conditions.
            let is_listed = by_pod.is_in(stored, self.error());
            if !is_listed || conditions.is_empty() {
                return is_listed;
            }
        }
        let has_own = conditions.iter().any(|condition| condition.at("type").text() == own);
        has_own == self.needs_own()
            && self.conditions(own).all(|wanted| {
                conditions.iter().any(|condition| {
                    ["type", "status", "message"].map(|key| condition.at(key).text()) == wanted
                        && condition.at("observedGeneration") == Json::Int(self.generation)
                })
            })
    }

    /// The conditions of others stay.
    fn status(&self, policy: &StoredPolicy, readiness: Readiness) -> Value {
        let (stored, own) = conditions(policy, readiness);
        let condition = |[name, word, message]: [&str; 3]| {
            let is_same =
                |old: &&Json<'_>| [old.at("type").text(), old.at("status").text()] == [name, word];
            let since =
                stored.iter().find(is_same).and_then(|old| old.at("lastTransitionTime").as_str());
            json!({
                "type": name,
                "status": word,
                "reason": if word == "True" { "Succeeded" } else { "Failed" },
                "message": message,
                "observedGeneration": self.generation,
                "lastTransitionTime": since.map_or_else(|| format!("{:.0}", Timestamp::now()), str::to_owned),
            })
        };
        let is_other = |old: &&Json<'_>| {
            let found = old.at("type").text();
            found != own && self.conditions(own).all(|[name, ..]| name != found)
        };
        let others = stored.iter().filter(is_other).map(|other| json!(other));
        let conditions = Vec::from_iter(self.conditions(own).map(condition).chain(others));
        match readiness {
            Readiness::Condition | Readiness::ByPod => {
                let mut status =
                    self.by_pod.as_ref().map_or(json!({}), |it| it.status(policy, self.error()));
                overlay(&mut status, json!({"conditions": conditions}));
                status
            }
            Readiness::ConditionStatus | Readiness::ConditionStatusWithoutWebhook => {
                let message = if self.ready { "" } else { &self.message };
                let own =
                    json!({"ready": self.ready, "message": message, "conditions": conditions});
                json!({"conditionStatus": own})
            }
        }
    }
}
