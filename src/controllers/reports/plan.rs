//! The policies as they are run on objects that exist.
//!
//! The cluster's own admission policies are among them even if the webhook leaves those to the
//! API server. They are then watched here, so that the webhook never waits for them.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use foldhash::HashSet;
use futures::future::join_all;
use tokio::sync::watch;
use usher_core::dialect::Mode;
use usher_core::discovery::{Discovery, Served};
use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::policy::Policy;
use usher_core::policy_kind::{Enforcer, PolicyKind};
use usher_core::program::{Phase, Program};
use usher_engine::local_objects::LocalObjects;
use usher_engine::snapshot::Snapshot;
use usher_engine::store::{self, PolicyCache, Settings};

use super::{Inputs, MIN_INTERVAL, forms};
use crate::cluster::Cluster;
use crate::controllers::wakeup::Wakeup;
use crate::controllers::{Loaded, latest, scan};

/// The policies as a background scan runs them.
pub struct Plan {
    pub snapshot: Snapshot,
    /// Of the rules whose results at admission still count.
    origins: HashSet<u64>,
    /// The addresses of the policies that the webhook runs.
    admitting: HashSet<usize>,
}

impl Plan {
    fn new(
        loaded: &Loaded,
        native: impl Iterator<Item = Arc<Policy>>,
        settings: &Settings,
    ) -> Self {
        let served = &loaded.snapshot;
        // As in Kyverno, the filters of its ConfigMap are for admission only.
        let config = loaded.kyverno_config.as_ref().map(|map| {
            let arena = Arena::new();
            let unfiltered = map.get().with_path(&arena, &["data", "resourceFilters"], Json::Null);
            LocalObjects::new([Arc::new(OwnedJson::new(unfiltered))])
        });
        let policies = served.policies.iter().cloned().chain(native).collect();
        let settings = Settings { mode: Mode::Scan, ..settings.clone() };
        let mut snapshot = store::link(
            policies,
            config.unwrap_or_else(|| served.local_objects.clone()),
            &settings,
        );
        snapshot.local_objects = served.local_objects.clone();
        let is_scanned = |program: &Program| {
            program.policy.profile.reporting.scanned == Some(program.class.phase)
        };
        let reported = served.policies.iter().map(|it| &it.id.profile).filter(|it| it.is_reported);
        let phases = [Phase::Mutate, Phase::Validate, Phase::Background];
        let admitting = served.programs().iter().chain(snapshot.of_own_hooks());
        Self {
            origins: reported.flat_map(|it| phases.map(|phase| it.origin(phase))).collect(),
            admitting: admitting.map(|program| program.policy.address()).collect(),
            snapshot: snapshot.with_only(is_scanned),
        }
    }

    pub fn is_in_force(&self, origin: u64) -> bool {
        self.origins.contains(&origin)
    }

    /// What a scan lists.
    pub fn resources(&self, discovery: &Discovery) -> Vec<Served> {
        resources(self.snapshot.programs().iter(), discovery)
    }

    /// Those that some policy is for whose writes the webhook may not be sent.
    pub fn unadmitted(&self, discovery: &Discovery) -> Vec<Served> {
        let programs = self.snapshot.programs().iter();
        resources(programs.filter(|it| !self.admitting.contains(&it.policy.address())), discovery)
    }
}

fn resources<'p>(programs: impl Iterator<Item = &'p Program>, known: &Discovery) -> Vec<Served> {
    let matched = scan::matched(programs.filter(|it| it.policy.profile.is_reported), known);
    matched.into_iter().filter(|it| forms::may_be_about(&it.group, &it.kind)).cloned().collect()
}

struct Native {
    kind: Arc<PolicyKind>,
    cache: RefCell<PolicyCache>,
}

impl Native {
    /// Absent until they are listed. Without the right to read them, the other policies are still
    /// scanned.
    fn policies(&self) -> Option<Vec<Arc<Policy>>> {
        let cache = self.cache.borrow();
        let known = cache.stored().map(|all| all.map(|it| Arc::clone(&it.policy)).collect());
        known.or(cache.is_failing().then(Vec::new))
    }
}

pub async fn keep(cluster: &Cluster, inputs: Inputs, publish: watch::Sender<Option<Arc<Plan>>>) {
    let Inputs { settings, loaded, definitions, .. } = &inputs;
    let natives: Vec<_> = settings
        .dialects
        .kinds()
        .filter(|kind| kind.enforcer == Enforcer::ApiServer && !kind.is_watched)
        .map(|kind| Native {
            kind: Arc::clone(kind),
            cache: PolicyCache::new(settings.dialects.clone()).into(),
        })
        .collect();
    let changed = &Cell::new(false);
    let reported = &watch::Sender::new(());
    let watches = natives.iter().map(|native| {
        cluster.watch(native.kind.api(), definitions.clone(), move |change| async move {
            let update = native.cache.borrow_mut().apply(&change, store::MemoryLeft::OfPolicy);
            changed.set(update.has_changed || changed.get());
            reported.send_replace(());
        })
    });
    let linking = async {
        let mut wakeup = Wakeup::new(MIN_INTERVAL).on(loaded).on(&reported.subscribe());
        let mut linked = std::sync::Weak::new();
        loop {
            wakeup.wait(None).await;
            let is_new = |it: &Arc<Loaded>| linked.as_ptr() != Arc::as_ptr(&it.snapshot);
            if let Some(loaded) = latest(loaded).filter(|it| changed.get() || is_new(it))
                && let Some(native) =
                    natives.iter().map(Native::policies).collect::<Option<Vec<_>>>()
            {
                changed.set(false);
                linked = Arc::downgrade(&loaded.snapshot);
                let plan = Plan::new(&loaded, native.into_iter().flatten(), settings);
                publish.send_replace(Some(Arc::new(plan)));
            }
        }
    };
    tokio::join!(join_all(watches), linking);
}
