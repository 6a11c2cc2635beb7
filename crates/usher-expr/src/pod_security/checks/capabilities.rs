//! The Linux capabilities that containers add and drop.

use super::super::pod::{Part, Pod};
use super::super::violation::{Findings, Found};

/// What container runtimes grant by default, less `NET_RAW`.
pub const DEFAULT_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

fn listed<'a>(pod: &Pod<'a>, container: &Part<'a>, key: &str) -> impl Iterator<Item = &'a str> {
    pod.list(pod.map(container.security, "capabilities"), key).iter().map(|name| name.text())
}

/// The names in order, each once, if there are any.
fn set<'a>(names: impl Iterator<Item = &'a str>) -> Option<Found> {
    let mut names: Vec<_> = names.map(str::to_owned).collect();
    names.sort_unstable();
    names.dedup();
    (!names.is_empty()).then_some(Found::Values(names))
}

fn add_only(allowed: &[&str], pod: &Pod<'_>, findings: &mut Findings) {
    for container in &pod.containers {
        if let Some(found) = set(listed(pod, container, "add").filter(|it| !allowed.contains(it))) {
            findings.add(container, "securityContext.capabilities.add", found);
        }
    }
}

/// `capabilities.add` holds defaults only.
pub fn baseline(pod: &Pod<'_>, findings: &mut Findings) {
    add_only(&DEFAULT_CAPABILITIES, pod, findings);
}

/// `capabilities.drop` holds `ALL`, and `capabilities.add` holds `NET_BIND_SERVICE` at most.
pub fn restricted(pod: &Pod<'_>, findings: &mut Findings) {
    if pod.is_exempt_as_windows() {
        return;
    }
    for container in &pod.containers {
        if !listed(pod, container, "drop").any(|name| name == "ALL") {
            let found = set(listed(pod, container, "drop")).unwrap_or(Found::Nothing);
            findings.add(container, "securityContext.capabilities.drop", found);
        }
    }
    add_only(&["NET_BIND_SERVICE"], pod, findings);
}
