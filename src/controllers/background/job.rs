//! Holds one record against its policy and its trigger, and does what follows.

use std::sync::atomic::Ordering;
use std::time::Duration;

use usher_core::kinds::{plural, split_api_version};
use usher_core::outcome::Status;
use usher_core::reference::Reference;
use usher_core::text::shorten;
use usher_engine::AdmissionRecord;
use usher_kyverno::background::BackgroundRule;

use super::evaluate::Trigger;
use super::fate::Fate;
use super::landing::LANDING;
use super::policies::InForce;
use super::queue::{Key, Next};
use super::record::{Entry, Record, Request, State};
use super::requests::Subject;
use super::{Term, place, rights};
use crate::cluster::{ApiError, text_at};
use crate::controllers::events::{Event, Reason};
use crate::fair::Flow;

/// For how long work that fails is tried, unless it generates for a trigger that exists.
const PATIENCE: Duration = Duration::from_secs(3600);
/// How many generated objects in a row may each be the trigger of the next.
const LONGEST_CHAIN: usize = 5;
/// The requests that a record keeps while its work cannot start.
const MAX_WAITING: usize = 4;
/// A job that reads or writes more objects than this is large.
const FEW_OBJECTS: usize = 16;
const MAX_MESSAGE_BYTES: usize = 2048;

/// Why a job has stopped short.
pub enum Setback {
    /// Something is on its way, or has just changed.
    Early,
    Failed(String),
}

impl From<ApiError> for Setback {
    fn from(error: ApiError) -> Self {
        if error.code == Some(409) { Self::Early } else { Self::Failed(error.message) }
    }
}

pub type Done = Result<(), Setback>;

pub struct Job<'j> {
    pub term: &'j Term<'j>,
    pub record: Record,
    /// As it was last read or written.
    stored: Option<Record>,
    pub setbacks: Vec<Setback>,
    /// How many objects it has set out to read or write.
    objects: usize,
    /// Whether it has read objects that nothing watches for this record yet.
    pub has_new_sources: bool,
}

/// What one rule is run with.
#[derive(Clone, Copy)]
pub struct Task<'t> {
    pub policy: &'t InForce,
    pub background_rule: &'t BackgroundRule,
    pub trigger: Trigger<'t>,
}

pub async fn run(term: &Term<'_>, key: &Key) -> Next {
    let name = &*key.name;
    let known = term.ledger.get(name);
    let Ok([stored, offer]) = term.ledger.read(name).await else { return Next::Retry };
    // One that someone has deleted comes back, since it alone knows what has been generated.
    let deleted = known.as_deref().filter(|known| stored.is_none() && !known.spec.once).cloned();
    let deleted = deleted.map(|mut record| {
        record.status.rules.retain(|entry| entry.generates);
        record.metadata.resource_version.clear();
        record
    });
    let Some(mut record) = stored.clone().or(deleted).or(offer.clone()) else { return Next::Never };
    offer.iter().for_each(|offer| record.absorb(offer.clone()));
    let attached = record.attachments();
    let mut job =
        Job { term, record, stored, setbacks: Vec::new(), objects: 0, has_new_sources: false };
    let worked = job.work().await;
    job.setbacks.extend(worked.err());
    let closed = job.close().await;
    if let (Err(error), Some(offer)) = (&closed, offer) {
        tracing::debug!(name, cause = error.message, "cannot write a GenerateRequest");
        term.ledger.offer(offer);
    }
    if closed.is_ok() {
        term.delete_attachments(attached.difference(&job.record.attachments())).await;
    }
    if closed.is_ok() && job.has_new_sources {
        term.jobs.add(key.clone(), Duration::ZERO);
    }
    let is_denied = |record: &Record| rights::is_denial(&record.status.message);
    if is_denied(&job.record) != known.as_deref().is_some_and(is_denied) {
        term.checks.add(Key::of_policy(&job.record.policy()), Duration::from_millis(250));
    }
    if closed.is_ok() && job.setbacks.is_empty() { Next::Never } else { Next::Retry }
}

impl Job<'_> {
    async fn work(&mut self) -> Done {
        let policy = self.term.policies.get(&self.record.policy());
        let held = policy.as_ref().map(|policy| &*policy.held);
        if let Some(cause) = held.and_then(|held| held.policy.breakage()) {
            return Err(self.shed(Setback::Failed(format!("the policy has a mistake: {cause}"))));
        }
        if held.is_some_and(|held| held.is_paused) {
            return Err(self.shed(Setback::Early));
        }
        // Another replica may have seen a version of the policy that is not here yet.
        let is_known =
            |rule: &String| held.is_some_and(|held| held.background_rule(rule).is_some());
        for request in self.record.spec.requests.values_mut().filter(|it| it.age() > LANDING) {
            request.rules.retain(is_known);
        }
        self.record.spec.requests.retain(|_, request| !request.rules.is_empty());
        if !self.record.spec.requests.values().flat_map(|it| &it.rules).all(is_known) {
            return Err(Setback::Early);
        }
        for entry in self.record.status.rules.clone().iter_mut().filter(|it| !is_known(&it.name)) {
            self.retire(entry).await?;
        }
        let Some(policy) = &policy else { return Ok(()) };
        self.note_policy(policy);

        let trigger = self.record.spec.resource.clone();
        let resource = self.term.locate(&trigger, "")?;
        let needs_it =
            !self.record.spec.once || self.record.spec.requests.values().any(Request::is_deletion);
        let live = match resource.as_ref().filter(|_| needs_it) {
            Some(resource) => match self.term.install.cluster.find(resource, &trigger.name).await {
                Err(error) if error.code == Some(403) => return Err(self.shed(error.into())),
                found => found?,
            },
            None => None,
        };
        let live = live.filter(|live| text_at(live, "/metadata/uid") == trigger.uid);
        let subject = Subject { resource: resource.as_ref(), live: live.as_ref() };
        if live.is_none() && !self.record.spec.once {
            return self.outlive_trigger(policy, subject).await;
        }
        self.run_rules(policy, subject).await?;
        let is_done = |entry: &Entry| !entry.generates && !entry.due;
        if let Some(live) = &live
            && self.record.status.rules.iter().any(is_done)
            && self.term.cover(&policy.held, live).await?
        {
            self.record.status.rules.retain(|entry| !is_done(entry));
        }
        Ok(())
    }

    /// Stops the job if `objects` more make it large, and no slot for a large one is free.
    pub fn make_room_for(&mut self, objects: usize) -> Done {
        self.objects += objects;
        let name = &self.record.metadata.name;
        if self.objects > FEW_OBJECTS && !self.term.jobs.take_large_slot(name) {
            return Err(Setback::Early);
        }
        Ok(())
    }

    /// Keeps a record from growing or staying for ever where only a person can help.
    fn shed(&mut self, setback: Setback) -> Setback {
        let requests = &mut self.record.spec.requests;
        let mut times = Vec::from_iter(requests.values().map(|request| request.time));
        times.sort_unstable();
        let first = times.into_iter().nth_back(MAX_WAITING - 1).unwrap_or(0);
        requests.retain(|_, request| request.time >= first && request.age() <= PATIENCE);
        setback
    }

    fn note_policy(&mut self, policy: &InForce) {
        let held = &policy.held;
        let status = &mut self.record.status;
        let stored = held.reference.clone().unwrap_or_default();
        let name = format!("{}.{}", plural(&stored.kind), split_api_version(&stored.api_version).0);
        if let Some(uid) = self.term.shared.definitions.uid_of(&name) {
            status.definition = uid;
        }
        status.policy_api_version = stored.api_version;
        for entry in &mut status.rules {
            held.background_rule(&entry.name)
                .inspect(|background_rule| entry.follow(background_rule));
        }
    }

    pub fn take(&mut self, rule: &str) -> Entry {
        let found = self.record.status.rules.extract_if(.., |entry| entry.name == rule).next();
        found.unwrap_or_else(|| Entry { name: rule.to_owned(), ..Entry::default() })
    }

    pub fn put(&mut self, entry: Entry) {
        self.take(&entry.name);
        let rules = &mut self.record.status.rules;
        rules.insert(rules.partition_point(|other| other.name < entry.name), entry);
    }

    /// False if the rule does not match the trigger. A failure of one rule holds up no other.
    pub async fn perform(&mut self, task: Task<'_>) -> bool {
        let Some(mut entry) = self.record.entry(&task.background_rule.name).cloned() else {
            return true;
        };
        let done = self.apply(task, &mut entry).await;
        let matches = !matches!(done, Ok(false));
        let done = done.map(drop);
        let is_lasting = entry.generates && !self.record.spec.once;
        let is_hopeless =
            !is_lasting && entry.request.as_ref().is_some_and(|it| it.age() > PATIENCE);
        let is_kept = match &done {
            Ok(()) if task.background_rule.mutates_for_existing() => !self.record.spec.once,
            Ok(()) => is_lasting && !(entry.idle && entry.objects.is_empty()),
            Err(_) => !is_hopeless,
        };
        entry.due &= done.is_err();
        if is_kept {
            self.put(entry)
        } else {
            drop(self.take(&entry.name))
        }
        let held = &task.policy.held;
        let rule = &task.background_rule.name;
        let slash = if rule.is_empty() { "" } else { "/" };
        self.setbacks.extend(done.err().map(|setback| match setback {
            Setback::Failed(cause) => {
                let message = format!("policy {}{slash}{rule} error: {cause}", held.policy.id.name);
                let trigger = self.record.spec.resource.clone();
                self.tell(task, Reason::Error, "None", trigger, &message);
                Setback::Failed(message)
            }
            early => early,
        }));
        matches
    }

    /// Gives false if the rule does not match the trigger.
    async fn apply(&mut self, task: Task<'_>, entry: &mut Entry) -> Result<bool, Setback> {
        let Task { policy, background_rule, trigger } = task;
        let Some(request) = entry.request.clone() else { return Ok(true) };
        // What goes with a trigger is deleted once that is gone.
        let is_single_creation = !entry.synchronized && request.operation == "CREATE";
        if entry.generates && place::is_ending(trigger.object) && !is_single_creation {
            return Ok(true);
        }
        let request = request.with_attachments(self.term.shared).await?;
        let parent = |name: &String| Some(self.term.ledger.get(name)?.spec.parent.clone());
        let parents = std::iter::successors(Some(self.record.spec.parent.clone()), parent);
        if parents.take_while(|name| !name.is_empty()).nth(LONGEST_CHAIN - 1).is_some() {
            let limit = format!("past the limit of {LONGEST_CHAIN} generated triggers in a row");
            return Err(Setback::Failed(limit));
        }
        // Random values must come out the same each time, and so need the key.
        if background_rule.reads.chance && request.keyed {
            self.term.shared.key.get().await?;
        }
        let verdict = self.term.evaluate(policy, &background_rule.name, &request, trigger).await;
        self.make_room_for(verdict.wanted.len())?;
        let print = place::fingerprint(trigger.object);
        let is_same = |(need, answer)| entry.lookups.get(need).is_none_or(|known| known == answer);
        let is_all_else_same =
            entry.version == policy.held.version && verdict.lookups.iter().all(is_same);
        let done = match (verdict.status, background_rule.generate_options) {
            // Only a change of the trigger takes objects away, and no change of anything else.
            (None, _)
                if entry.synchronized
                    && !entry.idle
                    && is_all_else_same
                    && entry.trigger != print =>
            {
                self.delete_all(entry).await?;
                entry.objects.clear();
                Ok(())
            }
            (None | Some(Status::Skip), _) => Ok(()),
            (_, Some(generate_options)) => {
                self.generate(task, generate_options, entry, &verdict).await
            }
            (_, None) => self.mutate(task, entry, &verdict).await,
        };
        if let Some(finding) =
            verdict.finding.filter(|it| it.status == Status::Pass && done.is_ok())
        {
            if entry.due {
                finding.policy.statistics.count(&finding.rule, finding.status, !entry.generates);
            }
            if !trigger.object.is_null() {
                let admission =
                    AdmissionRecord::of_background(self.record.spec.resource.clone(), finding);
                let flow = Flow::new(&admission.object.namespace, "");
                let _ = self.term.install.admission_records.send_with(flow, || admission);
            }
        }
        let done = if verdict.status == Some(Status::Error) {
            done.and(Err(Setback::Failed(verdict.message)))
        } else {
            entry.idle = matches!(verdict.status, None | Some(Status::Skip));
            (entry.version, entry.trigger) = (policy.held.version.clone(), print);
            entry.lookups = verdict.lookups;
            done
        };
        done.map(|()| verdict.status.is_some()).map_err(|setback| match setback {
            Setback::Failed(cause) => {
                let cause = verdict.redactor.text(&cause);
                Setback::Failed(shorten(&cause, MAX_MESSAGE_BYTES).into_owned())
            }
            early => early,
        })
    }

    /// The rule is gone, with its policy or from it.
    async fn retire(&mut self, entry: &mut Entry) -> Done {
        if entry.is_deleted_with_rule && !entry.objects.is_empty() {
            match self.term.fate(&self.record, &entry.name).await? {
                Fate::Unknown => return Err(Setback::Early),
                Fate::Outlived => {}
                Fate::Removed => self.delete_all(entry).await?,
                Fate::DefinitionDeleted => {
                    let spared = &self.term.install.replica_state.spared_objects;
                    spared.fetch_add(entry.objects.len() as u64, Ordering::Relaxed);
                }
            }
        }
        self.take(&entry.name);
        Ok(())
    }

    /// Stores the record as it is now.
    pub async fn save(&mut self) -> Result<(), ApiError> {
        let status = &mut self.record.status;
        let objects = status.rules.iter().filter(|it| it.generates).flat_map(|it| &it.objects);
        let made = objects.map(|object| &object.reference).filter(|it| !it.uid.is_empty());
        status.generated_resources = made.cloned().collect();
        self.record.mark_confidential();
        self.term.ledger.write(self.stored.as_ref(), &mut self.record).await?;
        self.stored = Some(self.record.clone());
        Ok(())
    }

    async fn close(&mut self) -> Result<(), ApiError> {
        let failures = self.setbacks.iter().filter_map(|setback| match setback {
            Setback::Failed(cause) => Some(&**cause),
            Setback::Early => None,
        });
        let message = shorten(&Vec::from_iter(failures).join("; "), MAX_MESSAGE_BYTES).into_owned();
        let record = &mut self.record;
        if !message.is_empty() && record.status.state != State::Failed {
            let policy = record.policy();
            let trigger = record.spec.resource.to_string();
            tracing::warn!(policy, trigger, cause = message, "cannot generate or change an object");
        }
        record.status.state = match (message.is_empty(), self.setbacks.is_empty()) {
            (false, _) => State::Failed,
            (true, false) => State::Pending,
            (true, true) => State::Completed,
        };
        record.status.message = message;
        // What a replica that does not lead has made is adopted by the one that does.
        let is_handed_over = !self.term.leads && self.setbacks.is_empty();
        let is_empty = record.spec.requests.is_empty() && record.status.rules.is_empty();
        if (is_empty || is_handed_over) && self.stored.is_some() {
            match self.term.ledger.remove(record).await {
                Err(error) if error.code == Some(409) => self.setbacks.push(Setback::Early),
                removed => return removed,
            }
        } else if is_empty {
            return Ok(());
        }
        self.save().await
    }

    /// An Event on the policy.
    pub fn tell(
        &self,
        task: Task<'_>,
        reason: Reason,
        action: &'static str,
        related: Reference,
        message: &str,
    ) {
        let Some(regarding) = task.policy.held.reference.clone() else { return };
        let source = if task.background_rule.generate_options.is_some() {
            "kyverno-generate"
        } else {
            "kyverno-mutate"
        };
        let related = Some(related);
        let message = message.to_owned();
        self.term.install.events.send(Event {
            regarding,
            related,
            reason,
            action,
            source,
            message,
        });
    }
}

impl Entry {
    pub fn follow(&mut self, background_rule: &BackgroundRule) {
        self.generates = background_rule.generate_options.is_some();
        self.is_random = background_rule.reads.chance;
        self.synchronized = background_rule.is_synchronized();
        self.is_deleted_with_rule = background_rule
            .generate_options
            .is_some_and(|generate_options| generate_options.is_deleted_with_rule);
    }
}
