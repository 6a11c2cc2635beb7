//! The policies as they are run on objects that exist.
//!
//! The cluster's ValidatingAdmissionPolicies are among them even if the webhook leaves those to the
//! API server. They are then watched here, so that the webhook never waits for them.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use foldhash::HashSet;
use futures::future::join_all;
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Inputs, TICK, forms};
use crate::cluster::{Change, Cluster};
use crate::controllers::{Loaded, latest, scan};
use crate::model::dialect::{Mode, Settings};
use crate::model::discovery::{Discovery, Served};
use crate::model::json::{Arena, Json, OwnedJson};
use crate::model::library::Library;
use crate::model::policy::{Policy, PolicyKind};
use crate::model::program::{Phase, Program};
use crate::model::snapshot::{Snapshot, address};
use crate::store::{self, Mirror};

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
            Library::new([Arc::new(OwnedJson::new(unfiltered))])
        });
        let policies = served.policies.iter().cloned().chain(native).collect();
        let settings = Settings { mode: Mode::Scan, ..settings.clone() };
        let mut snapshot =
            store::link(policies, config.unwrap_or_else(|| served.library.clone()), &settings);
        snapshot.library = served.library.clone();
        let is_on = |program: &Program| {
            program.class.own.is_none()
                || served.of_own_hooks().any(|it| it.class.own == program.class.own)
        };
        let is_scanned = |program: &Program| {
            program.policy.profile.reporting.scanned == Some(program.class.phase)
        };
        let reported = served.policies.iter().map(|it| &it.id.profile).filter(|it| it.is_reported);
        let phases = [Phase::Mutate, Phase::Validate, Phase::Background];
        let admitting = served.programs().iter().chain(snapshot.of_own_hooks());
        Self {
            origins: reported.flat_map(|it| phases.map(|phase| it.origin(phase))).collect(),
            admitting: admitting.map(|program| address(&program.policy)).collect(),
            snapshot: snapshot.with_only(|program| is_on(program) && is_scanned(program)),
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
        resources(programs.filter(|it| !self.admitting.contains(&address(&it.policy))), discovery)
    }
}

fn resources<'p>(programs: impl Iterator<Item = &'p Program>, known: &Discovery) -> Vec<Served> {
    let matched = scan::matched(programs.filter(|it| it.policy.profile.is_reported), known);
    matched.into_iter().filter(|it| forms::may_be_about(&it.group, &it.kind)).cloned().collect()
}

struct Native {
    kind: &'static PolicyKind,
    mirror: RefCell<Mirror>,
    /// Without the right to read them, the other policies are still scanned.
    has_failed: Cell<bool>,
}

impl Native {
    /// Whether the policies have changed.
    fn apply(&self, change: Change) -> bool {
        let mut mirror = self.mirror.borrow_mut();
        match change {
            Change::Healthy(is_healthy) => self.has_failed.set(!is_healthy),
            Change::RelistStarted => mirror.start_relist(),
            Change::Applied(object) => {
                return mirror.apply(object.get(), store::Room::OfPolicy).is_some()
                    && !mirror.is_relisting();
            }
            Change::RelistEnded => {
                mirror.end_relist();
                return true;
            }
            Change::Deleted(object) => {
                mirror.delete(object.get());
                return true;
            }
        }
        false
    }

    fn policies(&self) -> Option<Vec<Arc<Policy>>> {
        let mirror = self.mirror.borrow();
        let known = mirror.stored().map(|all| all.map(|it| Arc::clone(&it.policy)).collect());
        known.or(self.has_failed.get().then(Vec::new))
    }
}

pub async fn keep(cluster: &Cluster, inputs: Inputs, publish: watch::Sender<Option<Arc<Plan>>>) {
    let Inputs { settings, loaded, definitions, .. } = &inputs;
    let with_native = Settings { enforce_native_policies: true, ..settings.clone() };
    let natives: Vec<_> = store::watched_kinds(&with_native)
        .filter(|kind| kind.kind.starts_with("Validating"))
        .filter(|kind| store::watched_kinds(settings).all(|watched| watched != *kind))
        .map(|kind| Native { kind, mirror: RefCell::default(), has_failed: Cell::default() })
        .collect();
    let changed = &Cell::new(false);
    let watches = natives.iter().map(|native| {
        cluster.watch(native.kind, definitions.clone(), move |change| async move {
            changed.set(native.apply(change) || changed.get());
        })
    });
    let linking = async {
        let mut linked = std::sync::Weak::new();
        loop {
            sleep(TICK).await;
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
