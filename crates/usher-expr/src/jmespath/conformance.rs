//! Runs JMESPath's compliance suite, with a rule for each way in which Kyverno departs from it.

use std::collections::BTreeMap;

use usher_core::json::{self, Json};
use usher_core::testing::corpus;

use super::tests::with_env;
use super::{Error, Expression};

/// Why Kyverno's answer to a case is not the standard's.
fn departure(
    text: &str,
    case: Json<'_>,
    outcome: &Result<Json<'_>, Error>,
) -> Option<&'static str> {
    let message = outcome.as_ref().err().map(ToString::to_string).unwrap_or_default();
    let expected = case.get("result");
    match outcome {
        Err(_) if message.contains("'sum': at least one element") => Some("sum refuses no items"),
        Ok(Json::String(_)) if text.starts_with("sum(") => Some("sum adds quantities"),
        Ok(Json::Float(value)) if value.is_nan() && expected.is_some_and(Json::is_null) => {
            Some("the average of no items is NaN")
        }
        _ if text.contains("\\\\'") => Some("a backslash before a quote always escapes it"),
        Ok(_) if text.ends_with(":::]") => Some("a slice may end with a third colon"),
        _ => None,
    }
}

#[test]
fn jmespath() {
    let Some(folder) = corpus::find("jmespath") else { return };
    let files = folder.read_dir().unwrap();
    let (mut passed, mut failed, mut skips) = (0, 0, BTreeMap::<_, usize>::new());
    for path in files.map(|file| file.unwrap().path()) {
        let content = std::fs::read_to_string(&path).unwrap();
        with_env(|env| {
            let groups = json::parse(env.arena, env.arena.alloc_str(&content)).unwrap();
            for group in groups.items() {
                for case in group.at("cases").items() {
                    let text = case.at("expression").text();
                    let outcome = Expression::compile(text)
                        .map_err(|error| Error::Failed(error.to_string()))
                        .and_then(|expression| expression.search(env, group.at("given")));
                    let agrees = match (&outcome, case.get("result"), case.get("error")) {
                        (Ok(value), Some(expected), _) => *value == expected,
                        // The fork reports a missing key where the standard gives null.
                        (Err(Error::NotFound(_)), Some(expected), _) => expected.is_null(),
                        (Err(Error::Failed(_)), _, error) => error.is_some(),
                        // A benchmark need only run.
                        (Ok(_) | Err(Error::NotFound(_)), None, None) => true,
                        _ => false,
                    };
                    if agrees {
                        passed += 1;
                    } else if let Some(reason) = departure(text, *case, &outcome) {
                        *skips.entry(reason).or_default() += 1;
                    } else {
                        println!("FAILED {}: {case} gave {outcome:?}", path.display());
                        failed += 1;
                    }
                }
            }
        });
    }
    for (reason, count) in &skips {
        println!("conformance: skipped {count} of jmespath: in Kyverno, {reason}");
    }
    let skipped: usize = skips.values().sum();
    println!("conformance: jmespath {passed} passed, {failed} failed, {skipped} skipped");
    assert_eq!(failed, 0);
    assert!(passed > 900, "only {passed} cases passed");
}
