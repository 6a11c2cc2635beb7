//! The mistakes that lie between documents.

use std::sync::Arc;

use usher_core::json::{Json, OwnedJson};
use usher_core::lookup::AllowList;
use usher_core::policy::Policy;
use usher_core::spec::{Diagnostic, Diagnostics, Field, Severity};

use crate::config::Config;
use crate::constraint::Constraint;
use crate::expansion::Expansion;
use crate::mutation::Mutator;
use crate::provider::Provider;
use crate::template::{Code, Template};

pub fn template_of<'p>(
    constraint: &Policy,
    all: &[&'p Policy],
) -> Option<(&'p Policy, Arc<Template>)> {
    let mut namesakes =
        all.iter().filter(|it| it.id.name.eq_ignore_ascii_case(&constraint.id.kind));
    namesakes.find_map(|it| {
        Some((
            *it,
            it.in_force()
                .body::<Template>()
                .filter(|template| *template.kind == *constraint.id.kind)?,
        ))
    })
}

/// What a constraint runs, and its parameters with their defaults. The mistakes go to `diagnostics`.
pub fn code_of(
    policy: &Policy,
    all: &[&Policy],
    prefers_rego: bool,
    diagnostics: &Diagnostics,
) -> Option<(Code, OwnedJson)> {
    let constraint = policy.body::<Constraint>()?;
    let root = Field::root(constraint.document.get(), diagnostics);
    let Some((of_template, template)) = template_of(policy, all) else {
        root.get("kind").fail(format!("no ConstraintTemplate defines the kind {}", policy.id.kind));
        return None;
    };
    let parameters = template.schema.completed(&root.get("spec").get("parameters"));
    let code = of_template.in_force().breakage().map_or_else(|| template.code(prefers_rego), Err);
    let code =
        code.inspect_err(|cause| root.get("kind").fail(format!("{}: {cause}", of_template.id)));
    Some((code.ok()?, parameters))
}

/// The mistakes of `policy` that depend on the other documents.
pub fn mistakes_among(policy: &Policy, others: &[&Policy], prefers_rego: bool) -> Vec<Diagnostic> {
    let diagnostics = Diagnostics::default();
    let spec = Field::root(Json::Null, &diagnostics).get("spec");
    let sound = || others.iter().filter(|it| it.breakage().is_none());
    if let Some(mutator) = policy.body::<Mutator>() {
        let conflicts = |it: &&&Policy| {
            it.body::<Mutator>().is_some_and(|other| mutator.conflicts_with(&other))
        };
        if let Some(other) = sound().find(conflicts) {
            spec.get("location").fail(format!(
                "{} takes a part of this path for another type, so neither runs",
                other.id
            ));
        }
    } else if let Some(expansion) = policy.body::<Expansion>() {
        if expansion.leads_back(&Vec::from_iter(sound().filter_map(|it| it.body::<Expansion>()))) {
            spec.get("generatedGVK")
                .fail("this kind is expanded to one that the template applies to");
        }
    } else {
        code_of(policy, others, prefers_rego, &diagnostics);
    }
    diagnostics.into_vec()
}

/// Warns of the calls that `allowed` would stop. Without it, that may be any call.
pub fn check_services(policy: &Policy, allowed: Option<&dyn AllowList>, document: &Field<'_>) {
    let is_stopped = |url: &str| allowed.is_none_or(|it| !it.covers(url));
    if policy.body::<Provider>().is_some_and(|it| is_stopped(&it.url)) {
        let message = "usher does not call it, unless --allow-service names it";
        document.get("spec").get("url").report(Severity::Warning, message);
    }
    let sends = |template: Arc<Template>| template.rego().is_some_and(|it| it.sends_requests);
    if policy.body().is_some_and(sends) && allowed.is_none_or(AllowList::is_empty) {
        let message = "http.send fails, unless --allow-service names the URL";
        document.get("spec").get("targets").report(Severity::Warning, message);
    }
}

/// Warns of a Config that does not count, and of a constraint that would find nothing in the inventory.
pub fn check_use(
    policy: &Policy,
    stored: &[Arc<Policy>],
    gatekeeper_namespace: &str,
    document: &Field<'_>,
) {
    if policy.body::<Config>().is_some()
        && !["", gatekeeper_namespace].contains(&&*policy.id.namespace)
    {
        let message =
            format!("only the Config in {gatekeeper_namespace} counts; see --gatekeeper-namespace");
        document.get("metadata").get("namespace").report(Severity::Warning, message);
    }
    let stored = Vec::from_iter(stored.iter().map(|it| &**it));
    let template = template_of(policy, &stored).filter(|_| policy.body::<Constraint>().is_some());
    let Some(rego) = template.as_ref().and_then(|(_, it)| it.rego()) else { return };
    let configs =
        Vec::from_iter(stored.iter().filter_map(|it| Config::of(it, gatekeeper_namespace)));
    let synced = Vec::from_iter(configs.iter().flat_map(|it| &it.synced).map(|[_, kind]| &**kind));
    let missing = rego.named_kinds().find(|kind| !synced.contains(kind));
    if let Some(kind) =
        missing.or((rego.reads_inventory() && synced.is_empty()).then_some("any kind"))
    {
        let message =
            format!("its template reads data.inventory, and no Config or SyncSet syncs {kind}");
        document.get("kind").report(Severity::Warning, message);
    }
}
