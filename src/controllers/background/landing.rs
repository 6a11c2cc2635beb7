//! Whether a request that usher has allowed was stored, or denied by somebody later.

use std::time::Duration;

use serde_json::{Value, json};
use usher_core::json::{Arena, Json};
use usher_core::reference::Reference;
use usher_core::request::Request as Admitted;
use usher_engine::changed_fields::ChangedFields;
use usher_kyverno::background::BackgroundRule;

use super::record::{NO_VERSION, Request};
use super::{Term, place};
use crate::cluster::{ApiError, Resource, Selection, text_at};

/// An API server gives a request a minute. What is not stored by then was denied later.
pub const LANDING: Duration = Duration::from_secs(65);
/// Nearly every request that is stored at all is stored by then.
pub const SETTLED: Duration = Duration::from_millis(500);
const MAX_CHANGES: usize = 16;
const BOOKKEEPING: [&str; 3] =
    ["/metadata/generation", "/metadata/managedFields", "/metadata/resourceVersion"];

#[derive(Clone, Copy, PartialEq)]
pub enum Landing {
    Stored,
    Awaited,
    /// The trigger has been written, and does not show what the request changed.
    Overtaken,
    /// Another write has replaced the version that the request was for.
    Denied,
}

impl Landing {
    /// To a rule that reads only the trigger, one write is as good as another. Only a patch must
    /// not be made more often than it is asked for.
    pub fn counts_for(self, background_rule: &BackgroundRule) -> bool {
        match self {
            Self::Stored => true,
            Self::Awaited => false,
            Self::Overtaken => !background_rule.reads.request,
            Self::Denied => {
                !background_rule.reads.request && background_rule.generate_options.is_some()
            }
        }
    }
}

impl Request {
    pub fn is_deletion(&self) -> bool {
        self.operation == "DELETE"
    }

    /// `live` is absent for a trigger that is gone, and for one that leaves no object.
    pub fn landing(&self, replaced: &str, live: Option<&Value>) -> Landing {
        let Some(live) = live else { return Landing::Stored };
        let is_written = if self.is_deletion() {
            place::is_ending(live)
        } else {
            text_at(live, "/metadata/resourceVersion") != replaced
        };
        match is_written {
            false => Landing::Awaited,
            true if self.shows_in(live) => Landing::Stored,
            true => Landing::Overtaken,
        }
    }

    pub fn shows_in(&self, object: &Value) -> bool {
        self.changes.show_in(Json::view(&Arena::new(), object))
    }
}

/// The first of `versions` after the resource version `replaced`. An update that is stored makes that.
pub fn version_after<'v>(replaced: &str, versions: &'v [Value]) -> Option<&'v Value> {
    let number = |text: &str| text.parse::<u64>().ok();
    versions.iter().find(|it| number(text_at(it, "/metadata/resourceVersion")) > number(replaced))
}

impl Term<'_> {
    /// The versions that an object has had after the resource version `after`. One without a name
    /// stands for all. Absent where the server does not tell them, or not to usher.
    pub async fn versions(
        &self,
        resource: &Resource,
        object: &Reference,
        after: &str,
    ) -> Result<Option<Vec<Value>>, ApiError> {
        let after = if after == NO_VERSION { "1" } else { after };
        let selection = match &*object.name {
            "" => Selection::all(resource.clone(), &object.kind),
            name => Selection::named(resource.clone(), &object.kind, name),
        };
        match self.install.cluster.history(&selection, after).await {
            Ok(versions) => Ok(Some(versions.iter().map(|it| json!(it.get())).collect())),
            Err(ApiError { code: Some(400..=410), .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// What shows that `update` has been stored, in its object or in the parent of that.
pub fn evidence_of(update: &Admitted<'_>) -> ChangedFields {
    if update.subresource != "scale" {
        return changes([update.old_object, update.object]);
    }
    // A Scale leaves out a zero.
    let replicas = update.object.at("spec").get("replicas").unwrap_or(Json::Int(0));
    ChangedFields::single("/spec/replicas", replicas)
}

fn changes(versions: [Json<'_>; 2]) -> ChangedFields {
    ChangedFields::between(versions, MAX_CHANGES, |path| BOOKKEEPING.contains(&path))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_update_is_stored_if_all_that_it_changed_shows() {
        let object = |version: &str, labels: Value, replicas: u32| json!({"metadata": {"resourceVersion": version, "labels": labels}, "spec": {"replicas": replicas}});
        let old = object("1", json!({"gone": "a"}), 1);
        let new = object("1", json!({"a/b": "c"}), 1);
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
