//! Exclusions from a standard, in a rule or in a PolicyException.
//!
//! Kyverno runs a control again on a reduced Pod: the containers with matching images alone, or,
//! without `images`, the Pod with one blank container. Each fault there that the exclusion covers
//! cancels the first fault of the real Pod in the same field, whatever its value or index. The
//! same is done here, because verdicts depend on it.

use usher_core::budget::{Budget, Halt};
use usher_core::spec::{Field, Severity};

use super::checks::{CHECKS, Level};
use super::pod::Pod;
use super::violation::{Fault, Violation};
use crate::wildcard;

/// The controls that read containers alone, and those that read none.
const OF_CONTAINERS: [&str; 5] = [
    "Capabilities",
    "Privileged Containers",
    "Host Ports",
    "/proc Mount Type",
    "Privilege Escalation",
];
const OF_PODS: [&str; 4] = ["Host Namespaces", "HostPath Volumes", "Sysctls", "Volume Types"];

/// Excuses a control, perhaps only for some images, or for some values of a field.
#[derive(Debug)]
pub struct Exclusion {
    /// `None` for a name that is no control.
    control: Option<&'static str>,
    images: Vec<String>,
    /// With `*` for each number. Empty for every field.
    field: String,
    values: Vec<String>,
}

/// `path` with a `*` for each run of digits, even inside a name.
fn starred(path: &str) -> impl Iterator<Item = u8> {
    let runs = path.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.filter_map(<[u8]>::first).map(|byte| if byte.is_ascii_digit() { b'*' } else { *byte })
}

fn any_matches(patterns: &[String], text: &str, budget: &Budget<'_>) -> Result<bool, Halt> {
    budget.charge(patterns.iter().map(|pattern| wildcard::cost(pattern, text)).sum())?;
    Ok(patterns.iter().any(|pattern| wildcard::matches(pattern, text)))
}

impl Exclusion {
    /// Reads one item of `exclude` or `podSecurity`, and records its mistakes at `field`.
    pub fn compile(field: &Field<'_>) -> Self {
        field.only(&["controlName", "images", "restrictedField", "values"]);
        let mut controls: Vec<_> =
            CHECKS.iter().filter_map(|check| check.control).map(|it| (it, it)).collect();
        controls.dedup();
        let name = field.get("controlName");
        let control =
            (!name.required_string().is_empty()).then(|| name.one_of(&controls)).flatten();
        let strings =
            |key| field.get(key).strings().into_iter().map(str::to_owned).collect::<Vec<_>>();
        let images = strings("images");
        let values = strings("values");
        let path = field.get("restrictedField").string().unwrap_or_default();

        let refuse = |key, message: &str| field.get(key).report(Severity::Refused, message);
        if OF_CONTAINERS.contains(&name.json.text()) && images.is_empty() {
            refuse(
                "controlName",
                "exclude.images must be specified for the container level control",
            );
        } else if OF_PODS.contains(&name.json.text()) && !images.is_empty() {
            refuse("controlName", "exclude.images must not be specified for the pod level control");
        }
        match (path.is_empty(), values.is_empty()) {
            (false, true) => refuse("values", "values is required"),
            (true, false) => refuse("restrictedField", "restrictedField is required"),
            _ => {}
        }
        Self { control, images, field: path.to_owned(), values }
    }

    /// The lowest level that has a check of this control.
    pub(super) fn lowest_level(&self) -> Option<Level> {
        let control = Some(self.control?);
        CHECKS.iter().filter(|check| check.control == control).map(|check| check.level).min()
    }

    pub(super) fn apply(
        &self,
        pod: &Pod<'_>,
        violations: &mut Vec<Violation>,
        budget: &Budget<'_>,
    ) -> Result<(), Halt> {
        let concerned = |it: &Violation| self.control.is_some() && it.check.control == self.control;
        budget.charge(violations.len())?;
        if !violations.iter().any(concerned) {
            return Ok(());
        }
        let reduced = self.reduce(pod, budget)?;
        for violation in violations.iter_mut().filter(|it| concerned(it)) {
            for excused in violation.check.run(&reduced).map(|it| it.faults).unwrap_or_default() {
                if self.covers(&excused, budget)? {
                    self.cancel(&excused, &mut violation.faults, budget)?;
                }
            }
        }
        violations.retain(|it| !concerned(it) || !it.faults.is_empty());
        // Every type in the reduced Pod has been checked in the real one.
        reduced.finish().map(drop)
    }

    fn reduce<'a>(&self, pod: &Pod<'a>, budget: &Budget<'_>) -> Result<Pod<'a>, Halt> {
        if self.images.is_empty() {
            return Ok(pod.without_containers());
        }
        let mut matching = Vec::new();
        for container in &pod.containers {
            if any_matches(&self.images, container.json.at("image").text(), budget)? {
                matching.push(*container);
            }
        }
        Ok(pod.with_only(matching))
    }

    fn covers(&self, fault: &Fault, budget: &Budget<'_>) -> Result<bool, Halt> {
        budget.charge(fault.path.len())?;
        if !self.field.is_empty() && !starred(&fault.path).eq(self.field.bytes()) {
            return Ok(false);
        }
        for value in fault.found.values().iter().filter(|_| !self.values.is_empty()) {
            if !any_matches(&self.values, value, budget)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn cancel(
        &self,
        excused: &Fault,
        faults: &mut Vec<Fault>,
        budget: &Budget<'_>,
    ) -> Result<(), Halt> {
        budget.charge(faults.len() * (1 + excused.path.len() / 16))?;
        let alike = |fault: &Fault| {
            (self.images.is_empty() || fault.place == excused.place)
                && starred(&fault.path).eq(starred(&excused.path))
        };
        if let Some(index) = faults.iter().position(alike) {
            // The order that this leaves is the order of Kyverno's message.
            faults.swap_remove(index);
        }
        Ok(())
    }
}
