//! `validate.podSecurity`, as one validation for each control of the Pod Security Standards.

use usher_core::json::Json;
use usher_expr::pod_security::{DEFAULT_CAPABILITIES, RESTRICTED_VOLUMES, SAFE_SYSCTLS};

use super::cel::{Cel, EMPTY_LIST, EMPTY_MAP, FALSE, TRUE, all, any, concatenation, literal};
use super::image_parts::LISTS;
use super::scope::Scope;
use super::validate::Validation;
use super::value::Value;
use super::wildcard::any_pattern_matches;
use super::{BY_HAND, Converted, refuse};

/// The first version that has seccomp profiles as fields, and the first that exempts Windows.
const WITH_SECCOMP: u32 = 19;
const WITH_WINDOWS: u32 = 25;
const WITH_ENGINE_TYPE: u32 = 31;

/// What one check asks of the Pod, and of each container.
struct Control {
    /// By which a rule excludes it.
    name: &'static str,
    message: &'static str,
    of_pod: Cel,
    of_container: Cel,
}

fn security(part: &Value, keys: &[&str]) -> Value {
    part.field("securityContext").path(keys)
}

fn is_one_of(value: &Value, words: &[&str]) -> Cel {
    value.or(literal("")).among(literal(words))
}

fn is_confined(part: &Value, profile: &str) -> Cel {
    is_one_of(&security(part, &[profile, "type"]), &["", "RuntimeDefault", "Localhost"])
}

fn adds_only(container: &Value, allowed: &[&str]) -> Cel {
    security(container, &["capabilities", "add"])
        .or(EMPTY_LIST)
        .each("all", |it| it.among(literal(allowed)))
}

fn baseline(pod: &Value, container: &Value, version: u32) -> Vec<Control> {
    let spec = &pod.field("spec");
    let control =
        |name, message, of_pod, of_container| Control { name, message, of_pod, of_container };
    let of_both = |name, message, test: &dyn Fn(&Value) -> Cel| {
        control(name, message, test(spec), test(container))
    };
    let annotations = pod.path(&["metadata", "annotations"]);
    let annotated = annotations.or(EMPTY_MAP).each("all", |key| {
        let is_profile = key
            .clone()
            .method("startsWith", [literal("container.apparmor.security.beta.kubernetes.io/")]);
        !is_profile
            | any_pattern_matches(
                &["", "runtime/default", "localhost/*"],
                &annotations.get.clone().at(key, false),
            )
    });
    let mut types = vec!["", "container_t", "container_init_t", "container_kvm_t"];
    types.extend((version >= WITH_ENGINE_TYPE).then_some("container_engine_t"));
    let options = |part: &Value, key| security(part, &["seLinuxOptions", key]);
    let sysctls = Vec::from_iter(
        SAFE_SYSCTLS.iter().filter(|(_, since)| version >= *since).map(|(name, _)| *name),
    );
    let handlers = [
        &["livenessProbe"][..],
        &["readinessProbe"],
        &["startupProbe"],
        &["lifecycle", "postStart"],
        &["lifecycle", "preStop"],
    ];
    let hosts = handlers.iter().flat_map(|keys| {
        ["httpGet", "tcpSocket"]
            .map(|it| is_one_of(&container.path(keys).path(&[it, "host"]), &[""]))
    });
    vec![
        control(
            "Host Namespaces",
            "Host namespaces are forbidden.",
            !any(["hostNetwork", "hostPID", "hostIPC"].map(|key| spec.field(key).or(FALSE))),
            TRUE,
        ),
        control(
            "Privileged Containers",
            "Privileged containers are forbidden.",
            TRUE,
            !security(container, &["privileged"]).or(FALSE),
        ),
        control(
            "Capabilities",
            "Only the default capabilities may be added.",
            TRUE,
            adds_only(container, &DEFAULT_CAPABILITIES),
        ),
        control(
            "HostPath Volumes",
            "HostPath volumes are forbidden.",
            spec.field("volumes").or(EMPTY_LIST).each("all", |it| !it.has(literal("hostPath"))),
            TRUE,
        ),
        control(
            "Host Ports",
            "Host ports are forbidden.",
            TRUE,
            container.field("ports").or(EMPTY_LIST).each("all", |it| {
                it.at(literal("hostPort"), true).method("orValue", [literal(0)]).equals(literal(0))
            }),
        ),
        control("", "Probes and lifecycle hooks may not name a host.", TRUE, all(hosts)),
        of_both("HostProcess", "Windows host processes are forbidden.", &|it| {
            !security(it, &["windowsOptions", "hostProcess"]).or(FALSE)
        }),
        control(
            "AppArmor",
            "An AppArmor profile must be RuntimeDefault or Localhost.",
            is_confined(spec, "appArmorProfile") & annotated,
            is_confined(container, "appArmorProfile"),
        ),
        of_both(
            "SELinux",
            "SELinux options may set no user, no role, and only a container's type.",
            &|it| {
                is_one_of(&options(it, "type"), &types)
                    & is_one_of(&options(it, "user"), &[""])
                    & is_one_of(&options(it, "role"), &[""])
            },
        ),
        control(
            "/proc Mount Type",
            "The proc mount type must be Default.",
            TRUE,
            security(container, &["procMount"]).or(literal("Default")).equals(literal("Default")),
        ),
        of_both("Seccomp", "A seccomp profile must be RuntimeDefault or Localhost.", &|it| {
            is_confined(it, "seccompProfile")
        }),
        control(
            "Sysctls",
            "Only safe sysctls are allowed.",
            security(spec, &["sysctls"])
                .or(EMPTY_LIST)
                .each("all", |it| it.field("name").among(literal(sysctls))),
            TRUE,
        ),
    ]
}

fn restricted(pod: &Value, container: &Value, version: u32) -> Vec<Control> {
    let spec = &pod.field("spec");
    let control =
        |name, message, of_pod, of_container| Control { name, message, of_pod, of_container };
    let is_windows =
        || literal(version >= WITH_WINDOWS) & is_one_of(&spec.path(&["os", "name"]), &["windows"]);
    let volumes = spec
        .field("volumes")
        .or(EMPTY_LIST)
        .each("all", |volume| volume.each("exists", |key| key.among(literal(RESTRICTED_VOLUMES))));
    let drops_all =
        literal("ALL").among(security(container, &["capabilities", "drop"]).or(EMPTY_LIST));
    let non_root = |part| security(part, &["runAsNonRoot"]);
    let is_not_zero =
        |part| security(part, &["runAsUser"]).or(literal(1)).compare("!=", literal(0));
    let has_profile = |part| security(part, &["seccompProfile"]).present;
    vec![
        control("Volume Types", "This type of volume is forbidden.", volumes, TRUE),
        control(
            "Privilege Escalation",
            "allowPrivilegeEscalation must be false.",
            TRUE,
            is_windows() | !security(container, &["allowPrivilegeEscalation"]).or(TRUE),
        ),
        control(
            "Running as Non-root",
            "runAsNonRoot must be true.",
            non_root(spec).or(TRUE),
            non_root(container).or(non_root(spec).or(FALSE)),
        ),
        control(
            "Running as Non-root user",
            "runAsUser must not be 0.",
            is_not_zero(spec),
            is_not_zero(container),
        ),
        control(
            "Seccomp",
            "The Pod or each container needs a seccomp profile.",
            TRUE,
            is_windows() | has_profile(spec) | has_profile(container),
        ),
        control(
            "Capabilities",
            "Containers must drop ALL capabilities, and may add only NET_BIND_SERVICE.",
            TRUE,
            is_windows() | drops_all & adds_only(container, &["NET_BIND_SERVICE"]),
        ),
    ]
}

impl Scope<'_> {
    /// `block` is the `podSecurity` of a rule, and `pod` has `metadata` and `spec`.
    pub fn pod_security(&self, block: Json<'_>, pod: &Value) -> Converted<Vec<Validation>> {
        let version = block
            .at("version")
            .text()
            .strip_prefix("v1.")
            .and_then(|it| it.parse().ok())
            .unwrap_or(u32::MAX);
        let exclusions = block.at("exclude").items();
        if version < WITH_SECCOMP {
            return refuse(
                "the standards before v1.19 read seccomp profiles from annotations",
                "Name a later version.",
            );
        } else if exclusions.iter().any(|it| !it.at("restrictedField").text().is_empty()) {
            return refuse(
                "an exclusion for some values of a restrictedField is not converted",
                BY_HAND,
            );
        }
        let containers = self.shared.variable(
            "containers",
            concatenation(LISTS.map(|key| pod.path(&["spec", key]).or(EMPTY_LIST))),
        );
        let container = &Value::new(Cel::item(), pod.path(&["spec", "containers"]).of_type.item());
        let mut controls = baseline(pod, container, version);
        controls.extend(
            restricted(pod, container, version)
                .into_iter()
                .filter(|_| block.at("level").text() != "baseline"),
        );
        let validation = |control: Control| {
            let images = Vec::from_iter(
                exclusions
                    .iter()
                    .filter(|it| it.at("controlName").text() == control.name)
                    .map(|it| it.at("images").items()),
            );
            let patterns =
                Vec::from_iter(images.iter().flat_map(|it| it.iter().map(|it| it.text())));
            let of_pod = literal(images.iter().any(|it| it.is_empty())) | control.of_pod;
            let of_container = any_pattern_matches(&patterns, &container.field("image").get)
                | control.of_container;
            Validation::new(
                of_pod & containers.clone().over("all", &container.get, of_container),
                literal(control.message),
            )
        };
        Ok(controls.into_iter().map(validation).collect())
    }
}
