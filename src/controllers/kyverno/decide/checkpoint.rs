//! Remembers for which triggers a policy has mutated existing objects, so that the next leader does
//! not do it again. A patch that appends would append again.
//!
//! Until a [`Checkpoint`] covers a trigger, the trigger's record stays and says that it is done.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::objects;
use crate::cluster::text_at;
use crate::controllers::kyverno::record::generate_request::APPLIER;

/// How far the rules of one policy have been run for the objects that exist. A Lease holds it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkpoint {
    /// Of the policy.
    pub version: String,
    /// When they were last run for all objects of the `resources`, in seconds since 1970.
    pub started: i64,
    pub resources: BTreeSet<String>,
    /// They have been run for each trigger that was last written by then. See [`written_at`].
    pub until: i64,
}

impl Checkpoint {
    /// For how long ago the rules were run for all objects.
    pub fn age(&self) -> Duration {
        Duration::from_secs((Timestamp::now().as_second() - self.started).try_into().unwrap_or(0))
    }

    pub fn covers(&self, resource: &str, trigger: &Value) -> bool {
        self.resources.contains(resource) && written_at(trigger) <= self.until
    }
}

/// When somebody other than usher last wrote the main resource, by the API server's clock.
pub fn written_at(object: &Value) -> i64 {
    let writes = objects::managed_fields(object).iter().filter(|write| {
        text_at(write, "/subresource").is_empty()
            && !["usher", APPLIER].contains(&text_at(write, "/manager"))
    });
    let times = writes.map(|write| text_at(write, "/time"));
    let times = times.chain([text_at(object, "/metadata/creationTimestamp")]);
    times.filter_map(|time| time.parse().ok()).map(Timestamp::as_second).max().unwrap_or(0)
}
