//! Finds the permissions that usher lacks for the work of each policy, for that policy's status.

use std::time::Duration;

use usher_engine::store::StoredPolicy;

use super::queue::{Key, Next};
use super::{Term, policies};

const INTERVAL: Duration = Duration::from_secs(300);
/// While something is lacking.
const SHORT_INTERVAL: Duration = Duration::from_secs(5);
const CALL_TIME: Duration = Duration::from_secs(10);

/// What has been found for one version of a policy.
#[derive(Clone, PartialEq)]
pub struct Rights {
    version: String,
    /// How many of the gaps are for what the policy spells out.
    named: usize,
    /// What a rule cannot work without.
    pub vital: Vec<String>,
    pub other: Vec<String>,
}

impl Rights {
    pub fn is_of(&self, stored: &StoredPolicy) -> bool {
        self.version == policies::version(stored)
    }
}

/// Whether a failure is the API server's refusal of a permission.
pub fn is_denial(message: &str) -> bool {
    message.contains("is forbidden: User ")
        || message.contains("attempting to grant RBAC permissions")
}

pub async fn check(term: &Term<'_>, key: &str) -> Next {
    let all = &term.install.rights;
    let Some(policy) = term.policies.get(key) else {
        all.send_modify(|all| drop(all.remove(key)));
        return Next::Never;
    };
    let held = &policy.held;
    let local_objects = &policy.loaded.snapshot.local_objects;
    let missing = term.install.lookups.settle(local_objects, CALL_TIME, |_, _, lookup, _| {
        term.install.dialects.missing_for_background_rules(&held.policy, lookup)
    });
    let Ok(missing) = missing.await else { return Next::Retry };
    let named = |is_vital| {
        missing.iter().filter(move |it| it.is_vital == is_vital).map(ToString::to_string)
    };
    let (vital, mut other): (Vec<_>, Vec<_>) = (named(true).collect(), named(false).collect());
    // A kind or a namespace that is a variable shows only when the work is done.
    let mut waiting = Vec::new();
    let mut refusals = Vec::new();
    term.ledger.each(|record| {
        if is_denial(&record.status.message) && record.policy() == key {
            waiting.push(record.job());
            refusals.push(record.status.message.clone());
        }
    });
    let named = vital.len() + other.len();
    other.extend(refusals.into_iter().min().filter(|_| vital.is_empty()));
    let rights = Rights { version: held.version.clone(), named, vital, other };
    let is_lacking = !rights.vital.is_empty();
    let mut before = None;
    all.send_modify(|all| before = all.insert(key.to_owned(), rights.clone()));
    if before.is_some_and(|before| before.version == held.version && before.named > named) {
        term.sweeps.urge(Key::of_policy(key));
        waiting.into_iter().for_each(|job| term.jobs.add(job, Duration::ZERO));
    }
    Next::After(if is_lacking { SHORT_INTERVAL } else { INTERVAL })
}
