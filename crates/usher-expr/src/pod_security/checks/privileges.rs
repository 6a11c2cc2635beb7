//! Who a container runs as, and what it may become.

use super::super::pod::Pod;
use super::super::violation::Findings;

/// `privileged` is not true.
pub fn privileged(pod: &Pod<'_>, findings: &mut Findings) {
    for container in &pod.containers {
        if pod.flag(container.security, "privileged") == Some(true) {
            findings.forbid(container, "securityContext.privileged", true);
        }
    }
}

/// `allowPrivilegeEscalation` is false.
pub fn escalation(pod: &Pod<'_>, findings: &mut Findings) {
    const FIELD: &str = "securityContext.allowPrivilegeEscalation";
    if pod.is_exempt_as_windows() {
        return;
    }
    for container in &pod.containers {
        match pod.flag(container.security, "allowPrivilegeEscalation") {
            Some(false) => {}
            Some(true) => findings.forbid(container, FIELD, true),
            None if container.security.is_null() => findings.require(container, FIELD),
            None => findings.forbid(container, FIELD, "nil"),
        }
    }
}

/// `procMount` is absent or `Default`.
pub fn proc_mount(pod: &Pod<'_>, findings: &mut Findings) {
    for container in &pod.containers {
        if let Some(kind) =
            pod.string(container.security, "procMount").filter(|it| *it != "Default")
        {
            findings.forbid(container, "securityContext.procMount", kind);
        }
    }
}

/// `runAsNonRoot` is nowhere false, and is true for the Pod or for every container.
pub fn non_root(pod: &Pod<'_>, findings: &mut Findings) {
    const FIELD: &str = "securityContext.runAsNonRoot";
    let setting = |security| pod.flag(security, "runAsNonRoot");
    for part in pod.parts().filter(|part| setting(part.security) == Some(false)) {
        findings.forbid(part, FIELD, false);
    }
    if setting(pod.spec.security) != Some(true) {
        for container in pod.containers.iter().filter(|it| setting(it.security).is_none()) {
            findings.require(container, FIELD);
        }
    }
}

/// `runAsUser` is not 0.
pub fn user(pod: &Pod<'_>, findings: &mut Findings) {
    for part in pod.parts().filter(|part| pod.integer(part.security, "runAsUser") == Some(0)) {
        findings.forbid(part, "securityContext.runAsUser", 0);
    }
}
