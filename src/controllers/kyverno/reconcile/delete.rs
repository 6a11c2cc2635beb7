//! Deletes generated objects. Nothing else is ever deleted.

use std::time::Duration;

use serde_json::Value;

use super::job::{Job, JobError, JobResult, Verb};
use crate::cluster::{ApiError, Resource, text_at};
use crate::controllers::kyverno::decide::objects;
use crate::controllers::kyverno::decide::objects::GeneratedBy;
use crate::controllers::kyverno::queue::Key;
use crate::controllers::kyverno::record::generate_request::{Entry, Object};

/// By then this job has stored that it leaves. If not, its next attempt asks again.
const HANDOVER: Duration = Duration::from_millis(50);

/// Deletes the objects of a rule. An object that another trigger asks for too stays, and the entry
/// waits until that has taken it over or is gone itself.
pub async fn all(job: &mut Job<'_>, entry: &mut Entry) -> JobResult {
    all_but(job, entry, |_| false).await
}

/// The same, but the objects that are `spared` stay.
pub async fn all_but(
    job: &mut Job<'_>,
    entry: &mut Entry,
    is_spared: impl Fn(&Value) -> bool,
) -> JobResult {
    job.make_room_for(entry.objects.len())?;
    let mut done = Ok(());
    for object in &entry.objects {
        let own = find_own(job, &entry.name, object).await;
        let deleted = match (
            own.map(|own| own.filter(|(_, live)| !is_spared(live))),
            other_owner(job, object),
        ) {
            (Ok(Some(_)), Some(other)) => {
                job.cx.jobs.add(other, HANDOVER);
                entry.leaving = true;
                Err(JobError::NotReady)
            }
            (Ok(own), _) => remove(job, own).await,
            (Err(error), _) => Err(error.into()),
        };
        done = done.and(deleted);
    }
    if done.is_err() {
        job.put(entry.clone());
    }
    done
}

/// Deletes one object, if it is still the one that was generated.
pub async fn one(job: &Job<'_>, rule: &str, object: &Object) -> JobResult {
    remove(job, find_own(job, rule, object).await?).await
}

/// The key of another record that also keeps the object in sync.
pub fn other_owner(job: &Job<'_>, object: &Object) -> Option<Key> {
    let key = objects::key(&object.reference);
    let keeps = |entry: &Entry| {
        let is_kept = entry.synchronized && !entry.idle && !entry.leaving;
        let has = |it: &Object| !it.wanted.is_empty() && objects::key(&it.reference) == key;
        is_kept && entry.objects.iter().any(has)
    };
    let others = job.cx.record_store.interested_in(&key).into_iter();
    others
        .filter(|it| it.metadata.name != job.record.metadata.name)
        .find(|it| it.policy() == job.record.policy() && it.status.rules.iter().any(keeps))
        .map(|it| it.job())
}

/// The stored object, only if it is the one that was made for this rule and trigger, and its
/// labels still say so.
async fn find_own(
    job: &Job<'_>,
    rule: &str,
    Object { reference, wanted, .. }: &Object,
) -> Result<Option<(Resource, Value)>, ApiError> {
    let Some(resource) = job.cx.client.locate(reference, job.record.policy_name().0)? else {
        return Ok(None);
    };
    let live = job.cx.install.cluster.find(&resource, &reference.name).await?;
    let own = Some(GeneratedBy {
        policy: job.record.policy(),
        rule: rule.to_owned(),
        trigger: job.record.spec.resource.uid.clone(),
    });
    // The creation of one that is only planned may have been the last act of a leader.
    let is_planned = reference.uid.is_empty() && wanted.is_empty();
    let live = live.filter(|live| {
        is_planned && GeneratedBy::verified(live, &job.record.policy()).is_some()
            || reference.uid == text_at(live, "/metadata/uid")
    });
    let live = live.filter(|live| {
        GeneratedBy::of(live, &job.record.policy()) == own && !objects::is_terminating(live)
    });
    Ok(live.map(|live| (resource, live)))
}

async fn remove(job: &Job<'_>, own: Option<(Resource, Value)>) -> JobResult {
    let Some((resource, live)) = own else { return Ok(()) };
    job.cx.wait_for_turn(&job.cx.deletes, job.record.job().flow).await?;
    match job.cx.install.cluster.delete(&resource, &live).await {
        Err(error) if error.code == Some(404) => {}
        Err(error) => return Err(error.into()),
        Ok(_) => {
            job.count(Verb::Delete);
            let policy = job.record.policy();
            let object = objects::reference(&live).to_string();
            tracing::info!(policy, object, "deleted a generated object");
        }
    }
    Ok(())
}
