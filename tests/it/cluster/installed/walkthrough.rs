//! Runs the commands of docs/walkthrough.md as they stand, and expects what it shows.

use std::path::Path;

use super::installed;
use crate::cli::{Scratch, example};
use crate::support::{repo_path, wait};

/// No kubelet runs, so the replica's log is a file.
const LOGS: &str =
    r#"kubectl() { if [ "$1" = logs ]; then cat "$LOG"; else command kubectl "$@"; fi; }"#;

/// The commands of each `console` block, and their output.
fn blocks(page: &str) -> impl Iterator<Item = (String, String)> {
    page.split("```console\n").skip(1).map(|rest| {
        let lines = || rest.split("```").next().unwrap().split_inclusive('\n');
        let commands = lines().filter_map(|line| line.strip_prefix("$ "));
        (commands.collect(), lines().filter(|line| !line.starts_with("$ ")).collect())
    })
}

/// `...` stands for any text.
fn fits(shown: &str, printed: &str) -> bool {
    let mut parts = shown.trim_end().split("...");
    let start = printed.trim_end().strip_prefix(parts.next().unwrap());
    let rest =
        start.and_then(|start| parts.try_fold(start, |it, part| Some(it.split_once(part)?.1)));
    rest.is_some_and(|rest| rest.is_empty() || shown.trim_end().ends_with("..."))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_policy_goes_from_written_to_enforced() {
    let Some(it) = installed("--set preview.time=25s,webhook.timeoutSeconds=30").await else {
        return;
    };
    let usher = it.run(it.pod().args(["--decision-log", "log"])).await;
    let scratch = ["require-team.yaml", "pods.yaml", "kyverno-test.yaml"]
        .iter()
        .fold(Scratch::new(), |it, name| it.file(name, example(&format!("walkthrough/{name}"))));
    let kubectl = &it.plane.kubectl;
    let folders = [Path::new(env!("CARGO_BIN_EXE_usher")), &kubectl.binary];
    let [ours, theirs] = folders.map(|binary| binary.parent().unwrap().display());
    let path = format!("{ours}:{theirs}:{}", std::env::var("PATH").unwrap());

    let page = std::fs::read_to_string(repo_path("docs/walkthrough.md")).unwrap();
    assert_eq!(blocks(&page).count(), 8);
    for (commands, shown) in blocks(&page) {
        // A reader types more slowly than usher hears of a change.
        wait::until_ok(&commands, async || {
            let output = tokio::process::Command::new("sh")
                .args(["-c", &format!("exec 2>&1\n{LOGS}\n{commands}")])
                .current_dir(scratch.path("."))
                .env("PATH", &path)
                .env("LOG", usher.dir().join("log"))
                .env("KUBECONFIG", &kubectl.kubeconfig)
                .env("KUBECACHEDIR", scratch.path("cache"))
                .output();
            let printed = String::from_utf8(output.await.unwrap().stdout).unwrap();
            if fits(&shown, &printed) { Ok(()) } else { Err(printed) }
        })
        .await;
    }
}
