//! The folders of `tests/fixtures/regressions`: each case goes to `/mutate` and then to `/validate`.

use std::fs;
use std::path::Path;

use futures::{StreamExt, stream};
use serde_json::Value;

use crate::cli::yaml;
use crate::support::repo_path;
use crate::support::review::Review;
use crate::support::usher::Usher;

fn review(case: &Value, object: &Value) -> Review {
    let review = match case["operation"].as_str() {
        Some("UPDATE") => Review::update(case["oldObject"].clone(), object.clone()),
        Some("DELETE") => Review::delete(case["oldObject"].clone()),
        _ => Review::create(object.clone()),
    };
    let review = review.with("subResource", case["subResource"].clone());
    match case.get("userInfo") {
        Some(user) => review.with("userInfo", user.clone()),
        None => review,
    }
}

/// A line for each case of the folder that comes out wrong.
async fn failures(folder: &Path) -> Vec<String> {
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    let launch = Usher::launch().policies(&read("policies.yaml"));
    let usher = launch.args(["--exception-namespace", "exceptions"]).start().await;
    let mut failures = Vec::new();
    for case in yaml(&read("cases.yaml")).as_array().unwrap() {
        let sent = &case["object"];
        let mutated = usher.mutate(&review(case, sent)).await;
        let stored = mutated.patched(sent);
        let validated = usher.validate(&review(case, &stored)).await;
        let allowed = mutated.allowed() && validated.allowed();
        if case["allowed"] != allowed || allowed && stored != *case.get("patched").unwrap_or(sent) {
            let message = [mutated.message(), validated.message()].concat();
            failures.push(format!("{}: {}: {message} {stored}", folder.display(), case["name"]));
        }
    }
    failures
}

#[tokio::test]
async fn each_case_has_its_verdict_and_its_patched_object() {
    let folders = repo_path("tests/fixtures/regressions").read_dir().unwrap();
    let runs = stream::iter(folders).map(async |entry| failures(&entry.unwrap().path()).await);
    let failures = runs.buffer_unordered(4).concat().await;
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
