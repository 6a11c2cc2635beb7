//! Finds the triggers that no admission has put on record: those that existed before their
//! policy, those that came while usher was away, and those that Kyverno has generated for.

use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use serde_json::json;
use usher_core::access::Usage;
use usher_core::discovery::{Discovery, Served};
use usher_core::program::Target;
use usher_kyverno::background::BackgroundRule;

use super::{gap, missed};
use crate::cluster::{ApiError, Resource, text_at};
use crate::controllers::kyverno::api::checkpoints;
use crate::controllers::kyverno::api::evaluate::Trigger;
use crate::controllers::kyverno::context::Context;
use crate::controllers::kyverno::decide::checkpoint::{Checkpoint, written_at};
use crate::controllers::kyverno::decide::objects;
use crate::controllers::kyverno::decide::objects::{GeneratedBy, POLICY_LABEL};
use crate::controllers::kyverno::decide::policies::{ActivePolicy, SweepInputs, TrackedPolicy};
use crate::controllers::kyverno::queue::{Key, Next};
use crate::controllers::kyverno::record::generate_request::Object;
use crate::controllers::latest;

const INTERVAL: Duration = Duration::from_secs(3600);
/// The jobs of its tenant that may be due while a sweep goes on.
const BACKLOG: usize = 100;

/// How far one sweep has come.
struct Progress {
    checkpoint: Checkpoint,
    /// The names of the records for which it has staged work, if the policy mutates existing objects.
    staged: Vec<String>,
}

/// Sweeps for one policy, and returns when to do so again.
pub async fn run(cx: &Context<'_>, key: &str) -> Next {
    let Some(policy) = cx.policies.get(key) else {
        drop(checkpoints::delete_strays(cx.install, &cx.policies).await);
        return Next::Never;
    };
    if policy.tracked.is_paused || policy.tracked.policy.breakage().is_some() {
        return Next::Never;
    }
    match sweep(cx, &policy).await {
        Ok(age) => Next::After(INTERVAL.saturating_sub(age)),
        Err(error) => {
            tracing::debug!(policy = key, cause = error.message, "cannot list the triggers");
            Next::Retry
        }
    }
}

/// Returns how long ago the rules were last run for all triggers.
async fn sweep(cx: &Context<'_>, policy: &ActivePolicy) -> Result<Duration, ApiError> {
    let tracked = &*policy.tracked;
    let discovery = latest(&cx.client.discovery).unwrap_or_default();
    let is_repeated = tracked.sweep_inputs.borrow().is_some();
    let since = since(cx, tracked).await?;
    let adoptable = adoptable(cx, tracked, &discovery).await?;
    let adopts = !adoptable.is_empty();
    tracked.sweep_inputs.replace(Some(SweepInputs { since, adoptable }));

    let mutates = tracked.mutates_for_existing();
    let earlier = if mutates { take_checkpoint(cx, tracked).await? } else { Checkpoint::default() };
    let mut progress = Progress { checkpoint: earlier.clone(), staged: Vec::new() };
    for served in missed::trigger_resources(&discovery, tracked, |it| {
        adopts || it.for_existing || it.catches_up()
    }) {
        sweep_resource(cx, policy, served, &earlier, &mut progress)
            .await
            .or_else(unless_forbidden)?;
    }
    if !is_repeated {
        gap::sweep(cx, policy, since, &discovery).await?;
    }
    if mutates {
        save_checkpoint(cx, tracked, &earlier, &progress).await?;
    }
    // What a rule looks up may have changed, and no watch reports that. And the records that
    // only say that a mutation is done can go now.
    cx.record_store.each(|record| {
        if (is_repeated || mutates) && record.policy() == tracked.key {
            cx.jobs.add(record.job(), Duration::ZERO);
        }
    });
    Ok(if mutates { progress.checkpoint.age() } else { Duration::ZERO })
}

/// Reads the stored checkpoint. No job advances it until [`save_checkpoint`] has run.
async fn take_checkpoint(
    cx: &Context<'_>,
    tracked: &TrackedPolicy,
) -> Result<Checkpoint, ApiError> {
    let mut known = tracked.checkpoint.lock().await;
    let stored = checkpoints::read(cx.install, tracked, INTERVAL).await?;
    *known = None;
    Ok(stored)
}

/// Stages the missed work of each object of one resource.
async fn sweep_resource(
    cx: &Context<'_>,
    policy: &ActivePolicy,
    served: &Served,
    earlier: &Checkpoint,
    progress: &mut Progress,
) -> Result<(), ApiError> {
    let tracked = &*policy.tracked;
    let mutates = tracked.mutates_for_existing();
    let resource = objects::resource(served, &tracked.policy.id.namespace);
    let mut listed = cx.install.cluster.list(resource, &served.kind);
    while let Some(object) = listed.next_if_listable().await? {
        let object = json!(object.get());
        cx.jobs.room(Key::of_policy(&tracked.key).flow.tenant, BACKLOG).await;
        let trigger = Trigger { object: &object, resource: &served.plural };
        let name = missed::stage(cx, policy, trigger, served, Some(earlier)).await;
        progress.staged.extend(name.filter(|_| mutates));
        progress.checkpoint.until = progress.checkpoint.until.max(written_at(&object));
    }
    progress.checkpoint.resources.insert(served.to_string());
    Ok(())
}

/// Waits until the staged work is stored, so that the checkpoint never covers work that is lost.
async fn save_checkpoint(
    cx: &Context<'_>,
    tracked: &TrackedPolicy,
    earlier: &Checkpoint,
    progress: &Progress,
) -> Result<(), ApiError> {
    for name in &progress.staged {
        cx.jobs.until(|| !cx.record_store.has_staged(name) && !cx.jobs.is_running(name)).await;
    }
    if progress.checkpoint != *earlier {
        checkpoints::write(cx.install, tracked, &progress.checkpoint).await?;
    }
    *tracked.checkpoint.lock().await = Some(progress.checkpoint.clone());
    Ok(())
}

/// The later of the last change to the policy and the installation of usher, by the API server's
/// clock. Without lasting records, what was done before this process is not known.
async fn since(cx: &Context<'_>, tracked: &TrackedPolicy) -> Result<Timestamp, ApiError> {
    let install = cx.install;
    let Some(stored) = tracked.reference.as_ref().filter(|_| cx.record_store.is_stored()) else {
        let earlier = tracked.sweep_inputs.borrow().as_ref().map(|sweep_inputs| sweep_inputs.since);
        return Ok(earlier.unwrap_or_else(Timestamp::now));
    };
    if !tracked.rules().iter().any(BackgroundRule::catches_up) {
        return Ok(Timestamp::MAX);
    }
    let policies = Resource::of_kind(&stored.api_version, &stored.kind, &stored.namespace);
    let policy = install.cluster.find(&policies, &stored.name).await?.unwrap_or_default();
    let lease =
        install.cluster.find(&install.leases(), &install.options.name).await?.unwrap_or_default();
    let writes = objects::managed_fields(&policy).iter();
    let writes = writes.filter(|write| write.pointer("/fieldsV1/f:spec").is_some());
    let last_write = writes.filter_map(|write| text_at(write, "/time").parse().ok()).max();
    let installed = text_at(&lease, "/metadata/creationTimestamp").parse().ok();
    Ok(last_write.zip(installed).map_or_else(Timestamp::now, |(a, b)| Timestamp::max(a, b)))
}

/// The objects that have the policy's labels and are on no record, as those that Kyverno has generated.
async fn adoptable(
    cx: &Context<'_>,
    tracked: &TrackedPolicy,
    discovery: &Discovery,
) -> Result<HashMap<[String; 2], Vec<Object>>, ApiError> {
    let id = &tracked.policy.id;
    let mut found = HashMap::<_, Vec<_>>::default();
    for (served, namespace, is_named) in generated_resources(tracked, discovery) {
        let listed = cx.install.cluster.list(objects::resource(served, namespace), &served.kind);
        let mut listed = listed.labelled(&format!("{POLICY_LABEL}={}", id.name));
        // A resource that the policy may have nothing to do with must not hold up its sweep.
        let passed_over = |error| if is_named { unless_forbidden(error) } else { Ok(None) };
        while let Some(object) = listed.next_if_listable().await.or_else(passed_over)? {
            let object = json!(object.get());
            let Some(generated_by) =
                GeneratedBy::verified(&object, &tracked.key).filter(|it| it.policy == tracked.key)
            else {
                continue;
            };
            if cx
                .record_store
                .get(&generated_by.record())
                .is_none_or(|it| it.entry(&generated_by.rule).is_none())
            {
                let reference = objects::reference(&object);
                // A job may have deleted the object, and then its record, since the page was read.
                let resource = objects::resource(served, &reference.namespace);
                let now = cx.install.cluster.find(&resource, &reference.name).await;
                if now.is_ok_and(|now| {
                    now.is_none_or(|it| text_at(&it, "/metadata/uid") != reference.uid)
                }) {
                    continue;
                }
                let object = Object { reference, ..Object::default() };
                found.entry([generated_by.trigger, generated_by.rule]).or_default().push(object);
            }
        }
    }
    Ok(found)
}

/// Where the objects of a policy can be: each resource with a namespace, and whether the policy names it.
fn generated_resources<'d>(
    tracked: &'d TrackedPolicy,
    discovery: &'d Discovery,
) -> Vec<(&'d Served, &'d str, bool)> {
    let id = &tracked.policy.id;
    let mut found = Vec::new();
    // A longer name is no value of a label.
    for rule in tracked.rules().iter().filter(|_| id.name.len() < 64) {
        let accesses = rule.accesses.iter().filter_map(|it| it.access.objects());
        for access in accesses.filter(|it| matches!(it.usage, Usage::Generate { .. })) {
            let namespace =
                if id.namespace.is_empty() { &access.namespace } else { &*id.namespace };
            let resources = match access.literal_type() {
                Some((group, name)) => {
                    Vec::from_iter(discovery.resolve(group, name).map(|it| it.served))
                }
                None if rule.is_synchronized() => {
                    discovery.matched([&Target::writes(access.group.spelt(), "*")].into_iter())
                }
                None => Vec::new(),
            };
            for served in resources {
                let place = (served, namespace, access.literal_type().is_some());
                found.extend((!found.contains(&place)).then_some(place));
            }
        }
    }
    found
}

/// The policy's status names a missing permission, and its sweep is repeated when that is granted.
fn unless_forbidden<T: Default>(error: ApiError) -> Result<T, ApiError> {
    if error.code == Some(403) { Ok(T::default()) } else { Err(error) }
}
