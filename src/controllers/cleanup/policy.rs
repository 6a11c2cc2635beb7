//! Follows one version of one policy: finds what it can delete, and runs it when it is due.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;
use usher_core::discovery::Served;
use usher_core::kinds::Scope;
use usher_core::policy::Policy;
use usher_core::spec::Severity;
use usher_engine::store::StoredPolicy;
use usher_kyverno::cleanup::{self, Deletion, deletion_of};

use super::Dismissal;
use super::deleter::Deleter;
use super::run::Run;
use crate::cluster::{ApiError, Backoff, Resource};
use crate::controllers::install::{MissingPermissions, policy_version};
use crate::controllers::{latest, scan};

/// How often the rights are reviewed besides before each run, and how often while none will do.
const REVIEW_INTERVAL: Duration = Duration::from_secs(300);
const SHORT_REVIEW_INTERVAL: Duration = Duration::from_secs(10);
/// The wait after an incomplete run doubles from this.
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(600);
/// A status names this many obstacles.
const MAX_OBSTACLES: usize = 5;

struct Follower<'f> {
    deleter: &'f Deleter,
    policy: &'f Policy,
    deletion: &'f Deletion,
    /// Tells it from a policy of the same name that has been deleted.
    identity: String,
}

/// Returns once it is dismissed.
pub async fn follow(deleter: &Deleter, policy: Arc<Policy>, dismissal: Dismissal) {
    let Some(deletion) = deletion_of(&policy) else { return };
    let identity = format!("{} {}", policy.id, policy.id.profile.reference.uid);
    let follower = Follower { deleter, policy: &policy, deletion, identity };
    let key = policy.id.profile.key();
    let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
    let mut pause = Duration::ZERO;
    while dismissal.pause(pause).await {
        let reviewed = Instant::now();
        let Ok(resources) = follower.review().await else {
            pause = backoff.next_pause();
            continue;
        };
        let wait = follower.time_to_next_run().filter(|_| !resources.is_empty());
        pause = wait.map_or(SHORT_REVIEW_INTERVAL, |wait| wait.min(REVIEW_INTERVAL));
        if !pause.is_zero()
            || !deleter.may_go_on(&key, &dismissal).await
            || reviewed.elapsed() > REVIEW_INTERVAL
        {
            continue;
        }
        let is_complete = Run::new(deleter, &policy, deletion, &dismissal).over(&resources).await;
        let [complete, incomplete] = &deleter.install.replica_state.cleanup_runs;
        if is_complete {
            complete.fetch_add(1, Ordering::Relaxed);
            backoff.reset();
            follower.record_run().await;
        } else if !dismissal.has_come() {
            incomplete.fetch_add(1, Ordering::Relaxed);
            pause = backoff.next_pause();
        }
    }
    follower.forget();
}

impl Follower<'_> {
    /// Absent for a policy from a file, and for one that has changed.
    fn stored(&self) -> Option<Arc<StoredPolicy>> {
        let loaded = latest(&self.deleter.loaded)?;
        let of_kind = loaded.stored.iter().filter(|(kind, _)| *kind == self.policy.kind);
        of_kind
            .flat_map(|(_, all)| all)
            .find(|it| Arc::ptr_eq(&it.policy.id, &self.policy.id))
            .cloned()
    }

    /// The resources that it can delete from. Its status is told what stands in the way of the others.
    async fn review(&self) -> Result<Vec<Served>, ApiError> {
        let Deleter { install, loaded, discovery, .. } = self.deleter;
        let known = latest(loaded).zip(latest(discovery));
        let (loaded, discovery) = known.ok_or_else(|| "the cluster is not known yet".to_owned())?;
        let id = &self.policy.id;
        let programs = loaded.snapshot.programs().iter().filter(|it| Arc::ptr_eq(&it.policy, id));
        let mut matched = scan::matched(programs, &discovery);
        matched.retain(|served| id.namespace.is_empty() || served.scope == Scope::Namespaced);
        matched.retain(|served| {
            let first =
                discovery.resources.iter().find(|it| it.kind == served.kind).unwrap_or(served);
            let names = [&*served.group, &served.version, &served.kind, &served.plural];
            self.deletion.lists(names, &first.group)
        });
        let deletable = &install.options.deletable;
        let mut usable = Vec::new();
        let mut obstacles = Vec::new();
        if let Some(mistake) =
            self.policy.diagnostics.iter().find(|it| it.severity != Severity::Warning)
        {
            obstacles.push(format!("the policy has a mistake: {mistake}"));
        } else if !deletable.is_on() {
            obstacles.push(cleanup::OFF.to_owned());
        } else if matched.is_empty() {
            obstacles.push("the policy matches no resource that the cluster serves".to_owned());
        } else {
            for served in matched {
                let obstacle = match deletable.obstacle(&served.group, &served.plural) {
                    None => {
                        self.deleter
                            .missing_right(&["delete", "list"], served, &id.namespace)
                            .await?
                    }
                    unnamed => unnamed,
                };
                usable.extend(obstacle.is_none().then(|| served.clone()));
                obstacles.extend(obstacle.filter(|_| obstacles.len() < MAX_OBSTACLES));
            }
        }
        if let Some(stored) = self.stored() {
            let named = obstacles.len();
            let (required, other) =
                if usable.is_empty() { (obstacles, Vec::new()) } else { (Vec::new(), obstacles) };
            let missing =
                MissingPermissions { version: policy_version(&stored), named, required, other };
            install.rights.send_if_modified(|all| {
                all.insert(id.to_string(), missing.clone()) != Some(missing)
            });
        }
        Ok(usable)
    }

    /// Zero if it is due, however many runs it has missed. Absent if it never runs again.
    fn time_to_next_run(&self) -> Option<Duration> {
        let stored = self.stored().filter(|_| !self.deleter.install.is_shadow);
        let of_cluster = stored.and_then(|stored| {
            let status = stored.status.as_ref().map(|status| status.get()).unwrap_or_default();
            status.at("lastExecutionTime").text().parse().ok().or(self.deletion.created)
        });
        let now = Timestamp::now();
        let mut last_runs = self.deleter.last_runs.borrow_mut();
        let last = last_runs.entry(self.identity.clone()).or_insert(of_cluster.unwrap_or(now));
        let next =
            self.deletion.schedule.as_ref()?.next_after(of_cluster.unwrap_or(*last).max(*last))?;
        Some(next.duration_since(now).try_into().unwrap_or_default())
    }

    async fn record_run(&self) {
        let install = &self.deleter.install;
        let now = Timestamp::now();
        self.deleter.last_runs.borrow_mut().insert(self.identity.clone(), now);
        let Some(stored) = self.stored().filter(|_| !install.is_shadow) else { return };
        let id = &self.policy.id;
        let resource = Resource::of_kind(&stored.api_version, &id.kind, &id.namespace);
        let patch = json!({
            "metadata": {"name": id.name, "uid": stored.uid},
            "status": {"lastExecutionTime": format!("{now:.0}")},
        });
        if let Err(error) = install.cluster.patch_status(&resource, &patch).await {
            tracing::warn!(
                policy = id.to_string(),
                cause = error.message,
                "cannot record the run of a policy"
            );
        }
    }

    /// Drops what is known of the policy, unless a later version of it needs that.
    fn forget(&self) {
        let policies = latest(&self.deleter.loaded).map(|it| Arc::clone(&it.snapshot.policies));
        let id = &self.policy.id;
        let successor =
            policies.iter().flat_map(|all| all.iter()).find(|it| it.id.key() == id.key());
        if successor.is_none() {
            self.deleter.install.rights.send_modify(|all| drop(all.remove(&id.to_string())));
        }
        if successor.is_none_or(|it| it.id.profile.reference.uid != id.profile.reference.uid) {
            self.deleter.last_runs.borrow_mut().remove(&self.identity);
        }
    }
}
