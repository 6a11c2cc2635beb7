//! Finds the triggers that no admission has put on record: those that existed before their
//! policy, those that came while usher was away, and those that Kyverno has generated for.

use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use serde_json::{Value, json};
use usher_core::access::Usage;
use usher_core::discovery::{Discovery, Served};
use usher_core::kinds::{Scope, plural, split_api_version};
use usher_core::program::Target;
use usher_core::request::Operation;
use usher_kyverno::background::BackgroundRule;

use super::Term;
use super::evaluate::Trigger;
use super::place::{self, Maker, POLICY_LABEL};
use super::policies::{Held, InForce};
use super::queue::{Key, Next};
use super::record::{self, Entry, Object, Record, Request};
use super::swept::{Swept, written_at};
use crate::cluster::{ApiError, Resource, text_at};
use crate::controllers::latest;

const INTERVAL: Duration = Duration::from_secs(3600);
/// The jobs of its tenant that may be due while a sweep goes on.
const BACKLOG: usize = 100;

/// What is found out about a version of a policy before its triggers are looked at.
pub struct Survey {
    /// An object that was written later has been a trigger.
    since: Timestamp,
    /// Generated objects that are on no record, by the uid of their trigger and by rule.
    adoptable: HashMap<[String; 2], Vec<Object>>,
}

/// How far one sweep has come.
struct Progress {
    swept: Swept,
    /// The names of the records for which it has staged work, if the policy mutates existing objects.
    offered: Vec<String>,
}

/// The write that would make an object of this resource a trigger of `rule`.
fn triggering_write(rule: &BackgroundRule, served: &Served) -> Option<Operation> {
    let is_for_it = |it: &&Target| it.subresource.admits("") && served.is_among(it);
    let has = |operation| {
        rule.triggers.iter().filter(is_for_it).any(|it| it.operations.contains(operation))
    };
    [Operation::Create, Operation::Update].into_iter().find(|operation| has(*operation))
}

/// The resources whose objects may be triggers of the chosen duties.
pub fn trigger_resources<'d>(
    discovery: &'d Discovery,
    held: &Held,
    chosen: impl Fn(&BackgroundRule) -> bool,
) -> Vec<&'d Served> {
    let background_rules: Vec<_> =
        held.background_rules().iter().filter(|background_rule| chosen(background_rule)).collect();
    let mut all = discovery
        .matched(background_rules.iter().flat_map(|background_rule| &background_rule.triggers));
    all.retain(|served| {
        (held.policy.id.namespace.is_empty() || served.scope == Scope::Namespaced)
            && background_rules
                .iter()
                .any(|background_rule| triggering_write(background_rule, served).is_some())
    });
    all
}

pub async fn run(term: &Term<'_>, key: &str) -> Next {
    let Some(policy) = term.policies.get(key) else {
        drop(term.delete_stray_leases().await);
        return Next::Never;
    };
    if policy.held.is_paused || policy.held.policy.breakage().is_some() {
        return Next::Never;
    }
    match term.sweep(&policy).await {
        Ok(age) => Next::After(INTERVAL.saturating_sub(age)),
        Err(error) => {
            tracing::debug!(policy = key, cause = error.message, "cannot list the triggers");
            Next::Retry
        }
    }
}

impl Term<'_> {
    /// Returns how long ago the rules were last run for all triggers.
    async fn sweep(&self, policy: &InForce) -> Result<Duration, ApiError> {
        let held = &*policy.held;
        let discovery = latest(&self.shared.discovery).unwrap_or_default();
        let is_repeated = held.survey.borrow().is_some();
        let since = self.since(held).await?;
        let adoptable = self.adoptable(held, &discovery).await?;
        let adopts = !adoptable.is_empty();
        held.survey.replace(Some(Survey { since, adoptable }));

        let mutates = held.background_rules().iter().any(BackgroundRule::mutates_for_existing);
        let earlier = if mutates { self.take_checkpoint(held).await? } else { Swept::default() };
        let mut progress = Progress { swept: earlier.clone(), offered: Vec::new() };
        for served in
            trigger_resources(&discovery, held, |it| adopts || it.for_existing || it.catches_up())
        {
            self.sweep_resource(policy, served, &earlier, &mut progress)
                .await
                .or_else(unless_forbidden)?;
        }
        if !is_repeated {
            self.sweep_vacancy(policy, since, &discovery).await?;
        }
        if mutates {
            self.save_checkpoint(held, &earlier, &progress).await?;
        }
        // What a rule looks up may have changed, and no watch reports that. And the records that
        // only say that a mutation is done can go now.
        self.ledger.each(|record| {
            if (is_repeated || mutates) && record.policy() == held.key {
                self.jobs.add(record.job(), Duration::ZERO);
            }
        });
        Ok(if mutates { progress.swept.age() } else { Duration::ZERO })
    }

    /// Reads the stored checkpoint. No job advances it until [`save_checkpoint`] has run.
    async fn take_checkpoint(&self, held: &Held) -> Result<Swept, ApiError> {
        let mut known = held.swept.lock().await;
        let stored = self.read_swept(held, INTERVAL).await?;
        *known = None;
        Ok(stored)
    }

    /// Stages the missed work of each object of one resource.
    async fn sweep_resource(
        &self,
        policy: &InForce,
        served: &Served,
        earlier: &Swept,
        progress: &mut Progress,
    ) -> Result<(), ApiError> {
        let held = &*policy.held;
        let mutates = held.background_rules().iter().any(BackgroundRule::mutates_for_existing);
        let resource = place::resource(served, &held.policy.id.namespace);
        let mut listed = self.install.cluster.list(resource, &served.kind);
        while let Some(object) = listed.next_if_listable().await? {
            let object = json!(object.get());
            self.jobs.room(Key::of_policy(&held.key).flow.tenant, BACKLOG).await;
            let trigger = Trigger { object: &object, resource: &served.plural };
            let name = self.consider(policy, trigger, served, Some(earlier)).await;
            progress.offered.extend(name.filter(|_| mutates));
            progress.swept.until = progress.swept.until.max(written_at(&object));
        }
        progress.swept.resources.insert(served.to_string());
        Ok(())
    }

    /// Waits until the staged work is stored, so that the checkpoint never covers work that is lost.
    async fn save_checkpoint(
        &self,
        held: &Held,
        earlier: &Swept,
        progress: &Progress,
    ) -> Result<(), ApiError> {
        for name in &progress.offered {
            self.jobs.until(|| !self.ledger.has_offer(name) && !self.jobs.is_running(name)).await;
        }
        if progress.swept != *earlier {
            self.write_swept(held, &progress.swept).await?;
        }
        *held.swept.lock().await = Some(progress.swept.clone());
        Ok(())
    }

    /// The later of the last change to the policy and the installation of usher, by the API server's
    /// clock. Without lasting records, what was done before this process is not known.
    async fn since(&self, held: &Held) -> Result<Timestamp, ApiError> {
        let install = self.install;
        let Some(stored) = held.reference.as_ref().filter(|_| self.ledger.is_stored()) else {
            let earlier = held.survey.borrow().as_ref().map(|survey| survey.since);
            return Ok(earlier.unwrap_or_else(Timestamp::now));
        };
        if !held.background_rules().iter().any(BackgroundRule::catches_up) {
            return Ok(Timestamp::MAX);
        }
        let (group, version) = split_api_version(&stored.api_version);
        let policies = Resource::new(group, version, &plural(&stored.kind), &stored.namespace);
        let policy = install.cluster.find(&policies, &stored.name).await?.unwrap_or_default();
        let lease = install
            .cluster
            .find(&install.leases(), &install.options.name)
            .await?
            .unwrap_or_default();
        let writes = place::managed_fields(&policy).iter();
        let writes = writes.filter(|write| write.pointer("/fieldsV1/f:spec").is_some());
        let last_write = writes.filter_map(|write| text_at(write, "/time").parse().ok()).max();
        let installed = text_at(&lease, "/metadata/creationTimestamp").parse().ok();
        Ok(last_write.zip(installed).map_or_else(Timestamp::now, |(a, b)| Timestamp::max(a, b)))
    }

    async fn adoptable(
        &self,
        held: &Held,
        discovery: &Discovery,
    ) -> Result<HashMap<[String; 2], Vec<Object>>, ApiError> {
        let (id, mut found) = (&held.policy.id, HashMap::<_, Vec<_>>::default());
        let kept = held
            .background_rules()
            .iter()
            .filter(|background_rule| background_rule.generate_options.is_some());
        let accesses = kept
            .flat_map(|background_rule| &background_rule.accesses)
            .filter_map(|it| it.access.objects());
        let mut resources = foldhash::HashSet::default();
        for access in accesses.filter(|it| matches!(it.usage, Usage::Generate { .. })) {
            let resolved =
                access.literal_type().and_then(|(group, name)| discovery.resolve(group, name));
            let Some(served) = resolved.map(|it| it.served).filter(|_| id.name.len() < 64) else {
                continue;
            };
            let namespace =
                if id.namespace.is_empty() { &access.namespace } else { &*id.namespace };
            let resource = place::resource(served, namespace);
            if !resources.insert(resource.clone()) {
                continue;
            }
            let listed = self.install.cluster.list(resource, &served.kind);
            let mut listed = listed.labelled(&format!("{POLICY_LABEL}={}", id.name));
            while let Some(object) = listed.next_if_listable().await.or_else(unless_forbidden)? {
                let object = json!(object.get());
                let Some(maker) = Maker::vouched_for(&object).filter(|it| it.policy == held.key)
                else {
                    continue;
                };
                if self.ledger.get(&maker.record()).is_none_or(|it| it.entry(&maker.rule).is_none())
                {
                    let object =
                        Object { reference: place::reference(&object), ..Object::default() };
                    found.entry([maker.trigger, maker.rule]).or_default().push(object);
                }
            }
        }
        Ok(found)
    }

    /// What has generated an object, unless a user has set the labels that say so.
    async fn maker_of(&self, object: &Value, served: &Served) -> Option<Maker> {
        let maker = Maker::of(object)?;
        let named = place::reference(object);
        let record = self.ledger.get(&maker.record());
        let entry = record.as_ref().and_then(|record| record.entry(&maker.rule));
        if entry.is_some_and(|entry| entry.objects.iter().any(|it| it.reference.uid == named.uid)) {
            return Some(maker);
        }
        if !place::managed_fields(object).is_empty() {
            return Maker::vouched_for(object);
        }
        match self
            .install
            .cluster
            .find(&place::resource(served, &named.namespace), &named.name)
            .await
        {
            Ok(Some(stored)) => Maker::vouched_for(&stored),
            // The next sweep looks again. A generated object that passed for a trigger could loop.
            Ok(None) | Err(_) => Some(maker),
        }
    }

    /// Offers the work that an object should have on record and has not, and gives the name of
    /// that record. `swept` is absent for an object that a watch tells of.
    pub async fn consider(
        &self,
        policy: &InForce,
        trigger: Trigger<'_>,
        served: &Served,
        swept: Option<&Swept>,
    ) -> Option<String> {
        let held = &*policy.held;
        let object = trigger.object;
        let options = &self.install.options;
        let reference = place::reference(object);
        let home =
            if served.plural == "namespaces" { &reference.name } else { &reference.namespace };
        let since = held.survey.borrow().as_ref().map(|survey| survey.since)?;
        if place::is_ending(object)
            || options.excluded_namespaces.iter().chain([&options.namespace]).any(|it| it == home)
        {
            return None;
        }
        let maker = self.maker_of(object, served).await;
        let known = self.ledger.get(&record::name(&held.key, &reference.uid));
        // A watch leaves out who wrote when, so only a sweep finds an update that was missed.
        let is_new = written_at(object) > since.as_second();
        let mut offer = Record::new(&held.policy.id, reference.clone(), &reference.uid);
        offer.spec.parent = maker.as_ref().map(Maker::record).unwrap_or_default();
        for background_rule in held.background_rules() {
            let Some(operation) = triggering_write(background_rule, served) else { continue };
            let rule = background_rule.name.to_string();
            let adopted = held
                .survey
                .borrow_mut()
                .as_mut()
                .and_then(|it| it.adoptable.remove(&[reference.uid.clone(), rule.clone()]));
            let is_missed = background_rule.catches_up()
                && (is_new || background_rule.for_existing)
                && !(background_rule.skips_own && maker.is_some())
                && known.as_ref().is_none_or(|known| known.entry(&rule).is_none());
            let is_due = |swept: &Swept| {
                background_rule.generate_options.is_some()
                    || !swept.covers(&served.to_string(), object)
            };
            let is_wanted = adopted.is_some()
                || is_missed
                || background_rule.for_existing && swept.is_some_and(is_due);
            if !is_wanted || known.as_ref().is_some_and(|known| !known.lacks(&rule, &held.version))
            {
                continue;
            }
            let request = Request::new(operation);
            let mut entry = Entry { name: rule, version: held.version.clone(), ..Entry::default() };
            entry.follow(background_rule);
            match adopted {
                Some(objects) => {
                    (entry.objects, entry.trigger) = (objects, place::fingerprint(object));
                    entry.adopted = true;
                    entry.request = (!background_rule.reads.chance
                        && !background_rule.reads.sender)
                        .then_some(request);
                }
                None if self.triggered(policy, &request, trigger).await.contains(&entry.name) => {
                    (entry.request, entry.due) = (Some(request), true);
                }
                None => continue,
            }
            offer.status.rules.push(entry);
        }
        if offer.status.rules.is_empty() {
            return None;
        }
        let name = offer.metadata.name.clone();
        self.jobs.add(offer.job(), Duration::ZERO);
        self.ledger.offer(offer);
        Some(name)
    }
}

/// The policy's status names a missing permission, and its sweep is repeated when that is granted.
fn unless_forbidden<T: Default>(error: ApiError) -> Result<T, ApiError> {
    if error.code == Some(403) { Ok(T::default()) } else { Err(error) }
}
