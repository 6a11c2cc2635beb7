//! Rules for Pod controllers, made from the rules for Pods.
//!
//! A generated rule is the same compiled rule with another name and selection. It sees the
//! controller's Pod template where the original sees the Pod, so no text is rewritten.

use usher_core::json::Json;
use usher_expr::pod_controller::{POD_CONTROLLERS, USUAL_TEMPLATE, pod_path};

use super::kinds::KindSelector;
use super::rule::Variant;
use super::selection::{Filter, Selection};

const ANNOTATION: &str = "pod-policies.kyverno.io/autogen-controllers";
const MAX_NAME_BYTES: usize = 63;

/// A kind that gets the rules for Pods.
pub struct Controller {
    kind: KindSelector,
    template: &'static [&'static str],
}

/// Whether a `mutate` block has a JSON patch, whose paths fit only a Pod.
fn has_json_patch(mutation: &Json<'_>) -> bool {
    !mutation.at("patchesJson6902").text().is_empty() || !mutation.at("patches").is_null()
}

/// The same at any depth of `foreach`.
pub fn holds_json_patch(mutation: &Json<'_>) -> bool {
    has_json_patch(mutation) || mutation.at("foreach").items().iter().any(holds_json_patch)
}

fn names_pods(filter: &Filter) -> bool {
    filter.kinds.iter().any(|selector| &*selector.kind == "Pod")
}

/// Whether a `match` or an `exclude` names Pod or a controller without a group or a version.
fn names_bare_kind(block: Json<'_>) -> bool {
    let kinds = block.at_path(&["resources", "kinds"]).items();
    let mut filters = ["any", "all"].into_iter().flat_map(|key| block.at(key).items());
    kinds.iter().any(|kind| pod_path(kind.text()).is_some())
        || filters.any(|filter| names_bare_kind(*filter))
}

/// The controllers that a policy's rules are generated for. One rule that could mean something
/// else on a controller turns generation off for all.
pub fn controllers<'v>(
    policy: Json<'_>,
    variants: impl Iterator<Item = &'v Variant>,
) -> Vec<Controller> {
    let unfit_rule = policy.at_path(&["spec", "rules"]).items().iter().any(|rule| {
        let mutation = rule.at("mutate");
        !rule.at("generate").members().is_empty()
            || has_json_patch(&mutation)
            || mutation.at("foreach").items().iter().any(has_json_patch)
    });
    let filters: Vec<_> = variants
        .flat_map(|variant| variant.matching.filters.iter().chain(&variant.excluding.filters))
        .collect();
    let unfit_filter = filters
        .iter()
        .any(|filter| filter.names_objects() || filter.kinds.len() > 1 && names_pods(filter));
    let rules = policy.at_path(&["spec", "rules"]).items().iter();
    let mut blocks = rules.flat_map(|rule| [rule.at("match"), rule.at("exclude")]);
    if unfit_rule || unfit_filter || !blocks.any(names_bare_kind) {
        return Vec::new();
    }
    let wanted = policy.at_path(&["metadata", "annotations", ANNOTATION]).as_str().unwrap_or("all");
    let names = || wanted.split(',').map(str::trim);
    let is_custom = |name: &&str| {
        !["", "all", "none"].contains(name) && POD_CONTROLLERS.iter().all(|it| it.kind != *name)
    };
    let custom = names().filter(is_custom).map(KindSelector::new).map(|kind| {
        let template = pod_path(&kind.kind).unwrap_or(USUAL_TEMPLATE);
        Controller { kind, template }
    });
    let built_in = POD_CONTROLLERS
        .iter()
        .filter(|it| wanted == "all" || names().any(|name| name == it.kind))
        .map(|it| Controller {
            kind: KindSelector::of(it.group, "v1", it.kind, ""),
            template: it.template,
        });
    let mut controllers: Vec<_> =
        built_in.chain(custom.filter(|it| !it.template.is_empty())).collect();
    controllers.sort_by_key(|controller| controller.template.len());
    controllers
}

/// At most two: one for CronJobs, and one for the other controllers.
pub fn variants(original: &Variant, controllers: &[Controller]) -> Vec<Variant> {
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
    let variant = |group: &[Controller]| {
        let first = group.first()?;
        let kinds: Vec<_> = group.iter().map(|controller| controller.kind.clone()).collect();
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
        // A filter that names one of the controllers itself selects it for this rule too. One for any
        // other kind is for the original rule alone.
        if !matching.needs_all {
            let is_controller = |named: &KindSelector| {
                named.subresource.is_empty() && kinds.iter().any(|it| it.kind == named.kind)
            };
            for filter in matching.filters.iter_mut().filter(|filter| filter.kinds != kinds) {
                filter.kinds.retain(is_controller);
            }
            matching.filters.retain(|filter| !filter.kinds.is_empty());
        }
        let prefix = if first.template == USUAL_TEMPLATE { "autogen" } else { "autogen-cronjob" };
        let mut name = format!("{prefix}-{}", original.name);
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        Some(Variant::new(&name, matching, retarget(&original.excluding), first.template))
    };
    controllers.chunk_by(|a, b| a.template == b.template).filter_map(variant).collect()
}
