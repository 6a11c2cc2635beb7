//! Measures commands on Kyverno's policy library. These tests take minutes, and `make` has a target for each.

mod convert;
mod diff;

use std::path::{Path, PathBuf};

use hyper::{Method, Request};
use serde_json::Value;
use usher_core::kinds::plural;
use usher_core::testing::corpus;

use crate::support::usher::command;

fn root() -> PathBuf {
    corpus::find("kyverno-library").expect("the corpus")
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let walk = ignore::WalkBuilder::new(folder)
        .standard_filters(false)
        .sort_by_file_name(Ord::cmp)
        .build();
    walk.map(|it| it.unwrap().into_path())
        .filter(|it| it.extension().is_some_and(|it| it == "yaml"))
        .collect()
}

/// The files outside the tests that hold one of `kinds`.
fn policies(kinds: &[&str]) -> Vec<PathBuf> {
    let root = root();
    let holds = |file: &PathBuf| {
        let text = std::fs::read_to_string(file).unwrap();
        !file.strip_prefix(&root).unwrap().to_string_lossy().contains("/.")
            && text.lines().any(|line| {
                line.strip_prefix("kind: ").is_some_and(|kind| kinds.contains(&kind.trim()))
            })
    };
    files_below(&root).into_iter().filter(holds).collect()
}

/// What a command prints with `-o json`. Nothing for unreadable input.
fn report(arguments: &[&dyn AsRef<std::ffi::OsStr>]) -> Option<Value> {
    let output = command().args(arguments).args(["-o", "json"]).output().unwrap();
    assert!(output.status.code().is_some_and(|code| code <= 2), "{output:?}");
    serde_json::from_slice(&output.stdout).ok()
}

fn on_all_cores<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let size = items.len().div_ceil(std::thread::available_parallelism().unwrap().get());
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(
            items.chunks(size).map(|chunk| scope.spawn(|| Vec::from_iter(chunk.iter().map(&work)))),
        );
        threads.into_iter().flat_map(|it| it.join().unwrap()).collect()
    })
}

fn collection(object: &Value) -> String {
    let api_version = object["apiVersion"].as_str().unwrap();
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let scope = object["metadata"]["namespace"].as_str().map(|name| format!("namespaces/{name}/"));
    format!(
        "/{root}/{api_version}/{}{}",
        scope.unwrap_or_default(),
        plural(object["kind"].as_str().unwrap())
    )
}

/// The answer, or the code and the message.
async fn send(
    client: &kube::Client,
    method: Method,
    path: &str,
    body: &Value,
) -> Result<Value, (u16, String)> {
    let request =
        Request::builder().method(method).uri(path).header("content-type", "application/json");
    client.request(request.body(body.to_string().into_bytes()).unwrap()).await.map_err(|error| {
        match error {
            kube::Error::Api(status) => (status.code, status.message),
            other => panic!("{other}"),
        }
    })
}
