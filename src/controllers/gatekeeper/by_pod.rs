//! `status.byPod` and `status.created`, as the tools that wait for Gatekeeper read them.

use serde_json::{Value, json};
use usher_core::json::Json;
use usher_engine::store::StoredPolicy;

use crate::controllers::install::{Install, overlay};
use crate::controllers::replicas::Peers;

/// Each replica does all that Gatekeeper divides among its Pods.
const OPERATIONS: [&str; 6] =
    ["audit", "generate", "mutation-status", "mutation-webhook", "status", "webhook"];

/// The names of the replicas, in order. The leader writes the same entry for each, once all have the policy.
#[derive(Clone, PartialEq)]
pub struct ByPod(Vec<String>);

impl ByPod {
    pub fn new(install: &Install, peers: &Peers) -> Self {
        let pods = peers.iter().map(|peer| &peer.report.pod).chain([&install.options.pod]);
        let mut names = Vec::from_iter(
            pods.map(|pod| if pod.is_empty() { &install.options.name } else { pod }).cloned(),
        );
        names.sort();
        names.dedup();
        Self(names)
    }

    /// `error` is why the policy is not in force.
    pub fn is_in(&self, stored: &StoredPolicy, error: Option<&str>) -> bool {
        let entries =
            stored.status.as_ref().map_or(&[][..], |status| status.get().at("byPod").items());
        entries.iter().map(|entry| entry.at("id").text()).eq(&self.0)
            && entries.iter().all(|entry| {
                entry.at("observedGeneration") == Json::Int(stored.generation)
                    && entry.at("errors").items().first().map(|it| it.at("message").text()) == error
            })
    }

    pub fn status(&self, stored: &StoredPolicy, error: Option<&str>) -> Value {
        let (uid, is_in_force) = (&stored.uid, error.is_none());
        let kind = &*stored.policy.id.kind;
        let (own, has_code) = match kind {
            _ if stored.policy.kind.group == usher_gatekeeper::CONSTRAINTS => {
                (json!({"constraintUID": uid, "enforced": is_in_force}), true)
            }
            "ConstraintTemplate" => (json!({"templateUID": uid}), true),
            "ExpansionTemplate" => (json!({"templateUID": uid}), false),
            "Config" => (json!({"configUID": uid}), false),
            "Provider" => (json!({"providerUID": uid, "active": is_in_force}), false),
            _ => (json!({"mutatorUID": uid, "enforced": is_in_force}), false),
        };
        let entry = |id: &String| {
            let mut entry = json!({"id": id, "observedGeneration": stored.generation, "operations": OPERATIONS});
            overlay(&mut entry, own.clone());
            if let Some(message) = error {
                let described = if has_code {
                    json!({"code": "ingest_error", "message": message})
                } else {
                    json!({"message": message})
                };
                overlay(&mut entry, json!({"errors": [described]}));
            }
            entry
        };
        let mut status = json!({"byPod": Vec::from_iter(self.0.iter().map(entry))});
        if stored.policy.kind.group == usher_gatekeeper::TEMPLATES {
            overlay(&mut status, json!({"created": is_in_force}));
        }
        status
    }
}
