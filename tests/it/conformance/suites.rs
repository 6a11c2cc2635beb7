//! Kyverno's own suites and those of its policy library, through `usher test`.

use super::{Tally, corpus, known_failures};
use crate::cli::run_in;

/// A case in `known-failures.yaml` must fail, and then counts as skipped for the reason there.
fn run(name: &str, at_least: usize) {
    let Some(folder) = corpus::find(name) else { return };
    let report = run_in(folder.parent().unwrap(), ["test", name, "-o", "json"], "").json();
    let mut known: Vec<_> = known_failures(name).into_iter().map(|entry| (entry, 0)).collect();
    let mut tally = Tally::default();
    for suite in report["suites"].as_array().unwrap() {
        let (place, _) = suite["file"].as_str().unwrap().rsplit_once('/').unwrap();
        match (
            suite.get("error"),
            known.iter().find(|(entry, _)| entry["suite"] == place && entry["cases"] == 0),
        ) {
            (Some(_), Some((entry, _))) => tally.skip(entry["reason"].as_str().unwrap()),
            (error, _) => tally.failures.extend(error.map(|error| format!("{place}: {error}"))),
        }
        for case in suite["cases"].as_array().unwrap() {
            let entry = known.iter_mut().find(|(entry, _)| {
                entry["suite"] == place
                    && entry.get("resource").is_none_or(|only| *only == case["resource"])
            });
            match (case["status"].as_str().unwrap(), entry) {
                ("skipped", _) => tally.skip(
                    &case["reason"].as_str().unwrap().replace("usher does not support", "needs"),
                ),
                ("failed", Some((entry, seen))) => {
                    *seen += 1;
                    tally.skip(&format!(
                        "reported as failed: {}",
                        entry["reason"].as_str().unwrap()
                    ));
                }
                (status, _) => tally.check(status == "passed", || format!("{place}: {case}")),
            }
        }
    }
    for (entry, seen) in known.into_iter().filter(|(entry, seen)| entry["cases"] != *seen) {
        tally.failures.push(format!("{seen} cases failed for {entry}"));
    }
    tally.finish(name, at_least);
}

#[test]
fn kyverno_library() {
    run("kyverno-library", 4451);
}

#[test]
fn kyverno_cli() {
    run("kyverno-cli", 438);
}

/// Their suites need the internet, so [`kyverno_library`] skips those.
#[test]
fn the_library_policies_for_images_load() {
    const FEATURES: [&str; 5] = [
        "verifyImages:",
        "kind: ImageValidatingPolicy",
        "imageRegistry:",
        "GetMetadata(",
        "manifests:",
    ];
    let Some(folder) = corpus::find("kyverno-library") else { return };
    let mut tally = Tally::default();
    let is_visible = |it: &walkdir::DirEntry| {
        it.depth() == 0 || !it.file_name().to_string_lossy().starts_with('.')
    };
    for entry in walkdir::WalkDir::new(&folder).into_iter().filter_entry(is_visible) {
        let path = entry.unwrap().into_path();
        let is_policy = path.extension().is_some_and(|it| it == "yaml");
        if is_policy && FEATURES.iter().any(|feature| super::read(&path).contains(feature)) {
            let output = run_in(&folder, ["check", path.to_str().unwrap()], "");
            tally.check(output.code == 0, || format!("{output:?}"));
        }
    }
    tally.finish("image-policies", 30);
}
