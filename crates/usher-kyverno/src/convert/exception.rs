//! A PolicyException of `kyverno.io`, for the policies that its rules have become.

use serde_json::{Value as Json, json};
use usher_core::json::Json as Document;
use usher_core::request::Operations;
use usher_core::spec::{Diagnostics, Field, breakage};
use usher_core::text::qualified;
use usher_expr::wildcard::matches;

use super::cel::{Cel, FALSE, any, literal};
use super::document::{API_VERSION, joined, metadata, policy_name};
use super::request::Requests;
use super::rule::{Rule, parse};
use super::scope::Shared;
use super::selection::Resolved;
use super::{BY_HAND, Converted, Options, refuse};
use crate::spec::{Conditions, Role, Selection};

/// Why an exception is left that none of the new policies needs.
pub const EXCUSES_NOTHING: &str = "it excuses no rule that was converted";

/// A rule, and what it has become.
#[derive(Clone, Copy)]
pub struct ConvertedRule<'c> {
    /// The original policy.
    pub policy: Document<'c>,
    /// Among its rules.
    pub position: usize,
    /// The new policies.
    pub documents: &'c [Json],
}

fn rule_patterns<'e>(exception: Document<'e>, policy: Document<'_>) -> Vec<&'e str> {
    let [namespace, name] = ["namespace", "name"].map(|key| policy.at("metadata").at(key).text());
    let key = qualified(if policy.at("kind").text() == "Policy" { namespace } else { "" }, name)
        .to_string();
    let entries = exception
        .at_path(&["spec", "exceptions"])
        .items()
        .iter()
        .filter(|it| it.at("policyName").text() == key);
    entries.flat_map(|it| it.at("ruleNames").items()).map(|it| it.text()).collect()
}

/// Whether `exception` names any rule of `policy`.
pub fn names_policy(exception: Document<'_>, policy: Document<'_>) -> bool {
    !rule_patterns(exception, policy).is_empty()
}

/// Whether `exception` names the `rule` of `policy`, or one that is generated from it.
pub fn names_rule(exception: Document<'_>, policy: Document<'_>, rule: &str) -> bool {
    let names = ["", "autogen-", "autogen-cronjob-"].map(|prefix| format!("{prefix}{rule}"));
    rule_patterns(exception, policy)
        .iter()
        .any(|pattern| names.iter().any(|it| matches(pattern, it)))
}

/// Whether `exception` lifts `rule` for a request.
fn applies(
    exception: Document<'_>,
    rule: &Rule<'_>,
    requests: &Requests<'_>,
    shared: &Shared,
) -> Converted<Cel> {
    let patterns = rule_patterns(exception, rule.document);
    let is_named = |template: &[&str]| {
        let generated =
            rule.generated.iter().find(|(_, own)| *own == template).map(|(name, _)| name);
        literal(patterns.iter().any(|it| matches(it, generated.unwrap_or(&rule.spec.name))))
    };
    let is_named = requests.by_template(is_named);
    if is_named.is(false) {
        return Ok(FALSE);
    }
    let diagnostics = Diagnostics::default();
    let spec = Field::root(exception, &diagnostics).get("spec");
    let selection = Selection::parse(&spec.get("match"), Role::Exception);
    let conditions = Conditions::parse(&spec.get("conditions")).without_empty_any();
    if let Some(cause) = breakage(&diagnostics.take()) {
        return refuse(cause, "Mend the exception first.");
    } else if !spec.json.at("podSecurity").items().is_empty() {
        return refuse(
            "an exception for some controls of podSecurity has no equivalent",
            "Move the controls into the rule's exclude.",
        );
    }
    // An exception sees a controller as it is.
    let mut resources = requests.resources.to_vec();
    resources.iter_mut().for_each(|it| it.template = &[]);
    let requests = &Requests { resources: &resources, ..*requests };
    let matching = Resolved::new(&selection, &[], rule.options.definitions, &mut Vec::new());
    // One whose conditions have an error excuses nothing.
    let met = requests.scope(shared).with_entries(&rule.spec.context).conditions(&conditions)?;
    Ok(is_named & matching.holds(requests, &requests.subject(shared))? & met.defined & met.get)
}

/// Whether any of the given exceptions lifts `rule`.
pub fn any_applies(rule: &Rule<'_>, requests: &Requests<'_>, shared: &Shared) -> Converted<Cel> {
    let lasts = |it: &Document<'_>| {
        it.at_path(&["metadata", "labels"]).get("cleanup.kyverno.io/ttl").is_none()
    };
    if rule.options.exceptions.iter().any(|it| names_policy(*it, rule.document) && !lasts(it)) {
        return refuse(
            "an exception for it ends at some time, and a condition cannot",
            "Remove the exception or its label first.",
        );
    }
    Ok(any(rule
        .options
        .exceptions
        .iter()
        .map(|it| applies(*it, rule, requests, shared))
        .collect::<Converted<Vec<_>>>()?))
}

/// One exception for each set of `rules` that it excuses in the same requests.
pub fn convert_exception(
    exception: Document<'_>,
    rules: &[ConvertedRule<'_>],
    options: &Options<'_>,
) -> Converted<Vec<Json>> {
    let mut groups = Vec::<(Cel, Vec<Json>)>::new();
    for converted in rules {
        let policy = &parse(converted.policy)?;
        let rule = Rule::new(converted.policy, policy, converted.position, options)?;
        let shared = Shared { corner_cases: options.corner_cases, ..Shared::default() };
        let sent = converted
            .documents
            .iter()
            .flat_map(|it| it.pointer("/spec/matchConstraints/resourceRules"))
            .map(Json::to_string);
        let sent = String::from_iter(sent);
        let condition = applies(
            exception,
            &rule,
            &rule.requests(Operations::ALL.filter(|it| sent.contains(it.as_str()))),
            &shared,
        )?;
        let Some(condition) = shared.as_match_condition(&condition) else {
            return refuse(
                "an exception in CEL sees neither the Namespace nor the context of a rule",
                BY_HAND,
            );
        };
        let references = converted
            .documents
            .iter()
            .map(|it| json!({"kind": it.get("kind"), "name": it.pointer("/metadata/name")}));
        match groups.iter_mut().find(|(own, _)| *own == condition) {
            _ if condition.is(false) => {}
            Some((_, known)) => known.extend(references),
            None => groups.push((condition, references.collect())),
        }
    }
    if groups.is_empty() {
        return refuse(EXCUSES_NOTHING, "Pass its policies too, or keep it for those that stay.");
    }
    let [namespace, name] =
        ["namespace", "name"].map(|key| exception.at("metadata").at(key).as_str());
    let document = |(position, (condition, references)): (usize, (Cel, Vec<Json>))| {
        let name = policy_name(&[
            name.unwrap_or_default(),
            &if position == 0 { String::new() } else { (position + 1).to_string() },
        ]);
        let conditions = Vec::from_iter(
            (!condition.is(true))
                .then(|| json!({"name": "excepted", "expression": condition.wrapped()})),
        );
        let spec = joined([json!({"policyRefs": references, "matchConditions": conditions})]);
        json!({"apiVersion": API_VERSION, "kind": "PolicyException", "metadata": metadata(exception, &name, namespace), "spec": spec})
    };
    Ok(groups.into_iter().enumerate().map(document).collect())
}
