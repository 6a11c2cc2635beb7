//! Finds the permissions that usher lacks for the work of each policy, for that policy's status.

use std::time::Duration;

use crate::controllers::install::MissingPermissions;
use crate::controllers::kyverno::context::Context;
use crate::controllers::kyverno::queue::{Key, Next};

const INTERVAL: Duration = Duration::from_secs(300);
/// While something is lacking.
const SHORT_INTERVAL: Duration = Duration::from_secs(5);
const CALL_TIME: Duration = Duration::from_secs(10);

/// Reviews the permissions for one policy, and retries its work once more of them are granted.
pub async fn check(cx: &Context<'_>, key: &str) -> Next {
    let all = &cx.install.rights;
    let Some(policy) = cx.policies.get(key) else {
        all.send_modify(|all| drop(all.remove(key)));
        return Next::Never;
    };
    let tracked = &policy.tracked;
    let local_objects = &policy.loaded.snapshot.local_objects;
    let missing = cx.install.lookups.resolve(local_objects, CALL_TIME, |_, _, lookup, _| {
        cx.install.dialects.missing_for_background_rules(&tracked.policy, lookup)
    });
    let Ok(missing) = missing.await else { return Next::Retry };
    let named = |is_required| {
        missing.iter().filter(move |it| it.is_required == is_required).map(ToString::to_string)
    };
    let (required, mut other): (Vec<_>, Vec<_>) = (named(true).collect(), named(false).collect());
    // A kind or a namespace that is a variable shows only when the work is done.
    let mut waiting = Vec::new();
    let mut refusals = Vec::new();
    cx.record_store.each(|record| {
        if record.lacks_permission() && record.policy() == key {
            waiting.push(record.job());
            refusals.push(record.status.message.clone());
        }
    });
    let named = required.len() + other.len();
    other.extend(refusals.into_iter().min().filter(|_| required.is_empty()));
    let rights = MissingPermissions { version: tracked.version.clone(), named, required, other };
    let is_lacking = !rights.required.is_empty();
    let mut before = None;
    all.send_modify(|all| before = all.insert(key.to_owned(), rights.clone()));
    if before.is_some_and(|before| before.version == tracked.version && before.named > named) {
        cx.sweeps.add_urgent(Key::of_policy(key));
        waiting.into_iter().for_each(|job| cx.jobs.add(job, Duration::ZERO));
    }
    Next::After(if is_lacking { SHORT_INTERVAL } else { INTERVAL })
}
