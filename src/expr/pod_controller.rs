//! The built-in kinds that hold a Pod template, and where each holds it.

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
