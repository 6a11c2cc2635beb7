//! Lists what the author of a policy may list, page by page, and evaluates each object as if no
//! user in particular created it. It has a thread to itself.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use futures::future::try_join_all;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use usher_core::budget::{Budget, Halt, Lane};
use usher_core::discovery::Served;
use usher_core::json::{Arena, Json};
use usher_core::kinds::{Scope, is_never_sent};
use usher_core::lookup::Lookup;
use usher_core::outcome::{Action, Status};
use usher_core::policy::PolicyId;
use usher_core::program::{Context, Phase, Program, Target};
use usher_core::request::{Draft, Operation};
use usher_core::time_and_seed::TimeAndSeed;
use usher_engine::Hook;
use usher_engine::snapshot::Snapshot;

use super::Previews;
use super::access::{Access, AccessReviewer};
use super::authorized::{AuthorizedLookup, BlockedLookup};
use super::plan::{Candidate, PHASES, Plan};
use super::tally::{Effect, Effects, Tally};
use crate::cluster::{ApiError, Lookups, Resource};
use crate::fair::lock;

const WRITES: [Operation; 2] = [Operation::Create, Operation::Update];
/// Someone whom no policy names. Without any user, a rule for one would match too.
const USER: Json<'static> = Json::Object(&[
    ("username", Json::String("usher:preview")),
    ("groups", Json::Array(&[Json::String("system:authenticated")])),
]);
const DISCOVERY_TIME: Duration = Duration::from_secs(30);
const REVIEWS_AT_ONCE: usize = 16;
/// Longer than any preview, so that a slow lookup ends the preview and is no error of the policy.
const LOOKUP_TIME: Duration = Duration::from_secs(90);

/// Evaluates the existing objects for one preview, and adds the effects to its [`Tally`].
pub struct Walk<'w> {
    previews: &'w Previews,
    lookups: &'w Lookups,
    candidate: &'w Candidate,
    plan: &'w Plan,
    tally: &'w Mutex<Tally>,
    abandoned: &'w AtomicBool,
    rights: AccessReviewer<'w>,
    namespaces: OnceCell<Vec<String>>,
}

/// Why a walk ends early.
enum Stop {
    Abandoned,
    Failed(String),
}

fn unreviewed(error: ApiError) -> Stop {
    Stop::Failed(format!("usher cannot check what you may read: {error}"))
}

fn writes(program: &Program) -> impl Iterator<Item = &Target> {
    program.targets.iter().filter(|target| WRITES.iter().any(|it| target.operations.contains(*it)))
}

impl<'w> Walk<'w> {
    pub fn new(
        previews: &'w Previews,
        lookups: &'w Lookups,
        candidate: &'w Candidate,
        plan: &'w Plan,
        tally: &'w Mutex<Tally>,
        abandoned: &'w AtomicBool,
    ) -> Self {
        let rights = AccessReviewer::new(&previews.cluster, candidate.user.get());
        Self {
            previews,
            lookups,
            candidate,
            plan,
            tally,
            abandoned,
            rights,
            namespaces: OnceCell::new(),
        }
    }

    fn tally(&self) -> MutexGuard<'w, Tally> {
        lock(self.tally)
    }

    fn programs(&self) -> impl Iterator<Item = &'w Program> {
        self.plan.before.programs().iter().chain(self.plan.after.programs())
    }

    pub async fn run(&self) {
        match self.resources().await {
            Ok(()) => self.tally().end(None),
            Err(Stop::Failed(cause)) => self.tally().end(Some(cause)),
            Err(Stop::Abandoned) => {}
        }
    }

    async fn resources(&self) -> Result<(), Stop> {
        if self.programs().next().is_none() {
            return Ok(());
        }
        self.tally().begin(self.plan);
        let discovery = self.previews.cluster.discover(Instant::now() + DISCOVERY_TIME).await;
        let discovery =
            discovery.map_err(|cause| Stop::Failed(format!("discovery failed: {cause}")))?;
        let mut matched = discovery.matched(self.programs().flat_map(writes));
        matched.retain(|served| !is_never_sent(&served.group, &served.plural));
        for group in discovery.stale_among(self.programs().flat_map(writes)) {
            self.tally().miss_group(group);
        }
        for served in matched {
            self.resource(served).await?;
        }
        Ok(())
    }

    async fn resource(&self, served: &Served) -> Result<(), Stop> {
        let programs = self.programs().filter(|it| writes(it).any(|it| served.is_among(it)));
        let confined: Option<Vec<_>> = programs.map(|it| it.namespace.as_deref()).collect();
        let mut namespaces = match (confined, served.scope) {
            (Some(_), Scope::Cluster) => return Ok(()),
            (Some(namespaces), Scope::Namespaced) => namespaces,
            (None, _) => vec![""],
        };
        namespaces.sort_unstable();
        namespaces.dedup();
        let access = |namespace| Access::list(&served.group, &served.plural, namespace);
        // Whether there are such objects elsewhere is neither asked nor told.
        let everywhere = self.rights.allow(&access("")).await.map_err(unreviewed)?;
        if !everywhere && namespaces == [""] && served.scope == Scope::Namespaced {
            self.tally().hide(served);
            namespaces = self.namespaces().await?.iter().map(String::as_str).collect();
        }
        namespaces.retain(|namespace| self.is_governed(namespace));
        for some in namespaces.chunks(REVIEWS_AT_ONCE) {
            let ask = async |namespace| self.rights.allow(&access(namespace)).await;
            let answers = try_join_all(some.iter().map(|namespace| ask(*namespace))).await;
            for (namespace, is_allowed) in some.iter().zip(answers.map_err(unreviewed)?) {
                match is_allowed {
                    true if self.list(served, namespace).await? => {}
                    true => return Ok(()),
                    false => self.tally().hide(served),
                }
            }
        }
        Ok(())
    }

    fn is_governed(&self, namespace: &str) -> bool {
        !self.previews.ungoverned.iter().any(|ungoverned| ungoverned == namespace)
    }

    async fn namespaces(&self) -> Result<&Vec<String>, Stop> {
        let list = async || {
            let resource = Resource::new("", "v1", "namespaces", "");
            let names = self.previews.cluster.list(resource, "Namespace").names().await;
            names.map_err(|error| Stop::Failed(format!("usher cannot list namespaces: {error}")))
        };
        self.namespaces.get_or_try_init(list).await
    }

    /// Whether the resource could be listed.
    async fn list(&self, served: &Served, namespace: &str) -> Result<bool, Stop> {
        let resource = Resource::new(&served.group, &served.version, &served.plural, namespace);
        let mut objects = self.previews.cluster.list(resource, &served.kind);
        let is_namespace = (&*served.group, &*served.kind) == ("", "Namespace");
        let place = if is_namespace { "name" } else { "namespace" };
        loop {
            let object = match objects.next().await {
                Ok(Some(object)) => object,
                Ok(None) => return Ok(true),
                // A resource such as `bindings` can be written and not listed.
                Err(ApiError { code: Some(404 | 405), .. }) => return Ok(false),
                Err(ApiError { code, .. }) => {
                    self.tally().miss(served, code == Some(403));
                    return Ok(false);
                }
            };
            let object = object.get();
            self.tally().expect(served, objects.remaining() + 1);
            if self.is_governed(object.at_path(&["metadata", place]).text()) {
                match self.evaluate(served, object).await? {
                    Ok([before, after]) => self.tally().add(served, object, before, after),
                    Err(cause) => self.tally().leave_out(cause),
                }
            }
            self.tally().expect(served, objects.remaining());
        }
    }

    /// The effects before and after the write, or why the author is not told of them.
    async fn evaluate(
        &self,
        served: &Served,
        object: Json<'_>,
    ) -> Result<Result<[Effects; 2], String>, Stop> {
        let blocked = RefCell::new(None);
        let local_objects = &self.candidate.inputs.snapshot.local_objects;
        while !self.abandoned.load(Ordering::Relaxed) {
            let settled = self.lookups.resolve(
                local_objects,
                LOOKUP_TIME,
                |arena, _, source, time_and_seed| {
                    let lookup =
                        AuthorizedLookup { source, rights: &self.rights, blocked: &blocked };
                    let budget = Budget::new(Lane::Token, Some(self.abandoned)).watching(arena);
                    let round = Round {
                        arena,
                        budget: &budget,
                        lookup: &lookup,
                        time_and_seed,
                        served,
                        plan: self.plan,
                    };
                    Ok([
                        round.effects(&self.plan.before, object)?,
                        round.effects(&self.plan.after, object)?,
                    ])
                },
            );
            match (settled.await, blocked.take()) {
                (_, Some(BlockedLookup::Unreviewed(access))) => {
                    self.rights.allow(&access).await.map_err(unreviewed)?;
                }
                (_, Some(BlockedLookup::Refused(cause))) => return Ok(Err(cause)),
                (Ok(effects), None) => return Ok(Ok(effects)),
                (Err(Halt::Abandoned), None) => break,
                (Err(halt), None) => return Ok(Err(halt.to_string())),
            }
        }
        Err(Stop::Abandoned)
    }
}

struct Round<'a> {
    arena: &'a Arena,
    budget: &'a Budget<'a>,
    lookup: &'a dyn Lookup,
    time_and_seed: &'a TimeAndSeed,
    served: &'a Served,
    plan: &'a Plan,
}

impl<'a> Round<'a> {
    /// Of creating the object again, or else of an update that leaves it as it is.
    fn effects(&self, snapshot: &'a Snapshot, object: Json<'a>) -> Result<Effects, Halt> {
        match self.effects_of(snapshot, Operation::Create, object)? {
            none if none == Effects::default() => {
                self.effects_of(snapshot, Operation::Update, object)
            }
            some => Ok(some),
        }
    }

    /// As at admission, validation sees what mutation has left.
    fn effects_of(
        &self,
        snapshot: &'a Snapshot,
        operation: Operation,
        mut object: Json<'a>,
    ) -> Result<Effects, Halt> {
        let mut effects = Effects::default();
        let old_object = if operation == Operation::Update { object } else { Json::Null };
        for phase in PHASES {
            if snapshot.programs().iter().all(|program| program.class.phase != phase) {
                continue;
            }
            let resource = &*self.served.plural;
            let draft = Draft { operation, resource, user_info: USER, object, old_object };
            let Ok(request) = draft.into_request(self.arena) else {
                effects.add(Effect::Error);
                break;
            };
            let request = self.arena.alloc(request);
            let cx =
                Context::new(self.arena, self.budget, request, self.lookup, self.time_and_seed);
            let evaluation = usher_engine::evaluate(snapshot, Hook::all(phase), cx)?;
            for outcome in &evaluation.outcomes {
                effects.add(match (outcome.status, outcome.action, phase) {
                    (Status::Pass, _, Phase::Cleanup) => Effect::Delete,
                    (Status::Pass | Status::Skip, ..) => continue,
                    (Status::Error, ..) => Effect::Error,
                    (Status::Fail, Action::Deny, _) => Effect::Deny,
                    (Status::Fail, _, Phase::Mutate) => Effect::ChangeIfEnforced,
                    (Status::Fail, ..) => Effect::DenyIfEnforced,
                });
            }
            if evaluation.object != object {
                let is_own = |id: &PolicyId| {
                    self.plan.among_others.as_ref().is_none_or(|own| own.key() == id.key())
                };
                let mut mutations =
                    evaluation.outcomes.iter().filter(|it| it.mutated.is_some()).peekable();
                if mutations.peek().is_none() || mutations.any(|it| is_own(it.policy)) {
                    effects.add(Effect::Change);
                }
                object = evaluation.object;
            }
        }
        Ok(effects)
    }
}
