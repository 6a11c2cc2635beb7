//! Creates and restores generated objects. Nothing else is ever written here.
//!
//! An object is a policy's if Kyverno or usher has given it that policy's labels, or if it has the
//! uid that is on record.

use serde_json::{Value, json};
use usher_core::outcome::Status;
use usher_core::reference::Reference;
use usher_kyverno::background::GenerateOptions;

use super::delete;
use super::job::{Job, JobError, JobResult, MAX_OBJECTS, Task, Verb};
use crate::cluster::{ApiError, Resource, text_at};
use crate::controllers::events::{Event, Reason};
use crate::controllers::install::overlay;
use crate::controllers::kyverno::api::evaluate::{DesiredObject, RuleResult};
use crate::controllers::kyverno::decide::objects;
use crate::controllers::kyverno::decide::objects::GeneratedBy;
use crate::controllers::kyverno::record::generate_request::{APPLIER, Entry, Object};

/// What Kubernetes' controllers add to an object. It stays, unless the rule has its own.
const ADDED: [[&str; 2]; 4] = [
    ["/metadata", "finalizers"],
    ["/metadata", "ownerReferences"],
    ["/spec", "replicas"],
    ["", "secrets"],
];
const ADDED_ANNOTATIONS: [&str; 4] =
    ["deployment.kubernetes.io/", "deprecated.daemonset.", "pv.kubernetes.io/", "volume."];

/// Creates or restores what the rule asks for, and deletes the copies of sources that are gone.
pub async fn run(
    job: &mut Job<'_>,
    task: Task<'_>,
    options: GenerateOptions,
    entry: &mut Entry,
    result: &RuleResult,
) -> JobResult {
    if result.wanted.len() > MAX_OBJECTS {
        return Err(JobError::Failed(format!(
            "past the limit of {MAX_OBJECTS} objects for one trigger"
        )));
    }
    let is_whole = result.status == Some(Status::Pass);
    if (is_whole || !result.sources.is_empty()) && entry.sources != result.sources {
        job.has_new_sources = true;
        entry.sources = result.sources.clone();
    }
    // Anybody can set labels, so they do not show that the rule would have selected the user.
    let may_add = !(entry.adopted && task.rule.reads.request);
    let is_listed = |wanted: &&DesiredObject| {
        let key = objects::key(&objects::reference(&wanted.object));
        may_add || entry.objects.iter().any(|it| objects::key(&it.reference) == key)
    };
    let all_wanted: Vec<_> = result.wanted.iter().filter(is_listed).collect();
    entry.leaving = false;
    let planned = all_wanted.iter().map(|wanted| {
        let reference = Reference { uid: String::new(), ..objects::reference(&wanted.object) };
        let key = objects::key(&reference);
        let known = entry.objects.extract_if(.., |it| objects::key(&it.reference) == key).next();
        Object {
            source: wanted.origin.clone(),
            ..known.unwrap_or(Object { reference, ..Object::default() })
        }
    });
    let planned: Vec<_> = planned.collect();
    // As upstream, what a changed rule no longer asks for is left to its users.
    let is_same_policy = ["", &task.policy.tracked.version].contains(&&*entry.version);
    let follows = options.synchronized && (is_same_policy || options.is_computed);
    // One that only has the labels may be a user's copy.
    let is_stray = |it: &Object| it.wanted.is_empty() && !it.reference.uid.is_empty();
    entry.objects.retain(|it| follows && !is_stray(it) || !is_whole);
    entry.objects.drain(..(entry.objects.len() + planned.len()).saturating_sub(MAX_OBJECTS));
    let former = entry.objects.len();
    let is_new =
        planned.iter().any(|object| object.reference.uid.is_empty() && object.wanted.is_empty());
    entry.objects.extend(planned);
    if is_new {
        job.put(entry.clone());
        job.save().await?;
    }

    let mut done = Ok(());
    let fresh = entry.due;
    // As upstream, a GeneratingPolicy writes its objects again for each update that it matches.
    let is_update = fresh && entry.request.as_ref().is_some_and(|it| it.operation == "UPDATE");
    let claim = Claim { fresh, restores: options.synchronized || options.is_computed && is_update };
    for (object, wanted) in entry.objects.iter_mut().skip(former).zip(all_wanted) {
        // A later attempt does not bring back what a user has deleted since.
        if claim.restores || object.wanted.is_empty() {
            done = done.and(ensure(job, task, options, claim, object, wanted).await);
        }
    }
    // A changed policy may still ask for the copy of a source that has gone at the same time.
    let is_still_copied = |object: &Object| {
        let source = object.source.as_ref().map(objects::key);
        result.sources.iter().any(|wanted| Some(objects::key(wanted)) == source)
    };
    for index in (0..former).rev().filter(|_| options.synchronized) {
        let Some(object) = entry.objects.get(index) else { continue };
        // Not before the objects that take its place exist.
        if options.is_computed && is_whole && done.is_ok() {
            if delete::other_owner(job, object).is_none() {
                delete::one(job, &entry.name, object).await?;
            }
            entry.objects.remove(index);
        } else if (follows || is_still_copied(object)) && has_lost_source(job, object).await? {
            delete::one(job, &entry.name, object).await?;
            entry.objects.remove(index);
        }
    }
    done
}

async fn has_lost_source(job: &Job<'_>, object: &Object) -> Result<bool, ApiError> {
    let Some(source) = &object.source else { return Ok(false) };
    let Some(resource) = job.cx.client.locate(source, job.record.policy_name().0)? else {
        return Ok(false);
    };
    Ok(job.cx.install.cluster.find(&resource, &source.name).await?.is_none())
}

/// What a job may do to an object that exists already.
#[derive(Clone, Copy)]
struct Claim {
    /// A fresh request takes an object over from another trigger of the policy. Nothing else does, or
    /// the two would take turns for ever.
    fresh: bool,
    /// Whether it undoes what others have changed.
    restores: bool,
}

async fn ensure(
    job: &Job<'_>,
    task: Task<'_>,
    options: GenerateOptions,
    Claim { fresh, restores }: Claim,
    object: &mut Object,
    wanted: &DesiredObject,
) -> JobResult {
    let cluster = &job.cx.install.cluster;
    let named = object.reference.clone();
    let resource = job.cx.client.locate(&named, job.record.policy_name().0)?;
    let resource = resource
        .ok_or_else(|| JobError::Failed(format!("the cluster does not serve {}", named.kind)))?;
    let fingerprint = objects::fingerprint(&wanted.object);
    let live = cluster.find(&resource, &named.name).await?;
    let stored = match &live {
        None => match write(job, &resource, options, None, &wanted.object).await {
            Err(error) if error.is_namespace_ending() => None,
            created => Some(created?),
        },
        Some(live) => {
            let policy = &job.record.policy();
            let own = GeneratedBy::of(&wanted.object, policy);
            let found = GeneratedBy::of(live, policy);
            let other = found.as_ref().filter(|_| found != own);
            let is_ours = GeneratedBy::verified(live, policy)
                .is_some_and(|it| it.policy == *policy)
                || text_at(live, "/metadata/uid") == named.uid;
            let is_claimed = other.is_some_and(|other| {
                let record = job.cx.record_store.get(&other.record());
                record.is_some_and(|record| record.entry(&other.rule).is_some_and(|it| !it.leaving))
            });
            if !is_ours && options.synchronized {
                let cause = format!("{named} exists, and this policy has not generated it");
                return Err(JobError::Failed(cause));
            } else if !is_ours || is_claimed && !(fresh && options.synchronized) {
                None
            } else if !restores
                || other.is_some() && !options.synchronized
                || objects::is_terminating(live)
                || other.is_none()
                    && object.wanted == fingerprint
                    && object.stored == objects::fingerprint(live)
            {
                Some(live.clone())
            } else {
                Some(write(job, &resource, options, Some(live), &wanted.object).await?)
            }
        }
    };
    object.wanted = fingerprint;
    object.stored = stored.as_ref().or(live.as_ref()).map(objects::fingerprint).unwrap_or_default();
    object.reference.uid = stored.as_ref().map_or("", |it| text_at(it, "/metadata/uid")).to_owned();
    if live.is_none() && stored.is_some() {
        send_events(job, task, &object.reference);
    }
    Ok(())
}

async fn write(
    job: &Job<'_>,
    resource: &Resource,
    options: GenerateOptions,
    live: Option<&Value>,
    wanted: &Value,
) -> Result<Value, ApiError> {
    let cluster = &job.cx.install.cluster;
    job.cx.wait_for_turn(&job.cx.writes, job.record.job().flow).await?;
    let written = match live {
        _ if options.server_side => {
            cluster
                .apply_as(APPLIER, resource, &objects::with_version_of(live, wanted.clone()))
                .await
        }
        None => cluster.create(resource, wanted).await,
        Some(live) => match cluster.update(resource, &replacement(live, wanted)).await {
            // The server has filled in fields that cannot be taken out, such as a claim's volume.
            Err(error) if error.code == Some(422) => {
                let mut merged = live.clone();
                overlay(&mut merged, wanted.clone());
                cluster.update(resource, &objects::with_version_of(Some(live), merged)).await
            }
            updated => updated,
        },
    }?;
    job.count(if live.is_some() { Verb::Update } else { Verb::Create });
    Ok(written)
}

fn send_events(job: &Job<'_>, task: Task<'_>, made: &Reference) {
    job.send_event(task, Reason::Applied, "Resource Generated", made.clone(), "resource generated");
    let kind = &made.kind;
    let name = &made.name;
    let policy = &job.record.spec.policy;
    let rule = if task.rule.name.is_empty() {
        &task.policy.tracked.policy.id.name
    } else {
        &task.rule.name
    };
    job.cx.install.events.send(Event {
        regarding: made.clone(),
        related: None,
        reason: Reason::Applied,
        action: "None",
        source: APPLIER,
        message: format!("Created {kind} {name} as a result of applying policy {policy}/{rule}"),
    });
}

fn replacement(live: &Value, wanted: &Value) -> Value {
    let mut object = wanted.clone();
    let aggregated = wanted.get("aggregationRule").map(|_| ["", "rules"]);
    for [parent, key] in ADDED.into_iter().chain(aggregated) {
        let fields = object.pointer_mut(parent).and_then(Value::as_object_mut);
        if let Some((fields, added)) = fields.zip(live.pointer(&format!("{parent}/{key}"))) {
            fields.entry(key).or_insert_with(|| added.clone());
        }
    }
    let annotations = live.pointer("/metadata/annotations").and_then(Value::as_object);
    for (key, value) in annotations.into_iter().flatten() {
        if ADDED_ANNOTATIONS.iter().any(|start| key.starts_with(start)) {
            overlay(&mut object, json!({"metadata": {"annotations": {key: value}}}));
        }
    }
    objects::with_version_of(Some(live), object)
}
