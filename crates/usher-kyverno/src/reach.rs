//! All that one of Kyverno's documents can do: its lookups, which its compilation has recorded, the
//! entries that it refers to, the objects that it writes, and those that it matches.

use std::sync::Arc;

use usher_core::access::{Access, FieldAccess, ObjectAccess, Reach, Usage};
use usher_core::policy::Policy;
use usher_core::program::{Name, Phase, Target};

use super::cel::CelPolicy;
use super::context::Global;
use super::policy::Compiled;
use crate::background::BackgroundRule;
use crate::cleanup::deletion_of;

/// `others` hold the GlobalContextEntries.
pub fn of(policy: &Policy, background_rules: &[BackgroundRule], others: &[Arc<Policy>]) -> Reach {
    // The conditions of an exception run as a part of the policy that it names.
    let is_confined = !policy.id.namespace.is_empty() && &*policy.id.kind != "PolicyException";
    let cel = policy.body.downcast_ref::<CelPolicy>();
    let mut accesses = Vec::new();
    for lookup in &policy.lookups {
        match &lookup.access {
            Access::GlobalEntry(name) => {
                accesses.extend(of_entry(name, others).into_iter().map(|it| it.at(&lookup.field)))
            }
            // Those of a cluster-wide policy are passed over if usher may not read them.
            Access::OwnSecret { name, .. } => accesses.extend(is_confined.then(|| {
                let secrets = ObjectAccess::of_resource(Usage::Get, "", "secrets");
                Access::from(ObjectAccess { name: name.clone(), ..secrets }).at(&lookup.field)
            })),
            // `http` fails in a namespaced policy, whatever is allowed.
            Access::Service { .. } if is_confined && cel.is_some() => {}
            _ => accesses.push(lookup.clone()),
        }
    }
    let mut matched = Matched { sends_data: accesses.iter().any(sends_data), accesses };
    matched.accesses.extend(
        background_rules
            .iter()
            .flat_map(|background_rule| background_rule.accesses.iter().cloned()),
    );
    if let Some(compiled) = policy.body.downcast_ref::<Compiled>() {
        matched.add_rules(compiled);
    }
    if let Some(cel) = cel {
        matched.add_constraints(cel);
    }
    let mut accesses = matched.accesses;
    let field = if cel.is_some() { "spec.matchConstraints" } else { "spec.match" };
    accesses.extend(deletion_of(policy).into_iter().flat_map(|it| it.accesses(field)));
    let of_rules = policy.body.downcast_ref::<Compiled>().map(|it| it.settings.names_ttl_label);
    if of_rules.or(cel.map(|it| it.names_ttl_label)) == Some(true) {
        accesses.extend(Vec::from_iter(accesses.iter().filter_map(as_deletion)));
    }
    Reach { accesses, is_confined }
}

/// What a write comes to if it sets the TTL label.
fn as_deletion(write: &FieldAccess) -> Option<FieldAccess> {
    let objects = write.access.objects()?;
    matches!(objects.usage, Usage::Mutate(_) | Usage::Update | Usage::Generate { .. }).then(|| {
        Access::from(ObjectAccess { usage: Usage::Delete, ..objects.clone() }).at(&write.field)
    })
}

/// An entry's call is made with the variables of the policy that reads it.
fn of_entry(name: &Name, others: &[Arc<Policy>]) -> Vec<Access> {
    let Name::Is(name) = name else {
        return vec![Access::Anything("takes the name of a GlobalContextEntry from a variable")];
    };
    let is_named = |other: &&Arc<Policy>| other.id.name == *name && other.body.is::<Global>();
    let entries: Vec<_> = others.iter().filter(is_named).collect();
    if entries.is_empty() {
        return vec![Access::Anything("reads a GlobalContextEntry that does not exist")];
    }
    entries.iter().flat_map(|entry| &entry.lookups).map(|it| it.access.clone()).collect()
}

fn sends_data(lookup: &FieldAccess) -> bool {
    match &lookup.access {
        Access::Objects(objects) => objects.usage == Usage::Post,
        Access::OwnSecret { .. } => false,
        Access::Service { .. }
        | Access::Registry
        | Access::GlobalEntry(_)
        | Access::Anything(_) => true,
    }
}

/// Collects what a policy can do with the objects that it matches.
struct Matched {
    accesses: Vec<FieldAccess>,
    /// Whether a lookup can carry their content away.
    sends_data: bool,
}

impl Matched {
    fn add_rules(&mut self, policy: &Compiled) {
        let sweeping =
            policy.background_rules.iter().filter(|background_rule| background_rule.for_existing);
        let sweeping: foldhash::HashSet<_> =
            sweeping.map(|background_rule| &background_rule.name).collect();
        for rule in &policy.rules {
            let for_existing = rule.variants.iter().any(|variant| sweeping.contains(&variant.name));
            let trigger =
                (rule.phase == Phase::Background).then_some(Usage::Trigger { for_existing });
            let mutates = rule.phase == Phase::Mutate && !policy.settings.audits_mutations
                || rule.verifies_images();
            let field = format!("{}.match", rule.field);
            rule.targets().for_each(|target| self.add(&field, &target, mutates, trigger));
        }
    }

    fn add_constraints(&mut self, policy: &CelPolicy) {
        let mutates = policy.mutates_at_admission() || policy.pins_images();
        let trigger = policy
            .background_rules
            .first()
            .map(|it| Usage::Trigger { for_existing: it.for_existing });
        for target in policy.variants.iter().flat_map(|(matching, _)| matching.targets()) {
            self.add("spec.matchConstraints", &target, mutates, trigger);
        }
    }

    fn add(&mut self, field: &str, target: &Target, mutates: bool, trigger: Option<Usage>) {
        // What selects Pods also selects their ephemeral containers. Whoever may write a Pod can
        // already give it any container, and no built-in role has the subresource.
        if target.kind.only() == Some("Pod") && !target.subresource.admits("") {
            return;
        }
        let reading = match trigger {
            Some(trigger) => trigger,
            None if self.sends_data => Usage::Trigger { for_existing: false },
            None => Usage::Match,
        };
        let usages =
            mutates.then_some(Usage::Mutate(target.operations)).into_iter().chain([reading]);
        let access = |usage| Access::from(ObjectAccess::of_target(usage, target)).at(field);
        self.accesses.extend(usages.map(access));
    }
}
