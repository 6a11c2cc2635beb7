//! What the controllers must know of a rule with `generate` or `mutate.targets`.

use super::rule::Variant;
use crate::model::background::{Access, Duty, Reads, Touch, Upkeep};
use crate::model::json::Json;
use crate::model::kinds::split_api_version;
use crate::model::request::{Operation, Operations};
use crate::model::spec::Field;

/// It reports nothing: the rule's own compilation has found the mistakes.
pub fn read(spec: Json<'_>, rule: &Field<'_>, variant: &Variant) -> Duty {
    let is_on = |json: Json<'_>| json == Json::Bool(true);
    let (generate, mutate) = (rule.get("generate"), rule.get("mutate"));
    let generates = !generate.json.members().is_empty();
    let (body, existing, listed) = match generates {
        true => (&generate, "generateExisting", "foreach"),
        false => (&mutate, "mutateExistingOnPolicyUpdate", "targets"),
    };
    let mut places = body.get(listed).items();
    if places.is_empty() {
        places.push(body.holding(body.json));
    }
    let synchronized = is_on(body.json.at("synchronize"));
    let upkeep = generates.then(|| Upkeep {
        synchronized,
        // Upstream leaves the copy of a single source behind.
        goes_with_rule: synchronized
            && !is_on(body.json.at("orphanDownstreamOnPolicyDelete"))
            && places.iter().all(|place| place.json.at("clone").members().is_empty()),
        server_side: is_on(spec.at("useServerSideApply")),
    });

    let triggers = variant.matching.targets(Operations::WRITES);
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
    Duty {
        rule: variant.name.clone(),
        upkeep,
        triggers,
        for_existing: is_on(body.json.get(existing).unwrap_or(spec.at(existing))),
        skips_own: rule.json.at("skipBackgroundRequests") != Json::Bool(false),
        reads,
        touches: places.iter().flat_map(|place| touches(place, generates)).collect(),
    }
}

fn is_literal(text: &str) -> bool {
    !text.contains("{{") && !text.contains(['*', '?'])
}

fn touches(place: &Field<'_>, generates: bool) -> Vec<Touch> {
    let json = place.json;
    let listed = json.at_path(&["cloneList", "kinds"]).items().iter();
    let mut kinds: Vec<_> =
        listed.map(|kind| kind.text().rsplit_once('/').unwrap_or(("", kind.text()))).collect();
    if kinds.is_empty() {
        kinds.push((json.at("apiVersion").text(), json.at("kind").text()));
    }
    let sources = ["clone", "cloneList"].map(|key| (json.at(key), Access::Copy));
    let own = (json, if generates { Access::Generate } else { Access::Change });
    let mut touches = Vec::new();
    for (api_version, kind) in kinds {
        if !is_literal(api_version) || !is_literal(kind) || kind.is_empty() {
            continue;
        }
        let (name, subresource) = kind.split_once('/').unwrap_or((kind, ""));
        for (holder, access) in [own].into_iter().chain(sources) {
            let namespace = Some(holder.at("namespace").text()).filter(|it| is_literal(it));
            touches.extend((!holder.members().is_empty()).then(|| Touch {
                path: place.path().to_owned(),
                group: (!api_version.is_empty()).then(|| split_api_version(api_version).0.into()),
                name: name.to_owned(),
                subresource: if generates { "" } else { subresource }.to_owned(),
                namespace: namespace.unwrap_or_default().to_owned(),
                access,
            }));
        }
    }
    touches
}
