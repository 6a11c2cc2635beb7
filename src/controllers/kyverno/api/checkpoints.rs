//! Stores the [`Checkpoint`] of each policy in a Lease of its own.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster::ApiError;
use crate::controllers::install::Install;
use crate::controllers::kyverno::decide::checkpoint::{Checkpoint, written_at};
use crate::controllers::kyverno::decide::policies::{Policies, TrackedPolicy};
use crate::controllers::{digest, lease};

/// The label of the Leases, and the annotation that holds a [`Checkpoint`].
const KEY: &str = "usher/swept";

fn lease_name(install: &Install, policy: &str) -> String {
    format!("{}-swept-{:016x}", install.options.name, digest(policy.as_bytes()))
}

/// What is stored for this version of the policy, unless it is older than `interval`.
pub async fn read(
    install: &Install,
    tracked: &TrackedPolicy,
    interval: Duration,
) -> Result<Checkpoint, ApiError> {
    let lease = lease::get(install, &lease_name(install, &tracked.key)).await?;
    let text = lease.and_then(|lease| lease.metadata.annotations?.remove(KEY));
    let stored: Option<Checkpoint> = text.and_then(|text| serde_json::from_str(&text).ok());
    let version = format!("{} {:016x}", tracked.version, tracked.policy.id.profile.version);
    let current = stored.filter(|it| it.version == version && it.age() < interval);
    let started = Timestamp::now().as_second();
    Ok(current.unwrap_or(Checkpoint { version, started, ..Checkpoint::default() }))
}

pub async fn write(
    install: &Install,
    tracked: &TrackedPolicy,
    checkpoint: &Checkpoint,
) -> Result<(), ApiError> {
    let name = lease_name(install, &tracked.key);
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
        .insert(KEY.to_owned(), json!(checkpoint).to_string());
    lease::write(install, &lease).await.map(drop)
}

/// Makes the checkpoint cover a trigger whose work is done, so that its record may go. Returns false
/// while a sweep runs.
pub async fn advance(
    install: &Install,
    tracked: &TrackedPolicy,
    trigger: &Value,
) -> Result<bool, ApiError> {
    let mut known = tracked.checkpoint.lock().await;
    let Some(checkpoint) = &mut *known else { return Ok(false) };
    if written_at(trigger) > checkpoint.until {
        let later = Checkpoint { until: written_at(trigger), ..checkpoint.clone() };
        write(install, tracked, &later).await?;
        *checkpoint = later;
    }
    Ok(true)
}

/// Deletes the Lease of each policy that is gone, or has no such rule any more.
pub async fn delete_strays(install: &Install, policies: &Policies) -> Result<(), ApiError> {
    let label = format!("{KEY}={}", install.options.name);
    let names = install.cluster.list(install.leases(), "Lease").labelled(&label).names().await?;
    let mut policies = policies.all();
    policies.retain(|it| it.tracked.mutates_for_existing());
    let needed =
        BTreeSet::from_iter(policies.iter().map(|it| lease_name(install, &it.tracked.key)));
    for name in names.iter().filter(|name| !needed.contains(*name)) {
        install.cluster.delete_named(&install.leases(), name).await?;
    }
    Ok(())
}
