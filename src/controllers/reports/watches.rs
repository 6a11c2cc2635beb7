//! The watches on metadata: of usher's own reports, and of objects that the webhook is not sent.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::join_all;
use tokio::time::sleep;
use usher_core::discovery::Served;
use usher_core::json::Json;
use usher_core::kinds::ApiKind;
use usher_core::reference::Reference;

use super::ledger::Ledger;
use super::{Reporter, TICK, forms};
use crate::cluster::{Change, Resource};
use crate::controllers::install::INSTANCE;
use crate::controllers::latest;

/// Runs `work` on what is `wanted`, and again whenever that changes.
async fn keep_up<T: PartialEq>(mut wanted: impl FnMut() -> T, work: impl AsyncFn(&T)) {
    let mut present = wanted();
    loop {
        let other = async {
            loop {
                sleep(TICK).await;
                match wanted() {
                    now if now == present => {}
                    now => break now,
                }
            }
        };
        let working = async {
            work(&present).await;
            std::future::pending().await
        };
        present = tokio::select! { now = other => now, now = working => now };
    }
}

impl Reporter {
    pub(super) async fn follow_reports(&self) {
        let wanted = || {
            let discovery = latest(&self.discovery)?;
            let kinds = self
                .options()
                .forms
                .iter()
                .flat_map(|&form| ["", "-"].map(|it| (form, form.kind(it))));
            let is_served = |(_, kind): &(_, &ApiKind<'_>)| {
                let Resource { group, version, plural, .. } = forms::resource(kind, "");
                let mut served = discovery.resources.iter();
                served.any(|it| it.plural == plural && it.group == group && it.version == version)
            };
            let ledger = self.ledger.borrow();
            self.install.replica_state.reports.store(ledger.len(), Ordering::Relaxed);
            self.install.replica_state.report_bytes.store(ledger.bytes, Ordering::Relaxed);
            Some(Vec::from_iter(kinds.filter(is_served)))
        };
        let label = &format!("{INSTANCE}={}", self.install.options.name);
        keep_up(wanted, async |kinds| {
            let Some(kinds) = kinds else { return };
            self.ledger.replace(Ledger::open(kinds.iter().map(|(_, kind)| *kind)));
            let watches = kinds.iter().map(|&(form, kind)| {
                let resource = forms::resource(kind, "");
                let cluster = &self.install.cluster;
                cluster.watch_metadata(resource, kind.kind, label, move |change| async move {
                    if self.ledger.borrow_mut().apply(form, kind, change) {
                        self.is_scan_due.set(true);
                    }
                })
            });
            join_all(watches).await;
        })
        .await;
    }

    /// Without this, a policy that only scans would learn of a new object at the next scan.
    pub(super) async fn follow_unadmitted(&self) {
        let mut known = None;
        let wanted = || {
            let now = latest(&self.plan).zip(latest(&self.discovery));
            let Some((plan, discovery)) = now.filter(|_| self.install.leads()) else {
                return Vec::new();
            };
            known
                .take_if(|(of, with, _)| !Arc::ptr_eq(of, &plan) || !Arc::ptr_eq(with, &discovery));
            let find = || (Arc::clone(&plan), Arc::clone(&discovery), plan.unadmitted(&discovery));
            known.get_or_insert_with(find).2.clone()
        };
        keep_up(wanted, async |all: &Vec<Served>| {
            join_all(all.iter().map(|served| self.follow_changes(served))).await;
        })
        .await;
    }

    async fn follow_changes(&self, served: &Served) {
        let hasher = foldhash::quality::RandomState::default();
        // What was last seen of each object, by its uid, and whether a list is under way.
        let state = RefCell::new((foldhash::HashMap::<u64, u64>::default(), false));
        let identify = |metadata: Json<'_>| {
            // A write of the status leaves the generation alone, where there is one.
            let version = metadata.get("generation").unwrap_or(metadata.at("resourceVersion"));
            let form = [version, metadata.at("labels"), metadata.at("annotations")];
            (
                hasher.hash_one(metadata.at("uid").text()),
                hasher.hash_one(Json::Array(&form).to_string()),
            )
        };
        let report = |change| async {
            let (seen, is_listing) = &mut *state.borrow_mut();
            match change {
                Change::RelistStarted => (*seen, *is_listing) = (Default::default(), true),
                Change::RelistEnded => {
                    *is_listing = false;
                    self.is_scan_due.set(true);
                }
                Change::Applied(object) => {
                    let (uid, form) = identify(object.get().at("metadata"));
                    if seen.insert(uid, form) != Some(form) && !*is_listing {
                        self.enqueue(Reference::of(object.get()), None);
                    }
                }
                Change::Deleted(object) => {
                    seen.remove(&identify(object.get().at("metadata")).0);
                }
                Change::Healthy(_) => {}
            }
        };
        let resource = Resource::new(&served.group, &served.version, &served.plural, "");
        self.install.cluster.watch_metadata(resource, &served.kind, "", report).await;
    }
}
