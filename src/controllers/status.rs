//! Says in a policy's status that it is in force, or why it is not.
//!
//! In force means that every replica has loaded it and the API server sends what it must see. A
//! policy that is merely on its way there is left as it is.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::install::{Install, overlay};
use super::registration::Registered;
use super::replicas::Peers;
use super::{Latest, Trouble, latest};
use crate::cluster::{Resource, text_at};
use crate::model::json::Json;
use crate::model::kinds::{plural, split_api_version};
use crate::model::policy::{PolicyKind, Readiness};
use crate::model::text::shorten;
use crate::store::{self, Stored};

const PASS: Duration = Duration::from_millis(250);
/// At most 50 writes a second.
const PACE: Duration = Duration::from_millis(20);
/// After this many writes, a pass starts again from what is true then.
const BATCH: usize = 50;
/// How long a status that did not stay is left alone: a CRD may prune it, or another engine may
/// write its own.
const REWRITE: Duration = Duration::from_secs(30);
const MAX_MESSAGE_BYTES: usize = 4096;

#[derive(Clone, PartialEq)]
struct Verdict {
    ready: bool,
    message: String,
    generation: i64,
}

pub async fn run(install: Arc<Install>, registered: Latest<Registered>, peers: Latest<Peers>) {
    let mut trouble = Trouble::new("write the status of a policy");
    // By uid, so that a policy which is deleted and made again counts as new.
    let mut written = HashMap::<Box<str>, (Verdict, Instant)>::default();
    loop {
        sleep(PASS).await;
        written.retain(|_, (_, at)| at.elapsed() < REWRITE);
        let (true, Some(registered), Some(peers)) =
            (install.leads(), latest(&registered), latest(&peers))
        else {
            continue;
        };
        let mut due = Vec::new();
        for (kind, readiness, stored) in with_status(&registered) {
            let verdict = Some(verdict(&registered, stored, readiness)).filter(|verdict| {
                !verdict.is_in(stored, readiness)
                    && written.get(&stored.uid).is_none_or(|(last, _)| last != verdict)
                    && (!verdict.ready
                        || registered.sends(&stored.policy.id)
                            && peers
                                .iter()
                                .all(|peer| peer.has_loaded(kind, stored.resource_version)))
            });
            due.extend(verdict.map(|verdict| (kind, readiness, stored, verdict)));
            if due.len() == BATCH {
                break;
            }
        }
        for (kind, readiness, stored, verdict) in due.into_iter().take_while(|_| install.leads()) {
            let (id, (group, version)) =
                (&stored.policy.id, split_api_version(&stored.api_version));
            let resource = Resource::new(group, version, &plural(kind.kind), &id.namespace);
            let metadata =
                json!({"name": id.name, "resourceVersion": stored.resource_version.to_string()});
            let patch = json!({"metadata": metadata, "status": verdict.status(stored, readiness)});
            let result = install.cluster.patch_status(&resource, &patch).await;
            // A conflict or an outage passes. A policy that is gone, or has no status, is no trouble.
            let code = result.as_ref().map_or_else(|error| error.code, |_| Some(200));
            if code.is_some_and(|code| code != 409 && code < 429) {
                written.insert(stored.uid.clone(), (verdict, Instant::now()));
            }
            if !matches!(code, Some(404 | 409)) {
                trouble.note(result);
            }
            sleep(PACE).await;
        }
    }
}

fn with_status(registered: &Registered) -> Vec<(&'static PolicyKind, Readiness, &Stored)> {
    let mut policies = Vec::new();
    for (kind, stored) in &registered.loaded.stored {
        let presentation = store::defined_kinds().find(|(defined, _)| defined == kind);
        if let Some(readiness) = presentation.and_then(|(_, presentation)| presentation.readiness) {
            policies.extend(stored.iter().map(|stored| (*kind, readiness, &**stored)));
        }
    }
    policies
}

/// What the status is to say once the policy has reached every replica and the API server.
fn verdict(registered: &Registered, stored: &Stored, readiness: Readiness) -> Verdict {
    let (id, needed) = (&stored.policy.id, registered.needs.of(&stored.policy.id));
    let obstacle = registered.obstacle.as_ref().filter(|_| !registered.sends(id));
    let (ready, message) = if let Some(cause) = stored.policy.shortfall() {
        (false, format!("the policy has a mistake: {cause}"))
    } else if store::is_audit_only(id, &registered.loaded.audit_only) {
        (false, "the break-glass switch has made the policy audit-only".to_owned())
    } else if needed.is_empty() {
        (false, "the policy has no rule that runs at admission".to_owned())
    } else if let Some(cause) = obstacle {
        (false, format!("the policy is not registered: {cause}"))
    } else {
        let words = if readiness == Readiness::Condition { "Ready" } else { "Webhook configured." };
        let unserved = needed.iter().flat_map(|needed| &needed.unserved).map(String::as_str);
        let unserved = Vec::from_iter(std::collections::BTreeSet::from_iter(unserved)).join(", ");
        let note = if unserved.is_empty() { "" } else { "; the cluster does not serve " };
        (true, format!("{words}{note}{unserved}"))
    };
    let message = shorten(&message, MAX_MESSAGE_BYTES).into_owned();
    Verdict { ready, message, generation: stored.generation }
}

/// The stored conditions, and the type of the one that is usher's.
fn conditions(stored: &Stored, readiness: Readiness) -> (&[Json<'_>], &'static str) {
    let status = stored.status.as_ref().map_or(Json::Null, |status| status.get());
    match readiness {
        Readiness::Condition => (status.at("conditions").items(), "Ready"),
        Readiness::ConditionStatus => {
            (status.at_path(&["conditionStatus", "conditions"]).items(), "WebhookConfigured")
        }
    }
}

impl Verdict {
    fn word(&self) -> &'static str {
        if self.ready { "True" } else { "False" }
    }

    fn is_in(&self, stored: &Stored, readiness: Readiness) -> bool {
        let (conditions, own) = conditions(stored, readiness);
        conditions.iter().any(|condition| {
            ["type", "status", "message"].map(|key| condition.at(key).text())
                == [own, self.word(), &self.message]
                && condition.at("observedGeneration") == Json::Int(self.generation)
        })
    }

    /// The conditions of others stay.
    fn status(&self, stored: &Stored, readiness: Readiness) -> Value {
        let (conditions, own) = conditions(stored, readiness);
        let (old, mut conditions): (Vec<Value>, _) = conditions
            .iter()
            .map(|condition| json!(condition))
            .partition(|it| text_at(it, "/type") == own);
        let mut condition = old.into_iter().find(|old| text_at(old, "/status") == self.word()).unwrap_or_else(|| {
            json!({"type": own, "status": self.word(), "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now())})
        });
        let reason = if self.ready { "Succeeded" } else { "Failed" };
        let told = json!({"reason": reason, "message": self.message, "observedGeneration": self.generation});
        overlay(&mut condition, told);
        conditions.insert(0, condition);
        match readiness {
            Readiness::Condition => json!({"conditions": conditions}),
            Readiness::ConditionStatus => {
                let message = if self.ready { "" } else { &self.message };
                json!({"conditionStatus": {"ready": self.ready, "message": message, "conditions": conditions}})
            }
        }
    }
}
