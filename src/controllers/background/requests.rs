//! Takes up the requests of a record once they are stored, and runs their rules.
//!
//! A rule that keeps objects in sync is run for the trigger as it is. Any other is run once, also
//! for a trigger that has changed or gone since, as the API server's history still shows it.

use serde_json::Value;
use tokio::sync::OnceCell;
use usher_kyverno::background::BackgroundRule;

use super::evaluate::Trigger;
use super::job::{Done, Job, Setback, Task};
use super::landing::{LANDING, Landing, SETTLED, version_after};
use super::policies::InForce;
use super::record::{Entry, NO_VERSION, RIVAL_SEPARATOR, Request};
use super::{place, queue};
use crate::cluster::{ApiError, Resource, text_at};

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

/// A request that the leader has yet to take up.
struct Waiting {
    key: String,
    /// The resource version that it replaces.
    replaced: String,
    request: Request,
}

impl Waiting {
    /// The one of `versions` that it has stored. Of `later` requests that would have given the
    /// same, the last counts.
    fn written_among<'v>(&self, versions: &'v [Value], later: &[Self]) -> Option<&'v Value> {
        let next = version_after(&self.replaced, versions)?;
        let is_rival = |it: &Self| it.replaced == self.replaced && it.request.shows_in(next);
        (self.request.shows_in(next) && !later.iter().any(is_rival)).then_some(next)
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

impl Job<'_> {
    /// In the order in which they were admitted.
    async fn waiting_requests(&self) -> Result<Vec<Waiting>, ApiError> {
        let mut all = Vec::new();
        for (key, request) in self.record.spec.requests.clone() {
            let replaced = key.split(RIVAL_SEPARATOR).next().unwrap_or_default().to_owned();
            all.push(Waiting {
                key,
                replaced,
                request: request.opened(&self.term.shared.key).await?,
            });
        }
        all.sort_by_key(|it| it.request.time);
        Ok(all)
    }

    /// For a trigger that exists, and for a request that leaves no object.
    pub async fn run_rules(&mut self, policy: &InForce, subject: Subject<'_>) -> Done {
        let live = subject.live.filter(|_| !self.record.spec.once);
        let trigger = subject.as_trigger(live.unwrap_or(&Value::Null));
        let all = self.waiting_requests().await?;
        let history = History::of(&all);
        let mut ran = Vec::new();
        for (index, waiting) in all.iter().enumerate() {
            let Waiting { key, replaced, request } = waiting;
            let later = all.get(index + 1..).unwrap_or_default();
            let mut landing = if self.record.spec.once && !request.is_deletion() {
                self.term.landing_in_parent(&self.record.spec.resource, replaced, request).await?
            } else {
                request.landing(replaced, subject.live)
            };
            let echo = request.own.then(|| self.echo_key());
            if landing == Landing::Awaited && request.age() <= LANDING
                || echo.as_ref().is_some_and(|key| request.age() < self.term.echoes.peek(key))
            {
                self.setbacks.push(Setback::Early);
                continue;
            }
            echo.inspect(|key| self.note_echo(key));
            // What shows in the trigger may be the work of another request.
            let is_doubtful = landing == Landing::Overtaken || all.len() > 1;
            let mut written = None;
            if is_doubtful && live.is_some() && !request.changes.is_empty() {
                let versions = self.history(subject, &history).await?;
                written = waiting.written_among(versions, later);
                if version_after(replaced, versions).is_some() {
                    landing = if written.is_some() { Landing::Stored } else { Landing::Denied };
                }
            }
            self.record.spec.requests.remove(key);
            let background_rules =
                request.rules.iter().filter_map(|rule| policy.held.background_rule(rule));
            let background_rules = Vec::from_iter(
                background_rules.filter(|background_rule| landing.counts_for(background_rule)),
            );
            background_rules
                .iter()
                .for_each(|background_rule| self.take_up(background_rule, request));
            for background_rule in background_rules.into_iter().filter(|_| !request.excluded) {
                let is_single = !background_rule.is_synchronized() && live.is_some();
                let object = written.filter(|_| is_single).unwrap_or(trigger.object);
                let task = Task { policy, background_rule, trigger: subject.as_trigger(object) };
                let matches = self.perform(task).await;
                let has_version = replaced != NO_VERSION || request.operation == "CREATE";
                if !matches
                    && is_single
                    && has_version
                    && written.is_none()
                    && let Some(object) =
                        waiting.written_among(self.history(subject, &history).await?, later)
                {
                    self.take_up(background_rule, request);
                    self.perform(Task { trigger: subject.as_trigger(object), ..task }).await;
                }
                ran.push(&background_rule.name);
            }
        }
        for background_rule in policy
            .held
            .background_rules()
            .iter()
            .filter(|background_rule| !ran.contains(&&background_rule.name))
        {
            if self.record.entry(&background_rule.name).is_some_and(|it| it.due || it.synchronized)
            {
                self.perform(Task { policy, background_rule, trigger }).await;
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
        let mut rules = self.record.status.rules.clone();
        let mut done = Ok(());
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
        let all = self.waiting_requests().await?;
        let history = History::of(&all);
        let versions = self.history(subject, &history).await?;
        let Some(last) = versions.last() else { return Ok(false) };
        let single = || {
            policy
                .held
                .background_rules()
                .iter()
                .filter(|background_rule| !background_rule.is_synchronized())
        };
        for background_rule in single() {
            if self.record.entry(&background_rule.name).is_some_and(is_due) {
                self.perform(Task { policy, background_rule, trigger: subject.as_trigger(last) })
                    .await;
            }
        }
        for (index, waiting) in all.iter().enumerate() {
            let Waiting { key, request, .. } = waiting;
            self.record.spec.requests.remove(key);
            let written = waiting.written_among(versions, all.get(index + 1..).unwrap_or_default());
            let Some(object) = written.filter(|_| !request.excluded) else { continue };
            for background_rule in single().filter(|background_rule| {
                request.rules.iter().any(|it| **it == *background_rule.name)
            }) {
                self.take_up(background_rule, request);
                self.perform(Task { policy, background_rule, trigger: subject.as_trigger(object) })
                    .await;
            }
        }
        Ok(true)
    }

    /// Empty where the server does not tell them.
    async fn history<'h>(
        &self,
        subject: Subject<'_>,
        known: &'h History,
    ) -> Result<&'h [Value], ApiError> {
        let (trigger, Some(resource)) = (&self.record.spec.resource, subject.resource) else {
            return Ok(&[]);
        };
        let read = async || {
            let versions =
                self.term.versions(resource, trigger, &known.after).await?.into_iter().flatten();
            Ok(versions.filter(|it| text_at(it, "/metadata/uid") == trigger.uid).collect())
        };
        known.versions.get_or_try_init(read).await.map(Vec::as_slice)
    }

    /// Not the record's name, which is new for each write of a subresource.
    fn echo_key(&self) -> String {
        format!("{} {}", self.record.policy(), place::key(&self.record.spec.resource))
    }

    fn note_echo(&self, key: &str) {
        let was_slowest = self.term.echoes.next_pause(key) == queue::LONGEST_LOOP_PAUSE;
        if !was_slowest && self.term.echoes.peek(key) == queue::LONGEST_LOOP_PAUSE {
            let policy = self.record.policy();
            let trigger = self.record.spec.resource.to_string();
            tracing::warn!(policy, trigger, "usher's own writes keep triggering a policy");
        }
    }

    /// The write of an excluded user leaves an entry without a request, so that no sweep takes the
    /// trigger for one that admission has missed.
    fn take_up(&mut self, background_rule: &BackgroundRule, request: &Request) {
        let mut entry = self.take(&background_rule.name);
        entry.follow(background_rule);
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
