//! A manifest as an API server would pass it on, and as a report may show it.

use base64::Engine;

use crate::engine::{secret_values, without_secrets};
use crate::model::json::{Arena, Json};
use crate::model::kinds::{Kinds, Scope};
use crate::model::library::as_stored;
use crate::model::manifest::{Document, LAST_APPLIED};
use crate::model::text::REDACTED;

/// A copy with only the members that `keep` accepts, at every depth, judged from the leaves up.
fn pruned<'a>(arena: &'a Arena, json: Json<'a>, keep: fn(Json<'_>) -> bool) -> Json<'a> {
    match json {
        Json::Array(items) => Json::Array(
            arena.alloc_slice_fill_iter(items.iter().map(|item| pruned(arena, *item, keep))),
        ),
        Json::Object(members) => {
            let members = members.iter().map(|(key, value)| (*key, pruned(arena, *value, keep)));
            Json::object(arena, &members.filter(|(_, value)| keep(*value)).collect::<Vec<_>>())
        }
        scalar => scalar,
    }
}

/// Without the fields that are null, an empty map or an empty list, which tools add and drop freely.
pub fn without_empty<'a>(arena: &'a Arena, json: Json<'a>) -> Json<'a> {
    pruned(arena, json, |value| !matches!(value, Json::Null | Json::Array([]) | Json::Object([])))
}

fn is_secret(object: Json<'_>) -> bool {
    (object.at("apiVersion").text(), object.at("kind").text()) == ("v1", "Secret")
}

/// What decoding does to a manifest: null fields go, the namespace follows the scope of the kind,
/// and a Secret's `stringData` becomes `data`. The defaults of the kind's schema are not added.
pub fn as_sent<'a>(
    arena: &'a Arena,
    kinds: &Kinds,
    manifest: Json<'a>,
    namespace: &'a str,
) -> Json<'a> {
    let mut object = pruned(arena, manifest, |value| !value.is_null());
    let document = Document::unplaced(object);
    // A role has no way to leave its rules out.
    if document.group_and_version().0 == "rbac.authorization.k8s.io"
        && manifest.get("rules") == Some(Json::Null)
    {
        object = object.with(arena, "rules", Json::Null);
    }
    let scope = kinds.resource(document.group_and_version().0, document.kind()).1;
    if scope == Scope::Cluster && !document.namespace().is_empty() {
        object = object.with(arena, "metadata", object.at("metadata").without(arena, "namespace"));
    }
    if let Some(plain) = object.get("stringData").filter(|_| is_secret(object)) {
        object = object.without(arena, "stringData");
        for (key, value) in plain.members() {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let encoded = arena.alloc_str(&base64::engine::general_purpose::STANDARD.encode(text));
            object = object.with_path(arena, &["data", key], Json::String(encoded));
        }
    }
    as_stored(arena, kinds, object, namespace)
}

/// Two versions of an object, fit to show. A Secret's values are hidden wherever they stand, and
/// the second version still tells which of them differ.
pub fn conceal<'a>(arena: &'a Arena, [before, after]: [Json<'a>; 2]) -> [Json<'a>; 2] {
    if !is_secret(before) && !is_secret(after) {
        return [before, after];
    }
    let secrets = secret_values([before, after]);
    [before, after].map(|object| {
        let mut shown = redact(arena, object, &secrets);
        for field in ["data", "stringData"] {
            for (key, value) in object.at(field).members() {
                let changed = before.at(field).get(key).is_some_and(|old| old != *value);
                let mark = if changed { "[redacted, changed]" } else { REDACTED };
                shown = shown.with_path(arena, &[field, key], Json::String(mark));
            }
        }
        shown
    })
}

fn redact<'a>(arena: &'a Arena, json: Json<'a>, secrets: &[String]) -> Json<'a> {
    match json {
        Json::String(text) => without_secrets(secrets, text, text.len())
            .map_or(json, |hidden| Json::String(arena.alloc_str(&hidden))),
        Json::Array(items) => Json::Array(
            arena.alloc_slice_fill_iter(items.iter().map(|item| redact(arena, *item, secrets))),
        ),
        Json::Object(members) => {
            Json::Object(arena.alloc_slice_fill_iter(members.iter().map(|(key, value)| {
                // This holds an older version of the whole Secret.
                let is_copy = *key == LAST_APPLIED;
                (
                    *key,
                    if is_copy { Json::String(REDACTED) } else { redact(arena, *value, secrets) },
                )
            })))
        }
        scalar => scalar,
    }
}

/// `json` with the keys that `model` also has in its order, so that only real changes differ.
fn ordered_like<'a>(arena: &'a Arena, json: Json<'a>, model: Json<'a>) -> Json<'a> {
    match json {
        Json::Array(items) => Json::Array(arena.alloc_slice_fill_iter(
            items.iter().enumerate().map(|(index, item)| {
                ordered_like(arena, *item, model.items().get(index).copied().unwrap_or_default())
            }),
        )),
        Json::Object(members) => {
            let ordered = members
                .iter()
                .map(|(key, value)| (*key, ordered_like(arena, *value, model.at(key))));
            let ordered = arena.alloc_slice_fill_iter(ordered);
            let position = |key: &str| model.members().iter().position(|(name, _)| *name == key);
            ordered.sort_by_cached_key(|(key, _)| position(key).unwrap_or(usize::MAX));
            Json::Object(ordered)
        }
        scalar => scalar,
    }
}

/// A unified diff of the two as YAML, without a Secret's values.
pub fn diff_as_yaml<'a>(arena: &'a Arena, versions: [Json<'a>; 2]) -> anyhow::Result<String> {
    let [before, after] = conceal(arena, versions);
    let after = serde_saphyr::to_string(&ordered_like(arena, after, before))?;
    let before = serde_saphyr::to_string(&before)?;
    Ok(similar::udiff::unified_diff(similar::Algorithm::Myers, &before, &after, 3, None))
}
