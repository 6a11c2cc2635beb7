//! Takes up the requests of a record once they are stored, and runs their rules.
//!
//! A rule that keeps objects in sync is run for the trigger as it is. Any other is run once, also
//! for a trigger that has changed or gone since, as the API server's history still shows it.

use serde_json::Value;

use super::evaluate::Trigger;
use super::job::{Done, Job, Setback, Task};
use super::landing::{LANDING, Landing, SETTLED};
use super::policies::InForce;
use super::record::{Entry, NO_VERSION, Request};
use super::{place, truce};
use crate::cluster::{ApiError, Resource, text_at};
use crate::model::background::Duty;

/// The trigger of a record.
#[derive(Clone, Copy)]
pub struct Subject<'s> {
    /// Absent if its kind is not served.
    pub resource: Option<&'s Resource>,
    /// Absent if it is gone, or not stored yet.
    pub live: Option<&'s Value>,
}

impl<'s> Subject<'s> {
    fn as_trigger(self, object: &'s Value) -> Trigger<'s> {
        Trigger { object, resource: self.resource.map_or("", |resource| &resource.plural) }
    }
}

impl Duty {
    fn is_synchronized(&self) -> bool {
        self.upkeep.is_some_and(|upkeep| upkeep.synchronized)
    }
}

impl Job<'_> {
    /// In the order in which they were admitted, each with the resource version that it replaces.
    fn waiting_requests(&self) -> Vec<(String, Request)> {
        let mut requests = Vec::from_iter(self.record.spec.requests.clone());
        requests.sort_by_key(|(_, request)| request.time);
        requests
    }

    /// For a trigger that exists, and for a request that leaves no object.
    pub async fn run_rules(&mut self, policy: &InForce, subject: Subject<'_>) -> Done {
        let live = subject.live.filter(|_| !self.record.spec.once);
        let trigger = subject.as_trigger(live.unwrap_or(&Value::Null));
        let mut ran = Vec::new();
        for (replaced, request) in self.waiting_requests() {
            let request = request.opened(&self.term.shared.key).await?;
            let mut landing = match self.record.spec.once && !request.is_deletion() {
                true => {
                    self.term
                        .landing_in_parent(&self.record.spec.resource, &replaced, &request)
                        .await?
                }
                false => request.landing(&replaced, subject.live),
            };
            let echo = request.own.then(|| self.echo_key());
            if landing == Landing::Awaited && request.age() <= LANDING
                || echo.as_ref().is_some_and(|key| request.age() < self.term.echoes.pause(key))
            {
                self.setbacks.push(Setback::Early);
                continue;
            }
            echo.inspect(|key| self.note_echo(key));
            let mut written = None;
            if landing == Landing::Overtaken && live.is_some() {
                written = self.as_written(subject, &replaced, &request).await?;
                landing = if written.is_some() { Landing::Stored } else { landing };
            }
            self.record.spec.requests.remove(&replaced);
            // To a rule that reads only the trigger, one write is as good as another.
            let counts = |duty: &&Duty| {
                landing == Landing::Stored || landing == Landing::Overtaken && !duty.reads.request
            };
            let duties = request.rules.iter().filter_map(|rule| policy.held.duty(rule));
            let duties: Vec<_> = duties.filter(counts).collect();
            duties.iter().for_each(|duty| self.take_up(duty, &request));
            for duty in duties.into_iter().filter(|_| !request.excluded) {
                let is_single = !duty.is_synchronized() && live.is_some();
                let object = written.as_ref().filter(|_| is_single).unwrap_or(trigger.object);
                let task = Task { policy, duty, trigger: subject.as_trigger(object) };
                let matches = self.perform(task).await;
                if !matches
                    && is_single
                    && written.is_none()
                    && let Some(object) = self.as_written(subject, &replaced, &request).await?
                {
                    self.take_up(duty, &request);
                    self.perform(Task { trigger: subject.as_trigger(&object), ..task }).await;
                }
                ran.push(&duty.rule);
            }
        }
        for duty in policy.held.duties().iter().filter(|duty| !ran.contains(&&duty.rule)) {
            if self.record.entry(&duty.rule).is_some_and(|it| it.due || it.synchronized) {
                self.perform(Task { policy, duty, trigger }).await;
            }
        }
        Ok(())
    }

    /// For a trigger that does not exist. What was kept in sync for it is deleted, unless its whole
    /// kind is not served: then nothing says that it was deleted.
    pub async fn outlive_trigger(&mut self, policy: &InForce, subject: Subject<'_>) -> Done {
        let is_awaited = |it: &Request| it.operation == "CREATE" && it.age() <= LANDING;
        let mut is_awaited = self.record.status.rules.is_empty()
            && self.record.spec.requests.values().any(is_awaited);
        if is_awaited && self.record.spec.requests.values().all(|it| it.age() < SETTLED) {
            return Err(Setback::Early);
        }
        is_awaited &= !self.run_for_past_versions(policy, subject).await?;
        if is_awaited {
            return Err(Setback::Early);
        }
        let (mut rules, mut done) = (self.record.status.rules.clone(), Ok(()));
        let is_served = subject.resource.is_some();
        for entry in rules.iter_mut().filter(|it| is_served && it.synchronized && !it.idle) {
            done = done.and(self.delete_all(entry).await);
        }
        done?;
        let has_failed = !self.setbacks.is_empty();
        let is_retried = |entry: &Entry| {
            let is_recent = entry.request.as_ref().is_some_and(|it| it.age() <= LANDING);
            has_failed && is_recent && entry.due && !entry.synchronized
        };
        self.record.spec.requests.clear();
        self.record.status.rules.retain(is_retried);
        Ok(())
    }

    /// Runs what is not synchronized and has not run yet. Gives whether the trigger has existed.
    async fn run_for_past_versions(
        &mut self,
        policy: &InForce,
        subject: Subject<'_>,
    ) -> Result<bool, ApiError> {
        let is_due = |entry: &Entry| entry.due && !entry.synchronized;
        if self.record.spec.requests.is_empty() && !self.record.status.rules.iter().any(is_due) {
            return Ok(true);
        }
        let versions = self.versions_of_trigger(subject, NO_VERSION).await?;
        let Some(last) = versions.last() else { return Ok(false) };
        let single = || policy.held.duties().iter().filter(|duty| !duty.is_synchronized());
        for duty in single() {
            if self.record.entry(&duty.rule).is_some_and(is_due) {
                self.perform(Task { policy, duty, trigger: subject.as_trigger(last) }).await;
            }
        }
        for (replaced, request) in self.waiting_requests() {
            let request = request.opened(&self.term.shared.key).await?;
            self.record.spec.requests.remove(&replaced);
            let written = request.written_among(&replaced, &versions);
            let Some(object) = written.filter(|_| !request.excluded) else { continue };
            for duty in single().filter(|duty| request.rules.iter().any(|it| **it == *duty.rule)) {
                self.take_up(duty, &request);
                self.perform(Task { policy, duty, trigger: subject.as_trigger(object) }).await;
            }
        }
        Ok(true)
    }

    /// The version of the trigger that `request` has stored, if it did and the server still has it.
    async fn as_written(
        &self,
        subject: Subject<'_>,
        replaced: &str,
        request: &Request,
    ) -> Result<Option<Value>, ApiError> {
        if replaced == NO_VERSION && request.operation != "CREATE" {
            return Ok(None);
        }
        let versions = self.versions_of_trigger(subject, replaced).await?;
        Ok(request.written_among(replaced, &versions).cloned())
    }

    async fn versions_of_trigger(
        &self,
        subject: Subject<'_>,
        after: &str,
    ) -> Result<Vec<Value>, ApiError> {
        let (trigger, Some(resource)) = (&self.record.spec.resource, subject.resource) else {
            return Ok(Vec::new());
        };
        let versions = self.term.versions(resource, trigger, after).await?;
        let own =
            versions.into_iter().flatten().filter(|it| text_at(it, "/metadata/uid") == trigger.uid);
        Ok(own.collect())
    }

    /// Not the record's name, which is new for each write of a subresource.
    fn echo_key(&self) -> String {
        format!("{} {}", self.record.policy(), place::key(&self.record.spec.resource))
    }

    fn note_echo(&self, key: &str) {
        let was_slowest = self.term.echoes.pause(key) == truce::LONGEST;
        self.term.echoes.note(key);
        if !was_slowest && self.term.echoes.pause(key) == truce::LONGEST {
            let (policy, trigger) = (self.record.policy(), self.record.spec.resource.to_string());
            tracing::warn!(policy, trigger, "usher's own writes keep triggering a policy");
        }
    }

    /// The write of an excluded user leaves an entry without a request, so that no sweep takes the
    /// trigger for one that admission has missed.
    fn take_up(&mut self, duty: &Duty, request: &Request) {
        let mut entry = self.take(&duty.rule);
        entry.follow(duty);
        if request.excluded {
            return self.put(entry);
        }
        entry.objects.retain(|_| entry.generates);
        entry.objects.iter_mut().filter(|_| !entry.synchronized).for_each(|it| it.wanted.clear());
        let request =
            Some(Request { rules: Vec::new(), changes: Default::default(), ..request.clone() });
        self.put(Entry { request, due: true, adopted: false, ..entry });
    }
}
