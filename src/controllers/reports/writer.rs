//! Makes the stored reports and violations about one object say what was found.
//!
//! It writes only what differs, only to what is usher's or Kyverno's, and only within the limits.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use serde_json::Value;
use usher_core::json::{Arena, Json};
use usher_core::reference::Reference;
use usher_engine::{AdmissionRecord, Finding};

use super::forms::{self, Form};
use super::ledger::{Totals, Watch};
use super::plan::Plan;
use super::sheet::{self, Item, SCANNED, Sheet, Stamp};
use super::{Finder, Reporter};
use crate::cluster::{ApiError, text_at};
use crate::controllers::install::{INSTANCE, MANAGED_BY};
use crate::fair::Allowance;

/// A larger write counts as several, since etcd keeps each version for some minutes.
const BYTES_PER_WRITE: usize = 8 << 10;
/// The part of each limit that reports without a failure may take, in percent.
const SHARE_OF_PASSES: usize = 80;
/// A namespace with more must leave a part of each limit to the others.
const SMALL_NAMESPACE: Totals = Totals { count: 1000, bytes: 8 << 20 };

/// All that has been found about one object.
pub(super) struct Case<'c> {
    pub plan: &'c Plan,
    pub object: &'c Reference,
    /// The object's resource version.
    pub version: u64,
    pub scanned: &'c [Finding],
    /// Of the writes that were stored, oldest first.
    pub admissions: &'c [&'c AdmissionRecord],
    pub finder: Finder,
    /// Whether the object no longer exists, or is not to be reported on.
    pub is_gone: bool,
}

/// What is to be in one report or violation, besides what it carries.
#[derive(Default)]
struct Wanted {
    sheet: Sheet,
    admitted: Vec<Item>,
    /// Absent if the ledger has none.
    known: Option<Stamp>,
}

impl<'c> Case<'c> {
    /// For an object that no scan finds anything about.
    pub fn new(plan: &'c Plan, object: &'c Reference) -> Self {
        let finder = Finder::Queue;
        Self { plan, object, version: 0, scanned: &[], admissions: &[], finder, is_gone: false }
    }

    /// A later admission replaces all that an earlier one found with the same rules.
    fn admitted(&self) -> Vec<&Finding> {
        let origin = |finding: &Finding| finding.policy.origin(finding.phase);
        let is_among = |others: &[Finding], finding: &Finding| {
            others.iter().any(|it| origin(it) == origin(finding) && it.rule == finding.rule)
        };
        let mut found = Vec::<&Finding>::new();
        for admission in self.admissions {
            found.retain(|old| {
                !admission.judged.contains(&origin(old)) && !is_among(&admission.findings, old)
            });
            found.extend(&admission.findings);
        }
        found.retain(|finding| {
            self.plan.is_in_force(origin(finding)) && !is_among(self.scanned, finding)
        });
        found
    }

    fn keeps(&self, origin: u64) -> bool {
        !self.is_gone
            && self.plan.is_in_force(origin)
            && !self.admissions.iter().any(|admission| admission.judged.contains(&origin))
    }

    /// Whether the stamp shows that there is nothing to write.
    pub fn is_met_by(&self, stamp: &Stamp, scanned: u64) -> bool {
        stamp.scanned == scanned && stamp.admitted.iter().all(|(_, origin)| self.keeps(*origin))
    }
}

fn stamp_of(stored: &Value) -> Option<Stamp> {
    with_metadata(stored, Stamp::read)
}

fn with_metadata<T>(stored: &Value, read: impl FnOnce(Json<'_>) -> T) -> T {
    read(Json::of(&Arena::new(), stored.get("metadata").unwrap_or(&Value::Null)))
}

impl Reporter {
    /// False if it should be tried again.
    pub(super) async fn file(&self, case: &Case<'_>) -> bool {
        let object = case.object;
        let mut is_done = true;
        // The failures that no report had. Absent while there is no report to tell by.
        let mut news: Option<Vec<&Finding>> = None;
        for &form in &self.options().forms {
            let kind = form.kind(&object.namespace);
            let wanted = self.wanted(form, case);
            let watch = self.ledger.borrow().watch(kind);
            if watch != Some(Watch::Current) {
                if watch.is_none() && !wanted.is_empty() {
                    let message = "the cluster does not serve this kind, so none is written";
                    self.say_once(message, format!("{}.{}", kind.kind, kind.group), "");
                }
                is_done &= matches!(watch, None | Some(Watch::Failed));
                continue;
            }
            let mut unlisted = Vec::new();
            for (name, wanted) in wanted {
                let result = self.settle(form, &name, wanted, case).await;
                match result {
                    Err(error) if error.is_namespace_ending() => {}
                    Err(error) if error.is_outdated() => is_done = false,
                    Ok(None) => {}
                    result => {
                        let replaced = self.trouble.borrow_mut().note(result).flatten();
                        is_done &= replaced.is_some();
                        let Some(replaced) = replaced else { continue };
                        unlisted.extend(case.scanned.iter().filter(|it| {
                            form.name_for(it, &object.uid, &self.options().results).as_ref()
                                == Some(&name)
                                && sheet::find(form, sheet::items(form, &replaced), &form.item(it))
                                    .is_none()
                        }));
                    }
                }
            }
            news.get_or_insert(unlisted);
        }
        self.tell_of_scan(case, news.as_deref());
        is_done
    }

    /// By name, with an empty one for each that is stored and has nothing to say any more.
    fn wanted(&self, form: Form, case: &Case<'_>) -> BTreeMap<String, Wanted> {
        let (mut all, uid) = (BTreeMap::<String, Wanted>::new(), &case.object.uid);
        let admitted = case.admitted().into_iter().map(|it| (it.policy.origin(it.phase), it));
        for (origin, finding) in case.scanned.iter().map(|it| (SCANNED, it)).chain(admitted) {
            let Some(name) = form.name_for(finding, uid, &self.options().results) else { continue };
            let Wanted { sheet, admitted, .. } = all.entry(name).or_default();
            sheet.policy.clone_from(&finding.policy.reference.name);
            let items = if origin == SCANNED { &mut sheet.items } else { admitted };
            items.push(Item { origin, body: form.item(finding) });
        }
        let ledger = self.ledger.borrow();
        for (name, entry) in ledger.about(uid) {
            if entry.form == form && entry.stamp.of.namespace == case.object.namespace {
                all.entry(name.to_owned()).or_default().known = Some(entry.stamp.clone());
            }
        }
        all
    }

    /// What it has replaced, which is null for nothing. Absent if it has not written.
    async fn settle(
        &self,
        form: Form,
        name: &str,
        Wanted { mut sheet, admitted, known }: Wanted,
        case: &Case<'_>,
    ) -> Result<Option<Value>, ApiError> {
        let scanned = sheet.digest();
        let cluster = &self.install.cluster;
        let resource = forms::resource(form.kind(&case.object.namespace), &case.object.namespace);
        if let Some(known) = &known {
            if admitted.is_empty() && case.is_met_by(known, scanned) {
                return Ok(None);
            }
            if case.finder == Finder::Sweep && known.version > case.version {
                self.enqueue(case.object.clone(), None);
                return Ok(None);
            }
        }
        sheet.items.extend(admitted);
        let of = case.object.clone();
        let version = case.version;
        let mut stamp = Stamp { of, version, scanned, ..Stamp::default() };
        if known.is_none() {
            match self.write(form, name, &sheet, &Value::Null, &mut stamp).await {
                Err(error) if error.code == Some(409) => {}
                written => return Ok(written?.then_some(Value::Null)),
            }
        }
        self.writes.wait().await;
        let stored = cluster.get(&resource, name).await?.unwrap_or_default();
        if !stored.is_null() && !self.is_own(&stored, &case.object.uid) {
            return Ok(None);
        }
        let found = stamp_of(&stored);
        if let Some(found) = &found {
            sheet.carry(form, &stored, found, |origin| case.keeps(origin));
        }
        if sheet.items.is_empty() {
            if !stored.is_null() {
                cluster.delete(&resource, &stored).await?;
                self.install.replica_state.report_writes.fetch_add(1, Ordering::Relaxed);
            }
            self.ledger.borrow_mut().remove(form, name, &resource.namespace);
            return Ok(None);
        }
        let is_labelled =
            stored.pointer("/metadata/labels").is_some_and(|it| it.get(INSTANCE).is_some());
        if is_labelled
            && found.is_some_and(|it| (it.scanned, it.content) == (scanned, sheet.digest()))
        {
            return Ok(None);
        }
        Ok(self.write(form, name, &sheet, &stored, &mut stamp).await?.then_some(stored))
    }

    /// Kyverno's report on the same object is taken over, and another installation's is not.
    fn is_own(&self, stored: &Value, uid: &str) -> bool {
        let label = |key| stored.pointer("/metadata/labels")?.get(key)?.as_str();
        let subjects = ["/scope/uid", "/metadata/ownerReferences/0/uid"];
        match label(INSTANCE) {
            Some(instance) => instance == self.install.options.name,
            None => {
                label(MANAGED_BY) == Some("kyverno")
                    && subjects.iter().any(|pointer| text_at(stored, pointer) == uid)
            }
        }
    }

    /// False if there is no room.
    async fn write(
        &self,
        form: Form,
        name: &str,
        sheet: &Sheet,
        stored: &Value,
        stamp: &mut Stamp,
    ) -> Result<bool, ApiError> {
        stamp.content = sheet.digest();
        let document = sheet.document(form, name, &self.install.options.name, stored, stamp);
        let replica_state = &self.install.replica_state;
        let cluster = &self.install.cluster;
        let kind = form.kind(&stamp.of.namespace);
        let has_failure = sheet.items.iter().any(|item| forms::is_failure(&item.body));
        if !self.has_room(stamp_of(stored).map(|it| it.bytes), stamp, has_failure) {
            let message =
                "reports are at --max-reports or --max-report-mib, so some are not written";
            self.say_once(message, format!("{}.{}", kind.kind, kind.group), "");
            replica_state.refused_reports.fetch_add(1, Ordering::Relaxed);
            return Ok(false);
        }
        for _ in usize::from(!stored.is_null())..stamp.bytes.div_ceil(BYTES_PER_WRITE) {
            self.writes.wait().await;
        }
        let resource = forms::resource(kind, &stamp.of.namespace);
        let written = if stored.is_null() {
            cluster.create(&resource, &document).await?
        } else {
            cluster.update(&resource, &document).await?
        };
        replica_state.report_writes.fetch_add(1, Ordering::Relaxed);
        with_metadata(&written, |metadata| self.ledger.borrow_mut().put(form, metadata));
        let fields = [form.pointer(), "/summary", "/scope", "/status/lastUpdateTime"];
        let is_pruned = |it: &&str| document.pointer(it).is_some() && written.pointer(it).is_none();
        if let Some(field) = fields.into_iter().find(is_pruned) {
            let message = "the installed definition drops a field of this kind";
            self.say_once(message, format!("{}.{}", kind.kind, kind.group), field);
        }
        Ok(true)
    }

    /// `before` is the size of what is replaced.
    fn has_room(&self, before: Option<usize>, after: &Stamp, has_failure: bool) -> bool {
        let ledger = self.ledger.borrow();
        let options = self.options();
        let share = if has_failure || before.is_some() { 100 } else { SHARE_OF_PASSES };
        let all = ledger.totals(None);
        let own = ledger.totals(Some(&after.of.namespace));
        let is_small = own.count < SMALL_NAMESPACE.count && own.bytes < SMALL_NAMESPACE.bytes;
        let is_fair = |held, used, most| is_small || Allowance::is_within_share(held, used, most);
        let has_place = all.count < options.max_reports * share / 100
            && is_fair(own.count, all.count, options.max_reports);
        let growth = after.bytes.saturating_sub(before.unwrap_or_default());
        let has_bytes = all.bytes + growth <= options.max_bytes / 100 * share
            && is_fair(own.bytes, all.bytes, options.max_bytes);
        (before.is_some() || has_place) && (growth == 0 || has_bytes)
    }
}
