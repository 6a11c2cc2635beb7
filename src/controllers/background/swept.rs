//! Remembers for which triggers a policy has changed existing objects, so that the next leader does
//! not do it again. A patch that appends would append again.
//!
//! Until a [`Swept`] covers a trigger, the trigger's record stays and says that it is done.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use usher_kyverno::background::BackgroundRule;

use super::generated::APPLIER;
use super::policies::Held;
use super::{Term, place};
use crate::cluster::{ApiError, text_at};
use crate::controllers::{digest, lease};

/// The label of the Leases, and the annotation that holds a [`Swept`].
const KEY: &str = "usher/swept";

/// How far the rules of one policy have been run for the objects that exist. A Lease holds it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Swept {
    /// Of the policy.
    version: String,
    /// When they were last run for all objects of the `resources`, in seconds since 1970.
    started: i64,
    pub resources: BTreeSet<String>,
    /// They have been run for each trigger that was last written by then. See [`written_at`].
    pub until: i64,
}

impl Swept {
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
    let writes = place::managed_fields(object).iter().filter(|write| {
        text_at(write, "/subresource").is_empty()
            && !["usher", APPLIER].contains(&text_at(write, "/manager"))
    });
    let times = writes.map(|write| text_at(write, "/time"));
    let times = times.chain([text_at(object, "/metadata/creationTimestamp")]);
    times.filter_map(|time| time.parse().ok()).map(Timestamp::as_second).max().unwrap_or(0)
}

impl Term<'_> {
    fn lease_name(&self, policy: &str) -> String {
        format!("{}-swept-{:016x}", self.install.options.name, digest(policy.as_bytes()))
    }

    /// What is stored for this version of the policy, unless it is older than `interval`.
    pub async fn read_swept(&self, held: &Held, interval: Duration) -> Result<Swept, ApiError> {
        let lease = lease::get(self.install, &self.lease_name(&held.key)).await?;
        let text = lease.and_then(|lease| lease.metadata.annotations?.remove(KEY));
        let stored: Option<Swept> = text.and_then(|text| serde_json::from_str(&text).ok());
        let version = format!("{} {:016x}", held.version, held.policy.id.profile.version);
        let current = stored.filter(|it| it.version == version && it.age() < interval);
        let started = Timestamp::now().as_second();
        Ok(current.unwrap_or(Swept { version, started, ..Swept::default() }))
    }

    pub async fn write_swept(&self, held: &Held, swept: &Swept) -> Result<(), ApiError> {
        let install = self.install;
        let name = self.lease_name(&held.key);
        let mut lease = match lease::get(install, &name).await? {
            Some(lease) => lease,
            None => lease::new(install, &name).await?,
        };
        let metadata = &mut lease.metadata;
        if metadata.resource_version.is_none() {
            metadata.labels = Some([(KEY.to_owned(), install.options.name.clone())].into());
        }
        metadata
            .annotations
            .get_or_insert_default()
            .insert(KEY.to_owned(), json!(swept).to_string());
        lease::write(install, &lease).await.map(drop)
    }

    /// Whether the record of a trigger that is done may go. False while a sweep runs.
    pub async fn cover(&self, held: &Held, trigger: &Value) -> Result<bool, ApiError> {
        if !self.ledger.is_stored() {
            return Ok(true);
        }
        let mut known = held.swept.lock().await;
        let Some(swept) = &mut *known else { return Ok(false) };
        if written_at(trigger) > swept.until {
            let later = Swept { until: written_at(trigger), ..swept.clone() };
            self.write_swept(held, &later).await?;
            *swept = later;
        }
        Ok(true)
    }

    /// Deletes the Lease of each policy that is gone, or has no such rule any more.
    pub async fn delete_stray_leases(&self) -> Result<(), ApiError> {
        let label = format!("{KEY}={}", self.install.options.name);
        let names = self
            .install
            .cluster
            .list(self.install.leases(), "Lease")
            .labelled(&label)
            .names()
            .await?;
        let mut policies = self.policies.all();
        policies.retain(|it| {
            it.held.background_rules().iter().any(BackgroundRule::mutates_for_existing)
        });
        let needed = BTreeSet::from_iter(policies.iter().map(|it| self.lease_name(&it.held.key)));
        for name in names.iter().filter(|name| !needed.contains(*name)) {
            self.install.cluster.delete_named(&self.install.leases(), name).await?;
        }
        Ok(())
    }
}
