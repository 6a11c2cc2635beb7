//! An index of the reports and violations that usher has stored, from a watch on their metadata.
//! With it, a scan reads no report that is up to date, and each replica knows the totals.

use std::collections::BTreeMap;

use foldhash::HashMap;
use usher_core::json::Json;
use usher_core::kinds::ApiKind;
use usher_engine::reflector::Store;

use super::content::ReportInfo;
use super::forms::Form;
use crate::cluster::Change;

/// What usher knows of its stored reports and violations, without their content.
#[derive(Default)]
pub struct ReportIndex {
    /// By the name of each kind that is served. Absent until discovery has named those.
    kinds: Option<BTreeMap<&'static str, Store<Entries>>>,
}

/// The reports of one kind.
#[derive(Default)]
struct Entries {
    /// By name, which starts with the uid of the object, and by namespace.
    by_name: BTreeMap<Key, Entry>,
    by_namespace: HashMap<Box<str>, Totals>,
    bytes: usize,
}

type Key = (Box<str>, Box<str>);

/// The number and the size of some reports.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub count: usize,
    pub bytes: usize,
}

/// One stored report or violation.
pub struct Entry {
    pub form: Form,
    pub info: ReportInfo,
    resource_version: u64,
}

/// The state of the watch on one kind of report.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WatchState {
    Listing,
    Current,
    /// It was current before.
    Interrupted,
    /// It has never been listed, and cannot be.
    Failed,
}

fn key(metadata: Json<'_>) -> Key {
    (metadata.at("name").text().into(), metadata.at("namespace").text().into())
}

impl Entries {
    /// The answer to a write comes before or after the watch reports it, so the newer one stays.
    fn put(&mut self, form: Form, metadata: Json<'_>) {
        let key = key(metadata);
        let resource_version = metadata.at("resourceVersion").text().parse().unwrap_or_default();
        if self.by_name.get(&key).is_some_and(|it| it.resource_version > resource_version) {
            return;
        }
        self.remove(&key);
        if let Some(info) = ReportInfo::read(metadata) {
            self.bytes += info.bytes;
            let totals = self.by_namespace.entry(key.1.clone()).or_default();
            totals.count += 1;
            totals.bytes += info.bytes;
            self.by_name.insert(key, Entry { form, info, resource_version });
        }
    }

    fn remove(&mut self, key: &Key) {
        let Some(Entry { info, .. }) = self.by_name.remove(key) else { return };
        self.bytes -= info.bytes;
        if let Some(Totals { count: count @ 2.., bytes }) = self.by_namespace.remove(&key.1) {
            let left = Totals { count: count - 1, bytes: bytes - info.bytes };
            self.by_namespace.insert(key.1.clone(), left);
        }
    }
}

fn state(store: &Store<Entries>) -> WatchState {
    match (store.current(), store.is_failing()) {
        (None, false) => WatchState::Listing,
        (None, true) => WatchState::Failed,
        (Some(_), false) => WatchState::Current,
        (Some(_), true) => WatchState::Interrupted,
    }
}

impl ReportIndex {
    /// An empty index of the kinds that are served now.
    pub fn new(kinds: impl Iterator<Item = &'static ApiKind<'static>>) -> Self {
        Self { kinds: Some(kinds.map(|kind| (kind.kind, Store::default())).collect()) }
    }

    fn listed(&self) -> impl Iterator<Item = &Entries> {
        self.kinds.iter().flat_map(BTreeMap::values).filter_map(Store::current)
    }

    /// Of one namespace, or of all.
    pub fn totals(&self, namespace: Option<&str>) -> Totals {
        self.listed().fold(Totals::default(), |sum, entries| {
            let Totals { count, bytes } = match namespace {
                Some(namespace) => entries.by_namespace.get(namespace).copied().unwrap_or_default(),
                None => Totals { count: entries.by_name.len(), bytes: entries.bytes },
            };
            Totals { count: sum.count + count, bytes: sum.bytes + bytes }
        })
    }

    /// Absent for a kind that is not served.
    pub fn watch(&self, kind: &ApiKind<'_>) -> Option<WatchState> {
        self.kinds.as_ref()?.get(kind.kind).map(state)
    }

    /// Whether the first list of each kind has ended or failed.
    pub fn is_settled(&self) -> bool {
        self.kinds
            .as_ref()
            .is_some_and(|all| all.values().all(|it| state(it) != WatchState::Listing))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.listed().flat_map(|entries| entries.by_name.values())
    }

    /// The names and the entries of what is stored about one object.
    pub fn about<'l>(&'l self, uid: &'l str) -> impl Iterator<Item = (&'l str, &'l Entry)> {
        let named = self.listed().flat_map(move |entries| {
            let from = entries.by_name.range((uid.into(), "".into())..);
            from.take_while(move |((name, _), _)| !uid.is_empty() && name.starts_with(uid))
        });
        named.filter(move |(_, it)| it.info.of.uid == uid).map(|((name, _), it)| (&**name, it))
    }

    pub fn knows(&self, uid: &str) -> bool {
        self.about(uid).next().is_some()
    }

    fn store(&mut self, kind: &ApiKind<'_>) -> Option<&mut Store<Entries>> {
        self.kinds.as_mut()?.get_mut(kind.kind)
    }

    /// Records usher's own write, ahead of the watch.
    pub fn put(&mut self, form: Form, metadata: Json<'_>) {
        let store = self.store(form.kind(metadata.at("namespace").text()));
        store.into_iter().flat_map(Store::iter_mut).for_each(|it| it.put(form, metadata));
    }

    /// Records usher's own deletion, ahead of the watch.
    pub fn remove(&mut self, form: Form, name: &str, namespace: &str) {
        let key = (name.into(), namespace.into());
        let store = self.store(form.kind(namespace));
        store.into_iter().flat_map(Store::iter_mut).for_each(|it| it.remove(&key));
    }

    /// Folds in one change, and returns the state of the watch if that has changed.
    pub fn apply(&mut self, form: Form, kind: &ApiKind<'_>, change: &Change) -> Option<WatchState> {
        let store = self.store(kind)?;
        let before = state(store);
        store.apply(change, |entries, object| {
            match change.applied() {
                Some(_) => entries.put(form, object.at("metadata")),
                None => entries.remove(&key(object.at("metadata"))),
            }
            true
        });
        Some(state(store)).filter(|now| *now != before)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use usher_core::json::{Arena, OwnedJson};
    use usher_core::testing::yaml;

    use super::*;

    fn stored(name: &str, claimed_namespace: &str, bytes: usize) -> Change {
        let info = json!({"of": {"namespace": claimed_namespace, "uid": name}, "bytes": bytes});
        let annotations = json!({"usher/record": info.to_string()});
        let object =
            json!({"metadata": {"namespace": "a", "name": name, "annotations": annotations}});
        Change::Applied(OwnedJson::new(yaml(&Arena::new(), &object.to_string())))
    }

    #[test]
    fn a_relist_drops_what_is_gone_and_a_forged_annotation_counts_for_little() {
        let kind = Form::Report.kind("a");
        let mut index = ReportIndex::new([kind].into_iter());
        let lists = [
            vec![stored("gone", "a", 1), stored("kept", "a", 2)],
            vec![
                stored("kept", "a", 4),
                stored("elsewhere", "b", 8),
                stored("huge", "a", usize::MAX),
            ],
        ];
        assert!(!index.is_settled());
        for list in lists {
            for change in
                [Change::RelistStarted].into_iter().chain(list).chain([Change::RelistEnded])
            {
                index.apply(Form::Report, kind, &change);
            }
        }
        let known = ["gone", "kept", "elsewhere", "huge"].map(|uid| index.knows(uid));
        assert_eq!(known, [false, true, false, true]);
        assert!(index.is_settled() && index.totals(None).bytes < 100 << 10);
    }
}
