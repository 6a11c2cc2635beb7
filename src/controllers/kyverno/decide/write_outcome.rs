//! Whether a request that usher has allowed was stored, or denied by somebody later.

use std::time::Duration;

use serde_json::Value;
use usher_core::json::Json;
use usher_core::request::Request;
use usher_engine::changed_fields::ChangedFields;
use usher_kyverno::background::BackgroundRule;

use super::objects;
use crate::cluster::text_at;
use crate::controllers::kyverno::record::generate_request::RecordedRequest;

/// An API server gives a request a minute. What is not stored by then was denied later.
pub const MAX_WRITE_TIME: Duration = Duration::from_secs(65);
/// Nearly every request that is stored at all is stored by then.
pub const USUAL_WRITE_TIME: Duration = Duration::from_millis(500);
const MAX_CHANGES: usize = 16;
const BOOKKEEPING: [&str; 3] =
    ["/metadata/generation", "/metadata/managedFields", "/metadata/resourceVersion"];

/// What has become of a request that usher has allowed.
#[derive(Clone, Copy, PartialEq)]
pub enum WriteOutcome {
    /// The trigger shows the write.
    Stored,
    /// The trigger has not been written since.
    Pending,
    /// The trigger has been written, and does not show what the request changed.
    Superseded,
    /// Another write has replaced the version that the request was for.
    Denied,
}

impl WriteOutcome {
    /// `live` is absent for a trigger that is gone, and for one that leaves no object.
    pub fn of(request: &RecordedRequest, replaced: &str, live: Option<&Value>) -> Self {
        let Some(live) = live else { return Self::Stored };
        let is_written = if request.is_deletion() {
            objects::is_terminating(live)
        } else {
            text_at(live, "/metadata/resourceVersion") != replaced
        };
        if !is_written {
            Self::Pending
        } else if request.shows_in(live) {
            Self::Stored
        } else {
            Self::Superseded
        }
    }

    /// To a rule that reads only the trigger, one write is as good as another. Only a patch must
    /// not be made more often than it is asked for.
    pub fn counts_for(self, rule: &BackgroundRule) -> bool {
        match self {
            Self::Stored => true,
            Self::Pending => false,
            Self::Superseded => !rule.reads.request,
            Self::Denied => !rule.reads.request && rule.generate_options.is_some(),
        }
    }
}

/// The first of `versions` after the resource version `replaced`. An update that is stored makes that.
pub fn version_after<'v>(replaced: &str, versions: &'v [Value]) -> Option<&'v Value> {
    let number = |text: &str| text.parse::<u64>().ok();
    versions.iter().find(|it| number(text_at(it, "/metadata/resourceVersion")) > number(replaced))
}

/// What shows that `update` has been stored, in its object or in the parent of that.
pub fn evidence_of(update: &Request<'_>) -> ChangedFields {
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
    use usher_core::json::Arena;

    use super::*;

    #[test]
    fn an_update_is_stored_if_all_that_it_changed_shows() {
        let object = |version: &str, labels: Value, replicas: u32| json!({"metadata": {"resourceVersion": version, "labels": labels}, "spec": {"replicas": replicas}});
        let old = object("1", json!({"gone": "a"}), 1);
        let new = object("1", json!({"a/b": "c"}), 1);
        let arena = Arena::new();
        let changes = changes([&old, &new].map(|version| Json::of(&arena, version)));
        let request = RecordedRequest { changes, ..RecordedRequest::default() };
        for (live, expected) in [
            (old, WriteOutcome::Pending),
            (object("2", json!({"a/b": "c", "later": "d"}), 2), WriteOutcome::Stored),
            (object("2", json!({"gone": "a"}), 2), WriteOutcome::Superseded),
            (object("2", json!({"gone": "a", "a/b": "c"}), 1), WriteOutcome::Superseded),
        ] {
            assert!(WriteOutcome::of(&request, "1", Some(&live)) == expected, "{live}");
        }
    }
}
