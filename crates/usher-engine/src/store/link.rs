//! Links compiled policies into a snapshot.

use std::sync::Arc;

use usher_core::dialect::{Linking, Mode};
use usher_core::policy::{Policy, PolicyId};
use usher_core::program::FailurePolicy;

use super::{Settings, admission, audit_only, limits};
use crate::local_objects::LocalObjects;
use crate::snapshot::Snapshot;

/// Does the work that depends on several documents. The ConfigMaps among `local_objects` may
/// configure a dialect.
pub fn link(
    mut policies: Vec<Arc<Policy>>,
    local_objects: LocalObjects,
    settings: &Settings,
) -> Snapshot {
    policies.sort_by(|a, b| a.id.key().cmp(&b.id.key()));
    let policies: Arc<[Arc<Policy>]> = policies.into();
    let defined = settings.dialects.kinds_defined_by(&*policies);
    let kinds: Arc<[_]> = settings.dialects.kinds().cloned().chain(defined).collect();

    let mut programs = Vec::new();
    if settings.mode != Mode::Scan {
        let mut check = admission::program(&policies, &kinds, settings);
        if settings.audit_only.iter().any(|entry| entry == audit_only::ALL) {
            check.class.failure_policy = FailurePolicy::Ignore;
        }
        programs.push(check);
        programs.extend(admission::types_program(&kinds, settings));
    }
    let config_maps = Vec::from_iter(local_objects.of_kind("ConfigMap"));
    let linking = Linking {
        mode: settings.mode,
        phases: settings.phases,
        config_maps: &config_maps,
        is_audit_only: &|id| audit_only::is_audit_only(id, &settings.audit_only),
    };
    for dialect in settings.dialects.dialects() {
        let own = span(&policies, |id| id.dialect.name.cmp(dialect.info().name));
        let mut linked = dialect.link(own, &linking);
        limits::break_programs(&mut linked, own);
        let is_merged = dialect.merges_by_namespace();
        programs.extend(audit_only::apply(linked, own, is_merged, &settings.audit_only));
    }
    Snapshot::new(policies, kinds, local_objects, programs)
}

/// The run of sorted `policies` for which `order` is equal.
pub fn span(
    policies: &[Arc<Policy>],
    order: impl Fn(&PolicyId) -> std::cmp::Ordering,
) -> &[Arc<Policy>] {
    let start = policies.partition_point(|policy| order(&policy.id).is_lt());
    let end = policies.partition_point(|policy| order(&policy.id).is_le());
    policies.get(start..end).unwrap_or_default()
}
