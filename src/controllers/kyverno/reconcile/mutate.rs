//! Writes the changes that a rule makes to existing objects, each of them once.

use serde_json::Value;
use usher_core::json::{Arena, Json};
use usher_core::reference::Reference;

use super::job::{Job, JobError, JobResult, MAX_OBJECTS, Task, Verb};
use crate::cluster::text_at;
use crate::controllers::events::Reason;
use crate::controllers::kyverno::api::evaluate::{DesiredObject, RuleResult};
use crate::controllers::kyverno::decide::objects;
use crate::controllers::kyverno::record::generate_request::{Entry, Object};

/// A mutation may change the status too, so this fingerprint covers it.
fn fingerprint_with_status(object: &Value) -> String {
    let arena = Arena::new();
    let status = Json::view(&arena, object.get("status").unwrap_or(&Value::Null));
    Json::Array(&[Json::String(&objects::fingerprint(object)), status]).hex_digest()
}

/// Writes the mutations. A patch that appends must not run twice, so its result is recorded first,
/// and a later attempt leaves alone what is done or has that result.
pub async fn run(
    job: &mut Job<'_>,
    task: Task<'_>,
    entry: &mut Entry,
    result: &RuleResult,
) -> JobResult {
    let mut open = Vec::new();
    for wanted in &result.wanted {
        let Some(target) = &wanted.origin else { continue };
        let position = entry.objects.iter().position(|it| it.reference == *target);
        let earlier = position.and_then(|index| entry.objects.get(index));
        if earlier.is_some_and(|it| {
            !it.stored.is_empty() || it.wanted == fingerprint_with_status(&wanted.before)
        }) {
            continue;
        }
        position.map(|index| entry.objects.remove(index));
        if entry.objects.len() < MAX_OBJECTS {
            let reference = target.clone();
            let wanted = fingerprint_with_status(&wanted.object);
            entry.objects.push(Object { reference, wanted, ..Object::default() });
        }
        open.push((target, wanted, position.is_none()));
    }
    if !open.is_empty() {
        job.put(entry.clone());
        job.save().await?;
    }
    let mut done = Ok(());
    for (target, wanted, is_first_attempt) in open {
        let changed = change(job, task, target, wanted).await;
        // Nothing was written. If the target has the result later, another trigger has made it.
        if is_first_attempt && matches!(changed, Err(JobError::NotReady)) {
            entry.objects.retain(|it| it.reference != *target);
        }
        for object in
            entry.objects.iter_mut().filter(|it| changed.is_ok() && it.reference == *target)
        {
            object.stored = object.wanted.clone();
        }
        done = done.and(changed);
    }
    done
}

async fn change(
    job: &Job<'_>,
    task: Task<'_>,
    target: &Reference,
    wanted: &DesiredObject,
) -> JobResult {
    let resource = job.cx.client.locate(target, job.record.policy_name().0)?;
    let is_stored = !text_at(&wanted.before, "/metadata/resourceVersion").is_empty();
    let is_it = text_at(&wanted.object, "/metadata/name") == target.name;
    let resource = resource.filter(|_| is_stored && is_it);
    let resource = resource.ok_or_else(|| {
        JobError::Failed(format!("{target} is no stored object, or would be renamed"))
    })?;
    let object = objects::with_version_of(Some(&wanted.before), wanted.object.clone());
    job.cx.wait_for_turn(&job.cx.writes, job.record.job().flow).await?;
    match job.cx.install.cluster.update_part(&resource, &wanted.subresource, &object).await {
        Err(error) if error.is_gone() => {}
        Err(error) => return Err(error.into()),
        Ok(_) => {
            job.count(Verb::Mutate);
            job.send_event(
                task,
                Reason::Applied,
                "Resource Mutated",
                target.clone(),
                "resource mutated",
            );
        }
    }
    Ok(())
}
