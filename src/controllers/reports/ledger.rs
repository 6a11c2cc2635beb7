//! The stamps of all the reports and violations that usher has stored, from a watch on their
//! metadata. With it, a scan reads no report that is up to date, and each replica knows the totals.

use std::collections::BTreeMap;

use foldhash::HashMap;
use usher_core::json::Json;
use usher_core::kinds::ApiKind;

use super::forms::Form;
use super::sheet::Stamp;
use crate::cluster::Change;

#[derive(Default)]
pub struct Ledger {
    /// By name, which starts with the uid of the object, and by namespace.
    entries: BTreeMap<(Box<str>, Box<str>), Entry>,
    /// By the name of the kind. One that is not served is absent.
    watches: Option<HashMap<&'static str, Watch>>,
    pub bytes: usize,
    by_namespace: HashMap<Box<str>, Totals>,
}

/// The number and the size of the reports in one namespace.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub count: usize,
    pub bytes: usize,
}

#[derive(Clone)]
pub struct Entry {
    pub form: Form,
    pub stamp: Stamp,
    resource_version: u64,
    /// False from the start of a relist until it has come up in that.
    is_confirmed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Watch {
    Listing,
    Current,
    /// It was current before.
    Interrupted,
    /// It has never been listed, and cannot be.
    Failed,
}

fn key(metadata: Json<'_>) -> (Box<str>, Box<str>) {
    (metadata.at("name").text().into(), metadata.at("namespace").text().into())
}

impl Ledger {
    /// Starts again, with the kinds that are served now.
    pub fn open(kinds: impl Iterator<Item = &'static ApiKind<'static>>) -> Self {
        let watches = kinds.map(|kind| (kind.kind, Watch::Listing)).collect();
        Self { watches: Some(watches), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn of_namespace(&self, namespace: &str) -> Totals {
        self.by_namespace.get(namespace).copied().unwrap_or_default()
    }

    pub fn watch(&self, kind: &ApiKind<'_>) -> Option<Watch> {
        self.watches.as_ref()?.get(kind.kind).copied()
    }

    /// Whether no list is under way.
    pub fn is_settled(&self) -> bool {
        self.watches.as_ref().is_some_and(|all| all.values().all(|it| *it != Watch::Listing))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    /// The names and the entries of what is stored about one object.
    pub fn about<'l>(&'l self, uid: &'l str) -> impl Iterator<Item = (&'l str, &'l Entry)> {
        let from = self.entries.range((uid.into(), "".into())..);
        let named = from.take_while(move |((name, _), _)| !uid.is_empty() && name.starts_with(uid));
        named.filter(move |(_, it)| it.stamp.of.uid == uid).map(|((name, _), it)| (&**name, it))
    }

    pub fn knows(&self, uid: &str) -> bool {
        self.about(uid).next().is_some()
    }

    /// The answer to a write comes before or after the watch tells of it, so the newer one stays.
    pub fn put(&mut self, form: Form, metadata: Json<'_>) {
        let resource_version = metadata.at("resourceVersion").text().parse().unwrap_or_default();
        let known = self.entries.get(&key(metadata));
        if known.is_some_and(|it| it.is_confirmed && it.resource_version > resource_version) {
            return;
        }
        self.remove(key(metadata));
        if let Some(stamp) = Stamp::read(metadata) {
            self.bytes += stamp.bytes;
            let totals = self.by_namespace.entry(key(metadata).1).or_default();
            totals.count += 1;
            totals.bytes += stamp.bytes;
            let entry = Entry { form, stamp, resource_version, is_confirmed: true };
            self.entries.insert(key(metadata), entry);
        }
    }

    pub fn remove(&mut self, key: (Box<str>, Box<str>)) {
        let Some(Entry { stamp, .. }) = self.entries.remove(&key) else { return };
        self.bytes -= stamp.bytes;
        if let Some(Totals { count: count @ 2.., bytes }) = self.by_namespace.remove(&key.1) {
            self.by_namespace
                .insert(key.1, Totals { count: count - 1, bytes: bytes - stamp.bytes });
        }
    }

    /// Whether the kind can be written now, and could not before.
    pub fn apply(&mut self, form: Form, kind: &'static ApiKind<'static>, change: Change) -> bool {
        let is_of_kind = |entry: &Entry| entry.form.kind(&entry.stamp.of.namespace) == kind;
        let before = self.watch(kind);
        let now = match (change, before) {
            (Change::Applied(object), _) => {
                self.put(form, object.get().at("metadata"));
                return false;
            }
            (Change::Deleted(object), _) => {
                self.remove(key(object.get().at("metadata")));
                return false;
            }
            (Change::RelistStarted, _) => {
                let entries = self.entries.values_mut().filter(|entry| is_of_kind(entry));
                entries.for_each(|entry| entry.is_confirmed = false);
                return false;
            }
            (Change::RelistEnded, _) => {
                let gone = self.entries.iter().filter(|(_, it)| !it.is_confirmed && is_of_kind(it));
                for key in Vec::from_iter(gone.map(|(key, _)| key.clone())) {
                    self.remove(key);
                }
                Watch::Current
            }
            (Change::Healthy(true), Some(Watch::Interrupted)) => Watch::Current,
            (Change::Healthy(false), Some(Watch::Current)) => Watch::Interrupted,
            (Change::Healthy(false), Some(Watch::Listing)) => Watch::Failed,
            (Change::Healthy(_), _) => return false,
        };
        self.watches.get_or_insert_default().insert(kind.kind, now);
        now == Watch::Current && before != Some(now)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use usher_core::json::{Arena, OwnedJson};
    use usher_core::testing::yaml;

    use super::*;

    fn stored(name: &str, claimed_namespace: &str, bytes: usize) -> Change {
        let stamp = json!({"of": {"namespace": claimed_namespace, "uid": name}, "bytes": bytes});
        let annotations = json!({"usher/record": stamp.to_string()});
        let object =
            json!({"metadata": {"namespace": "a", "name": name, "annotations": annotations}});
        Change::Applied(OwnedJson::new(yaml(&Arena::new(), &object.to_string())))
    }

    #[test]
    fn a_relist_drops_what_is_gone_and_a_forged_stamp_counts_for_little() {
        let kind = Form::Report.kind("a");
        let mut ledger = Ledger::open([kind].into_iter());
        let lists = [
            vec![stored("gone", "a", 1), stored("kept", "a", 2)],
            vec![
                stored("kept", "a", 4),
                stored("elsewhere", "b", 8),
                stored("huge", "a", usize::MAX),
            ],
        ];
        assert!(!ledger.is_settled());
        for list in lists {
            for change in
                [Change::RelistStarted].into_iter().chain(list).chain([Change::RelistEnded])
            {
                ledger.apply(Form::Report, kind, change);
            }
        }
        let known = ["gone", "kept", "elsewhere", "huge"].map(|uid| ledger.knows(uid));
        assert_eq!(known, [false, true, false, true]);
        assert!(ledger.is_settled() && ledger.bytes < 100 << 10);
    }
}
