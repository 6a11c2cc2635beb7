//! Runs the unit tests that Gatekeeper's library has for its Rego, as `opa test` does.

use std::collections::BTreeMap;

use usher_core::testing::corpus;
use walkdir::WalkDir;

use super::Language;
use super::tests::{compiled, outcome};

/// `opa test` runs rules with one name as tests of their own, so each gets its line for a suffix.
fn with_distinct_tests(source: &str) -> String {
    let line = |(number, line): (usize, &str)| match line.strip_prefix("test_") {
        Some(rest) => format!("test_{number}_{rest}\n"),
        None => format!("{line}\n"),
    };
    source.lines().enumerate().map(line).collect()
}

#[test]
fn rego() {
    let Some(root) = corpus::find("gatekeeper-library/src") else { return };
    let mut folders = BTreeMap::<_, Vec<String>>::new();
    for path in WalkDir::new(root).into_iter().map(|entry| entry.unwrap().into_path()) {
        if path.extension().is_some_and(|it| it == "rego") {
            let source = with_distinct_tests(&std::fs::read_to_string(&path).unwrap());
            folders.entry(path.parent().unwrap().to_owned()).or_default().push(source);
        }
    }
    let (mut passed, mut failed) = (0, 0);
    for (folder, sources) in &folders {
        let sources = Vec::from_iter(sources.iter().map(String::as_str));
        let program = compiled(&sources, Language::V0)
            .unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
        for document in &program.documents {
            let path = Vec::from_iter(document.path.iter().map(|key| &**key));
            if !path.last().is_some_and(|name| name.starts_with("test_")) {
                continue;
            }
            match outcome(&program, &path, "") {
                Ok(value) if value == "true" => passed += 1,
                other => {
                    println!("FAILED {} {path:?}: {other:?}", folder.display());
                    failed += 1;
                }
            }
        }
    }
    println!("conformance: rego {passed} passed, {failed} failed, 0 skipped");
    assert_eq!(failed, 0);
    assert!(passed > 500, "only {passed} cases passed");
}
