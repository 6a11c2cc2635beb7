//! The suites of Gatekeeper's library, through `usher test`.

use serde_json::{Value, json};
use walkdir::WalkDir;

use super::{Tally, corpus, read};
use crate::cli::{Scratch, run_in, yaml};

const CASES: usize = 201;

fn statuses(report: &Value) -> impl Iterator<Item = (&Value, bool)> {
    let suites =
        report["suites"].as_array().unwrap().iter().inspect(|it| assert_eq!(it.get("error"), None));
    suites
        .flat_map(|suite| suite["cases"].as_array().unwrap())
        .map(|case| (case, case["status"] == "passed"))
}

#[test]
fn gatekeeper_library() {
    let Some(folder) = corpus::find("gatekeeper-library/library") else { return };
    let mut tally = Tally::default();
    for engine in [&[][..], &["--gatekeeper-prefer-rego"]] {
        let report =
            run_in(&folder, ["test", ".", "-o", "json"].iter().chain(engine).copied(), "").json();
        statuses(&report)
            .for_each(|(case, passed)| tally.check(passed, || format!("{engine:?}: {case}")));
    }
    tally.finish("gatekeeper-library", 2 * CASES);
}

#[test]
fn the_librarys_mutators_load() {
    let Some(folder) = corpus::find("gatekeeper-library/mutation") else { return };
    let mut tally = Tally::default();
    for file in WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path()) {
        if file.is_file() && read(&file).contains("apiVersion: mutations.gatekeeper.sh") {
            let checked = Scratch::new().pipe(&read(&file), "check -");
            tally.check(checked.code == 0, || format!("{}: {}", file.display(), checked.stdout));
        }
    }
    tally.finish("gatekeeper-mutators", 5);
}

#[test]
fn each_case_fails_with_the_opposite_assertions() {
    let Some(folder) = corpus::find("gatekeeper-library/library") else { return };
    let mut scratch = Scratch::new();
    let files = WalkDir::new(folder.canonicalize().unwrap())
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    for (number, file) in files.filter(|file| file.ends_with("suite.yaml")).enumerate() {
        let mut suite = yaml(&read(&file));
        let absolute =
            |path: &mut Value| *path = json!(file.with_file_name(path.as_str().unwrap()));
        for test in suite["tests"].as_array_mut().unwrap() {
            ["template", "constraint"].iter().for_each(|key| absolute(&mut test[key]));
            for case in test["cases"].as_array_mut().unwrap() {
                absolute(&mut case["object"]);
                case["inventory"].as_array_mut().into_iter().flatten().for_each(absolute);
                for assertion in case["assertions"].as_array_mut().unwrap() {
                    let expects_none =
                        [json!(false), json!("no"), json!(0)].contains(&assertion["violations"]);
                    assertion["violations"] = json!(if expects_none { "yes" } else { "no" });
                }
            }
        }
        scratch = scratch.file(&format!("{number}.yaml"), suite.to_string());
    }
    let report = scratch.run("test . -o json").json();
    let mut tally = Tally::default();
    for (case, _) in statuses(&report) {
        tally.check(case["reason"].as_str().is_some_and(|it| it.starts_with("expected ")), || {
            case.to_string()
        });
    }
    tally.finish("gatekeeper-swapped", CASES);
}
