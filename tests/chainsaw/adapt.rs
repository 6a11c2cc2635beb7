//! Makes a test look for Kyverno's words within usher's answer, where it expects them alone.
//! No verdict is changed.

use serde_json::{Map, Value};

use crate::cluster::{NAME, NAMESPACE};

const DENIED: &str = "\" denied the request:";
/// Kyverno has the API server evaluate `matchConditions`, which then denies in its own name.
const FORBIDDEN: &str = "\" is forbidden: expression";
/// Kyverno's webhooks that check a policy or an exception when it is applied.
const POLICY_CHECKS: [&str; 2] = ["validate-policy.kyverno.svc", "kyverno-svc.kyverno.svc"];

pub fn adapt(text: &str) -> String {
    // A warning about a policy starts with the path of its field.
    let text = text.replace("grep -q \"Warning: ", "grep -q \"Warning: .*");
    if !text.contains(DENIED) && !text.contains(FORBIDDEN) {
        return text;
    }
    let mut test: Value = serde_saphyr::from_str(&text).unwrap();
    adapt_checks(&mut test);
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
