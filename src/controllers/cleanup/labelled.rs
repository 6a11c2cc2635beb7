//! Deletes the objects of one resource when their TTL label says so. It watches only the metadata of
//! those that have the label.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::Notify;
use usher_core::discovery::Served;
use usher_core::json::Json;
use usher_core::kinds::is_never_sent;
use usher_core::profile::TTL_LABEL;
use usher_kyverno::cleanup::ttl;

use super::Dismissal;
use super::deleter::{Cause, Deleter, Judged, resource};
use crate::cluster::Change;
use crate::controllers::latest;
use crate::fair::Flow;

/// How often the rights are reviewed while one is missing.
const REVIEW_INTERVAL: Duration = Duration::from_secs(30);
/// After a deletion that has failed.
const RETRY: SignedDuration = SignedDuration::from_secs(60);
/// The clock of a timer stands still while a machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// The groups whose writes no webhook of usher's is sent, so that nobody's right to set the label is checked.
const UNCHECKED_GROUPS: [&str; 3] =
    ["authentication.k8s.io", "authorization.k8s.io", "coordination.k8s.io"];

/// The resources on which the label has an effect, by their names and versions.
pub fn resources(deleter: &Deleter) -> BTreeMap<(String, String), Served> {
    let discovery = latest(&deleter.discovery).unwrap_or_default();
    let matched = discovery.matched(deleter.install.options.deletable.targets().iter()).into_iter();
    let checked = matched.filter(|it| {
        !is_never_sent(&it.group, &it.plural) && !UNCHECKED_GROUPS.contains(&&*it.group)
    });
    checked.map(|it| ((it.to_string(), it.version.clone()), it.clone())).collect()
}

/// The labelled objects, in the order in which they are due.
#[derive(Default)]
struct Due {
    /// By uid.
    objects: HashMap<String, (Timestamp, Judged)>,
    order: BTreeSet<(Timestamp, String)>,
}

impl Due {
    fn insert(&mut self, time: Timestamp, judged: Judged) {
        let uid = judged.object.uid.clone();
        self.remove(&uid);
        self.order.insert((time, uid.clone()));
        self.objects.insert(uid, (time, judged));
    }

    fn remove(&mut self, uid: &str) -> Option<Judged> {
        let (time, judged) = self.objects.remove(uid)?;
        self.order.remove(&(time, uid.to_owned()));
        Some(judged)
    }

    /// How long until the first is due, and its namespace.
    fn first(&self) -> Option<(Duration, String)> {
        let (time, judged) = self.objects.get(&self.order.first()?.1)?;
        let wait = time.duration_since(Timestamp::now()).try_into().unwrap_or_default();
        Some((wait, judged.object.namespace.clone()))
    }

    fn take_due(&mut self) -> Option<Judged> {
        let (_, uid) = self.order.first().filter(|(time, _)| *time <= Timestamp::now())?.clone();
        self.remove(&uid)
    }

    fn apply(&mut self, deleter: &Deleter, change: &Change) {
        match change {
            Change::RelistStarted => *self = Self::default(),
            Change::Applied(object) | Change::Deleted(object) => {
                let object = object.get();
                self.remove(object.at_path(&["metadata", "uid"]).text());
                let judged = |it: Json<'_>| {
                    Some((ttl::end_of(it)?, Judged::new(it, ttl::propagation_of(it).ok()?)))
                };
                if let Some((time, judged)) =
                    change.applied().filter(|it| deleter.may_touch(*it)).and_then(judged)
                {
                    self.insert(time, judged);
                }
            }
            Change::RelistEnded | Change::Healthy(_) => {}
        }
    }
}

/// Returns once it is dismissed.
pub async fn follow(deleter: &Deleter, served: Served, dismissal: Dismissal) {
    let mut has_warned = false;
    loop {
        match deleter.missing_right(&["delete", "list", "watch"], &served, "").await {
            Ok(None) => break,
            Ok(Some(cause)) if !std::mem::replace(&mut has_warned, true) => {
                tracing::info!(cause, "the TTL label has no effect on a resource");
            }
            _ => {}
        }
        if !dismissal.pause(REVIEW_INTERVAL).await {
            return;
        }
    }
    let due = RefCell::<Due>::default();
    let changed = Notify::new();
    let watch = async {
        let cluster = &deleter.install.cluster;
        // A resource such as `bindings` can be written and not listed.
        let mut probe = cluster.list(resource(&served, ""), &served.kind).labelled(TTL_LABEL);
        if !probe.next().await.is_err_and(|error| error.code == Some(405)) {
            drop(probe);
            let report = async |change| {
                due.borrow_mut().apply(deleter, &change);
                changed.notify_one();
            };
            cluster.watch_metadata(resource(&served, ""), &served.kind, TTL_LABEL, &report).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        () = watch => {}
        () = delete_when_due(deleter, &served, &due, &changed, &dismissal) => {}
    }
}

/// An object that has changed since it was seen is not deleted, and the watch reports it again.
async fn delete_when_due(
    deleter: &Deleter,
    served: &Served,
    due: &RefCell<Due>,
    changed: &Notify,
    dismissal: &Dismissal,
) {
    while !dismissal.has_come() {
        let (wait, namespace) = due.borrow().first().unwrap_or((LONGEST_SLEEP, String::new()));
        if !wait.is_zero() {
            tokio::select! {
                _ = dismissal.pause(wait.min(LONGEST_SLEEP)) => {}
                () = changed.notified() => {}
            }
        } else if deleter.turn(TTL_LABEL, Flow::new(&namespace, &served.plural), dismissal).await {
            let Some(judged) = due.borrow_mut().take_due() else { continue };
            let deleted = deleter.delete(Cause::Label, served, &judged).await;
            let mut due = due.borrow_mut();
            if deleted.is_err_and(|error| !error.is_outdated())
                && !due.objects.contains_key(&judged.object.uid)
            {
                due.insert(Timestamp::now() + RETRY, judged);
            }
        }
    }
}
