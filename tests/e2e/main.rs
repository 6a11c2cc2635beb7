//! `make e2e`: the release's image and chart on a cluster with one real node.
//!
//! One run is one scenario on a new cluster. `scripts/e2e.sh` builds what it installs.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "a test tool, which reports failure as the tests do"
)]

mod artifacts;
mod cluster;
mod flux;
mod install;
mod node;
mod shop;
#[path = "../support/mod.rs"]
mod support;
mod upgrade;

use std::env;
use std::process::ExitCode;
use std::time::Instant;

use artifacts::Artifacts;
use support::tool::{exit_code, is_isolated};

#[tokio::main(flavor = "multi_thread", worker_threads = 2)]
async fn main() -> ExitCode {
    exit_code(run()).await
}

async fn run() -> Result<bool, String> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let ([scenario, folder], true) = (&arguments[..], is_isolated()) else {
        return Err("run `make e2e`, which gives the node namespaces of its own".into());
    };
    let artifacts = Artifacts::in_folder(folder);
    println!("\n{scenario}");
    match scenario.as_str() {
        "install" => install::run(&artifacts).await,
        "upgrade" => upgrade::run(&artifacts).await,
        "flux" => flux::run(&artifacts, &flux::Flux::from_environment()?).await,
        _ => return Err(format!("no scenario {scenario}; there are: install upgrade flux")),
    }
    Ok(true)
}

/// Runs one step of a scenario, and prints a line once it has passed.
async fn step<T>(name: &str, work: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let result = work.await;
    println!("  ok {:>3} s  {name}", started.elapsed().as_secs());
    result
}
