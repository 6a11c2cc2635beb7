//! The built-in kinds that hold a Pod template, and where each holds it.

use crate::model::json::{Arena, Json};

#[derive(Debug, PartialEq, Eq)]
pub struct PodController {
    pub group: &'static str,
    pub kind: &'static str,
    /// The keys that lead to the template, which has `metadata` and `spec` like a Pod.
    pub template: &'static [&'static str],
}

const fn controller(group: &'static str, kind: &'static str) -> PodController {
    PodController { group, kind, template: &["spec", "template"] }
}

pub static POD_CONTROLLERS: [PodController; 7] = [
    controller("apps", "DaemonSet"),
    controller("apps", "Deployment"),
    controller("apps", "ReplicaSet"),
    controller("apps", "StatefulSet"),
    controller("batch", "Job"),
    controller("", "ReplicationController"),
    PodController {
        group: "batch",
        kind: "CronJob",
        template: &["spec", "jobTemplate", "spec", "template"],
    },
];

/// The keys that lead to a Pod's `metadata` and `spec` in an object of `kind`.
pub fn pod_path(kind: &str) -> Option<&'static [&'static str]> {
    let controller = POD_CONTROLLERS.iter().find(|controller| controller.kind == kind);
    controller.map(|controller| controller.template).or((kind == "Pod").then_some(&[]))
}

/// A controller with the `spec` and `metadata` of its template. The namespace stays its own, since
/// that is where its Pods will be.
pub fn as_pod<'a>(
    arena: &'a Arena,
    object: Json<'a>,
    template: &[&str],
    namespace: &'a str,
) -> Json<'a> {
    if template.is_empty() || object.is_null() {
        return object;
    }
    let template = object.at_path(template);
    let metadata = template.at("metadata").with(arena, "namespace", Json::String(namespace));
    object.with(arena, "spec", template.at("spec")).with(arena, "metadata", metadata)
}
