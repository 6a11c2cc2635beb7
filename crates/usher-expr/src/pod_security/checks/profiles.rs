//! Confinement by AppArmor, SELinux and seccomp.

use super::super::pod::Pod;
use super::super::violation::Findings;

/// Forbids each `<profile>.type` but `RuntimeDefault` and `Localhost`.
fn confined(profile: &str, pod: &Pod<'_>, findings: &mut Findings) {
    for part in pod.parts() {
        let settings = pod.map(part.security, profile);
        let kind = pod.text(settings, "type");
        if !settings.is_null() && !matches!(kind, "RuntimeDefault" | "Localhost") {
            findings.forbid(part, format_args!("securityContext.{profile}.type"), kind);
        }
    }
}

fn is_confining(annotation: &str) -> bool {
    annotation == "runtime/default" || annotation.starts_with("localhost/")
}

/// `appArmorProfile.type` and the AppArmor annotations, where set, name the default or a local
/// profile.
pub fn app_armor(pod: &Pod<'_>, findings: &mut Findings) {
    confined("appArmorProfile", pod, findings);
    let fields = findings.faults.len();
    let mixed = findings.faults.windows(2).any(|pair| matches!(pair, [a, b] if a.found != b.found));
    pod.afford(pod.annotations.members().len());
    for (key, value) in pod.annotations.members() {
        if key.starts_with("container.apparmor.security.beta.kubernetes.io/")
            && !value.text().is_empty()
            && !is_confining(value.text())
        {
            findings.forbid_annotation(key, value.text());
        }
    }
    // Each annotation counts as a profile, and each distinct type.
    if mixed || findings.faults.len() - fields + fields.min(1) > 1 {
        findings.reason = Some("forbidden AppArmor profiles");
    }
}

/// `seLinuxOptions.type` is a container type, and `user` and `role` are not set.
pub fn se_linux(pod: &Pod<'_>, findings: &mut Findings) {
    for part in pod.parts() {
        let options = pod.map(part.security, "seLinuxOptions");
        for key in ["type", "user", "role"] {
            match (key, pod.text(options, key)) {
                (_, "") | ("type", "container_t" | "container_init_t" | "container_kvm_t") => {}
                ("type", "container_engine_t") if pod.version >= 31 => {}
                (_, value) => {
                    findings.forbid(
                        part,
                        format_args!("securityContext.seLinuxOptions.{key}"),
                        value,
                    );
                }
            }
        }
    }
}

/// `seccompProfile.type`, where set, is `RuntimeDefault` or `Localhost`. Before 1.19 the same is
/// asked of the seccomp annotations instead.
pub fn seccomp_baseline(pod: &Pod<'_>, findings: &mut Findings) {
    if pod.version >= 19 {
        return confined("seccompProfile", pod, findings);
    }
    for part in pod.parts().take_while(|_| pod.afford(pod.annotations.members().len())) {
        let key = match part.place {
            None => "seccomp.security.alpha.kubernetes.io/pod".to_owned(),
            Some(_) => format!(
                "container.seccomp.security.alpha.kubernetes.io/{}",
                pod.text(part.json, "name")
            ),
        };
        let value = pod.string(pod.annotations, &key);
        if let Some(value) = value.filter(|it| !is_confining(it) && *it != "docker/default") {
            findings.forbid_annotation(&key, value);
        }
    }
}

/// As the baseline, and the Pod or every container sets `seccompProfile`.
pub fn seccomp_restricted(pod: &Pod<'_>, findings: &mut Findings) {
    if pod.is_exempt_as_windows() {
        return;
    }
    confined("seccompProfile", pod, findings);
    let unset = |security| pod.map(security, "seccompProfile").is_null();
    if findings.faults.is_empty() && unset(pod.spec.security) {
        for container in pod.containers.iter().filter(|container| unset(container.security)) {
            findings.require(container, "securityContext.seccompProfile.type");
        }
    }
}
