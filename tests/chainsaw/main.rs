//! `make conformance-cluster`: Kyverno's Chainsaw tests against usher as the chart installs it.
//!
//! Each control plane takes one test at a time, and is put back as it was before the next.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "a test tool, which reports failure as the tests do"
)]

mod adapt;
mod baseline;
mod cluster;
mod corpus;
mod images;
mod left_out;
#[path = "../support/mod.rs"]
mod support;
mod table;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs};

use cluster::Cluster;
use corpus::Corpus;
use images::Images;
use left_out::LeftOut;
use support::tool::{exit_code, is_isolated, variable};
use table::{Table, Verdict};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    exit_code(run()).await
}

/// Whether every test passed.
async fn run() -> Result<bool, String> {
    let paths: Vec<_> = env::args_os().skip(1).map(PathBuf::from).collect();
    let ([suites, failures], true) = (&paths[..], is_isolated()) else {
        return Err("run `make conformance-cluster`, which cuts the tests off the network".into());
    };
    let planes = variable("PLANES")
        .map_or(Ok(3), |count| count.parse::<std::num::NonZero<usize>>().map(usize::from));
    let planes = planes.map_err(|error| format!("PLANES: {error}"))?;

    let started = Instant::now();
    let images = Images::start().await;
    let corpus = Corpus::copy(suites, &images);
    let left_out = LeftOut::read(&corpus)?;
    let (mut table, mut queue) = (Table::default(), Vec::new());
    for test in corpus.select(&variable("TESTS").unwrap_or_default())? {
        match left_out.verdict(test).filter(|_| variable("RUN_LEFT_OUT").is_none()) {
            Some(verdict) => table.add(test, verdict),
            None => queue.push(test),
        }
    }

    let (total, queue, table) =
        (queue.len(), RefCell::new(queue.into_iter().enumerate()), RefCell::new(table));
    let next = || queue.borrow_mut().next();
    let work = async |_| {
        let mut used = None;
        while let Some((position, test)) = next() {
            let mut cluster = Cluster::ready_for(test, used, &images).await;
            let started = Instant::now();
            let run = cluster.run(&corpus, test).await;
            keep(&failures.join(test), &run);
            let (word, verdict) =
                if run.passed { ("ok", Verdict::Passed) } else { ("FAILED", Verdict::Failed) };
            println!(
                "{:>3}/{total} {word:<6} {:>3} s  {test}",
                position + 1,
                started.elapsed().as_secs()
            );
            table.borrow_mut().add(test, verdict);
            used = Some(cluster);
        }
    };
    futures::future::join_all((0..planes).map(work)).await;

    let table = table.into_inner();
    println!("\n{table}\n{total} tests ran in {} s", started.elapsed().as_secs());
    if !table.all_passed() {
        println!("Chainsaw's output and usher's log of each failure are in {}", failures.display());
    }
    Ok(table.all_passed())
}

/// Leaves the logs in `folder` only if the test's latest run failed.
fn keep(folder: &Path, run: &cluster::Run) {
    for (name, text) in [("chainsaw.log", &run.output), ("usher.log", &run.log)] {
        if run.passed {
            let _ = fs::remove_file(folder.join(name));
        } else {
            fs::create_dir_all(folder).unwrap();
            fs::write(folder.join(name), text).unwrap();
        }
    }
    // Fails, as it should, unless the folder is now empty.
    let _ = fs::remove_dir(folder);
}
