//! The defaults of a Pod's own `spec.resources`, which follow from those of its containers.

use std::collections::BTreeSet;

use usher_core::json::Json;
use usher_expr::quantity::Quantity;

use super::Object;

/// The containers have their own defaults already.
pub(super) fn add(pod: &mut Object<'_>) {
    let has = |pod: &Object<'_>, list| !pod.at("spec.resources").at(list).members().is_empty();
    if !has(pod, "limits") && !has(pod, "requests") {
        return;
    }
    for name in huge_pages(pod.at("spec")) {
        if pod.at("spec.resources.requests").get(name).is_none() {
            fill(pod, "limits", name, total(pod, "limits", name));
        }
    }
    if !has(pod, "limits") {
        return;
    }
    for name in ["cpu", "memory"] {
        fill(pod, "requests", name, total(pod, "requests", name));
    }
    for (name, limit) in pod.at("spec.resources.limits").members() {
        fill(pod, "requests", name, Some(*limit));
    }
}

/// The sizes of huge pages that any container has a limit for.
fn huge_pages(spec: Json<'_>) -> BTreeSet<&str> {
    let containers = spec.at("containers").items().iter().chain(spec.at("initContainers").items());
    let limits = containers.flat_map(|it| it.at_path(&["resources", "limits"]).members());
    limits.map(|(name, _)| *name).filter(|name| name.starts_with("hugepages-")).collect()
}

fn fill<'a>(pod: &mut Object<'a>, list: &'a str, name: &'a str, amount: Option<Json<'a>>) {
    let path = ["spec", "resources", list, name];
    if let Some(amount) = amount.filter(|_| pod.json.at_path(&path).is_null()) {
        pod.json = pod.json.with_path(pod.arena, &path, amount);
    }
}

/// The most that the containers ask for at any one time. Nothing if none names the resource.
fn total<'a>(pod: &Object<'a>, list: &str, name: &str) -> Option<Json<'a>> {
    let amount = |it: &Json<'_>| Quantity::parse(it.at_path(&["resources", list, name]).as_str()?);
    let plus = |sum: Option<Quantity>, more: Option<Quantity>| {
        sum.into_iter().chain(more).reduce(|sum, more| sum.checked_add(more).unwrap_or(sum))
    };
    let mut sidecars = None;
    let mut starting = None;
    for container in pod.at("spec.initContainers").items() {
        let beside_sidecars = plus(amount(container), sidecars);
        if container.at("restartPolicy").text() == "Always" {
            sidecars = beside_sidecars;
        }
        starting = starting.max(beside_sidecars);
    }
    let containers = pod.at("spec.containers").items().iter().map(amount).fold(None, plus);
    let most = starting.max(plus(containers, sidecars))?;
    Some(Json::String(pod.arena.alloc_str(&most.to_string())))
}
