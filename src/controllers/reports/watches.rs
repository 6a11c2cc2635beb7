//! The watches on metadata: of usher's own reports, and of objects that the webhook is not sent.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use futures::future::join_all;
use usher_core::discovery::Served;
use usher_core::json::Json;
use usher_core::kinds::ApiKind;
use usher_core::reference::Reference;
use usher_engine::reflector::{Store, Update};

use super::index::{ReportIndex, WatchState};
use super::{MIN_INTERVAL, Reporter, forms};
use crate::cluster::{Change, Resource};
use crate::controllers::install::INSTANCE;
use crate::controllers::latest;
use crate::controllers::wakeup::{Wakeup, restart_on_change};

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
            Some(Vec::from_iter(kinds.filter(is_served)))
        };
        let label = &format!("{INSTANCE}={}", self.install.options.name);
        let wakeup = Wakeup::new(MIN_INTERVAL).on(&self.discovery);
        restart_on_change(wakeup, wanted, async |kinds| {
            let Some(kinds) = kinds else { return };
            self.index.replace(ReportIndex::new(kinds.iter().map(|(_, kind)| *kind)));
            self.export_totals();
            self.state_changed.send_replace(());
            let watches = kinds.iter().map(|&(form, kind)| {
                let resource = forms::resource(kind, "");
                let cluster = &self.install.cluster;
                cluster.watch_metadata(resource, kind.kind, label, move |change| async move {
                    let state = self.index.borrow_mut().apply(form, kind, &change);
                    self.export_totals();
                    if let Some(state) = state {
                        self.is_scan_due
                            .set(self.is_scan_due.get() || state == WatchState::Current);
                        self.state_changed.send_replace(());
                    }
                })
            });
            join_all(watches).await;
        })
        .await;
    }

    fn export_totals(&self) {
        let totals = self.index.borrow().totals(None);
        self.install.replica_state.reports.store(totals.count, Ordering::Relaxed);
        self.install.replica_state.report_bytes.store(totals.bytes, Ordering::Relaxed);
    }

    /// Without this, a policy that only scans would learn of a new object at the next scan.
    pub(super) async fn follow_unadmitted(&self) {
        let wanted = || {
            let now =
                latest(&self.plan).zip(latest(&self.discovery)).filter(|_| self.install.leads());
            now.map_or_else(Vec::new, |(plan, discovery)| plan.unadmitted(&discovery))
        };
        restart_on_change(self.wakeup(), wanted, async |all: &Vec<Served>| {
            join_all(all.iter().map(|served| self.follow_changes(served))).await;
        })
        .await;
    }

    async fn follow_changes(&self, served: &Served) {
        let hasher = &foldhash::quality::RandomState::default();
        // By the hash of its uid, the digest of what was last seen of each object.
        let seen = &RefCell::new(Store::<HashMap<u64, u64>>::default());
        let report = |change: Change| async move {
            let update = seen.borrow_mut().apply(&change, |seen, object| {
                let metadata = object.at("metadata");
                let uid = hasher.hash_one(metadata.at("uid").text());
                if change.applied().is_none() {
                    return seen.remove(&uid).is_some();
                }
                // A write of the status leaves the generation alone, where there is one.
                let version = metadata.get("generation").unwrap_or(metadata.at("resourceVersion"));
                let digest =
                    Json::Array(&[version, metadata.at("labels"), metadata.at("annotations")])
                        .digest();
                seen.insert(uid, digest) != Some(digest)
            });
            if update == Update::Relist {
                self.is_scan_due.set(true);
                self.state_changed.send_replace(());
            } else if let Some(object) = change.applied().filter(|_| update == Update::Object) {
                self.enqueue(Reference::of(object), None);
            }
        };
        let resource = Resource::new(&served.group, &served.version, &served.plural, "");
        self.install.cluster.watch_metadata(resource, &served.kind, "", report).await;
    }
}
