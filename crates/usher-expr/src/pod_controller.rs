//! The built-in kinds that hold a Pod template, and where each holds it.

use usher_core::json::{Arena, Json};

/// A kind that makes Pods from a template.
#[derive(Debug, PartialEq, Eq)]
pub struct PodController {
    /// Empty for the core group.
    pub group: &'static str,
    /// Such as `Deployment`.
    pub kind: &'static str,
    /// The keys that lead to the template, which has `metadata` and `spec` like a Pod.
    pub template: &'static [&'static str],
}

/// Where every controller but a CronJob has its template, a custom one included.
pub const USUAL_TEMPLATE: &[&str] = &["spec", "template"];

const fn controller(group: &'static str, kind: &'static str) -> PodController {
    PodController { group, kind, template: USUAL_TEMPLATE }
}

/// Those for which a rule about Pods can be rewritten.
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

/// As [`as_pod`], with the controller's name where the template has none. That is how CEL sees it.
pub fn as_named_pod<'a>(
    arena: &'a Arena,
    object: Json<'a>,
    template: &[&str],
    namespace: &'a str,
) -> Json<'a> {
    let pod = as_pod(arena, object, template, namespace);
    if pod.is(object) || pod.at("metadata").get("name").is_some() {
        return pod;
    }
    let name = object.at("metadata").get("name");
    name.map_or(pod, |name| pod.with_path(arena, &["metadata", "name"], name))
}

/// A controller whose template has the namespace that its Pods will have.
pub fn with_template_namespace<'a>(
    arena: &'a Arena,
    object: Json<'a>,
    template: &[&'a str],
    namespace: &'a str,
) -> Json<'a> {
    let keys = [template, &["metadata", "namespace"]].concat();
    object.with_path(arena, &keys, Json::String(namespace))
}
