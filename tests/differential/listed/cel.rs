//! The listed differences of CEL policies.

use serde_json::Value;

use super::mutation::{KEYED_LISTS, remove_repeated_items};
use super::policy::{as_pod_request, erase, items, replace, visit, visit_key};
use super::{Listed, erases, explains, rewrites};

pub const ROWS: &[Listed] = &[
    erases("An empty list in an ApplyConfiguration, where the object has none", |it, object| {
        for (name, _) in KEYED_LISTS.iter().filter(|(name, _)| it.mentions(&format!("{name}: []")))
        {
            visit(object, &|value| {
                if let Value::Object(members) = value {
                    members.retain(|key, member| key != name || !member.is_null());
                }
            });
        }
    }),
    explains("A `validate.cel` that does not compile", |it| {
        it.usher_says("usher refuses the policy") && it.usher_says("validate.cel.expressions")
    }),
    explains("`map` and `filter` over a map", |it| {
        let maps = ["metadata", "labels", "annotations", "data", "spec", "nodeSelector"];
        let is_listed =
            |name| ["map", "filter"].iter().any(|call| it.mentions(&format!(".{name}.{call}(")));
        maps.into_iter().any(is_listed) && (it.mentions(")[") || it.mentions(".join("))
    }),
    explains("An exception whose condition does not compile", |it| {
        it.usher_says("refuses the policy: PolicyException") && it.usher_says("matchConditions")
    }),
    explains("`Object.metadata{}` in an autogen policy", |it| {
        it.is_generated() && it.upstream_says("unexpected type name \"Object.metadata\"")
    }),
    explains("A MutatingPolicy on a DELETE", |it| {
        it.operation() == "DELETE" && it.has("mutations") && it.usher_did_nothing()
    }),
    explains("An ApplyConfiguration on an object with a duplicate merge key", |it| {
        it.upstream_says("failed to convert original object")
            && it.upstream_says("duplicate entries")
    }),
    explains("An ApplyConfiguration with an unknown field or a wrong type", |it| {
        it.upstream_says("failed to convert patch object") && it.upstream_says(": expected ")
    }),
    explains("A MutatingPolicy's ApplyConfiguration with an item that lacks its merge key", |it| {
        it.is_of("kyverno-cel")
            && it.usher_says("omits key field")
            && it.upstream.object().is_some()
    }),
    rewrites("`matchConditions` that give an error on their own policy's mutation", |it, suite| {
        let is_mutated = it.usher.object().is_some() && !it.usher_did_nothing();
        if it.is_of("native") && is_mutated && it.upstream_says("resulted in error") {
            erase(&mut suite.documents[0], "matchConditions");
        }
    }),
    explains("A JSONPatch that writes an unknown field", |it| {
        it.has("jsonPatch") && it.upstream_says("strict decoding error: unknown field")
    }),
    explains("Decoding and defaults after a mutation", |it| {
        let has_several = it.all("mutations").iter().any(|list| items(list).len() > 1);
        let is_undecodable = ["cannot unmarshal", "failed to convert original object"];
        let has_lost_name = it.ignores_errors() && it.usher_says("without a name");
        has_several && (has_lost_name || is_undecodable.iter().any(|text| it.upstream_says(text)))
    }),
    rewrites("Decoding and defaults after a mutation", |it, suite| {
        let Some(Value::Array(mutations)) = suite.documents[0].pointer_mut("/spec/mutations")
        else {
            return;
        };
        // Decoding drops an empty map or list.
        let writes_empty =
            |it: &Value| ["{}", "[]"].iter().any(|empty| it.to_string().contains(empty));
        if it.is_of("native") && mutations.len() > 1 && writes_empty(&mutations[0]) {
            mutations.remove(0);
        }
    }),
    rewrites("An ApplyConfiguration on an object with a duplicate merge key", |it, suite| {
        if it.ignores_errors() && it.has("applyConfiguration") {
            remove_repeated_items(&mut suite.requests[0]);
        }
    }),
    rewrites("`validate.cel` on an update whose old object also fails", |it, suite| {
        if it.has("cel") && it.operation() == "UPDATE" && it.usher.object().is_some() {
            visit_key(&mut suite.documents[0], "validate", &|validation| {
                validation["allowExistingViolations"] = false.into();
            });
        }
    }),
    rewrites("`oldObject == null` on a CREATE", |it, suite| {
        if !it.is_of("native") && it.operation() == "CREATE" {
            replace(&mut suite.documents, "oldObject == null", "true");
        }
    }),
    rewrites(
        "An `objectSelector` with `NotIn` or `DoesNotExist` on a CREATE or a DELETE",
        |it, suite| {
            let is_negative = it.mentions("NotIn") || it.mentions("DoesNotExist");
            if it.is_of("kyverno-cel")
                && it.operation() != "UPDATE"
                && is_negative
                && it.usher_did_nothing()
            {
                erase(&mut suite.documents[0], "objectSelector");
            }
        },
    ),
    rewrites("An exception whose condition cannot be evaluated", |it, suite| {
        let is_error = it.upstream_says("failed to evaluate policy") || it.upstream_says("error:");
        // An ignored error has no message, and under `Fail` both would deny this request.
        let is_error = is_error || it.ignores_errors() && it.usher_says("without a name");
        if it.is_of("kyverno-cel") && is_error {
            suite.documents.truncate(1);
        }
    }),
    rewrites("`object.?spec` or `object['spec']` in an autogen policy", |it, suite| {
        if it.is_generated() {
            replace(&mut suite.documents[..1], "bject.?", "bject.");
        }
    }),
    rewrites(
        "`object.metadata.?labels`, `.?annotations`, or any of the `variables`, in an autogen MutatingPolicy",
        |it, suite| {
            let reads_controller = it.mentions("bject.metadata.?") || it.mentions("variables.");
            if it.is_generated() && it.has("applyConfiguration") && reads_controller {
                as_pod_request(&mut suite.requests[0]);
            }
        },
    ),
    rewrites("`object.metadata.name` in an autogen rule", |it, suite| {
        if it.is_generated() && (it.has("cel") || it.has("validations")) {
            let name = it.sent()["metadata"]["name"].clone();
            if it
                .texts()
                .any(|text| text.replace(".namespace", "").contains("object.metadata.name"))
            {
                visit_key(&mut suite.requests[0], "template", &|template| {
                    template["metadata"]["name"] = name.clone();
                });
            }
        }
    }),
    rewrites("A JSONPatch in an autogen policy", |it, suite| {
        if it.is_generated() && it.has("jsonPatch") {
            as_pod_request(&mut suite.requests[0]);
        }
    }),
];
