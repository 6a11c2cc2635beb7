//! The state of one attempt to reconcile a GenerateRequest.

use std::sync::atomic::Ordering;
use std::time::Duration;

use usher_core::reference::Reference;
use usher_core::text::shorten;
use usher_kyverno::background::BackgroundRule;

use crate::cluster::ApiError;
use crate::controllers::events::{Event, Reason};
use crate::controllers::kyverno::api::evaluate::Trigger;
use crate::controllers::kyverno::context::Context;
use crate::controllers::kyverno::decide::policies::ActivePolicy;
use crate::controllers::kyverno::record::generate_request::{Entry, Record, State};

/// For how long work that fails is tried, unless it generates for a trigger that exists.
pub const RETRY_FOR: Duration = Duration::from_secs(3600);
/// How many objects one rule may write for one trigger.
pub const MAX_OBJECTS: usize = 1000;
/// A job that reads or writes more objects than this is large.
const FEW_OBJECTS: usize = 16;
pub const MAX_MESSAGE_BYTES: usize = 2048;

/// Why a step of a job has not finished. Either way the job is retried.
pub enum JobError {
    /// Something that it needs is on its way, or has just changed.
    NotReady,
    Failed(String),
}

impl From<ApiError> for JobError {
    fn from(error: ApiError) -> Self {
        if error.code == Some(409) { Self::NotReady } else { Self::Failed(error.message) }
    }
}

/// The result of one step of a job.
pub type JobResult = Result<(), JobError>;

/// One attempt to reconcile a record. It holds the record as it is being changed, and the errors so
/// far.
pub struct Job<'j> {
    pub cx: &'j Context<'j>,
    pub record: Record,
    /// As it was last read or written.
    pub stored: Option<Record>,
    pub errors: Vec<JobError>,
    /// How many objects it has set out to read or write.
    pub objects: usize,
    /// Whether it has read objects that nothing watches for this record yet.
    pub has_new_sources: bool,
}

/// A write to a generated or mutated object, in the order of `ReplicaState::VERBS`.
#[derive(Clone, Copy)]
pub enum Verb {
    Create,
    Update,
    Delete,
    Mutate,
}

/// What one rule is run with.
#[derive(Clone, Copy)]
pub struct Task<'t> {
    pub policy: &'t ActivePolicy,
    pub rule: &'t BackgroundRule,
    pub trigger: Trigger<'t>,
}

impl Job<'_> {
    /// Stops the job if `objects` more make it large, and no slot for a large one is free.
    pub fn make_room_for(&mut self, objects: usize) -> JobResult {
        self.objects += objects;
        let name = &self.record.metadata.name;
        if self.objects > FEW_OBJECTS && !self.cx.jobs.take_large_slot(name) {
            return Err(JobError::NotReady);
        }
        Ok(())
    }

    /// Removes the entry of a rule from the record. A rule without one gets a new entry.
    pub fn take(&mut self, rule: &str) -> Entry {
        let found = self.record.status.rules.extract_if(.., |entry| entry.name == rule).next();
        found.unwrap_or_else(|| Entry { name: rule.to_owned(), ..Entry::default() })
    }

    /// Adds an entry, or replaces that of the same rule.
    pub fn put(&mut self, entry: Entry) {
        self.take(&entry.name);
        let rules = &mut self.record.status.rules;
        rules.insert(rules.partition_point(|other| other.name < entry.name), entry);
    }

    /// Stores the record as it is now.
    pub async fn save(&mut self) -> Result<(), ApiError> {
        let status = &mut self.record.status;
        let objects = status.rules.iter().filter(|it| it.generates).flat_map(|it| &it.objects);
        let made = objects.map(|object| &object.reference).filter(|it| !it.uid.is_empty());
        status.generated_resources = made.cloned().collect();
        self.record.mark_confidential();
        self.cx.record_store.write(self.stored.as_ref(), &mut self.record).await?;
        self.stored = Some(self.record.clone());
        Ok(())
    }

    /// Sets the state of the record and stores it, or deletes it if it has no work left.
    pub async fn close(&mut self) -> Result<(), ApiError> {
        let failures = self.errors.iter().filter_map(|error| match error {
            JobError::Failed(cause) => Some(&**cause),
            JobError::NotReady => None,
        });
        let message = shorten(&Vec::from_iter(failures).join("; "), MAX_MESSAGE_BYTES).into_owned();
        let record = &mut self.record;
        if !message.is_empty() && record.status.state != State::Failed {
            let policy = record.policy();
            let trigger = record.spec.resource.to_string();
            tracing::warn!(policy, trigger, cause = message, "cannot generate or change an object");
        }
        record.status.state = match (message.is_empty(), self.errors.is_empty()) {
            (false, _) => State::Failed,
            (true, false) => State::Pending,
            (true, true) => State::Completed,
        };
        record.status.message = message;
        // What a replica that does not lead has made is adopted by the one that does.
        let is_handed_over = !self.cx.leads && self.errors.is_empty();
        let is_empty = record.spec.requests.is_empty() && record.status.rules.is_empty();
        if (is_empty || is_handed_over) && self.stored.is_some() {
            match self.cx.record_store.remove(record).await {
                Err(error) if error.code == Some(409) => self.errors.push(JobError::NotReady),
                removed => return removed,
            }
        } else if is_empty {
            return Ok(());
        }
        self.save().await
    }

    /// Counts a write in the metrics.
    pub fn count(&self, verb: Verb) {
        let counter = self.cx.install.replica_state.background_writes.get(verb as usize);
        counter.map(|counter| counter.fetch_add(1, Ordering::Relaxed));
    }

    /// Sends an Event on the policy.
    pub fn send_event(
        &self,
        task: Task<'_>,
        reason: Reason,
        action: &'static str,
        related: Reference,
        message: &str,
    ) {
        let Some(regarding) = task.policy.tracked.reference.clone() else { return };
        let source = if task.rule.generate_options.is_some() {
            "kyverno-generate"
        } else {
            "kyverno-mutate"
        };
        let related = Some(related);
        let message = message.to_owned();
        self.cx.install.events.send(Event { regarding, related, reason, action, source, message });
    }
}
