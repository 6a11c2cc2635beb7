//! `usher check` and `usher apply`.

use super::{NAMESPACE, ask, serve};
use crate::cli::{example, run_in, yaml};
use crate::support::repo_path;
use crate::support::review::Review;

const EXAMPLE: &str = "aperture/policy.yaml";

fn run(arguments: &str, input: &str) -> (i32, String) {
    let output = run_in(&repo_path("examples"), arguments.split(' '), input);
    assert_eq!(output.stderr, "");
    (output.code, output.stdout)
}

fn broken() -> String {
    example(EXAMPLE).replace("interval: 1s", "interval: 1m")
}

#[test]
fn check_points_at_the_line_of_each_mistake() {
    assert_eq!(run("check aperture", ""), (0, "1 of 1 policy will run\n".to_owned()));

    let text = broken().replace("limit_by_label_key", "limit_by_lable_key");
    let line = |part| 1 + text.lines().position(|line| line.contains(part)).unwrap();
    let (code, report) = run("check -", &text);
    let place =
        "Policy aperture-system/per-user: spec.circuit.components[0].flow_control.rate_limiter";
    for expected in [
        format!(":{}: error: {place}.parameters.interval: invalid value: ", line("1m")),
        format!(
            ":{}: warning: {place}.parameters.limit_by_lable_key: unknown field",
            line("lable")
        ),
    ] {
        assert!(report.contains(&expected), "{expected} is not in {report}");
    }
    assert_eq!(code, 1);
}

#[tokio::test]
async fn apply_gives_the_webhooks_verdict() {
    let (code, report) = run("apply policies --resource - -o json", &broken());
    let answer = ask(&serve().await, &Review::create(yaml(&broken()))).await;
    assert_eq!((code, answer.allowed()), (1, false));
    assert_eq!(yaml(&report)["resources"][0]["message"], answer.message());
}

#[test]
fn apply_checks_the_namespace_only_if_it_is_told_the_controllers() {
    let apply = |flags: &str| run(&format!("apply aperture --resource {EXAMPLE}{flags}"), "");
    assert_eq!(apply("").0, 0);
    assert_eq!(apply(&format!(" --aperture-namespace {NAMESPACE}")).0, 0);
    let (code, report) = apply(" --aperture-namespace other");
    assert!(
        code == 1 && report.contains("in the same namespace as Aperture Controller"),
        "{report}"
    );
}

#[test]
fn apply_needs_no_other_policy() {
    let (code, report) = run(&format!("apply resources --resource {EXAMPLE}"), "");
    assert!(code == 0 && report.contains("1 allowed"), "{report}");
}
