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

use super::record_store::RecordStore;
use crate::cluster::{ApiError, Resource, text_at};
use crate::controllers::install::Install;
use crate::controllers::kyverno::decide::objects;
use crate::controllers::kyverno::decide::policies::Policies;
use crate::controllers::kyverno::record::generate_request::Record;

/// For how long one answer serves all the records of a rule.
const FRESH: Duration = Duration::from_secs(2);

/// Why a rule is no longer loaded. Only `Deleted` lets usher delete the objects of that rule.
#[derive(Clone, Copy, PartialEq)]
pub enum RuleRemoval {
    /// Someone has deleted the rule or its policy.
    Deleted,
    /// The rule is gone, and its objects are to stay.
    Orphaning,
    /// The policy went with its CustomResourceDefinition. Its objects stay.
    DefinitionDeleted,
    /// The snapshot may only be lagging, so the job must ask again.
    Unknown,
}

/// Asks the API server why a rule is gone, and caches each answer briefly.
#[derive(Default)]
pub struct RuleRemovals {
    /// By policy, rule and the uid of the definition.
    known: RefCell<HashMap<[String; 3], (RuleRemoval, Instant)>>,
    /// The removed rules whose objects stay, according to some record when this leader began.
    orphaning_rules: RefCell<HashSet<[String; 2]>>,
}

impl RuleRemovals {
    /// Fills `orphaning_rules`. The last leader may have stopped before it had copied the last change
    /// of a rule into all its records.
    pub fn load(&self, policies: &Policies, record_store: &RecordStore<'_>) {
        let loaded = policies.loaded();
        let mut in_force = HashSet::default();
        for policy in loaded.snapshot.policies.iter() {
            let rules = usher_kyverno::background::rules_of(policy).iter();
            in_force.extend(
                rules.map(|background_rule| {
                    [policy.id.to_string(), background_rule.name.to_string()]
                }),
            );
        }
        record_store.each(|record| {
            let staying = record.status.rules.iter().filter(|entry| !entry.is_deleted_with_rule);
            let rules = staying.map(|entry| [record.policy(), entry.name.clone()]);
            self.orphaning_rules.borrow_mut().extend(rules.filter(|rule| !in_force.contains(rule)));
        });
    }

    /// Why `rule` of a record is not among the loaded policies.
    pub async fn find(
        &self,
        install: &Install,
        loaded_policies: &Policies,
        record: &Record,
        rule: &str,
    ) -> Result<RuleRemoval, ApiError> {
        let policy = record.policy();
        let loaded = loaded_policies.loaded();
        // Replicas may have different files.
        if record.status.policy_api_version.is_empty()
            || loaded.orphaning_rules.contains(&policy, rule)
            || self.orphaning_rules.borrow().contains(&[policy.clone(), rule.to_owned()])
        {
            return Ok(RuleRemoval::Orphaning);
        }
        if loaded.audit_only.iter().any(|entry| ["*", &record.spec.policy].contains(&&**entry)) {
            return Ok(RuleRemoval::Unknown);
        }
        let key = [policy, rule.to_owned(), record.status.definition.clone()];
        let known = self.known.borrow().get(&key).copied();
        if let Some((removal, _)) =
            known.filter(|(removal, at)| *removal != RuleRemoval::Unknown && at.elapsed() < FRESH)
        {
            return Ok(removal);
        }
        let removal = Self::ask_api_server(install, loaded_policies, record, rule).await?;
        let mut all = self.known.borrow_mut();
        all.retain(|_, (_, at)| at.elapsed() < FRESH * 30);
        if all.insert(key, (removal, Instant::now())).is_none()
            && removal == RuleRemoval::DefinitionDeleted
        {
            let policy = record.policy();
            tracing::error!(
                policy,
                rule,
                "the definition of a policy was deleted; what it generated stays"
            );
        }
        Ok(removal)
    }

    async fn ask_api_server(
        install: &Install,
        loaded_policies: &Policies,
        record: &Record,
        rule: &str,
    ) -> Result<RuleRemoval, ApiError> {
        let cluster = &install.cluster;
        let (namespace, name) = record.policy_name();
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
        if !definition.is_some_and(|it| is_same(&it) && !objects::is_terminating(&it)) {
            return Ok(RuleRemoval::DefinitionDeleted);
        }
        let Some(live) = live? else { return Ok(RuleRemoval::Deleted) };
        if install.left_policies.contains(Json::of(&Arena::new(), &live)) {
            return Ok(RuleRemoval::Orphaning);
        }
        let generation = live.pointer("/metadata/generation").and_then(|it| it.as_i64());
        let loaded = loaded_policies.loaded();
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
        Ok(if lacks_it { RuleRemoval::Deleted } else { RuleRemoval::Unknown })
    }
}
