//! Rules for Pod controllers, made from the rules for Pods.
//!
//! A generated rule is the same compiled rule with another name and selection. It sees the
//! controller's Pod template where the original sees the Pod, so no text is rewritten.

use usher_expr::pod_controller::{POD_CONTROLLERS, USUAL_TEMPLATE, pod_path};

use super::kinds::KindSelector;
use super::rule::Variant;
use super::spec::{CheckSpec, EffectSpec, Filter, PolicySpec, RuleSpec, Selection, Targeted};

const MAX_NAME_BYTES: usize = 63;

/// A kind that gets the rules for Pods.
pub struct Controller {
    pub kind: KindSelector,
    pub template: &'static [&'static str],
}

fn names_pods(filter: &Filter) -> bool {
    filter.kinds.iter().any(|selector| &*selector.kind == "Pod")
}

/// The controllers that a policy's rules are generated for. One rule that could mean something
/// else on a controller turns generation off for all.
pub fn controllers(policy: &PolicySpec) -> Vec<Controller> {
    let is_unfit_rule = |rule: &RuleSpec| match &rule.effect {
        EffectSpec::Generate(_) => true,
        EffectSpec::Mutate(mutation) | EffectSpec::MutateTargets(Targeted { mutation, .. }) => {
            mutation.has_json_patch(1)
        }
        EffectSpec::Validate(_) | EffectSpec::VerifyImages(_) | EffectSpec::Missing => false,
    };
    let is_unfit_filter =
        |filter: &Filter| filter.names_objects() || filter.kinds.len() > 1 && names_pods(filter);
    let selections = || policy.rules.iter().flat_map(|rule| [&rule.matching, &rule.excluding]);
    if policy.rules.iter().any(is_unfit_rule)
        || selections().flat_map(|selection| &selection.filters).any(is_unfit_filter)
        || !selections().any(|selection| selection.names_bare_pod_kind)
    {
        return Vec::new();
    }
    let wanted = &*policy.settings.autogen_controllers;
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

/// Whether a rule with this effect means the same on the Pod template of a controller.
pub fn is_fit(effect: &EffectSpec) -> bool {
    match effect {
        EffectSpec::Validate(validate) => !matches!(validate.check, CheckSpec::Manifests(_)),
        EffectSpec::VerifyImages(_) | EffectSpec::Missing => true,
        EffectSpec::Mutate(mutation) => !mutation.has_json_patch(usize::MAX),
        EffectSpec::MutateTargets(_) | EffectSpec::Generate(_) => false,
    }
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
