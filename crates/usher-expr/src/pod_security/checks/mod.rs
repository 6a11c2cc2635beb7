//! The registry of checks. Each says in its own comment what it reads and what it allows.

pub(super) mod capabilities;
pub(super) mod host;
mod privileges;
mod profiles;
pub(super) mod volumes;

use super::pod::Pod;
use super::violation::{Findings, Violation};

/// The least strict profile that has a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Baseline,
    Restricted,
}

/// One check of the Pod Security Standards.
#[derive(Debug)]
pub struct Check {
    /// Kubernetes' name for it.
    pub id: &'static str,
    pub level: Level,
    /// The name by which a policy excludes it, if Kyverno has one.
    pub control: Option<&'static str>,
    pub reason: &'static str,
    inspect: fn(&Pod<'_>, &mut Findings),
}

/// In the order of Kyverno's messages.
pub static CHECKS: [Check; 18] = [
    Check {
        id: "allowPrivilegeEscalation",
        level: Level::Restricted,
        control: Some("Privilege Escalation"),
        reason: "allowPrivilegeEscalation != false",
        inspect: privileges::escalation,
    },
    Check {
        id: "appArmorProfile",
        level: Level::Baseline,
        control: Some("AppArmor"),
        reason: "forbidden AppArmor profile",
        inspect: profiles::app_armor,
    },
    Check {
        id: "capabilities_baseline",
        level: Level::Baseline,
        control: Some("Capabilities"),
        reason: "non-default capabilities",
        inspect: capabilities::baseline,
    },
    Check {
        id: "capabilities_restricted",
        level: Level::Restricted,
        control: Some("Capabilities"),
        reason: "unrestricted capabilities",
        inspect: capabilities::restricted,
    },
    Check {
        id: "hostNamespaces",
        level: Level::Baseline,
        control: Some("Host Namespaces"),
        reason: "host namespaces",
        inspect: host::namespaces,
    },
    Check {
        id: "hostPathVolumes",
        level: Level::Baseline,
        control: Some("HostPath Volumes"),
        reason: "hostPath volumes",
        inspect: volumes::host_paths,
    },
    Check {
        id: "hostPorts",
        level: Level::Baseline,
        control: Some("Host Ports"),
        reason: "hostPort",
        inspect: host::ports,
    },
    Check {
        id: "hostProbesAndHostLifecycle",
        level: Level::Baseline,
        control: None,
        reason: host::PROBE_REASON,
        inspect: host::probes,
    },
    Check {
        id: "privileged",
        level: Level::Baseline,
        control: Some("Privileged Containers"),
        reason: "privileged",
        inspect: privileges::privileged,
    },
    Check {
        id: "procMount",
        level: Level::Baseline,
        control: Some("/proc Mount Type"),
        reason: "procMount",
        inspect: privileges::proc_mount,
    },
    Check {
        id: "restrictedVolumes",
        level: Level::Restricted,
        control: Some("Volume Types"),
        reason: "restricted volume types",
        inspect: volumes::types,
    },
    Check {
        id: "runAsNonRoot",
        level: Level::Restricted,
        control: Some("Running as Non-root"),
        reason: "runAsNonRoot != true",
        inspect: privileges::non_root,
    },
    Check {
        id: "runAsUser",
        level: Level::Restricted,
        control: Some("Running as Non-root user"),
        reason: "runAsUser=0",
        inspect: privileges::user,
    },
    Check {
        id: "seLinuxOptions",
        level: Level::Baseline,
        control: Some("SELinux"),
        reason: "seLinuxOptions",
        inspect: profiles::se_linux,
    },
    Check {
        id: "seccompProfile_baseline",
        level: Level::Baseline,
        control: Some("Seccomp"),
        reason: "seccompProfile",
        inspect: profiles::seccomp_baseline,
    },
    Check {
        id: "seccompProfile_restricted",
        level: Level::Restricted,
        control: Some("Seccomp"),
        reason: "seccompProfile",
        inspect: profiles::seccomp_restricted,
    },
    Check {
        id: "sysctls",
        level: Level::Baseline,
        control: Some("Sysctls"),
        reason: "forbidden sysctls",
        inspect: host::sysctls,
    },
    Check {
        id: "windowsHostProcess",
        level: Level::Baseline,
        control: Some("HostProcess"),
        reason: "hostProcess",
        inspect: host::process,
    },
];

impl Check {
    pub fn run(&'static self, pod: &Pod<'_>) -> Option<Violation> {
        let mut findings = Findings::default();
        (self.inspect)(pod, &mut findings);
        let Findings { faults, reason } = findings;
        let reason = reason.or((!faults.is_empty()).then_some(self.reason))?;
        pod.afford(faults.iter().flat_map(|fault| fault.found.values()).map(String::len).sum());
        let mut places = Vec::from_iter(faults.iter().filter_map(|fault| fault.place));
        places.dedup();
        Some(Violation { check: self, reason, faults, places })
    }
}
