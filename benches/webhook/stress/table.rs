//! Prints a row for each case, and says of each target whether all of them met it.

use std::time::Duration;

use super::bystander::Seen;
use super::flood::Tally;

/// The chart's.
const LIMIT_MIB: u64 = 512;

pub struct Row {
    pub case: String,
    /// The time of the request on an idle server.
    pub alone: Duration,
    pub tally: Tally,
    pub ordinary: Seen,
    /// From the end of the load until all are answered, and one more has its verdict.
    pub recovery: Duration,
    pub peak_bytes: u64,
    pub later_bytes: u64,
}

pub struct Table(Vec<Row>);

fn percentile(times: &[Duration], percent: usize) -> u64 {
    let mut times = times.to_vec();
    times.sort_unstable();
    times.get(times.len() * percent / 100).map_or(0, |time| time.as_millis() as u64)
}

impl Table {
    pub fn start(title: &str) -> Self {
        println!("\n{title}\n");
        println!(
            "| Case | Alone | Sent | Verdicts | Refusal p50; p99 | Ordinary p99 | Recovery | Peak; 3 s later |"
        );
        println!("|---|{}", "---:|".repeat(7));
        Self(Vec::new())
    }

    pub fn add(&mut self, row: Row) {
        let refusals = row.tally.times(503);
        println!(
            "| {} | {} ms | {} | {} | {}; {} ms | {} ms | {:.1} s | {}; {} MiB |",
            row.case,
            row.alone.as_millis(),
            row.tally.sent(),
            row.tally.times(200).len(),
            percentile(&refusals, 50),
            percentile(&refusals, 99),
            percentile(&row.ordinary.times, 99),
            row.recovery.as_secs_f64(),
            row.peak_bytes >> 20,
            row.later_bytes >> 20,
        );
        self.0.push(row);
    }

    pub fn print_targets(&self) {
        println!();
        self.target("peak memory", " MiB", LIMIT_MIB, |row| row.peak_bytes >> 20);
        self.target("neither verdict nor refusal", "", 0, |row| row.tally.broken() as u64);
        self.target("ordinary requests refused", "", 0, |row| row.ordinary.refused as u64);
        self.target("their p99", " ms", 250, |row| percentile(&row.ordinary.times, 99));
        self.target("recovery, less the time of two requests", " ms", 2000, |row| {
            row.recovery.saturating_sub(2 * row.alone).as_millis() as u64
        });
    }

    pub fn print_refusal_target(&self) {
        self.target("median refusal", " ms", 500, |row| percentile(&row.tally.times(503), 50));
    }

    fn target(&self, what: &str, unit: &str, at_most: u64, figure: fn(&Row) -> u64) {
        let worst = self.0.iter().map(figure).max().unwrap();
        let text = format!("{what}: {worst}{unit} at worst (at most {at_most})");
        crate::report::target(worst <= at_most, text);
    }
}
