//! Finds the work that an existing object should have on record and has not.

use std::time::Duration;

use serde_json::Value;
use usher_core::discovery::{Discovery, Served};
use usher_core::kinds::Scope;
use usher_core::program::Target;
use usher_core::request::Operation;
use usher_kyverno::background::BackgroundRule;

use crate::controllers::kyverno::api::evaluate::Trigger;
use crate::controllers::kyverno::context::Context;
use crate::controllers::kyverno::decide::checkpoint::{Checkpoint, written_at};
use crate::controllers::kyverno::decide::objects;
use crate::controllers::kyverno::decide::objects::GeneratedBy;
use crate::controllers::kyverno::decide::policies::{ActivePolicy, TrackedPolicy};
use crate::controllers::kyverno::record::generate_request;
use crate::controllers::kyverno::record::generate_request::{Entry, Record, RecordedRequest};

/// The write that would make an object of this resource a trigger of `rule`.
fn triggering_write(rule: &BackgroundRule, served: &Served) -> Option<Operation> {
    let is_for_it = |it: &&Target| it.subresource.admits("") && served.is_among(it);
    let has = |operation| {
        rule.triggers.iter().filter(is_for_it).any(|it| it.operations.contains(operation))
    };
    [Operation::Create, Operation::Update].into_iter().find(|operation| has(*operation))
}

/// The resources whose objects may be triggers of the chosen rules.
pub fn trigger_resources<'d>(
    discovery: &'d Discovery,
    tracked: &TrackedPolicy,
    chosen: impl Fn(&BackgroundRule) -> bool,
) -> Vec<&'d Served> {
    let rules: Vec<_> =
        tracked.rules().iter().filter(|background_rule| chosen(background_rule)).collect();
    let mut all =
        discovery.matched(rules.iter().flat_map(|background_rule| &background_rule.triggers));
    all.retain(|served| {
        (tracked.policy.id.namespace.is_empty() || served.scope == Scope::Namespaced)
            && rules
                .iter()
                .any(|background_rule| triggering_write(background_rule, served).is_some())
    });
    all
}

/// What has generated an object, unless a user has set the labels that say so.
async fn generator_of(cx: &Context<'_>, object: &Value, served: &Served) -> Option<GeneratedBy> {
    let generated_by = GeneratedBy::of(object, "")?;
    let named = objects::reference(object);
    let record = cx.record_store.get(&generated_by.record());
    let entry = record.as_ref().and_then(|record| record.entry(&generated_by.rule));
    if entry.is_some_and(|entry| entry.objects.iter().any(|it| it.reference.uid == named.uid)) {
        return Some(generated_by);
    }
    if !objects::managed_fields(object).is_empty() {
        return GeneratedBy::verified(object, "");
    }
    match cx.install.cluster.find(&objects::resource(served, &named.namespace), &named.name).await {
        Ok(Some(stored)) => GeneratedBy::verified(&stored, ""),
        // The next sweep looks again. A generated object that passed for a trigger could loop.
        Ok(None) | Err(_) => Some(generated_by),
    }
}

/// Stages the work that an object should have on record and has not, and returns the name of
/// that record. `checkpoint` is absent for an object that a watch reports.
pub async fn stage(
    cx: &Context<'_>,
    policy: &ActivePolicy,
    trigger: Trigger<'_>,
    served: &Served,
    checkpoint: Option<&Checkpoint>,
) -> Option<String> {
    let tracked = &*policy.tracked;
    let object = trigger.object;
    let options = &cx.install.options;
    let reference = objects::reference(object);
    let home = if served.plural == "namespaces" { &reference.name } else { &reference.namespace };
    let since = tracked.sweep_inputs.borrow().as_ref().map(|sweep_inputs| sweep_inputs.since)?;
    if objects::is_terminating(object)
        || options.excluded_namespaces.iter().chain([&options.namespace]).any(|it| it == home)
    {
        return None;
    }
    let generated_by = generator_of(cx, object, served).await;
    let known = cx.record_store.get(&generate_request::name(&tracked.key, &reference.uid));
    // A watch leaves out who wrote when, so only a sweep finds an update that was missed.
    let is_new = written_at(object) > since.as_second();
    let mut staged = Record::new(&tracked.policy.id, reference.clone(), &reference.uid);
    staged.spec.parent = generated_by.as_ref().map(GeneratedBy::record).unwrap_or_default();
    for background_rule in tracked.rules() {
        let Some(operation) = triggering_write(background_rule, served) else { continue };
        let rule = background_rule.name.to_string();
        let adopted = tracked
            .sweep_inputs
            .borrow_mut()
            .as_mut()
            .and_then(|it| it.adoptable.remove(&[reference.uid.clone(), rule.clone()]));
        let is_missed = background_rule.catches_up()
            && (is_new || background_rule.for_existing)
            && !(background_rule.skips_own && generated_by.is_some())
            && known.as_ref().is_none_or(|known| known.entry(&rule).is_none());
        let is_due = |checkpoint: &Checkpoint| {
            background_rule.generate_options.is_some()
                || !checkpoint.covers(&served.to_string(), object)
        };
        let is_wanted = adopted.is_some()
            || is_missed
            || background_rule.for_existing && checkpoint.is_some_and(is_due);
        if !is_wanted || known.as_ref().is_some_and(|known| !known.lacks(&rule, &tracked.version)) {
            continue;
        }
        let request = RecordedRequest::new(operation);
        let mut entry = Entry { name: rule, version: tracked.version.clone(), ..Entry::default() };
        entry.follow(background_rule);
        match adopted {
            Some(objects) => {
                entry.objects = objects;
                entry.trigger = objects::fingerprint(object);
                entry.adopted = true;
                entry.request = (!background_rule.reads.chance && !background_rule.reads.sender)
                    .then_some(request);
            }
            None if cx
                .evaluator
                .triggered(policy, &request, trigger)
                .await
                .contains(&entry.name) =>
            {
                entry.request = Some(request);
                entry.due = true;
            }
            None => continue,
        }
        staged.status.rules.push(entry);
    }
    if staged.status.rules.is_empty() {
        return None;
    }
    let name = staged.metadata.name.clone();
    cx.jobs.add(staged.job(), Duration::ZERO);
    cx.record_store.stage(staged);
    Some(name)
}
