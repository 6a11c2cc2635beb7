//! The defaults that depend on other fields. The constant ones of the same type are already there.

use usher_core::json::Json::{self, Array, Bool, Int, Object as Map, String as Text};
use usher_core::json::MemberIndex;

use super::constants::RBAC_GROUP;
use super::{Object, pod_resources};

pub(super) fn add(name: &str, object: &mut Object<'_>) {
    match name {
        "core.v1.Pod" => pod(object),
        "core.v1.PodSpec" => {
            object.default("serviceAccountName", object.at("serviceAccount"));
            if object.has("serviceAccountName") {
                object.set("serviceAccount", object.at("serviceAccountName"));
            }
        }
        "core.v1.Container" | "core.v1.EphemeralContainer" => {
            object.default("imagePullPolicy", pull_policy(object.at("image").text()));
        }
        "core.v1.ImageVolumeSource" => {
            object.default("pullPolicy", pull_policy(object.at("reference").text()));
        }
        "core.v1.Volume" if object.json.members().iter().all(|(key, _)| *key == "name") => {
            object.set("emptyDir", Map(&[]));
        }
        "core.v1.ServiceSpec" => service(object),
        "core.v1.ServicePort" if matches!(object.at("targetPort"), Int(0) | Text("")) => {
            object.set("targetPort", object.at("port"));
        }
        "core.v1.LimitRangeItem" if object.at("type").text() == "Container" => {
            fill_resources(object, "default", "max");
            fill_resources(object, "defaultRequest", "default");
            fill_resources(object, "defaultRequest", "min");
        }
        "core.v1.NodeStatus" => object.default("allocatable", object.at("capacity")),
        "core.v1.ReplicationController" => {
            let labels = object.at("spec.template.metadata.labels");
            object.default("spec.selector", labels);
            object.default("metadata.labels", labels);
        }
        "apps.v1.DeploymentStrategy" if object.at("type").text() == "RollingUpdate" => {
            object.default("rollingUpdate.maxUnavailable", Text("25%"));
            object.default("rollingUpdate.maxSurge", Text("25%"));
        }
        "apps.v1.DaemonSetUpdateStrategy" if object.at("type").text() == "RollingUpdate" => {
            object.default("rollingUpdate.maxUnavailable", Int(1));
            object.default("rollingUpdate.maxSurge", Int(0));
        }
        "apps.v1.StatefulSetUpdateStrategy" => stateful_set_strategy(object),
        "apps.v1.StatefulSetSpec" => object.for_each("volumeClaimTemplates", |claim| {
            claim.set("apiVersion", Text("v1"));
            claim.set("kind", Text("PersistentVolumeClaim"));
        }),
        "batch.v1.Job" => job(object),
        "autoscaling.v1.HorizontalPodAutoscalerSpec" => {
            object.default("targetCPUUtilizationPercentage", Int(80));
        }
        "autoscaling.v2.HorizontalPodAutoscalerSpec" => autoscaler(object),
        "networking.v1.NetworkPolicySpec" if object.has("egress") => {
            object.default("policyTypes", Array(&[Text("Ingress"), Text("Egress")]));
        }
        "networking.v1.NetworkPolicySpec" => {
            object.default("policyTypes", Array(&[Text("Ingress")]));
        }
        "rbac.v1.Subject" if matches!(object.at("kind").text(), "User" | "Group") => {
            object.default("apiGroup", Text(RBAC_GROUP));
        }
        "flowcontrol.v1.FlowSchemaSpec" => object.replace_zero("matchingPrecedence", 1000),
        "flowcontrol.v1.QueuingConfiguration" => {
            object.replace_zero("queues", 64);
            object.replace_zero("handSize", 8);
            object.replace_zero("queueLengthLimit", 50);
        }
        "resource.v1.ExactDeviceRequest" | "resource.v1.DeviceSubRequest"
            if object.at("allocationMode").text() == "ExactCount" =>
        {
            object.default("count", Int(1));
        }
        _ => {}
    }
}

/// An image with neither tag nor digest has the tag `latest`. One that is no reference has no tag.
fn pull_policy(image: &str) -> Json<'static> {
    let name = image.split('@').next().unwrap_or_default();
    let last_segment = name.rsplit('/').next().unwrap_or_default();
    let (repository, is_latest) = match last_segment.split_once(':') {
        Some((repository, tag)) => (repository, tag == "latest"),
        None => (last_segment, name == image),
    };
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
    let is_reference = !repository.is_empty() && repository.chars().all(is_allowed);
    Text(if is_latest && is_reference { "Always" } else { "IfNotPresent" })
}

/// Gives the resources at `path` each amount of `source` that they lack.
fn fill_resources(object: &mut Object<'_>, path: &'static str, source: &str) {
    let mut amounts = object.at(path).members().to_vec();
    let known = MemberIndex::new(object.at(path).members());
    amounts.extend(object.at(source).members().iter().filter(|(key, _)| known.get(key).is_none()));
    if !amounts.is_empty() {
        object.set(path, Json::object(object.arena, &amounts));
    }
}

/// What a Pod gets and a template does not.
fn pod(pod: &mut Object<'_>) {
    let has_host_network = pod.at("spec.hostNetwork") == Bool(true);
    for containers in ["spec.containers", "spec.initContainers"] {
        pod.for_each(containers, |container| {
            fill_resources(container, "resources.requests", "resources.limits");
            if has_host_network {
                container
                    .for_each("ports", |port| port.default("hostPort", port.at("containerPort")));
            }
        });
    }
    pod_resources::add(pod);
}

fn service(spec: &mut Object<'_>) {
    match spec.at("sessionAffinity").text() {
        "None" => spec.remove("sessionAffinityConfig"),
        "ClientIP" => spec.default("sessionAffinityConfig.clientIP.timeoutSeconds", Int(10_800)),
        _ => {}
    }
    let kind = spec.at("type").text();
    let is_external = matches!(kind, "NodePort" | "LoadBalancer")
        || kind == "ClusterIP" && spec.has("externalIPs");
    if is_external {
        spec.default("externalTrafficPolicy", Text("Cluster"));
    }
    if kind != "ExternalName" {
        spec.default("internalTrafficPolicy", Text("Cluster"));
    }
    if kind == "LoadBalancer" {
        spec.default("allocateLoadBalancerNodePorts", Bool(true));
    }
}

fn stateful_set_strategy(strategy: &mut Object<'_>) {
    if !strategy.has("type") {
        strategy.set("type", Text("RollingUpdate"));
        strategy.default("rollingUpdate", Map(&[]));
    }
    if strategy.at("type").text() == "RollingUpdate" && strategy.has("rollingUpdate") {
        strategy.default("rollingUpdate.partition", Int(0));
    }
}

/// What a Job gets and the template of a CronJob does not.
fn job(job: &mut Object<'_>) {
    if !job.has("spec.parallelism") {
        job.default("spec.completions", Int(1));
        job.set("spec.parallelism", Int(1));
    }
    let retries = if job.has("spec.backoffLimitPerIndex") { i32::MAX } else { 6 };
    job.default("spec.backoffLimit", Int(retries.into()));
    let replaces = if job.has("spec.podFailurePolicy") { "Failed" } else { "TerminatingOrFailed" };
    job.default("spec.podReplacementPolicy", Text(replaces));
    job.default("metadata.labels", job.at("spec.template.metadata.labels"));
}

fn autoscaler(spec: &mut Object<'_>) {
    const TARGET: Json = Map(&[("type", Text("Utilization")), ("averageUtilization", Int(80))]);
    const CPU: Json = Map(&[("name", Text("cpu")), ("target", TARGET)]);
    const PERIOD: (&str, Json) = ("periodSeconds", Int(15));
    const FOUR_PODS: Json = Map(&[("type", Text("Pods")), ("value", Int(4)), PERIOD]);
    const ALL_PODS: Json = Map(&[("type", Text("Percent")), ("value", Int(100)), PERIOD]);

    spec.default("metrics", Array(&[Map(&[("type", Text("Resource")), ("resource", CPU)])]));
    if spec.has("behavior") {
        spec.default("behavior.scaleUp.stabilizationWindowSeconds", Int(0));
        spec.default("behavior.scaleUp.selectPolicy", Text("Max"));
        spec.default("behavior.scaleUp.policies", Array(&[FOUR_PODS, ALL_PODS]));
        spec.default("behavior.scaleDown.selectPolicy", Text("Max"));
        spec.default("behavior.scaleDown.policies", Array(&[ALL_PODS]));
    }
}
