//! `usher replay` on logs that the real server has written. Here: what the cases share.

mod audit;
mod calls;
mod dialects;
mod explained;
mod input;
mod lookups;
mod report;

use serde_json::{Value, json};

use crate::cli::{Output, Scratch};
use crate::support::hnc::stream;
use crate::support::kyverno::{cluster_policy, pod, yaml};
use crate::support::review::{Answer, Review};
use crate::support::usher::Usher;

/// The paths that a registration with every class calls, in the API server's order.
const MUTATING: [&str; 2] = ["/mutate/fail/cluster", "/mutate/ignore/cluster"];
const VALIDATING: [&str; 3] =
    ["/validate/fail/cluster", "/validate/fail/namespaced", "/validate/ignore/cluster"];
const BARE: [&str; 2] = ["/mutate", "/validate"];

/// A policy for Pods with one rule, whose other fields `rule` holds.
pub fn for_pods(name: &str, rule: &str) -> Value {
    cluster_policy(name, yaml(&format!("{{match: {{resources: {{kinds: [Pod]}}}}, {rule}}}")))
}

pub fn requiring(label: &str) -> Value {
    let pattern = format!("pattern: {{metadata: {{labels: {{{label}: '?*'}}}}}}");
    for_pods(&format!("require-{label}"), &format!("validate: {{message: no {label}, {pattern}}}"))
}

pub fn defaulting(label: &str, value: &str) -> Value {
    let merge = format!("{{metadata: {{labels: {{+({label}): '{value}'}}}}}}");
    for_pods(&format!("add-{label}"), &format!("mutate: {{patchStrategicMerge: {merge}}}"))
}

fn with(mut policy: Value, field: &str, value: &str) -> Value {
    policy["spec"][field] = value.into();
    policy
}

pub fn audited(policy: Value) -> Value {
    with(policy, "validationFailureAction", "Audit")
}

pub fn labelled(namespace: &str, name: &str, labels: &str) -> Value {
    let mut pod = pod(namespace, name);
    pod["metadata"]["labels"] = yaml(labels);
    pod
}

/// The log of a server with `documents` that is sent each write on `paths`, as an API server would.
pub async fn record(
    documents: &[Value],
    flags: &[&str],
    paths: &[&str],
    writes: &[Review],
) -> String {
    let launch = Usher::launch().policies(&stream(documents)).args(flags);
    let usher = launch.args(["--decision-log", "log"]).start().await;
    for write in writes {
        let mut review = write.clone();
        for path in paths {
            let answer = Answer::read(&review, &usher.post(path, &review).await);
            if path.starts_with("/mutate") && !answer.allowed() {
                break;
            }
            let object = answer.patched(review.object());
            review = review.with("object", object);
        }
    }
    usher.process.terminate();
    usher.process.wait_for_exit().await;
    std::fs::read_to_string(usher.dir().join("log")).unwrap()
}

pub fn replay(log: impl AsRef<[u8]>, documents: &[Value], flags: &str) -> Output {
    let scratch = Scratch::new().file("log", log).file("policies/all.yaml", stream(documents));
    scratch.run(&format!("replay log --policies policies {flags}"))
}

/// Each row as `change policy resource`.
#[track_caller]
pub fn rows(output: &Output) -> Vec<String> {
    let words = |row: &Value| ["change", "policy", "resource"].map(|key| text(&row[key])).join(" ");
    output.json()["rows"].as_array().unwrap().iter().map(words).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// Asserts the rows, the exit code that goes with them, and that every line was read.
#[track_caller]
fn assert_rows(log: &str, documents: &[Value], expected: &[&str]) -> Value {
    let output = replay(log, documents, "-o json");
    assert_eq!(rows(&output), expected, "{}", output.stdout);
    assert_eq!(output.code, i32::from(!expected.is_empty()), "{output:?}");
    assert_eq!(output.json()["summary"]["decisions"], json!(log.lines().count()));
    output.json()
}
