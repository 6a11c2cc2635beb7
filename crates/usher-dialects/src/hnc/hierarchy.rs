//! The validator of HierarchyConfiguration. It reads `spec.parent`, and allows a managed namespace
//! that exists and is not below this one.

use foldhash::HashSet;
use usher_core::program::Context;
use usher_core::text::shorten;
use usher_core::trace::{Kind, Step};

use super::forest::{ManagedNamespace, Namespaces};
use super::status::{About, Report, Stop};
use super::{Installation, decode};

pub const KIND: &str = "HierarchyConfiguration";
pub const RESOURCE: &str = "hierarchyconfigurations";
pub const NAME: &str = "hierarchy";

const ABOUT: About = (RESOURCE, NAME);
const MAX_ANCESTRY_BYTES: usize = 2048;

enum Denial {
    Forbidden(String),
    IllegalParent(String),
}

pub fn check<'a>(
    hnc: &'a Installation,
    cx: &Context<'a>,
    report: &mut Report<'_, 'a>,
) -> Result<(), Stop> {
    let parent = decode(cx, cx.object, KIND, |root| root.get("spec").get("parent").string())?;
    let objection = objection(&hnc.namespaces, cx, parent.filter(|parent| !parent.is_empty()))?;
    cx.trace.record(|| {
        let expected =
            "no new parent, or a managed namespace that exists and is not below this one";
        let step = Step::new(Kind::Field, "spec.parent").holds(objection.is_none());
        step.compared(expected, cx.object.at_path(&["spec", "parent"]))
    });
    match objection {
        Some(Denial::Forbidden(cause)) => report.forbidden(&ABOUT, &cause),
        Some(Denial::IllegalParent(cause)) => {
            report.conflict(&ABOUT, &format!("illegal parent: {cause}"))
        }
        None => report.allow(""),
    }
    Ok(())
}

fn objection<'a>(
    namespaces: &Namespaces,
    cx: &Context<'a>,
    parent: Option<&'a str>,
) -> Result<Option<Denial>, Stop> {
    let name = cx.request.namespace;
    for (namespace, role) in [(Some(name), "a child"), (parent, "the parent")] {
        if let Some(namespace) = namespace
            && let Some(why) = namespaces.why_unmanaged(namespace)
        {
            return Ok(Some(Denial::Forbidden(format!(
                "namespace {namespace:?} is not managed by HNC ({why}) and cannot be set as {role} of another namespace"
            ))));
        }
    }
    // The request knows the stored object better than a watch does.
    let stored = cx.request.old_object.at_path(&["spec", "parent"]).as_str();
    let configured = stored.filter(|parent| !parent.is_empty());
    let place = ManagedNamespace { configured, ..namespaces.place_now(cx, name)? };
    Ok(match (place.external_manager, place.owner, parent) {
        (Some(manager), _, Some(_)) => Some(Denial::Forbidden(format!(
            "namespace {name:?} is managed by {manager:?}, not HNC, so it cannot have a parent in HNC"
        ))),
        _ if parent == place.parent() => None,
        (_, Some(owner), _) => Some(Denial::IllegalParent(format!(
            "Cannot set the parent of {name:?} to {:?} because it's a subnamespace of {owner:?}",
            parent.unwrap_or("<none>")
        ))),
        (_, _, None) => None,
        (_, _, Some(parent)) => against_parent(namespaces, cx, name, parent)?,
    })
}

fn against_parent<'a>(
    namespaces: &Namespaces,
    cx: &Context<'a>,
    name: &str,
    parent: &'a str,
) -> Result<Option<Denial>, Stop> {
    if parent == name {
        return Ok(Some(Denial::IllegalParent(format!(
            "{name:?} cannot be set as its own parent"
        ))));
    }
    let mut place = namespaces.place_now(cx, parent)?;
    if !place.exists {
        return Ok(Some(Denial::Forbidden(format!("requested parent {parent:?} does not exist"))));
    }
    // The climb also ends in a cycle that is already there, and that this change has no part in.
    let mut ancestry = vec![parent];
    let mut seen = HashSet::from_iter([parent]);
    while let Some(above) = place.parent().filter(|above| seen.insert(above)) {
        ancestry.push(above);
        if above == name {
            return Ok(Some(Denial::IllegalParent(format!(
                "cycle when making {parent:?} the parent of {name:?}: current ancestry is {}",
                shorten(&ancestry.join(" -> "), MAX_ANCESTRY_BYTES)
            ))));
        }
        place = namespaces.place(cx, above)?;
    }
    Ok(None)
}
