//! Whether a request that usher has allowed was stored, or denied by somebody later.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::place;
use super::record::Request;
use crate::cluster::text_at;
use crate::model::json::{Json, pointer};

/// An API server gives a request a minute. What is not stored by then was denied later.
pub const LANDING: Duration = Duration::from_secs(65);
const MAX_CHANGES: usize = 16;
const BOOKKEEPING: [&str; 3] =
    ["/metadata/generation", "/metadata/managedFields", "/metadata/resourceVersion"];

#[derive(Clone, Copy, PartialEq)]
pub enum Landing {
    Stored,
    Awaited,
    /// The trigger has been written, and does not show what the request changed.
    Overtaken,
}

impl Request {
    pub fn is_deletion(&self) -> bool {
        self.operation == "DELETE"
    }

    /// `live` is absent for a trigger that is gone, and for one that leaves no object.
    pub fn landing(&self, replaced: &str, live: Option<&Value>) -> Landing {
        let Some(live) = live else { return Landing::Stored };
        let is_written = match self.is_deletion() {
            true => place::is_ending(live),
            false => text_at(live, "/metadata/resourceVersion") != replaced,
        };
        let shows = |(path, value): (&String, &String)| print(live.pointer(path)) == *value;
        match is_written {
            false => Landing::Awaited,
            true if self.changes.iter().all(shows) => Landing::Stored,
            true => Landing::Overtaken,
        }
    }
}

fn print(value: Option<&Value>) -> String {
    place::whole_fingerprint(value.cloned().unwrap_or_default())
}

/// Fingerprints of the first few values that an update changes, by their JSON pointers.
pub fn changes(versions: [Json<'_>; 2]) -> BTreeMap<String, String> {
    let found = pointer::changes(versions, MAX_CHANGES, |path| BOOKKEEPING.contains(&path));
    found.into_iter().map(|(path, new)| (path, print(Some(&json!(new))))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::json::Arena;

    #[test]
    fn an_update_is_stored_if_all_that_it_changed_shows() {
        let object = |version: &str, labels: Value, replicas: u32| json!({"metadata": {"resourceVersion": version, "labels": labels}, "spec": {"replicas": replicas}});
        let (old, new) =
            (object("1", json!({"gone": "a"}), 1), object("1", json!({"a/b": "c"}), 1));
        let arena = Arena::new();
        let changes = changes([&old, &new].map(|version| Json::of(&arena, version)));
        let request = Request { changes, ..Request::default() };
        for (live, expected) in [
            (old, Landing::Awaited),
            (object("2", json!({"a/b": "c", "later": "d"}), 2), Landing::Stored),
            (object("2", json!({"gone": "a"}), 2), Landing::Overtaken),
            (object("2", json!({"gone": "a", "a/b": "c"}), 1), Landing::Overtaken),
        ] {
            assert!(request.landing("1", Some(&live)) == expected, "{live}");
        }
    }
}
