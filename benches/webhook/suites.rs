//! The workload `test`: `usher test` on the corpus's library of policies, against the program that
//! `RIVAL_CLI` names.

use std::process::Command;
use std::time::Instant;

use crate::contest::median;
use crate::inputs::corpus_path;
use crate::report::target;
use crate::support::usher;

pub const NAME: &str = "test";

const GOAL: f64 = 70.0;

/// The seconds that it took, and its count of passed cases. Some fail in either program.
fn run_suites(mut command: Command) -> (f64, String) {
    let started = Instant::now();
    let output = command.arg("test").arg(corpus_path("kyverno-library")).output().unwrap();
    let (time, text) = (started.elapsed(), String::from_utf8_lossy(&output.stdout));
    let summary = text.lines().rfind(|line| line.contains("passed") && line.contains("failed"));
    let summary = summary.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    (time.as_secs_f64(), summary.to_owned())
}

pub fn run() {
    println!("\n{NAME}: the suites of kyverno-library\n");
    let mut own = Vec::from_iter((0..3).map(|_| run_suites(usher::command())));
    let rival = std::env::var_os("RIVAL_CLI").map(|program| run_suites(Command::new(program)));
    own.extend((0..2).map(|_| run_suites(usher::command())));
    let seconds = median(own.iter().map(|(seconds, _)| *seconds));
    println!("usher: {seconds:.2} s, {}", own[0].1);
    if let Some((theirs, summary)) = rival {
        println!("rival: {theirs:.1} s, {summary}\n");
        let times = theirs / seconds;
        target(times >= GOAL, format_args!("usher is {times:.0} times as fast (at least {GOAL})"));
    }
}
