//! Which versions an API server lets an object replace.

use serde_json::Value;

use super::{at, member};

/// Only their metadata is taken to change, and a Pod's images.
const FROZEN_KINDS: [&str; 6] =
    ["Job", "PersistentVolume", "PersistentVolumeClaim", "Pod", "PriorityClass", "StorageClass"];
/// Of the other kinds, these never change.
const IMMUTABLE: [&[&str]; 10] = [
    &["metadata", "name"],
    &["metadata", "namespace"],
    &["roleRef"],
    &["spec", "podManagementPolicy"],
    &["spec", "selector"],
    &["spec", "serviceName"],
    &["spec", "template", "metadata", "labels"],
    &["spec", "volumeClaimTemplates"],
    &["status"],
    &["type"],
];

fn copy(path: &[&str], from: &Value, to: &mut Value) -> Option<()> {
    let (last, parents) = path.split_last()?;
    match path.iter().try_fold(from, |value, key| value.get(key)) {
        Some(value) => *path.iter().try_fold(to, |value, key| member(value, key))? = value.clone(),
        None => {
            _ = parents
                .iter()
                .try_fold(to, |value, key| value.get_mut(key))?
                .as_object_mut()?
                .remove(*last)
        }
    }
    Some(())
}

/// As much of `wanted` as an update to `new` can start from.
pub fn earlier_version(new: &Value, mut wanted: Value) -> Value {
    if !FROZEN_KINDS.iter().any(|kind| at(new, "/kind") == kind) {
        IMMUTABLE.iter().for_each(|path| _ = copy(path, new, &mut wanted));
        return wanted;
    }
    let mut old = new.clone();
    for key in ["labels", "annotations"] {
        copy(&["metadata", key], &wanted, &mut old);
    }
    for pointer in
        ["containers/0", "containers/1", "initContainers/0"].map(|it| format!("/spec/{it}/image"))
    {
        if let Some((image, place)) = wanted.pointer(&pointer).zip(old.pointer_mut(&pointer)) {
            *place = image.clone();
        }
    }
    old
}
