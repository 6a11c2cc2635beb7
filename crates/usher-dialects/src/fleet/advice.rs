//! Warns of a default that the namespace's own allow-list refuses: every object that relies on
//! that default would be denied.

use std::sync::Arc;

use usher_core::budget::Budget;
use usher_core::policy::Policy;
use usher_core::spec::{Diagnostic, Severity};

use super::merged::{Merged, refusal};
use super::subject::Kind;

/// The clashes in which `candidate` has a part, with the default or with the list.
pub fn defaults_outside_lists(candidate: &Policy, peers: &[&Policy]) -> Vec<Diagnostic> {
    let mut members = peers.to_vec();
    members.insert(peers.partition_point(|peer| peer.id.key() < candidate.id.key()), candidate);
    let merged = Merged::new(members.into_iter(), &Arc::default());
    let mut warnings = Vec::new();
    for kind in [Kind::GitRepo, Kind::HelmOp] {
        for default in kind.defaults() {
            let list = merged.list(kind, default.list);
            for (position, entry) in merged.list(kind, default.rule).iter().enumerate() {
                let own_list = || list.iter().find(|item| Arc::ptr_eq(&item.policy, &candidate.id));
                let (blamed, whose) = if Arc::ptr_eq(&entry.policy, &candidate.id) {
                    (Some(entry), String::new())
                } else {
                    ((position == 0).then(own_list).flatten(), format!(" of {}", entry.policy))
                };
                let Some(blamed) = blamed else { continue };
                if let Ok(Some((_, cause))) = refusal(list, &entry.text, &Budget::offline()) {
                    let key = default.key;
                    warnings.push(Diagnostic {
                        severity: Severity::Warning,
                        path: blamed.field.to_owned(),
                        message: format!(
                            "a {kind:?} that gets the default {key}{whose} will be denied: {cause}"
                        ),
                        line: None,
                    });
                }
            }
        }
    }
    warnings
}
