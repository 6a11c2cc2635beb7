//! The Pod Security Standards, as Kyverno's `validate.podSecurity` applies them.
//!
//! Verdicts and messages are Kyverno's, also where those differ from Kubernetes' own admission:
//! - The level `privileged` runs every check, as `restricted` does.
//! - A check applies to versions before the one that introduced it.
//! - A restricted check runs beside the baseline check that it would replace.
//! - A Pod's user namespace relaxes nothing.
//! - A CronJob's annotations are read from its Job template, not its Pod template.
//!
//! Violations come in a fixed order, where Kyverno's is random once there is an exclusion. A value
//! of the wrong type is an error only in a field that a check reads.

mod checks;
#[cfg(test)]
mod conformance;
mod exclusion;
mod pod;
#[cfg(test)]
mod tests;
mod violation;

pub use checks::capabilities::DEFAULT_CAPABILITIES;
pub use checks::host::SAFE_SYSCTLS;
pub use checks::volumes::RESTRICTED_VOLUMES;
use checks::{CHECKS, Level};
pub use exclusion::Exclusion;
use pod::Pod;
use usher_core::budget::{Budget, Halt};
use usher_core::json::Json;
use usher_core::spec::{Field, Severity};
pub use violation::Violation;

const LATEST: u32 = u32::MAX;

/// A level of the standards in one version, less what the rule excludes.
#[derive(Debug)]
pub struct Standard {
    level: Level,
    /// The minor version of Kubernetes.
    version: u32,
    /// The level and version as the policy wrote them.
    label: String,
    exclusions: Vec<Exclusion>,
}

fn minor_version(text: &str) -> Option<u32> {
    if matches!(text, "" | "latest") {
        return Some(LATEST);
    }
    let digits = text.strip_prefix("v1.")?;
    digits.parse().ok().filter(|minor: &u32| minor.to_string() == digits)
}

impl Standard {
    /// Reads a rule's `podSecurity`, and records its mistakes at `field`.
    pub fn compile(field: &Field<'_>) -> Self {
        field.only(&["level", "version", "exclude"]);
        let level_field = field.get("level");
        let version_field = field.get("version");
        let level = level_field.one_of(&[
            ("privileged", Level::Restricted),
            ("baseline", Level::Baseline),
            ("restricted", Level::Restricted),
        ]);
        let level = level.unwrap_or(Level::Restricted);
        if matches!(level_field.json, Json::Null | Json::String("privileged")) {
            let message = "any level but baseline runs the checks of restricted, as in Kyverno";
            level_field.report(Severity::Warning, message);
        }
        let written = version_field.string().unwrap_or_default();
        let version = minor_version(written).unwrap_or_else(|| {
            version_field.fail(format!("expected latest or v1.<minor>, found {written:?}"));
            LATEST
        });
        let exclusion = |item: &Field<'_>| {
            let exclusion = Exclusion::compile(item);
            if exclusion.lowest_level().is_some_and(|lowest| lowest > level) {
                let message = "Invalid control name defined at the given level";
                item.get("controlName").report(Severity::Refused, message);
            }
            exclusion
        };
        let exclusions = field.get("exclude").items().iter().map(exclusion).collect();
        Self { level, version, label: format!("{}:{written}", level_field.json.text()), exclusions }
    }

    /// The checks that a Pod, or a controller's Pod template, fails after the standard's own
    /// exclusions and then `extra`. The inner error says why the object could not be checked.
    pub fn evaluate(
        &self,
        kind: &str,
        object: Json<'_>,
        extra: &[&Exclusion],
        budget: &Budget<'_>,
    ) -> Result<Result<Vec<Violation>, String>, Halt> {
        let Some((pod, spec_path)) = Pod::find(kind, object, self.version, budget) else {
            return Ok(Err("could not find correct resource type".to_owned()));
        };
        let applicable = CHECKS.iter().filter(|check| check.level <= self.level);
        let mut violations: Vec<Violation> =
            applicable.filter_map(|check| check.run(&pod)).collect();
        if let Err(mistake) = pod.finish()? {
            return Ok(Err(mistake));
        }
        if !violations.is_empty() {
            for exclusion in self.exclusions.iter().chain(extra.iter().copied()) {
                exclusion.apply(&pod, &mut violations, budget)?;
            }
            violations.iter_mut().for_each(|violation| violation.relocate(spec_path));
        }
        Ok(Ok(violations))
    }

    /// As the policy wrote them.
    pub fn level_and_version(&self) -> (&str, &str) {
        self.label.split_once(':').unwrap_or_default()
    }

    /// The message of a rule that failed.
    pub fn message(&self, rule: &str, violations: &[Violation]) -> String {
        let all = std::fmt::from_fn(|f| violations.iter().try_for_each(|it| write!(f, "{it}")));
        format!(
            "Validation rule '{rule}' failed. It violates PodSecurity \"{}\": {all}",
            self.label
        )
    }
}
