//! `make differential`: generated policies and objects, judged by usher and by upstream.
//!
//! A seed gives one suite: a policy and a few requests. Each request is a case. Suites run in
//! batches, each suite in a namespace of its own.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "a test tool, which reports failure as the tests do"
)]

mod comparison;
mod dialect;
mod generate;
mod images;
mod listed;
mod outcome;
mod shrink;
mod suite;
#[path = "../support/mod.rs"]
mod support;
mod tally;
mod upstream;

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use comparison::{BATCH_SIZE, Comparer, Difference, Verdict};
use suite::Suite;
use support::tool::{exit_code, is_isolated, variable};
use tally::Tally;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    exit_code(run()).await
}

fn number(name: &str, default: u64) -> Result<u64, String> {
    variable(name).map_or(Ok(default), |text| text.parse().map_err(|it| format!("{name}: {it}")))
}

/// Whether every difference is a listed one.
async fn run() -> Result<bool, String> {
    let Some(folder) = env::args_os().nth(1).map(PathBuf::from).filter(|_| is_isolated()) else {
        return Err("run `make differential`, which cuts the programs off the network".into());
    };
    if variable("DIALECTS").is_some_and(|names| names == "images") {
        return images::run().await;
    }
    listed::check_rows()?;
    let dialects = dialect::select(variable("DIALECTS").as_deref())?;
    let wanted = number("CASES", 50_000)?;
    let first_seed = number("SEED", fastrand::u64(..1_000_000) * 1_000_000)?;
    let shrink_limit = number("SHRINK", 10)?;

    let mut comparer = Comparer::start(&dialects).await?;
    let started = Instant::now();
    let mut tally = Tally::default();
    let mut differences = BTreeMap::new();
    let mut suspected = Vec::new();
    let mut seeds = first_seed..;
    let mut given = variable("SUITES").map(|path| Suite::read_all(Path::new(&path)));
    let is_generated = given.is_none();
    while given.as_ref().map_or(tally.compared() < wanted, |rest| !rest.is_empty()) {
        let suites: Vec<_> = match &mut given {
            Some(rest) => rest.drain(..rest.len().min(BATCH_SIZE)).collect(),
            None => {
                let generate = |seed| dialect::generate(&dialects, seed);
                seeds.by_ref().take(BATCH_SIZE).filter_map(generate).collect()
            }
        };
        for (suite, verdicts) in suites.iter().zip(comparer.compare(&suites).await) {
            for verdict in verdicts {
                if verdict.needs_confirmation() {
                    suspected.push(verdict);
                    continue;
                }
                record(suite, verdict, &mut tally, &mut differences, &folder);
            }
        }
        let seconds = started.elapsed().as_secs();
        println!("{seconds:>5} s {:>7} cases {:>5} unlisted", tally.compared(), tally.unlisted());
    }
    for (suite, verdict) in comparer.confirm(suspected).await {
        record(&suite, verdict, &mut tally, &mut differences, &folder);
    }
    println!("\n{tally}");
    if is_generated {
        println!("seeds {first_seed} to {}", seeds.start - 1);
    }
    report(&mut comparer, differences.into_values().collect(), shrink_limit, &folder).await;
    Ok(tally.unlisted() == 0)
}

/// Keeps the first difference of each suite, since the others mostly have the same cause.
fn record(
    suite: &Suite,
    verdict: Verdict,
    tally: &mut Tally,
    differences: &mut BTreeMap<String, Difference>,
    folder: &Path,
) {
    tally.add(suite, &verdict);
    if let (Verdict::Listed(row), Some(_)) = (&verdict, variable("VERBOSE")) {
        println!("{} is listed: {}", suite.name, row.topic);
    }
    if let Some(difference) = verdict.into_unlisted() {
        differences.entry(suite.name.clone()).or_insert(difference).write(folder);
    }
}

async fn report(comparer: &mut Comparer, differences: Vec<Difference>, limit: u64, folder: &Path) {
    for (position, mut difference) in (0..).zip(differences) {
        if position < limit {
            difference = shrink::shrink(comparer, difference).await;
        }
        println!("{}: {}", difference.write(folder).display(), difference.summary());
    }
}
