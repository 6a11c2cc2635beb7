//! What a Pod shares with its node, or changes there.

use super::super::pod::Pod;
use super::super::violation::Findings;

pub const PROBE_REASON: &str = "probe or lifecycle host";

/// The sysctls that are confined to a Pod, and the version that allows each.
pub const SAFE_SYSCTLS: [(&str, u32); 12] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
];

/// `hostNetwork`, `hostPID` and `hostIPC` are not true.
pub fn namespaces(pod: &Pod<'_>, findings: &mut Findings) {
    for key in ["hostNetwork", "hostPID", "hostIPC"] {
        if pod.flag(pod.spec.json, key) == Some(true) {
            findings.forbid(&pod.spec, key, true);
        }
    }
}

/// `ports[*].hostPort` is absent or 0.
pub fn ports(pod: &Pod<'_>, findings: &mut Findings) {
    for container in &pod.containers {
        for (index, port) in pod.list(container.json, "ports").iter().enumerate() {
            if let Some(number) = pod.integer(*port, "hostPort").filter(|number| *number != 0) {
                findings.forbid(container, format_args!("ports[{index}].hostPort"), number);
            }
        }
    }
}

/// No probe or lifecycle handler sets `httpGet.host` or `tcpSocket.host`. Kyverno names no field.
pub fn probes(pod: &Pod<'_>, findings: &mut Findings) {
    let has_host = |parent, key| {
        let handler = pod.map(parent, key);
        ["httpGet", "tcpSocket"]
            .iter()
            .any(|protocol| !pod.text(pod.map(handler, protocol), "host").is_empty())
    };
    for container in &pod.containers {
        let lifecycle = pod.map(container.json, "lifecycle");
        let probes = ["livenessProbe", "readinessProbe", "startupProbe"];
        if probes.into_iter().any(|key| has_host(container.json, key))
            || ["postStart", "preStop"].into_iter().any(|key| has_host(lifecycle, key))
        {
            findings.reason = Some(PROBE_REASON);
        }
    }
}

/// `securityContext.sysctls[*].name` is a safe one.
pub fn sysctls(pod: &Pod<'_>, findings: &mut Findings) {
    for (index, sysctl) in pod.list(pod.spec.security, "sysctls").iter().enumerate() {
        let name = pod.text(*sysctl, "name");
        if !SAFE_SYSCTLS.iter().any(|(safe, since)| *safe == name && pod.version >= *since) {
            findings.forbid(&pod.spec, format_args!("securityContext.sysctls[{index}].name"), name);
        }
    }
}

/// `windowsOptions.hostProcess` is not true.
pub fn process(pod: &Pod<'_>, findings: &mut Findings) {
    for part in pod.parts() {
        if pod.flag(pod.map(part.security, "windowsOptions"), "hostProcess") == Some(true) {
            findings.forbid(part, "securityContext.windowsOptions.hostProcess", true);
        }
    }
}
