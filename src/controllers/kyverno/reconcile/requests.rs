//! Runs the rules of each recorded request, once the API server has stored its write.
//!
//! A rule that keeps objects in sync is run for the trigger as it is. Any other is run once, also
//! for a trigger that has changed or gone since, as the API server's history still shows it.

use serde_json::Value;
use tokio::sync::OnceCell;
use usher_kyverno::background::BackgroundRule;

use super::job::{Job, JobError, JobResult, Task};
use super::{delete, rule};
use crate::cluster::{ApiError, Resource, text_at};
use crate::controllers::kyverno::api::evaluate::Trigger;
use crate::controllers::kyverno::api::subresource;
use crate::controllers::kyverno::decide::objects;
use crate::controllers::kyverno::decide::policies::ActivePolicy;
use crate::controllers::kyverno::decide::write_outcome::{
    MAX_WRITE_TIME, USUAL_WRITE_TIME, WriteOutcome, version_after,
};
use crate::controllers::kyverno::queue::LONGEST_LOOP_PAUSE;
use crate::controllers::kyverno::record::generate_request::{
    Entry, NO_VERSION, RecordedRequest, VARIANT_SEPARATOR,
};

/// The trigger of a record.
#[derive(Clone, Copy)]
pub struct LiveTrigger<'s> {
    /// Absent if its kind is not served.
    pub resource: Option<&'s Resource>,
    /// Absent if it is gone, or not stored yet.
    pub live: Option<&'s Value>,
}

impl<'s> LiveTrigger<'s> {
    fn as_trigger(self, object: &'s Value) -> Trigger<'s> {
        Trigger { object, resource: self.resource.map_or("", |resource| &resource.plural) }
    }
}

/// A request that the leader has yet to process.
struct Waiting {
    key: String,
    /// The resource version that it replaces.
    replaced: String,
    request: RecordedRequest,
}

impl Waiting {
    /// The one of `versions` that it has stored. Of `later` requests that would have given the
    /// same, the last counts.
    fn written_among<'v>(&self, versions: &'v [Value], later: &[Self]) -> Option<&'v Value> {
        let next = version_after(&self.replaced, versions)?;
        let is_concurrent = |it: &Self| it.replaced == self.replaced && it.request.shows_in(next);
        (self.request.shows_in(next) && !later.iter().any(is_concurrent)).then_some(next)
    }
}

/// The versions of a trigger, which are read when they are first needed.
struct History {
    /// The resource version before the first that is of use.
    after: String,
    versions: OnceCell<Vec<Value>>,
}

impl History {
    fn of(requests: &[Waiting]) -> Self {
        let first = requests.iter().map(|it| it.replaced.parse::<u64>().ok()).min().flatten();
        let after = first.map_or(NO_VERSION.to_owned(), |version| version.to_string());
        Self { after, versions: OnceCell::new() }
    }
}

/// What the requests of one record are run with.
struct Pass<'p> {
    policy: &'p ActivePolicy,
    stored: LiveTrigger<'p>,
    /// The stored trigger. Absent for a request that leaves no object.
    live: Option<&'p Value>,
    history: History,
    /// Whether several requests wait.
    has_many: bool,
}

/// The requests of the record, decrypted, in the order in which they were admitted.
async fn waiting_requests(job: &Job<'_>) -> Result<Vec<Waiting>, ApiError> {
    let mut all = Vec::new();
    for (key, request) in job.record.spec.requests.clone() {
        let replaced = key.split(VARIANT_SEPARATOR).next().unwrap_or_default().to_owned();
        all.push(Waiting { key, replaced, request: request.decrypted(&job.cx.client.key).await? });
    }
    all.sort_by_key(|it| it.request.time);
    Ok(all)
}

/// Runs the rules for a trigger that exists, or for a request that leaves no object.
pub async fn run_rules(
    job: &mut Job<'_>,
    policy: &ActivePolicy,
    stored: LiveTrigger<'_>,
) -> JobResult {
    let all = waiting_requests(job).await?;
    let live = stored.live.filter(|_| !job.record.spec.once);
    let pass = Pass { policy, stored, live, history: History::of(&all), has_many: all.len() > 1 };
    let mut ran = Vec::new();
    for (index, waiting) in all.iter().enumerate() {
        let later = all.get(index + 1..).unwrap_or_default();
        let Some((outcome, written)) = resolve(job, &pass, waiting, later).await? else {
            job.errors.push(JobError::NotReady);
            continue;
        };
        let request = &waiting.request;
        job.record.spec.requests.remove(&waiting.key);
        let rules = request.rules.iter().filter_map(|rule| policy.tracked.rule(rule));
        let rules = Vec::from_iter(rules.filter(|rule| outcome.counts_for(rule)));
        rules.iter().for_each(|rule| accept(job, rule, request));
        for rule in rules.into_iter().filter(|_| !request.excluded) {
            run_requested(job, &pass, rule, (waiting, later), written).await?;
            ran.push(&rule.name);
        }
    }
    // The other rules are retried, or keep their objects in sync.
    let trigger = stored.as_trigger(live.unwrap_or(&Value::Null));
    for rule in policy.tracked.rules().iter().filter(|it| !ran.contains(&&it.name)) {
        if job.record.entry(&rule.name).is_some_and(|it| it.due || it.synchronized) {
            rule::run(job, Task { policy, rule, trigger }).await;
        }
    }
    Ok(())
}

/// What has become of a request, and the version that it has stored if the history had to be read.
/// Nothing if the request must wait.
async fn resolve<'p>(
    job: &Job<'_>,
    pass: &'p Pass<'_>,
    waiting: &Waiting,
    later: &[Waiting],
) -> Result<Option<(WriteOutcome, Option<&'p Value>)>, ApiError> {
    let Waiting { replaced, request, .. } = waiting;
    let mut outcome = if job.record.spec.once && !request.is_deletion() {
        subresource::write_outcome(job.cx.client, &job.record.spec.resource, replaced, request)
            .await?
    } else {
        WriteOutcome::of(request, replaced, pass.stored.live)
    };
    if outcome == WriteOutcome::Pending && request.age() <= MAX_WRITE_TIME
        || is_backing_off(job, request)
    {
        return Ok(None);
    }
    // What shows in the trigger may be the work of another request.
    let is_doubtful = outcome == WriteOutcome::Superseded || pass.has_many;
    let mut written = None;
    if is_doubtful && pass.live.is_some() && !request.changes.is_empty() {
        let versions = read_history(job, pass.stored, &pass.history).await?;
        written = waiting.written_among(versions, later);
        if version_after(replaced, versions).is_some() {
            outcome = if written.is_some() { WriteOutcome::Stored } else { WriteOutcome::Denied };
        }
    }
    Ok(Some((outcome, written)))
}

/// Runs one rule of a request. If a rule that runs once does not match the trigger as it is now, it
/// is run again for the version that the request has stored.
async fn run_requested(
    job: &mut Job<'_>,
    pass: &Pass<'_>,
    rule: &BackgroundRule,
    (waiting, later): (&Waiting, &[Waiting]),
    written: Option<&Value>,
) -> Result<(), ApiError> {
    let Pass { policy, stored, live, .. } = *pass;
    let runs_once = !rule.is_synchronized() && live.is_some();
    let object = written.filter(|_| runs_once).or(live).unwrap_or(&Value::Null);
    let task = Task { policy, rule, trigger: stored.as_trigger(object) };
    let matches = rule::run(job, task).await;
    let has_version = waiting.replaced != NO_VERSION || waiting.request.operation == "CREATE";
    if matches || !runs_once || !has_version || written.is_some() {
        return Ok(());
    }
    if let Some(object) =
        waiting.written_among(read_history(job, stored, &pass.history).await?, later)
    {
        accept(job, rule, &waiting.request);
        rule::run(job, Task { trigger: stored.as_trigger(object), ..task }).await;
    }
    Ok(())
}

/// Handles a trigger that does not exist. What was kept in sync for it is deleted, unless its whole
/// kind is not served: then nothing says that it was deleted.
pub async fn run_without_trigger(
    job: &mut Job<'_>,
    policy: &ActivePolicy,
    stored: LiveTrigger<'_>,
) -> JobResult {
    let is_awaited = |it: &RecordedRequest| it.operation == "CREATE" && it.age() <= MAX_WRITE_TIME;
    let mut is_awaited =
        job.record.status.rules.is_empty() && job.record.spec.requests.values().any(is_awaited);
    if is_awaited && job.record.spec.requests.values().all(|it| it.age() < USUAL_WRITE_TIME) {
        return Err(JobError::NotReady);
    }
    is_awaited &= !run_for_past_versions(job, policy, stored).await?;
    if is_awaited {
        return Err(JobError::NotReady);
    }
    let mut rules = job.record.status.rules.clone();
    let mut done = Ok(());
    let is_served = stored.resource.is_some();
    for entry in rules.iter_mut().filter(|it| is_served && it.synchronized && !it.idle) {
        done = done.and(delete::all(job, entry).await);
    }
    done?;
    let has_failed = !job.errors.is_empty();
    let is_retried = |entry: &Entry| {
        let is_recent = entry.request.as_ref().is_some_and(|it| it.age() <= MAX_WRITE_TIME);
        has_failed && is_recent && entry.due && !entry.synchronized
    };
    job.record.spec.requests.clear();
    job.record.status.rules.retain(is_retried);
    Ok(())
}

/// Runs what is not synchronized and has not run yet. Returns whether the trigger has existed.
async fn run_for_past_versions(
    job: &mut Job<'_>,
    policy: &ActivePolicy,
    stored: LiveTrigger<'_>,
) -> Result<bool, ApiError> {
    let is_due = |entry: &Entry| entry.due && !entry.synchronized;
    if job.record.spec.requests.is_empty() && !job.record.status.rules.iter().any(is_due) {
        return Ok(true);
    }
    let all = waiting_requests(job).await?;
    let history = History::of(&all);
    let versions = read_history(job, stored, &history).await?;
    let Some(last) = versions.last() else { return Ok(false) };
    let single = || policy.tracked.rules().iter().filter(|rule| !rule.is_synchronized());
    for rule in single() {
        if job.record.entry(&rule.name).is_some_and(is_due) {
            rule::run(job, Task { policy, rule, trigger: stored.as_trigger(last) }).await;
        }
    }
    for (index, waiting) in all.iter().enumerate() {
        let Waiting { key, request, .. } = waiting;
        job.record.spec.requests.remove(key);
        let written = waiting.written_among(versions, all.get(index + 1..).unwrap_or_default());
        let Some(object) = written.filter(|_| !request.excluded) else { continue };
        for rule in single().filter(|rule| request.rules.iter().any(|it| **it == *rule.name)) {
            accept(job, rule, request);
            rule::run(job, Task { policy, rule, trigger: stored.as_trigger(object) }).await;
        }
    }
    Ok(true)
}

/// The recent versions of the trigger. Empty if the server gives none.
async fn read_history<'h>(
    job: &Job<'_>,
    stored: LiveTrigger<'_>,
    known: &'h History,
) -> Result<&'h [Value], ApiError> {
    let trigger = &job.record.spec.resource;
    let Some(resource) = stored.resource else { return Ok(&[]) };
    let read = async || {
        let versions =
            job.cx.client.versions(resource, trigger, &known.after).await?.into_iter().flatten();
        Ok(versions.filter(|it| text_at(it, "/metadata/uid") == trigger.uid).collect())
    };
    known.versions.get_or_try_init(read).await.map(Vec::as_slice)
}

/// Whether a request must wait because usher's own writes keep triggering the policy. One that need
/// not wait makes the next wait longer.
fn is_backing_off(job: &Job<'_>, request: &RecordedRequest) -> bool {
    if !request.own {
        return false;
    }
    let policy = job.record.policy();
    // Not the record's name, which is new for each write of a subresource.
    let key = format!("{policy} {}", objects::key(&job.record.spec.resource));
    let backoff = &job.cx.own_write_backoff;
    if request.age() < backoff.peek(&key) {
        return true;
    }
    if backoff.next_pause(&key) < LONGEST_LOOP_PAUSE && backoff.peek(&key) == LONGEST_LOOP_PAUSE {
        let trigger = job.record.spec.resource.to_string();
        tracing::warn!(policy, trigger, "usher's own writes keep triggering a policy");
    }
    false
}

/// The write of an excluded user leaves an entry without a request, so that no sweep takes the
/// trigger for one that admission has missed.
fn accept(job: &mut Job<'_>, rule: &BackgroundRule, request: &RecordedRequest) {
    let mut entry = job.take(&rule.name);
    entry.follow(rule);
    if request.excluded {
        return job.put(entry);
    }
    entry.objects.retain(|_| entry.generates);
    entry.objects.iter_mut().filter(|_| !entry.synchronized).for_each(|it| it.wanted.clear());
    let request =
        Some(RecordedRequest { rules: Vec::new(), changes: Default::default(), ..request.clone() });
    job.put(Entry { request, due: true, adopted: false, ..entry });
}
