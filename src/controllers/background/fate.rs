//! Finds out why a rule is gone, before anything is deleted with it.
//!
//! That a snapshot lacks a rule proves nothing: it may lag, and it lacks every policy whose
//! definition is being deleted. So the API server is asked.

use std::cell::RefCell;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::time::Instant;
use usher_core::json::{Arena, Json};
use usher_core::kinds::{plural, split_api_version};

use super::record::Record;
use super::{Term, place};
use crate::cluster::{ApiError, Resource, text_at};

/// For how long one answer serves all the records of a rule.
const FRESH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// Someone has deleted the rule or its policy.
    Removed,
    /// The same, and its objects are to stay.
    Outlived,
    DefinitionDeleted,
    Unknown,
}

#[derive(Default)]
pub struct Fates {
    /// By policy, rule and the uid of the definition.
    known: RefCell<HashMap<[String; 3], (Fate, Instant)>>,
    /// The rules of which some record said, when the term began, that their objects stay.
    orphaning_rules: RefCell<HashSet<[String; 2]>>,
}

impl Fates {
    /// The last leader may have stopped while it told the records of a last change to their rule.
    pub fn recall(&self, term: &Term<'_>) {
        let loaded = term.policies.loaded();
        let mut in_force = HashSet::default();
        for policy in loaded.snapshot.policies.iter() {
            let background_rules = usher_kyverno::background::rules_of(policy).iter();
            in_force.extend(
                background_rules.map(|background_rule| {
                    [policy.id.to_string(), background_rule.name.to_string()]
                }),
            );
        }
        term.ledger.each(|record| {
            let staying = record.status.rules.iter().filter(|entry| !entry.is_deleted_with_rule);
            let rules = staying.map(|entry| [record.policy(), entry.name.clone()]);
            self.orphaning_rules.borrow_mut().extend(rules.filter(|rule| !in_force.contains(rule)));
        });
    }
}

impl Term<'_> {
    pub async fn fate(&self, record: &Record, rule: &str) -> Result<Fate, ApiError> {
        let policy = record.policy();
        let loaded = self.policies.loaded();
        // Replicas may have different files.
        if record.status.policy_api_version.is_empty()
            || loaded.orphaning_rules.contains(&policy, rule)
            || self.fates.orphaning_rules.borrow().contains(&[policy.clone(), rule.to_owned()])
        {
            return Ok(Fate::Outlived);
        }
        if loaded.audit_only.iter().any(|entry| ["*", &record.spec.policy].contains(&&**entry)) {
            return Ok(Fate::Unknown);
        }
        let key = [policy, rule.to_owned(), record.status.definition.clone()];
        let known = self.fates.known.borrow().get(&key).copied();
        if let Some((fate, _)) =
            known.filter(|(fate, at)| *fate != Fate::Unknown && at.elapsed() < FRESH)
        {
            return Ok(fate);
        }
        let fate = self.inquire(record, rule).await?;
        let mut all = self.fates.known.borrow_mut();
        all.retain(|_, (_, at)| at.elapsed() < FRESH * 30);
        if all.insert(key, (fate, Instant::now())).is_none() && fate == Fate::DefinitionDeleted {
            let policy = record.policy();
            tracing::error!(
                policy,
                rule,
                "the definition of a policy was deleted; what it generated stays"
            );
        }
        Ok(fate)
    }

    async fn inquire(&self, record: &Record, rule: &str) -> Result<Fate, ApiError> {
        let (cluster, (namespace, name)) = (&self.install.cluster, record.policy_name());
        let (group, version) = split_api_version(&record.status.policy_api_version);
        let policies = Resource::new(group, version, &plural(&record.spec.policy_kind), namespace);
        let live = cluster.find(&policies, name).await;
        // In this order: a definition is marked as ending before its objects go.
        let definitions =
            Resource::new("apiextensions.k8s.io", "v1", "customresourcedefinitions", "");
        let definition =
            cluster.find(&definitions, &format!("{}.{group}", policies.plural)).await?;
        let is_same =
            |it: &_| ["", text_at(it, "/metadata/uid")].contains(&&*record.status.definition);
        if !definition.is_some_and(|it| is_same(&it) && !place::is_ending(&it)) {
            return Ok(Fate::DefinitionDeleted);
        }
        let Some(live) = live? else { return Ok(Fate::Removed) };
        if self.install.left_policies.contains(Json::of(&Arena::new(), &live)) {
            return Ok(Fate::Outlived);
        }
        let generation = live.pointer("/metadata/generation").and_then(|it| it.as_i64());
        let loaded = self.policies.loaded();
        let mut stored = loaded.stored.iter().flat_map(|(_, stored)| stored);
        let same = stored.find(|it| {
            *it.uid == *text_at(&live, "/metadata/uid") && Some(it.generation) == generation
        });
        let lacks_it = same.is_some_and(|it| {
            it.policy.breakage().is_none()
                && usher_kyverno::background::rules_of(&it.policy)
                    .iter()
                    .all(|it| *it.name != *rule)
        });
        Ok(if lacks_it { Fate::Removed } else { Fate::Unknown })
    }
}
