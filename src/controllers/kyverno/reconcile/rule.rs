//! Runs one rule for one trigger: evaluates it, and generates, mutates or deletes objects.

use usher_core::outcome::Status;
use usher_core::text::shorten;
use usher_engine::AdmissionRecord;

use super::job::{Job, JobError, JobResult, MAX_MESSAGE_BYTES, RETRY_FOR, Task};
use super::{delete, generate, mutate};
use crate::controllers::events::Reason;
use crate::controllers::kyverno::api::attachments;
use crate::controllers::kyverno::decide::objects;
use crate::controllers::kyverno::record::generate_request::Entry;
use crate::fair::Flow;

/// How many generated objects in a row may each be the trigger of the next.
const LONGEST_CHAIN: usize = 5;

/// Returns false if the rule does not match the trigger. A failure of one rule holds up no other.
pub async fn run(job: &mut Job<'_>, task: Task<'_>) -> bool {
    let Some(mut entry) = job.record.entry(&task.rule.name).cloned() else {
        return true;
    };
    let done = apply(job, task, &mut entry).await;
    let matches = !matches!(done, Ok(false));
    let done = done.map(drop);
    let is_lasting = entry.generates && !job.record.spec.once;
    let gives_up = !is_lasting && entry.request.as_ref().is_some_and(|it| it.age() > RETRY_FOR);
    let is_kept = match &done {
        Ok(()) if task.rule.mutates_for_existing() => !job.record.spec.once,
        Ok(()) => is_lasting && !(entry.idle && entry.objects.is_empty()),
        Err(_) => !gives_up,
    };
    entry.due &= done.is_err();
    if is_kept {
        job.put(entry)
    } else {
        drop(job.take(&entry.name))
    }
    let tracked = &task.policy.tracked;
    let rule = &task.rule.name;
    let slash = if rule.is_empty() { "" } else { "/" };
    job.errors.extend(done.err().map(|error| match error {
        JobError::Failed(cause) => {
            let message = format!("policy {}{slash}{rule} error: {cause}", tracked.policy.id.name);
            let trigger = job.record.spec.resource.clone();
            job.send_event(task, Reason::Error, "None", trigger, &message);
            JobError::Failed(message)
        }
        not_ready => not_ready,
    }));
    matches
}

/// Returns false if the rule does not match the trigger.
async fn apply(job: &mut Job<'_>, task: Task<'_>, entry: &mut Entry) -> Result<bool, JobError> {
    let Task { policy, rule, trigger } = task;
    let Some(request) = entry.request.clone() else { return Ok(true) };
    // What goes with a trigger is deleted once that is gone.
    let is_single_creation = !entry.synchronized && request.operation == "CREATE";
    if entry.generates && objects::is_terminating(trigger.object) && !is_single_creation {
        return Ok(true);
    }
    let request = attachments::load(job.cx.client, request).await?;
    check_chain(job)?;
    // Random values must come out the same each time, and so need the key.
    if rule.reads.chance && request.keyed {
        job.cx.client.key.get().await?;
    }
    let result = job.cx.evaluator.evaluate(policy, &rule.name, &request, trigger).await;
    job.make_room_for(result.wanted.len())?;
    let fingerprint = objects::fingerprint(trigger.object);
    let is_same = |(query, answer)| entry.lookups.get(query).is_none_or(|known| known == answer);
    let is_all_else_same =
        entry.version == policy.tracked.version && result.lookups.iter().all(is_same);
    let done = match (result.status, rule.generate_options) {
        // Only a change of the trigger takes objects away, and no change of anything else.
        (None, _)
            if entry.synchronized
                && !entry.idle
                && is_all_else_same
                && entry.trigger != fingerprint =>
        {
            delete::all(job, entry).await?;
            entry.objects.clear();
            Ok(())
        }
        (None | Some(Status::Skip), _) => Ok(()),
        (_, Some(options)) => generate::run(job, task, options, entry, &result).await,
        (_, None) => mutate::run(job, task, entry, &result).await,
    };
    // Upstream reports only the successes of a rule, and any result of a GeneratingPolicy.
    let reports_all = rule.generate_options.is_some_and(|options| options.is_computed);
    match (result.finding, &done) {
        (Some(finding), Ok(())) if finding.status == Status::Pass || reports_all => {
            report(job, task, entry, finding);
        }
        (Some(finding), Err(JobError::Failed(cause))) if reports_all => {
            let message = result.redactor.text(cause).into_owned();
            report(
                job,
                task,
                entry,
                usher_engine::Finding { status: Status::Error, message, ..finding },
            );
        }
        _ => {}
    }
    let done = if result.status == Some(Status::Error) {
        done.and(Err(JobError::Failed(result.message)))
    } else {
        entry.idle = matches!(result.status, None | Some(Status::Skip));
        entry.version = policy.tracked.version.clone();
        entry.trigger = fingerprint;
        entry.lookups = result.lookups;
        done
    };
    done.map(|()| result.status.is_some()).map_err(|error| match error {
        JobError::Failed(cause) => {
            let cause = result.redactor.text(&cause);
            JobError::Failed(shorten(&cause, MAX_MESSAGE_BYTES).into_owned())
        }
        not_ready => not_ready,
    })
}

/// Fails if too many generated objects in a row have each been the trigger of the next.
fn check_chain(job: &Job<'_>) -> JobResult {
    let parent = |name: &String| Some(job.cx.record_store.get(name)?.spec.parent.clone());
    let parents = std::iter::successors(Some(job.record.spec.parent.clone()), parent);
    if parents.take_while(|name| !name.is_empty()).nth(LONGEST_CHAIN - 1).is_some() {
        let limit = format!("past the limit of {LONGEST_CHAIN} generated triggers in a row");
        return Err(JobError::Failed(limit));
    }
    Ok(())
}

/// Adds a result to the statistics of the policy and to the report on the trigger.
fn report(job: &Job<'_>, task: Task<'_>, entry: &Entry, finding: usher_engine::Finding) {
    if entry.due {
        finding.policy.statistics.count(&finding.rule, finding.status, !entry.generates);
    }
    if !task.trigger.object.is_null() {
        let admission = AdmissionRecord::of_background(job.record.spec.resource.clone(), finding);
        let flow = Flow::new(&admission.object.namespace, "");
        let _ = job.cx.install.admission_records.send_with(flow, || admission);
    }
}
