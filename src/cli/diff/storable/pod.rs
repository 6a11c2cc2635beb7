//! The rules between the fields of a Pod, of its controllers, and of a few other types.

use foldhash::HashSet;
use serde_json::{Map, Value, json};

use super::formats::amount;
use super::{at, member, require, set, set_if_absent};
use crate::cli::simulation::template_path;

const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];
const HANDLERS: [&str; 4] = ["lifecycle", "livenessProbe", "readinessProbe", "startupProbe"];
const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";

fn items<'v>(value: &'v Value, key: &str) -> impl Iterator<Item = &'v Value> + Clone + use<'v> {
    value.get(key).and_then(Value::as_array).into_iter().flatten()
}

fn items_mut<'v>(value: &'v mut Value, key: &str) -> impl Iterator<Item = &'v mut Value> + use<'v> {
    value.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

fn containers(spec: &Value) -> impl Iterator<Item = &Value> + Clone {
    CONTAINER_LISTS.iter().flat_map(|key| items(spec, key))
}

fn are_distinct<T: std::hash::Hash + Eq>(mut all: impl Iterator<Item = T>) -> Option<()> {
    let mut seen = HashSet::default();
    require(all.all(|it| seen.insert(it)))
}

/// Gives the items that need names of their own `a`, `b` and so on.
pub fn name_items(of_type: &str, members: &mut Map<String, Value>) {
    let groups: &[&[&str]] = match of_type {
        "PodSpec" => &[&CONTAINER_LISTS, &["volumes"]],
        "ServiceSpec"
            if members.get("ports").and_then(Value::as_array).is_some_and(|it| it.len() > 1) =>
        {
            &[&["ports"]]
        }
        _ => &[],
    };
    for lists in groups {
        let mut names = ('a'..='z').map(String::from);
        for key in *lists {
            for item in members.get_mut(*key).and_then(Value::as_array_mut).into_iter().flatten() {
                set_if_absent(item, "name", names.next().unwrap_or_default());
            }
        }
    }
}

/// What is left to do for a value of a type whose fields are complete.
pub fn complete_type(of_type: &str, value: &mut Value) -> Option<()> {
    let has = |key: &str| value.get(key).is_some();
    match of_type {
        "PodSpec" => complete_spec(value),
        "Container" => check_container(value),
        "ResourceRequirements" => check_resources(value),
        "Volume" => require(value.as_object()?.len() <= 2),
        "SeccompProfile" | "AppArmorProfile" if at(value, "/type") == "Localhost" => {
            set_if_absent(value, "localhostProfile", "a")
        }
        "SeccompProfile" | "AppArmorProfile" => require(!has("localhostProfile")),
        "Toleration" if has("tolerationSeconds") && at(value, "/effect") != "NoExecute" => None,
        "Toleration" if at(value, "/operator") == "Exists" => require(!has("value")),
        "Toleration" => set_if_absent(value, "key", "a"),
        "DeploymentStrategy" => require(at(value, "/type") != "Recreate" || !has("rollingUpdate")),
        "PersistentVolumeClaimSpec" | "PersistentVolumeSpec" => require(
            items(value, "accessModes").count() == 1
                || items(value, "accessModes").all(|it| it != "ReadWriteOncePod"),
        ),
        "NodeSpec" => are_distinct(items(value, "taints").map(|it| at(it, "/key"))),
        "NetworkPolicySpec" => are_distinct(items(value, "policyTypes")),
        "ServiceSpec" => {
            are_distinct(items(value, "ports").map(|it| at(it, "/port")))?;
            are_distinct(items(value, "ports").map(|it| at(it, "/name")))?;
            are_distinct(items(value, "ports").filter_map(|it| it.get("nodePort")))?;
            if items(value, "ports").any(|it| it.get("nodePort").is_some()) {
                set_if_absent(value, "type", "NodePort")?;
                require(at(value, "/type") == "NodePort" || at(value, "/type") == "LoadBalancer")
            } else if at(value, "/type") == "ExternalName" {
                set_if_absent(value, "externalName", "a")
            } else {
                Some(())
            }
        }
        "Subject" if at(value, "/kind") == "ServiceAccount" => {
            require(super::formats::has_format("subdomain", at(value, "/name")))?;
            set_if_absent(value, "namespace", "default")
        }
        _ => Some(()),
    }
}

fn check_resources(resources: &Value) -> Option<()> {
    let of = |key| resources.get(key).and_then(Value::as_object).into_iter().flatten();
    for (name, limit) in of("limits") {
        require(!name.contains('/') || amount(limit)?.fract() == 0.0)?;
    }
    of("requests").try_for_each(|(name, request)| {
        let limit = at(resources, "/limits").get(name).and_then(amount);
        require(if name.contains('/') {
            limit == amount(request)
        } else {
            limit.is_none_or(|it| amount(request) <= Some(it))
        })
    })
}

fn check_container(container: &Value) -> Option<()> {
    let context = at(container, "/securityContext");
    let escalates = at(context, "/privileged") == true
        || items(at(context, "/capabilities"), "add").any(|it| it == "CAP_SYS_ADMIN");
    require(!escalates || at(context, "/allowPrivilegeEscalation") != false)?;
    are_distinct(items(container, "ports").filter_map(|it| it.get("name")))?;
    are_distinct(items(container, "volumeMounts").map(|it| at(it, "/mountPath")))
}

fn complete_spec(spec: &mut Value) -> Option<()> {
    are_distinct(containers(spec).map(|it| at(it, "/name")))?;
    are_distinct(items(spec, "volumes").map(|it| at(it, "/name")))?;
    are_distinct(items(at(spec, "/securityContext"), "sysctls").map(|it| at(it, "/name")))?;
    are_distinct(items(spec, "topologySpreadConstraints").map(|it| at(it, "/topologyKey")))?;
    let lacks =
        |container: &Value, keys: &[&str]| keys.iter().all(|key| container.get(key).is_none());
    require(items(spec, "containers").all(|it| lacks(it, &["restartPolicy"])))?;
    require(
        items(spec, "initContainers")
            .all(|it| lacks(it, &HANDLERS) || !lacks(it, &["restartPolicy"])),
    )?;
    require(items(spec, "ephemeralContainers").all(|it| {
        lacks(it, &HANDLERS)
            && lacks(it, &["ports", "resources", "restartPolicy"])
            && items(it, "volumeMounts").all(|it| lacks(it, &["subPath"]))
    }))?;
    let mounted = Vec::from_iter(
        containers(spec).flat_map(|it| items(it, "volumeMounts")).map(|it| at(it, "/name").clone()),
    );
    for name in mounted {
        if items(spec, "volumes").all(|it| *at(it, "/name") != name) {
            set_if_absent(spec, "volumes", json!([]))?;
            member(spec, "volumes")?.as_array_mut()?.push(json!({"name": name}));
        }
    }
    complete_host_access(spec)
}

fn complete_host_access(spec: &mut Value) -> Option<()> {
    let host_process = |it: &Value| at(it, "/securityContext/windowsOptions/hostProcess").as_bool();
    let of_pod = host_process(spec);
    require(
        containers(spec).all(|it| of_pod.zip(host_process(it)).is_none_or(|(pod, own)| pod == own)),
    )?;
    if containers(spec).any(|it| host_process(it).or(of_pod) == Some(true)) {
        require(containers(spec).all(|it| host_process(it).or(of_pod) == Some(true)))?;
        set(spec, "hostNetwork", true)?;
    }
    if containers(spec).any(|it| at(it, "/securityContext/procMount") == "Unmasked") {
        set(spec, "hostUsers", false)?;
    }
    let is_on = |key| at(spec, key) == true;
    require(
        at(spec, "/hostUsers") != false
            || !["/hostNetwork", "/hostPID", "/hostIPC"].into_iter().any(is_on),
    )?;
    require(!is_on("/hostPID") || !is_on("/shareProcessNamespace"))?;
    require(
        items(at(spec, "/securityContext"), "sysctls").count() == 0
            || !is_on("/hostNetwork") && !is_on("/hostIPC"),
    )?;
    if is_on("/hostNetwork") {
        for key in CONTAINER_LISTS {
            for port in items_mut(spec, key).flat_map(|it| items_mut(it, "ports")) {
                let number = port
                    .get("hostPort")
                    .filter(|it| **it != 0)
                    .or(port.get("containerPort"))?
                    .clone();
                set(port, "containerPort", number.clone())?;
                set(port, "hostPort", number)?;
            }
        }
    }
    are_distinct(
        containers(spec)
            .flat_map(|it| items(it, "ports"))
            .filter_map(|it| it.get("hostPort"))
            .filter(|it| **it != 0),
    )
}

/// The annotations that an API server reads itself.
fn check_annotations(template: &Value) -> Option<()> {
    let is_profile = |value: &str| {
        ["runtime/default", "unconfined"].contains(&value)
            || value
                .strip_prefix("localhost/")
                .is_some_and(|it| it.starts_with(char::is_alphanumeric))
    };
    at(template, "/metadata/annotations").as_object().into_iter().flatten().try_for_each(
        |(key, value)| {
            let container = key.strip_prefix(APP_ARMOR);
            require(container.is_none_or(|name| {
                containers(at(template, "/spec")).any(|it| at(it, "/name") == name)
            }))?;
            require(
                container.is_none() && !key.contains("seccomp.security.alpha")
                    || is_profile(value.as_str()?),
            )
        },
    )
}

/// Nothing is done for a kind that has no Pods.
pub fn complete_workload(kind: &str, object: &mut Value) -> Option<()> {
    let Some(path) = template_path(kind) else { return Some(()) };
    let template = path.iter().try_fold(&mut *object, |value, key| member(value, key))?;
    check_annotations(template)?;
    if kind == "Pod" {
        return Some(());
    }
    let spec = member(template, "spec")?;
    require(spec.get("ephemeralContainers").is_none())?;
    if kind.ends_with("Job") {
        set_if_absent(spec, "restartPolicy", "Never")?;
        return require(at(spec, "/restartPolicy") != "Always");
    }
    require(
        spec.get("activeDeadlineSeconds").is_none()
            && spec.get("restartPolicy").is_none_or(|it| it == "Always"),
    )?;
    let labels = member(member(template, "metadata")?, "labels")?;
    if labels.as_object().is_none_or(Map::is_empty) {
        *labels = json!({"app": "a"});
    }
    let selector = if kind == "ReplicationController" {
        labels.clone()
    } else {
        json!({"matchLabels": labels})
    };
    let claims = object.pointer_mut("/spec/volumeClaimTemplates").and_then(Value::as_array_mut);
    for (position, claim) in claims.into_iter().flatten().enumerate() {
        set(member(claim, "metadata")?, "name", format!("claim-{position}"))?;
    }
    set(member(object, "spec")?, "selector", selector)
}
