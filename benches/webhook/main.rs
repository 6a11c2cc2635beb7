//! `make bench`: the cost of a request to a release build, against a floor measured in the same run.
//!
//! Arguments name the workloads to run; without any, all run. docs/performance.md has the method.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "a test tool, which reports failure as the tests do"
)]

mod floor;
mod forest;
mod generate;
mod inputs;
mod load;
mod report;
mod scan;
mod server;
mod stress;
#[path = "../../tests/support/mod.rs"]
mod support;
mod workloads;

use std::process::ExitCode;
use std::time::Duration;

use report::Figures;
use server::{Running, Server};
use workloads::{RIVAL, WORKLOADS, Workload};

/// The floor servers run in this binary, and must allocate as usher does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_secs(3);
const WARM_UP: Duration = Duration::from_secs(1);

fn main() -> ExitCode {
    if floor::serve_if_asked() {
        return ExitCode::SUCCESS;
    }
    let names: Vec<_> = std::env::args().skip(1).filter(|name| name != "--bench").collect();
    let known: Vec<_> = WORKLOADS
        .iter()
        .map(|workload| workload.name)
        .chain([forest::NAME, scan::NAME, generate::NAME])
        .chain(stress::NAMES)
        .collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!("no workload {unknown}; there are: {}", known.join(" "));
        return ExitCode::from(2);
    }
    if cfg!(debug_assertions) {
        eprintln!("this is a debug build, whose figures mean nothing; use `make bench`");
    }

    // One thread, to leave the server as much of the machine as possible.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    report::print_machine();
    let is_chosen = |workload| names.is_empty() || names.iter().any(|name| name == workload);
    for workload in WORKLOADS {
        if is_chosen(workload.name) {
            println!("\n{}: {}\n", workload.name, workload.about);
            report::print(workload, &runtime.block_on(measure(workload)));
        }
    }
    if is_chosen(forest::NAME) {
        runtime.block_on(forest::run());
    }
    if is_chosen(scan::NAME) {
        runtime.block_on(scan::run());
    }
    if is_chosen(generate::NAME) {
        runtime.block_on(generate::run());
    }
    for name in stress::NAMES.into_iter().filter(|name| is_chosen(name)) {
        runtime.block_on(stress::run(name));
    }
    ExitCode::SUCCESS
}

/// The servers take turns, so that a change in the machine's load falls on all of them.
async fn measure(workload: &Workload) -> Vec<Figures> {
    let requests = (workload.requests)();
    // Kyverno puts the names of its CEL policies in the path.
    let given_path = std::env::var("RIVAL_PATH").ok();
    let mut servers = Vec::new();
    for contender in workload.contenders() {
        let path = match contender.server {
            Server::Rival { path } => given_path.as_deref().unwrap_or(path),
            _ => workload.path,
        };
        let server = Running::start(&contender.server).await;
        let idle_bytes = server.resident_bytes();
        let mut calls = load::verify(&server, path, &requests, contender.verdicts).await;
        if contender.name == RIVAL {
            calls.iter_mut().for_each(load::Call::accept_any_answer);
        }
        load::round(&server, path, &calls, WARM_UP).await;
        servers.push((server, (path, calls), idle_bytes, Vec::new()));
    }
    for _ in 0..ROUNDS {
        for (server, (path, calls), _, rounds) in &mut servers {
            rounds.push(load::round(server, path, calls, ROUND).await);
        }
    }
    servers
        .iter()
        .map(|(server, _, idle_bytes, rounds)| {
            Figures::new(rounds, *idle_bytes, server.peak_bytes())
        })
        .collect()
}
