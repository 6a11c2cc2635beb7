//! Measures several servers in one run. They take turns, so that a change in the machine's load
//! falls on all of them.

use std::time::Duration;

use crate::load::{self, Load, Round};
use crate::server::Running;

const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_secs(3);
const WARM_UP: Duration = Duration::from_secs(1);

/// One server's results. Each of the timed ones is the median of the rounds.
pub struct Figures {
    pub requests_per_second: f64,
    pub p50_micros: f64,
    pub p99_micros: f64,
    pub cpu_micros: f64,
    /// That of [`Load::behind`].
    pub cpu_behind_micros: f64,
    pub idle_mib: f64,
    pub peak_mib: f64,
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// The figures are in the order of `loads`.
pub async fn run(loads: &[Load<'_>]) -> Vec<Figures> {
    let mut rounds = Vec::from_iter(loads.iter().map(|_| Vec::new()));
    for load in loads {
        load::round(load, WARM_UP).await;
    }
    for _ in 0..ROUNDS {
        for (load, rounds) in loads.iter().zip(&mut rounds) {
            rounds.push(load::round(load, ROUND).await);
        }
    }
    loads.iter().zip(&rounds).map(|(load, rounds)| Figures::new(load.server, rounds)).collect()
}

impl Figures {
    fn new(server: &Running, rounds: &[Round]) -> Self {
        let micros = |time: fn(&Round) -> Duration| {
            median(rounds.iter().map(|round| time(round).as_secs_f64() * 1e6))
        };
        Self {
            requests_per_second: median(rounds.iter().map(|round| round.requests_per_second)),
            p50_micros: micros(|round| round.p50),
            p99_micros: micros(|round| round.p99),
            cpu_micros: micros(|round| round.cpu_per_request),
            cpu_behind_micros: micros(|round| round.cpu_behind_per_request),
            idle_mib: mib(server.idle_bytes),
            peak_mib: mib(server.peak_bytes()),
        }
    }
}
