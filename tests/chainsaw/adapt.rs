//! Makes a test look for Kyverno's words within usher's answer, where it expects them alone, and
//! wait for a policy where it does not. No verdict is changed.

use serde_json::{Map, Value, json};

use crate::cluster::{NAME, NAMESPACE};
use crate::support::kyverno::yaml;

const DENIED: &str = "\" denied the request:";
/// Kyverno has the API server evaluate `matchConditions`, which then denies in its own name.
const FORBIDDEN: &str = "\" is forbidden: expression";
/// Kyverno's webhooks that check a policy or an exception when it is applied.
const POLICY_CHECKS: [&str; 2] = ["validate-policy.kyverno.svc", "kyverno-svc.kyverno.svc"];

/// Tests whose first step applies a policy and whose second races its registration, each with the
/// state to wait for in between.
const HASTY: [(&str, &str); 2] = [
    (
        "generate/policy/standard/data/sync/pol-data-sync-modify-downstream",
        "{apiVersion: kyverno.io/v1, kind: Policy, metadata: {namespace: pol-data-sync-modify-downstream-ns},
          status: {conditions: [{type: Ready, status: 'True'}]}}",
    ),
    (
        "mutate/mutating-policy/standard/cel-regex-replace",
        "{apiVersion: policies.kyverno.io/v1, kind: MutatingPolicy, status: {conditionStatus: {ready: true}}}",
    ),
];

/// `text` is the Chainsaw test in `folder`.
pub fn adapt(folder: &str, text: &str) -> String {
    // A warning about a policy starts with the path of its field.
    let text = text.replace("grep -q \"Warning: ", "grep -q \"Warning: .*");
    // Chainsaw retries a write until it is denied, and would take its own timeout for that.
    let text = text.replace(
        "($error != null): true",
        "($error != null && !contains($error, 'deadline')): true",
    );
    let awaited = HASTY.iter().find(|(hasty, _)| *hasty == folder);
    if !text.contains(DENIED) && !text.contains(FORBIDDEN) && awaited.is_none() {
        return text;
    }
    let mut test = yaml(&text);
    adapt_checks(&mut test);
    if let Some((_, state)) = awaited {
        let step = json!({"try": [{"assert": {"resource": yaml(state)}}]});
        test["spec"]["steps"].as_array_mut().unwrap().insert(1, step);
    }
    test.to_string()
}

fn adapt_checks(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(adapt_checks),
        Value::Object(fields) => {
            for (key, mut value) in std::mem::take(fields) {
                match value.as_str().and_then(|text| by_containment(&key, text)) {
                    Some(checks) => fields.extend(checks),
                    None => {
                        adapt_checks(&mut value);
                        fields.insert(key, value);
                    }
                }
            }
        }
        _ => {}
    }
}

/// The checks that stand in for `subject == denial`. Kyverno folds long lines, so any white space
/// is one blank.
fn by_containment(subject: &str, denial: &str) -> Option<Map<String, Value>> {
    let denial = denial.replace(FORBIDDEN, &format!("{DENIED} expression"));
    let (head, message) = denial.split_once(DENIED).filter(|_| subject.starts_with('('))?;
    let parts = match head.rsplit('"').next()? {
        webhook if POLICY_CHECKS.contains(&webhook) => refusal(message),
        _ => {
            vec![format!(".{NAME}.{NAMESPACE}.svc{DENIED}"), message.into()]
        }
    };
    let check = |part: String| {
        let words: Vec<_> = part.split_whitespace().collect();
        let literal = Value::from(words.join(" ")).to_string().replace('`', "\\u0060");
        let found = format!(r"regex_replace_all_literal('\s+', {subject} || '', ' ')");
        (format!("(contains({found}, `{literal}`))"), Value::Bool(true))
    };
    Some(parts.into_iter().map(check).collect())
}

/// usher refuses a policy as invalid, and gives each `path: type: reason` as `path: reason`.
fn refusal(message: &str) -> Vec<String> {
    let mistakes = message.trim().trim_start_matches('[').trim_end_matches(']').split(", spec.");
    let reworded = |mistake: &str| {
        let (path, reason) = (mistake.split(": ").next()?, mistake.rsplit(": ").next()?);
        // Kyverno leaves `validate` out of some paths.
        let end = path.rsplit_once("podSecurity").map_or(path, |(_, end)| end);
        Some(format!("{end}: {reason}"))
    };
    mistakes.filter_map(reworded).chain(["is invalid".to_owned()]).collect()
}
