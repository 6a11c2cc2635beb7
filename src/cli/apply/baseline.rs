//! The violations that a Git revision has already, for `usher apply --baseline`.

use foldhash::HashSet;
use usher_core::kinds::split_api_version;

use super::resource::Resource;
use crate::cli::grading::RuleResult;

/// The object, the rule, and one thing that the rule says of the object.
type Violation = [String; 3];

/// What the policies of a revision find in its manifests.
pub struct Baseline(HashSet<Violation>);

fn violations(resource: &Resource, result: &RuleResult) -> Vec<Violation> {
    let object = format!("{} {}", split_api_version(&resource.api_version).0, resource.title);
    let rule = format!(
        "{} {}/{} {} {}",
        result.policy.kind, result.policy, result.rule, result.result, result.action
    );
    // A message names only the first of several findings.
    let said = if result.findings.is_empty() {
        std::slice::from_ref(&result.message)
    } else {
        &result.findings
    };
    said.iter().map(|it| [object.clone(), rule.clone(), it.clone()]).collect()
}

impl Baseline {
    pub fn new(resources: &[Resource]) -> Self {
        let results = resources
            .iter()
            .flat_map(|resource| resource.results.iter().map(move |it| (resource, it)));
        Self(
            results
                .filter(|(_, it)| it.is_violation())
                .flat_map(|(resource, it)| violations(resource, it))
                .collect(),
        )
    }

    /// Marks the results of `resource` that have nothing new.
    pub fn mark(&self, resource: &mut Resource) {
        let is_old = |it: &RuleResult| {
            it.is_violation() && violations(resource, it).iter().all(|it| self.0.contains(it))
        };
        let marks = Vec::from_iter(resource.results.iter().map(is_old));
        resource
            .results
            .iter_mut()
            .zip(marks)
            .for_each(|(result, is_old)| result.in_baseline = is_old);
    }
}
