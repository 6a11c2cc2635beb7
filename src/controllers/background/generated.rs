//! Creates and restores generated objects. Nothing else is ever written here.
//!
//! An object is a policy's if Kyverno or usher has given it that policy's labels, or if it has the uid that is on record.

use std::sync::atomic::Ordering;

use serde_json::{Value, json};
use usher_core::outcome::Status;
use usher_core::reference::Reference;
use usher_kyverno::background::GenerateOptions;

use super::evaluate::{Verdict, Wanted};
use super::job::{Done, Job, Setback, Task};
use super::place::{self, Maker};
use super::record::{Entry, Object};
use crate::cluster::{ApiError, Resource, text_at};
use crate::controllers::events::{Event, Reason};
use crate::controllers::install::overlay;

/// For one rule and trigger.
pub const MAX_OBJECTS: usize = 1000;
/// Kyverno's, so that a field which it has applied can be removed.
pub const APPLIER: &str = "kyverno-generate";
/// What Kubernetes' controllers add to an object. It stays, unless the rule has its own.
const ADDED: [[&str; 2]; 4] = [
    ["/metadata", "finalizers"],
    ["/metadata", "ownerReferences"],
    ["/spec", "replicas"],
    ["", "secrets"],
];
const ADDED_ANNOTATIONS: [&str; 4] =
    ["deployment.kubernetes.io/", "deprecated.daemonset.", "pv.kubernetes.io/", "volume."];

/// As `ReplicaState::VERBS` orders them.
#[derive(Clone, Copy)]
pub enum Verb {
    Create,
    Update,
    Delete,
    Mutate,
}

impl Job<'_> {
    pub async fn generate(
        &mut self,
        task: Task<'_>,
        generate_options: GenerateOptions,
        entry: &mut Entry,
        verdict: &Verdict,
    ) -> Done {
        if verdict.wanted.len() > MAX_OBJECTS {
            return Err(Setback::Failed(format!(
                "past the limit of {MAX_OBJECTS} objects for one trigger"
            )));
        }
        let is_whole = verdict.status == Some(Status::Pass);
        if (is_whole || !verdict.sources.is_empty()) && entry.sources != verdict.sources {
            self.has_new_sources = true;
            entry.sources = verdict.sources.clone();
        }
        // Anybody can set labels, so they do not show that the rule would have selected the user.
        let may_add = !(entry.adopted && task.background_rule.reads.request);
        let is_listed = |wanted: &&Wanted| {
            let key = place::key(&place::reference(&wanted.object));
            may_add || entry.objects.iter().any(|it| place::key(&it.reference) == key)
        };
        let all_wanted: Vec<_> = verdict.wanted.iter().filter(is_listed).collect();
        entry.leaving = false;
        let planned = all_wanted.iter().map(|wanted| {
            let reference = Reference { uid: String::new(), ..place::reference(&wanted.object) };
            let key = place::key(&reference);
            let known = entry.objects.extract_if(.., |it| place::key(&it.reference) == key).next();
            Object {
                source: wanted.origin.clone(),
                ..known.unwrap_or(Object { reference, ..Object::default() })
            }
        });
        let planned: Vec<_> = planned.collect();
        // As upstream, what a changed policy no longer asks for is left to its users.
        let is_same_policy = ["", &task.policy.held.version].contains(&&*entry.version);
        let follows = generate_options.synchronized && is_same_policy;
        // One that only has the labels may be a user's copy.
        let is_stray = |it: &Object| it.wanted.is_empty() && !it.reference.uid.is_empty();
        entry.objects.retain(|it| follows && !is_stray(it) || !is_whole);
        entry.objects.drain(..(entry.objects.len() + planned.len()).saturating_sub(MAX_OBJECTS));
        let former = entry.objects.len();
        let is_new = planned
            .iter()
            .any(|object| object.reference.uid.is_empty() && object.wanted.is_empty());
        entry.objects.extend(planned);
        if is_new {
            self.put(entry.clone());
            self.save().await?;
        }

        let mut done = Ok(());
        let fresh = entry.due;
        for (object, wanted) in entry.objects.iter_mut().skip(former).zip(all_wanted) {
            // A later attempt does not bring back what a user has deleted since.
            if generate_options.synchronized || object.wanted.is_empty() {
                done = done.and(self.ensure(task, generate_options, fresh, object, wanted).await);
            }
        }
        // A changed policy may still ask for the copy of a source that has gone at the same time.
        let is_still_copied = |object: &Object| {
            let source = object.source.as_ref().map(place::key);
            verdict.sources.iter().any(|wanted| Some(place::key(wanted)) == source)
        };
        for index in (0..former).rev().filter(|_| generate_options.synchronized) {
            let Some(object) = entry.objects.get(index) else { continue };
            if (follows || is_still_copied(object)) && self.has_lost_source(object).await? {
                self.delete(&entry.name, object).await?;
                entry.objects.remove(index);
            }
        }
        done
    }

    async fn has_lost_source(&self, object: &Object) -> Result<bool, ApiError> {
        let Some(source) = &object.source else { return Ok(false) };
        let Some(resource) = self.term.locate(source, self.record.policy_name().0)? else {
            return Ok(false);
        };
        Ok(self.term.install.cluster.find(&resource, &source.name).await?.is_none())
    }

    /// A `fresh` request takes an object over from another trigger of the policy. Nothing else
    /// does, or the two would take turns for ever.
    async fn ensure(
        &self,
        task: Task<'_>,
        generate_options: GenerateOptions,
        fresh: bool,
        object: &mut Object,
        wanted: &Wanted,
    ) -> Done {
        let cluster = &self.term.install.cluster;
        let named = object.reference.clone();
        let resource = self.term.locate(&named, self.record.policy_name().0)?;
        let resource = resource
            .ok_or_else(|| Setback::Failed(format!("the cluster does not serve {}", named.kind)))?;
        let print = place::fingerprint(&wanted.object);
        let live = cluster.find(&resource, &named.name).await?;
        let stored = match &live {
            None => match self.write(&resource, generate_options, None, &wanted.object).await {
                Err(error) if error.is_namespace_ending() => None,
                created => Some(created?),
            },
            Some(live) => {
                let own = Maker::of(&wanted.object);
                let found = Maker::of(live);
                let other = found.as_ref().filter(|_| found != own);
                let is_ours = Maker::vouched_for(live)
                    .is_some_and(|it| it.policy == self.record.policy())
                    || text_at(live, "/metadata/uid") == named.uid;
                let is_claimed = other.is_some_and(|other| {
                    let record = self.term.ledger.get(&other.record());
                    record.is_some_and(|record| {
                        record.entry(&other.rule).is_some_and(|it| !it.leaving)
                    })
                });
                if !is_ours && generate_options.synchronized {
                    let cause = format!("{named} exists, and this policy has not generated it");
                    return Err(Setback::Failed(cause));
                } else if !is_ours || is_claimed && !(fresh && generate_options.synchronized) {
                    None
                } else if !generate_options.synchronized
                    || place::is_ending(live)
                    || other.is_none()
                        && object.wanted == print
                        && object.stored == place::fingerprint(live)
                {
                    Some(live.clone())
                } else {
                    Some(self.write(&resource, generate_options, Some(live), &wanted.object).await?)
                }
            }
        };
        object.wanted = print;
        object.stored =
            stored.as_ref().or(live.as_ref()).map(place::fingerprint).unwrap_or_default();
        object.reference.uid =
            stored.as_ref().map_or("", |it| text_at(it, "/metadata/uid")).to_owned();
        if live.is_none() && stored.is_some() {
            self.announce(task, &object.reference);
        }
        Ok(())
    }

    async fn write(
        &self,
        resource: &Resource,
        generate_options: GenerateOptions,
        live: Option<&Value>,
        wanted: &Value,
    ) -> Result<Value, ApiError> {
        let cluster = &self.term.install.cluster;
        self.term.turn(&self.term.writes, self.record.job().flow).await?;
        let written = match live {
            _ if generate_options.server_side => {
                cluster.apply_as(APPLIER, resource, &over(live, wanted.clone())).await
            }
            None => cluster.create(resource, wanted).await,
            Some(live) => match cluster.update(resource, &replacement(live, wanted)).await {
                // The server has filled in fields that cannot be taken out, such as a claim's volume.
                Err(error) if error.code == Some(422) => {
                    let mut merged = live.clone();
                    overlay(&mut merged, wanted.clone());
                    cluster.update(resource, &over(Some(live), merged)).await
                }
                updated => updated,
            },
        }?;
        self.count(if live.is_some() { Verb::Update } else { Verb::Create });
        Ok(written)
    }

    pub fn count(&self, verb: Verb) {
        let counter = self.term.install.replica_state.background_writes.get(verb as usize);
        counter.map(|counter| counter.fetch_add(1, Ordering::Relaxed));
    }

    fn announce(&self, task: Task<'_>, made: &Reference) {
        self.tell(task, Reason::Applied, "Resource Generated", made.clone(), "resource generated");
        let kind = &made.kind;
        let name = &made.name;
        let policy = &self.record.spec.policy;
        let rule = &task.background_rule.name;
        self.term.install.events.send(Event {
            regarding: made.clone(),
            related: None,
            reason: Reason::Applied,
            action: "None",
            source: APPLIER,
            message: format!(
                "Created {kind} {name} as a result of applying policy {policy}/{rule}"
            ),
        });
    }
}

/// `object`, to be written only if `live` has not changed.
pub fn over(live: Option<&Value>, mut object: Value) -> Value {
    if let Some(version) = live.and_then(|live| live.pointer("/metadata/resourceVersion")) {
        overlay(&mut object, json!({"metadata": {"resourceVersion": version}}));
    }
    object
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
    over(Some(live), object)
}
