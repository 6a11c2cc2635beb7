//! What the controllers must know of a rule with `generate` or `mutate.targets`.

use usher_core::json::Json;
use usher_core::request::Operation;
use usher_core::spec::Field;

use crate::background::{BackgroundRule, GenerateOptions, Reads};
use crate::rule::{Effect, Variant};

/// It reports nothing: the rule's own compilation has found the mistakes.
pub fn compile(
    spec: Json<'_>,
    rule: &Field<'_>,
    variant: &Variant,
    effect: &Effect,
) -> BackgroundRule {
    let is_on = |json: Json<'_>| json == Json::Bool(true);
    let generate = rule.get("generate");
    let mutate = rule.get("mutate");
    let generates = !generate.json.members().is_empty();
    let (body, existing, listed) = if generates {
        (&generate, "generateExisting", "foreach")
    } else {
        (&mutate, "mutateExistingOnPolicyUpdate", "targets")
    };
    let mut places = body.get(listed).items();
    if places.is_empty() {
        places.push(body.holding(body.json));
    }
    let synchronized = is_on(body.json.at("synchronize"));
    let generate_options = generates.then(|| GenerateOptions {
        synchronized,
        // Upstream leaves the copy of a single source behind.
        is_deleted_with_rule: synchronized
            && !is_on(body.json.at("orphanDownstreamOnPolicyDelete"))
            && places.iter().all(|place| place.json.at("clone").members().is_empty()),
        server_side: is_on(spec.at("useServerSideApply")),
    });

    let triggers = variant.matching.triggers();
    let leave_no_trace = triggers.iter().any(|target| {
        let has = |operation| target.operations.contains(operation);
        // Whatever selects Pods selects those too.
        let is_main = ["", "ephemeralcontainers"].iter().any(|it| target.subresource.admits(it));
        // An object does not tell whether it came to be as it is by a creation or by an update.
        let is_any_write = has(Operation::Create) && has(Operation::Update);
        !is_main || !is_any_write || has(Operation::Delete) || has(Operation::Connect)
    });
    let mut reads = Reads::in_text(&format!("{}{}", rule.json, spec.at("webhookConfiguration")));
    reads.request |=
        leave_no_trace || variant.matching.names_a_user() || variant.excluding.names_a_user();
    BackgroundRule {
        name: variant.name.clone(),
        generate_options,
        triggers,
        for_existing: is_on(body.json.get(existing).unwrap_or(spec.at(existing))),
        skips_own: rule.json.at("skipBackgroundRequests") != Json::Bool(false),
        reads,
        accesses: match effect {
            Effect::Generate(generation) => generation.accesses(synchronized),
            Effect::MutateTargets(targeted) => targeted.accesses(),
            Effect::Validate(_) | Effect::Mutate(_) | Effect::Broken(_) => Vec::new(),
        },
    }
}
