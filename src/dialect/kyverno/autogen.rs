//! Rules for Pod controllers, made from the rules for Pods.
//!
//! A generated rule is the same compiled rule with another name and selection. It sees the
//! controller's Pod template where the original sees the Pod, so no text is rewritten.

use super::kinds::KindSelector;
use super::rule::Variant;
use super::selection::{Filter, Selection};
use crate::expr::pod_controller::{POD_CONTROLLERS, PodController};
use crate::model::json::Json;

const ANNOTATION: &str = "pod-policies.kyverno.io/autogen-controllers";
const MAX_NAME_BYTES: usize = 63;

fn names_pods(filter: &Filter) -> bool {
    filter.kinds.iter().any(|selector| &*selector.kind == "Pod")
}

/// The controllers that a policy's rules are generated for. One rule that could mean something
/// else on a controller turns generation off for all.
pub fn controllers<'v>(
    policy: Json<'_>,
    variants: impl Iterator<Item = &'v Variant>,
) -> Vec<&'static PodController> {
    let by_position = |mutation: &Json<'_>| {
        !mutation.at("patchesJson6902").text().is_empty() || !mutation.at("patches").is_null()
    };
    let unfit_rule = policy.at_path(&["spec", "rules"]).items().iter().any(|rule| {
        let mutation = rule.at("mutate");
        !rule.at("generate").members().is_empty()
            || by_position(&mutation)
            || mutation.at("foreach").items().iter().any(by_position)
    });
    let filters: Vec<_> = variants
        .flat_map(|variant| variant.matching.filters.iter().chain(&variant.excluding.filters))
        .collect();
    let unfit_filter = filters
        .iter()
        .any(|filter| filter.names_objects() || filter.kinds.len() > 1 && names_pods(filter));
    let is_bare = |selector: &KindSelector| {
        let known = &*selector.kind == "Pod"
            || POD_CONTROLLERS.iter().any(|controller| *controller.kind == *selector.kind);
        known && *selector == KindSelector::new(&selector.kind)
    };
    if unfit_rule || unfit_filter || !filters.iter().any(|filter| filter.kinds.iter().any(is_bare))
    {
        return Vec::new();
    }
    let wanted = policy.at_path(&["metadata", "annotations", ANNOTATION]).as_str().unwrap_or("all");
    let is_wanted = |controller: &&PodController| {
        wanted == "all" || wanted.split(',').any(|kind| kind.trim() == controller.kind)
    };
    POD_CONTROLLERS.iter().filter(is_wanted).collect()
}

/// At most two: one for CronJobs, and one for the other controllers.
pub fn variants(original: &Variant, controllers: &[&'static PodController]) -> Vec<Variant> {
    let is_for_pods = |selection: &Selection| {
        selection
            .kinds()
            .any(|selector| &*selector.kind == "Pod" && selector.subresource.is_empty())
    };
    let excludes_others = original.excluding.kinds().next().is_some()
        && !original.excluding.filters.iter().any(names_pods);
    if original.name.starts_with("autogen-") || !is_for_pods(&original.matching) || excludes_others
    {
        return Vec::new();
    }
    let variant = |group: &[&'static PodController]| {
        let first = group.first()?;
        let kinds: Vec<_> = group
            .iter()
            .map(|controller| KindSelector::of(controller.group, "v1", controller.kind, ""))
            .collect();
        let retarget = |selection: &Selection| {
            let mut selection = selection.clone();
            selection
                .filters
                .iter_mut()
                .filter(|filter| names_pods(filter))
                .for_each(|filter| filter.kinds.clone_from(&kinds));
            selection
        };
        let mut matching = retarget(&original.matching);
        // A filter for another kind is the original rule's business.
        let needs_all = matching.needs_all;
        matching.filters.retain(|filter| needs_all || filter.kinds == kinds);
        let prefix = if first.kind == "CronJob" { "autogen-cronjob" } else { "autogen" };
        let mut name = format!("{prefix}-{}", original.name);
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        Some(Variant::new(&name, matching, retarget(&original.excluding), first.template))
    };
    controllers.chunk_by(|a, b| a.template == b.template).filter_map(variant).collect()
}
