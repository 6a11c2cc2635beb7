//! Writes `status.violations` and `status.totalViolations` of each constraint.
//!
//! The leader lists and watches each resource that a constraint matches, and scans each version of an object as
//! it comes. It keeps no object. Reports are not in its way, so a change shows within seconds also where
//! writing them takes minutes.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use usher_core::dialect::Mode;
use usher_core::discovery::{Discovery, Served};
use usher_core::json::Json;
use usher_core::outcome::Status;
use usher_core::policy::Policy;
use usher_core::program::Phase;
use usher_core::text::{digest, qualified};
use usher_engine::Evaluation;
use usher_engine::reflector::{Store, Update};
use usher_engine::snapshot::Snapshot;
use usher_engine::store::{self, Settings, StoredPolicy};
use usher_gatekeeper::{CONSTRAINTS, audit_actions};

use super::violations::{LISTED, Place, Violation, Violations};
use crate::cluster::{ApiError, Change, Resource, Revisions};
use crate::controllers::install::{Install, overlay};
use crate::controllers::rate_limiter::RateLimiter;
use crate::controllers::reports::may_be_about;
use crate::controllers::wakeup::{Wakeup, restart_on_change};
use crate::controllers::{FailureLog, Latest, Loaded, latest, scan};

const PASS: Duration = Duration::from_secs(1);
/// A status that has not changed gets a new `auditTimestamp` this often.
const REWRITE: Duration = Duration::from_secs(60);
/// A resource is listed again no sooner than so many times what its last list took, and within [`REWRITE`].
const PAUSE_PER_LIST: u32 = 20;
const WRITES_PER_SECOND: u32 = 50;
const MAX_MESSAGE_BYTES: usize = 256;

/// The audit starts again when this changes.
struct Inputs {
    policies: Vec<Arc<Policy>>,
    discovery: Arc<Discovery>,
}

impl PartialEq for Inputs {
    fn eq(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|it| it.policies.iter().map(Arc::as_ptr));
        own.eq(others)
            && (Arc::ptr_eq(&self.discovery, &other.discovery) || self.discovery == other.discovery)
    }
}

/// What is known of the objects of one resource.
struct Audited<'d> {
    served: &'d Served,
    /// By the address of each constraint.
    store: RefCell<Store<HashMap<usize, Violations>>>,
}

/// The audit of one set of policies.
struct Audit<'a> {
    install: &'a Install,
    snapshot: &'a Snapshot,
    /// By group, version and kind.
    resources: Vec<Audited<'a>>,
    has_changed: Cell<bool>,
}

/// By the uid of each constraint, the status that was last written, and when.
type Written = HashMap<Box<str>, (Value, Instant)>;

pub async fn run(
    install: &Install,
    settings: &Settings,
    loaded: &Latest<Loaded>,
    discovery: &Latest<Discovery>,
) {
    let wanted = || {
        let loaded = latest(loaded).filter(|_| install.leads() && !install.is_shadow)?;
        let own = loaded.snapshot.policies.iter().filter(|it| usher_gatekeeper::is_own(it));
        Some(Inputs { policies: own.cloned().collect(), discovery: latest(discovery)? })
    };
    let written = RefCell::default();
    let wakeup = Wakeup::new(PASS).on(loaded).on(discovery).on(&install.is_leader.subscribe());
    restart_on_change(wakeup, wanted, async |inputs| {
        let Some(Inputs { policies, discovery }) = inputs else { return };
        let settings =
            Settings { mode: Mode::Scan, phases: Some(&[Phase::Validate]), ..settings.clone() };
        let snapshot = store::link(policies.clone(), Default::default(), &settings);
        let snapshot = &snapshot.with_only(|it| it.policy.profile.reference.group() == CONSTRAINTS);
        let mut matched = scan::matched(snapshot.programs().iter(), discovery);
        let targets = snapshot.programs().iter().flat_map(|it| it.targets.iter());
        // Events, Leases and reports change all the time, so a wildcard does not take them in.
        let is_named = |kind: &str| targets.clone().any(|it| it.kind.only() == Some(kind));
        matched.retain(|it| {
            it.is_watchable && (may_be_about(&it.group, &it.kind) || is_named(&it.kind))
        });
        matched.sort_by_key(|it| (&it.group, &it.version, &it.kind));
        let resources = matched
            .into_iter()
            .map(|served| Audited { served, store: RefCell::default() })
            .collect();
        let audit = Audit { install, snapshot, resources, has_changed: Cell::new(true) };
        tokio::join!(
            join_all(audit.resources.iter().map(|it| audit.follow(it))),
            audit.write_statuses(loaded, &written)
        );
    })
    .await;
}

impl Audit<'_> {
    async fn follow(&self, resource: &Audited<'_>) {
        let Served { group, version, plural, kind, .. } = resource.served;
        loop {
            let (started, revisions) = (Instant::now(), self.install.lookups.revisions());
            let list_time = &Cell::new(None);
            let report = |change| async move {
                if self.apply(resource, &change).await == Update::Relist {
                    list_time.set(list_time.get().or(Some(started.elapsed())));
                }
            };
            let outdated = async {
                loop {
                    sleep(PASS).await;
                    let pause = list_time.get().map(|took: Duration| {
                        (took * PAUSE_PER_LIST).clamp(PASS, REWRITE).max(2 * took)
                    });
                    if pause.is_some_and(|pause| started.elapsed() > pause)
                        && self.is_outdated(resource, started, revisions)
                    {
                        break;
                    }
                }
            };
            tokio::select! {
                () = self.install.cluster.watch_all(Resource::new(group, version, plural, ""), kind, report) => {}
                () = outdated => {}
            }
        }
    }

    /// Whether results may have changed since a list began, in a way that the watch does not tell.
    fn is_outdated(&self, resource: &Audited<'_>, listed: Instant, then: Revisions) -> bool {
        let (now, interval) =
            (self.install.lookups.revisions(), self.install.options.reports.interval);
        let programs = self.snapshot.programs().iter();
        let own =
            programs.filter(|it| it.targets.iter().any(|target| resource.served.is_among(target)));
        let has_changed = own.map(|it| it.evaluator.dependencies()).any(|reads| {
            reads.namespaces && now.namespaces != then.namespaces
                || reads.synced && now.synced != then.synced
        });
        has_changed
            || !interval.is_zero() && listed.elapsed() > interval
            || resource
                .store
                .borrow()
                .current()
                .is_some_and(|all| all.values().any(Violations::lacks_some))
    }

    async fn apply(&self, resource: &Audited<'_>, change: &Change) -> Update {
        let mut found = HashMap::default();
        if let Some(object) = change.applied() {
            let listed = (&*resource.served.plural, object);
            match scan::evaluate(
                self.snapshot,
                &self.install.lookups,
                Phase::Validate,
                listed,
                violations,
            )
            .await
            {
                Ok(all) => found = all,
                Err(cause) => tracing::warn!(
                    resource = resource.served.to_string(),
                    cause,
                    "cannot audit an object"
                ),
            }
            tokio::task::yield_now().await;
        }
        let update = resource.store.borrow_mut().apply(change, |all, object| {
            let (place, digest) = place_of(object);
            found.keys().for_each(|constraint| _ = all.entry(*constraint).or_default());
            let changes = all.iter_mut().map(|(constraint, it)| {
                it.set((&place, digest), found.remove(constraint).unwrap_or_default())
            });
            changes.filter(|has_changed| *has_changed).count() > 0
        });
        self.has_changed
            .update(|was| was || update != Update::None || matches!(change, Change::Healthy(_)));
        update
    }

    /// Nothing until each resource that the constraint matches is listed, or has failed to be.
    fn status_of(&self, constraint: &Policy) -> Option<Value> {
        let programs =
            self.snapshot.programs().iter().filter(|it| Arc::ptr_eq(&it.policy, &constraint.id));
        let targets = Vec::from_iter(
            programs.flat_map(|it| it.targets.iter()).filter(|it| it.subresource.admits("")),
        );
        let (mut total, mut listed, mut unread) = (0, Vec::new(), Vec::new());
        for Audited { served, store } in self
            .resources
            .iter()
            .filter(|it| targets.iter().any(|target| it.served.is_among(target)))
        {
            let store = store.borrow();
            let Some(all) = store.current() else {
                unread.push(store.is_failing().then(|| served.to_string())?);
                continue;
            };
            let Some(violations) = all.get(&constraint.id.address()) else { continue };
            total += violations.total();
            listed.extend(
                violations
                    .first()
                    .take(LISTED - listed.len())
                    .map(|it| describe(constraint, served, it)),
            );
        }
        // As upstream, the last comes first.
        listed.reverse();
        Some(json!({
            "totalViolations": total,
            "violations": Some(listed).filter(|it| !it.is_empty()),
            "unauditedResources": Some(unread).filter(|it| !it.is_empty()),
        }))
    }

    async fn write_statuses(&self, loaded: &Latest<Loaded>, written: &RefCell<Written>) {
        let mut failure_log = FailureLog::new("write the audit of a constraint");
        let limiter = RateLimiter::new(WRITES_PER_SECOND, WRITES_PER_SECOND);
        loop {
            sleep(PASS).await;
            let Some(loaded) = latest(loaded) else { continue };
            let of_constraints = loaded.stored.iter().filter(|(kind, _)| kind.group == CONSTRAINTS);
            let constraints =
                HashMap::from_iter(of_constraints.flat_map(|(_, all)| all).map(|it| (&it.uid, it)));
            written.borrow_mut().retain(|uid, _| constraints.contains_key(uid));
            let has_changed = self.has_changed.take();
            for (uid, stored) in constraints {
                let is_due = written.borrow().get(uid).is_none_or(|(_, at)| at.elapsed() > REWRITE);
                let is_audited =
                    || self.snapshot.policies.iter().any(|it| Arc::ptr_eq(it, &stored.policy));
                let Some(status) = ((is_due || has_changed) && is_audited())
                    .then(|| self.status_of(&stored.policy))
                    .flatten()
                else {
                    continue;
                };
                if !self.install.leads()
                    || !is_due && written.borrow().get(uid).is_some_and(|(last, _)| *last == status)
                {
                    continue;
                }
                limiter.wait().await;
                written.borrow_mut().remove(uid);
                let result = self.write(stored, status.clone()).await;
                if result.as_ref().is_err_and(ApiError::is_outdated)
                    || failure_log.check(result).is_some()
                {
                    written.borrow_mut().insert(uid.clone(), (status, Instant::now()));
                }
            }
        }
    }

    async fn write(&self, stored: &StoredPolicy, mut status: Value) -> Result<Value, ApiError> {
        overlay(&mut status, json!({"auditTimestamp": format!("{:.0}", jiff::Timestamp::now())}));
        let id = &stored.policy.id;
        let resource = Resource::new(CONSTRAINTS, "v1beta1", &id.kind.to_lowercase(), "");
        let patch = json!({"metadata": {"name": id.name, "uid": stored.uid}, "status": status});
        self.install.cluster.patch_status(&resource, &patch).await
    }
}

/// With its digest.
fn place_of(object: Json<'_>) -> (Place, u64) {
    let [namespace, name] = ["namespace", "name"].map(|key| object.at("metadata").at(key).text());
    ((namespace.into(), name.into()), digest(qualified(namespace, name).to_string().as_bytes()))
}

/// By the address of each constraint. As upstream, an error is a violation.
fn violations(evaluation: &Evaluation<'_>) -> HashMap<usize, Vec<Violation>> {
    let mut all = HashMap::<_, Vec<_>>::default();
    for outcome in
        evaluation.outcomes.iter().filter(|it| matches!(it.status, Status::Fail | Status::Error))
    {
        let message = match outcome.message {
            long if long.len() > MAX_MESSAGE_BYTES => {
                format!("{}...", long.split_at(long.floor_char_boundary(MAX_MESSAGE_BYTES - 3)).0)
                    .into()
            }
            message => message.into(),
        };
        all.entry(outcome.policy.address())
            .or_default()
            .push(Violation { message, action: outcome.action });
    }
    all
}

fn describe(
    constraint: &Policy,
    served: &Served,
    ((namespace, name), violation): (&Place, &Violation),
) -> Value {
    let (action, scoped) = audit_actions(constraint, violation.action);
    let Served { group, version, kind, .. } = served;
    let mut described = json!({
        "group": group, "version": version, "kind": kind, "name": name, "message": violation.message, "enforcementAction": action,
    });
    if !namespace.is_empty() {
        overlay(&mut described, json!({"namespace": namespace}));
    }
    if !scoped.is_empty() {
        overlay(&mut described, json!({"enforcementActions": scoped}));
    }
    described
}
