//! Folds the changes that a watch reports into a local copy of the watched objects.

use std::collections::BTreeMap;

use usher_core::json::{Json, OwnedJson};

/// What a watch reports. An object has its type and no `managedFields`. One that is past usher's
/// limits is [marked](usher_core::json::stored).
pub enum Change {
    /// A list of all objects begins. It takes the place of one that has not ended.
    RelistStarted,
    /// An object as it now is, in a relist or after one.
    Applied(OwnedJson),
    /// The list is complete. An object that it lacks is gone.
    RelistEnded,
    /// The last version of an object that is gone.
    Deleted(OwnedJson),
    /// Whether the API server can be watched.
    Healthy(bool),
}

impl Change {
    /// The object, if this change adds or replaces one.
    pub fn applied(&self) -> Option<Json<'_>> {
        if let Self::Applied(object) = self { Some(object.get()) } else { None }
    }
}

/// How a [`Change`] has affected what the readers of a [`Store`] see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    /// Not at all.
    None,
    /// One object has come, changed or gone.
    Object,
    /// A complete list has replaced all objects.
    Relist,
}

/// What a reader keeps of the watched objects, in a collection `T` of its choice.
///
/// A relist fills a new collection, which is swapped in whole when the list ends. Until then, and
/// while the watch fails, readers see the old one.
#[derive(Default)]
pub struct Store<T> {
    current: Option<T>,
    relist: Option<T>,
    is_failing: bool,
}

impl<T: Default> Store<T> {
    /// A store that counts as listed and empty, for objects that are not watched.
    pub fn empty() -> Self {
        Self { current: Some(T::default()), ..Self::default() }
    }

    /// Folds in one change. For an object that is [applied](Change::applied) or deleted, `write`
    /// updates the collection, and returns whether that has changed it.
    pub fn apply<'c>(
        &mut self,
        change: &'c Change,
        write: impl FnOnce(&mut T, Json<'c>) -> bool,
    ) -> Update {
        match change {
            Change::Healthy(is_healthy) => self.is_failing = !is_healthy,
            Change::RelistStarted => self.relist = Some(T::default()),
            Change::RelistEnded => {
                self.current = self.relist.take().or(self.current.take());
                return Update::Relist;
            }
            Change::Applied(object) | Change::Deleted(object) => {
                let newest = self.relist.as_mut().or(self.current.as_mut());
                if newest.is_some_and(|objects| write(objects, object.get()))
                    && !self.is_relisting()
                {
                    return Update::Object;
                }
            }
        }
        Update::None
    }

    /// What readers see. Absent until the first list has ended.
    pub fn current(&self) -> Option<&T> {
        self.current.as_ref()
    }

    /// The relist in progress if there is one, and else what readers see.
    pub fn newest(&self) -> Option<&T> {
        self.relist.as_ref().or(self.current.as_ref())
    }

    /// What readers see and any relist in progress, for a change that the watch has yet to report.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.current.iter_mut().chain(&mut self.relist)
    }

    /// Takes out what readers see, for one that only needs to know what a relist has found.
    pub fn take(&mut self) -> T {
        self.current.take().unwrap_or_default()
    }

    /// Whether a list has begun and not ended.
    pub fn is_relisting(&self) -> bool {
        self.relist.is_some()
    }

    /// Whether the watch has failed and not recovered, so that the objects may be stale.
    pub fn is_failing(&self) -> bool {
        self.is_failing
    }
}

impl<V> Store<BTreeMap<String, V>> {
    /// Folds in one change, and keeps what `keep` makes of each object under its name.
    pub fn apply_by_name(&mut self, change: &Change, keep: impl FnOnce(Json<'_>) -> V) -> Update {
        self.apply(change, |objects, object| {
            let name = object.at_path(&["metadata", "name"]).text();
            match change.applied() {
                Some(_) => objects.insert(name.to_owned(), keep(object)),
                None => objects.remove(name),
            };
            true
        })
    }
}
