//! Tells from a stored object whether an update that usher allowed was stored. A webhook is never
//! told, since a later webhook or a conflict can still stop the write.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use usher_core::json::{Json, pointer};

/// Some fields that an update changes: the digest of each new value, by JSON pointer.
/// GenerateRequests store it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ChangedFields(BTreeMap<String, String>);

impl ChangedFields {
    /// The first `limit` fields that differ between the old and the new version of an object.
    pub fn between(versions: [Json<'_>; 2], limit: usize, is_ignored: fn(&str) -> bool) -> Self {
        let changes = pointer::changes(versions, limit, is_ignored).into_iter();
        Self(changes.map(|(path, new)| (path, new.hex_digest())).collect())
    }

    /// For an update that sets one field.
    pub fn single(path: &str, new: Json<'_>) -> Self {
        Self(BTreeMap::from([(path.to_owned(), new.hex_digest())]))
    }

    /// Whether there is no field, so that every object shows the update.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether each field has its new value in `stored`.
    pub fn show_in(&self, stored: Json<'_>) -> bool {
        self.0.iter().all(|(path, new)| pointer::resolve(stored, path).hex_digest() == *new)
    }
}
