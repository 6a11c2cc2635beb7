//! One run of one policy.
//!
//! It lists a resource to its end before it deletes any of its objects, and keeps only their names.
//! Deleting takes time, so each object is read and judged again when its turn has come.

use std::cell::Cell;

use usher_core::discovery::Served;
use usher_core::json::Json;
use usher_core::outcome::Status;
use usher_core::policy::Policy;
use usher_core::program::Phase;
use usher_core::reference::Reference;
use usher_engine::Evaluation;
use usher_kyverno::cleanup::Deletion;

use super::Dismissal;
use super::deleter::{Cause, Deleter, Judged, resource};
use crate::cluster::ApiError;
use crate::controllers::latest;
use crate::controllers::scan::{self, Pass};
use crate::fair::Flow;

/// The names that are kept of one list. The rest are left to a further one.
const MAX_NAME_BYTES: usize = 4 << 20;
/// How often an object is judged that changes before it can be deleted.
const ATTEMPTS: usize = 3;
/// Of the objects that cannot be judged, this many are logged.
const LOGGED_ERRORS: usize = 10;

/// What a run works with.
pub struct Run<'r> {
    deleter: &'r Deleter,
    policy: &'r Policy,
    deletion: &'r Deletion,
    dismissal: &'r Dismissal,
    flow: Flow,
    errors: Cell<usize>,
}

impl<'r> Run<'r> {
    pub fn new(
        deleter: &'r Deleter,
        policy: &'r Policy,
        deletion: &'r Deletion,
        dismissal: &'r Dismissal,
    ) -> Self {
        let flow = Flow::new(&policy.id.namespace, &policy.id.name);
        Self { deleter, policy, deletion, dismissal, flow, errors: Cell::new(0) }
    }

    fn cause(&self) -> Cause<'r> {
        Cause::Policy(&self.policy.id.profile.reference)
    }

    /// Returns false if it should be repeated soon.
    pub async fn over(&self, resources: &[Served]) -> bool {
        let mut is_complete = true;
        for served in resources {
            if let Err(ApiError { message, .. }) = self.clean(served).await {
                is_complete = false;
                if !self.dismissal.has_come() {
                    let [policy, resource] = [self.policy.id.to_string(), served.to_string()];
                    tracing::warn!(
                        policy,
                        resource,
                        cause = message,
                        "cannot complete the run of a policy"
                    );
                }
            }
        }
        is_complete
    }

    async fn clean(&self, served: &Served) -> Result<(), ApiError> {
        let names = self.list(served).await?;
        let mut done = Ok(());
        for (namespace, name) in names.lines().filter_map(|line| line.split_once('/')) {
            done = done.and(self.delete(served, namespace, &name.replace("%0A", "\n")).await);
            self.go_on()?;
        }
        if names.len() >= MAX_NAME_BYTES && !self.deleter.install.is_shadow {
            return Err("more objects are left for the next attempt".to_owned().into());
        }
        done
    }

    fn go_on(&self) -> Result<(), ApiError> {
        if self.dismissal.has_come() {
            Err("the policy has changed".to_owned().into())
        } else {
            Ok(())
        }
    }

    /// A line `namespace/name` for each object that is to be deleted. No name holds a `%` or a `/`.
    async fn list(&self, served: &Served) -> Result<String, ApiError> {
        let _permit = self.deleter.lists.acquire(self.flow).await;
        let cluster = &self.deleter.install.cluster;
        let mut objects = cluster.list(resource(served, &self.policy.id.namespace), &served.kind);
        let mut names = String::new();
        while let Some(object) = objects.next_if_listable().await? {
            self.go_on()?;
            if names.len() < MAX_NAME_BYTES && self.is_to_be_deleted(served, object.get()).await {
                let Reference { namespace, name, .. } = Reference::of(object.get());
                names.extend([&namespace, "/", &name.replace(['\n'], "%0A"), "\n"]);
            }
            tokio::task::yield_now().await;
        }
        Ok(names)
    }

    /// By the policy and its exceptions as they are now.
    async fn is_to_be_deleted(&self, served: &Served, object: Json<'_>) -> bool {
        let loaded = latest(&self.deleter.loaded).filter(|_| self.deleter.may_touch(object));
        let Some(loaded) = loaded else { return false };
        let read = |evaluation: &Evaluation<'_>| {
            let outcomes = &evaluation.outcomes;
            let error = outcomes.iter().find(|it| it.status == Status::Error);
            let passes = outcomes.iter().any(|it| it.status == Status::Pass);
            error.map_or(Ok(passes), |error| Err(error.message.to_owned()))
        };
        let pass = Pass { only: Some(&self.policy.id), ..Pass::of(Phase::Cleanup) };
        let lookups = &self.deleter.install.lookups;
        let judged =
            scan::evaluate_as(&loaded.snapshot, lookups, pass, (&served.plural, object), read);
        judged.await.flatten().unwrap_or_else(|cause| {
            self.policy.id.count(Status::Error);
            if self.errors.replace(self.errors.get() + 1) < LOGGED_ERRORS {
                self.deleter.fail(self.cause(), &Reference::of(object), &cause);
            } else {
                self.deleter.count_failure(self.cause());
            }
            false
        })
    }

    /// An error is one that may pass. That a policy denies the deletion is none.
    async fn delete(&self, served: &Served, namespace: &str, name: &str) -> Result<(), ApiError> {
        let deleter = self.deleter;
        let key = self.policy.id.profile.key();
        for _ in 0..ATTEMPTS {
            if !deleter.turn(&key, self.flow, self.dismissal).await {
                break;
            }
            let found = deleter.install.cluster.find_by_list(
                resource(served, namespace),
                &served.kind,
                name,
            );
            let Some(object) = found.await? else { return Ok(()) };
            if !self.is_to_be_deleted(served, object.get()).await {
                return Ok(());
            }
            // A lookup may have taken long.
            if deleter.is_held_up(&key) || self.dismissal.has_come() {
                continue;
            }
            match deleter
                .delete(self.cause(), served, &Judged::new(object.get(), self.deletion.propagation))
                .await
            {
                Ok(()) => self.policy.id.count(Status::Pass),
                Err(ApiError { code: Some(409), .. }) => continue,
                Err(error @ ApiError { code: None | Some(429..), .. }) => return Err(error),
                Err(_) => {}
            }
            return Ok(());
        }
        Ok(())
    }
}
