//! Turns rounds into a Markdown table, and says of each target whether it was met.

use std::fs;
use std::time::Duration;

use crate::load::Round;
use crate::workloads::{RIVAL, Target, Workload};

/// One server's results. Each of the timed ones is the median of the rounds.
pub struct Figures {
    requests_per_second: f64,
    p50_micros: f64,
    p99_micros: f64,
    cpu_micros: f64,
    idle_mib: f64,
    peak_mib: f64,
}

impl Figures {
    pub fn new(rounds: &[Round], idle_bytes: u64, peak_bytes: u64) -> Self {
        let median = |figure: &dyn Fn(&Round) -> f64| {
            let mut values: Vec<_> = rounds.iter().map(figure).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        let micros = |duration: Duration| duration.as_secs_f64() * 1e6;
        let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        Self {
            requests_per_second: median(&|round| round.requests_per_second),
            p50_micros: median(&|round| micros(round.p50)),
            p99_micros: median(&|round| micros(round.p99)),
            cpu_micros: median(&|round| micros(round.cpu_per_request)),
            idle_mib: mib(idle_bytes),
            peak_mib: mib(peak_bytes),
        }
    }
}

pub fn print_machine() {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").expect("the benchmark needs Linux's /proc");
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cores = std::thread::available_parallelism().unwrap();
    println!("{cores} cores of {}", model.map_or("an unknown processor", |(_, name)| name));
}

/// `figures` are in the order of the workload's contenders.
pub fn print(workload: &Workload, figures: &[Figures]) {
    let row = |name: &str, cells: [String; 6]| {
        println!("| {name:24} | {} |", cells.map(|cell| format!("{cell:>11}")).join(" | "));
    };
    let headings = ["Requests/s", "p50", "p99", "CPU/request", "Idle memory", "Peak memory"];
    row("Server", headings.map(String::from));
    row(&"-".repeat(24), headings.map(|_| "-".repeat(10) + ":"));
    for (contender, figures) in workload.contenders().zip(figures) {
        let cells = [
            format!("{:.0}", figures.requests_per_second),
            format!("{:.0} µs", figures.p50_micros),
            format!("{:.0} µs", figures.p99_micros),
            format!("{:.1} µs", figures.cpu_micros),
            format!("{:.1} MiB", figures.idle_mib),
            format!("{:.1} MiB", figures.peak_mib),
        ];
        row(contender.name, cells);
    }

    println!();
    let find = |name| workload.contenders().position(|c| c.name == name).map(|at| &figures[at]);
    let named = |name| find(name).unwrap();
    let against_rival = |what, of, figure: fn(&Figures) -> f64, at_least: f64| {
        let times = figure(named(RIVAL)) / figure(named(of));
        (
            times >= at_least,
            format!(
                "`{of}` takes {times:.0} times less {what} than the rival (at least {at_least})"
            ),
        )
    };
    let memory = |what, of, found: f64, under: f64| {
        (found < under, format!("{what} memory of `{of}` is {found:.1} MiB (under {under})"))
    };
    for target in workload.targets {
        let (met, text) = match *target {
            Target::CpuRatio { of, to, at_most } => {
                let ratio = named(of).cpu_micros / named(to).cpu_micros;
                let text = format!("`{of}` takes {ratio:.2} times the CPU of `{to}`");
                (ratio <= at_most, format!("{text} (at most {at_most})"))
            }
            Target::TimesLessCpu { .. } | Target::TimesLessMemory { .. }
                if find(RIVAL).is_none() =>
            {
                continue;
            }
            Target::TimesLessCpu { of, at_least } => {
                against_rival("CPU", of, |it| it.cpu_micros, at_least)
            }
            Target::TimesLessMemory { of, at_least } => {
                against_rival("memory", of, |it| it.peak_mib, at_least)
            }
            Target::IdleMib { of, under } => memory("idle", of, named(of).idle_mib, under),
            Target::PeakMib { of, under } => memory("peak", of, named(of).peak_mib, under),
        };
        println!("- {}: {text}", if met { "met" } else { "MISSED" });
    }
}
