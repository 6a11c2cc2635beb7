//! The sources of a Pod's volumes.

use super::super::pod::Pod;
use super::super::violation::Findings;

/// The kinds of volume that the restricted level allows.
pub const RESTRICTED_VOLUMES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

/// The other sources that a message names. Any beyond them is `unknown`.
const NAMED: [&str; 21] = [
    "hostPath",
    "gcePersistentDisk",
    "awsElasticBlockStore",
    "gitRepo",
    "nfs",
    "iscsi",
    "glusterfs",
    "rbd",
    "flexVolume",
    "cinder",
    "cephfs",
    "flocker",
    "fc",
    "azureFile",
    "vsphereVolume",
    "quobyte",
    "azureDisk",
    "photonPersistentDisk",
    "portworxVolume",
    "scaleIO",
    "storageos",
];

/// No volume has `hostPath`.
pub fn host_paths(pod: &Pod<'_>, findings: &mut Findings) {
    for (index, volume) in pod.list(pod.spec.json, "volumes").iter().enumerate() {
        let source = pod.map(*volume, "hostPath");
        if !source.is_null() {
            let path = pod.text(source, "path");
            findings.forbid(&pod.spec, format_args!("volumes[{index}].hostPath"), path);
        }
    }
}

/// Every volume has one of the allowed sources.
pub fn types(pod: &Pod<'_>, findings: &mut Findings) {
    for (index, volume) in pod.list(pod.spec.json, "volumes").iter().enumerate() {
        let has = |source: &&str| !pod.map(*volume, source).is_null();
        if !RESTRICTED_VOLUMES.iter().any(has) {
            let source = NAMED.into_iter().find(has).unwrap_or("unknown");
            findings.forbid(&pod.spec, format_args!("volumes[{index}].{source}"), "");
        }
    }
}
