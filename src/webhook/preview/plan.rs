//! The programs that a write of a policy shapes, as they are and as they would be.

use std::sync::Arc;

use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::manifest::Document;
use usher_core::policy::{Policy, PolicyId};
use usher_core::policy_kind::KindRole;
use usher_core::program::{Phase, Program};
use usher_core::request::Request;
use usher_core::spec::Severity;
use usher_engine::local_objects::LocalObjects;
use usher_engine::snapshot::Snapshot;
use usher_engine::store;
use usher_engine::store::Settings;

use crate::fair::Flow;

/// Those that are previewed. Work on other objects is not.
pub const PHASES: [Phase; 3] = [Phase::Mutate, Phase::Validate, Phase::Cleanup];

/// What is in force, and what it was linked with.
pub struct PreviewInputs {
    pub snapshot: Arc<Snapshot>,
    /// With Kyverno's ConfigMap.
    pub configured: LocalObjects,
    pub settings: Settings,
}

/// A policy that is being written.
pub struct Candidate {
    /// `Kind namespace/name`.
    pub subject: String,
    /// The `userInfo` of its author.
    pub user: OwnedJson,
    pub flow: Flow,
    pub inputs: Arc<PreviewInputs>,
    document: OwnedJson,
}

/// Each snapshot has only the programs that the candidate is, or is a companion of.
pub struct Plan {
    pub before: Snapshot,
    pub after: Snapshot,
    /// Whether the candidate is an exception, whose effect is what it lifts from other policies.
    pub is_exception: bool,
    /// The candidate, if it is a policy whose programs run other policies' mutations too.
    pub among_others: Option<Arc<PolicyId>>,
}

impl Candidate {
    /// Nothing unless the request changes what a policy does.
    pub fn of(request: &Request<'_>, inputs: Arc<PreviewInputs>) -> Option<Self> {
        let selected = inputs.snapshot.select(Phase::Validate, request);
        let is_policy = selected.into_iter().any(Program::is_policy_check);
        let old = request.old_object;
        let new = request.object;
        let left = &inputs.settings.left_policies;
        let is_unchanged = !old.is_null() && rules(old).eq(rules(new)) && !left.contains(old);
        if !is_policy || is_unchanged || left.contains(new) {
            return None;
        }
        let arena = Arena::new();
        let namespace = Json::String(request.namespace);
        Some(Self {
            flow: Flow::new(request.namespace, request.resource.name),
            subject: request.to_string(),
            user: OwnedJson::new(request.user_info),
            document: OwnedJson::new(new.with_path(&arena, &["metadata", "namespace"], namespace)),
            inputs,
        })
    }

    /// Nothing for a policy with a mistake, which is being refused.
    pub fn plan(&self) -> Option<Plan> {
        let PreviewInputs { snapshot, configured, settings } = &*self.inputs;
        let policy = Arc::new(settings.dialects.compile(&Document::unplaced(self.document.get()))?);
        if policy.diagnostics.iter().any(|found| found.severity != Severity::Warning) {
            return None;
        }
        // What the policy says, whoever enforces it today.
        let settings =
            Settings { phases: Some(&PHASES), audit_only: Vec::new(), ..settings.clone() };
        let is_merged = settings.dialects.dialect_of(&policy)?.merges_by_namespace();
        let id = &policy.id;
        let is_it = |other: &PolicyId| {
            other.key() == id.key()
                && other.profile.reference.group() == id.profile.reference.group()
        };
        let of_dialect =
            snapshot.policies.iter().filter(|it| it.id.dialect.name == id.dialect.name);
        let link = |policies| store::link(policies, configured.clone(), &settings);
        let is_replaced = |other: &&Arc<Policy>| other.origin.is_none() && is_it(&other.id);
        let others = of_dialect.clone().filter(|other| !is_replaced(other));
        let before = link(of_dialect.cloned().collect());
        let after = link(others.chain([&policy]).cloned().collect());

        let is_shaped = |it: &&Program| it.documents().any(is_it);
        let shaped = before.programs().iter().chain(after.programs()).filter(is_shaped);
        let members = shaped.flat_map(|it| {
            // Which of several merged policies leads their program depends on their names.
            let merged =
                it.companions.iter().filter(|_| is_merged || it.class.phase == Phase::Mutate);
            merged.chain([&it.policy]).cloned()
        });
        let members = Vec::from_iter(members);
        let members = foldhash::HashSet::from_iter(members.iter().map(|id| id.key()));
        let is_member = |program: &Program| members.contains(&program.policy.key());
        Some(Plan {
            before: before.with_only(is_member),
            after: after.with_only(is_member),
            is_exception: policy.kind.role == KindRole::Exception,
            among_others: (policy.kind.role == KindRole::Policy && !is_merged)
                .then(|| Arc::clone(id)),
        })
    }
}

/// Of the annotations, only Kyverno's choice of Pod controllers changes what a policy does.
fn rules(policy: Json<'_>) -> impl Iterator<Item = (&str, Json<'_>)> {
    store::rules(policy).map(|(key, value)| match key {
        "annotations" => (key, value.at("pod-policies.kyverno.io/autogen-controllers")),
        _ => (key, value),
    })
}
