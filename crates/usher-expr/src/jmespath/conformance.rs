//! Runs JMESPath's compliance suite, with a rule for each way in which Kyverno departs from it.

use std::collections::BTreeMap;

use usher_core::json::{self, Json};
use usher_core::testing::corpus;

use super::tests::with_env;
use super::{Error, ErrorKind, Expression, SyntaxError};

type Outcome<'a> = Result<Result<Json<'a>, Error>, SyntaxError>;

/// The suite's name for the error that a case gave.
fn error_name(outcome: &Outcome<'_>) -> Option<&'static str> {
    Some(match outcome {
        Err(_) => "syntax",
        Ok(Err(Error::Failed(ErrorKind::UnknownFunction, _))) => "unknown-function",
        Ok(Err(Error::Failed(ErrorKind::InvalidArity, _))) => "invalid-arity",
        Ok(Err(Error::Failed(ErrorKind::InvalidType, _))) => "invalid-type",
        Ok(Err(Error::Failed(ErrorKind::InvalidValue, _))) => "invalid-value",
        Ok(_) => return None,
    })
}

fn agrees(case: Json<'_>, outcome: &Outcome<'_>) -> bool {
    if let Some(expected) = case.get("error") {
        return error_name(outcome) == Some(expected.text());
    }
    // A benchmark has no result, and need only run.
    let gives = |value| case.get("result").is_none_or(|expected| expected == value);
    match outcome {
        Ok(Ok(value)) => gives(*value),
        // The fork reports a missing key where the standard gives null.
        Ok(Err(Error::NotFound(_))) => gives(Json::Null),
        _ => false,
    }
}

/// Why Kyverno's answer to a case is not the standard's.
fn departure(text: &str, case: Json<'_>, outcome: &Outcome<'_>) -> Option<&'static str> {
    let expected = case.get("result");
    match outcome {
        Ok(Err(_)) if text == "sum(`[]`)" => Some("sum refuses no items"),
        Ok(Ok(Json::Float(value))) if value.is_nan() && expected.is_some_and(Json::is_null) => {
            Some("the average of no items is NaN")
        }
        _ if text.contains("\\\\'") => Some("a backslash before a quote always escapes it"),
        Ok(Ok(_)) if text.ends_with(":::]") => Some("a slice may end with a third colon"),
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
                        .map(|expression| expression.search(env, group.at("given")));
                    if agrees(*case, &outcome) {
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
