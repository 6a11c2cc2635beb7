//! Reconciles one GenerateRequest: reads its policy and its trigger, evaluates the rules, and writes
//! the objects.

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::Value;
use usher_core::kinds::{plural, split_api_version};

use super::job::{Job, JobError, JobResult, RETRY_FOR};
use super::requests::LiveTrigger;
use super::{delete, requests};
use crate::cluster::{Resource, text_at};
use crate::controllers::kyverno::api::rule_removal::RuleRemoval;
use crate::controllers::kyverno::api::{attachments, checkpoints};
use crate::controllers::kyverno::context::Context;
use crate::controllers::kyverno::decide::objects;
use crate::controllers::kyverno::decide::policies::{ActivePolicy, TrackedPolicy};
use crate::controllers::kyverno::decide::write_outcome::MAX_WRITE_TIME;
use crate::controllers::kyverno::queue::{Key, Next};
use crate::controllers::kyverno::record::generate_request::{Entry, Record, RecordedRequest};

/// The requests that a record keeps while its work cannot start.
const MAX_WAITING: usize = 4;

/// Reconciles the record that `key` names, and stores the result in it.
pub async fn run(cx: &Context<'_>, key: &Key) -> Next {
    let name = &*key.name;
    let known = cx.record_store.get(name);
    let Ok([stored, staged]) = cx.record_store.read(name).await else { return Next::Retry };
    // One that someone has deleted comes back, since it alone knows what has been generated.
    let deleted = known.as_deref().filter(|known| stored.is_none() && !known.spec.once).cloned();
    let deleted = deleted.map(|mut record| {
        record.status.rules.retain(|entry| entry.generates);
        record.metadata.resource_version.clear();
        record
    });
    let Some(mut record) = stored.clone().or(deleted).or(staged.clone()) else {
        return Next::Never;
    };
    staged.iter().for_each(|staged| record.merge(staged.clone()));
    let attached = record.attachments();
    let mut job =
        Job { cx, record, stored, errors: Vec::new(), objects: 0, has_new_sources: false };
    let worked = reconcile(&mut job).await;
    job.errors.extend(worked.err());
    let closed = job.close().await;
    if let (Err(error), Some(staged)) = (&closed, staged) {
        tracing::debug!(name, cause = error.message, "cannot write a GenerateRequest");
        cx.record_store.stage(staged);
    }
    if closed.is_ok() {
        attachments::delete(cx.client, attached.difference(&job.record.attachments())).await;
    }
    if closed.is_ok() && job.has_new_sources {
        cx.jobs.add(key.clone(), Duration::ZERO);
    }
    if job.record.lacks_permission() != known.as_deref().is_some_and(Record::lacks_permission) {
        cx.checks.add(Key::of_policy(&job.record.policy()), Duration::from_millis(250));
    }
    if closed.is_ok() && job.errors.is_empty() { Next::Never } else { Next::Retry }
}

async fn reconcile(job: &mut Job<'_>) -> JobResult {
    let policy = job.cx.policies.get(&job.record.policy());
    let tracked = policy.as_ref().map(|policy| &*policy.tracked);
    check_policy(job, tracked)?;
    drop_unknown_rules(job, tracked).await?;
    let Some(policy) = &policy else { return Ok(()) };
    copy_policy(job, policy);

    let resource = job.cx.client.locate(&job.record.spec.resource, "")?;
    let live = read_trigger(job, resource.as_ref()).await?;
    let stored = LiveTrigger { resource: resource.as_ref(), live: live.as_ref() };
    if live.is_none() && !job.record.spec.once {
        return requests::run_without_trigger(job, policy, stored).await;
    }
    requests::run_rules(job, policy, stored).await?;
    match &live {
        Some(live) => drop_finished_mutations(job, policy, live).await,
        None => Ok(()),
    }
}

/// Stops the job while the policy is broken or audit-only.
fn check_policy(job: &mut Job<'_>, tracked: Option<&TrackedPolicy>) -> JobResult {
    let error = match tracked.map(|tracked| (tracked.policy.breakage(), tracked.is_paused)) {
        Some((Some(cause), _)) => JobError::Failed(format!("the policy has a mistake: {cause}")),
        Some((None, true)) => JobError::NotReady,
        Some((None, false)) | None => return Ok(()),
    };
    Err(drop_old_requests(job, error))
}

/// Takes the rules that the policy does not have out of the record.
async fn drop_unknown_rules(job: &mut Job<'_>, tracked: Option<&TrackedPolicy>) -> JobResult {
    let is_known = |rule: &String| tracked.is_some_and(|tracked| tracked.rule(rule).is_some());
    // Another replica may have seen a version of the policy that is not here yet.
    let requests = &mut job.record.spec.requests;
    for request in requests.values_mut().filter(|it| it.age() > MAX_WRITE_TIME) {
        request.rules.retain(is_known);
    }
    requests.retain(|_, request| !request.rules.is_empty());
    if !requests.values().flat_map(|it| &it.rules).all(is_known) {
        return Err(JobError::NotReady);
    }
    for entry in job.record.status.rules.clone().iter_mut().filter(|it| !is_known(&it.name)) {
        drop_rule(job, entry).await?;
    }
    Ok(())
}

/// The stored trigger. Nothing if it is gone, has been replaced by a namesake, or is not needed.
async fn read_trigger(
    job: &mut Job<'_>,
    resource: Option<&Resource>,
) -> Result<Option<Value>, JobError> {
    let spec = &job.record.spec;
    let is_needed = !spec.once || spec.requests.values().any(RecordedRequest::is_deletion);
    let Some(resource) = resource.filter(|_| is_needed) else { return Ok(None) };
    match job.cx.install.cluster.find(resource, &spec.resource.name).await {
        Err(error) if error.code == Some(403) => Err(drop_old_requests(job, error.into())),
        found => Ok(found?.filter(|live| text_at(live, "/metadata/uid") == spec.resource.uid)),
    }
}

/// The entry of a finished mutation can go once the checkpoint of the policy covers its trigger.
async fn drop_finished_mutations(
    job: &mut Job<'_>,
    policy: &ActivePolicy,
    live: &Value,
) -> JobResult {
    let is_done = |entry: &Entry| !entry.generates && !entry.due;
    let cx = job.cx;
    if job.record.status.rules.iter().any(is_done)
        && (!cx.record_store.is_stored()
            || checkpoints::advance(cx.install, &policy.tracked, live).await?)
    {
        job.record.status.rules.retain(|entry| !is_done(entry));
    }
    Ok(())
}

/// The rule is gone, with its policy or from it.
async fn drop_rule(job: &mut Job<'_>, entry: &mut Entry) -> JobResult {
    if entry.is_deleted_with_rule && !entry.objects.is_empty() {
        match job
            .cx
            .rule_removals
            .find(job.cx.install, &job.cx.policies, &job.record, &entry.name)
            .await?
        {
            RuleRemoval::Unknown => return Err(JobError::NotReady),
            RuleRemoval::Orphaning => {}
            RuleRemoval::Deleted => {
                // Upstream leaves the copies that a GeneratingPolicy has made.
                let spares_copies = job.record.spec.policy_kind.ends_with("GeneratingPolicy");
                delete::all_but(job, entry, |live| spares_copies && objects::is_copy(live)).await?;
            }
            RuleRemoval::DefinitionDeleted => {
                let spared = &job.cx.install.replica_state.spared_objects;
                spared.fetch_add(entry.objects.len() as u64, Ordering::Relaxed);
            }
        }
    }
    job.take(&entry.name);
    Ok(())
}

/// Keeps only the newest requests while an `error` that only a person can fix blocks the record.
fn drop_old_requests(job: &mut Job<'_>, error: JobError) -> JobError {
    let requests = &mut job.record.spec.requests;
    let mut times = Vec::from_iter(requests.values().map(|request| request.time));
    times.sort_unstable();
    let first = times.into_iter().nth_back(MAX_WAITING - 1).unwrap_or(0);
    requests.retain(|_, request| request.time >= first && request.age() <= RETRY_FOR);
    error
}

/// Copies into the record what must still be known once the policy is gone.
fn copy_policy(job: &mut Job<'_>, policy: &ActivePolicy) {
    let tracked = &policy.tracked;
    let status = &mut job.record.status;
    let stored = tracked.reference.clone().unwrap_or_default();
    let name = format!("{}.{}", plural(&stored.kind), split_api_version(&stored.api_version).0);
    if let Some(uid) = job.cx.client.definitions.uid_of(&name) {
        status.definition = uid;
    }
    status.policy_api_version = stored.api_version;
    for entry in &mut status.rules {
        tracked.rule(&entry.name).inspect(|rule| entry.follow(rule));
    }
}
